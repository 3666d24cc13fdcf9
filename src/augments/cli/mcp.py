"""augments mcp"""

from contextlib import suppress
from typing import Annotated

import typer

from augments.cli import options
from augments.cli.changes import show_next_steps
from augments.cli.loading import load_agent
from augments.cli.terminal import interruptible, say


@options.shared(options.WORKSPACE, options.SANDBOX)
def command(
    flags: options.Flags,
    file: options.File,
    http: Annotated[
        int | None, typer.Option(metavar="PORT", help="Serve on this loopback port, and not stdio.")
    ] = None,
    trust: options.Trust = False,
) -> None:
    """Serve an agent's tools to an MCP client. Its changes are a run, for `diff` and `apply`."""
    from augments.runner.mcp_server import serve_mcp
    from augments.runner.storage.log import RunLog

    agent = load_agent(file, flags, trust)
    runs: list[str] = []

    def ready(run_id: str, url: str | None) -> None:
        runs.append(run_id)
        say(f"run {run_id} serves on {url or 'stdio'}")

    with suppress(KeyboardInterrupt):
        interruptible(lambda: serve_mcp(agent, port=http, ready=ready))
    for run_id in runs:
        show_next_steps(RunLog.find(run_id).changes(), run_id)
