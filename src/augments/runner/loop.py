"""The agent loop: ask the model, run its calls, and repeat until it gives an answer that the hooks accept."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import agents

from augments.core.errors import ContextError, ModelError
from augments.core.events import Item, ModelReplied, Notice, Status, TurnStarted, text_of
from augments.runner.active_agent import ActiveAgent
from augments.runner.agents_sdk.output import InvalidAnswer
from augments.runner.agents_sdk.replies import as_items
from augments.runner.agents_sdk.tracing import Tracer
from augments.runner.context import RunContext
from augments.runner.conversation import Conversation, calls_to_answer, uses_tools

_CORRECTIONS = 2
"""How often the model is asked again for an answer that fits the output type."""


class Ending(NamedTuple):
    status: Status
    reason: str | None = None
    output: Any = None


@dataclass
class RunStopped(Exception):
    """Ends the loop before there is an answer."""

    status: Status
    reason: str


async def run_loop(run: RunContext) -> Ending:
    hooks, context = run.capabilities.hooks, agents.RunContextWrapper(run.options.info)
    retries = corrections = 0
    await hooks.run_all("before", "run")
    try:
        with Tracer(run.agent.name, run.log.run_id, context, enabled=run.agent.tracing) as tracer:
            agent = await ActiveAgent.load(run, context)
            reply = _unfinished_reply(run.conversation)
            while True:
                with tracer.turn(agent.sdk, run.budget.turns + (not reply)):
                    if reply:
                        await agent.refresh()
                    else:
                        await _before_turn(run, agent)
                        reply = await _ask_model(run, agent)
                    await agent.run_calls(reply)
                    next_agent = await agent.take_handoff(reply)
                    try:
                        answer = None if next_agent else await agent.find_answer(reply)
                    except InvalidAnswer as invalid:
                        if (corrections := corrections + 1) > _CORRECTIONS:
                            raise ModelError(f"the model's answer does not fit the output type: {invalid}") from invalid
                        run.services.tell(invalid.advice)
                        answer = None
                if answer:
                    await agent.check_answer(answer.value)
                await _after_turn(run)
                if answer:
                    if ending := await _judge(run, answer.value, retries):
                        return ending
                    retries += 1
                agent, reply = next_agent or agent, []
    except RunStopped as stop:
        await hooks.run_all("after", "run")
        return Ending(stop.status, stop.reason)
    finally:
        await agents.dispose_resolved_computers(run_context=context)


def _unfinished_reply(conversation: Conversation) -> list[Item]:
    """After a resume: the last reply, if some of its calls have no result or it may be the answer."""
    may_be_answer = not (conversation.calls or conversation.queued)
    return conversation.reply if conversation.unanswered or may_be_answer else []


async def _before_turn(run: RunContext, agent: ActiveAgent) -> None:
    """Check the budget and the task, deliver the waiting messages, and run the hooks."""
    _check_pause(run)
    _check_budget(run)
    if not run.budget.turns:
        await agent.check_task()
    revision = run.conversation.revision
    run.services.deliver_messages()
    await agent.refresh()
    await _run_before_turn_hooks(run, agent)
    if run.conversation.revision != revision:  # the capabilities' state must match the history
        await run.checkpointer.save(files=False)
    _check_budget(run)


async def _run_before_turn_hooks(run: RunContext, agent: ActiveAgent) -> bool:
    """Return whether they changed the request."""
    hooks = run.capabilities.hooks
    before = hooks.revision, run.conversation.revision
    await hooks.run_all("before", "turn")
    run.services.deliver_messages()
    if changed := (hooks.revision, run.conversation.revision) != before:
        await agent.refresh()
    return changed


async def _ask_model(run: RunContext, agent: ActiveAgent) -> list[Item]:
    """Log the turn and its reply. The log and the history have secrets masked, and the returned reply does not."""
    client, services = await run.models.client(agent.model), run.services
    services.set_window(client.facts.window)
    run.log.emit(TurnStarted(turn=run.budget.start_turn(), agent=agent.name, window=services.window, **agent.news()))
    try:
        response = await agent.ask(client)
    except ContextError:  # the hooks get one chance to shorten the request
        services.overflowed = True
        services.set_window(client.facts.window)
        if not await _run_before_turn_hooks(run, agent):
            raise
        response = await agent.ask(client)
    finally:
        services.overflowed = False
    reply = as_items(response, run.conversation.call_ids, structured=agent.output_schema is not None)
    usage = run.models.charge(client, response, reply, lambda: services.request_tokens()[0])
    run.log.emit(ModelReplied(items=reply, usage=usage, total=run.budget.usage))
    await agent.hooks.on_llm_end(agent.context, agent.sdk, response)
    if not calls_to_answer(reply):
        if client.was_cut:
            raise RunStopped("stopped", "the model's reply was cut off at its limit; raise model_settings.max_tokens")
        if not (uses_tools(reply) or any(text_of(item).strip() for item in reply)):
            run.log.emit(Notice(text="the model's reply was empty"))
    return reply


async def _after_turn(run: RunContext) -> None:
    await run.capabilities.hooks.run_all("after", "turn")
    await run.checkpointer.save(files=run.gate.job_left_running)
    _check_pause(run)


async def _judge(run: RunContext, answer: Any, retries: int) -> Ending | None:
    """Show the answer to the hooks. None means that the model must try again."""
    verdicts = [verdict for verdict in await run.capabilities.hooks.run_all("after", "run", answer) if verdict]
    if not verdicts:
        return Ending("completed", output=answer)
    reasons = "; ".join(verdict.reason or "no reason was given" for verdict in verdicts)
    if retries == run.agent.budget.retries or any(verdict.action == "block" for verdict in verdicts):
        return Ending("stopped", f"a hook refused the answer{f' after {retries} retries' * bool(retries)}: {reasons}")
    run.services.tell(f"That answer was not accepted: {reasons}")
    return None


def _check_budget(run: RunContext) -> None:
    if reason := run.budget.spent():
        raise RunStopped("stopped", reason)


def _check_pause(run: RunContext) -> None:
    if pending := run.approvals.pending:
        raise RunStopped("paused", f"{', '.join(request.tool for request in pending)} waits for approval")
