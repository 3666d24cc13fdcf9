"""Carry MCP's messages to a program in the sandbox or on the host, or to a URL."""

import asyncio
import logging
import os
import re
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from subprocess import PIPE
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from augments.core.errors import ConfigError, SandboxLostError
from augments.policy.credentials import lend
from augments.policy.hosts import is_loopback
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.capabilities.mcp.servers import McpServer
from augments.sandbox.session.process import Capture

MAX_MESSAGE = 32 << 20
_FOREVER = 1e8
_UNKNOWN_SESSION = re.compile(rb"(?i)no valid session id|invalid (or missing )?session id|server not initialized")
"""How servers report an unknown session with a 400, although the protocol asks for a 404."""
_Pipes = tuple[AsyncIterator[bytes], Callable[[bytes], Awaitable[None]]]

# Without a handler, Python prints this logger's complaints about a lost server. `Link` already reports the loss.
logging.getLogger("mcp.client.streamable_http").addHandler(logging.NullHandler())


def _expand(text: str, variables: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        if (known := variables.get(found[1], found[2])) is None:
            raise ConfigError(f"the variable {found[1]} is not set where this server runs")
        return known

    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, text)


def _command(server: McpServer, variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    argv = [_expand(word, variables) for word in (*server.command, *server.args)]
    return argv, {name: _expand(value, variables) for name, value in server.env.items()}


@asynccontextmanager
async def _in_sandbox(server: McpServer, context: CapabilityContext, stderr: Capture) -> AsyncIterator[_Pipes]:
    argv, env = _command(server, context.environment)
    async with context.session.start(argv, cwd=server.cwd, env=env, timeout=_FOREVER, max_output=2) as process:

        async def output() -> AsyncIterator[bytes]:
            async for piece in process:
                if piece.stream == "stdout":
                    yield piece.data
                else:
                    stderr.add(piece.data)
            result = await process.wait()
            stderr.add(f"\n[it ended with {result.exit_code if result.signal is None else 'a signal'}]".encode())

        yield output(), process.write


@asynccontextmanager
async def _on_host(server: McpServer, context: CapabilityContext, stderr: Capture) -> AsyncIterator[_Pipes]:
    argv, env = _command(server, os.environ)
    home = context.services.agent_file.parent if context.services.agent_file else os.curdir
    options: dict[str, Any] = {"cwd": os.path.join(home, server.cwd or ""), "env": get_default_environment() | env}
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True, **options
    )

    async def listen() -> None:
        while process.stderr and (data := await process.stderr.read(65536)):
            stderr.add(data)

    async def output() -> AsyncIterator[bytes]:
        while process.stdout and (data := await process.stdout.read(65536)):
            yield data
        await asyncio.wait([listening], timeout=1)

    async def write(data: bytes) -> None:
        if process.stdin:
            process.stdin.write(data)
            await process.stdin.drain()

    listening = asyncio.create_task(listen())
    try:
        yield output(), write
    finally:
        await _end(process, listening)


async def _end(process: asyncio.subprocess.Process, listening: asyncio.Task[None]) -> None:
    """Give the server a second to exit, then kill its group. An open stderr means that some process still runs."""
    try:
        if process.stdin:
            process.stdin.close()
        await asyncio.wait([listening], timeout=1)
    finally:
        if process.returncode is None or not listening.done():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        listening.cancel()
        process._transport.close()  # type: ignore[attr-defined]


async def _messages(output: AsyncIterator[bytes], stderr: Capture) -> AsyncIterator[SessionMessage]:
    """Parse one message per line. Any other line, such as a banner, is treated as stderr."""
    pending = bytearray()
    async for data in output:
        pending += data
        if len(pending) > MAX_MESSAGE:
            stderr.add(f"\n[it sent a message over the limit of {MAX_MESSAGE >> 20} MiB]".encode())
            return
        *lines, pending = pending.split(b"\n") if b"\n" in data else [pending]
        for line in lines:
            try:
                message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValueError:
                stderr.add(bytes(line) + b"\n")
            else:
                yield SessionMessage(message)


@asynccontextmanager
async def _stdio(program: AbstractAsyncContextManager[_Pipes], stderr: Capture) -> AsyncIterator[Any]:
    deliver, inbound = anyio.create_memory_object_stream[SessionMessage](0)
    outbound, to_send = anyio.create_memory_object_stream[SessionMessage](0)

    async def receive() -> None:
        with deliver, suppress(OSError, SandboxLostError, anyio.BrokenResourceError):
            async for message in _messages(output, stderr):
                await deliver.send(message)

    async def send() -> None:
        async for item in to_send:
            with suppress(OSError, SandboxLostError):  # `receive` notices that the server has ended
                await write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    with deliver, inbound, outbound, to_send:
        async with program as (output, write):
            pumps = [asyncio.create_task(receive()), asyncio.create_task(send())]
            try:
                yield inbound, outbound
            finally:
                for pump in pumps:
                    pump.cancel()
                await asyncio.wait(pumps)


def _credential(server: McpServer, context: CapabilityContext, subject: str) -> dict[str, str]:
    if not (server.credential and server.url):
        return {}
    handle, url = context.services.credential(server.credential), urlsplit(server.url)
    if url.scheme != "https" and not is_loopback(server.url):
        raise ConfigError(f"the credential {handle.name} is not sent over plain HTTP")
    with lend(handle, host=url.netloc, intent="mcp", subject=subject) as secret:
        return {handle.header: secret.reveal()} if handle.header else {"Authorization": f"Bearer {secret.reveal()}"}


@asynccontextmanager
async def transport(server: McpServer, context: CapabilityContext, subject: str, stderr: Capture) -> AsyncIterator[Any]:
    if not server.url:
        async with _stdio((_on_host if server.host else _in_sandbox)(server, context, stderr), stderr) as streams:
            yield streams
        return

    async def on_response(response: httpx2.Response) -> None:
        if response.status_code < 300 or response.request.method != "POST":
            return
        stderr.add(f"HTTP {response.status_code}\n".encode())
        in_session = "mcp-session-id" in response.request.headers
        if response.status_code == 400 and in_session and _UNKNOWN_SESSION.search(await response.aread()):
            response.status_code = 404

    headers = server.headers | _credential(server, context, subject)
    async with (
        httpx2.AsyncClient(
            headers=headers,
            timeout=httpx2.Timeout(10, read=None),
            trust_env=not is_loopback(server.url),
            event_hooks={"response": [on_response]},
        ) as http,
        streamable_http_client(
            server.url, http_client=http, max_sse_event_size=MAX_MESSAGE, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams
