"""OpenTelemetry spans for runs, model requests and tool calls, by the GenAI conventions.

They go to the global tracer provider. Whoever set one has imported OpenTelemetry, so without one it is never imported.
"""

import asyncio
import json
import logging
import os
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from augments.core import events
from augments.core.errors import ConfigError, needing_extra
from augments.core.events import Event, Item, Usage, text_of
from augments.core.tasks import to_thread
from augments.core.text import encodable
from augments.core.tools import ApprovalPending, CapabilityResult
from augments.policy.redaction import Redactor
from augments.runner.conversation import call_name
from augments.runner.storage.saved_run import SavedRun

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

    from augments.models.client import Client
    from augments.models.wires.base import Reply, Request
    from augments.runner.result import Ending

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_STATUS = "augments.status"
_COMMANDS = ("run", "chat", "resume", "batch", "mcp", "acp")
_SETTINGS = ("temperature", "top_p", "max_tokens", "frequency_penalty", "presence_penalty")
_FINISH_REASONS = {"cut": "length", "filtered": "content_filter", "malformed_call": "error"}
_PROVIDERS = {
    "azureopenai": "azure.ai.openai",
    "azureanthropic": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertexai": "gcp.vertex_ai",
    "vertexaianthropic": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
"""Those that the conventions name differently."""


def _tracer() -> "Tracer | None":
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else provider.get_tracer("augments")


def _takes_content(span: "Span") -> bool:
    return span.is_recording() and os.environ.get(_CAPTURE, "").strip().lower() in (
        "true",
        "span_only",
        "span_and_event",
    )


def _ignore(*_: object) -> None:
    pass


class Spans:
    """Those of one run. Each context manager yields a function that takes the outcome."""

    def __init__(self, agent: str, redactor: Redactor, saved: SavedRun, usage: Callable[[], Usage]) -> None:
        self._agent, self._redactor, self._saved, self._usage = agent, redactor, saved, usage
        self._span: Span | None = None
        """The run's, while the agent works."""
        self._steering = ExitStack()
        self._senders: list[Context | None] = [None] * len(saved.conversation.queued)
        """For each queued message that still needs a span, its sender's context."""
        self._began: Event | None = None
        """The event with which the work began, until that work has a span."""
        self._refusals: dict[str, str] = {}

    def _clean(self, value: Any) -> Any:
        """Secrets are guessed at even if the agent's policy does not, since spans leave this machine."""
        return Redactor().value(self._redactor.value(value).value).value

    def _text(self, text: str) -> str:
        return encodable(self._clean(text))

    def _json(self, value: Any) -> str:
        return encodable(json.dumps(self._clean(value), ensure_ascii=False, default=str))

    def _start(self, tracer: "Tracer", operation: str, name: str, about: dict[str, Any], **options: Any) -> "Span":
        run_id = self._saved.start and self._saved.start.run_id
        about = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": run_id, **about}
        attributes = {key: self._text(v) if isinstance(v, str) else v for key, v in about.items() if v is not None}
        return tracer.start_span(f"{operation} {self._text(name)}", attributes=attributes, **options)

    @contextmanager
    def _current(self, span: "Span") -> Iterator[None]:
        """OpenTelemetry would record an exception without redaction."""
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
        """The work on a task or a message. Inside another such block of this run, it does nothing."""
        if self._span or not (tracer := _tracer()):
            yield _ignore
            return
        sender, queued = None, self._saved.conversation.queued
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
                span.set_attribute("gen_ai.output.messages", self._json(_output([part], "stop")))

        before, self._span = self._usage(), span
        with self._current(span), self._steering:
            try:
                if _takes_content(span) and (start := self._saved.start):
                    given = [{"role": "user", "content": text} for text in queued]
                    items = given if self._saved.turns else [*start.input, *given]
                    span.set_attribute("gen_ai.input.messages", self._json(_messages(items)))
                yield end
            finally:
                self._span = None
                span.set_attributes(_usage(self._usage(), before))

    @asynccontextmanager
    async def request(self, client: "Client", request: "Request") -> AsyncIterator[Callable[["Reply", Usage], None]]:
        """It covers the request's retries too."""
        if not (tracer := _tracer()):
            yield _ignore
            return
        from opentelemetry.trace import SpanKind

        about = _about(client, request)
        if self._span and request.cache_key:  # a turn's request, as opposed to a capability's own
            self._span.set_attribute("gen_ai.provider.name", about["gen_ai.provider.name"])
        span = self._start(tracer, "chat", about["gen_ai.request.model"], about, kind=SpanKind.CLIENT)

        def end(reply: "Reply", usage: Usage) -> None:
            reason = _FINISH_REASONS.get(reply.ending) or ("tool_call" if events.calls_in(reply.items) else "stop")
            span.set_attributes({"gen_ai.response.finish_reasons": [reason], **_usage(usage, Usage())})
            if _takes_content(span):
                parts = [part for item in reply.items for part in _parts(item)]
                span.set_attribute("gen_ai.output.messages", self._json(_output(parts, reason)))

        def add_input() -> None:
            span.set_attribute("gen_ai.input.messages", self._json(_messages(request.items)))
            if text := request.instructions:
                span.set_attribute("gen_ai.system_instructions", self._json([{"type": "text", "content": text}]))

        with self._current(span):
            if _takes_content(span):
                await to_thread(add_input)
            yield end

    @contextmanager
    def tool(self, call: Item) -> Iterator[Callable[[CapabilityResult], None]]:
        """It covers the wait for earlier calls and for an approval too."""
        if not (tracer := _tracer()):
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
                span.set_attribute("gen_ai.tool.call.arguments", self._json(_arguments(call)))
            yield end

    def follow(self, event: Event) -> None:
        """A listener of the run's log. It runs in the context of whoever caused the event."""
        if isinstance(event, events.RunResumed) or (isinstance(event, events.RunStarted) and event.input):
            self._began = event
        match event:
            case events.RunFinished() if self._began:
                self._end_early(event)
            case events.MessageQueued() if _tracer():
                from opentelemetry.context import get_current

                self._senders.append(get_current())
            case events.MessageQueued() | events.RunResumed(message=str()):
                self._senders.append(None)
            case events.MessageAdded(from_user=True) if self._senders:
                self._steer(self._senders.pop(0), event.text)
            case events.Denied() if _tracer():
                self._refusals[event.call_id] = "denied"
            case events.ApprovalDecided(approved=False) if _tracer():
                self._refusals[event.call_id] = "refused"
            case events.ModelRetried() if _tracer():
                from opentelemetry.trace import get_current_span

                get_current_span().add_event("retry", {"attempt": event.attempt, "error": self._text(event.error)})

    def _end_early(self, ending: events.RunFinished) -> None:
        """A chat's work can end before its loop begins, as when the sandbox does not open."""
        if not (self._began and (tracer := _tracer())):
            return
        from opentelemetry.trace import StatusCode

        about, began = {"gen_ai.agent.name": self._agent, _STATUS: ending.status}, int(self._began.time * 1e9)
        span = self._start(tracer, "invoke_agent", self._agent, about, start_time=began)
        if ending.status == "failed":
            span.set_attribute("error.type", "_OTHER")
            span.set_status(StatusCode.ERROR, self._text(ending.reason or ""))
        span.end()

    def _steer(self, sender: "Context | None", text: str) -> None:
        """A message that joins work in progress gets a span under its sender's, with a link to that work."""
        if sender is None or not (self._span and (tracer := _tracer())):
            return
        from opentelemetry.trace import Link

        about, links = {"gen_ai.agent.name": self._agent, _STATUS: "joined"}, [Link(self._span.get_span_context())]
        span = self._start(tracer, "invoke_agent", self._agent, about, context=sender, links=links)
        self._steering.callback(span.end)
        if _takes_content(span):
            span.set_attribute("gen_ai.input.messages", self._json(_messages([{"role": "user", "content": text}])))


def _about(client: "Client", request: "Request") -> dict[str, Any]:
    endpoint = client._endpoint
    provider, url = endpoint.provider if endpoint else "custom", urlsplit((endpoint and endpoint.base_url) or "")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": endpoint.model if endpoint else client.spec.name,
        "gen_ai.output.type": "json" if request.json_schema else None,
        "server.address": url.hostname,
        "server.port": url.port or {"http": 80, "https": 443}.get(url.scheme),
        **{f"gen_ai.request.{name}": getattr(request.settings, name) for name in _SETTINGS},
    }


