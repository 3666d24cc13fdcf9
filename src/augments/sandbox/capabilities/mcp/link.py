"""One run's connection to one server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp import Client, MCPError, types
from mcp.shared.message import SessionMessage

from augments.core.errors import CapabilityError, ToolError
from augments.core.events import Notice
from augments.core.tasks import active_timeout
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.capabilities.mcp.schemas import plain_schema
from augments.sandbox.capabilities.mcp.servers import McpServer
from augments.sandbox.capabilities.mcp.transports import transport
from augments.sandbox.session.process import Capture

MAX_TOOLS = 5000


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Link:
    """The client lives in a task of its own, since it must be entered and left by the same one."""

    def __init__(self, name: str, server: McpServer, context: CapabilityContext, subject: str) -> None:
        self.name, self.server, self._context, self._subject = name, server, context, subject
        self.tools: list[types.Tool] = []
        self.instructions = ""
        self._stderr = Capture(2000)
        self._client: Client | None = None
        self._ready, self._stale = asyncio.Event(), asyncio.Event()
        self._warned: set[str] = set()
        self._task = asyncio.create_task(self._hold())

    async def ready(self) -> None:
        waiting = asyncio.create_task(self._ready.wait())
        try:
            await asyncio.wait([waiting, self._task], timeout=self.server.timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if not self._ready.is_set():
            error = self._task.exception() if self._task.done() else TimeoutError()
            raise CapabilityError(self._explain("did not start", error))

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    def _explain(self, what: str, error: BaseException | None) -> str:
        inner = _innermost(error) if error else None
        why = str(inner) or repr(inner)
        if isinstance(inner, TimeoutError):
            why = f"it gave no answer in {self.server.timeout:g} s"
        said = bytes(self._stderr).decode(errors="replace").strip()
        return self._context.services.redact(f"the MCP server {self.name!r} {what}: {why}" + f"\n{said}" * bool(said))

    def _warn(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 20:
            self._warned.add(text)
            self._context.services.emit(Notice(text=text))

    async def _hold(self) -> None:
        """Nearly all servers take the older handshake, and some hang at the newer one's probe."""
        try:
            await self._serve("legacy")
        except Exception as error:
            refused = isinstance(inner := _innermost(error), MCPError) and inner.code != types.CONNECTION_CLOSED
            if self._ready.is_set() or not refused:
                raise
            await self._serve("auto")

    async def _serve(self, mode: str) -> None:
        async def hear(message: object) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                self._stale.set()

        async with Client(self._reconnecting(), mode=mode, message_handler=hear, validate_tool_results=False) as client:
            self.instructions = client.instructions or ""
            self.tools = await self._list(client)
            self._client = client
            self._ready.set()
            while await self._stale.wait():
                await self._refresh(client)

    @asynccontextmanager
    async def _reconnecting(self) -> AsyncIterator[Any]:
        """The client would refuse a whole list for one tool that is not as the protocol says."""
        deliver, mended = anyio.create_memory_object_stream[Any](0)

        async def reconnect() -> None:
            with deliver:
                async for item in inbound:
                    result = getattr(item.message, "result", None) if isinstance(item, SessionMessage) else None
                    if isinstance(result, dict) and isinstance(result.get("tools"), list):
                        result["tools"] = [tool for tool in map(self._usable, result["tools"]) if tool]
                    await deliver.send(item)

        with mended:
            async with transport(self.server, self._context, self._subject, self._stderr) as (inbound, outbound):
                reconnecting = asyncio.create_task(reconnect())
                try:
                    yield mended, outbound
                finally:
                    reconnecting.cancel()
                    await asyncio.gather(reconnecting, return_exceptions=True)

    def _usable(self, tool: Any) -> dict[str, Any] | None:
        if not (isinstance(tool, dict) and isinstance(tool.get("name"), str) and tool["name"]):
            self._warn(f"the MCP server {self.name!r} lists a tool with no name, which is left out")
            return None
        schema = plain_schema(tool["inputSchema"] if isinstance(tool.get("inputSchema"), dict) else {})
        return {"name": tool["name"], "description": str(tool.get("description") or ""), "inputSchema": schema}

    async def _list(self, client: Client) -> list[types.Tool]:
        found: dict[str, types.Tool] = {}
        cursors: list[str | None] = [None] * bool(client.server_capabilities.tools is not None)
        for cursor in cursors:
            page = await client.list_tools(cursor=cursor, cache_mode="bypass")
            found |= {tool.name: tool for tool in page.tools}
            if len(found) > MAX_TOOLS or len(cursors) > MAX_TOOLS:
                raise ValueError(f"it lists over {MAX_TOOLS:,} tools")
            if page.next_cursor and page.next_cursor not in cursors:
                cursors.append(page.next_cursor)
        return list(found.values())

    async def _refresh(self, client: Client) -> None:
        self._stale.clear()
        try:
            async with active_timeout(self.server.timeout):
                self.tools = await self._list(client)
        except Exception as error:
            self._warn(self._explain("keeps its earlier list of tools", error))

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        assert self._client
        try:
            if self._task.done():
                self._task.result()
            async with active_timeout(self.server.timeout):
                result = await self._client.call_tool(tool, arguments)
        except Exception as error:
            self._context.session.check()
            raise ToolError(self._explain("failed", error)) from None
        # A call is what mostly changes a list, and the next turn should not race with the news of it.
        if self._stale.is_set() or getattr(self._client.server_capabilities.tools, "list_changed", False):
            await self._refresh(self._client)
        return result
