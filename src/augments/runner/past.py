"""Where a run stands, read from its log."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from augments.core import events
from augments.core.events import Event, Item, Usage
from augments.core.tools import HOST_CALL


def _result_item(result: events.ToolFinished) -> Item:
    parts = [{"type": "input_text", "text": result.output}, *result.attachments]
    return {
        "type": "function_call_output",
        "call_id": result.call_id,
        "output": parts if result.attachments else result.output,
    }


def _not_run(call_id: str) -> events.ToolFinished:
    return events.ToolFinished(call_id=call_id, tool="", success=False, output="This call was not run.", metadata={})


@dataclass
class Past:
    items: list[Item] = field(default_factory=list)
    """The conversation before `reply`."""
    reply: list[Item] = field(default_factory=list)
    """The model's last reply, if the conversation has not gone on from it."""
    results: dict[str, events.ToolFinished] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)
    asked: dict[str, events.ApprovalRequested] = field(default_factory=dict)
    """Calls of `reply`, and hosts, that wait for an approval."""
    hosts: list[tuple[dict[str, Any], bool | str]] = field(default_factory=list)
    """Each host that was asked about, and the answer."""
    subagents: dict[str, str] = field(default_factory=dict)
    """By call id, the run that it started."""
    unsent: list[str] = field(default_factory=list)
    """What the user has said that the model has not been told."""
    replies: list[list[Item]] = field(default_factory=list)
    agent: str | None = None
    """The handoff's target that has taken over, if any."""
    turns: int = 0
    usage: Usage = field(default_factory=Usage)
    budget_from: tuple[int, Usage] = (0, Usage())
    uses: Counter[str] = field(default_factory=Counter)
    checkpoint: int = 0
    ending: events.RunFinished | None = None
    start: events.RunStarted | None = None
    _turn: int = 0

    @classmethod
    def of(cls, logged: Iterable[Event]) -> "Past":
        past = cls()
        for event in logged:
            past._take(event)
        if past.calls and not past.unanswered:
            past.close_reply()
        return past

    @property
    def calls(self) -> list[Item]:
        return events.calls_in(self.reply)

    @property
    def unanswered(self) -> list[Item]:
        return [call for call in self.calls if call["call_id"] not in self.results]

    def close_reply(self) -> None:
        """Move the last reply, and its results, into the conversation."""
        results = [self.results.get(call["call_id"]) or _not_run(call["call_id"]) for call in self.calls]
        self.items += [*self.reply, *map(_result_item, results)]
        self.agent = next((r.metadata["handoff"] for r in results if "handoff" in r.metadata), self.agent)
        self.reply, self.results, self.started = [], {}, set()
        self.asked = {call_id: asked for call_id, asked in self.asked.items() if call_id.startswith(HOST_CALL)}

    def _take(self, event: Event) -> None:
        if isinstance(event, events.TurnStarted | events.ModelReplied | events.MessageAdded | events.HistoryReplaced):
            self.close_reply()
        match event:
            case events.RunStarted():
                self.start, self.items = event, list(event.input)
            case events.RunResumed():
                self.ending = None
                self.unsent += [event.message] if event.message else []
                self.budget_from = (self.turns, self.usage) if event.fresh_budget else self.budget_from
            case events.TurnStarted():
                self._turn = event.turn
            case events.ModelReplied():
                self.reply, self.usage, self.turns = event.items, event.total, self._turn
                self.replies.append(event.items)
            case events.MessageAdded():
                self.items.append({"role": "user", "content": event.text})
                if event.from_user:
                    del self.unsent[:1]
            case events.HistoryReplaced():
                self.items = list(event.items)
            case events.ApprovalRequested():
                self.asked[event.call_id] = event
            case events.ApprovalDecided():
                if (asked := self.asked.pop(event.call_id, None)) and event.call_id.startswith(HOST_CALL):
                    self.hosts.append((asked.arguments, event.approved or event.reason or False))
            case events.ToolStarted():
                self.started.add(event.call_id)
                self.uses.update([event.lease] if event.lease else [])
            case events.ToolFinished():
                self.results[event.call_id] = event
                self.asked.pop(event.call_id, None)
            case events.SubagentEvent():
                self.subagents[event.call_id], self.usage = event.run_id, event.total
                self.started.discard(event.call_id)  # its own log says how far it got
            case events.Checkpoint():
                self.checkpoint = event.size
            case events.RunFinished():
                self.ending, self.usage = event, event.usage
