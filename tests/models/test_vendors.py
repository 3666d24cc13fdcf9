"""One suite, against a strict server for each wire API."""

import json
from contextlib import ExitStack
from itertools import pairwise

import agents
import pytest
from support import vendors
from support.agents import agent, logged
from support.vendors import Say

from augments import Effect, ModelError, Runner, Tool, tool
from augments.runner.storage.log import RunLog

KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
ALL = [getattr(vendors, name) for name in vendors.__all__ if name != "Say"]


SAME_FORMAT = (vendors.Azure, vendors.Bedrock, vendors.Vertex)


@pytest.fixture(params=[pytest.param(kind, marks=[pytest.mark.slow] * (kind in SAME_FORMAT)) for kind in ALL])
def vendor(request):
    with request.param() as server:
        yield server


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("augments.models.failures._MAX_DELAY", 0.01)


@tool(effect="read")
async def fetch(page: int, words: int = 5) -> str:
    return f"page-{page} " + "lorem " * words


def fetching(*pages, words=5, **more):
    return Say(calls=[("fetch", {"page": page, "words": words}) for page in pages], **more)


def reader(vendor, model=None, **settings):
    return agent(model=vendor.model(**model or {}), **{"capabilities": [], "tools": [fetch], **settings})


@pytest.mark.parametrize("stream", [True, False])
async def test_tools_parallel_calls_images_and_reasoning_across_a_resume(vendor, stream):
    thoughts = [f"First, {KEY} looks like a key.", "Second.", "Third."]
    vendor.replies = [
        Say("Looking.", [("write_file", {"path": "b", "content": "é"}), ("read_file", {"path": "b"})], thoughts[0]),
        Say(calls=[("view_image", {"path": "a"}), ("run_command", {"command": "true"})], thought=thoughts[1]),
        Say("done", thought=""),
        Say(calls=[("read_file", {"path": "b"})], thought=thoughts[2]),
        Say("again", thought=""),
    ]
    first = await Runner.run(agent(model=vendor.model(stream=stream), files={"a": b"GIF89a!!!"}), "go")
    second = await Runner.resume(first.run_id, "more")
    last = vendor.requests[-1]
    assert (first.final_output, second.final_output, vendor.refusals) == ("done", "again", [])
    assert (last.thoughts, last.images, last.results[1], len(last.results)) == (thoughts, 1, "é\n", 5)
    assert {request.streamed for request in vendor.requests} == {stream}
    assert all(later.blocks[: len(earlier.blocks)] == earlier.blocks for earlier, later in pairwise(vendor.requests))
    assert KEY not in RunLog.find(first.run_id).file.read_text()


@pytest.mark.slow
async def test_a_long_run_is_read_from_the_cache_and_counted_as_the_server_bills_it(vendor):
    vendor.replies = [fetching(*range(12 if page == 5 else 1), words=300 + page) for page in range(24)] + [Say("done")]
    usage = (
        await Runner.run(reader(vendor, {"context_window": 100_000}, instructions="Be thorough. " * 1500), "go")
    ).usage
    billed = [sum(getattr(seen, key) for seen in vendor.requests) for key in ("tokens", "read", "written", "output")]
    assert [usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.output_tokens] == billed
    if isinstance(vendor, vendors.Ollama):
        assert usage.cost == 0
    else:
        assert usage.cached_share > 0.9
        assert (usage.cost is None) == (type(vendor) is vendors.Chat)


def summarising(vendor, turns, summary=lambda: Say("Finished: some pages.")):
    pages = iter(range(turns))

    def answer(seen):
        if "notes from which" in " ".join([*seen.texts[-1:], json.dumps(seen.blocks[:2])]):
            summaries.append(seen)
            return summary()
        return Say("done") if (page := next(pages, None)) is None else fetching(page, words=500)

    vendor.answer, summaries = answer, []
    return summaries


@pytest.mark.slow
async def test_a_compaction_is_one_request_that_is_read_from_the_cache(vendor):
    summaries = summarising(vendor, 20)
    result = await Runner.run(reader(vendor, {"context_window": 12_000}, capabilities=["compaction"]), "go")
    compactions = [event for event in logged(result, "history_replaced") if event.reason.startswith("compacted")]
    assert (result.final_output, len(summaries), len(compactions)) == ("done", 1, 1)
    assert isinstance(vendor, vendors.Ollama) or summaries[0].read > 0.95 * summaries[0].tokens
    assert any("Finished: some pages." in text for text in vendor.requests[-1].texts)
    assert [text for text in vendor.refusals if "bound to a different conversation" not in text] == []
    assert vendor.requests[-1].thoughts


