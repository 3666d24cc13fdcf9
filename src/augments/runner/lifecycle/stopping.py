"""Stop a run from outside, also from another process.

To request a stop, create a file in the run's folder. The process that holds the run's lock polls for that file.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager

from augments.core.errors import ConfigError, RunBusyError, RunFinishedError
from augments.core.events import RunFinished, ToolFinished
from augments.core.tasks import on_thread
from augments.runner.conversation import call_id, failed_result
from augments.runner.result import Ending
from augments.runner.storage.log import RunLog
from augments.runner.storage.log_state import LogState

CANCELLED = Ending("cancelled", "the user cancelled it")
INTERRUPTED = Ending("interrupted", "the user interrupted it")
_REQUEST, _POLL, _TIMEOUT = "cancel", 0.1, 60


def closing_results(state: LogState, ending: Ending, printed: Mapping[str, str] = {}) -> Iterator[ToolFinished]:
    """Yield a failure for each unanswered call, so that a resume does not run it. `printed` has each output's tail."""
    for call in state.conversation.unanswered:
        id = call_id(call)
        who = "a time limit" if ending.status == "stopped" else "the user"
        output = f"Error: this call was not run, because {who} {ending.status} the run."
        if id in state.started or id in state.subagents:
            output = f"Error: {who} {ending.status} this call. It may have done part of its work."
            output += f" The user can find its work in the run {state.subagents[id]}." if id in state.subagents else ""
            output += f" The end of its output:\n{printed[id]}" if id in printed else ""
        yield failed_result(call, output, interrupted=True)


@asynccontextmanager
async def on_cancel(stored: RunLog, stop: Callable[[], object]) -> AsyncIterator[None]:
    """Call `stop` if someone cancels the run."""
    loop, request = asyncio.get_running_loop(), stored.folder / _REQUEST
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if request.exists():
            stop()
        else:
            timer = loop.call_later(_POLL, look)

    request.unlink(missing_ok=True)
    timer = loop.call_later(_POLL, look)
    try:
        yield
    finally:
        timer.cancel()


async def cancel(stored: RunLog) -> None:
    if not stored.start.get("input"):
        raise ConfigError(f"the run {stored.run_id} had no task, so only its own process can end it")
    was_live, request = stored.is_live(), stored.folder / _REQUEST
    try:
        for _ in range(int(_TIMEOUT / _POLL)):
            if not stored.is_live():
                break
            request.touch(0o600)
            await asyncio.sleep(_POLL)
        else:
            raise RunBusyError(f"the run {stored.run_id} did not end within {_TIMEOUT} s; its process may be stopped")
    finally:
        request.unlink(missing_ok=True)
    try:
        await on_thread(_end_stored, stored)
    except RunFinishedError:
        if not was_live:  # otherwise its own process has just ended it
            raise


def _end_stored(stored: RunLog) -> None:
    """End a run that is paused, or whose process has died."""
    with stored.lock():
        state = LogState.of(stored.events())
        if state.ending and state.ending.status != "paused":
            raise RunFinishedError(f"the run {stored.run_id} has ended already, as {state.ending.status}")
        stored.repair()
        ending = RunFinished(status="cancelled", reason=CANCELLED.reason, usage=state.usage)
        stored.append(*closing_results(state, CANCELLED), ending)
        stored.sync()
