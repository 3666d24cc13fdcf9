"""This process's exit codes, signals and garbage collection."""

import asyncio
import gc
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from functools import cache
from threading import current_thread, main_thread
from typing import Any, TypeVar

from augments.cli.display.terminal import say
from augments.core.errors import AugmentsError, ConfigError

T = TypeVar("T")

FAILED, BAD_INPUT, WAITING, INTERRUPTED = 1, 2, 3, 130


def exit_code(error: AugmentsError) -> int:
    return BAD_INPUT if isinstance(error, ConfigError) else FAILED


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """For blocking work: treat TERM and HUP as Ctrl-C, and ignore further signals during cleanup."""
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]

    def stop(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, stop) for number in numbers if current_thread() is main_thread()}
    try:
        yield
    except KeyboardInterrupt as error:
        say("; ".join(["interrupted", *getattr(error, "__notes__", ())]), "yellow")
        raise SystemExit(INTERRUPTED) from None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def interruptible(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine. Ctrl-C, TERM and HUP cancel it, wait for its cleanup, and raise `KeyboardInterrupt`."""

    async def main() -> T:
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


@cache
def freeze_imports() -> None:
    """Skip garbage collection of imported modules. A pass over openai-agents would block the event loop for 100 ms."""
    gc.freeze()
