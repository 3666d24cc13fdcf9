"""A container's standard streams, over the socket from Docker's attach call."""

import asyncio
import select
import socket
import struct
import threading
from contextlib import suppress
from typing import Any

from augments.sandbox.session.process import Capture

_HEADER = struct.Struct("!B3xI")
_STDOUT = 1


class Streams:
    writer: asyncio.StreamWriter

    def __init__(self, attached: Any) -> None:
        self._attached = attached
        self._mixed: asyncio.StreamReader | None = None
        self._direct: asyncio.StreamReader | None = None
        self._listening: asyncio.Task[bytes] | None = None
        self.stderr = Capture(2000)

    async def open(self) -> None:
        if isinstance(self._attached, socket.SocketIO):
            ours = self._attached._sock.dup()  # type: ignore[attr-defined]
        else:
            ours, theirs = socket.socketpair()
            threading.Thread(target=_relay, args=(self._attached, theirs), daemon=True).start()
        self._mixed, self.writer = await asyncio.open_connection(sock=ours, limit=1 << 20)
        self._to_engine = self.writer

    async def switch_to(self, direct: socket.socket) -> None:
        """Use this socket for stdin and stdout from now on. Stderr still comes through the engine."""
        self._listening = asyncio.create_task(self._read_stdout())
        self._direct, self.writer = await asyncio.open_connection(sock=direct, limit=1 << 20)

    async def read(self, about: int, /) -> bytes:
        return await (self._direct.read(about) if self._direct else self._read_stdout())

    async def _read_stdout(self) -> bytes:
        """Return the next piece of stdout. Any stderr that comes first is saved in `stderr`."""
        with suppress(asyncio.IncompleteReadError, OSError):
            while self._mixed:
                stream, size = _HEADER.unpack(await self._mixed.readexactly(_HEADER.size))
                if (data := await self._mixed.readexactly(size)) and stream == _STDOUT:
                    return data
                self.stderr.add(data)
        return b""

    def close(self) -> None:
        """Close the connection, which makes the engine close the container's stdin."""
        if self._mixed:
            self.writer.transport.abort()
            self._to_engine.transport.abort()
        if self._listening:
            self._listening.cancel()
        if isinstance(self._attached, socket.SocketIO) or not self._mixed:
            _disconnect(self._attached)


def _disconnect(attached: Any) -> None:
    if response := getattr(attached, "_response", None):
        response.close()
    attached.close()


def _relay(remote: Any, local: socket.socket) -> None:
    """Relay a TLS or SSH socket, which asyncio cannot use. Both peers always read, so one thread cannot deadlock."""
    with local, suppress(OSError, ValueError):
        while True:
            buffered = getattr(remote, "pending", int)()
            source = remote if buffered else select.select([local, remote], [], [])[0][0]
            if not (data := source.recv(65536)):
                break
            (local if source is remote else remote).sendall(data)
    _disconnect(remote)
