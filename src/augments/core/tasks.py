"""Waiting for work on the event loop or on a thread, with timeouts and cancellation."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

TICK = 1.0
"""The most seconds that one pause of the event loop counts toward a timeout."""
_pools: WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadPoolExecutor] = WeakKeyDictionary()


async def maybe_await(value: Any) -> Any:
    """The result of a callback that may be sync or async."""
    return await value if inspect.isawaitable(value) else value


async def despite_cancellation(work: Awaitable[T], on_cancel: Callable[[], object] = lambda: None) -> T:
    """Finish the work even if the caller is cancelled. `on_cancel` can make it end early.

    A second cancellation stops the work.
    """
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        on_cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise


async def cancel_and_wait(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel each task once, and wait until all have cleaned up. Their errors are dropped."""
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def active_timeout(seconds: float | None, message: str = "") -> AsyncIterator[Callable[[float], None]]:
    """`asyncio.timeout`, not counting the time during which the event loop was blocked or the process was stopped.

    It yields a function that restarts it with a new limit. `message` is the error text, with `{}` for the limit.
    """
    loop, limit = asyncio.get_running_loop(), float("inf") if seconds is None else seconds
    left, timer = limit, loop.call_soon(lambda: None)

    def tick(elapsed: float) -> None:
        nonlocal left, timer
        if (left := left - elapsed) <= 0:
            timeout.reschedule(loop.time())
        else:
            timer = loop.call_later(min(left, TICK), tick, min(left, TICK))

    def restart(seconds: float) -> None:
        nonlocal left, limit
        left = limit = seconds
        timer.cancel()
        tick(0)

    try:
        async with asyncio.timeout(None) as timeout:
            restart(limit)
            yield restart
    except TimeoutError:
        if timeout.expired() and message:
            raise TimeoutError(message.format(limit)) from None
        raise
    finally:
        timer.cancel()


class Stopper:
    """Lets one task end a block of code that another is in, without cancelling that whole task."""

    def __init__(self) -> None:
        self.requested = False
        self._timeout: asyncio.Timeout | None = None

    def stop(self) -> None:
        """If the block has not been entered yet, it ends at its first `await`."""
        self.requested = True
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    @asynccontextmanager
    async def block(self) -> AsyncIterator[None]:
        """The block that `stop` ends. No error is raised: execution continues after the block."""
        try:
            async with asyncio.timeout(0 if self.requested else None) as timeout:
                self._timeout = timeout
                try:
                    yield
                finally:
                    self._timeout = None
        except TimeoutError:
            if not timeout.expired():
                raise


class Held(Generic[T]):
    """Keeps a context manager open in a task of its own, so that any task can use it and close it."""

    def __init__(self, opener: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._value: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._release = asyncio.Event()
        self._task = asyncio.create_task(self._hold(opener))

    async def _hold(self, opener: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        async with opener() as value:
            self._value.set_result(value)
            await self._release.wait()

    @property
    def is_ready(self) -> bool:
        return self._value.done()

    async def get(self) -> T:
        """Wait until it is open. Cancelling this does not stop the opening."""
        if not self.is_ready:
            either: list[asyncio.Future[Any]] = [self._value, self._task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self.is_ready:
            self._task.result()
        return self._value.result()

    async def aclose(self) -> None:
        self._release.set()
        await (despite_cancellation(self._task) if self.is_ready else cancel_and_wait([self._task]))


async def to_thread(work: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
    """`asyncio.to_thread`, on a separate pool. openai-agents' sync tools can take every thread of the default one."""
    if (loop := asyncio.get_running_loop()) not in _pools:
        _pools[loop] = ThreadPoolExecutor(thread_name_prefix="augments")
    return await loop.run_in_executor(_pools[loop], partial(contextvars.copy_context().run, work, *arguments, **named))


async def on_thread(work: Callable[..., T], *arguments: object) -> T:
    """`to_thread`, but cancellation waits for the thread, so that cleanup never races with it."""
    return await despite_cancellation(to_thread(work, *arguments))


async def by_size(size: int, work: Callable[..., T], *arguments: object) -> T:
    """Run work that covers `size` paths: on a thread if there are many, and otherwise directly."""
    return await on_thread(work, *arguments) if size > 500 else work(*arguments)


async def on_own_thread(work: Callable[[], T]) -> T:
    """Run a user's function on a new thread. It may block for long, and in a pool would delay work such as DNS."""
    pool = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, contextvars.copy_context().run, work)
    finally:
        pool.shutdown(wait=False)


async def stoppable(work: Callable[[], T], stop: threading.Event) -> T:
    """Run long work on a thread of its own. Cancellation sets `stop`, and waits for the work to end."""
    return await despite_cancellation(on_own_thread(work), stop.set)


async def on_daemon_thread(work: Callable[..., T], *arguments: object) -> T:
    """For work that may block forever, such as reading stdin. Neither cancellation nor exit waits for it."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class SingleFlight(Generic[T]):
    """Lets callers that ask for the same work share one result. The work starts after each of them has asked."""

    _GATHERING = 0.003
    """Seconds without a new caller, after which the work starts."""

    def __init__(self) -> None:
        self._rounds: WeakKeyDictionary[asyncio.AbstractEventLoop, list[_Round[T]]] = WeakKeyDictionary()

    async def run(self, key: object, work: Callable[[], Awaitable[T]]) -> T:
        rounds = self._rounds.setdefault(asyncio.get_running_loop(), [])
        earlier = [each for each in rounds if each.key == key]
        if not (joined := next((each for each in earlier if each.is_open), None)):
            rounds.append(joined := _Round(key))
            joined.task = asyncio.create_task(self._work(joined, [each.task for each in earlier], work))
            joined.task.add_done_callback(lambda _: rounds.remove(joined))
        joined.callers += 1
        try:
            return await asyncio.shield(joined.task)
        finally:
            joined.callers -= 1
            if not joined.callers and not joined.task.done():
                joined.is_open = False
                await cancel_and_wait([joined.task])

    async def _work(self, own: "_Round[T]", earlier: list[asyncio.Task[T]], work: Callable[[], Awaitable[T]]) -> T:
        if earlier:
            await asyncio.wait(earlier)
        callers = 0
        while own.callers > callers:
            callers = own.callers
            await asyncio.sleep(self._GATHERING)
        own.is_open = False
        return await work()


class _Round(Generic[T]):
    task: asyncio.Task[T]

    def __init__(self, key: object) -> None:
        self.key, self.callers, self.is_open = key, 0, True
