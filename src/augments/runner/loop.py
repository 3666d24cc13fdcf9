"""The agent loop: ask the model, run its calls, and repeat until it gives an answer that the hooks accept."""

from dataclasses import dataclass
from typing import Any

import agents

from augments.core.errors import ContextError, ModelError
from augments.core.events import HistoryReplaced, Item, ModelReplied, Notice, Status, TurnStarted, Usage
from augments.models.client import Client
from augments.models.failures import RequestRefused
from augments.models.history import Repairs
from augments.models.script import ScriptedModel
from augments.models.wires.base import Reply
from augments.runner.active_agent import ActiveAgent
from augments.runner.agents_sdk.output import InvalidAnswer
from augments.runner.agents_sdk.replies import as_input
from augments.runner.agents_sdk.tracing import Tracer
from augments.runner.context import RunContext
from augments.runner.conversation import Conversation, failed_result
from augments.runner.odd_replies import PROBLEMS, WARN_AFTER, RepeatCounter, find_problem, repair
from augments.runner.result import Ending

_CORRECTIONS = 2
"""How many times the model is asked again after a reply that cannot be used, or an answer of the wrong type."""


@dataclass
class RunStopped(Exception):
    """Ends the loop before there is an answer."""

    status: Status
    reason: str


async def run_loop(run: RunContext) -> Ending:
    """Take turns, with the run's hooks and spans around them."""
    hooks, context = run.capabilities.hooks, agents.RunContextWrapper(run.options.info)
    with run.spans.agent() as end_span:
        await hooks.run_all("before", "run")
        try:
            with Tracer(run.agent.name, run.log.run_id, context, enabled=run.agent.tracing) as tracer:
                ending = await _take_turns(run, await ActiveAgent.load(run, context), tracer)
        except RunStopped as stop:
            await hooks.run_all("after", "run")
            ending = Ending(stop.status, stop.reason)
        finally:
            await agents.dispose_resolved_computers(run_context=context)
        end_span(ending)
    return ending


async def _take_turns(run: RunContext, agent: ActiveAgent, tracer: Tracer) -> Ending:
    refused_answers = invalid_answers = unusable_replies = 0
    repeats = RepeatCounter(only_failures=isinstance(run.agent.model, ScriptedModel))
    reply = _unfinished_reply(run.conversation)
    while True:
        next_agent, answer, repeated = None, None, 0
        with tracer.turn(agent.sdk, run.budget.turns if reply else run.budget.turns + 1):
            if reply:
                await agent.refresh()
            else:
                await _before_turn(run, agent)
                reply = await _ask_model(run, agent)

            if run.conversation.problem:
                unusable_replies += 1
                _reject_reply(run, run.conversation.problem, unusable_replies)
            else:
                unusable_replies = 0
                await agent.run_calls(reply)
                repeated = repeats.add(run.conversation)
                next_agent = await agent.take_handoff(reply)
                try:
                    answer = None if next_agent else await agent.find_answer(reply)
                except InvalidAnswer as invalid:
                    invalid_answers += 1
                    _correct_answer(run, invalid, invalid_answers)

        if answer:
            await agent.check_answer(answer.value)
        await _after_turn(run)
        if not answer:
            _check_repeats(run, repeated)
        elif ending := await _judge(run, answer.value, refused_answers):
            return ending
        else:
            refused_answers += 1
        agent, reply = next_agent or agent, []


async def prepare_request(run: RunContext) -> None:
    """Get the prompt and the tools ready between turns, for a compaction."""
    await (await ActiveAgent.load(run, agents.RunContextWrapper(run.options.info))).refresh()


def _unfinished_reply(conversation: Conversation) -> list[Item]:
    """After a resume, return the last reply if some of its calls have no result or it may be the answer."""
    may_be_answer = not (conversation.calls or conversation.queued)
    return conversation.reply if conversation.unanswered or may_be_answer else []


async def _before_turn(run: RunContext, agent: ActiveAgent) -> None:
    """Check the budget and the task, deliver the waiting messages, and run the hooks."""
    _check_pause(run)
    _check_budget(run)
    if not (run.budget.turns or run.options.task_is_checked):
        await agent.check_task()
    revision = run.conversation.revision
    run.services.deliver_messages()
    await agent.refresh()
    await _run_before_turn_hooks(run, agent)
    if run.conversation.revision != revision:  # the capabilities' state must match the history
        await run.checkpointer.save(files=False)
    _check_budget(run)


