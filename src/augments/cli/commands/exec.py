"""augments exec"""

from functools import partial
from typing import Annotated

import typer

from augments.cli import options
from augments.cli.ports import Publish
from augments.cli.process import freeze_imports
from augments.cli.prompts import unlock


@options.shared(options.WORKSPACE, options.SANDBOX, options.NETWORK)
def exec_command(
    flags: options.Flags,
    argv: Annotated[list[str], typer.Argument(metavar="COMMAND", help="A program and its arguments.")],
    mode: options.Mode = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="The default is 600.")] = None,
    publish: Publish = None,
) -> None:
    """Run one command in a sandbox, and exit with its exit code."""
    if not flags.keys() & options.SANDBOX.keys():
        from augments.sandbox.backends.local.self_test import try_ahead

        try_ahead()
    from augments.agent.overrides import add_network, choose_sandbox, choose_workspace
    from augments.cli.relay.command import exit_as_command, through_pipes
    from augments.runner.lifecycle.command_run import open_run
    from augments.sandbox.backends.local.sandbox import LocalSandbox
    from augments.sandbox.workspace.manifest import Manifest

    freeze_imports()
    network = options.take(flags, options.NETWORK)
    with options.as_flag_errors():
        local = LocalSandbox.model_validate(options.given(mode=mode, limits=options.given(timeout=timeout)))
        workspace = choose_workspace(Manifest(), flags.pop("workspace")) if "workspace" in flags else Manifest()
        sandbox, credentials = add_network(choose_sandbox(local, **flags), **network)
    if credentials:
        unlock(*(handle.store for handle in credentials))
    relay = partial(through_pipes, argv=argv, timeout=sandbox.limits.timeout)
    exit_as_command(open_run(sandbox, workspace, argv, credentials), relay, publish or (), sandbox.limits.timeout)
