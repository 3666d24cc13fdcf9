"""Track which host files a result depends on, so that it can be reused until one of them changes.

The planner must read the file system only through these functions, or a change would go unnoticed.
"""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")

SETTLED = 2 * 10**9
"""Nanoseconds after which a further change to a file is sure to give it a new time, on any file system."""

_Stamp = tuple[int, int, int, int]
_MISSING = (0, 0, 0, 0)
_seen: ContextVar[dict[str, _Stamp]] = ContextVar("seen")


class TrackedResult(Generic[T]):
    """The result of some work, and the files that it depends on."""

    def __init__(self, work: Callable[[], T]) -> None:
        began, token = time.time_ns(), _seen.set({})
        try:
            self.result, self._stamps = work(), _seen.get()
        finally:
            _seen.reset(token)
        self._settled = all(changed < began - SETTLED for *_, changed in self._stamps.values())

    def is_current(self) -> bool:
        return self._settled and [*map(_stamp, self._stamps)] == [*self._stamps.values()]


def _stamp(path: str) -> _Stamp:
    """A folder's entries count only if its path ends in a slash."""
    try:
        found = os.lstat(path)
    except (OSError, ValueError):
        return _MISSING
    unlisted = stat.S_ISDIR(found.st_mode) and path[-1] != "/"
    return found.st_mode, found.st_dev, found.st_ino, 0 if unlisted else found.st_ctime_ns


def track(path: str) -> int:
    """Make the result depend on a path, and return its mode, or 0 if it is missing. A link is not followed."""
    seen = _seen.get({})
    if path not in seen:
        seen[path] = _stamp(path)
    return seen[path][0]


def names_in(folder: str) -> list[str]:
    if track(f"{folder}/"):
        with suppress(OSError):
            return os.listdir(f"{folder}/")
    return []
