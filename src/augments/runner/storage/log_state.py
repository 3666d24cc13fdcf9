"""The state of a run, rebuilt from its log."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from augments.core import events
from augments.core.events import Event, Item, Usage
from augments.core.tools import HOST_CALL
from augments.runner.conversation import Conversation

WITHDRAWN = "the user interrupted the run before answering"
"""The `reason` of an `ApprovalDecided` when the user did not answer a question about a host."""


@dataclass
class LogState:
    """With no arguments, it is the state of a new run."""

    conversation: Conversation = field(default_factory=Conversation)
    start: events.RunStarted | None = None
    ending: events.RunFinished | None = None
    checked: events.Checked | None = None
    """The last check's result, or None if the agent has worked since then."""
    replies: list[list[Item]] = field(default_factory=list)
    started: set[str] = field(default_factory=set)
    """The calls of the last reply that began to run."""
    asked: dict[str, events.ApprovalRequested] = field(default_factory=dict)
    """The calls and hosts that wait for approval."""
    approved: dict[str, events.ApprovalRequested] = field(default_factory=dict)
    """The calls of the last reply that the user approved. Some may still wait for an earlier call."""
    hosts: list[tuple[dict[str, Any], bool | str]] = field(default_factory=list)
    """Each host that the user was asked about, and the answer."""
    subagents: dict[str, str] = field(default_factory=dict)
    """By call id, the run that the call started."""
    message_ids: set[str | None] = field(default_factory=set)
    turns: int = 0
    usage: Usage = field(default_factory=Usage)
    budget_from: tuple[int, Usage] = (0, Usage())
    lease_uses: Counter[str] = field(default_factory=Counter)
    checkpoint: int = 0
    _turn: int = 0

    @classmethod
    def of(cls, logged: Iterable[Event]) -> "LogState":
        state = cls()
        for event in logged:
            state.apply(event)
        return state

    def apply(self, event: Event) -> None:
        self.conversation.apply(event)
        match event:
            case events.RunStarted():
                self.start = event
                self.message_ids.add(event.message_id)
            case events.MessageQueued():
                self.message_ids.add(event.message_id)
            case events.RunResumed():
                self.ending = self.checked = None
                self.budget_from = (self.turns, self.usage) if event.fresh_budget else self.budget_from
            case events.Checked():
                self.checked = event
            case events.TurnStarted():
                self.checked = None
                self._turn, self.started, self.approved, self.subagents = event.turn, set(), {}, {}
                self.asked = {id: asked for id, asked in self.asked.items() if id.startswith(HOST_CALL)}
            case events.ModelReplied():
                self.usage, self.turns = event.total, self._turn
                self.replies.append(event.items)
            case events.ApprovalRequested():
                self.asked[event.call_id] = event
            case events.ApprovalDecided() if asked := self.asked.pop(event.call_id, None):
                if event.call_id.startswith(HOST_CALL) and event.reason != WITHDRAWN:
                    self.hosts.append((asked.arguments, event.approved or event.reason or False))
                elif event.approved:
                    self.approved[event.call_id] = asked
            case events.ToolStarted():
                self.started.add(event.call_id)
                self.lease_uses.update([event.lease] if event.lease else [])
            case events.ToolFinished():  # a subagent's call ids start with the parent call's id and a slash
                self.asked = {id: a for id, a in self.asked.items() if not f"{id}/".startswith(f"{event.call_id}/")}
            case events.SubagentEvent():
                self.subagents[event.call_id], self.usage = event.run_id, event.total
                self.started.discard(event.call_id)  # its own log says how far it got
            case events.HistoryReplaced() if event.total:
                self.usage = event.total
            case events.Checkpoint():
                self.checkpoint = event.size
            case events.RunFinished():
                self.ending, self.usage = event, event.usage
