"""The command that gives a person, or another program, a terminal in a sandbox."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from augments.cli import options
from augments.cli.display.terminal import warn
from augments.cli.ports import Publish
from augments.cli.process import freeze_imports
from augments.cli.prompts import load_agent, unlock
from augments.core.errors import ConfigError, StateError, TrustError

if TYPE_CHECKING:
    from augments.agent.definition import SandboxAgent
    from augments.runner.storage.log import RunLog

_COMMAND = "augments.command"


class Parser(TyperCommand):
    """FILE is optional, so only `--` can say where the command starts."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS] [FILE] [-- COMMAND...]"]


@options.shared(options.WORKSPACE, options.SANDBOX, options.NETWORK)
def shell_command(
    flags: options.Flags,
    context: typer.Context,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="An agent file. Default: a copy of this folder.", readable=False),
    ] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Start with the files that this run left.")
    ] = None,
    turn: Annotated[int | None, typer.Option(metavar="N", help="With --run: as they were after this turn.")] = None,
    mode: options.Mode = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="By default there is no limit.")] = None,
    publish: Publish = None,
    trust: options.Trust = False,
) -> None:
    """Open a shell, or run COMMAND, in a sandbox. The changes are saved as a run, for `diff` and `apply`."""
    from augments.agent.overrides import add_network
    from augments.cli.relay.command import exit_as_command
    from augments.cli.relay.shell import Shell
    from augments.runner.storage.log import RunLog
    from augments.runner.stored_runs.fork import files_at

    if run is None and turn is not None:
        raise ConfigError("--turn needs --run")
    if run is not None and "workspace" in flags:
        raise ConfigError("give one of --run and --workspace")
    if timeout is not None and not timeout > 0:
        raise ConfigError("--timeout must be above 0")
    source = None if run is None else RunLog.find(run)
    earlier = files_at(source, turn) if source else None
    network = options.take(flags, options.NETWORK)
    agent = _agent(file, source, flags, trust)
    mode = mode or (None if agent.mode == "agent" else "read-only")
    with options.as_flag_errors():
        sandbox, added = add_network(agent.sandbox.replace(**options.given(mode=mode)), **network)
    declared = [handle for handle in agent.credentials if handle.name not in {new.name for new in added}]
    agent = agent.replace(sandbox=sandbox, credentials=[*declared, *added])
    unlock(*(handle.store for handle in agent.credentials))
    shell = Shell(context.meta[_COMMAND], timeout or math.inf)
    freeze_imports()
    exit_as_command(shell.open(agent, earlier), shell.relay, publish or (), timeout or math.inf)


def _agent(file: Path | None, source: "RunLog | None", flags: options.Flags, trust: bool) -> "SandboxAgent":
    from augments.agent.definition import SandboxAgent
    from augments.agent.overrides import override
    from augments.runner.storage import agent_record
    from augments.runner.storage.log import current_folder

    if file:
        if not (file.suffix or os.path.lexists(file)):
            raise ConfigError(f"there is no file {str(file)!r}; a command comes after --, as in: shell -- {file}")
        return load_agent(file, flags, trust)
    agent = SandboxAgent(name="shell")
    if source:
        try:
            agent = agent_record.load(source.folder)
        except TrustError as error:
            raise TrustError(f"{error}; give its FILE too") from None
        except (ConfigError, StateError):
            warn(f"the agent of {source.run_id} cannot be loaded, so this is the default sandbox; a FILE sets another")
    elif "workspace" not in flags:
        if Path.home().resolve().is_relative_to(here := current_folder() or "/"):
            raise ConfigError(f"a shell in {here} would get a copy of your whole home; run it in a project's folder")
        flags = flags | {"workspace": Path(here)}
    with options.as_flag_errors():
        return override(agent, **flags)
