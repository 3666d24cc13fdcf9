"""Hooks: code that a capability runs before and after a run, a turn or a tool call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from augments.core.errors import ConfigError
from augments.core.tools import CapabilityResult, ToolCall

At = Literal["before", "after"]
Scope = Literal["run", "turn", "tool"]


@dataclass(frozen=True, kw_only=True)
class Moment:
    """What a hook is told. `at` and `scope` are the hook's own."""

    at: At
    scope: Scope
    call: ToolCall | None = None
    """The tool call. Set only before and after a tool."""
    result: CapabilityResult | None = None
    """The tool's result. Set only after a tool."""
    output: Any = None
    """After a run: its candidate answer, or None if it stopped or paused."""
    state: dict[str, Any] = field(default_factory=dict)
    """JSON that this capability's hooks and tools share for the run, also across a resume."""
    info: Any = None
    """What the caller passed as `info=`."""
    session: Any = None
    """The run's `SandboxSession`."""


@dataclass(frozen=True)
class Verdict:
    """A hook's judgement of a call, or of a candidate answer."""

    action: Literal["deny", "ask", "approve", "retry", "block"]
    """Before a tool: `deny`, `ask` or `approve`, in that order of priority. After a run: `block` or `retry`."""
    reason: str = ""
    """Shown to the model, or to the user if the action is `ask`."""


@dataclass(frozen=True, kw_only=True)
class Addition:
    """What a hook adds before a run or a turn. It applies until the same hook returns another `Addition`."""

    instructions: str = ""
    """Added to the prompt after the capability's own instructions."""
    tools: Sequence[Any] = ()
    """Extra tools. They are limited to the effects that the capability declares."""


@dataclass(frozen=True)
class Hook:
    """Code that runs `at` the start or the end of a `scope`: a run, a turn or a tool call.

    A hook fails closed if it raises, or returns a value that is not valid at that point. A tool hook then fails the
    call, and any other hook fails the run.
    """

    at: At
    scope: Scope
    run: Callable[[Moment], Any]
    """Sync or async. It returns None, a `Verdict`, an `Addition`, or after a tool another `CapabilityResult`."""

    def __post_init__(self) -> None:
        if self.at not in ("before", "after") or self.scope not in ("run", "turn", "tool"):
            raise ConfigError(f"a hook runs before or after a run, turn or tool; not {self.at!r}, {self.scope!r}")


def hook(at: At, scope: Scope) -> Callable[[Callable[[Moment], Any]], Hook]:
    """A decorator that makes a function a `Hook`."""
    return lambda run: Hook(at, scope, run)
