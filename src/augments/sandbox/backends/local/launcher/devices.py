"""Private terminals and a private /dev/shm under Landlock.

Landlock denies /dev/pts and /dev/shm, since the user's other terminals and programs are there too. The supervisor opens
the sandbox's own terminals for it, and keeps its shared memory in a folder of its own. Any other path goes to Landlock.
"""

import errno
import fcntl
import os

from . import kernel
from .notifications import PausedCall, failure

_TIOCGPTN, _TIOCSPTLCK = 0x80045430, 0x40045431
_SHARED, _TERMINALS = b"/dev/shm/", b"/dev/pts/"
_STREAMS = {b"/dev/stdin": b"0", b"/dev/stdout": b"1", b"/dev/stderr": b"2"}
_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND | os.O_NONBLOCK


class Devices:
    def __init__(self, shared_memory: str) -> None:
        self._folder = os.open(shared_memory, os.O_PATH | os.O_DIRECTORY)
        self._terminals: dict[bytes, int] = {}
        """An O_PATH descriptor for each terminal. It cannot open a later terminal that reuses the path."""

    def new_terminal(self) -> list[int]:
        """Return the two ends of a terminal for the worker."""
        master, path = self._open_master(os.O_RDWR)
        try:
            fcntl.ioctl(master, _TIOCSPTLCK, bytes(4))
            return [master, self._open_terminal(path, os.O_RDWR)]
        except OSError:
            os.close(master)
            raise

    def _open_master(self, flags: int) -> tuple[int, bytes]:
        master = os.open("/dev/ptmx", flags | os.O_NOCTTY)
        try:
            path = b"%s%d" % (_TERMINALS, int.from_bytes(fcntl.ioctl(master, _TIOCGPTN, bytes(4)), "little"))
            handle = os.open(path, os.O_PATH)
        except OSError:
            os.close(master)
            raise
        if path in self._terminals:
            os.close(self._terminals[path])
        self._terminals[path] = handle
        return master, path

    def _open_terminal(self, path: bytes, flags: int) -> int:
        if not os.fstat(self._terminals[path]).st_nlink:
            raise failure(errno.ENOENT)
        return os.open(f"/proc/self/fd/{self._terminals[path]}", flags & ~(os.O_CREAT | os.O_EXCL) | os.O_NOCTTY)

    def open(self, call: PausedCall, address: int, flags: int, mode: int) -> None:
        path, wanted = _resolve_stream(call, _path(call, address)), flags & _OPEN_FLAGS
        if name := _shared_name(path):
            # Commands can write the folder, so a name may be a link to anywhere, or a FIFO that would block.
            opened = os.open(name, wanted | os.O_NOFOLLOW | os.O_NONBLOCK, mode & 0o777, dir_fd=self._folder)
            os.set_blocking(opened, not flags & os.O_NONBLOCK)
        elif path == b"/dev/ptmx":
            opened = self._open_master(wanted)[0]
        elif path in self._terminals:
            opened = self._open_terminal(path, wanted)
        else:
            return call.leave_to_landlock()
        return call.answer_with(opened, bool(flags & os.O_CLOEXEC))

    def link(self, call: PausedCall, old_address: int, new_address: int) -> None:
        old, new = (_shared_name(_path(call, address)) for address in (old_address, new_address))
        if not (old and new):
            return call.leave_to_landlock()
        kernel.call("linkat", self._folder, old, self._folder, new, 0)
        return call.answer()

    def unlink(self, call: PausedCall, address: int) -> None:
        if not (name := _shared_name(_path(call, address))):
            return call.leave_to_landlock()
        os.unlink(name, dir_fd=self._folder)
        return call.answer()


def _path(call: PausedCall, address: int) -> bytes:
    """Read a path argument. It is empty if it cannot be ours, or if the caller's memory is unreadable."""
    try:
        path, end, _ = call.read(address, len(_SHARED) + 256).partition(b"\0")
    except OSError:
        return b""
    if not (end and path.startswith((b"/dev/", b"/proc/self/fd/"))):
        return b""
    call.check()
    return path


def _resolve_stream(call: PausedCall, path: bytes) -> bytes:
    """If a path such as /dev/stderr leads to a terminal, return the terminal's."""
    folder, _, number = path.rpartition(b"/")
    if folder not in (b"/dev/fd", b"/proc/self/fd") and not (number := _STREAMS.get(path, b"")):
        return path
    try:
        target = os.readlink(b"/proc/%d/fd/%s" % (call.thread, number))
    except OSError:
        return path
    return target if target.startswith(_TERMINALS) else path


def _shared_name(path: bytes) -> bytes:
    name = path[len(_SHARED) :]
    return name if path.startswith(_SHARED) and b"/" not in name and name not in (b".", b"..") else b""
