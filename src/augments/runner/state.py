"""What one run knows about itself: its conversation, its usage and its models."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from filelock import FileLock

from augments.agent.definition import SandboxAgent
from augments.core.errors import CapabilityError, ConfigError, ModelError, unknown
from augments.core.events import (
    LOGGED,
    Event,
    HistoryReplaced,
    Item,
    MessageAdded,
    ModelReplied,
    RunFinished,
    RunResumed,
    RunStarted,
    Status,
    TextDelta,
    ToolFinished,
    ToolStarted,
    Usage,
    Waiting,
    text_of,
)
from augments.core.home import identity
from augments.core.services import NOTICE, RunServices
from augments.core.tasks import on_thread
from augments.core.text import encodable
from augments.core.tokens import count
from augments.models.endpoint import resolve
from augments.models.spec import ModelSettings, ModelSpec
from augments.policy.broker import RunBroker
from augments.policy.credentials import CredentialHandle
from augments.policy.redaction import Redactor
from augments.runner.checkpoints import Checkpoints
from augments.runner.log import RunLog, current_folder, jsonable
from augments.runner.meter import Meter
from augments.runner.past import Past
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.saved import SavedWorkspace

if TYPE_CHECKING:
    from agents import ModelResponse

    from augments.models.client import Client


def mask_key() -> str:
    """With it a secret gets the same mask in every run of this state folder."""
    return identity("mask-key-v1")


@dataclass(frozen=True, kw_only=True)
class CallingRun:
    """What ties a subagent's run to the one that called it."""

    state: "RunState"
    brokers: list[RunBroker]
    """What each agent above has delegated. All of them must allow a call too."""
    in_order: asyncio.Lock
    checkpoint: Callable[[bool], Awaitable[None]]
    fork: SavedWorkspace | None
    """The files to start from, unless the workspace is shared."""


