"""A run's result, and the stream of its events."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from augments.core.errors import ConfigError
from augments.core.events import CheckResult, Event, Item, Status, Usage
from augments.core.tasks import cancel_and_wait
from augments.core.tools import ApprovalRequest
from augments.sandbox.workspace.changes import Changes


class Ending(NamedTuple):
    status: Status
    reason: str | None = None
    output: Any = None


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The outcome of a run. A run that fails raises an error instead."""

    run_id: str
    """The id to pass to `Runner.resume`, `Runner.fork` and the command line."""
    status: Status
    """`completed`; `paused`, for an approval; `stopped`, by a budget, a hook or a reply that was cut off;
    `interrupted`, by `Chat.interrupt`; or `cancelled`, by `Runner.cancel`.
    """
    final_output: Any
    """Text, or a value of the agent's `output_type`. None unless the run completed."""
    usage: Usage
    """The usage of the whole run, including subagents and the turns before a resume."""
    changes: Changes
    """The run's changes to the workspace. Your own files are untouched until `changes.apply()`."""
    reason: str | None = None
    """Why it stopped or paused."""
    pending: tuple[ApprovalRequest, ...] = ()
    """The calls that wait for approval. Answer them with `Runner.resume`."""
    history: Sequence[Item] = field(default=(), repr=False)
    """The conversation as the model last saw it, with its reply."""
    check: CheckResult | None = None
    """The check's result. None if the run has no check, or was paused or cancelled before the check."""


class RunStream:
    """Returned by `run_streamed` and `resume_streamed`. Iterate over it once for the events, then read `result`.

    Leaving the loop early cancels the run. With `async with`, the exit also waits until the sandbox has closed.
    """

    def __init__(self, start: Callable[[Callable[[Event], None]], Coroutine[Any, Any, RunResult]]) -> None:
        self._start = start
        self._task: asyncio.Task[RunResult] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    async def __aiter__(self) -> AsyncIterator[Event]:
        if self._task:
            raise ConfigError("a run's stream can be read only once")
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._task = asyncio.create_task(self._start(events.put_nowait))
        self._task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
        finally:
            await self._stop()
        self._task.result()

    async def _stop(self) -> None:
        await cancel_and_wait([self._task] if self._task and not self._task.done() else [])

    @property
    def result(self) -> RunResult:
        """How the run ended. Until the stream has been read to its end, this raises `ConfigError`."""
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise ConfigError("the run has no result until its stream has been read to the end")
        return self._task.result()
