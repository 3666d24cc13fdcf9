"""A run's model clients, and what their requests use of its budget."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from augments.agent.settings import Budget
from augments.core.errors import ConfigError
from augments.core.events import Item, Usage
from augments.core.tasks import to_thread
from augments.core.text import counted
from augments.core.tokens import count
from augments.models.endpoint import resolve
from augments.models.spec import ModelSpec
from augments.policy.redaction import Redactor
from augments.runner.storage.saved_run import SavedRun

if TYPE_CHECKING:
    from agents import ModelResponse

    from augments.models.client import Client


class BudgetTracker:
    """A subagent's tokens and cost also count against its parent's budget. Its turns do not."""

    def __init__(self, budget: Budget, saved: SavedRun, parent: "BudgetTracker | None") -> None:
        self._budget, self._parent, self._start = budget, parent, saved.budget_from
        self.turns, self.usage = saved.turns, saved.usage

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
        """Which budget is used up, if any."""
        if self.turns - self._start[0] >= self._budget.turns:
            return f"the budget of {counted(self._budget.turns, 'turn')} is spent"
        return self._overspent()

    def _overspent(self) -> str | None:
        budget, usage, before = self._budget, self.usage, self._start[1]
        if budget.tokens and usage.total_tokens - before.total_tokens >= budget.tokens:
            return f"the budget of {budget.tokens:,} tokens is spent"
        if budget.cost and (usage.cost or 0) - (before.cost or 0) >= budget.cost:
            return f"the budget of ${budget.cost:g} is spent"
        return self._parent._overspent() if self._parent else None


class Models:
    """`replies` are those before a resume, which a scripted model skips."""

    def __init__(
        self, agent_name: str, default: Any, budget: BudgetTracker, redactor: Redactor, replies: Sequence[list[Item]]
    ) -> None:
        self._agent_name, self._default, self._budget = agent_name, default, budget
        self._redactor, self._replies = redactor, replies
        self._clients: list[tuple[Any, Client]] = []

    async def client(self, model: Any = None) -> "Client":
        model = self._default if model is None else model
        if model is None:
            raise ConfigError(f"the agent {self._agent_name!r} has no model; set `model`, or pass --model")
        for known, client in self._clients:
            if known is model or known == model:
                return client
        client = await to_thread(_connect, model)
        self._clients.append((model, client))
        if len(key := client.api_key or "") >= 16:  # a shorter one is a placeholder, such as "not-needed"
            self._redactor.add(key)
        if model == self._default:
            client.skip(self._replies, lambda text: self._redactor.text(text).value)
        await client.prepare()
        if self._budget.limits_cost and client.facts.cost is None:
            raise ConfigError(
                f"budget.cost cannot be enforced: the price of {client.spec.name} is unknown; set its `price`"
            )
        return client

    def charge(self, client: "Client", response: "ModelResponse", output: list[Item], sent: Callable[[], int]) -> Usage:
        """If the server reports no usage, an estimate is charged, so that budgets still work."""
        reported = response.usage
        cached = reported.input_tokens_details.cached_tokens or 0
        usage = client.priced(1, reported.input_tokens or sent(), cached, reported.output_tokens or count(output))
        self._budget.charge(usage)
        return usage

    async def aclose(self) -> None:
        for _, client in self._clients:
            await client.close()


def _connect(model: Any) -> "Client":
    if isinstance(model, str | ModelSpec):  # report a missing key before the slow import
        resolve(ModelSpec(name=model) if isinstance(model, str) else model)
    from augments.models.client import Client

    return Client(model)
