"""One process's part of a run, from its first event to its last.

`loop` brings in openai-agents, so it is imported only once there is a model to talk to.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from augments.core.errors import ConfigError, StateError
from augments.core.events import Item, Status
from augments.core.tasks import on_thread
from augments.core.text import encodable
from augments.runner import resuming, stored_agent
from augments.runner.binding import Binding, prepare
from augments.runner.log import RunLog
from augments.runner.options import Options
from augments.runner.result import RunResult
from augments.runner.state import RunState
from augments.runner.subagents import SubagentTool

Task = str | Sequence[Item]


async def start(state: RunState, task: Task, options: Options) -> RunResult:
    items = _as_items(task)
    async with aclosing(state):
        await _prepare_with_model(state)
        state.items = state.redactor.value(items).value
        state.open_log()
        await on_thread(partial(stored_agent.save, state, options, with_files=True))
        await state.begin()
        return await _converse(state, options)


async def resume(
    state: RunState, log: RunLog, options: Options, message: str | None = None, answers: resuming.Answers | None = None
) -> RunResult:
    async with aclosing(state):
        state.take_over(log)
        resuming.check(state, message, answers)
        await _prepare_with_model(state)
        if message:
            from augments.runner.loop import guard

            await guard(state, message)
        options = replace(options, approve=resuming.approver(state.past, answers, options.approve))
        resuming.begin(state, message)
        return await _converse(state, options)


@asynccontextmanager
async def without_model(state: RunState, options: Options) -> AsyncIterator[Binding]:
    async with aclosing(state):
        await prepare(state)
        state.open_log()
        await state.begin(options.command)
        async with _failures_logged(state), Binding(state, options, _subagent_tool, resumable=False).open() as binding:
            await binding.hooks.run_all("before", "run")
            yield binding
            await binding.hooks.run_all("after", "run")
        state.finish("completed", None)


_subagent_tool = partial(SubagentTool, start=start, resume=resume)


def _as_items(task: Task) -> list[Item]:
    if isinstance(task, str):
        items = [{"role": "user", "content": encodable(task)}] if task.strip() else []
    else:
        items = list(task) if isinstance(task, Iterable) else []
    if not (items and all(isinstance(item, dict) for item in items)):
        raise ConfigError(f"a task is text that is not blank, or a list of conversation items; not {task!r:.60}")
    return items


async def _prepare_with_model(state: RunState) -> None:
    await prepare(state)
    await state.client()
    from augments.runner.team import check_targets

    check_targets(state)


async def _converse(state: RunState, options: Options) -> RunResult:
    from augments.runner.loop import Loop, guard

    async with _failures_logged(state), Binding(state, options, _subagent_tool, resumable=True).open() as binding:
        await binding.checkpointer.save(files=True)
        await on_thread(partial(stored_agent.save, state, options, with_files=False))
        ending = await Loop(binding).run()
        while options.follow_up and ending.status == "completed":
            result = _finish(binding, *ending)
            await state.sync()
            if not (message := await options.follow_up(result)):
                return result
            await guard(state, message)
            state.go_on(message, after_an_end=True)
            ending = await Loop(binding).run()
    return _finish(binding, *ending)


def _finish(binding: Binding, status: Status, reason: str | None, output: Any) -> RunResult:
    state = binding.state
    state.finish(status, reason, output)
    return RunResult(
        run_id=state.run_id,
        status=status,
        final_output=output,
        usage=state.meter.usage,
        changes=state.checkpoints.changes(),
        reason=reason,
        pending=tuple(binding.approvals.pending),
        history=state.items,
    )


@asynccontextmanager
async def _failures_logged(state: RunState) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        with suppress(AttributeError):  # some errors are frozen
            error.run_id = state.run_id  # type: ignore[attr-defined]
            error.add_note(f"run {state.run_id}")
        with suppress(StateError):
            if not state.finished and isinstance(error, Exception):
                state.finish("failed", str(error) or repr(error))
            elif not state.finished:
                state.finish("cancelled", None)
        raise
