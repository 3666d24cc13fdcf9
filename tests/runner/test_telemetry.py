"""Spans, as a collector on loopback receives them."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from support.agents import agent, call, say, shell
from support.processes import augments
from support.servers import Reply, calling, failing

from augments import Hook, ModelError, Runner, Verdict, WorkspaceError, capability, tool
from augments.runner.telemetry.export import exporting

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
TOKEN = "ghp_" + "a1B2" * 9


def plain(value):
    held = getattr(value, kind := value.WhichOneof("value"))
    return [plain(each) for each in held.values] if kind == "array_value" else held


def attributes(holder):
    return {pair.key: plain(pair.value) for pair in holder.attributes}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen = self.path, self.headers
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url, self.bodies, self.flush = f"http://127.0.0.1:{self.server_port}", [], lambda: None

    def spans(self, prefix=""):
        self.flush()
        found = [
            SimpleNamespace(raw=span, name=span.name, about=attributes(span), resource=attributes(group.resource))
            for body in self.bodies
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        return sorted((s for s in found if s.name.startswith(prefix)), key=lambda span: span.raw.start_time_unix_nano)

    def tree(self, parent=b""):
        children = [span for span in self.spans() if span.raw.parent_span_id == parent]
        return [{s.name: below} if (below := self.tree(s.raw.span_id)) else s.name for s in children]

    def outcomes(self, prefix):
        return [(s.about["augments.status"], s.raw.status.code == Status.STATUS_CODE_ERROR) for s in self.spans(prefix)]


@pytest.fixture
def collector():
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        yield collector
        collector.shutdown()


@pytest.fixture
def span(collector, monkeypatch):
    """Set the global provider, which the public call allows only once, and give a way to make the caller's spans."""
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{collector.url}/v1/traces")))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    collector.flush = provider.force_flush
    yield provider.get_tracer("caller").start_as_current_span
    provider.shutdown()


async def test_a_run_nests_under_the_caller_with_usage_and_no_content(collector, span, server):
    @tool
    def look_up(word: str) -> str:
        """Look it up."""
        with span("query"):
            return "private result"

    server.replies += [failing(503, "busy"), calling("look_up", word="private word"), calling("aide", task="private")]
    server.replies.append(Reply("private answer"))
    tools = [look_up, agent(shell("true"), say(), name="aide")]
    with span("request"):
        declared = agent(model=server.model(), model_settings={"temperature": 0.5}, tools=tools)
        result = await Runner.run(declared, "private task")
    aide = {"invoke_agent aide": ["chat the script", "execute_tool run_command", "chat the script"]}
    chat = "chat local/model"
    calls = [chat, {"execute_tool look_up": ["query"]}, chat, {"execute_tool aide": [aide]}, chat]
    assert collector.tree() == [{"request": [{"invoke_agent test": calls}]}]
    run, first = collector.spans("invoke_agent")[0], collector.spans("chat")[0]
    for name in ("input_tokens", "output_tokens"):
        counts = [each.about[f"gen_ai.usage.{name}"] for each in collector.spans("chat")]
        assert run.about[f"gen_ai.usage.{name}"] == sum(counts) == getattr(result.usage, name) > 0
    assert {key: value for key, value in first.about.items() if "usage" not in key} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": result.run_id,
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "local/model",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.finish_reasons": ["tool_call"],
        "server.address": "127.0.0.1",
        "server.port": server.server_port,
    }
    assert (first.raw.kind, [event.name for event in first.raw.events]) == (Span.SPAN_KIND_CLIENT, ["retry"])
    assert (run.about["gen_ai.provider.name"], run.about["augments.status"]) == ("openai", "completed")
    assert b"private" not in b"".join(collector.bodies)


