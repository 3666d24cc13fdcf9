"""Turn a run's events into the protocol's updates, the same way live and in a replay."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from acp import schema

from augments.cli.acp.content import CallContent, escaped, headline, verbatim
from augments.cli.acp.files import FileViews, declared_files
from augments.core import events
from augments.core.events import Event
from augments.core.text import encodable, encodable_json
from augments.core.tools import ASK_USER, HOST_TOOL, Effect
from augments.models.history import reply_text
from augments.runner.storage.checkpoints import Checkpoints
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs.timeline import _between
from augments.sandbox.capabilities.shell.reports import plain
from augments.sandbox.session.site import Enforcement
from augments.sandbox.workspace.changes import Changes

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AvailableCommandsUpdate
    | schema.UsageUpdate
)
Kind = Literal["read", "edit", "search", "execute", "fetch", "other"]

MAX_LIVE_OUTPUT = 16_000
"""How many of the last characters of a running command's output are shown."""
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("read_file", "view_image"), "read"),
    **dict.fromkeys(("write_file", "edit_file", "apply_patch"), "edit"),
    **dict.fromkeys(("run_command", "write_stdin"), "execute"),
    "search_files": "search",
    HOST_TOOL: "fetch",
}
_SUBJECTS = ("command", "pattern", "path", "question", "host", "name", "query", "task")
_FAILURES = ("exit_code", "signal", "timed_out")
_SUBAGENT_EVENTS: dict[str, type[Event]] = {
    "tool_started": events.ToolStarted,
    "tool_finished": events.ToolFinished,
    "subagent": events.SubagentEvent,
}


def describe(tool: str, arguments: dict[str, Any], resources: Sequence[str] = ()) -> dict[str, Any]:
    """Return a tool call's title, kind and input."""
    subject = next(
        (str(arguments[key]) for key in _SUBJECTS if arguments.get(key)), " ".join(declared_files(resources))
    )
    title = subject if subject and tool == "run_command" else f"{tool} {subject}"
    return {"title": headline(title), "kind": _KINDS.get(tool, "other"), "raw_input": encodable_json(arguments)}


@dataclass(frozen=True)
class Reply:
    """A slash command's output, in Markdown. It ends the turn."""

    text: str


Shown = Event | Reply | Update


@dataclass
class _Call:
    """A call's content so far. It is kept until the call ends, because each update must repeat all of it."""

    output: str = ""
    diffs: list[CallContent] = field(default_factory=list)
    may_write: bool = False
    is_open: bool = True


