"""Sandboxes that are opened before they are needed."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Self

from augments.core.errors import ConfigError, SandboxError, SandboxLostError
from augments.core.events import Connection
from augments.core.tasks import despite_cancellation
from augments.sandbox.session.egress import Audit
from augments.sandbox.session.sandbox import Sandbox, to_log
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import Manifest

_PAUSE = 0.05
"""Seconds before a replacement is started, so that it does not slow the caller's first commands."""


class _Spare:
    """One sandbox, in a task that opens and closes it."""

    def __init__(self, opening: Callable[..., AbstractAsyncContextManager[SandboxSession]], pause: float) -> None:
        self.session: SandboxSession | None = None
        self.settled, self._released = asyncio.Event(), asyncio.Event()
        self.connections: list[Connection] = []
        self.audit: Audit = self.connections.append
        self.task = asyncio.create_task(self._hold(opening, pause))
        self.task.add_done_callback(lambda _: self.settled.set())

    async def _hold(self, opening: Callable[..., AbstractAsyncContextManager[SandboxSession]], pause: float) -> None:
        await asyncio.sleep(pause)
        async with opening(audit=lambda connection: self.audit(connection)) as self.session:
            self.settled.set()
            await self._released.wait()

    async def close(self) -> None:
        if not (self.session or self._released.is_set()):
            self.task.cancel()
        self._released.set()
        await asyncio.gather(self.task, return_exceptions=True)


def _is_lost(session: SandboxSession) -> bool:
    try:
        session.check()
    except SandboxLostError:
        return True
    return False


class SandboxPool:
    """Keeps `size` fresh sandboxes ready. Each is handed out once, and removed after its use.

    Each has the workspace as it was when that sandbox was opened. `total` is the most sandboxes that the pool opens in
    advance, and `options` are passed to `Sandbox.open`.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        manifest: Manifest | None = None,
        *,
        size: int = 2,
        total: float = math.inf,
        **options: Any,
    ) -> None:
        if size < 1:
            raise ConfigError(f"a pool's size must be at least 1, not {size}")
        self._opening, self._size, self._left = partial(sandbox.open, manifest, **options), size, total
        self._spares: deque[_Spare] = deque()
        self._all: set[_Spare] = set()
        self._entered = False

    async def __aenter__(self) -> Self:
        self._entered = True
        self._refill(0)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._entered = False
        self._spares.clear()
        await despite_cancellation(asyncio.gather(*(spare.close() for spare in self._all)))

    def _start(self, pause: float) -> _Spare:
        self._left -= 1
        self._all.add(spare := _Spare(self._opening, pause))
        return spare

    def _refill(self, pause: float) -> None:
        while len(self._spares) < self._size and self._left > 0:
            self._spares.append(self._start(pause))

    async def ready(self) -> None:
        """Wait until the pool is full. If a sandbox failed to open, its error is raised."""
        for spare in list(self._spares):
            await spare.settled.wait()
            if not spare.session:
                spare.task.result()

    @asynccontextmanager
    async def open(self, *, audit: Audit = to_log) -> AsyncIterator[SandboxSession]:
        """Take the oldest sandbox, or wait for one. A sandbox that was lost while it was in the pool is skipped."""
        while True:
            if not self._entered:
                raise SandboxError("the pool is not open; use `async with SandboxPool(...) as pool`")
            spare = self._spares.popleft() if self._spares else self._start(0)
            waited = spare.session is not None
            self._refill(_PAUSE * waited)
            try:
                await spare.settled.wait()
                if spare.task.cancelled() or (waited and spare.session and _is_lost(spare.session)):
                    continue
                spare.audit = audit
                for connection in spare.connections:
                    audit(connection)
                if not spare.session:
                    spare.task.result()
                assert spare.session
                yield spare.session
                return
            finally:
                await despite_cancellation(spare.close())
                self._all.discard(spare)
