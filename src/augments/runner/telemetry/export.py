"""Set up the export of spans for the command line."""

import logging
import os
from contextlib import AbstractContextManager, ExitStack, nullcontext
from urllib.parse import urlsplit

from augments.core.errors import ConfigError, needing_extra
from augments.runner.telemetry.spans import current_tracer

_COMMANDS = ("run", "chat", "resume", "batch", "eval", "mcp", "acp")


def exporting(command: str | None) -> AbstractContextManager[object]:
    """Export to the endpoint that the environment names, and flush on exit.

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
    if not current_tracer():  # a launcher such as opentelemetry-instrument has set its own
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
