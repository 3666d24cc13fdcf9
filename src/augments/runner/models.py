"""A run's model clients, and the tracking of its budget."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from augments.agent.settings import AgentSettings, Budget
from augments.core.errors import ConfigError
from augments.core.events import Item, Usage
from augments.core.tasks import to_thread
from augments.core.text import counted
from augments.core.tokens import count
from augments.models.endpoint import resolve
from augments.models.spec import ModelSettings, ModelSpec
from augments.policy.redaction import Redactor
from augments.runner.storage.log_state import LogState
from augments.runner.storage.sealing import Sealer
from augments.runner.telemetry.spans import Spans

if TYPE_CHECKING:
    from augments.models.client import Client, Emit
    from augments.models.wires.base import Reply, Request


class BudgetTracker:
    """A subagent's tokens and cost also count against its parent's budget. Its turns do not."""

    def __init__(self, budget: Budget, state: LogState, parent: "BudgetTracker | None") -> None:
        self._budget, self._parent, self._start = budget, parent, state.budget_from
        self.turns, self.usage = state.turns, state.usage

    @property
    def limits_cost(self) -> bool:
        return bool(self._budget.cost or (self._parent and self._parent.limits_cost))

    def start_turn(self) -> int:
        self.turns += 1
        return self.turns

    def charge(self, usage: Usage) -> None:
        self.usage += usage
        if self._parent:
            self._parent.charge(usage)

    def renew_if_spent(self) -> bool:
        if spent := self.spent() is not None:
            self._start = self.turns, self.usage
        return spent

    def spent(self) -> str | None:
        """Return a message that names the spent budget, or None if no budget is spent."""
        if self.turns - self._start[0] >= self._budget.turns:
            return f"the budget of {counted(self._budget.turns, 'turn')} is spent"
        return self._overspent()

    def output_left(self, cost: Callable[[Usage], float | None]) -> int | None:
        """How many more tokens of output the budgets allow, if they set a limit."""
        budget, usage, before = self._budget, self.usage, self._start[1]
        limits = [self._parent.output_left(cost)] if self._parent else []
        if budget.tokens:
            limits.append(max(budget.tokens - usage.total_tokens + before.total_tokens, 1))
        if budget.cost and (price := cost(Usage(output_tokens=1000))):
            limits.append(max(int((budget.cost - (usage.cost or 0) + (before.cost or 0)) / price * 1000), 1))
        return min(filter(None, limits), default=None)

    def _overspent(self) -> str | None:
        budget, usage, before = self._budget, self.usage, self._start[1]
        if budget.tokens and usage.total_tokens - before.total_tokens >= budget.tokens:
            return f"the budget of {budget.tokens:,} tokens is spent"
        if budget.cost and (usage.cost or 0) - (before.cost or 0) >= budget.cost:
            return f"the budget of ${budget.cost:g} is spent"
        return self._parent._overspent() if self._parent else None


class Models:
    """A run's model clients. `replies` are the replies from before a resume, which a scripted model skips."""

    def __init__(
        self,
        agent: AgentSettings,
        budget: BudgetTracker,
        redactor: Redactor,
        replies: Sequence[list[Item]],
        spans: Spans,
    ) -> None:
        self._agent, self._default, self._budget = agent, agent.model, budget
        self._sealer = Sealer(redactor)
        self._redactor, self._replies, self._spans = redactor, replies, spans
        self._clients: list[tuple[Any, Client]] = []

    @property
    def usage(self) -> Usage:
        return self._budget.usage

    async def client(self, model: Any = None) -> "Client":
        model = self._default if model is None else model
        if model is None:
            raise ConfigError(f"the agent {self._agent.name!r} has no model; set `model`, or pass --model")
        for known, client in self._clients:
            if known is model or known == model:
                return client
        client = await to_thread(_connect, model)
        self._clients.append((model, client))
        if len(key := client.api_key or "") >= 16:  # a shorter one is a placeholder, such as "not-needed"
            self._redactor.add(key)
        if model == self._default:
            client.skip(self._replies, lambda text: self._redactor.text(text).value)
        await client.prepare(self._agent.model_settings if model == self._default else ModelSettings())
        if self._budget.limits_cost and client.facts.cost is None:
            raise ConfigError(
                f"budget.cost cannot be enforced: the price of {client.spec.name} is unknown; set its `price`"
            )
        return client

    async def ask(
        self, client: "Client", request: "Request", emit: "Emit", sent: Callable[[], int], *, live: bool
    ) -> tuple["Reply", Usage]:
        """Send a request and charge for it. If the server reports no usage, estimate it from `sent()` and the reply."""
        async with self._spans.request(client, request) as end_span:
            request = dataclasses.replace(request, items=[self._sealer.unseal(item) for item in request.items])
            reply = await client.respond(request, emit, live=live, most_tokens=self._budget.output_left(client.cost))
            usage = _usage_of(reply, client, sent)
            self._budget.charge(usage)
            reply.items = [self._sealer.seal(item) for item in reply.items]
            end_span(reply, usage)
        return reply, usage

    async def aclose(self) -> None:
        for _, client in self._clients:
            await client.close()


def _usage_of(reply: "Reply", client: "Client", sent: Callable[[], int]) -> Usage:
    given, written = reply.input_tokens or sent(), reply.output_tokens or count(reply.items)
    usage = Usage(
        requests=1,
        input_tokens=given,
        cached_tokens=reply.cached_tokens,
        cache_write_tokens=reply.cache_write_tokens,
        output_tokens=written,
        total_tokens=given + written,
    )
    cost = client.cost(usage) if reply.cost is None or client.spec.price else reply.cost
    return usage.model_copy(update={"cost": cost})


def _connect(model: Any) -> "Client":
    if isinstance(model, str | ModelSpec):  # report a missing key before the slow import
        resolve(model)
    from augments.models.client import Client

    return Client(model)
