"""Learn from the kernel which paths may have changed."""

from __future__ import annotations

import os
import struct
from contextlib import suppress

from .processes import Tree

_MODIFY, _ATTRIB, CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 2, 4, 8, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _ONLY_DIR, _DONT_FOLLOW = 0x4000, 0x8000, 0x1000000, 0x2000000
REPLACED = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_EVENT = struct.Struct("iIII")


class Inotify:
    """Raises `OSError` where there is no inotify, or when the user's limit of instances or watches is reached."""

    def __init__(self) -> None:
        try:
            import ctypes

            self._libc, self._errno = ctypes.CDLL(None, use_errno=True), ctypes.get_errno
            self._descriptor = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        except (ImportError, AttributeError) as error:
            raise OSError(str(error)) from None
        self._folders: dict[int, str] = {}
        self.events: dict[str, int] = {}
        """For each path, the kinds of event that `read` has found."""
        self.overflowed = False

    def _checked(self, result: int) -> int:
        if result < 0:
            raise OSError(self._errno(), os.strerror(self._errno()))
        return result

    def watch(self, path: str, prefix: str) -> None:
        """Report the entries of a folder, each as `prefix` and its name."""
        mask = _MODIFY | _ATTRIB | CLOSE_WRITE | REPLACED | _ONLY_DIR | _DONT_FOLLOW
        self._folders[self._checked(self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask))] = prefix

    def read(self) -> None:
        """Collect the waiting events. The number of reads is limited, since a command may write without end."""
        for _ in range(8):
            try:
                data, at = os.read(self._descriptor, 1 << 18), 0
            except BlockingIOError:
                return
            while at < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, at)
                at += _EVENT.size + size
                self.overflowed |= bool(mask & _OVERFLOW)
                if mask & _IGNORED:
                    self._folders.pop(watch, None)
                elif size and watch in self._folders:
                    path = self._folders[watch] + os.fsdecode(data[at - size : at].rstrip(b"\0"))
                    self.events[path] = self.events.get(path, 0) | mask
        self.overflowed = True

    def close(self) -> None:
        os.close(self._descriptor)


def mapped_for_writing(root: str) -> set[str]:
    """Return the files that commands have mapped for writing. Such writes cause no event and change no time."""
    try:
        if hasattr(os, "waitid"):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    found, prefix = set(), os.fsencode(os.path.realpath(root) + "/")
    for pid in Tree().members():
        with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as file:
            for _, access, *_, path in (line[:-1].split(None, 5) for line in file if prefix in line):
                if access[1::2] == b"ws" and path.startswith(prefix):
                    found.add(os.fsdecode(path[len(prefix) :].replace(b"\\012", b"\n")))
    return found
