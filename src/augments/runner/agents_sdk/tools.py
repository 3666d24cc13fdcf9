"""Convert between openai-agents' function tools and ours."""

import json
from typing import Any, cast

import agents
from agents.tool_context import ToolContext

from augments.core.errors import SandboxLostError, ToolError
from augments.core.events import Item, text_of
from augments.core.tasks import active_timeout, maybe_await
from augments.core.tools import CapabilityResult, Effect, FatalError, Tool, ToolCall
from augments.runner.agents_sdk.output import check_arguments

_TIMED_OUT = "the tool's timeout has passed"
_PARTS = (agents.ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)


class GatedFunction(Tool[dict[str, Any]]):
    """Wraps an openai-agents function tool, keeping its approval rule, guardrails, timeout and error formatters."""

    def __init__(
        self,
        tool: agents.FunctionTool,
        effect: Effect,
        context: agents.RunContextWrapper[Any],
        agent: agents.Agent[Any],
        tracing: bool,
    ) -> None:
        self.name, self.description, self.effect = tool.name, tool.description, effect
        self.strict = tool.strict_json_schema
        self._tool, self._context, self._agent, self._tracing = tool, context, agent, tracing

    async def is_enabled(self) -> bool:
        enabled = self._tool.is_enabled
        return bool(await maybe_await(enabled(self._context, self._agent)) if callable(enabled) else enabled)

    def schema(self) -> dict[str, Any]:
        return self._tool.params_json_schema

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        check_arguments(self.name, self.schema(), arguments)
        return arguments

    async def screen(self, arguments: dict[str, Any], call: ToolCall) -> str | None:
        context = self._tool_context(call, [])
        for guardrail in self._tool.tool_input_guardrails or ():
            verdict = await guardrail.run(agents.ToolInputGuardrailData(context=context, agent=self._agent))
            _apply_verdict(verdict, agents.ToolInputGuardrailTripwireTriggered(guardrail, verdict))
        rule = self._tool.needs_approval
        needed = await maybe_await(rule(self._context, dict(arguments), call.id)) if callable(rule) else rule
        return f"{self.name} asks for approval" if needed else None

    async def run(self, arguments: dict[str, Any], call: ToolCall) -> Any:
        errors: list[Exception] = []
        context = self._tool_context(call, errors)
        try:
            async with active_timeout(self._tool.timeout_seconds, _TIMED_OUT):
                output = await self._tool.on_invoke_tool(context, context.tool_arguments)
        except TimeoutError as error:
            if str(error) != _TIMED_OUT:  # the tool raised it
                raise
            timeout = agents.ToolTimeoutError(self.name, self._tool.timeout_seconds or 0)
            if self._tool.timeout_behavior == "raise_exception":
                raise FatalError(timeout) from None
            if self._tool.timeout_error_function is None:
                raise ToolError(str(timeout)) from None
            raise ToolError(await maybe_await(self._tool.timeout_error_function(context, timeout))) from None
        if errors and isinstance(errors[0], SandboxLostError):
            raise errors[0]
        for guardrail in self._tool.tool_output_guardrails or ():
            seen = str(errors[0]) if errors else output
            verdict = await guardrail.run(
                agents.ToolOutputGuardrailData(context=context, agent=self._agent, output=seen)
            )
            _apply_verdict(verdict, agents.ToolOutputGuardrailTripwireTriggered(guardrail, verdict))
        if errors:
            raise errors[0]
        return _result(output)

    def _tool_context(self, call: ToolCall, errors: list[Exception]) -> ToolContext[Any]:
        def keep(failure: agents.ToolErrorFormatterArgs[Any]) -> None:
            """openai-agents swallows a tool's exception, and shows it only to a formatter."""
            if failure.error is not None and failure.call_id == call.id:
                errors.append(failure.error)

        config = agents.RunConfig(tracing_disabled=not self._tracing, tool_error_formatter=keep)
        shared = self._context
        return ToolContext(
            shared.context,
            shared.usage,
            self.name,
            call.id,
            json.dumps(call.arguments),
            agent=self._agent,
            run_config=config,
        )


def _apply_verdict(verdict: agents.ToolGuardrailFunctionOutput, tripwire: Exception) -> None:
    behavior = verdict.behavior
    if behavior["type"] == "raise_exception":
        raise FatalError(tripwire)
    if behavior["type"] == "reject_content":
        raise ToolError(behavior["message"])


def _result(output: Any) -> Any:
    outputs = output if isinstance(output, list | tuple) else [output]
    if not outputs or not all(isinstance(part, _PARTS) for part in outputs):
        return output
    parts = [part.model_dump(exclude_none=True) | {"type": f"input_{part.type}"} for part in outputs]
    attachments = tuple(part for part in parts if part["type"] != "input_text")
    return CapabilityResult(True, text_of({"content": parts}), attachments=attachments)


def describe(tool: Tool[Any]) -> agents.FunctionTool:
    """Describe a tool for a model request. The result cannot be invoked, because only the gate runs tools."""

    async def refuse(context: Any, arguments: str) -> None:
        raise ToolError(f"{tool.name} runs only through the gate")

    strict = isinstance(tool, GatedFunction) and tool.strict
    return agents.FunctionTool(tool.name, tool.description, tool.schema(), refuse, strict_json_schema=strict)


async def answer_from_results(
    agent: agents.Agent[Any],
    results: list[tuple[agents.FunctionTool, Item, str]],
    context: agents.RunContextWrapper[Any],
) -> agents.ToolsToFinalOutputResult:
    """Apply the agent's `tool_use_behavior` to each tool of a turn, with its call and its output."""
    behavior = agent.tool_use_behavior
    if callable(behavior) and results:
        given = []
        for tool, call, output in results:
            item = {"type": "function_call_output", "call_id": call["call_id"], "output": output}
            given.append(agents.FunctionToolResult(tool, output, agents.ToolCallOutputItem(agent, item, output)))
        outcome = cast(agents.ToolsToFinalOutputResult, await maybe_await(behavior(context, given)))
    else:
        names = behavior.get("stop_at_tool_names", []) if isinstance(behavior, dict) else []
        final = [output for tool, _, output in results if behavior == "stop_on_first_tool" or tool.name in names]
        outcome = agents.ToolsToFinalOutputResult(bool(final), next(iter(final), None))
    is_text = agent.output_type in (None, str)
    return agents.ToolsToFinalOutputResult(outcome.is_final_output, str(outcome.final_output)) if is_text else outcome
