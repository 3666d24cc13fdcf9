"""Run the agent within a time limit, check its work, send failures back, and keep the best of several attempts."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any

from augments.core.errors import AugmentsError, ConfigError, ContextError, ModelError
from augments.core.events import Checked, ModelReplied, ModelRetried, RunStarted
from augments.core.tasks import Stopper
from augments.policy.redaction import holds_mask
from augments.runner.checks.files import require_hidden
from augments.runner.checks.judging import judge
from augments.runner.checks.spec import Check, CheckContext
from augments.runner.context import RunContext
from augments.runner.lifecycle.stopping import closing_results
from augments.runner.result import Ending, RunResult
from augments.runner.storage.log import RunLog

Work = Callable[[RunContext], Awaitable[Ending]]


async def work_and_check(run: RunContext, work: Work) -> Ending:
    """Run the work, then the check. A run that a budget stopped is checked too, but a paused run is not."""
    check, build = run.options.check, getattr(run.agent.sandbox, "build", None)
    context = getattr(build, "context", None)
    if check:
        await require_hidden(run.session, check, "one of the check's files", context)
    if run.options.hidden:
        await require_hidden(run.session, run.options.hidden, "part of the task's solution", context)
    limited = _LimitedWork(run, work)
    ending = await limited.work()
    retries = 0
    while check and ending.status in ("completed", "stopped"):
        may_retry = retries < check.retries and ending.status == "completed"
        if not await _check(run, check, ending.output, may_retry):
            break
        retries += 1
        ending = await limited.work()
    return ending


class _LimitedWork:
    """Stops the agent when the task's time is used up, counting all retries, or the model's context is full."""

    def __init__(self, run: RunContext, work: Work) -> None:
        self._run, self._work, self._seconds_used = run, work, 0.0

    async def work(self) -> Ending:
        try:
            return await self._within_time()
        except ContextError as error:
            if not (self._run.options.check and self._run.state.turns):  # the task alone may be too long
                raise
            return Ending("stopped", f"the context is full: {error}")

    async def _within_time(self) -> Ending:
        run = self._run
        if (seconds := run.options.timeout) is None:
            return await self._work(run)
        stopper, started = Stopper(), time.monotonic()
        timer = asyncio.get_running_loop().call_later(seconds - self._seconds_used, stopper.stop)
        try:
            async with stopper.block():
                return await self._work(run)
        finally:
            timer.cancel()
            self._seconds_used += time.monotonic() - started
        ending = Ending("stopped", f"the task's {seconds:g} s are over")
        answers = [event for event in run.log.stored.events() if isinstance(event, ModelReplied | ModelRetried)]
        if answers and isinstance(last := answers[-1], ModelRetried):
            raise ModelError(f"{ending.reason} while the model's server is failing: {last.error}")
        for result in closing_results(run.state, ending):
            run.log.emit(result)
        return ending


async def _check(run: RunContext, check: Check, answer: Any, may_retry: bool) -> bool:
    """Log the result. Return whether the agent has been asked to try again."""
    session, checkpointer = run.session, run.checkpointer
    if not check.keep_jobs:  # before the checkpoint, so that the diff is exactly what is checked
        await session.end_commands()
    await checkpointer.save(files=True, last=True)
    is_used_again = (may_retry or run.options.session) and "." not in session.inventory.mounts
    before = await session.snapshot() if is_used_again else None
    checkpointer.is_frozen = True
    changes, metadata = run.checkpoints.changes(), run.options.metadata
    result = await judge(check, CheckContext(session=session, final_output=answer, changes=changes, metadata=metadata))
    run.log.emit(Checked(**dict(result)))
    if before and (run.options.session or result.outcome == "failed"):
        await session.restore(before)
    if not (may_retry and result.outcome == "failed") or run.budget.spent():
        return False
    checkpointer.is_frozen = False
    how = f" with `{check.command}`" if check.command else ""
    jobs = "" if check.keep_jobs else " Your jobs were ended."
    run.services.tell(f"Your work was checked{how}, and it failed ({result.reason}).{jobs} Fix it.\n{result.output}")
    run.services.deliver_messages()  # so that the loop does not treat the last reply as the answer
    return True


def to_store(check: Check | None) -> dict[str, Any] | None:
    if check is None:
        return None
    return {"function": True} if check.function else check.model_dump(mode="json", exclude_defaults=True)


def stored_check(start: RunStarted | None) -> Check | None:
    """The check that a run started with, so that a resume never skips it."""
    if not (start and start.check):
        return None
    try:
        if not holds_mask(repr(start.check)):
            return Check.model_validate(start.check)
    except ValueError:
        pass
    raise ConfigError(
        f"the check of the run {start.run_id} is a function, holds a secret, or lacks its files; give it again, "
        "with `check=` or --check"
    )


async def best_of(attempts: int, check: Check | None, run: Callable[[], Awaitable[RunResult]]) -> RunResult:
    """Run independent attempts and return the best: the highest reward, then the fewest tokens.

    Attempts stop at the first pass, unless the check returns rewards, which a later attempt may beat. They also stop
    after a broken check, a pause or an error. The best run is marked as the latest, so that `augments apply` uses it
    by default.
    """
    if attempts < 1 or (attempts > 1 and not check):
        raise ConfigError("attempts must be at least 1" if attempts < 1 else "several attempts need a check")
    if attempts == 1:
        return await run()
    best: tuple[tuple[float, int], RunResult] | None = None
    for _ in range(attempts):
        try:
            result = await run()
        except AugmentsError as error:
            if not best:
                raise
            logging.getLogger("augments").warning("the attempts end early, because one failed: %s", error)
            break
        if not result.check or result.check.reward is None:
            if best and result.check:
                break
            return result
        score = (result.check.reward, -result.usage.total_tokens)
        best = (score, result) if not best or score > best[0] else best
        if result.check.passed and not result.check.rewards:
            break
    assert best
    now = time.time_ns()  # the file system's own clock is coarse, and could tie with the last attempt
    os.utime(RunLog.find(best[1].run_id).file, ns=(now, now))
    return best[1]
