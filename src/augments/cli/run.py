"""augments run"""

import select
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from augments.cli import options
from augments.cli.loading import load_agent
from augments.core.errors import ConfigError
from augments.core.text import decode

if TYPE_CHECKING:
    from augments.agent.definition import SandboxAgent


@options.shared(options.MODEL, options.WORKSPACE, options.SANDBOX)
def command(
    flags: options.Flags,
    file: options.File,
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="What to do. `-` reads it from stdin.")] = None,
    trust: options.Trust = False,
    replay: Annotated[str | None, typer.Option(metavar="RUN", help="Play a run, or a log file, as the model.")] = None,
    apply: options.Apply = False,
    as_json: options.Json = False,
) -> None:
    """Run an agent in a sandbox, and print its answer and its diff."""
    from augments.cli.outcome import Work, carry_out
    from augments.cli.progress import Progress
    from augments.models.recording import Recording
    from augments.runner import lifecycle

    def prepare(progress: Progress) -> Work:
        log = None if replay is None else _log_file(replay)
        agent = load_agent(file, flags | {"replay": log}, trust)
        given = Recording(log).task if log and not task else _task(task, agent)
        return partial(lifecycle.start, agent, given, progress.options())

    raise typer.Exit(carry_out(prepare, apply=apply, as_json=as_json))


def _log_file(run: str) -> Path:
    from augments.runner.storage.log import RunLog

    return Path(run) if run.lower().endswith(".jsonl") else RunLog.find(run).file


def _task(task: str | None, agent: "SandboxAgent") -> str:
    piped = task is None and sys.stdin and not sys.stdin.isatty() and select.select([sys.stdin], [], [], 0.5)[0]
    if task == "-" or piped:
        task = decode(sys.stdin.buffer.read(), "replace")
    if task and task.strip():
        return task
    if not agent.instructions.strip():
        raise ConfigError("there is nothing to do: give a TASK, or put `instructions` in the agent file")
    return "Carry out your instructions."
