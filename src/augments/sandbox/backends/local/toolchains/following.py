"""Find where links and the programs on a PATH lead."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

_KERNEL_HOPS = 40


class Way(NamedTuple):
    end: str
    """The path with its links resolved."""
    links: dict[str, str]
    """Each link on the way there, and its target."""


def follow(path: str) -> Way:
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
    return Way(at or "/", links)


def names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def links_out_of(folder: str) -> dict[str, dict[str, Way]]:
    """The links in a folder that lead to another: by that folder, and then by name.

    A system's folder holds hundreds, so its answer is kept until it changes, or /etc/alternatives does.
    """
    changes = (os.stat(path).st_mtime_ns for path in (folder, "/etc/alternatives") if os.path.exists(path))
    return _kept(folder, *changes) if folder.startswith("/usr/") else _links_out_of(folder)


def _links_out_of(folder: str, *as_of: int) -> dict[str, dict[str, Way]]:
    found: dict[str, dict[str, Way]] = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and "/" in os.readlink(entry.path):
                way = follow(entry.path)
                if (home := os.path.dirname(way.end)) != folder:
                    found.setdefault(home, {})[entry.name] = way
    return found


_kept = lru_cache(maxsize=256)(_links_out_of)


def upwards(path: str) -> Iterator[str]:
    """A path, and each folder above it but the root."""
    while path not in ("", "/"):
        yield path
        path = os.path.dirname(path)
