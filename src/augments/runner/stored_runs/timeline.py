"""A run's log as turns, for people to read."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from augments.core import events
from augments.core.events import Event, text_of
from augments.runner.storage.checkpoints import Checkpoints
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs.cleanup import describe, summary
from augments.sandbox.session.site import Enforcement
from augments.sandbox.workspace.changes import Changes, compare
from augments.sandbox.workspace.store import Node


@dataclass(frozen=True)
class Entry:
    kind: str
    """`user`, `model`, `call`, `result`, `error`, `decision` or `note`."""
    title: str
    text: str = ""


@dataclass
class _Turn:
    number: int
    time: float
    entries: list[Entry] = field(default_factory=list)
    usage: dict[str, Any] | None = None
    files: list[dict[str, str]] = field(default_factory=list)
    diff: str = ""


def _arguments(text: str) -> str:
    try:
        given = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return text
    shown = {name: value if isinstance(value, str) else json.dumps(value) for name, value in given.items()}
    return "\n".join(value if len(shown) == 1 else f"{name}: {value}" for name, value in shown.items())


def _entries(event: Event) -> Iterator[Entry]:
    match event:
        case events.RunStarted():
            yield from (Entry("user", str(item.get("role", "input")), text_of(item)) for item in event.input)
        case events.RunResumed():
            yield Entry("user", "user", event.message) if event.message else Entry("note", "resumed")
        case events.MessageQueued():
            yield Entry("user", "user", event.text)
        case events.SandboxOpened():
            yield Entry("note", "sandbox", str(Enforcement(**event.enforcement)))
        case events.ModelReplied():
            for item in event.items:
                if item.get("type") == "function_call":
                    yield Entry("call", item["name"], _arguments(item["arguments"]))
                elif item.get("type") == "message":
                    yield Entry("model", "model", text_of(item))
        case events.ToolFinished():
            yield Entry("result" if event.success else "error", f"{event.tool} gave", event.output)
        case events.ApprovalRequested():
            yield Entry("decision", f"approval asked for {event.call_id}", event.reason)
        case events.ApprovalDecided():
            yield Entry(
                "decision", f"{event.call_id} {'approved' if event.approved else 'refused'}", event.reason or ""
            )
        case events.Denied():
            yield Entry(
                "decision", f"{event.tool} denied", f"{event.reason}: {event.effect} on {', '.join(event.resources)}"
            )
        case events.Connection():
            verdict = f"{event.host}:{event.port} {'allowed' if event.allowed else 'refused'}"
            yield Entry("decision", verdict, event.reason or ", ".join(event.credentials))
        case events.CredentialUsed():
            yield Entry("decision", f"credential {event.name} used", event.host)
        case events.SubagentEvent() if event.event["type"] == "run_started":
            yield Entry("note", f"subagent {event.agent}", f"run {event.run_id}")
        case events.ModelRetried():
            yield Entry("note", "retried", event.error)
        case events.HistoryReplaced():
            yield Entry("note", "history replaced", event.reason)
        case events.Notice() | events.MessageAdded(from_user=False):
            yield Entry("note", "notice", event.text)
        case events.Checked():
            yield Entry("result" if event.passed else "error", f"check: {event.outcome} ({event.reason})", event.output)
        case events.RunFinished():
            yield Entry("error" if event.status == "failed" else "note", event.status, event.reason or "")


def _between(earlier: Changes, later: Changes) -> Changes:
    def state(changes: Changes, other: Changes) -> dict[str, Node]:
        nodes = {c.path: c.before for c in other} | {c.path: c.after for c in changes}
        return {path: node for path, node in nodes.items() if node}

    return Changes(tuple(compare(state(earlier, later), state(later, earlier))))


def timeline(log: RunLog, diffs: bool, sizes: bool = True) -> dict[str, Any]:
    """Return the run's turns. `sizes` adds the run's disk use, which requires listing the whole store."""
    turns: list[_Turn] = []
    ends: dict[int, list[int]] = {}
    for event in log.events():
        if not turns or (isinstance(event, events.TurnStarted) and event.turn != turns[-1].number):
            turns.append(_Turn(getattr(event, "turn", 0), event.time))
        turns[-1].entries += _entries(event)
        if isinstance(event, events.ModelReplied):
            turns[-1].usage = event.usage.model_dump()
        elif isinstance(event, events.Checkpoint):
            ends.setdefault(turns[-1].number, []).append(event.size)
    changes = _add_files(turns, ends, Checkpoints(log.folder), diffs)
    about = describe(log) if sizes else summary(log)
    return about | {"changes": listed(changes), "timeline": [asdict(turn) for turn in turns]}


def _add_files(turns: list[_Turn], sizes: dict[int, list[int]], stored: Checkpoints, diffs: bool) -> Changes:
    """Set each turn's changed files, and return the run's total changes. `sizes` has each turn's checkpoint offsets.

    Files that a sync copied in after a turn do not count as that turn's changes.
    """
    changes = Changes()
    for turn in (turn for turn in turns if turn.number in sizes):
        start, end, is_synced = changes, changes, False
        for size in sizes[turn.number]:
            known = stored.brought_in
            stored.advance(size)
            changes, is_synced = stored.changes(), is_synced or known not in (None, stored.brought_in)
            end = end if is_synced else changes
        step = _between(start, end)
        turn.files = listed(step)
        turn.diff = step.diff(for_reading=True) if diffs else ""
    return changes


def listed(changes: Changes) -> list[dict[str, str]]:
    return [{"path": change.path, "kind": change.kind} for change in changes]
