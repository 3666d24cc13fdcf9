"""The commands that run an agent: run, resume and chat."""

import select
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from augments.cli import options
from augments.cli.ports import Publish, publishing
from augments.cli.process import interruptible
from augments.cli.prompts import load_agent, unlock
from augments.core.errors import ConfigError
from augments.core.text import decode

if TYPE_CHECKING:
    from augments.agent.definition import SandboxAgent
    from augments.runner.context import Options
    from augments.runner.storage.log import RunLog

CheckCommand = Annotated[
    str | None, typer.Option("--check", metavar="COMMAND", help="Check the work. A failure goes back to the agent.")
]
Retries = Annotated[int, typer.Option(metavar="N", min=0, help="How often the agent may retry a failed check.")]


@options.shared(options.MODEL, options.WORKSPACE, options.SANDBOX)
def run_command(
    flags: options.Flags,
    file: options.File,
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="What to do. `-` reads it from stdin.")] = None,
    trust: options.Trust = False,
    replay: Annotated[str | None, typer.Option(metavar="RUN", help="Replay a run or log file as the model.")] = None,
    check: CheckCommand = None,
    retries: Retries = 3,
    attempts: Annotated[int, typer.Option(metavar="N", min=1, help="Try up to N times, and keep the best.")] = 1,
    publish: Publish = None,
    apply: options.Apply = False,
    as_json: options.Json = False,
) -> None:
    """Run an agent in a sandbox, and print its answer and its diff."""
    from augments.cli.running.outcome import Work, run_and_report
    from augments.models.recording import Recording
    from augments.runner.lifecycle import agent_run
    from augments.runner.lifecycle.checking import best_of

    def prepare(base: "Options") -> Work:
        log = None if replay is None else _log_file(replay)
        agent = load_agent(file, flags | {"replay": log}, trust)
        given = Recording(log).task if log and not task else _task(task, agent)
        chosen = _with_flags(base, publish, check, retries)
        return best_of(attempts, chosen.check, partial(agent_run.start, agent, given, chosen))

    raise typer.Exit(run_and_report(prepare, apply=apply, as_json=as_json))


def _with_flags(base: "Options", ports: list[str] | None, command: str | None, retries: int) -> "Options":
    from augments.runner.checks.spec import as_check

    check = as_check(command)
    return replace(base, opener=publishing(ports or ()), check=check and check.replace(retries=retries))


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


@options.shared(options.MODEL, options.SANDBOX)
def resume_command(
    flags: options.Flags,
    run: options.Run = None,
    message: Annotated[
        str | None, typer.Argument(metavar="MESSAGE", help="A new message for the agent, or a call's id.")
    ] = None,
    approve: Annotated[bool, typer.Option("--approve", help="Approve all pending calls, or one by id.")] = False,
    for_good: Annotated[bool, typer.Option("--for-good", help="Approve, and allow a host in later runs too.")] = False,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse all pending calls, or one by id.")] = False,
    text: Annotated[str | None, typer.Option("--answer", metavar="TEXT", help="Answer the agent's question.")] = None,
    check: CheckCommand = None,
    retries: Retries = 3,
    publish: Publish = None,
    apply: options.Apply = False,
    as_json: options.Json = False,
) -> None:
    """Continue a paused, stopped or interrupted run, or give a finished one a new message."""
    from augments.cli.running.outcome import Work, run_and_report
    from augments.core.tools import Approval
    from augments.runner.lifecycle import agent_run
    from augments.runner.lifecycle.resume import Answers
    from augments.runner.storage.log import RunLog
    from augments.runner.storage.log_state import LogState

    approve = approve or for_good
    if approve + deny + (text is not None) > 1:
        raise ConfigError(f"give one of --approve and --deny{', or --answer' * (text is not None)}")

    def prepare(base: "Options") -> Work:
        log, new_message = RunLog.find(run), message or None
        answers: Answers | None = None
        if approve or deny or text is not None:
            answers = answer = Approval.FOR_GOOD if for_good else text or approve
            # A mistyped id must not approve every call and then be sent as a message.
            if new_message and (new_message.startswith("call_") or new_message in LogState.of(log.events()).asked):
                answers, new_message = {new_message: answer}, None
        agent = _stored_agent(log, flags)
        return agent_run.resume(agent, log, _with_flags(base, publish, check, retries), new_message, answers)

    raise typer.Exit(run_and_report(prepare, apply=apply, as_json=as_json))


@options.shared(options.MODEL, options.WORKSPACE, options.SANDBOX)
def chat_command(
    flags: options.Flags,
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="An agent file.", readable=False)] = None,
    run: options.Run = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue RUN. No FILE is needed.")] = False,
    publish: Publish = None,
    trust: options.Trust = False,
) -> None:
    """Talk with an agent. The conversation is a run like any other."""
    from augments.cli.running.chat import TerminalChat
    from augments.runner.storage.log import RunLog

    if resume and file and run is None and not (file.suffix or file.is_file()):
        file, run = None, str(file)
    if run and not resume:
        raise ConfigError(f"{run!r} is an extra argument; type messages in the chat, or add --resume to name a run")
    if resume and "workspace" in flags:
        raise ConfigError("--workspace does not go with --resume, since a run keeps its own files")
    log = RunLog.find(run) if resume else None
    if file:
        agent = load_agent(file, flags, trust)
    elif log:
        agent = _stored_agent(log, flags)
    else:
        raise ConfigError("give an agent's FILE, or --resume")
    interruptible(TerminalChat(agent, publish or ()).run(log))


def _stored_agent(log: "RunLog", flags: options.Flags) -> "SandboxAgent":
    from augments.agent.overrides import override
    from augments.runner.storage import agent_record

    with options.as_flag_errors():
        agent = override(agent_record.load(log.folder), **flags)
    unlock(*(handle.store for handle in agent.credentials))
    return agent
