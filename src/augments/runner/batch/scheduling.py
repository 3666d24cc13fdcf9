"""Run many tasks with one agent."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Sized
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from augments.core.errors import ConfigError
from augments.core.tasks import cancel_and_wait
from augments.runner.result import RunResult
from augments.sandbox.session.egress import Audit
from augments.sandbox.session.pool import SandboxPool
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import Manifest, Mount

_SPARES = 2


@dataclass(frozen=True, kw_only=True)
class TaskOutcome:
    """How one task of a batch ended. It has either a `result` or an `error`."""

    index: int
    """The task's position in the batch, starting at 0."""
    task: Any
    """The item as it was given."""
    result: RunResult | None = None
    """The result of the task's run, whatever its status."""
    error: Exception | None = None
    """What `Runner.run` would have raised."""


class WarmSandboxes:
    """Opens the sandboxes of a batch. Once two runs share an agent and manifest, a pool opens the rest early."""

    def __init__(self, size: int, total: float) -> None:
        self._size, self._left = size, total
        self._last: tuple[Any, ...] = (None,)
        self._pool: SandboxPool | None = None

    @asynccontextmanager
    async def open(
        self, agent: object, sandbox: Sandbox, manifest: Manifest, *, audit: Audit, **options: Any
    ) -> AsyncIterator[SandboxSession]:
        same = agent is self._last[0] and manifest == self._last[1]
        # A pooled sandbox may never be used, so its setup must not be able to change the user's files.
        harmless = not any(isinstance(entry, Mount) and entry.writable for entry in manifest.entries.values())
        if self._pool is None and same and harmless and "ask_host" not in options:  # `ask_host` is per run
            quiet = options | {"report": lambda text: None}
            self._pool = await SandboxPool(sandbox, manifest, size=self._size, total=self._left, **quiet).__aenter__()
        elif self._pool is None:
            self._last = agent, manifest
        self._left -= 1
        opening = self._pool.open if self._pool and same else partial(sandbox.open, manifest, **options)
        async with opening(audit=audit) as session:
            yield session

    async def close(self) -> None:
        if self._pool:
            await self._pool.__aexit__()


class Batch:
    """Returned by `Runner.map`. Iterate to get each `TaskOutcome` when it is ready, or await a list in task order.

    Leaving the loop early cancels the running tasks. With `async with`, the exit also waits for them to end.
    """

    def __init__(
        self, run: Callable[[Any, WarmSandboxes], Awaitable[RunResult]], tasks: Iterable[Any], concurrency: int
    ) -> None:
        if isinstance(tasks, str):
            raise ConfigError("tasks must be a list of tasks, not a single string")
        if concurrency < 1:
            raise ConfigError(f"concurrency must be at least 1, not {concurrency}")
        self._run, self._waiting, self._concurrency = run, enumerate(tasks), concurrency
        self._spares = WarmSandboxes(min(concurrency, _SPARES), len(tasks) if isinstance(tasks, Sized) else math.inf)
        self._running: set[asyncio.Task[TaskOutcome]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    def __await__(self) -> Generator[Any, None, list[TaskOutcome]]:
        async def gather() -> list[TaskOutcome]:
            return sorted([outcome async for outcome in self], key=lambda outcome: outcome.index)

        return gather().__await__()

    async def __aiter__(self) -> AsyncIterator[TaskOutcome]:
        try:
            while self._fill():
                done, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    self._running.remove(task)
                    yield task.result()
        finally:
            await self._stop()

    def _fill(self) -> bool:
        while len(self._running) < self._concurrency and (numbered := next(self._waiting, None)):
            self._running.add(asyncio.create_task(self._one(*numbered)))
        return bool(self._running)

    async def _one(self, index: int, task: Any) -> TaskOutcome:
        try:
            return TaskOutcome(index=index, task=task, result=await self._run(task, self._spares))
        except Exception as error:
            return TaskOutcome(index=index, task=task, error=error)

    async def _stop(self) -> None:
        await cancel_and_wait(self._running)
        await self._spares.close()
