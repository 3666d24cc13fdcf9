"""Let commands rename the folders of an overlay's base.

An overlay that an ordinary user mounts refuses that with EXDEV. So a seccomp filter pauses each rename. If it moves
such a folder, we first recreate the folder in the upper layer, and then let the rename continue. That is not atomic, so
all commands are stopped meanwhile. This filter is not a security measure.
"""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import stat
import struct
import threading
import time
from contextlib import ExitStack, suppress

from .processes import Tree
from .trees import unlock

_SYSCALLS = {"x86_64": (317, 234, 316, 264, 82), "aarch64": (277, 131, 276, 38)}
"""seccomp, tgkill, renameat2, renameat and rename."""
_SET_FILTER, _ALL_THREADS, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 | 16, 8, 32
_LOAD, _IF_EQUAL, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _SET_FLAGS, _WAKE_ON_THIS_CORE, _CONTINUE = 0xC0502100, 0xC0182101, 0x40082104, 1, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_AT_FDCWD, _NO_REPLACE, _EXCHANGE = -100, 1, 2
_OURS = 0x6175676D
"""A rename with this as its unused sixth argument is not paused."""
_REPORTED = (errno.ENOSPC, errno.EDQUOT, errno.ENOTEMPTY)
_moving, _moves = threading.Lock(), 0


def wait_for_moves() -> int:
    """Wait for any folder move to finish, and return how many folders have been moved so far."""
    with _moving:
        return _moves


def _program(renames: tuple[int, ...]) -> bytes:
    steps = [(_LOAD, 0, 0, 0), *((_IF_EQUAL, len(renames) - at, 0, call) for at, call in enumerate(renames))]
    steps += [(_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 56), (_IF_EQUAL, 0, 1, _OURS)]
    steps += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


