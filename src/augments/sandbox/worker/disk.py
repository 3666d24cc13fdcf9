"""Keep commands from filling the disk. No backend has disk quotas, so the worker monitors usage."""

from __future__ import annotations

import os
import resource
import stat
import threading
import time
from contextlib import ExitStack, suppress
from itertools import chain

from . import libproc
from .processes import Tree, has_proc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

_FASTEST = 4 << 30
"""The assumed maximum write speed in bytes per second. It determines how often to check."""


class DiskWatch:
    """Over the limit, all commands are killed whenever the files grow. At 1.5 times the limit, the worker exits.

    The margin between the two is at least 128 MiB.
    """

    def __init__(self, folders: list[str], excluded: list[str], limit: int | None) -> None:
        """`excluded` are host folders within `folders`. They are large, and commands cannot fill them."""
        self._folders, self._skipped = list(dict.fromkeys(folders)), {*folders, *excluded}
        # The default is a third of the free space: a checkpoint may need as much again, and other programs need some.
        self._limit = limit or _free(folders[0]) // 3
        self._since = 0.0
        self._allowed, self._used = self._limit, 0
        self._checking = threading.RLock()
        self._starting = threading.Lock()
        self._begun = threading.Event()
        self.stops = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def begin(self) -> None:
        """Start counting. Only what is written after the first command starts counts towards the limit."""
        with self._starting:
            if not self._begun.is_set():
                self._since, self._last_free = time.time() - 0.01, self._free()
                with suppress(OSError, ValueError):  # one call can allocate a whole file
                    resource.setrlimit(resource.RLIMIT_FSIZE, (self._limit, self._limit))
                self._begun.set()

    def _free(self) -> int:
        """Return the free space. A writable root may be another disk; if not, counting it twice is harmless."""
        return _free(self._folders[0]) + (_free("/") if "/" in self._folders else 0)

    def _watch(self) -> None:
        """Poll the free space, which is cheap. Measure our own files only when it has fallen far enough."""
        self._begun.wait()
        while True:
            time.sleep(min(max((self._allowed - self._used) / _FASTEST, 0.02), 0.5))
            with self._checking:
                free = self._free()
                self._used, self._last_free = self._used + max(self._last_free - free, 0), free
                if self._used > self._allowed:
                    self.enforce()

    def enforce(self) -> None:
        """Measure our files now, and kill all commands if the files have grown past what is allowed."""
        with self._checking:
            if (used := self._measure()) > self._allowed:
                with self._starting:
                    self.stops += 1
                    Tree().kill()
                used = self._measure()
            if used > self._limit + max(self._limit // 2, 128 << 20):
                os.write(2, b"its files exceeded sandbox.limits.disk")
                os._exit(1)
            self._allowed, self._used = max(self._limit, used + (1 << 20)), used

    def _measure(self) -> int:
        files = chain(map(_usage, self._files()), deleted_files())
        return 512 * sum({(dev, inode): blocks for dev, inode, ctime, blocks in files if ctime >= self._since}.values())

    def _files(self) -> Iterator[os.stat_result]:
        pending = list(self._folders)
        while pending:
            folder = pending.pop()
            for name, found in _entries(folder):
                if (path := os.path.join(folder, name)) not in self._skipped:
                    yield found
                    pending += [path] if stat.S_ISDIR(found.st_mode) else []


def _usage(found: os.stat_result) -> tuple[int, int, float, int]:
    return found.st_dev, found.st_ino, found.st_ctime, found.st_blocks


def deleted_files() -> Iterator[tuple[int, int, float, int]]:
    """Yield the deleted files that commands have open. They still use disk space."""
    for pid in Tree().members():
        if has_proc():
            yield from (_usage(found) for _, found in _entries(f"/proc/{pid}/fd", follow=True) if found.st_nlink == 0)
        else:
            yield from libproc.deleted_files(pid)


def _free(folder: str) -> int:
    with suppress(OSError):
        found = os.statvfs(folder)
        if found.f_blocks:
            return found.f_bavail * found.f_frsize
    return 1 << 60


def _entries(folder: str, follow: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """List a folder without updating its atime, which can wait seconds for the journal while the disk fills."""
    for flags in (getattr(os, "O_NOATIME", 0), 0):  # only a folder's owner may use O_NOATIME
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | flags))
            for name in os.listdir(descriptor):
                with suppress(OSError):
                    yield name, os.stat(name, dir_fd=descriptor, follow_symlinks=follow)
            return
