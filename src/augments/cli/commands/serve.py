"""The commands that serve an agent to another program: acp and mcp."""

from contextlib import suppress
from typing import Annotated

import typer

from augments.cli import options
from augments.cli.display.changes import show_next_steps
from augments.cli.display.terminal import say
from augments.cli.process import interruptible
from augments.cli.prompts import load_agent
from augments.core.errors import needing_extra


@options.shared(options.MODEL, options.SANDBOX)
def acp_command(flags: options.Flags, file: options.File, trust: options.Trust = False) -> None:
    """Serve an agent to an editor, with the Agent Client Protocol on stdio. Each session is a run."""
    with needing_extra("acp", "augments acp"):
        from augments.cli.acp.server import Server, take_stdio

    async def serve() -> None:
        path = file.expanduser().absolute()  # an editor starts this without a shell
        await Server(path, flags, trust).serve(*await take_stdio())

    with suppress(KeyboardInterrupt):
        interruptible(serve())


@options.shared(options.WORKSPACE, options.SANDBOX)
def mcp_command(
    flags: options.Flags,
    file: options.File,
    http: Annotated[
        int | None, typer.Option(metavar="PORT", help="Serve on this loopback port instead of stdio.")
    ] = None,
    trust: options.Trust = False,
) -> None:
    """Serve an agent's tools to an MCP client. The changes are saved as a run, for `diff` and `apply`."""
    from augments.runner.mcp_server import serve_mcp
    from augments.runner.storage.log import RunLog

    agent = load_agent(file, flags, trust)
    runs: list[str] = []

    def ready(run_id: str, url: str | None) -> None:
        runs.append(run_id)
        say(f"run {run_id} serves on {url or 'stdio'}")

    with suppress(KeyboardInterrupt):
        interruptible(serve_mcp(agent, port=http, ready=ready))
    for run_id in runs:
        show_next_steps(RunLog.find(run_id).changes(), run_id)
