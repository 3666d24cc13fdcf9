"""Under Landlock the worker has no terminals or TCP of its own. It asks its parent, `launcher/supervisor.py`."""

from __future__ import annotations

import os
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_asking = threading.Lock()


def is_supervised() -> bool:
    return "AUGMENTS_SUPERVISOR" in os.environ


def _receive(channel: Any) -> tuple[bytes, list[int]]:
    from _socket import CMSG_SPACE, MSG_CMSG_CLOEXEC

    message, rights, _, _ = channel.recvmsg(64, CMSG_SPACE(8), MSG_CMSG_CLOEXEC)
    data = b"".join(part for _, _, part in rights)
    return message, [int.from_bytes(data[at : at + 4], sys.byteorder) for at in range(0, len(data), 4)]


def _ask(word: bytes, port: int, wanted: int) -> tuple[int, list[int]]:
    from _socket import socket
    from errno import EMFILE

    with _asking:
        channel = socket(fileno=int(os.environ["AUGMENTS_SUPERVISOR"]))
        try:
            channel.send(b"%s %d" % (word, port))
            reply, descriptors = _receive(channel)
        finally:
            channel.detach()
    if len(descriptors) < wanted:
        for descriptor in descriptors:
            os.close(descriptor)
        code = -int(reply) if int(reply) < 0 else EMFILE
        raise OSError(code, os.strerror(code))
    return int(reply), descriptors


def open_terminal() -> tuple[int, int]:
    """Like `os.openpty`, with or without a supervisor."""
    ours, theirs = _ask(b"terminal", 0, 2)[1] if is_supervised() else os.openpty()
    return ours, theirs


def connect(port: int) -> Any:
    """Connect to one of the sandbox's own servers."""
    from socket import socket

    return socket(fileno=_ask(b"connect", port, 1)[1][0])


class Listener:
    """Acts like a non-blocking listening socket. Only the sandbox's commands can connect to it."""

    def __init__(self, port: int) -> None:
        from socket import socket

        self._port, (descriptor,) = _ask(b"listen", port, 1)
        self._channel = socket(fileno=descriptor)
        self._channel.setblocking(False)

    def getsockname(self) -> tuple[str, int]:
        return "127.0.0.1", self._port

    def fileno(self) -> int:
        return self._channel.fileno()

    def accept(self) -> tuple[Any, None]:
        from socket import socket

        if not (descriptors := _receive(self._channel)[1]):  # the kernel drops the descriptor if we have too many
            raise ConnectionAbortedError
        return socket(fileno=descriptors[0]), None
