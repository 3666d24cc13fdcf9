"""List what may have changed in the workspace since the last scan. The host compares it with what it knows.

A record is `[folder, extent, entries]`, and an entry is `[name, kind, mode, size, stamp or link target]`. The extent
says what else the folder holds: see `SOME`, `ALL` and `OVER`. After `MORE`, the next record has more of the folder.
"""

from __future__ import annotations

import errno
import os
import time
from contextlib import ExitStack, suppress

from . import frames
from .calls import Call
from .files import kind_of
from .inotify import CLOSE_WRITE, REPLACED, Inotify, mapped_for_writing
from .renames import wait_for_moves
from .trees import stamp, unlock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

SOME = "some"
"""Its other entries are as they were."""
ALL = "all"
"""It has no other entries."""
OVER = "over"
"""Its other entries are those of the base under the overlay."""
MORE = "more"
_UNWATCHED = 200
"""Up to this many entries, inotify is not used: a full scan is quick, and inotify instances are limited."""


class _FullScanNeeded(Exception):
    """Only a full scan can be trusted."""


class Scanner:
    """A full scan lists the whole workspace or, for an overlay, all that is in its upper folder."""

    def __init__(self) -> None:
        self._inotify: Inotify | None = None
        self._may_watch = True
        self._is_complete = False
        """True if every folder was being watched after the last scan."""
        self._builds: set[str] = set()
        self._linked: dict[str, tuple[int, int]] = {}
        """The inode and link count of each file with several names. An event reports only one name."""
        self.mapped: set[str] = set()

    def ignore_writes(self, paths: list[str]) -> None:
        """The worker has written these files itself, so their stamps can be trusted."""
        if self._inotify:
            self._inotify.read()
            for path in self._inotify.events.keys() & paths:
                self._inotify.events[path] &= ~CLOSE_WRITE

    def scan(self, call: Call, root: str, skip: list[str], built: int, uppers: dict[str, str], full: bool) -> None:
        """`uppers` has the upper folder of each overlay, by its path and a slash.

        For a `full` scan with `built`, the host sends the paths of the build outputs that were copied at that time.
        Their files are listed only once they change.
        """
        self._root, self._skip, self._built, self._uppers = root, set(skip), built, uppers
        if full and built:
            self._builds = set(frames.StreamReader(call.receive).records())
        self._moves = wait_for_moves()
        was_mapped, self.mapped = self.mapped, mapped_for_writing(root)
        self._events = dict.fromkeys(self._linked, 0)
        if self._inotify:
            self._inotify.read()
            full |= self._inotify.overflowed
            self._events.update(self._inotify.events)
            self._inotify.events, self._inotify.overflowed = {}, False
        for path in was_mapped | self.mapped:
            self._events[path] = self._events.get(path, 0) | CLOSE_WRITE
        full, self._is_complete, self._now = full or not self._is_complete, False, time.time_ns()
        with ExitStack() as self._relock:
            call.send_all(self._records(full))

    def _records(self, full: bool) -> Iterator[bytes]:
        while True:
            self._full, self._listed, self._all_readable = full, 0, True
            if full:
                self._linked.clear()
            try:
                yield from self._walk(None) if full else self._walk(_nested(self._events)) if self._events else ()
                if self._moves != (moves := wait_for_moves()):
                    self._moves = moves
                    raise _FullScanNeeded
                self._is_complete = self._all_readable and self._inotify is not None
                return
            except _FullScanNeeded:
                full = True

    def _walk(self, changed: dict[str, Any] | None) -> Iterator[bytes]:
        """`changed` is a nested dict of the names to scan, or None to scan everything."""
        pending: list[tuple[str, int, dict[str, Any] | None, str | None]] = [("", 0, changed, None)]
        while pending:
            prefix, mode, names, upper = pending.pop()
            upper = self._uppers.get(prefix, upper)
            try:
                if mode & 0o500 != 0o500:
                    with suppress(PermissionError):
                        unlock(f"{self._root}/{prefix}", 0o500, self._relock)
                upper = None if upper is None or _is_opaque(upper) else upper
                entries = self._entries(prefix, names, upper)
            except (FileNotFoundError, NotADirectoryError) as error:  # it has just gone, which the next scan finds
                yield from () if prefix else self._unreadable(prefix, error)
                continue
            except OSError as error:
                yield from self._unreadable(prefix, error)
                continue
            yield from _in_records(prefix, SOME if names is not None else OVER if upper else ALL, entries)
            for name, _, mode, _, _ in (entry for entry in entries if entry[1] == "dir"):
                is_new = names is None or self._events.get(prefix + name, 0) & REPLACED
                if (inside := None if is_new else names and names[name]) != {}:
                    pending.append((f"{prefix}{name}/", mode, inside, upper and f"{upper}/{name}"))

    def _unreadable(self, prefix: str, error: OSError) -> Iterator[bytes]:
        self._all_readable = False
        folder, slash, name = prefix[:-1].rpartition("/")
        return _in_records(folder + slash, SOME, [(name, "unreadable", 0, 0, error.strerror)])

    def _entries(self, prefix: str, names: dict[str, Any] | None, upper: str | None) -> list[Any]:
        descriptor = os.open(f"{self._root}/{prefix[:-1]}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            found = (self._entry(prefix, name, descriptor) for name in names or self._list(prefix, upper))
            return [entry for entry in found if entry]
        finally:
            os.close(descriptor)

    def _list(self, prefix: str, upper: str | None) -> list[str]:
        """Watch a folder, and then list it. Its upper folder is watched too, to see a folder being copied up."""
        try:
            for folder in filter(None, (upper, f"{self._root}/{prefix}")):
                self._watch(folder, prefix)
            names = os.listdir(upper or f"{self._root}/{prefix}")
        except FileNotFoundError:
            if not upper:
                raise
            return []
        self._listed += len(names)
        if self._listed > _UNWATCHED and self._may_watch:
            self._may_watch = False
            with suppress(OSError):
                self._inotify = Inotify()
                raise _FullScanNeeded
        return names

    def _watch(self, path: str, prefix: str) -> None:
        try:
            if self._inotify:
                self._inotify.watch(path, prefix)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.ENOMEM) or not self._inotify:
                raise
            self._inotify.close()
            self._inotify = None

    def _entry(self, prefix: str, name: str, folder: int) -> tuple[Any, ...] | None:
        if (path := prefix + name) in self._skip:
            return None
        try:
            info = os.lstat(name, dir_fd=folder)
            kind = kind_of(info.st_mode)
            if kind == "file" and info.st_nlink > 1:
                self._note_link(path, (info.st_ino, info.st_nlink))
            if self._builds and (prefix[:-1] in self._builds or path in self._builds):
                if kind == "dir":
                    self._builds.add(path)
                elif info.st_ctime_ns <= self._built:
                    return None
            if kind == "link":
                detail = os.readlink(name, dir_fd=folder)
            else:  # a file that was open for writing may have been written through memory
                detail = "" if self._events.get(path, 0) & CLOSE_WRITE else stamp(info, self._now)
            return name, kind, info.st_mode & 0o777, info.st_size, detail
        except FileNotFoundError:
            self._linked.pop(path, None)
            return name, "gone", 0, 0, ""
        except OSError as error:
            self._all_readable = False
            return name, "unreadable", 0, 0, error.strerror

    def _note_link(self, path: str, identity: tuple[int, int]) -> None:
        known = self._linked.get(path)
        if not self._full and not (known and known[0] == identity[0] and known[1] >= identity[1]):
            raise _FullScanNeeded  # its other names are not known
        self._linked[path] = identity


def _nested(paths: dict[str, int]) -> dict[str, Any]:
    top: dict[str, Any] = {}
    for path in paths:
        names = top
        for name in path.split("/"):
            names = names.setdefault(name, {})
    return top


def _is_opaque(path: str) -> bool:
    """Whether a folder in an overlay's upper folder hides the base's folder of that name."""
    try:
        return os.getxattr(path, "user.overlay.opaque") == b"y"
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOENT):
            raise
        return False


def _in_records(prefix: str, extent: str, entries: list[Any]) -> Iterator[bytes]:
    """Thirty of the longest entries still fit in one record."""
    for at in range(0, len(entries) or 1, 30):
        yield frames.record([prefix[:-1], MORE if at + 30 < len(entries) else extent, entries[at : at + 30]])
