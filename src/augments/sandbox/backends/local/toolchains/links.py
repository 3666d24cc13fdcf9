"""Resolve symbolic links, and record each link on the way."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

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
            if hops < _KERNEL_HOPS and os.path.islink(at):
                links[at] = target = os.readlink(at)
                at, hops = "" if target.startswith("/") else at.rpartition("/")[0], hops + 1
                pending += target.split("/")[::-1]
    return ResolvedPath(at or "/", links)


def names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def links_out_of(folder: str) -> dict[str, dict[str, ResolvedPath]]:
    """Return a folder's links that point into other folders, keyed by target folder and then by name.

    A system folder holds hundreds, so its result is cached until it or /etc/alternatives changes.
    """
    changes = (os.stat(path).st_mtime_ns for path in (folder, "/etc/alternatives") if os.path.exists(path))
    return _cached_links_out_of(folder, *changes) if folder.startswith("/usr/") else _links_out_of(folder)


def _links_out_of(folder: str, *as_of: int) -> dict[str, dict[str, ResolvedPath]]:
    found: dict[str, dict[str, ResolvedPath]] = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and "/" in os.readlink(entry.path):
                resolved = follow(entry.path)
                if (home := os.path.dirname(resolved.end)) != folder:
                    found.setdefault(home, {})[entry.name] = resolved
    return found


_cached_links_out_of = lru_cache(maxsize=256)(_links_out_of)


def upwards(path: str) -> Iterator[str]:
    """Yield a path and each of its parents, except the root."""
    while path not in ("", "/"):
        yield path
        path = os.path.dirname(path)