async def test_content_is_redacted_and_has_the_names_of_the_conventions(collector, span, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    turns = shell(f"echo é {TOKEN}"), say(f"found {TOKEN}")
    await Runner.run(agent(*turns, instructions=f"Use {TOKEN}.", policy={"redact": False}), f"task {TOKEN}")
    run, _, called, last = (each.about for each in collector.spans())
    mask, id = "[REDACTED:provider_token]", called["gen_ai.tool.call.id"]
    arguments, output = json.loads(called["gen_ai.tool.call.arguments"]), called["gen_ai.tool.call.result"]
    assert (arguments, output.splitlines()[0]) == ({"command": f"echo é {mask}"}, f"é {mask}")
    assert json.loads(last["gen_ai.input.messages"]) == [
        *json.loads(run["gen_ai.input.messages"]),
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": id, "name": "run_command", "arguments": arguments}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": output}]},
    ]
    answer = [{"role": "assistant", "parts": [{"type": "text", "content": f"found {mask}"}], "finish_reason": "stop"}]
    assert json.loads(last["gen_ai.output.messages"]) == json.loads(run["gen_ai.output.messages"]) == answer
    assert f"Use {mask}." in json.loads(last["gen_ai.system_instructions"])[0]["content"]
    assert TOKEN.encode() not in b"".join(collector.bodies)
    known = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert {name for name in run | called | last if name.startswith("gen_ai.")} <= known


async def test_an_error_is_marked_and_redacted(collector, span, server):
    server.replies += [calling("read_file", path="absent"), failing(401, f"bad key {TOKEN}")]
    with pytest.raises(ModelError):
        await Runner.run(agent(model=server.model(), policy={"redact": False}), "go")
    run, _, called, failed = collector.spans()
    assert [each.about["error.type"] for each in (run, called, failed)] == ["ModelError", "tool_error", "ModelError"]
    assert [each.raw.status.code for each in (run, called, failed)] == [Status.STATUS_CODE_ERROR] * 3
    assert "bad key [REDACTED" in attributes(failed.raw.events[0])["exception.message"]
    assert [text for text in (TOKEN, "absent") if text.encode() in b"".join(collector.bodies)] == []


async def test_a_pause_a_refusal_a_denial_and_a_stop_are_no_errors(collector, span):
    guard = capability(
        "guard", hooks=[Hook("before", "tool", lambda m: Verdict("deny") if m.call.tool == "read_file" else None)]
    )
    turns = shell("true"), call("read_file", path="a"), say()
    declared = agent(*turns, policy={"ask": ["execute"]}, budget={"turns": 2}).use(guard)
    await Runner.resume((await Runner.run(declared, "go")).run_id, approve=False, agent=declared)
    assert collector.outcomes("invoke_agent") == [("paused", False), ("stopped", False)]
    assert collector.outcomes("execute_tool") == [("paused", False), ("refused", False), ("denied", False)]


async def test_each_message_of_a_chat_is_under_its_sender(collector, span):
    async def send(chat, text, until="run_finished"):
        with span(text):
            await chat.send(text)
        async for event in chat.events():
            if event.type == until:
                return

    waits = shell("until [ -e on ]; do sleep .01; done")
    async with Runner.chat(agent(waits, say(), shell("sleep 60"), say())) as chat:
        await send(chat, "first", "tool_started")
        await send(chat, "steer", "tool_started")
        await (await chat.session()).exec("touch on")
        await chat.wait()
        await send(chat, "slow", "tool_started")
        await send(chat, "instead", "tool_started")
        await chat.interrupt()
        await chat.wait()
    run, asked, called = "invoke_agent test", "chat the script", "execute_tool run_command"
    assert collector.tree() == [
        {"first": [{run: [asked, called, asked]}]},
        {"steer": [run]},
        {"slow": [{run: [asked, called]}]},
        {"instead": [{run: [asked]}]},
    ]
    assert [status for status, _ in collector.outcomes(run)] == ["completed", "joined", "interrupted", "completed"]
    assert collector.outcomes(called) == [("completed", False), ("interrupted", False)]
    first, joined, *_ = collector.spans(run)
    assert [link.span_id for link in joined.raw.links] == [first.raw.span_id]
    tokens = sum(each.about.get("gen_ai.usage.input_tokens", 0) for each in collector.spans(run))
    assert tokens == chat.usage.input_tokens


