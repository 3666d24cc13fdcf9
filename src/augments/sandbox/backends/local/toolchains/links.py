"""Resolve symbolic links, and record each link on the way. Every path that is read is tracked."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from augments.sandbox.backends.local.toolchains.tracking import TrackedResult, names_in, track
from augments.sandbox.workspace.builds import is_program

_KERNEL_HOPS = 40


class ResolvedPath(NamedTuple):
    end: str
    """The path with its links resolved."""
    links: dict[str, str]
    """Each link on the way there, and its target."""


def follow(path: str) -> ResolvedPath:
    at, links, hops = "", {}, 0
    pending = path.split("/")[::-1]
    while pending:
        if (name := pending.pop()) == "..":
            at = at.rpartition("/")[0]
        elif name not in ("", "."):
            at = f"{at}/{name}"
            if hops < _KERNEL_HOPS and is_link(at):
                links[at] = target = os.readlink(at)
                at, hops = "" if target.startswith("/") else at.rpartition("/")[0], hops + 1
                pending += target.split("/")[::-1]
    return ResolvedPath(at or "/", links)


def real_path(path: str) -> str:
    return follow(os.path.join(os.getcwd(), path) if path[:1] != "/" else path).end


def mode_of(path: str) -> int:
    """The mode of what a path leads to, or 0 if there is nothing."""
    mode = track(path)
    mode = track(real_path(path)) if stat.S_ISLNK(mode) else mode
    return 0 if stat.S_ISLNK(mode) else mode


def is_link(path: str) -> bool:
    return stat.S_ISLNK(track(path))


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(mode_of(path))


def is_file(path: str) -> bool:
    return stat.S_ISREG(mode_of(path))


def is_runnable(path: str, scripts: bool = False) -> bool:
    return is_file(path) and is_program(path, scripts)


def matches(top: str, pattern: str) -> list[str]:
    """The paths under `top` that match a glob. As in a shell, `*` does not match a leading dot."""
    if "*" not in pattern:
        return [path] if track(path := f"{top}/{pattern}") else []
    first, _, rest = pattern.partition("/")
    names = [first]
    if "*" in first:
        names = [name for name in names_in(top) if fnmatchcase(name, first) and (name[0] != "." or first[0] == ".")]
    return [path for name in names for path in (matches(f"{top}/{name}", rest) if rest else [f"{top}/{name}"])]


def links_out_of(folder: str) -> dict[str, dict[str, ResolvedPath]]:
    """Return a folder's links that point into other folders, keyed by target folder and then by name.

    A system folder holds hundreds, so its result is cached until it or /etc/alternatives changes.
    """
    if not track(f"{folder}/") or not folder.startswith("/usr/"):
        return _links_out_of(folder)
    changes = (os.stat(path).st_mtime_ns for path in (folder, "/etc/alternatives") if track(f"{path}/"))
    return _cached_links_out_of(folder, *changes)


@lru_cache(maxsize=256)
def _cached_links_out_of(folder: str, *as_of: int) -> dict[str, dict[str, ResolvedPath]]:
    """It is tracked separately, so that the caller's result does not depend on each of the links."""
    return TrackedResult(lambda: _links_out_of(folder)).result


def _links_out_of(folder: str) -> dict[str, dict[str, ResolvedPath]]:
    found: dict[str, dict[str, ResolvedPath]] = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and "/" in os.readlink(entry.path):
                resolved = follow(entry.path)
                if (home := os.path.dirname(resolved.end)) != folder:
                    found.setdefault(home, {})[entry.name] = resolved
    return found


def upwards(path: str) -> Iterator[str]:
    """Yield a path and each of its parents, except the root."""
    while path not in ("", "/"):
        yield path
        path = path.rpartition("/")[0]
