"""Run the hooks of a run's capabilities, and keep their state and their additions."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from augments.core.errors import AugmentsError, CapabilityError
from augments.core.hooks import Addition, At, Hook, Moment, Scope, Verdict
from augments.core.tasks import maybe_await
from augments.core.tools import CapabilityResult, ToolCall
from augments.sandbox.capabilities.base import SandboxCapability

_Key = tuple[str, int]
"""A capability's id, and a hook's place among its hooks."""


class HookRunner:
    def __init__(self, capabilities: Mapping[str, SandboxCapability]) -> None:
        self._capabilities = capabilities
        self.revision = 0
        """Incremented when a hook returns a different `Addition`."""
        self._added: dict[_Key, Addition] = {}
        self.states: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """The state that each capability's hooks and tools share, by capability id."""

    def added_by(self, id: str) -> list[Addition]:
        return [addition for (owner, _), addition in sorted(self._added.items()) if owner == id]

    async def run_all(self, at: At, scope: Literal["run", "turn"], output: Any = None) -> list[Any]:
        """Run the hooks before or after a run or a turn. If a hook fails, the run fails."""
        try:
            return [await self._run(key, hook, output=output) for key, hook in self._at(at, scope)]
        except AugmentsError:
            raise
        except Exception as error:
            raise CapabilityError(f"a hook {at} the {scope} failed: {type(error).__name__}: {error}") from error

    async def before_tool(self, call: ToolCall) -> list[Verdict]:
        """Run the before-tool hooks until one denies the call, and return their verdicts."""
        verdicts = []
        for key, hook in self._at("before", "tool"):
            # A copy, so that no hook changes what was checked.
            if verdict := await self._run(key, hook, call=copy.deepcopy(call)):
                verdicts.append(verdict)
                if verdict.action == "deny":
                    break
        return verdicts

    async def after_tool(self, call: ToolCall, result: CapabilityResult) -> CapabilityResult:
        for key, hook in self._at("after", "tool"):
            result = await self._run(key, hook, call=call, result=result) or result
        return result

    @property
    def can_change_results(self) -> bool:
        return any(self._at("after", "tool"))

    def _at(self, at: At, scope: Scope) -> Iterator[tuple[_Key, Hook]]:
        for capability in self._capabilities.values():
            for index, hook in enumerate(capability.hooks()):
                if (hook.at, hook.scope) == (at, scope):
                    yield (capability.id, index), hook

    async def _run(self, key: _Key, hook: Hook, **facts: Any) -> Any:
        context = self._capabilities[key[0]].context
        shared = {"state": self.states[key[0]], "info": context.services.info, "session": context.session}
        answer = await maybe_await(hook.run(Moment(at=hook.at, scope=hook.scope, **shared, **facts)))
        if not _has_meaning(hook, answer):
            raise TypeError(f"a hook {hook.at} a {hook.scope} cannot answer {answer!r:.80}")
        if isinstance(answer, Addition) and answer != self._added.get(key):
            self._added[key] = answer
            self.revision += 1
        return answer


def _has_meaning(hook: Hook, answer: Any) -> bool:
    when = f"{hook.at} {hook.scope}"
    if isinstance(answer, Verdict):
        actions = {"before tool": ("deny", "ask", "approve"), "after run": ("retry", "block")}
        return answer.action in actions.get(when, ())
    if isinstance(answer, Addition):
        return when in ("before run", "before turn")
    return answer is None or (isinstance(answer, CapabilityResult) and when == "after tool")