async def test_messages_sent_before_the_sandbox_is_open_keep_their_senders(collector, span):
    async with Runner.chat(agent(say())) as chat:
        for text in ("first", "second"):
            with span(text):
                await chat.send(text)
        await chat.wait()
    run = "invoke_agent test"
    assert collector.tree() == [{"first": [{run: ["chat the script"]}]}, {"second": [run]}]


async def test_a_chat_whose_sandbox_does_not_open_has_a_failed_span(collector, span):
    async with Runner.chat(agent(say(), workspace={"setup": ["false"]})) as chat:
        with span("sender"), pytest.raises(WorkspaceError):
            await chat.send("go")
            await chat.wait()
    assert (collector.tree(), collector.outcomes("invoke")) == ([{"sender": ["invoke_agent test"]}], [("failed", True)])


async def test_a_compaction_is_a_request_with_usage(collector, span, server):
    server.answer = lambda request: Reply("word " * (1500 if len(server.requests) < 5 else 3))
    async with Runner.chat(agent(model=server.model(context_window=100_000), capabilities=["compaction"])) as chat:
        for text in "abcd":
            await chat.send(text)
            await chat.wait()
        with span("compact"):
            assert await chat.compact()
    assert collector.tree()[-1] == {"compact": ["chat local/model"]}
    assert sum(each.about["gen_ai.usage.input_tokens"] for each in collector.spans("chat")) == chat.usage.input_tokens


async def test_a_cancelled_run_is_no_error(collector, span):
    async for event in Runner.run_streamed(agent(shell("sleep 60")), "go"):
        if event.type == "tool_started":
            cancelling = asyncio.create_task(Runner.cancel("last"))
    await cancelling
    assert collector.outcomes("invoke_agent") == [("cancelled", False)]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "work"), [("run", "private"), ("eval", "tasks.jsonl")])
def test_the_command_line_exports_under_traceparent_and_an_agent_file_has_no_say(collector, tmp_path, command, work):
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"task": "private", "check": "true"}))
    environment = {CAPTURE: "true", "OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/from-the-file"}
    agent(shell("true"), say(), workspace={"environment": environment}).to_file(tmp_path / "a.yaml")
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "team=a",
        "TRACEPARENT": f"00-{'ab' * 16}-{'cd' * 8}-01",
    }
    assert augments(command, tmp_path / "a.yaml", work, cwd=tmp_path, env=os.environ | variables).returncode == 0
    below = ["chat the script", "execute_tool run_command", "chat the script"]
    assert collector.tree(b"\xcd" * 8) == [{"invoke_agent test": below}]
    assert {(s.raw.trace_id, s.resource["service.name"]) for s in collector.spans()} == {(b"\xab" * 16, "augments")}
    assert (collector.seen[0], collector.seen[1]["team"]) == ("/v1/traces", "a")
    assert b"private" not in b"".join(collector.bodies)


@pytest.mark.parametrize(
    ("variable", "value", "warning"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "must be http/protobuf, not grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector", "must start with http://"),
        ("OTEL_SDK_DISABLED", "true", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
    ],
)
def test_settings_that_leave_the_export_off(collector, monkeypatch, caplog, variable, value, warning):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv(variable, value)
    with exporting("run"):
        assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_the_command_line_names_a_missing_extra_and_runs(collector, cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    agent(say()).to_file(tmp_path / "a.yaml")
    assert cli("run", tmp_path / "a.yaml", "go").returncode == 0
    assert 'pip install "augments[otel]"' in caplog.text


@pytest.mark.slow
def test_without_a_provider_opentelemetry_is_not_imported(tmp_path):
    agent(shell("true"), say()).to_file(tmp_path / "a.yaml")
    program = (
        "import sys; from augments import Runner, SandboxAgent;"
        "print(Runner.run_sync(SandboxAgent.from_file('a.yaml'), 'go').status, 'opentelemetry' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "completed False\n", done.stderr
