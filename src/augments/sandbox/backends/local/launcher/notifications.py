"""System calls that a seccomp filter has paused, for another process to answer."""

import errno
import fcntl
import os
import struct

from . import kernel

_RECEIVE, _SEND, _IS_VALID, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE, _ADD_AND_SEND, _WAKE_ON_THIS_CORE = 1, 2, 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def copy_descriptor(pid: int, number: int) -> int:
    """This needs the right to trace the process, which a container's default filter and Yama can withhold."""
    process = kernel.call("pidfd_open", pid, 0)
    try:
        return kernel.call("pidfd_getfd", process, number, 0)
    finally:
        os.close(process)


def prefer_this_core(listener: int) -> None:
    try:  # noqa: SIM105  # contextlib is slow to import
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
    except OSError:  # before Linux 6.6
        pass


class PausedCall:
    """The caller's other threads can change its memory and descriptors, so act only on copies of them."""

    def __init__(self, listener: int) -> None:
        """Receive the next call. Raises `OSError` if its caller has gone."""
        fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
        self._listener = listener
        self._id, self.thread, _, self.number, _, _, *self.arguments = _REQUEST.unpack(request)

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address % (1 << 56))  # the top byte may be a tag
        finally:
            os.close(memory)

    def check(self) -> None:
        """Raise if the caller has exited. Its id may have been reused, so what was read cannot be trusted."""
        fcntl.ioctl(self._listener, _IS_VALID, kernel.words(self._id))

    def descriptor(self, number: int) -> int:
        with open(f"/proc/{self.thread}/status", "rb", 0) as status:
            process = int(status.read(512).partition(b"\nTgid:")[2].split()[0])
        return copy_descriptor(process, number & 0xFFFFFFFF)

    def _respond(self, code: int, flags: int) -> None:
        try:
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, 0, -code, flags))
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise

    def answer(self, code: int = 0) -> None:
        """Make the call return 0, or fail with this errno."""
        self._respond(code, 0)

    def answer_with(self, descriptor: int, close_on_exec: bool) -> None:
        """Make the call return this descriptor, and close it here."""
        try:
            request = struct.pack("QIIII", self._id, _ADD_AND_SEND, descriptor, 0, os.O_CLOEXEC * close_on_exec)
            fcntl.ioctl(self._listener, _ADD_FD, request)
        finally:
            os.close(descriptor)

    def leave_to_landlock(self) -> None:
        """Let the kernel run the call. It reads the arguments again, so this must be safe whatever they then are."""
        self._respond(0, _CONTINUE)