class RunState(RunServices):
    session: SandboxSession
    log: RunLog
    checkpoints: Checkpoints

    def __init__(
        self,
        agent: SandboxAgent,
        *,
        info: Any = None,
        listener: Callable[[Event], None] | None = None,
        caller: CallingRun | None = None,
    ) -> None:
        self.agent, self.info, self.listener, self.caller = agent, info, listener, caller
        self.agent_name, self.agent_file = agent.name, next(iter(agent._files), None)
        self.mode, self.shared = agent.mode, {}
        self.redactor: Redactor = caller.state.redactor if caller else Redactor(key=mask_key, guess=agent.policy.redact)
        self.meter: Meter = Meter(agent.budget, caller.state.meter if caller else None)
        self.credentials: list[CredentialHandle] = []
        """Already unlocked."""
        self.past = Past()
        self.items: list[Item] = []
        self.rewritten = False
        """Whether `items` has been changed behind the back of openai-agents' loop."""
        self.window: int | None = None
        self.finished = False
        """Whether this process has logged the run's end, and the run has not gone on since."""
        self.followers: list[Callable[[Event], None]] = []
        self._told: list[tuple[str, bool]] = []
        """Messages for the next turn, each with whether it is the user's."""
        self._lock: FileLock | None = None
        self._synced = False
        self._clients: list[tuple[Any, Client]] = []
        self._fixed_tokens = self._item_tokens = self._counted = 0

    def lineage(self) -> list["RunState"]:
        """This run, and those above it."""
        return [self, *self.caller.state.lineage()] if self.caller else [self]

    @property
    def has_log(self) -> bool:
        return self._lock is not None

    def open_log(self) -> None:
        self.log = RunLog.create()
        self.run_id, self._lock = self.log.run_id, self.log.lock()
        self.checkpoints = Checkpoints(self.log.folder)

    def take_over(self, log: RunLog) -> None:
        """Become a stored run, until `aclose`."""
        self.log, self.run_id, self._lock = log, log.run_id, log.lock()
        self.past = past = Past.of(log.events())
        self.checkpoints = Checkpoints(log.folder, past.checkpoint)
        self.meter.turns, self.meter.usage, self.meter.budget_from = past.turns, past.usage, past.budget_from
        self._told = [(text, True) for text in past.unsent]

    def go_on(self, message: str | None, *, after_an_end: bool) -> None:
        """Log that the run goes on. A spent budget starts anew only once it has ended a run."""
        if fresh := after_an_end and self.meter.spent() is not None:
            self.meter.renew()
        message = message and encodable(self.redact(message))
        self.finished = False
        self.emit(RunResumed(run_id=self.run_id, message=message, fresh_budget=fresh))
        if message:
            self._told.append((message, True))

    def finish(self, status: Status | Literal["failed", "cancelled"], reason: str | None, output: Any = None) -> None:
        self.emit(RunFinished(status=status, reason=reason, final_output=jsonable(output), usage=self.meter.usage))
        self.finished = True

    async def begin(self, command: Sequence[str] = ()) -> None:
        """Log the start. A run with a task is on disk before anyone hears of it, since a caller's log will name it."""
        start = RunStarted(
            run_id=self.run_id, agent=self.agent.name, input=self.items, folder=current_folder(), command=list(command)
        )
        self.log.append(redacted := self._redacted(start))
        if self.items:
            await self.sync()
        self._announce(redacted)

    async def sync(self) -> None:
        """Wait until the log is on disk."""
        await on_thread(self.log.sync, not self._synced)
        self._synced = True

    async def aclose(self) -> None:
        try:
            if self._lock and self.log.file.exists():
                await self.sync()
        finally:
            if self._lock:
                self._lock.release()
            for _, client in self._clients:
                await client.close()

    def emit(self, event: Event) -> None:
        if type(event) in LOGGED:
            self._log(self._redacted(event))
        elif not isinstance(event, TextDelta | Waiting):  # the log could not be read back
            raise CapabilityError(f"a run's log cannot hold a {type(event).__name__}; emit a Notice")
        elif self.listener:
            self.listener(event)

    def _log(self, redacted: Event) -> None:
        self.log.append(redacted)
        self._announce(redacted)

    def _announce(self, redacted: Event) -> None:
        for listener in filter(None, [*self.followers, self.listener]):
            listener(redacted)

    def _redacted(self, event: Event) -> Event:
        fields = {name: value for name, value in event if name != "type" and isinstance(value, str | list | dict)}
        clean, found = self.redactor.value(fields)
        altered = {"redacted": True} if isinstance(event, ToolStarted) else {}
        return event.model_copy(update=clean | altered) if found else event

    def credential(self, name: str) -> CredentialHandle:
        for handle in self.credentials:
            if handle.name == name:
                return handle
        raise ConfigError(unknown("credential", name, [handle.name for handle in self.credentials]))

    def redact(self, text: str) -> str:
        return self.redactor.text(text).value

    def restore(self, text: str, original: str) -> str:
        return self.redactor.restore(text, original)

    def follow(self, listener: Callable[[Event], None]) -> None:
        for event in self.log.events():
            listener(event)
        self.followers.append(listener)

    @property
    def history(self) -> Sequence[Item]:
        return self.items

    async def replace_history(self, items: Sequence[Item], reason: str) -> None:
        items = list(items)
        event = await on_thread(self._redacted, HistoryReplaced(reason=reason, items=items))
        self._item_tokens, self._counted = await on_thread(count, items), len(items)
        self.items, self.rewritten = items, True
        self._log(event)

    def tell(self, text: str) -> None:
        self._told.append((NOTICE + encodable(self.redact(text)), False))

    def deliver(self) -> None:
        """Put what the model is to be told into the conversation."""
        for text, from_user in sorted(self._told, key=lambda told: told[1]):
            self.items, self.rewritten = [*self.items, {"role": "user", "content": text}], True
            self.emit(MessageAdded(text=text, from_user=from_user))
        self._told.clear()

    def full_history(self) -> Iterator[Item]:
        for event in self.log.events():
            if isinstance(event, RunStarted):
                yield from event.input
            elif isinstance(event, ModelReplied):
                yield from event.items
            elif isinstance(event, ToolFinished):
                yield {"type": "function_call_output", "call_id": event.call_id, "output": event.output}
            elif isinstance(event, MessageAdded):
                yield {"role": "user", "content": event.text}

    def recount(self) -> None:
        self._item_tokens = self._counted = 0

    def set_prompt(self, *parts: Any) -> None:
        self._fixed_tokens = count(parts)

    def request_tokens(self) -> tuple[int, int]:
        self._item_tokens += count(self.items[self._counted :])
        self._counted = len(self.items)
        return self._fixed_tokens + self._item_tokens, self._fixed_tokens

    def record_reply(self, client: "Client", response: "ModelResponse", output: list[Item]) -> Usage:
        """Account for a turn. What the provider counted replaces our estimates."""
        usage = self._account(client, response, output, lambda: self.request_tokens()[0])
        self.items = [*self.items, *output]
        self._item_tokens, self._counted = usage.total_tokens - self._fixed_tokens, len(self.items)
        return usage

    def _account(
        self, client: "Client", response: "ModelResponse", output: list[Item], sent: Callable[[], int]
    ) -> Usage:
        """A server that reports no usage is charged an estimate, so that budgets still hold."""
        said = response.usage
        cached = said.input_tokens_details.cached_tokens or 0
        usage = client.priced(1, said.input_tokens or sent(), cached, said.output_tokens or count(output))
        self.meter.charge(usage)
        return usage

    async def client(self, model: Any = None) -> "Client":
        model = self.agent.model if model is None else model
        if model is None:
            raise ConfigError(f"the agent {self.agent.name!r} has no model; set `model`, or pass --model")
        for known, client in self._clients:
            if known is model or known == model:
                return client
        client = await asyncio.to_thread(_connect, model)
        self._clients.append((model, client))
        if len(key := client.api_key or "") >= 16:  # a shorter one is a stand-in, such as "not-needed"
            self.redactor.add(key)
        if model == self.agent.model:
            client.skip(self.past.replies, self.redact)
        await client.prepare()
        if self.meter.limits_cost and client.facts.cost is None:
            raise ConfigError(
                f"budget.cost cannot be enforced: the price of {client.spec.name} is unknown; set its `price`"
            )
        return client

    async def context_window(self, model: Any = None) -> int | None:
        return (await self.client(model)).facts.window

    async def ask_model(self, instructions: str, text: str, *, model: Any = None) -> str:
        client = await self.client(model)
        from augments.models.client import Request, to_settings

        if client.replays:
            raise ModelError("a log has only the turns of its run")

        settings = self.agent.model_settings.replace(tool_choice=None, parallel_tool_calls=None)
        own = model is None or model == self.agent.model  # its headers must not go to another server
        items = [{"role": "user", "content": encodable(await on_thread(self.redact, text))}]
        request = Request(instructions, items, to_settings(settings if own else ModelSettings()))
        response = await client.respond(request, self.emit, live=False)
        output = [item.model_dump() for item in response.output if item.type == "message"]
        self._account(client, response, output, lambda: count([instructions, items]))
        return "".join(map(text_of, output))


def _connect(model: Any) -> "Client":
    if isinstance(model, str | ModelSpec):  # a missing key is reported before the slow import
        resolve(ModelSpec(name=model) if isinstance(model, str) else model)
    from augments.models.client import Client

    return Client(model)
