"""Run a memory provider's blocking calls on a dedicated thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from augments.core.errors import StateError
from augments.memory.records import Records

T = TypeVar("T")


class Connection:
    """Runs calls one at a time, in order. A call that is cancelled after it has started still completes."""

    def __init__(self, connect: Callable[[], Records]) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="augments-memory")
        self._connect = connect
        self._open = False

    async def __aenter__(self) -> Self:
        self._records = self._thread.submit(self._connect)
        try:
            await asyncio.wrap_future(self._records)
        except BaseException:
            self._thread.submit(self._close)
            self._thread.shutdown(wait=False)
            raise
        self._open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))

    async def run(self, call: Callable[[Records], T]) -> T:
        if not self._open:
            raise StateError("this memory is closed; use it inside its `async with store.open()` block")
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, self._records.result())

    def _close(self) -> None:
        if not self._records.cancelled() and not self._records.exception():
            self._records.result().close()