def _usage(now: Usage, before: Usage) -> dict[str, int | float]:
    tokens: dict[str, int | float] = {
        "gen_ai.usage.input_tokens": now.input_tokens - before.input_tokens,
        "gen_ai.usage.output_tokens": now.output_tokens - before.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": now.cached_tokens - before.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": now.cache_write_tokens - before.cache_write_tokens,
    }
    return tokens if now.cost is None else tokens | {"augments.usage.cost": now.cost - (before.cost or 0)}


def _arguments(call: Item) -> Any:
    """They are parsed first, so that redaction sees each name and no JSON escape."""
    given: Any = call.get("arguments", call.get("input", call.get("action")))
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(given)
    return given


def _parts(item: Item) -> list[Item]:
    """Images, files and encrypted reasoning are left out."""
    kind, id = item.get("type", "message"), item.get("call_id") or item.get("id")
    if kind.endswith("_call"):
        return [{"type": "tool_call", "id": id, "name": item.get("name") or kind, "arguments": _arguments(item)}]
    if kind.endswith("_output"):
        return [{"type": "tool_call_response", "id": id, "response": text_of(item)}]
    text = text_of(item) or text_of({"content": item.get("summary")})
    return [{"type": "reasoning" if kind == "reasoning" else "text", "content": text}] if text else []


