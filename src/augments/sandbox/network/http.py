"""HTTP/1.1 over a stream: forward one request to a server, and its response to the client."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from typing import Any

import h11

from augments.sandbox.network.injection import Headers, Mask

_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"upgrade",
    b"expect",
    b"host",
}
_PIECE = 65536


class Peer:
    def __init__(self, role: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.state, self.reader, self.writer = h11.Connection(role), reader, writer

    async def receive(self) -> Any:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.reader.read(_PIECE))
        return event

    async def send(self, event: Any) -> None:
        self.writer.write(self.state.send(event) or b"")
        await self.writer.drain()

    async def body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def refuse(self, status: int, text: str) -> None:
        """Many clients show only the status line of a refused CONNECT, so the reason goes there too."""
        if self.state.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"augments: {text}".encode("ascii", "replace").replace(b"\n", b" ").replace(b"\r", b" ")
            head = b"HTTP/1.1 %d %s\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % (
                status,
                body[:300],
                len(body) + 1,
            )
            self.writer.write(head + body + b"\n")
            await self.writer.drain()


def end_to_end(headers: Any, *also: bytes) -> Headers:
    return [(name, value) for name, value in headers if name not in _HOP and name not in also]


async def exchange(client: Peer, server: Peer, request: h11.Request, mask: Mask | None) -> None:
    """Forward a request and its response concurrently, since a server may answer before it has read the body."""

    async def upload() -> None:
        try:
            async for data in client.body():
                await server.send(h11.Data(data))
            await server.send(h11.EndOfMessage())
        except OSError:
            pass  # its answer may still be there to read
        except h11.ProtocolError:
            server.writer.transport.abort()

    await server.send(request)
    if client.state.they_are_waiting_for_100_continue:
        await client.send(h11.InformationalResponse(status_code=100, headers=[]))
    uploading = asyncio.create_task(upload())
    try:
        while isinstance(response := await server.receive(), h11.InformationalResponse):
            pass
        if not isinstance(response, h11.Response):
            raise ConnectionError("the server closed the connection without answering")
        await (_masked(client, server, response, mask, request.method) if mask else _plain(client, server, response))
        await client.send(h11.EndOfMessage())
    finally:
        uploading.cancel()


async def _plain(client: Peer, server: Peer, response: h11.Response) -> None:
    await client.send(
        h11.Response(status_code=response.status_code, reason=response.reason, headers=end_to_end(response.headers))
    )
    async for data in server.body():
        await client.send(h11.Data(data))


async def _masked(client: Peer, server: Peer, response: h11.Response, mask: Mask, method: bytes) -> None:
    encoding = b",".join(value for name, value in response.headers if name == b"content-encoding").lower()
    if encoding not in (b"", b"identity", b"gzip", b"deflate"):
        raise ConnectionError("its reply is compressed in a way that cannot be checked for the secret")
    kept = end_to_end(response.headers, b"content-encoding", *[b"content-length"] * (method != b"HEAD"))
    headers = [(mask.whole(name), mask.whole(value)) for name, value in kept]
    await client.send(
        h11.Response(status_code=response.status_code, reason=mask.whole(response.reason), headers=headers)
    )
    async for data in _inflated(server.body()) if encoding in (b"gzip", b"deflate") else server.body():
        if data and (clean := mask.feed(data)):
            await client.send(h11.Data(clean))
    if rest := mask.feed(b""):
        await client.send(h11.Data(rest))


async def _inflated(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(wbits=47)  # gzip or zlib, by its header
    async for data in pieces:
        while data:
            yield inflater.decompress(data, _PIECE)
            data = inflater.unconsumed_tail
            if inflater.eof:  # gzip may have several members
                data, inflater = inflater.unused_data, zlib.decompressobj(wbits=47)
    yield inflater.flush()
