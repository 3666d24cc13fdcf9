"""One session with one server, from the handshake until either side ends it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage

from augments.core.tasks import active_timeout, cancel_and_wait
from augments.sandbox.capabilities.mcp.schemas import plain_schema
from augments.sandbox.session.process import Capture

T = TypeVar("T")
Transport = Callable[[Capture], AbstractAsyncContextManager[Any]]
"""Opens the streams to a server, and copies its stderr to the `Capture`."""

MAX_TOOLS = 5000
_PROBE_SECONDS = _CLOSE_SECONDS = 5
_LIST_CHANGED = (
    types.ToolListChangedNotification,
    types.ResourceListChangedNotification,
    types.PromptListChangedNotification,
)


class NotRun(Exception):
    """The connection is lost, and it is certain that the server did not run the request."""


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _never_arrived(error: Exception) -> bool:
    if isinstance(error, SessionNotFoundError):
        return True
    # A GET that cannot connect was an attempt to resume the reply to a request that did arrive.
    cause = error.__cause__
    return isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"


async def pages(fetch: Callable[..., Awaitable[T]]) -> AsyncIterator[T]:
    """Yield each page of a list. A cursor that repeats ends the list."""
    cursor, seen = None, set[str | None]()
    while cursor not in seen:
        seen.add(cursor)
        page: Any = await fetch(cursor=cursor, cache_mode="bypass")
        yield page
        cursor = page.next_cursor or None


class Connection:
    """The client runs in its own task, because the same task must enter and leave it."""

    def __init__(self, transport: Transport, timeout: float, warn: Callable[[str], None]) -> None:
        self._transport, self.timeout, self._warn = transport, timeout, warn
        self.tools: list[types.Tool] = []
        self.instructions = ""
        self.has_resources = self.has_prompts = False
        self.lost: str | None = None
        """Why the connection can no longer be used, or None while it can."""
        self._stderr = Capture(2000)
        self._client: Client | None = None
        self._ready, self._stale, self._idle = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._refreshing = asyncio.Lock()
        self._in_flight = self._continued = 0
        self._task = asyncio.create_task(self._run())

    async def ready(self) -> None:
        """Wait for the handshake and the lists, or raise what stopped them."""
        waiting = asyncio.create_task(self._ready.wait())
        try:
            await asyncio.wait([waiting, self._task], timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if not self._ready.is_set():
            raise (self._task.done() and self._task.exception()) or TimeoutError()

    async def drain(self) -> None:
        """Wait for the requests in flight, so that each learns its own outcome."""
        while self._in_flight:
            self._idle.clear()
            await self._idle.wait()

    async def close(self) -> None:
        # Cancel again if the server does not answer the request that ends its session.
        while self._task.cancel():
            await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)
        await asyncio.gather(self._task, return_exceptions=True)

    def explain(self, cause: BaseException | str) -> str:
        """The cause of a failure, followed by the server's stderr."""
        inner = cause if isinstance(cause, str) else _innermost(cause)
        why = f"it gave no answer in {self.timeout:g} s" if isinstance(inner, TimeoutError) else str(inner)
        return f"{why or repr(inner)}\n{bytes(self._stderr).decode(errors='replace').strip()}".strip()

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request once. After any error but `NotRun`, the server may have run it."""
        assert self._client
        if self.lost:
            raise NotRun
        continued = self._continued
        self._in_flight += 1
        try:
            async with active_timeout(self.timeout):
                return await send(self._client)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self.lost = "it no longer knows the session" if isinstance(error, SessionNotFoundError) else str(error)
            # A request can take several rounds, and the earlier rounds did run.
            if _never_arrived(error) and continued == self._continued:
                raise NotRun from error
            raise
        finally:
            self._in_flight -= 1
            self._idle.set()

    async def refresh_after_call(self) -> None:
        """Calls cause most changes to the lists, and the next turn must not start before the notification arrives."""
        assert self._client
        await self._refresh(self._client, tools=getattr(self._client.server_capabilities.tools, "list_changed", False))

    async def _run(self) -> None:
        """Try the older handshake first: nearly all servers accept it, and some hang on the newer one."""
        try:
            await self._serve("legacy")
        except Exception as error:
            refused = isinstance(inner := _innermost(error), MCPError) and inner.code != types.CONNECTION_CLOSED
            if self._ready.is_set() or not refused:
                raise
            await self._serve("auto")

    async def _serve(self, mode: str) -> None:
        async def on_message(message: object) -> None:
            if isinstance(message, _LIST_CHANGED):
                self._stale.set()

        self.lost = None
        async with Client(
            self._streams(), mode=mode, message_handler=on_message, validate_tool_results=False
        ) as client:
            self.instructions = client.instructions or ""
            self.tools = await self._list_tools(client)
            await self._probe(client)
            self._client = client
            self._ready.set()
            while await self._stale.wait():
                await self._refresh(client)

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        """The transport's streams, with each incoming result passed through `_inspect`."""
        deliver, inspected = anyio.create_memory_object_stream[Any](0)

        async def forward() -> None:
            with deliver:
                try:
                    async for item in inbound:
                        result = getattr(item.message, "result", None) if isinstance(item, SessionMessage) else None
                        if isinstance(result, dict):
                            self._inspect(result)
                        await deliver.send(item)
                finally:
                    self.lost = self.lost or "it closed the connection"

        with inspected:
            async with self._transport(self._stderr) as (inbound, outbound):
                forwarding = asyncio.create_task(forward())
                try:
                    yield inspected, outbound
                finally:
                    await cancel_and_wait([forwarding])

    def _inspect(self, result: dict[str, Any]) -> None:
        self._continued += result.get("resultType") == "input_required"
        if isinstance(result.get("tools"), list):  # the client would reject the whole list for one malformed tool
            result["tools"] = [tool for tool in map(self._repaired, result["tools"]) if tool]

    def _repaired(self, tool: Any) -> dict[str, Any] | None:
        if not (isinstance(tool, dict) and isinstance(tool.get("name"), str) and tool["name"]):
            self._warn("lists a tool with no name, which is left out")
            return None
        schema = plain_schema(tool["inputSchema"] if isinstance(tool.get("inputSchema"), dict) else {})
        return {"name": tool["name"], "description": str(tool.get("description") or ""), "inputSchema": schema}

    async def _list_tools(self, client: Client) -> list[types.Tool]:
        if client.server_capabilities.tools is None:
            return []
        found: dict[str, types.Tool] = {}
        count = 0
        async for page in pages(client.list_tools):
            found |= {tool.name: tool for tool in page.tools}
            if len(found) > MAX_TOOLS or (count := count + 1) > MAX_TOOLS:
                raise ValueError(f"it lists over {MAX_TOOLS:,} tools")
        return list(found.values())

    async def _probe(self, client: Client) -> None:
        """Find out if there are resources and prompts. Many servers declare both, and have neither."""

        async def has(declared: object, fetch: Callable[..., Awaitable[Any]], field: str) -> bool:
            if declared is None:
                return False
            try:
                async with active_timeout(min(_PROBE_SECONDS, self.timeout / 4)):
                    page = await fetch(cache_mode="bypass")
            except Exception as error:  # the tools must still work; the model sees the error if it asks for the list
                return not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND)
            return bool(getattr(page, field) or page.next_cursor)

        declared = client.server_capabilities
        resources, templates, self.has_prompts = await asyncio.gather(
            has(declared.resources, client.list_resources, "resources"),
            has(declared.resources, client.list_resource_templates, "resource_templates"),
            has(declared.prompts, client.list_prompts, "prompts"),
        )
        self.has_resources |= resources or templates

    async def _refresh(self, client: Client, tools: bool = False) -> None:
        """Fetch all the lists if the server announced a change. With `tools`, fetch that list in any case."""
        async with self._refreshing:
            stale = self._stale.is_set()
            self._stale.clear()
            try:
                if stale or tools:
                    async with active_timeout(self.timeout):
                        self.tools = await self._list_tools(client)
                if stale:
                    await self._probe(client)
            except Exception as error:
                if not self.lost:  # reconnecting fetches the lists
                    self._warn(f"did not list its tools, so the earlier list is kept: {self.explain(error)}")
