"""Make the spans of one run."""

import asyncio
import json
import os
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

from augments.core import events
from augments.core.events import Event, Item, Usage
from augments.core.tasks import to_thread
from augments.core.text import encodable
from augments.core.tools import ApprovalPending, CapabilityResult
from augments.policy.redaction import Redactor
from augments.runner.conversation import call_name
from augments.runner.storage.log_state import LogState
from augments.runner.telemetry import attributes

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

    from augments.models.client import Client
    from augments.models.wires.base import Reply, Request
    from augments.runner.result import Ending

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_STATUS = "augments.status"


def current_tracer() -> "Tracer | None":
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else provider.get_tracer("augments")


def _takes_content(span: "Span") -> bool:
    setting = os.environ.get(_CAPTURE, "").strip().lower()
    return span.is_recording() and setting in ("true", "span_only", "span_and_event")


def _ignore(*_: object) -> None:
    pass


class Spans:
    """Creates the spans of one run. Each context manager yields a function that records the outcome."""

    def __init__(self, agent: str, redactor: Redactor, state: LogState, usage: Callable[[], Usage]) -> None:
        self._agent, self._redactor, self._state, self._usage = agent, redactor, state, usage
        self._span: Span | None = None
        """The run's span while the agent works, otherwise None."""
        self._steering = ExitStack()
        self._senders: list[Context | None] = [None] * len(state.conversation.queued)
        """For each queued message that still needs a span, its sender's context."""
        self._began: Event | None = None
        """The event that started the current work. It is cleared once that work has a span."""
        self._refusals: dict[str, str] = {}

    def _clean(self, value: Any) -> Any:
        """Mask secrets. Spans leave this machine, so guessed secrets are masked too, whatever the policy says."""
        return Redactor().value(self._redactor.value(value).value).value

    def _text(self, text: str) -> str:
        return encodable(self._clean(text))

    def _json(self, value: Any) -> str:
        return encodable(json.dumps(self._clean(value), ensure_ascii=False, default=str))

    def _start(self, tracer: "Tracer", operation: str, name: str, about: dict[str, Any], **options: Any) -> "Span":
        run_id = self._state.start and self._state.start.run_id
        about = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": run_id, **about}
        clean = {key: self._text(v) if isinstance(v, str) else v for key, v in about.items() if v is not None}
        return tracer.start_span(f"{operation} {self._text(name)}", attributes=clean, **options)

    @contextmanager
    def _current(self, span: "Span") -> Iterator[None]:
        """Make `span` current. Exceptions are recorded here, because OpenTelemetry would not redact them."""
        from opentelemetry.trace import StatusCode, use_span

        with use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            try:
                yield
            except ApprovalPending:
                span.set_attribute(_STATUS, "paused")
                raise
            except (asyncio.CancelledError, KeyboardInterrupt):
                span.set_attribute(_STATUS, "interrupted")
                raise
            except Exception as error:
                kind, message = type(error).__qualname__, self._text(str(error))
                stack = self._text("".join(traceback.format_exception(error)))
                details = {"exception.type": kind, "exception.message": message, "exception.stacktrace": stack}
                span.add_event("exception", details)
                span.set_attributes({"error.type": kind, _STATUS: "failed"})
                span.set_status(StatusCode.ERROR, message)
                raise

    @contextmanager
    def agent(self) -> Iterator[Callable[["Ending"], None]]:
        """A span for the work on a task or a message. A nested call in the same run creates no span."""
        if self._span or not (tracer := current_tracer()):
            yield _ignore
            return
        sender, queued = None, self._state.conversation.queued
        began, self._began = self._began, None
        if self._senders and not isinstance(began, events.RunStarted):
            sender, self._senders[0] = self._senders[0], None
        span = self._start(tracer, "invoke_agent", self._agent, {"gen_ai.agent.name": self._agent}, context=sender)

        def end(ending: "Ending") -> None:
            span.set_attribute(_STATUS, ending.status)
            if ending.reason:
                span.set_attribute("augments.reason", self._text(ending.reason))
            if ending.status == "completed" and _takes_content(span):
                part = {"type": "text", "content": CapabilityResult(True, self._clean(ending.output)).text}
                span.set_attribute("gen_ai.output.messages", self._json(attributes.output([part], "stop")))

        before, self._span = self._usage(), span
        with self._current(span), self._steering:
            try:
                if _takes_content(span) and (start := self._state.start):
                    given = [{"role": "user", "content": text} for text in queued]
                    items = given if self._state.turns else [*start.input, *given]
                    span.set_attribute("gen_ai.input.messages", self._json(attributes.messages(items)))
                yield end
            finally:
                self._span = None
                span.set_attributes(attributes.of_usage(self._usage(), before))

    @asynccontextmanager
    async def request(self, client: "Client", request: "Request") -> AsyncIterator[Callable[["Reply", Usage], None]]:
        """A span for one model request, including its retries."""
        if not (tracer := current_tracer()):
            yield _ignore
            return
        from opentelemetry.trace import SpanKind

        about = attributes.of_request(client, request)
        if self._span and request.cache_key:  # a turn's request, not one that a capability made
            self._span.set_attribute("gen_ai.provider.name", about["gen_ai.provider.name"])
        span = self._start(tracer, "chat", about["gen_ai.request.model"], about, kind=SpanKind.CLIENT)

        def end(reply: "Reply", usage: Usage) -> None:
            reason = attributes.finish_reason(reply)
            span.set_attributes({"gen_ai.response.finish_reasons": [reason], **attributes.of_usage(usage, Usage())})
            if _takes_content(span):
                parts = [part for item in reply.items for part in attributes.parts(item)]
                span.set_attribute("gen_ai.output.messages", self._json(attributes.output(parts, reason)))

        def add_input() -> None:
            span.set_attribute("gen_ai.input.messages", self._json(attributes.messages(request.items)))
            if text := request.instructions:
                span.set_attribute("gen_ai.system_instructions", self._json([{"type": "text", "content": text}]))

        with self._current(span):
            if _takes_content(span):
                await to_thread(add_input)
            yield end

    @contextmanager
    def tool(self, call: Item) -> Iterator[Callable[[CapabilityResult], None]]:
        """A span for one tool call, including the wait for earlier calls and for approval."""
        if not (tracer := current_tracer()):
            yield _ignore
            return
        from opentelemetry.trace import StatusCode

        name, id = self._text(call_name(call))[:100], call.get("call_id") or call.get("id", "")
        about = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": id, "gen_ai.tool.type": "function"}
        span = self._start(tracer, "execute_tool", name, about)

        def end(result: CapabilityResult) -> None:
            failure = "paused" if result.metadata.get("pending") else self._refusals.get(id, "failed")
            span.set_attribute(_STATUS, status := "completed" if result.success else failure)
            text = self._text(result.text) if _takes_content(span) else None
            if status == "failed":
                span.set_attribute("error.type", "tool_error")
                span.set_status(StatusCode.ERROR, text)
            elif result.success and text is not None:
                span.set_attribute("gen_ai.tool.call.result", text)

        with self._current(span):
            if _takes_content(span):
                span.set_attribute("gen_ai.tool.call.arguments", self._json(attributes.arguments(call)))
            yield end

    def follow(self, event: Event) -> None:
        """A listener of the run's log. It runs in the context of whoever caused the event."""
        if isinstance(event, events.RunResumed) or (isinstance(event, events.RunStarted) and event.input):
            self._began = event
        match event:
            case events.RunFinished() if self._began:
                self._end_early(event)
            case events.MessageQueued() if current_tracer():
                from opentelemetry.context import get_current

                self._senders.append(get_current())
            case events.MessageQueued() | events.RunResumed(message=str()):
                self._senders.append(None)
            case events.MessageAdded(from_user=True) if self._senders:
                self._steer(self._senders.pop(0), event.text)
            case events.Denied() if current_tracer():
                self._refusals[event.call_id] = "denied"
            case events.ApprovalDecided(approved=False) if current_tracer():
                self._refusals[event.call_id] = "refused"
            case events.ModelRetried() if current_tracer():
                from opentelemetry.trace import get_current_span

                get_current_span().add_event("retry", {"attempt": event.attempt, "error": self._text(event.error)})

    def _end_early(self, ending: events.RunFinished) -> None:
        """Record a span for chat work that ended before the loop began, for example when the sandbox did not open."""
        if not (self._began and (tracer := current_tracer())):
            return
        from opentelemetry.trace import StatusCode

        about, began = {"gen_ai.agent.name": self._agent, _STATUS: ending.status}, int(self._began.time * 1e9)
        span = self._start(tracer, "invoke_agent", self._agent, about, start_time=began)
        if ending.status == "failed":
            span.set_attribute("error.type", "_OTHER")
            span.set_status(StatusCode.ERROR, self._text(ending.reason or ""))
        span.end()

    def _steer(self, sender: "Context | None", text: str) -> None:
        """Create a span for a message sent while the agent works: a child of the sender's span, linked to the run's."""
        if sender is None or not (self._span and (tracer := current_tracer())):
            return
        from opentelemetry.trace import Link

        about, links = {"gen_ai.agent.name": self._agent, _STATUS: "joined"}, [Link(self._span.get_span_context())]
        span = self._start(tracer, "invoke_agent", self._agent, about, context=sender, links=links)
        self._steering.callback(span.end)
        if _takes_content(span):
            span.set_attribute(
                "gen_ai.input.messages", self._json(attributes.messages([{"role": "user", "content": text}]))
            )
