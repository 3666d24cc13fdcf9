"""Run an agent's input and output guardrails. A triggered guardrail raises openai-agents' own exception."""

from collections.abc import Awaitable, Sequence
from typing import Any

import agents


async def check_input(agent: agents.Agent[Any], given: Any, context: agents.RunContextWrapper[Any]) -> None:
    for guardrail in agent.input_guardrails:
        if tripped := await _tripped(guardrail.get_name(), guardrail.run(agent, given, context)):
            raise agents.InputGuardrailTripwireTriggered(tripped)


async def check_message(name: str, guardrails: Sequence[Any], message: str, info: Any) -> None:
    await check_input(agents.Agent(name, input_guardrails=list(guardrails)), message, agents.RunContextWrapper(info))


async def check_output(agent: agents.Agent[Any], answer: Any, context: agents.RunContextWrapper[Any]) -> None:
    for guardrail in agent.output_guardrails:
        if tripped := await _tripped(guardrail.get_name(), guardrail.run(context, agent, answer)):
            raise agents.OutputGuardrailTripwireTriggered(tripped)


async def _tripped(name: str, running: Awaitable[Any]) -> Any:
    with agents.guardrail_span(name, disabled=agents.get_current_trace() is None) as span:
        result = await running
        span.span_data.triggered = result.output.tripwire_triggered
    if result.output.tripwire_triggered and (enclosing := agents.get_current_span()):
        enclosing.set_error({"message": "Guardrail tripwire triggered", "data": {"guardrail": name}})
    return result if result.output.tripwire_triggered else None