def _messages(items: Iterable[Item]) -> list[Item]:
    """The items of one reply become one message."""
    messages: list[Item] = []
    for item in items:
        role = item.get("role") or ("tool" if item.get("type", "").endswith("_output") else "assistant")
        if not (messages and role == messages[-1]["role"] == "assistant"):
            messages.append({"role": role, "parts": []})
        messages[-1]["parts"] += _parts(item)
    return messages


def _output(parts: list[Item], reason: str) -> list[Item]:
    return [{"role": "assistant", "parts": parts, "finish_reason": reason}]


def exporting(command: str | None) -> AbstractContextManager[object]:
    """For the command line: export to the endpoint that the environment names, and flush on exit.

    A problem is only a warning, since the variables may be meant for other programs.
    """
    is_off = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    is_off |= "otlp" not in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
    if command in _COMMANDS and _otlp_setting("ENDPOINT") and not is_off:
        try:
            return _export()
        except (ConfigError, ValueError) as error:
            logging.getLogger("augments").warning(f"no spans are exported: {error}")
    return nullcontext()


def _otlp_setting(name: str) -> str:
    return (
        os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    ).strip()


def _export() -> ExitStack:
    with needing_extra("otel", "OpenTelemetry"):
        from opentelemetry import context, trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    stack = ExitStack()
    if not _tracer():  # a launcher such as opentelemetry-instrument has set its own
        if (protocol := _otlp_setting("PROTOCOL")) not in ("", "http/protobuf"):
            raise ConfigError(f"the OTLP protocol must be http/protobuf, not {protocol}")
        if urlsplit(_otlp_setting("ENDPOINT")).scheme not in ("http", "https"):
            raise ConfigError("the OTLP endpoint must start with http:// or https://")
        resource = Resource.create({"service.name": "augments"}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
        stack.callback(provider.shutdown)
    carrier = {name.lower(): os.environ[name] for name in ("TRACEPARENT", "TRACESTATE") if name in os.environ}
    stack.callback(context.detach, context.attach(TraceContextTextMapPropagator().extract(carrier)))
    return stack