class Renames:
    """Handles the renames of this process and its descendants. Raises `OSError` if the kernel refuses."""

    def __init__(self, root: str, upper: str) -> None:
        import ctypes

        self._ctypes, self._libc = ctypes, ctypes.CDLL(None, use_errno=True)
        self._root, self._upper = os.path.realpath(root) + "/", upper
        seccomp, self._tgkill, *self._calls = _SYSCALLS[os.uname().machine]
        steps = ctypes.create_string_buffer(code := _program(tuple(self._calls)))
        program, flags = struct.pack("HP", len(code) // 8, ctypes.addressof(steps)), _ALL_THREADS | _NEW_LISTENER
        try:
            self._listener = self._syscall(seccomp, _SET_FILTER, flags | _WAIT_KILLABLE, program)
        except OSError:  # before Linux 5.19
            self._listener = self._syscall(seccomp, _SET_FILTER, flags, program)
        with suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(self._listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
        threading.Thread(target=self._serve, daemon=True).start()

    def _syscall(self, *arguments: int | bytes) -> int:
        result: int = self._libc.syscall(*(self._ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
        if result < 0:
            raise OSError(self._ctypes.get_errno(), os.strerror(self._ctypes.get_errno()))
        return result

    def _serve(self) -> None:
        while True:
            with suppress(OSError):  # the caller was killed
                fcntl.ioctl(self._listener, _RECEIVE, request := bytearray(_REQUEST.size))
                number, thread, _, call, _, _, *arguments = _REQUEST.unpack(request)
                failure = 0
                try:
                    self._prepare(thread, call, arguments)
                except OSError as error:  # the rename itself reports any other fault
                    failure = error.errno if error.errno in _REPORTED else 0
                finally:
                    fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(number, 0, -failure, 0 if failure else _CONTINUE))

    def _prepare(self, thread: int, call: int, arguments: list[int]) -> None:
        if call not in self._calls[:2]:
            arguments = [_AT_FDCWD, arguments[0], _AT_FDCWD, arguments[1]]
        old = _path(thread, *arguments[:2])
        flags = arguments[4] if call == self._calls[0] else 0
        if flags & _EXCHANGE or stat.S_ISDIR(os.lstat(old).st_mode):
            paths = [os.path.split(path) for path in (old, _path(thread, *arguments[2:4]))]
            old, new = (os.path.join(os.path.realpath(folder), name) for folder, name in paths)
            if old.startswith(self._root) and new.startswith(self._root) and _can_succeed(old, new, flags):
                for path in [old, new] if flags & _EXCHANGE else [old]:
                    self._make_movable(path)

    def _make_movable(self, path: str) -> None:
        """Recreate a folder in the upper layer, unless it is only there already.

        A folder that is in both layers has a link count of 1. On some file systems all folders do, and all are
        recreated.
        """
        global _moves
        info, in_upper = os.lstat(path), os.path.lexists(f"{self._upper}/{path[len(self._root) :]}")
        if not stat.S_ISDIR(info.st_mode) or (in_upper and info.st_nlink > 1) or path.endswith(("/.", "/..")):
            return
        draft = os.path.join(os.path.dirname(path), f".augments-{os.urandom(6).hex()}")
        with _moving, ExitStack() as resume, ExitStack() as undo:
            _moves += 1
            self._stop_commands(resume)
            self._move(path, draft, undo)
            self._rename(draft, path)
            undo.pop_all()

    def _stop_commands(self, resume: ExitStack) -> None:
        """Stop all commands until `resume` closes. A job that is already stopped is left alone.

        Parents stop first and continue last, so that a shell does not notice.
        """
        seen: set[int] = set()
        give_up = time.monotonic() + 1
        while new := [pid for pid in Tree().members() if pid not in seen]:
            seen.update(new)
            for pid, threads in ((pid, _threads(pid)) for pid in new):
                if b"T" not in threads.values():
                    resume.callback(self._signal, pid, [pid], signal.SIGCONT)
                    self._signal(pid, [*threads], signal.SIGSTOP)  # a paused thread would not pass it on
                while b"R" in _threads(pid).values() and time.monotonic() < give_up:
                    time.sleep(0.0001)

    def _signal(self, pid: int, threads: list[int], number: int) -> None:
        for thread in threads:
            with suppress(OSError):
                self._syscall(self._tgkill, pid, thread, number)

    def _rename(self, old: str, new: str) -> None:
        self._syscall(self._calls[0], _AT_FDCWD, os.fsencode(old), _AT_FDCWD, os.fsencode(new), _NO_REPLACE, _OURS)

    def _move(self, old: str, new: str, undo: ExitStack) -> None:
        """Rename, or else move a folder's entries into a new folder and remove the old one."""
        info = os.lstat(old)
        is_folder, mode = stat.S_ISDIR(info.st_mode), stat.S_IMODE(info.st_mode)
        if is_folder:
            unlock(old, 0o700, undo)
        try:
            self._rename(old, new)
            undo.callback(self._rename, new, old)
        except OSError as error:
            if error.errno != errno.EXDEV or not is_folder:
                raise
            os.mkdir(new)
            undo.callback(os.rmdir, new)
            for name in os.listdir(old):
                self._move(f"{old}/{name}", f"{new}/{name}", undo)
            os.rmdir(old)
            undo.callback(os.mkdir, old, mode | 0o700)
            os.utime(new, ns=(info.st_atime_ns, info.st_mtime_ns))
        if is_folder:
            os.chmod(new, mode)
            undo.callback(os.chmod, new, mode | 0o700)


def _threads(pid: int) -> dict[int, bytes]:
    """The state of each thread of a process, as `ps` shows it."""
    states = {}
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
                states[int(thread)] = file.read().rpartition(b") ")[2][:1]
    return states


def _can_succeed(old: str, new: str, flags: int) -> bool:
    """False if the rename will fail anyway. Raise ENOTEMPTY here, since the overlay would say EXDEV instead."""
    if f"{new}/".startswith(f"{old}/") or not os.path.isdir(os.path.dirname(new)):
        return False
    if flags & _EXCHANGE or not os.path.lexists(new):
        return os.path.lexists(new) == bool(flags & _EXCHANGE)
    if flags & _NO_REPLACE or not stat.S_ISDIR(os.lstat(new).st_mode):
        return False
    if os.access(new, os.R_OK) and os.listdir(new):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
    return True


def _path(thread: int, folder: int, address: int) -> str:
    """Read a path from the memory of a paused thread, and return a path to the same file for this process."""
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        path = os.fsdecode(os.pread(memory, 4096, address % (1 << 56)).partition(b"\0")[0]).rstrip("/")
    finally:
        os.close(memory)
    start = "cwd" if (folder - _AT_FDCWD) % (1 << 32) == 0 else f"fd/{folder % (1 << 32)}"
    if path.startswith("/proc/self/"):
        return f"/proc/{thread}/{path[11:]}"
    return os.path.join(f"/proc/{thread}/{start}", path)
