"""The agent whose turn it is: the declared one, or the target of a handoff."""

import dataclasses
from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import Any, NamedTuple, cast

import agents
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from augments.agent.settings import OWN
from augments.core.errors import ConfigError
from augments.core.events import HistoryReplaced, Item, ToolFinished, ToolStarted, Usage, calls_in
from augments.core.tools import ApprovalPending, CapabilityResult, Effect
from augments.models.client import Client, to_settings
from augments.models.wires.base import Reply, Request
from augments.runner.agents_sdk import guardrails, handoffs, replies, tools, tracing, ungated
from augments.runner.agents_sdk.output import output_schema, parse_answer
from augments.runner.context import RunContext
from augments.runner.conversation import call_id, call_name, calls_to_answer, failed_result, uses_tools
from augments.runner.gate.gate import Pending
from augments.runner.gate.toolset import Toolset


class Answer(NamedTuple):
    value: Any


class ActiveAgent:
    """Wraps the agent as an openai-agents `Agent` (`sdk`), because guardrails and function tools expect that type."""

    def __init__(
        self, run: RunContext, context: agents.RunContextWrapper[Any], target: agents.Agent[Any] | None = None
    ) -> None:
        self._run, self.context, self._is_target = run, context, target is not None
        self.sdk = target or _as_sdk_agent(run)
        self.name, self.model, self.hooks = self.sdk.name, self.sdk.model, self.sdk.hooks or agents.AgentHooks()
        self.output_schema = output_schema(self.sdk.output_type)
        self._settings = _target_settings(run, target) if target else to_settings(run.agent.model_settings)
        self._started = False
        self._logged: dict[str, Any] = {}

    @classmethod
    async def load(cls, run: RunContext, context: agents.RunContextWrapper[Any]) -> "ActiveAgent":
        """Return the current agent, found by following the run's handoffs so far."""
        agent, conversation = cls(run, context), run.conversation
        for call, result in [*conversation.handoffs]:
            in_last_reply = conversation.results.get(result.call_id) is result
            if in_last_reply and conversation.unanswered:
                break  # `take_handoff` completes this handoff
            handoff, target = await handoffs.find(agent.sdk, call, result.metadata["handoff"], context)
            if in_last_reply:  # the run may have ended before the filter's result was logged
                await agent._filter_history(handoff, target)
            elif handoffs.has_filter(handoff) and "filter_logged" not in result.metadata:
                raise ConfigError(
                    f"cannot resume: an earlier version of augments stored this run without the history that the "
                    f"handoff's filter gave {target.name!r}; fork the run at the turn of that handoff, and resume that"
                )
            agent = cls(run, context, target)
        return agent

    async def refresh(self) -> None:
        """Get the instructions, tools and handoffs as they are now."""
        run, context, sdk = self._run, self.context, self.sdk
        if not self._started:
            self._started, context.turn_input = True, cast(Any, run.conversation.history)
            await self.hooks.on_start(self._hook_context(), sdk)
        if self._is_target:
            self._tools = Toolset(run.agent, run.options.info, context, sdk)
            await self._tools.add(await sdk.get_all_tools(context), sdk.name)
        else:
            self._tools = await run.toolset(context, sdk)
        self._handoffs = {handoff.tool_name: handoff for handoff in await handoffs.enabled(sdk, context)}
        for handoff in self._handoffs.values():
            self._tools.claim(handoff.tool_name, f"the handoff to {handoff.agent_name}")
        self._functions = {tool.name: tools.describe(tool) for tool in self._tools.offered()}
        self._ungated = [await ungated.ready(tool, context) for tool in self._tools.ungated]
        self._instructions = await sdk.get_system_prompt(context) or ""
        schemas = [(tool.name, tool.description, tool.params_json_schema) for tool in self._functions.values()]
        schemas += [(tool.name, getattr(tool, "description", ""), {}) for tool in self._ungated]
        schemas += [(h.tool_name, h.tool_description, h.input_json_schema) for h in self._handoffs.values()]
        self._schemas = schemas
        run.services.set_prompt(self._instructions, schemas)
        run.services.next_request = self._next_request

    def changed_fields(self, model: str) -> dict[str, Any]:
        """Return the `TurnStarted` fields (instructions, tools, model name) that changed since the last turn."""
        schemas = [dict(zip(("name", "description", "parameters"), tool, strict=True)) for tool in self._schemas]
        tools = {"tools": [tool["name"] for tool in schemas], "schemas": schemas}
        before, self._logged = self._logged, {"instructions": self._instructions, "model": model, **tools}
        return {key: value for key, value in self._logged.items() if value != before.get(key)}

    @property
    def tool_schemas(self) -> dict[str, Any]:
        """The argument schema of each offered function and handoff, by name."""
        functions = {name: tool.params_json_schema for name, tool in self._functions.items()}
        return functions | {name: handoff.input_json_schema for name, handoff in self._handoffs.items()}

    async def _next_request(self) -> tuple[Any, Request]:
        run, settings = self._run, self._settings
        if self.sdk.reset_tool_choice and self.name in run.conversation.tool_users:
            settings = dataclasses.replace(settings, tool_choice=None)
        return self.model, Request(
            self._instructions or None,
            run.conversation.history,
            settings,
            [*self._functions.values(), *self._ungated],
            self.output_schema,
            list(self._handoffs.values()),
            tracing.for_model(run.agent.tracing),
            await self.sdk.get_prompt(self.context),
            cache_key=run.log.run_id,
        )

    async def ask(self, client: Client, history: list[Item] | None = None) -> tuple[Reply, Usage]:
        """Send a request to the model. If `history` is given, it is sent instead of the conversation."""
        run, (_, request) = self._run, await self._next_request()
        request = request if history is None else dataclasses.replace(request, items=history)
        tracing.note_request(request.tools, request.handoffs, request.output_schema)
        if self.sdk.hooks:
            items: Any = deepcopy(request.items)  # only events may change the history
            await self.hooks.on_llm_start(self.context, self.sdk, request.instructions, items)
        live = run.options.listener is not None
        reply, usage = await run.models.ask(
            client, request, run.log.emit, lambda: run.services.request_tokens()[0], live=live
        )
        self.context.usage.add(replies.as_sdk_usage(usage))
        return reply, usage

    async def after_reply(self, items: list[Item], usage: Usage) -> None:
        if self.sdk.hooks:
            await self.hooks.on_llm_end(self.context, self.sdk, replies.as_response(items, usage))

    async def run_calls(self, reply: list[Item]) -> None:
        """Run the reply's calls that have no result yet, except handoffs. Ungated ones come last."""
        run = self._run
        calls = [call for call in calls_to_answer(reply) if call_id(call) not in run.conversation.results]
        gated = [call for call in calls_in(calls) if call["name"] not in self._handoffs]
        await run.gate.run(self._tools, gated, self._around_call)
        for call in calls:
            if call["type"] != "function_call" and not run.approvals.pending:
                await self._run_ungated(call)

    async def _around_call(self, call: Item, run_call: Callable[[], Awaitable[CapabilityResult]]) -> CapabilityResult:
        """Run a call inside a tracing span, between the agent's `on_tool_start` and `on_tool_end` hooks."""
        tool, shared = self._functions.get(call["name"]), self.context
        about = call["name"], call["call_id"], call["arguments"], ResponseFunctionToolCall.construct(**call)
        context = ToolContext(shared.context, shared.usage, *about, agent=self.sdk)
        with tracing.call_span(call["name"], call["arguments"]) as note_result:
            if tool:
                await self.hooks.on_tool_start(context, self.sdk, tool)
            result = await run_call()
            note_result(result)
            if tool and not isinstance(result, Pending):
                await self.hooks.on_tool_end(context, self.sdk, tool, result.text)
        return result

    async def _run_ungated(self, call: Item) -> None:
        log, id, name = self._run.log, call_id(call), call_name(call)

        async def on_start() -> None:
            log.emit(ToolStarted(call_id=id, tool=name, arguments=call, effect=Effect.EXTERNAL.value, resources=[]))
            await log.sync()

        try:
            with tracing.call_span(name, str(call)), self._run.spans.tool(call) as end:
                items = await ungated.run(
                    call, self._ungated, self.sdk, self.context, self._run.approvals.ask, on_start
                )
                end(CapabilityResult(True, ""))
        except ApprovalPending:
            return
        log.emit(ToolFinished(call_id=id, tool=name, success=True, output="", metadata={"output_items": items}))

    async def take_handoff(self, reply: list[Item]) -> "ActiveAgent | None":
        """The agent that takes over, if the reply has a handoff and the gate allows it."""
        run, results = self._run, self._run.conversation.results
        calls = [call for call in calls_in(reply) if call["name"] in self._handoffs]
        if not calls or {*map(call_id, run.conversation.unanswered)} - {*map(call_id, calls)}:
            return None
        call, handoff = calls[0], self._handoffs[calls[0]["name"]]
        for extra in calls[1:]:
            if extra["call_id"] not in results:
                run.log.emit(failed_result(extra, "Multiple handoffs detected, ignoring this one."))
        with agents.handoff_span(from_agent=self.name) as span:
            transfer, alone = handoffs.Transfer(handoff, self.context, call["arguments"]), Toolset(run.agent)
            await alone.add([transfer], OWN)
            await run.gate.run(alone, [] if call["call_id"] in results else [call])
            if not ((result := results.get(call["call_id"])) and result.success and "handoff" in result.metadata):
                return None
            name = span.span_data.to_agent = result.metadata["handoff"]
            target = transfer.target or (await handoffs.find(self.sdk, call, name, self.context))[1]
            await self.hooks.on_handoff(self.context, agent=target, source=self.sdk)
            await self._filter_history(handoff, target)
        return ActiveAgent(run, self.context, target)

    async def _filter_history(self, handoff: agents.Handoff[Any, Any], target: agents.Agent[Any]) -> None:
        if handoffs.has_filter(handoff):
            items = await handoffs.filter_history(handoff, self._run.conversation, self.sdk, target, self.context)
            reason = f"the handoff to {target.name} filtered the history"
            await self._run.log.emit_large(HistoryReplaced(reason=reason, items=items))

    async def find_answer(self, reply: list[Item]) -> Answer | None:
        """The final answer, if the reply is one or a tool's result counts as one. May raise `InvalidAnswer`."""
        conversation = self._run.conversation
        if conversation.calls and not conversation.unanswered:
            calls = [call for call in calls_in(reply) if call["name"] in self._functions]
            results = [(self._functions[c["name"]], c, conversation.results[c["call_id"]].output) for c in calls]
            outcome = await tools.answer_from_results(self.sdk, results, self.context)
            answer = Answer(outcome.final_output) if outcome.is_final_output else None
        elif conversation.calls or (uses_tools(reply) and not any(item["type"] == "message" for item in reply)):
            answer = None
        else:
            answer = Answer(parse_answer(reply, self.output_schema))
        if answer:
            await self.hooks.on_end(self._hook_context(), self.sdk, answer.value)
        return answer

    async def check_task(self) -> None:
        await guardrails.check_input(self.sdk, self._run.conversation.history, self.context)

    async def check_answer(self, answer: Any) -> None:
        await guardrails.check_output(self.sdk, answer, self.context)

    def _hook_context(self) -> agents.AgentHookContext[Any]:
        return agents.AgentHookContext(self.context.context, self.context.usage, turn_input=self.context.turn_input)


def _as_sdk_agent(run: RunContext) -> agents.Agent[Any]:
    declared = run.agent
    return agents.Agent(
        name=declared.name,
        instructions=lambda context, agent: run.prompt.text(),
        handoffs=list(declared.handoffs),
        input_guardrails=list(declared.input_guardrails),
        output_guardrails=list(declared.output_guardrails),
        output_type=output_schema(declared.output_type),
    )


def _target_settings(run: RunContext, target: agents.Agent[Any]) -> agents.ModelSettings:
    """Return a handoff target's model settings.

    A target with no model uses the run's model and inherits its settings. openai-agents' default settings are then
    ignored, because they are meant for its own default model.
    """
    if target.model is not None:
        return target.model_settings
    is_default = target.model_settings == agents.Agent(name=target.name).model_settings
    inherited = to_settings(run.agent.model_settings.replace(tool_choice=None))
    return inherited.resolve(None if is_default else target.model_settings)
