"""Serve an agent's gated tools to any MCP client."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, redirect_stdout
from typing import Any, cast

from augments.agent.definition import SandboxAgent
from augments.core.errors import ConfigError
from augments.core.tasks import on_daemon_thread
from augments.core.tools import Approver, CapabilityResult, Effect
from augments.runner.context import Options, RunContext
from augments.runner.lifecycle import agent_run
from augments.runner.lifecycle.binding import BoundAgent


async def serve_mcp(
    agent: SandboxAgent,
    *,
    port: int | None = None,
    approve: Approver | None = None,
    info: Any = None,
    ready: Callable[[str, str | None], object] = lambda run_id, url: None,
) -> str:
    """Serve over stdio until the client leaves, or on a loopback port until cancelled. Return the run's id.

    `ready` is called with that id and the URL once the server accepts calls. `port=0` picks a free port.
    `approve` and `info` are as for `Runner`. A call that needs approval fails if there is no `approve`.
    """
    from mcp.server.lowlevel import NotificationOptions
    from mcp.server.stdio import stdio_server

    async with AsyncExitStack() as stack:
        with redirect_stdout(sys.stderr if port is None else sys.stdout):  # a module of tools may print
            run = await stack.enter_async_context(agent_run.without_model(agent, Options(info=info, approve=approve)))
        server = await _server(run)
        if port is not None:
            await _over_http(server, port, lambda url: ready(run.log.run_id, url))
        else:
            ready(run.log.run_id, None)
            async with stdio_server(stdin=cast(Any, _input_lines())) as streams:
                await server.run(
                    *streams, server.create_initialization_options(NotificationOptions(tools_changed=True))
                )
    return run.log.run_id


async def _input_lines() -> AsyncIterator[str]:
    """Replaces the MCP library's reader, which cannot be cancelled: a signal would wait for the client's next line."""
    file = open(0, "rb", closefd=False)  # noqa: SIM115  closing it would wait for the thread that reads
    while line := await on_daemon_thread(file.readline):
        yield line.decode(errors="replace")


def _content(result: CapabilityResult) -> Iterator[dict[str, Any]]:
    yield {"type": "text", "text": result.text}
    for part in result.attachments:
        kind, is_inline, data = part.get("image_url", "").removeprefix("data:").partition(";base64,")
        if is_inline:
            yield {"type": "image", "mimeType": kind, "data": data}


async def _server(run: RunContext) -> Any:
    from mcp import types
    from mcp.server.lowlevel import Server

    bound = BoundAgent(run)

    async def list_tools(context: object, request: object) -> types.ListToolsResult:
        listed = [
            {
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.schema(),
                "annotations": {"readOnlyHint": tool.effect == Effect.READ},
            }
            for tool in await bound.tools()
        ]
        return types.ListToolsResult.model_validate({"tools": listed})

    async def call_tool(context: Any, request: types.CallToolRequestParams) -> types.CallToolResult:
        effects = {tool.name: tool.effect for tool in await bound.tools()}
        result = await bound.call(request.name, request.arguments or {})
        if effects.get(request.name) != Effect.READ:  # so that `diff` and `apply` work while it serves
            await run.checkpointer.save(files=True)
            await run.log.sync()
        if {tool.name for tool in await bound.tools()} != effects.keys():
            await context.session.send_tool_list_changed()
        return types.CallToolResult.model_validate({"content": list(_content(result)), "isError": not result.success})

    name, instructions = run.agent.name, await bound.instructions()
    return Server(name, instructions=instructions, on_list_tools=list_tools, on_call_tool=call_tool)


async def _over_http(server: Any, port: int, ready: Callable[[str], object]) -> None:
    import uvicorn
    from mcp.server.transport_security import TransportSecuritySettings

    class Web(uvicorn.Server):
        @contextmanager
        def capture_signals(self) -> Iterator[None]:
            yield  # the caller handles signals

    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on port {port}: {error}") from None
    hosts = [f"{host}:{listener.getsockname()[1]}" for host in ("127.0.0.1", "localhost")]
    # A page from any other origin, even one on this machine, must not reach the tools.
    guard = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=[f"http://{host}" for host in hosts])
    app = server.streamable_http_app(transport_security=guard, stateless_http=True, json_response=True)
    web = Web(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    serving = asyncio.create_task(web.serve([listener]))
    try:
        ready(f"http://{hosts[0]}/mcp")
        await asyncio.shield(serving)
    finally:
        web.should_exit = True
        await asyncio.wait([serving])
        listener.close()
