"""Show a run as it happens."""

import json
import re
import sys
from textwrap import wrap
from typing import Self

from augments.cli.display.terminal import can_ask, console, first_line, one_line, say, say_reply, warn
from augments.cli.process import freeze_imports
from augments.cli.prompts import Ask, TerminalApprover
from augments.core import events
from augments.core.events import cost
from augments.core.text import counted, printable
from augments.core.tools import Answer, ApprovalRequest, Effect
from augments.models.history import reply_text
from augments.runner.context import Options
from augments.sandbox.session.site import Enforcement

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_FAILURE_LINES = 10
"""How many of its last lines a failed command shows."""


def _subject(event: events.ToolStarted) -> str:
    if "patch" in event.arguments and event.resources:
        return " ".join(resource.split(":", 2)[-1] for resource in event.resources)
    known = (
        event.arguments[key] for key in ("command", "pattern", "path", "name", "query") if event.arguments.get(key)
    )
    return str(next(known, None) or json.dumps(event.arguments, ensure_ascii=False))


def _call(event: events.ToolStarted) -> str:
    return f"{event.tool} {first_line(_subject(event))}"


def _summary(event: events.ToolFinished, only_read: bool) -> str:
    """Summarise a command by its exit status, and a file by its line count."""
    lines = event.output.strip().split("\n")
    if event.metadata:
        return first_line(lines[-1])
    return counted(len(lines), "line") if only_read and len(lines) > 1 else first_line(event.output)


def _has_failed(event: events.ToolFinished) -> bool:
    return event.success and "exit_code" in event.metadata and event.metadata["exit_code"] != 0


class Progress:
    """At a terminal it keeps a status line under the events. When piped it prints plain lines."""

    def __init__(self, ask: Ask | None = None, *, in_chat: bool = False) -> None:
        """`ask` reads the answer to a question. With `in_chat`, the caller shows `status`, and failures show output."""
        self.run_id: str | None = None
        self._usage = events.Usage()
        self._turn, self._streamed, self._answer, self._waiting = 0, "", "", "starting"
        self._running: str | None = None
        """The id of the call whose output is being streamed."""
        self._reads: set[str] = set()
        self._approver = TerminalApprover(ask)
        self._status = console().status("starting") if sys.stderr.isatty() and not in_chat else None
        self._in_chat = in_chat

    def __enter__(self) -> Self:
        if self._status:
            self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._status:
            self._status.stop()

    def options(self) -> Options:
        """With nobody at a terminal, a call that needs approval pauses the run."""
        return Options(approve=self._approve if can_ask() else None, listener=self.show)

    async def _approve(self, request: ApprovalRequest) -> Answer:
        self.__exit__()  # hide the status line while the user types
        try:
            return await self._approver.ask(request)
        finally:
            self.__enter__()

    def show(self, event: events.Event) -> None:
        match event:
            case events.RunStarted() | events.RunResumed():
                self.run_id, self._turn, self._streamed, self._answer = event.run_id, 0, "", ""
            case events.SandboxOpened():
                freeze_imports()
                self._waiting = "working"
                enforcement = Enforcement(**event.enforcement)
                say(f"run {self.run_id} in {enforcement}", "dim" if enforcement.level == "full" else "yellow")
            case events.Waiting() if sys.stderr.isatty():
                self._waiting = event.text
            case events.Waiting():
                say(event.text)
            case events.TurnStarted():
                self._turn, self._streamed, self._running = event.turn, "", None
            case events.TextDelta():
                self._streamed = (self._streamed + event.text)[-2000:]
            case events.ToolOutput() if event.call_id == self._running:
                self._streamed = (self._streamed + event.text)[-2000:]
            case events.MessageAdded(from_user=True) if self._answer:  # that answer was not the final one
                say_reply(self._answer)
                self._answer = ""
            case events.ModelReplied():
                self._replied(event)
            case events.ToolStarted():
                if event.effect == Effect.READ:
                    self._reads.add(event.call_id)
                self._running, self._streamed = event.call_id, ""
                say(f"> {_call(event)}", "cyan")
            case events.ToolFinished() if self._in_chat and _has_failed(event):
                *output, ending = event.output.rstrip().split("\n")
                for line in output[-_FAILURE_LINES:]:
                    say(f"  {line[:500]}")
                say(f"  {ending}", "red")
            case events.ToolFinished(metadata={"interrupted": True}):
                say(f"  {one_line(event.tool)}: interrupted", "yellow")
            case events.ToolFinished() if event.success:
                say(f"  {_summary(event, event.call_id in self._reads)}", "dim")
            case events.ToolFinished():
                say(f"  {one_line(event.tool)}: {first_line(event.output, 200)}", "red")
            case events.Connection() if event.reason:
                verdict = "failed" if event.allowed else "refused"
                say(f"  {one_line(event.host)}:{event.port} {verdict}: {event.reason}", "yellow")
            case events.SubagentEvent():
                self._usage = event.total
                if event.event["type"] == "tool_started":
                    say(f"  {event.agent}> {_call(events.ToolStarted(**event.event))}", "cyan")
            case events.ModelRetried():
                self._streamed = ""
                say(f"{first_line(event.error)}; trying again in {event.delay:g} s", "yellow")
            case events.HistoryReplaced():
                say(event.reason, "dim")
            case events.Checked():
                for line in [] if event.passed else event.output.strip().splitlines()[-_FAILURE_LINES:]:
                    say(f"  {line[:500]}")
                say(f"check: {event.outcome} ({event.reason})", "green" if event.passed else "red")
            case events.Notice():
                warn(event.text)
        if self._status:
            from rich.text import Text

            self._status.update(Text(printable("  ".join(self.status(1))), "dim", no_wrap=True))

    def status(self, lines: int = 5) -> list[str]:
        """Return a line about the run, and then the last lines of the streamed reply or output."""
        width = max(console().width - 1 - 50 * (lines == 1), 10)
        rows = [row for line in _COLOURS.sub("", self._streamed).splitlines() for row in wrap(printable(line), width)]
        return [f"turn {self._turn}: {cost(self._usage)}" if self._turn else self._waiting, *rows[-lines:]]

    def _replied(self, event: events.ModelReplied) -> None:
        self._usage, self._streamed = event.total, ""
        if not sys.stderr.isatty():
            say(f"turn {self._turn}: {cost(self._usage)}")
        text, calls = reply_text(event.items).strip(), events.calls_in(event.items)
        if text and calls:
            say_reply(text)
        self._answer = "" if calls else text
