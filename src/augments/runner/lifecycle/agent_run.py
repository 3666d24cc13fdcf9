"""The lifecycle of a run in one process: start or resume it, and finish it.

`loop` imports openai-agents, so it is imported only when there is a model to talk to.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from augments.agent.definition import SandboxAgent
from augments.agent.problems import conflicts, ineffective_rules
from augments.core.errors import CapabilityError, ConfigError
from augments.core.events import Item, RunFinished, RunStarted
from augments.core.tasks import Stopper, on_thread
from augments.core.text import encodable
from augments.core.tools import ApprovalRequest
from augments.policy.redaction import Redactor
from augments.runner.context import Options, Run, RunContext
from augments.runner.gate.toolset import check_gateable
from augments.runner.lifecycle import resume as resuming
from augments.runner.lifecycle.binding import bind
from augments.runner.lifecycle.checking import stored_check, to_store, work_and_check
from augments.runner.lifecycle.command_run import unlock
from augments.runner.lifecycle.stopping import CANCELLED, closing_results, on_cancel
from augments.runner.models import BudgetTracker, Models
from augments.runner.result import Ending, RunResult
from augments.runner.services import Services
from augments.runner.storage import agent_record
from augments.runner.storage.checkpoints import Checkpoints
from augments.runner.storage.event_log import EventLog, mask_key
from augments.runner.storage.log import RunLog, current_folder, jsonable
from augments.runner.storage.log_state import LogState
from augments.runner.subagents import SubagentTool
from augments.runner.telemetry.spans import Spans
from augments.sandbox.capabilities.authoring.parts import Subagent

Task = str | Sequence[Item]


async def start(agent: SandboxAgent, task: Task, options: Options) -> RunResult:
    items = as_items(task)
    async with open_run(agent, options, LogState(), needs_model=not options.solver) as run:
        await log_start(run, items)
        return await _run_to_end(run)


async def log_start(run: Run, items: list[Item], message_id: str | None = None) -> None:
    await _save_agent(run, with_files=True)
    about = {"run_id": run.log.run_id, "agent": run.agent.name, "folder": current_folder(), "message_id": message_id}
    await run.log.start(RunStarted.model_validate({"input": items, "check": to_store(run.options.check), **about}))


async def resume(
    agent: SandboxAgent,
    stored: RunLog,
    options: Options,
    message: str | None = None,
    answers: resuming.Answers | None = None,
) -> RunResult:
    with stored.lock():
        state = LogState.of(stored.events())
        resuming.check_arguments(stored, state, message, answers)
        approve = resuming.approver(state, answers, options.approve)
        options = replace(options, approve=approve, check=options.check or stored_check(state.start))
        async with open_run(agent, options, state, stored) as run:
            if message:
                await resuming.check_message(run, message)
            resuming.repair(run)
            resuming.mark_resumed(run, message)
            resuming.report_losses(run)
            return await _run_to_end(run)


@asynccontextmanager
async def without_model(agent: SandboxAgent, options: Options) -> AsyncIterator[RunContext]:
    """Open a run that has no model. The caller makes the tool calls."""
    async with (
        open_run(agent, options, LogState(), needs_model=False) as run,
        run.log.without_task(agent.name, lambda: run.budget.usage),
        bind(run, _subagent_tool, resumable=False) as context,
    ):
        await context.capabilities.hooks.run_all("before", "run")
        yield context
        await context.capabilities.hooks.run_all("after", "run")


_subagent_tool = partial(SubagentTool, start=start, resume=resume)


def as_items(task: Task) -> list[Item]:
    if isinstance(task, str):
        items = [{"role": "user", "content": encodable(task)}] if task.strip() else []
    else:
        items = list(task) if isinstance(task, Iterable) else []
    if not (items and all(isinstance(item, dict) for item in items)):
        raise ConfigError(f"a task is text that is not blank, or a list of conversation items; not {task!r:.60}")
    return items


@asynccontextmanager
async def open_run(
    agent: SandboxAgent, options: Options, state: LogState, stored: RunLog | None = None, *, needs_model: bool = True
) -> AsyncIterator[Run]:
    """Validate the agent, then open the `stored` run. If `stored` is None, create a new run."""
    _check_agent(agent)
    parent = options.parent
    redactor = parent.run.log.redactor if parent else Redactor(key=mask_key, guess=agent.policy.redact)
    credentials = [await unlock(handle, redactor, agent.mode) for handle in agent.credentials]
    budget = BudgetTracker(agent.budget, state, parent.run.budget if parent else None)
    spans = Spans(agent.name, redactor, state, lambda: budget.usage)
    models = Models(agent, budget, redactor, [*state.replies], spans)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(models.aclose)
        if needs_model:
            await models.client()
            from augments.runner.agents_sdk.handoffs import listed_agents

            check_gateable([tool for target in listed_agents(agent.handoffs) for tool in target.tools], agent)
        if stored is None:
            stack.enter_context((stored := RunLog.create()).lock())
        to_parent = [partial(parent.on_event, stored.run_id)] if parent else []
        log = EventLog(stored, redactor, [state.apply, spans.follow, *to_parent], options.listener)
        stack.push_async_callback(log.aclose)
        yield Run(
            agent=agent,
            options=options,
            credentials=credentials,
            state=state,
            log=log,
            checkpoints=Checkpoints(stored.folder, state.checkpoint),
            conversation=state.conversation,
            budget=budget,
            models=models,
            services=Services(agent, options.info, credentials, log, state.conversation, models),
            spans=spans,
        )


def _check_agent(agent: SandboxAgent) -> None:
    if found := [problem for _, problem in conflicts(agent)]:
        raise CapabilityError("; ".join(found))
    if found := [problem for _, problem in ineffective_rules(agent)]:
        raise ConfigError(found[0])
    check_gateable((tool for tool in agent.tools if not isinstance(tool, str | Subagent)), agent)


async def _save_agent(run: Run, *, with_files: bool) -> None:
    is_nested = bool(run.options.session or run.options.parent)
    await on_thread(agent_record.save, run.agent, run.log.stored.folder, run.log.redactor, is_nested, with_files)


@asynccontextmanager
async def open_sandbox(run: Run) -> AsyncIterator[RunContext]:
    async with bind(run, _subagent_tool, resumable=True) as context:
        await context.checkpointer.save(files=True)
        await _save_agent(run, with_files=False)
        yield context


async def _run_loop(context: RunContext) -> Ending:
    from augments.runner.loop import run_loop

    return await run_loop(context)


async def _run_to_end(run: Run) -> RunResult:
    stopper, ending, pending = Stopper(), CANCELLED, []
    with run.spans.agent() as end, run.log.on_failure(lambda: run.budget.usage):
        async with on_cancel(run.log.stored, stopper.stop), stopper.block(), open_sandbox(run) as context:
            ending = await work_and_check(context, run.options.solver or _run_loop)
            pending = context.approvals.pending
        if ending is CANCELLED:
            for result in closing_results(run.state, ending):
                run.log.emit(result)
        end(ending)
    return finish(run, ending, pending)


def finish(run: Run, ending: Ending, pending: Iterable[ApprovalRequest]) -> RunResult:
    (status, reason, output), usage = ending, run.budget.usage
    run.log.emit(RunFinished(status=status, reason=reason, final_output=jsonable(output), usage=usage))
    return RunResult(
        run_id=run.log.run_id,
        status=status,
        final_output=output,
        usage=usage,
        changes=run.checkpoints.changes(),
        reason=reason,
        pending=tuple(pending),
        history=run.conversation.history,
        check=run.state.checked,
    )