@pytest.mark.slow
async def test_an_overflow_compacts(vendor):
    summarising(vendor, 10)
    model = {"context_window": 100_000}
    vendor.window = 6000 if not isinstance(vendor, vendors.Ollama) else vendor.window
    answer = vendor.answer
    vendor.answer = lambda seen: Say(error=(400, vendor.too_long(seen.tokens))) if seen.tokens > 6000 else answer(seen)
    result = await Runner.run(reader(vendor, model, capabilities=["compaction"]), "go")
    assert (result.final_output, bool(logged(result, "history_replaced"))) == ("done", True)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_cut_reply_is_counted_and_never_run_or_taken_for_an_answer(vendor, stream):
    half = Say(calls=[("write_file", '{"path": "a", "content": "the first ha')], cut=True)
    vendor.replies = [half, Say("I will now", cut=True), Say(cut=True), Say("done")]
    stopped = await Runner.run(agent(model=vendor.model(stream=stream)), "go")
    assert (stopped.status, "cut off" in stopped.reason, logged(stopped, "tool_started")) == ("stopped", True, [])
    assert "Write less at once" in vendor.requests[1].texts[-1]
    assert stopped.usage.output_tokens == sum(request.output for request in vendor.requests)
    assert ((await Runner.resume(stopped.run_id)).final_output, vendor.refusals) == ("done", [])


async def test_an_empty_reply_and_a_call_as_text_are_asked_again(vendor):
    as_text = Say('<tool_call>\n{"name": "fetch", "arguments": {"page": 1}}\n</tool_call>')
    vendor.replies = [Say(), as_text, Say(calls=[("no such tool!", {})]), Say(thought=""), Say("real")]
    result = await Runner.run(reader(vendor), "go")
    assert (result.final_output, vendor.refusals) == ("real", [])


@pytest.mark.slow
async def test_a_dropped_a_stalled_and_a_refused_request_are_retried_and_shown(vendor, no_waiting):
    broken = [Say("half a reply", stream=kind) for kind in ("dropped", "stalled")]
    vendor.replies = [*broken, Say(error=(429, "slow down")), Say(error=(503, "busy")), Say("done")]
    result = await Runner.run(reader(vendor, {"idle_timeout": 1}), "go")
    errors = [event.error for event in logged(result, "model_retried")]
    assert (result.final_output, len(errors), errors[1]) == ("done", 4, "nothing came for 1 s")
    assert (errors[2].startswith("HTTP 429"), "slow down" in errors[2]) == (True, True)


async def test_an_endless_stream_meets_the_budget(vendor):
    vendor.replies = [Say("again and " * 100, stream="endless")]
    result = await Runner.run(reader(vendor, budget={"tokens": 5000}), "go")
    assert (result.status, result.reason) == ("stopped", "the budget of 5,000 tokens is spent")


async def test_the_servers_own_words_reach_the_user(vendor):
    vendor.replies = [Say(error=(400, "Your credit balance is too low."))]
    with pytest.raises(ModelError, match=r"HTTP 400.*Your credit balance is too low"):
        await Runner.run(reader(vendor), "go")


async def test_an_image_that_the_model_cannot_take_does_not_fail_every_later_turn(vendor):
    vendor.takes_images, vendor.replies = False, [Say(calls=[("view_image", {"path": "a"})]), fetching(1), Say("done")]
    result = await Runner.run(reader(vendor, capabilities=["filesystem"], files={"a": b"GIF89a!!!"}), "go")
    assert (result.final_output, len(vendor.refusals)) == ("done", 1)
    assert "does not support image input" in vendor.requests[-1].results[0]


class Nested(Tool):
    """As an MCP server may list it."""

    name, description, effect = "nested", "", Effect.READ
    point = {"type": "object", "properties": {"x": {"type": "integer"}, "next": {"$ref": "#/$defs/Point"}}}

    def schema(self):
        at = {"anyOf": [{"$ref": "#/$defs/Point"}, {"type": "null"}]}
        choices = [{"properties": {"at": at}}, {"properties": {"tags": {"type": "array", "maxItems": 5000}}}]
        return {"$schema": "x", "$defs": {"Point": self.point}, "anyOf": choices}

    async def run(self, arguments, call):
        return ""


async def test_schemas_fit_the_server_and_their_limits_still_hold(vendor):
    strict = agents.function_tool(lambda names: "", name_override="strict")
    vendor.replies = [Say(calls=[("read_file", {"path": "a" * 5000})]), Say("done")]
    await Runner.run(agent(model=vendor.model(), tools=[Nested(), strict]), "go")
    last = vendor.requests[-1]
    point = last.tools["nested"]["properties"]["at"]["anyOf"][0]["properties"]
    assert (vendor.refusals, point) == ([], {"x": {"type": "integer"}, "next": {"type": "object"}})
    assert ("maxLength" in json.dumps(last.tools), "at most 4096 characters" in last.results[0]) == (False, True)


@pytest.mark.slow
async def test_a_run_goes_on_from_each_provider_to_the_next():
    with ExitStack() as stack:
        servers, run = [stack.enter_context(kind()) for kind in [*ALL, ALL[0]]], None
        servers[-1].name = "claude-sonnet-5"
        for number, server in enumerate(servers):
            server.numbers = iter(range(number * 100, number * 100 + 100))
            server.replies = [fetching(number, thought=f"thought {number}"), Say("done")]
            run = await (
                Runner.resume(run.run_id, "more", agent=reader(server)) if run else Runner.run(reader(server), "go")
            )
            last = server.requests[-1]
            assert (len(last.results), last.thoughts) == (number + 1, [f"thought {number}"])
            assert [text for text in server.refusals if "must be passed back" not in text] == []
