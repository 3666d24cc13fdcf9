"""Create the same spans as openai-agents' Runner, nested in this order: task, agent, turn, tool call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import agents

from augments.core.tools import CapabilityResult

_AGENT_SPAN: ContextVar[agents.AgentSpanData] = ContextVar("agent_span")


class Tracer(ExitStack):
    """When it is not `enabled`, nothing inside it is traced, even under a trace of the caller's."""

    def __init__(self, name: str, run_id: str, context: agents.RunContextWrapper[Any], *, enabled: bool) -> None:
        super().__init__()
        if enabled or agents.get_current_trace() is None:
            self.enter_context(agents.trace(name, group_id=run_id, disabled=not enabled))
        self._task = self.enter_context(agents.task_span("Agent workflow", disabled=not enabled)).span_data
        self._usage, self._agent_scope = context.usage, self.enter_context(ExitStack())
        self._agent: agents.Agent[Any] | None = None

    @contextmanager
    def turn(self, agent: agents.Agent[Any], number: int) -> Iterator[None]:
        if agent is not self._agent:
            self._agent_scope.close()
            self._agent, span = agent, self._agent_scope.enter_context(agents.agent_span(agent.name))
            self._agent_scope.callback(_AGENT_SPAN.reset, _AGENT_SPAN.set(span.span_data))
        before = self._tokens()
        with agents.turn_span(number, agent.name) as turn:
            try:
                yield
            finally:
                now, usage = self._tokens(), self._usage
                turn.span_data.usage = {key: now[key] - before[key] for key in now}
                self._task.usage = now | {"requests": usage.requests, "total_tokens": usage.total_tokens}

    def _tokens(self) -> dict[str, int]:
        usage, details = self._usage, self._usage.input_tokens_details
        return {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cached_input_tokens": details.cached_tokens or 0,
            "cache_write_input_tokens": getattr(details, "cache_write_tokens", None) or 0,
        }


def note_request(
    tools: Sequence[agents.Tool],
    handoffs: Sequence[agents.Handoff[Any, Any]],
    schema: agents.AgentOutputSchemaBase | None,
) -> None:
    span = _AGENT_SPAN.get()
    span.tools, span.handoffs = [tool.name for tool in tools], [handoff.agent_name for handoff in handoffs]
    span.output_type = schema.name() if schema else "str"


def for_model(enabled: bool) -> agents.ModelTracing:
    if not enabled:
        return agents.ModelTracing.DISABLED
    return agents.ModelTracing.ENABLED if _may_hold_data() else agents.ModelTracing.ENABLED_WITHOUT_DATA


@contextmanager
def call_span(name: str, arguments: str) -> Iterator[Callable[[CapabilityResult], None]]:
    """Yields a function that takes the call's result."""

    def note(result: CapabilityResult) -> None:
        span.span_data.output = result.text if with_data else None
        if not result.success:
            span.set_error({"message": "Error running tool", "data": {"error": span.span_data.output}})

    with agents.function_span(name) as span:
        with_data = span.export() is not None and _may_hold_data()
        span.span_data.input = arguments if with_data else None
        yield note


def _may_hold_data() -> bool:
    """True if spans may include sensitive data. openai-agents reads this from an environment variable."""
    return agents.RunConfig().trace_include_sensitive_data
