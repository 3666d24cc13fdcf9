"""The compaction capability."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from augments.core.errors import ContextError
from augments.core.events import Notice
from augments.core.hooks import Hook, Moment
from augments.core.registry import Registry
from augments.core.spec import Safe, Spec
from augments.core.tasks import on_thread
from augments.core.tools import Effect
from augments.models.spec import ModelRef
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.compaction.cutting import cut
from augments.sandbox.capabilities.compaction.summary import summarize
from augments.sandbox.capabilities.compaction.tools import SearchHistoryTool

_MIN_ROOM = 4000
"""Tokens. With less, a summary would be too short to be of use."""


class CompactionPolicy(Spec):
    type: Annotated[str, Safe()]
    """Which policy this is."""


class StaticCompactionPolicy(CompactionPolicy):
    """Compact when a request would pass a fixed size."""

    type: Literal["static"] = "static"
    threshold: Annotated[int, Safe(), Field(gt=0)] = 240_000
    """The size, in tokens."""


class DynamicCompactionPolicy(CompactionPolicy):
    """Compact when a request would pass a share of the window, or of the size at which the price rises."""

    type: Literal["dynamic"] = "dynamic"
    threshold: Annotated[float, Safe(), Field(gt=0, le=1)] = 0.9
    """The fraction. While the model's window is unknown, the static default applies."""


POLICIES = Registry(
    CompactionPolicy,
    "policy",
    {"static": f"{__name__}:StaticCompactionPolicy", "dynamic": f"{__name__}:DynamicCompactionPolicy"},
)


def threshold(policy: CompactionPolicy | None, window: int | None, price_tier: int | None = None) -> int:
    """The most tokens that a request may have."""
    window = min(filter(None, (window, price_tier)), default=None)
    match policy or DynamicCompactionPolicy():
        case StaticCompactionPolicy(threshold=tokens):
            return tokens
        case DynamicCompactionPolicy(threshold=share) if window is not None:
            return int(window * share)
        case _:
            return StaticCompactionPolicy().threshold


class CompactionCapability(SandboxCapability):
    """Replace the older part of a long conversation with a summary."""

    type: Literal["compaction"] = "compaction"
    policy: Annotated[Annotated[CompactionPolicy, POLICIES] | None, Safe()] = None
    """The default is `dynamic` when the model's window is known, and else `static`."""
    model: Annotated[ModelRef | None, Safe()] = None
    """Who writes the summary. The default is the agent's own model."""

    _ceiling: int | None = PrivateAttr(default=None)
    """A size limit, set after the model rejected a request as too long."""
    _accepted: int = PrivateAttr(default=0)
    """The size of the largest request that the model has accepted."""
    _sent: int = PrivateAttr(default=0)
    """The size of the last request."""
    _compacted: bool = PrivateAttr(default=False)

    def effects(self) -> set[Effect]:
        return {Effect.READ}

    def resources(self) -> Sequence[str]:
        return ("tool:search_history",)

    def known_tools(self) -> Sequence[str]:
        return (SearchHistoryTool.name,)

    def tools(self) -> Sequence[Any]:
        return [SearchHistoryTool(self.context.services)] if self._compacted else []

    async def save_state(self) -> Any:
        return {"compacted": self._compacted, "ceiling": self._ceiling}

    async def restore_state(self, state: Any) -> None:
        self._compacted, self._ceiling = state["compacted"], state["ceiling"]

    def hooks(self) -> Sequence[Hook]:
        return [Hook("before", "turn", self._compact)]

    async def _limit(self, size: int, fixed: int) -> int:
        services = self.context.services
        await services.context_window(self.model)  # fail on a missing key now, not at the first compaction
        window = await services.context_window()
        if services.overflowed:  # from now on, stay below the size that the model rejected
            self._ceiling = min(int(size * 0.8), threshold(None, window))
        else:
            self._accepted = max(self._accepted, self._sent)
        limit = threshold(self.policy, window, await services.price_tier())
        limit = min(limit, self._ceiling or limit)
        if services.overflowed and not window:
            # Only one retry is left and the window is unknown, so aim for a size that the model has accepted.
            return min(limit, max(self._accepted, fixed + 1000))
        return limit

    async def _compact(self, moment: Moment) -> None:
        services = self.context.services
        size, fixed = services.request_tokens()
        limit = await self._limit(size, fixed)
        if not services.overflowed:
            self._sent = min(size, limit)
        if size <= limit:
            return
        if fixed >= limit:
            raise ContextError(
                f"the prompt and tool schemas alone take about {fixed:,} tokens, and a request may have {limit:,}; "
                "shorten the instructions, offer fewer tools, or use a model with a larger window"
            )
        await self._summarize(limit - fixed, limit, f"compacted, at about {size:,} of {limit:,} tokens")

    async def compact_now(self) -> bool:
        """Compact as if the conversation had just filled the window. Return False if it is too short for that."""
        size, fixed = self.context.services.request_tokens()
        limit = await self._limit(size, fixed)
        room = max(min(size, limit) - fixed, _MIN_ROOM)
        return await self._summarize(room, limit, f"compacted on request, at about {size:,} tokens")

    async def _summarize(self, room: int, limit: int, reason: str) -> bool:
        services = self.context.services
        plan = await on_thread(cut, history := services.history, room)
        if not (plan.dropped or plan.shortened):
            return False
        window = await services.context_window(self.model) if self.model else None
        summary = await summarize(services, self.model, history, plan, min(limit, window or limit))
        await services.replace_history(plan.rebuilt(summary), reason)
        self._compacted, self._sent = True, services.request_tokens()[0]
        if plan.lost_skills:
            services.emit(Notice(text="a loaded skill was too large to keep through a compaction"))
        return True
