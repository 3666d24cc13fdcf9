"""Connections between the sandbox's loopback and the host, over the worker's channel."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from math import inf
from typing import Any

from augments.core.errors import SandboxLostError
from augments.sandbox.session.channel import Call, Channel
from augments.sandbox.worker.frames import CHUNK

MAX_CONNECTIONS = 256
"""Each connection uses three descriptors on each side."""
Server = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"


async def _end_all(tasks: Collection[asyncio.Task[None]]) -> None:
    """`cancel_and_wait` would skip a task whose own timeout has just expired, and the proxy goes on after some."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def _listening(serve: Server, **where: Any) -> AsyncIterator[Endpoint]:
    """Serve connections on the host until exit. Those over `MAX_CONNECTIONS` wait."""
    tasks: set[asyncio.Task[None]] = set()
    room = asyncio.Semaphore(MAX_CONNECTIONS)

    async def serve_in_turn(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, SandboxLostError):  # the client sees the connection close
            async with room:
                await serve(reader, writer)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.add(task := asyncio.create_task(serve_in_turn(reader, writer)))
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    server = await asyncio.start_server(accept, **where)
    try:
        yield Endpoint(*server.sockets[0].getsockname())
    finally:
        server.close()
        await _end_all(tasks)


def forward(channel: Channel, port: int, host_port: int) -> AbstractAsyncContextManager[Endpoint]:
    """Relay connections from the host's loopback to a port in the sandbox."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with channel.call("connect", reply_timeout=inf, port=port) as call:
            await _join(call, reader, writer)

    return _listening(relay, host="127.0.0.1", port=host_port)


async def _join(call: Call, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    inbound = asyncio.create_task(_inbound(reader, call))
    try:
        with suppress(OSError):  # data from the other end must still be delivered
            while piece := await call.receive():
                writer.write(piece[1])
                await writer.drain()
            writer.write_eof()
        while await call.receive():
            pass
        await call.result()
    finally:
        inbound.cancel()


class Tunnel:
    """Calls `serve` for each connection to a port in the sandbox. Connections over `MAX_CONNECTIONS` wait.

    Entering it returns the port. If `port` is 0, a free one is chosen.
    """

    def __init__(self, channel: Channel, serve: Server, port: int = 0) -> None:
        self._channel, self._serve, self._port = channel, serve, port
        self._relays: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(MAX_CONNECTIONS)

    async def __aenter__(self) -> int:
        port = (await self._channel.ask("listen", port=self._port)).get("port")
        self._open = True
        self._await_next()
        return port if type(port) is int else 0

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        await _end_all(self._relays)

    def _await_next(self) -> None:
        if self._open:
            self._relays.add(relay := asyncio.create_task(self._accept()))
            relay.add_done_callback(self._relays.discard)

    async def _accept(self) -> None:
        with suppress(OSError, SandboxLostError):
            async with self._room, self._channel.call("accept", reply_timeout=inf, port=self._port) as call:
                if not (arrived := await call.receive()):  # the sandbox is out of threads or descriptors for now
                    await asyncio.sleep(0.2)
                self._await_next()
                if arrived:
                    await self._hand_over(call)

    async def _hand_over(self, call: Call) -> None:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        served: list[asyncio.Task[None]] = []

        def accepted(its_reader: asyncio.StreamReader, its_writer: asyncio.StreamWriter) -> None:
            served.append(asyncio.create_task(self._serve(its_reader, its_writer)))
            served[0].add_done_callback(lambda _: its_writer.close())

        try:
            # Create the streams as a server would, so that `start_tls` acts as the server side.
            protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), accepted)
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, theirs)
            await _join(call, reader, writer)
        finally:
            writer.transport.abort()
            await _end_all(served)


@asynccontextmanager
async def accept_from_sandbox(channel: Channel, listener: socket.socket, serve: Server) -> AsyncIterator[int]:
    """Like a `Tunnel`, for a listener on the host that commands can reach. Any other program's connection is closed."""
    port = listener.getsockname()[1]

    async def check_and_serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host, local = writer.get_extra_info("peername") or ("", 0)
        if host == "127.0.0.1" and (await channel.ask("has_connection", remote=port, local=local)).get("found"):
            await serve(reader, writer)

    async with _listening(check_and_serve, sock=listener.dup()):
        yield port


async def _inbound(reader: asyncio.StreamReader, call: Call) -> None:
    try:
        while (data := await reader.read(CHUNK)) and await call.send(data):
            pass
        call.end()
    except (OSError, SandboxLostError):
        call.cancel()
