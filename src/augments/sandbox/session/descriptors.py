"""Take open files from a worker on this machine, so that large files need not cross the channel.

The worker opens the file, with its own rights and checks. The host only reads or writes a bounded range of it.
"""

import errno
import os
import socket
import stat
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from augments.sandbox.worker.frames import ProtocolError

T = TypeVar("T")

_MOST_IN_A_MESSAGE = 253


def listen(path: Path) -> socket.socket | None:
    """Make the socket that the worker sends descriptors to. None if this system cannot."""
    link = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            link.bind(f"/proc/self/fd/{folder}/{path.name}")  # the real path may be too long for a socket
        finally:
            os.close(folder)
    except OSError:
        link.close()
        return None
    link.setblocking(False)
    return link


def receive(link: socket.socket) -> list[int]:
    """Return the next message's descriptors, unchecked.

    The buffer fits the most that a message can hold. The kernel would close any that did not fit, which can block.
    """
    received = array("i")
    try:
        room = socket.CMSG_SPACE(_MOST_IN_A_MESSAGE * received.itemsize)
        for _, _, data in link.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)[1]:
            received.frombytes(data)
    except BlockingIOError:
        raise ProtocolError("it announced a descriptor and sent none") from None
    return received.tolist()


def use(received: list[int], work: Callable[[int, int], T]) -> T:
    """Call `work` with the one regular file among the descriptors and its size, and close them. This blocks."""
    try:
        if not received:  # the kernel drops descriptors when this process is at its limit
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if len(received) > 1 or not stat.S_ISREG((info := os.fstat(received[0])).st_mode):
            raise ProtocolError("a descriptor that is not one regular file")
        return work(received[0], info.st_size)
    finally:
        close(received)


def close(received: list[int]) -> None:
    for descriptor in received:
        os.close(descriptor)


def read(offset: int, length: int, descriptor: int, size: int) -> bytes:
    """Read within the file's size, as `write` does. This excludes /proc files, which are regular but have size 0."""
    pieces, end = [], min(offset + length, size)
    while offset < end and (piece := os.pread(descriptor, end - offset, offset)):
        pieces.append(piece)
        offset += len(piece)
    return b"".join(pieces)


def write(path: str, data: bytes, descriptor: int, size: int) -> None:
    if size != len(data):
        raise OSError(errno.EIO, "The file was resized while it was being written", path)
    view, offset = memoryview(data), 0
    try:
        while offset < size:
            offset += os.pwrite(descriptor, view[offset:], offset)
    except OSError as error:
        error.filename = path
        raise
