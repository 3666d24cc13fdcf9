"""One run's link to one server. It replaces a lost connection, and decides whether a request is sent again."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from mcp import Client, MCPError, types

from augments.core.errors import CapabilityError, ToolError
from augments.core.events import Notice
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.capabilities.mcp.connection import Connection, NotRun, pages
from augments.sandbox.capabilities.mcp.servers import McpServer
from augments.sandbox.capabilities.mcp.transports import transport

T = TypeVar("T")

MAX_ATTEMPTS, MAX_RECONNECTS, _WINDOW = 5, 5, 60
MAX_LIST_ENTRIES = 5000
_BACKOFF = 0.5
_REJECTED = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
_UNKNOWN = "The outcome is unknown: the call may have taken effect, and was not sent again. Check before you repeat it."
_NOT_RUN = "The call was not run."


class Link:
    def __init__(self, name: str, server: McpServer, context: CapabilityContext, subject: str) -> None:
        self.name, self.server, self.context, self._subject = name, server, context, subject
        self.reconnected = 0
        """How many times the connection has been replaced."""
        self._warned: set[str] = set()
        self._reconnecting = asyncio.Lock()
        self._recent: list[float] = []
        """When each reconnection since the last answered request started."""
        self.connection = self._connect()

    async def ready(self) -> None:
        try:
            await self.connection.ready()
        except Exception as error:
            raise CapabilityError(self._about(f"did not start: {self.connection.explain(error)}")) from None

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        result = await self._request(lambda client: client.call_tool(tool, arguments))
        # A linked resource can be read even if the server lists none.
        self.connection.has_resources |= any(part.type == "resource_link" for part in result.content)
        await self.connection.refresh_after_call()
        return result

    async def read_resource(self, uri: str) -> types.ReadResourceResult:
        return await self._request(lambda client: client.read_resource(uri, cache_mode="bypass"))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> types.GetPromptResult:
        return await self._request(lambda client: client.get_prompt(name, arguments))

    async def entries(self, kind: str) -> tuple[list[Any], bool]:
        """List the `resources`, `resource_templates` or `prompts`, and say whether the list was cut."""

        async def collect(client: Client) -> tuple[list[Any], bool]:
            found: list[Any] = []
            try:
                async for page in pages(getattr(client, f"list_{kind}")):
                    found += getattr(page, kind)
                    if len(found) > MAX_LIST_ENTRIES:
                        break
            except MCPError as error:  # a server may implement only one of the two lists of resources
                if error.code != types.METHOD_NOT_FOUND or type(error) is not MCPError:
                    raise
            return found[:MAX_LIST_ENTRIES], len(found) > MAX_LIST_ENTRIES

        return await self._request(collect)

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request. If the connection is lost and the server certainly did not run it, reconnect and retry."""
        for retry in (False, True):
            if retry:
                await self._reconnect()
            connection = self.connection
            try:
                result = await connection.request(send)
            except NotRun:
                continue
            except Exception as error:
                self.context.session.check()
                rejected = isinstance(error, MCPError) and error.code in _REJECTED and not connection.lost
                message = self._about(f"failed: {connection.explain(error)}")
                raise ToolError(message if rejected else f"{_UNKNOWN}\n{message}") from None
            self._recent.clear()
            return result
        raise ToolError(f"{_NOT_RUN}\n{self._about(f'was lost again right after reconnecting: {connection.lost}')}")

    async def _reconnect(self) -> None:
        async with self._reconnecting:
            old = self.connection
            if not old.lost:  # a parallel request has already reconnected
                return
            self.context.session.check()
            self._count_reconnection()
            self._notify(f"is being reconnected: {old.explain(old.lost)}")
            await old.drain()
            await old.close()
            self.connection = await self._connect_with_backoff()
            self.reconnected += 1
            self._notify("is connected again")

    def _count_reconnection(self) -> None:
        now = time.monotonic()
        self._recent = [started for started in self._recent if now - started < _WINDOW]
        if len(self._recent) >= MAX_RECONNECTS:
            problem = f"still fails after {MAX_RECONNECTS} reconnections in {_WINDOW} s"
            self._warn(problem)
            wait = math.ceil(self._recent[0] + _WINDOW - now)
            raise ToolError(f"{_NOT_RUN}\n{self._about(problem)}; try again in {wait} s")
        self._recent.append(now)

    async def _connect_with_backoff(self) -> Connection:
        deadline = time.monotonic() + self.server.timeout
        for attempt in range(1, MAX_ATTEMPTS + 1):
            connection = self._connect()
            try:
                await connection.ready()
                return connection
            except BaseException as error:
                await connection.close()
                if not isinstance(error, Exception):
                    raise
                problem = f"could not be reconnected: {connection.explain(error)}"
            self.context.session.check()
            pause = _BACKOFF * 2 ** (attempt - 1)
            if attempt == MAX_ATTEMPTS or time.monotonic() + pause > deadline:
                break
            await asyncio.sleep(pause)
        self._notify(problem)
        raise ToolError(f"{_NOT_RUN}\n{self._about(problem)}")

    def _connect(self) -> Connection:
        return Connection(partial(transport, self.server, self.context, self._subject), self.server.timeout, self._warn)

    def _about(self, text: str) -> str:
        return self.context.services.redact(f"the MCP server {self.name!r} {text}")

    def _notify(self, text: str) -> None:
        self.context.services.emit(Notice(text=self._about(text)))

    def _warn(self, text: str) -> None:
        """Show each warning once."""
        if text not in self._warned and len(self._warned) < 20:
            self._warned.add(text)
            self._notify(text)
