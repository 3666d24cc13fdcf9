"""The events of a run. The log holds each on one line, and `run_streamed` yields the same ones."""

import time
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

LOG_FORMAT = 1

Item = dict[str, Any]
"""One entry of a conversation, in the input format of OpenAI's Responses API."""

Status = Literal["completed", "paused", "stopped", "interrupted", "cancelled"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Usage(_Record):
    """The tokens and cost of model requests. Supports `+`. Tokens that a server does not report are estimated."""

    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    """The part of `input_tokens` that the provider read from its prompt cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` that the provider wrote to its cache, if it charges for cache writes."""
    output_tokens: int = 0
    total_tokens: int = 0
    cost: float | None = 0.0
    """US dollars, or None if a model's price is unknown."""

    @property
    def cached_share(self) -> float:
        """The share of the input that was read from the cache, from 0 to 1."""
        return self.cached_tokens / self.input_tokens if self.input_tokens else 0.0

    def __add__(self, other: "Usage") -> "Usage":
        counts = {name: value + getattr(other, name) for name, value in self if name != "cost"}
        return Usage(**counts, cost=None if self.cost is None or other.cost is None else self.cost + other.cost)


class Event(_Record):
    """Something that happened in a run. Each `type` has a subclass, with fields of its own."""

    type: str
    """Such as `tool_started`."""
    time: float = Field(default_factory=lambda: round(time.time(), 3))
    """Seconds since the epoch."""


class RunStarted(Event):
    """The first event: the log's `format`, the `agent`'s name, and the task as `input`."""

    type: Literal["run_started"] = "run_started"
    format: int = LOG_FORMAT
    run_id: str
    agent: str
    input: list[Item]
    folder: str = ""
    """The working directory of the process that started the run."""
    command: list[str] = []
    """What `augments exec` ran."""
    parent: str | None = None
    """The run that this one was forked from. The events before the fork's `RunFinished` are copied from that run."""
    message_id: str | None = None
    """The `id` that the task was sent with."""
    check: dict[str, Any] | None = None
    """The check that judges its work, also after a resume."""


class RunResumed(Event):
    """The run continues after it paused, stopped or completed. With `fresh_budget`, its budget counts from here."""

    type: Literal["run_resumed"] = "run_resumed"
    run_id: str
    message: str | None = None
    """It joins the conversation, in a `MessageAdded`, once every call has its result."""
    fresh_budget: bool = False


class MessageQueued(Event):
    """The user has sent a message. It joins the conversation, in a `MessageAdded`, before the next turn."""

    type: Literal["message_queued"] = "message_queued"
    text: str
    message_id: str | None = None


class Checkpoint(Event):
    """The workspace and the capabilities' state were stored. `size` is the checkpoint file's new size in bytes."""

    type: Literal["checkpoint"] = "checkpoint"
    turn: int
    size: int


class SandboxOpened(Event):
    """The workspace is ready at `root`. `enforcement` has the fields of an `Enforcement`."""

    type: Literal["sandbox_opened"] = "sandbox_opened"
    root: str
    enforcement: dict[str, Any]


class TurnStarted(Event):
    """A request goes to the model of `agent`. Turns count from 1."""

    type: Literal["turn_started"] = "turn_started"
    turn: int
    agent: str
    instructions: str | None = None
    """None if unchanged since the previous turn. The same applies to `tools`, `schemas` and `model`."""
    tools: list[str] | None = None
    schemas: list[dict[str, Any]] | None = None
    """Each tool's `name`, `description` and `parameters`."""
    model: str | None = None
    window: int | None = None
    """The model's context window, which limits the size of a result."""


class TextDelta(Event):
    """A piece of the reply as it arrives. It is streamed but not logged: `ModelReplied` has it all."""

    type: Literal["text_delta"] = "text_delta"
    text: str


class ToolOutput(Event):
    """A piece of a command's output as it comes, redacted. It is streamed but not logged.

    A background job's output keeps coming after the `ToolFinished` of the call that started it.
    """

    type: Literal["tool_output"] = "tool_output"
    call_id: str
    text: str


class Waiting(Event):
    """Why the sandbox is slow to open, such as how far a pull has got. It is streamed but not logged."""

    type: Literal["waiting"] = "waiting"
    text: str


class ModelRetried(Event):
    """A request failed and will be sent again. Discard any text that it had streamed."""

    type: Literal["model_retried"] = "model_retried"
    attempt: int
    delay: float
    error: str


class ModelReplied(Event):
    """The model's whole reply as `items`, the `usage` of this request, and the run's `total`."""

    type: Literal["model_replied"] = "model_replied"
    items: list[Item]
    usage: Usage
    total: Usage
    problem: str | None = None
    """Why the reply cannot be used: `cut`, `filtered`, `empty`, `call_as_text` or `malformed_call`."""


class ApprovalRequested(Event):
    """A call waits for approval. `reason` says why."""

    type: Literal["approval_requested"] = "approval_requested"
    call_id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    effect: str = "external"
    resources: list[str] = []
    diff: str | None = None
    """What the call would change."""


class ApprovalDecided(Event):
    """The answer to an `ApprovalRequested`, or a hook's approval in its place."""

    type: Literal["approval_decided"] = "approval_decided"
    call_id: str
    approved: bool
    reason: str | None = None


class Denied(Event):
    """The mode, the leases or a hook refuse a call. `trace` says how each lease was judged."""

    type: Literal["denied"] = "denied"
    call_id: str
    tool: str
    subject: str
    effect: str
    resources: list[str]
    reason: str
    """`mode`, `hook`, `missing`, `expired`, `exhausted`, `revoked` or `mismatched`."""
    trace: list[dict[str, Any]] = []


class Connection(Event):
    """A command asked the proxy for a host. An allowed connection has a `reason` only if it failed."""

    type: Literal["connection"] = "connection"
    host: str
    port: int
    allowed: bool
    reason: str | None = None
    credentials: list[str] = []


class CredentialUsed(Event):
    """A tool on the host used a credential."""

    type: Literal["credential_used"] = "credential_used"
    call_id: str
    name: str
    host: str


class ToolStarted(Event):
    """The call has passed every check, and the tool starts to run."""

    type: Literal["tool_started"] = "tool_started"
    call_id: str
    tool: str
    arguments: dict[str, Any]
    effect: str
    resources: list[str]
    lease: str | None = None
    """The id of the lease that this call was counted against."""
    redacted: bool = False
    """Whether `arguments` differ from those that the tool got."""


class ToolFinished(Event):
    """`output` is what the model reads. A refused call has this event and no `ToolStarted`."""

    type: Literal["tool_finished"] = "tool_finished"
    call_id: str
    tool: str
    success: bool
    output: str
    metadata: dict[str, Any]
    attachments: list[Item] = []


class SubagentEvent(Event):
    """An event of a subagent's own run, which a call of this one started."""

    type: Literal["subagent"] = "subagent"
    call_id: str
    run_id: str
    agent: str
    event: dict[str, Any]
    total: Usage
    """The total usage of this run, including subagents."""


class MessageAdded(Event):
    """Something that the model is told between turns, such as that a background job has ended."""

    type: Literal["message_added"] = "message_added"
    text: str
    from_user: bool = False


class HistoryReplaced(Event):
    """From here on the model sees `items` in place of all that came before."""

    type: Literal["history_replaced"] = "history_replaced"
    reason: str
    items: list[Item]
    total: Usage | None = None
    """The run's total usage, including the requests that wrote a summary."""


class Notice(Event):
    """Something that the user should know."""

    type: Literal["notice"] = "notice"
    text: str


class CheckResult(_Record):
    """The result of checking a run's work."""

    outcome: Literal["passed", "failed", "error"]
    """`error` means that the check is broken, and says nothing about the work."""
    reward: float | None = None
    """1 or 0, unless the check gave a number. None after an error."""
    rewards: dict[str, float] = {}
    """Each number that the check gave, by name."""
    reason: str = ""
    """Such as `exit code 1`."""
    output: str = ""
    """The start and the end of what it printed."""

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


class Checked(Event, CheckResult):
    """A check has judged the work so far. It has the fields of a `CheckResult`."""

    type: Literal["checked"] = "checked"


class RunFinished(Event):
    """The last event, unless the run is resumed. `usage` is that of the whole run."""

    type: Literal["run_finished"] = "run_finished"
    status: Status | Literal["failed"]
    reason: str | None = None
    final_output: Any = None
    usage: Usage


STREAMED_ONLY = (TextDelta, ToolOutput, Waiting)
LOGGED = tuple(kind for kind in Event.__subclasses__() if kind not in STREAMED_ONLY)
"""The kinds that a log can hold."""


def cost(usage: Usage) -> str:
    """Tokens and dollars, for people to read."""
    dollars = "cost unknown" if usage.cost is None else f"${usage.cost:.{4 if 0 < usage.cost < 1 else 2}f}"
    cached = f", {usage.cached_share:.0%} of input from cache" if usage.cached_tokens else ""
    return f"{usage.total_tokens:,} tokens{cached}, {dollars}"


def calls_in(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if item.get("type") == "function_call"]


def text_of(item: Item) -> str:
    """What a message says, or a tool returned."""
    content = item.get("content") or item.get("output") or ""
    if isinstance(content, str):
        return content
    return "".join(str(part.get("text") or part.get("refusal") or "") for part in content if isinstance(part, dict))