async def _run_before_turn_hooks(run: RunContext, agent: ActiveAgent) -> bool:
    """Return True if the hooks, or new messages, changed the request."""
    hooks = run.capabilities.hooks
    before = hooks.revision, run.conversation.revision
    await hooks.run_all("before", "turn")
    run.services.deliver_messages()
    if changed := (hooks.revision, run.conversation.revision) != before:
        await agent.refresh()
    return changed


async def _ask_model(run: RunContext, agent: ActiveAgent) -> list[Item]:
    """Log the turn and its reply. The log and the history have secrets masked, and the returned reply does not."""
    client, tools = await run.models.client(agent.model), agent.tool_schemas
    run.services.set_window(window := client.facts.window)
    changed = agent.changed_fields(client.spec.name)
    run.log.emit(TurnStarted(turn=run.budget.start_turn(), agent=agent.name, window=window, **changed))
    try:
        reply, usage = await _send(run, agent, client)
    except ContextError:  # the hooks get one chance to shorten the request
        run.services.overflowed = True
        run.services.set_window(client.facts.window)
        if not await _run_before_turn_hooks(run, agent):
            raise
        reply, usage = await _send(run, agent, client)
    finally:
        run.services.overflowed = False
    items, structured = [as_input(item) for item in reply.items], agent.output_schema is not None
    repair(items, run.conversation.call_ids, tools, structured=structured)
    problem = find_problem(items, reply.ending, tools, structured=structured)
    run.log.emit(ModelReplied(items=items, usage=usage, total=run.budget.usage, problem=problem))
    await agent.after_reply(items, usage)
    return items


async def _send(run: RunContext, agent: ActiveAgent, client: Client) -> tuple[Reply, Usage]:
    """If the server refuses part of the history, retry without that part. Replace the history only on success."""
    try:
        return await agent.ask(client)
    except RequestRefused as refusal:
        search = Repairs(run.conversation.history, refusal.complaint)
        for removed, history in search:
            try:
                answered = await agent.ask(client, history)
            except RequestRefused as again:
                search.refused(again.complaint)
                continue
            reason = f"removed {removed}, which the server refused: {refusal.complaint}"
            await run.log.emit_large(HistoryReplaced(reason=reason, items=history))
            return answered
        raise


def _reject_reply(run: RunContext, kind: str, in_a_row: int) -> None:
    """Run none of the reply's calls. Tell the model what was wrong, or stop."""
    problem = PROBLEMS[kind]
    for call in run.conversation.unanswered:
        run.log.emit(failed_result(call, f"Error: this call was not run, because {problem.what}."))
    if problem.to_model is None:
        raise RunStopped("stopped", problem.what)
    if in_a_row > _CORRECTIONS:
        raise RunStopped("stopped", f"{problem.what}, {in_a_row} times in a row{problem.to_user}")
    run.log.emit(Notice(text=f"{problem.what}; asking again"))
    run.services.tell(problem.to_model)


def _correct_answer(run: RunContext, invalid: InvalidAnswer, count: int) -> None:
    if count > _CORRECTIONS:
        raise ModelError(f"the model's answer does not fit the output type: {invalid}") from invalid
    run.services.tell(invalid.advice)


def _check_repeats(run: RunContext, count: int) -> None:
    if (limit := run.agent.budget.repeats) and count >= limit:
        raise RunStopped("stopped", f"the model made the same call {count} times in a row, with the same result")
    if limit and count == WARN_AFTER:
        run.services.tell(f"You have made the same call {count} times, with the same result. Try something else.")


async def _after_turn(run: RunContext) -> None:
    await run.capabilities.hooks.run_all("after", "turn")
    await run.unsaved_files.update(run.gate.writes)
    await run.checkpointer.save(files=run.gate.job_left_running)
    _check_pause(run)


async def _judge(run: RunContext, answer: Any, retries: int) -> Ending | None:
    """Show the answer to the hooks. None means that the model must try again."""
    verdicts = [verdict for verdict in await run.capabilities.hooks.run_all("after", "run", answer) if verdict]
    if not verdicts:
        return Ending("completed", output=answer)
    reasons = "; ".join(verdict.reason or "no reason was given" for verdict in verdicts)
    if retries == run.agent.budget.retries or any(verdict.action == "block" for verdict in verdicts):
        after = f" after {retries} retries" if retries else ""
        return Ending("stopped", f"a hook refused the answer{after}: {reasons}")
    run.services.tell(f"That answer was not accepted: {reasons}")
    return None


def _check_budget(run: RunContext) -> None:
    if reason := run.budget.spent():
        raise RunStopped("stopped", reason)


def _check_pause(run: RunContext) -> None:
    if pending := run.approvals.pending:
        raise RunStopped("paused", f"{', '.join(request.tool for request in pending)} waits for approval")
