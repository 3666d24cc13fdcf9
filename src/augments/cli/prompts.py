"""Ask the user: for approvals, for trust in an agent file, for a passphrase, and which run they mean."""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from augments.cli import options
from augments.cli.display.terminal import can_ask, console, headline, one_line, say, warn
from augments.core.errors import ConfigError, CredentialError, StateError
from augments.core.text import counted

if TYPE_CHECKING:
    from augments.agent.definition import SandboxAgent
    from augments.core.tools import Answer, ApprovalRequest
    from augments.runner.storage.log import RunLog

_YES, _NO, _ALWAYS = ("y", "yes"), ("n", "no", ""), ("a", "always")
_NEWER_RUNS_SHOWN = 8

Ask = Callable[[str], Awaitable[str]]
"""Shows a question, and returns the line that answers it."""


def ask_for_trust(path: Path, asks: str) -> bool:
    say(f"{path} asks for:\n{asks}", "yellow")
    say("Trust it for as long as it stays the same? [y/N]")
    return sys.stdin.readline().strip().lower() in _YES


def choose(question: str, answers: Mapping[str, str], default: str | None = None) -> str:
    """Ask until the user types one of the letters in `answers`. The end of input counts as Ctrl-C."""
    letters = "/".join(letter.upper() if letter == default else letter for letter in answers)
    while True:
        console().print(f"{question} [{letters}] ", end="")
        if not (line := sys.stdin.readline()):
            raise KeyboardInterrupt
        if (answer := line.strip().lower()[:1] or default) in answers:
            return str(answer)
        say("\n".join(f"{letter}: {meaning}" for letter, meaning in answers.items()))


async def confirm(question: str) -> bool:
    return (await _answer(f"{question} [y/N] ")).lower() in _YES


def unlock(*stores: object, creating: bool = False) -> None:
    """At a terminal, ask for the passphrase of each locked credential file, once for each file."""
    from augments.policy.encrypted import EncryptedFileCredentialStore

    given: dict[Path, str] = {}
    for store in stores:
        if isinstance(store, EncryptedFileCredentialStore) and store.locked and can_ask():
            if store.file not in given and (creating or store.file.exists()):
                given[store.file] = getpass(f"Passphrase for {store.file}: ")
                if not store.file.exists() and getpass("The same again: ") != given[store.file]:
                    raise CredentialError("the two passphrases differ")
            if store.file in given:
                store.unlock(given[store.file])


class TerminalApprover:
    """Asks the user about each call, unless they have allowed the same call for the whole run."""

    def __init__(self, ask: Ask | None = None) -> None:
        self._answer = ask or _answer
        self._always: list[tuple[str, dict[str, Any]]] = []

    async def ask(self, request: "ApprovalRequest") -> "Answer":
        from augments.core.tools import ASK_USER, HOST_TOOL, Approval

        if request.tool == ASK_USER:
            choices = {str(number): text for number, text in enumerate(request.arguments.get("choices") or (), start=1)}
            say(
                "".join([request.arguments["question"], *(f"\n  {n}. {text}" for n, text in choices.items())]), "yellow"
            )
            answer = await self._answer("Your answer, or its number: " if choices else "Your answer: ")
            return choices.get(answer, answer) or False
        if request.tool == HOST_TOOL:
            say(request.reason, "yellow")
            answer = await self._answer("Allow it? [y/N/a, or type a reason to refuse; y: for this run, a: for good] ")
            return Approval.FOR_GOOD if answer.lower() in _ALWAYS else _verdict(answer)
        if (request.tool, request.arguments) in self._always:
            return True
        say(f"{request.tool}: {request.reason}", "yellow")
        for line in _argument_lines({"patch": request.diff} if request.diff else request.arguments):
            say(f"  {line}", {"+": "green", "-": "red"}.get(line[:1], ""))
        answer = await self._answer(
            "Allow it? [y/N/a, or type a reason to refuse; a: this same call, for the whole run] "
        )
        if answer.lower() in _ALWAYS:
            self._always.append((request.tool, request.arguments))
        return _verdict(answer)


def _verdict(answer: str) -> bool | str:
    if answer.lower() in (*_YES, *_ALWAYS):
        return True
    return False if answer.lower() in _NO else answer


def _argument_lines(arguments: dict[str, Any]) -> Iterator[str]:
    """Format all of a call's arguments. An edit is shown as a diff."""
    signs = {"old": "-", "new": "+", "content": "+", "patch": ""}
    for name, value in arguments.items():
        if name in signs and isinstance(value, str):
            yield f"{name}:"
            yield from (signs[name] + line for line in value.removesuffix("\n").split("\n"))
        else:
            text = value.replace("\n", "\n    ") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield f"{name}: {text}"


async def _answer(question: str) -> str:
    """Read a line, discarding earlier input. Unlike `input` on a thread, this can be cancelled."""
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    console().print(question, end="")
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline().strip()


def load_agent(path: Path, flags: options.Flags, trust: bool) -> "SandboxAgent":
    from augments.agent.definition import SandboxAgent
    from augments.agent.files import AgentFile
    from augments.agent.overrides import override

    if " " in path.name and not (path.suffix or os.path.lexists(path)):
        raise ConfigError(f"there is no file {str(path)!r}; the agent's file comes first, as in: run agent.yaml TASK")
    file = AgentFile(path, SandboxAgent)
    with options.as_flag_errors():
        file.override(partial(override, **flags))
    if not (trust or file.is_trusted()):
        if can_ask() and ask_for_trust(path, file.listed_asks()):
            file.remember()
        file.require_safe()
    file.check()
    unlock(*(handle.store for handle in file.agent.credentials))
    return file.agent


def which_run(name: str | None, *, ask: bool) -> "RunLog":
    """Find the named run, or else the last agent run here. List any newer runs, and with `ask` let the user choose."""
    from augments.runner.storage.log import RunLog
    from augments.runner.stored_runs.nearby import newer_here

    log = RunLog.find(name)
    if name is not None or not (newer := newer_here(log)):
        return log
    others = []
    for other in newer:
        try:
            if other.changes() or other == newer[0]:  # the newest is named even if it changed nothing
                others.append(other)
        except StateError as error:
            warn(f"the newer run {other.run_id} cannot be read: {error}")
        if len(others) == _NEWER_RUNS_SHOWN:
            break
    if not others:
        return log
    runs = {str(number): each for number, each in enumerate([log, *others], start=1)}
    say(f"The agent's last run here is followed by {counted(len(others), 'newer run')}:", "yellow")
    for number, each in runs.items():
        say(f"  {number}. {_line(each)}")
    if ask and can_ask() and any(other.changes() for other in others):
        answer = choose("Which one?", {number: each.run_id for number, each in runs.items()} | {"q": "none of them"})
        if answer == "q":
            raise KeyboardInterrupt
        return runs[answer]
    say(f"Taking {log.run_id}. For another, give its id.")
    return log


def _line(log: "RunLog") -> str:
    from augments.sandbox.workspace.changes import how_applied

    changes = log.changes()
    applied = {"yes": ", applied", "partly": ", partly applied"}.get(how_applied(changes) or "", "")
    return one_line(
        f"{log.run_id}  {headline(log.start['agent'], log.task)} ({counted(len(changes), 'file')}{applied})"
    )