class Transcript:
    def __init__(self, run_id: str, views: FileViews) -> None:
        self._run_id, self._views = run_id, views
        self._calls: dict[str, _Call] = {}
        self._printing: set[str] = set()
        self._questions: dict[str, str] = {}
        self._hosts: set[str] = set()
        self._checkpoints: Checkpoints | None = None
        self._changes, self._window = Changes(), 0
        self._is_working = self._is_streaming = self._after_text = False

    def updates(self, items: Sequence[Shown]) -> list[Update]:
        """Convert events to updates, in order. An item that is already an update is passed through."""
        found: list[Update] = []
        for item in items:
            try:
                for update in self._translate(item) if isinstance(item, Event | Reply) else [item]:
                    found.append(update)
                    if isinstance(update, schema.ToolCallStart | schema.UserMessageChunk):
                        self._after_text = False
            except Exception as error:  # the run continues, so later events must still be sent
                logging.getLogger("augments").warning("an event could not be shown: %r", error)
        while self._printing:
            call = self._calls[id := self._printing.pop()]
            found.append(self._call(id, content=[verbatim(plain(encodable(call.output).encode())), *call.diffs]))
        return found

    def replay(self, history: Sequence[Event]) -> list[Update]:
        """Like `updates`, but include the user's messages. During a live session the editor shows those itself."""
        items: list[Shown] = []
        for event in history:
            items += [*map(_from_user, _user_messages(event)), event]
        found = self.updates(items)
        return [*found, *self._fail_open_calls()] if self._is_working else found  # the process died

    def _translate(self, event: Event | Reply) -> Iterator[Update]:
        match event:
            case Reply():
                yield self._text(event.text)
                self._after_text = False
            case events.RunStarted() | events.RunResumed():
                self._is_working = True
            case events.SandboxOpened() if (enforcement := Enforcement(**event.enforcement)).level != "full":
                yield self._note(f"The sandbox is {enforcement}.")
            case events.TurnStarted():
                self._window = event.window or 0
            case events.TextDelta():
                yield self._text(event.text, is_new=not self._is_streaming)
                self._is_streaming = True
            case events.ModelRetried():
                advice = " Ignore the unfinished reply above." * self._is_streaming
                yield self._note(f"{headline(event.error)}; trying again in {event.delay:g} s.{advice}")
                self._is_streaming = False
            case events.ModelReplied():
                yield from self._reply(event)
            case events.ToolStarted() | events.ToolFinished() | events.SubagentEvent():
                yield from self._progress(event)
            case events.ToolOutput() if call := self._calls.get(event.call_id):
                call.output = (call.output + event.text)[-MAX_LIVE_OUTPUT:]
                self._printing.add(event.call_id)
            case events.ApprovalRequested():
                self._questions |= {event.call_id: event.reason} if event.tool == ASK_USER else {}
                self._hosts |= {event.call_id} if event.tool == HOST_TOOL else set()
                yield self._call(event.call_id, status="pending", **describe(event.tool, event.arguments))
            case events.ApprovalDecided() if event.call_id in self._hosts:  # no tool runs for it
                self._calls[event.call_id].is_open = False
                yield self._call(event.call_id, status="completed" if event.approved else "failed")
            case events.Checkpoint():
                yield from self._checkpoint(event)
            case events.Notice() | events.Waiting():
                yield self._note(event.text)
            case events.HistoryReplaced():
                yield self._note(event.reason)
            case events.RunFinished():
                yield from self._ending(event)

    def _text(self, text: str, *, is_new: bool = True) -> Update:
        """An editor joins chunks that follow each other, so a new message starts a paragraph."""
        text, self._after_text = "\n\n" * (is_new and self._after_text) + encodable(text), True
        return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))

    def _note(self, text: str) -> Update:
        return self._text("> " + escaped(text).replace("\n", "\n> "))

    def _call(self, id: str, **fields: Any) -> Update:
        if id in self._calls:
            return schema.ToolCallProgress(tool_call_id=id, **fields)
        self._calls[id] = _Call()
        return schema.ToolCallStart(tool_call_id=id, **fields)

    def _reply(self, event: events.ModelReplied) -> Iterator[Update]:
        text = reply_text(event.items)
        if text and not self._is_streaming:
            yield self._text(text)
        self._is_streaming = False
        for call in events.calls_in(event.items):
            arguments = {}
            with suppress(ValueError, TypeError, RecursionError):  # the call's result says what is wrong
                arguments = dict(json.loads(call["arguments"]).items() if call["arguments"][:1] == "{" else ())
            yield self._call(call["call_id"], status="pending", **describe(call["name"], arguments))
        if self._window:
            cost = None if event.total.cost is None else schema.Cost(amount=event.total.cost, currency="USD")
            yield schema.UsageUpdate(used=event.usage.total_tokens, size=self._window, cost=cost)

    def _progress(self, event: Event, prefix: str = "") -> Iterator[Update]:
        """A subagent's call id is prefixed with the id of the call that started it, as in its approvals."""
        match event:
            case events.SubagentEvent() if kind := _SUBAGENT_EVENTS.get(event.event["type"]):
                yield from self._progress(kind.model_validate(event.event), f"{prefix}{event.call_id}/")
            case events.ToolStarted():
                id, places = prefix + event.call_id, self._views.locations(declared_files(event.resources))
                about = describe(event.tool, event.arguments, event.resources)
                yield self._call(id, status="in_progress", content=[], locations=places, **about)
                self._calls[id] = _Call(may_write=event.effect != Effect.READ)
            case events.ToolFinished():
                if (id := prefix + event.call_id) not in self._calls:
                    yield self._call(id, **describe(event.tool, {}))
                call, failed = self._calls[id], not event.success or any(map(event.metadata.get, _FAILURES))
                content = [verbatim(event.output), *call.diffs]
                yield self._call(id, status="failed" if failed else "completed", content=content)
                self._calls[id] = call if event.metadata.get("running") else _Call()
                self._calls[id].is_open = False
                self._printing.discard(id)
                self._questions.pop(id, None)

    def _checkpoint(self, event: events.Checkpoint) -> Iterator[Update]:
        """A call's files are stored before its result is logged, so what is new belongs to the call that runs."""
        stored = self._checkpoints = self._checkpoints or Checkpoints(RunLog.find(self._run_id).folder)
        stored.advance(event.size)
        earlier, self._changes = self._changes, stored.changes()
        if not (self._is_working and (diffs := self._views.diffs(_between(earlier, self._changes).files))):
            return
        if call := next((call for call in reversed(self._calls.values()) if call.is_open and call.may_write), None):
            call.diffs += diffs
        else:
            id, title = f"checkpoint_{event.size}", "Files changed in the background"
            yield schema.ToolCallStart(tool_call_id=id, title=title, kind="edit", status="completed", content=[*diffs])

    def _ending(self, event: events.RunFinished) -> Iterator[Update]:
        if event.status != "paused":
            self._questions.clear()
            yield from self._fail_open_calls()
        if question := next(iter(self._questions.values()), None):
            yield self._note(f"Your next message answers this: {question}")
        elif event.status in ("paused", "stopped"):
            yield self._note(f"The run has {event.status}: {event.reason}. Send a message to go on.")
        self._is_working = self._is_streaming = self._after_text = False

    def _fail_open_calls(self) -> Iterator[Update]:
        for id, call in self._calls.items():
            if call.is_open and id not in self._hosts:
                call.is_open = False
                yield self._call(id, status="failed", **{"content": call.diffs} if call.diffs else {})


def _user_messages(event: Event) -> list[str]:
    match event:
        case events.RunStarted():
            return [events.text_of(item) for item in event.input if item.get("role") == "user"]
        case events.RunResumed() if event.message:
            return [event.message]
        case events.MessageQueued():
            return [event.text]
    return []


def _from_user(text: str) -> Update:
    return schema.UserMessageChunk(content=schema.TextContentBlock(text=encodable(text)))
