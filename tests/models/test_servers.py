"""Models over HTTP, against a server on loopback."""

import json
import os
import socket
import sys
from pathlib import Path

import agents
import pytest
from openai import AsyncOpenAI
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from support.agents import agent, logged
from support.servers import Reply, calling, failing

from augments import ConfigError, ModelError, Runner, SandboxAgent
from augments.models.recording import load_script

EXAMPLE = Path(__file__).parents[2] / "examples/sandbox/fix_bug/agent.yaml"
both_apis = pytest.mark.parametrize("api", ["chat", "responses"])


async def streamed(agent):
    stream = Runner.run_streamed(agent, "go")
    deltas = [event.text async for event in stream if event.type == "text_delta"]
    return stream.result, deltas


@both_apis
@pytest.mark.parametrize("stream", [False, True])
async def test_the_main_job(server, api, stream):
    scripted = SandboxAgent.from_file(EXAMPLE)
    turns = list(load_script(scripted.model)[0])

    def answer(request):
        turn = turns.pop(0)
        assert all(expected in json.dumps(request.items[-1]) for expected in turn.expect)
        return Reply(turn.say, [pair for call in turn.call for pair in call.items()])

    server.answer = answer
    result, deltas = await streamed(scripted.replace(model=server.model(api=api, stream=stream)))
    assert "+        return (ordered[middle - 1] + ordered[middle]) / 2\n" in result.changes.diff()
    assert "".join(deltas[-2 if stream else -1 :]) == result.final_output
    assert result.usage.input_tokens == sum(request.tokens for request in server.requests)
    assert {(request.path, bool(request.body.get("stream")), request.body["model"]) for request in server.requests} == {
        ("/v1/chat/completions" if api == "chat" else "/v1/responses", stream, "local/model")
    }
    for earlier, later in zip(server.requests, server.requests[1:], strict=False):  # as a prompt cache needs
        cached = [
            json.dumps([r.body.get("instructions"), r.body["tools"], r.items[: len(earlier.items)]])
            for r in (earlier, later)
        ]
        assert cached[0] == cached[1]


@both_apis
async def test_settings_reach_the_server(server, api):
    server.replies = [Reply("done")]
    settings = {"temperature": 0.2, "reasoning": {"effort": "low"}, "extra_headers": {"X-Team": "a"}}
    await Runner.run(agent(model=server.model(api=api), model_settings=settings), "go")
    body = server.requests[0].body
    effort = body["reasoning_effort"] if api == "chat" else body["reasoning"]["effort"]
    assert (body["temperature"], effort, server.requests[0].headers["x-team"]) == (0.2, "low", "a")


@both_apis
async def test_passing_failures_are_retried_and_half_a_call_is_never_run(server, api):
    half = Reply(calls=[("run_command", {"command": "touch half"})], drop=True)
    server.replies = [half, failing(429, "slow down"), failing(503, "busy"), Reply("done")]
    result, _ = await streamed(agent(model=server.model(api=api)))
    assert [(retry.attempt, retry.delay > 0) for retry in logged(result, "model_retried")] == [
        (1, True),
        (2, False),
        (3, False),
    ]
    assert (result.final_output, logged(result, "tool_started")) == ("done", [])


@pytest.mark.parametrize(
    ("reply", "requests", "message"),
    [
        (failing(500, "down"), 3, "failed after 3 attempts: HTTP 500: down"),
        (failing(400, "no such model"), 1, "HTTP 400: no such model"),
        (failing(429, "pay up", code="insufficient_quota"), 1, "HTTP 429: pay up"),
        (failing(401, "who?"), 1, "no key was sent"),
    ],
)
async def test_a_lasting_failure_ends_the_run_with_its_cause(server, reply, requests, message):
    server.answer = lambda request: reply
    with pytest.raises(ModelError, match=message):
        await Runner.run(agent(model=server.model(retries=2)), "go")
    assert len(server.requests) == requests


@both_apis
@pytest.mark.parametrize("kind", ["text/html", "text/event-stream"])
async def test_a_reply_that_is_not_json_is_named(server, api, kind):
    server.replies = [Reply(body="data: [DONE]", headers={"content-type": kind})]
    with pytest.raises(ModelError, match="failed: its reply is not the JSON that this API gives; check base_url"):
        await Runner.run(agent(model=server.model(api=api, stream=kind == "text/html")), "go")


async def test_a_404_from_a_bare_address_suggests_v1(server):
    server.replies = [failing(404, "Not Found")]
    with pytest.raises(ModelError, match=r"HTTP 404: Not Found \(most servers need /v1 at the end of base_url\)"):
        await Runner.run(agent(model=server.model(base_url=server.url.removesuffix("/v1"))), "go")


async def test_a_server_that_is_not_there_is_named():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"cannot reach m at {url}"):
            await Runner.run(agent(model={"name": "m", "base_url": url, "retries": 0}), "go")


async def test_a_key_goes_only_where_it_is_named_for(server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "openai-secret")
    monkeypatch.setenv("MINE", "my-secret\n")
    server.replies = [Reply("done"), failing(401, "my-secret is wrong")]
    await Runner.run(agent(model=server.model()), "go")
    with pytest.raises(ModelError, match=r"\[key\] is wrong"):
        await Runner.run(agent(model=server.model(api_key_env="MINE")), "go")
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer none", "Bearer my-secret"]
    assert "openai-secret" not in str([request.headers for request in server.requests])


async def test_a_missing_key_is_one_line_and_nothing_is_started(state):
    with pytest.raises(ConfigError, match=r"^openai/gpt-5\.5 needs an API key: set OPENAI_API_KEY$"):
        await Runner.run(agent(model="openai/gpt-5.5"), "go")
    assert os.listdir(state) == []


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("llama3", r"set OPENAI_API_KEY \(a name with no provider goes to OpenAI; else write anthropic/NAME"),
        ("opnai/gpt", r"'opnai' \(did you mean 'openai'\?\) needs an extra"),
        ("anthropic/claude", r'give its base_url\) needs an extra: .*pip install "augments\[any-llm\]"'),
    ],
)
async def test_a_name_that_may_be_a_slip_gets_advice(monkeypatch, name, error):
    monkeypatch.setitem(sys.modules, "any_llm", None)
    with pytest.raises(ConfigError, match=error):
        await Runner.run(agent(model=name), "go")


async def test_a_known_model_is_priced(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    server.replies = [Reply("done")]
    usage = (await Runner.run(agent(model="openai/gpt-4o"), "go")).usage
    assert usage.cost == pytest.approx((usage.input_tokens * 2.5 + usage.output_tokens * 10) / 1e6)
    assert (server.requests[0].path, server.requests[0].body["model"]) == ("/v1/responses", "gpt-4o")


async def test_any_model_of_openai_agents_serves(server):
    server.replies = [calling("run_command", command="echo $((6*7))"), Reply("done")]
    async with AsyncOpenAI(base_url=server.url, api_key="key") as client:
        await Runner.run(agent(model=agents.OpenAIChatCompletionsModel("mine", client)), "go")
    assert server.requests[1].items[-1]["content"] == "42\n[exit code 0]"


@both_apis
async def test_an_image_reaches_the_model(server, api):
    server.replies = [Reply(calls=[("view_image", {"path": "a.txt"}), ("read_file", {"path": "b"})]), Reply("done")]
    await Runner.run(agent(model=server.model(api=api), files={"a.txt": b"GIF89a!!!", "b": "b"}), "go")
    assert "data:image/gif;base64,R0lGODlhISEh" in server.requests[1].text


async def test_a_call_id_that_the_model_uses_twice_is_mended(server):
    server.numbers = iter([1, 1])
    server.replies = [calling("run_command", command="true")] * 2 + [Reply("done")]
    result = await Runner.run(agent(model=server.model()), "go")
    assert len({event.call_id for event in logged(result, "tool_finished")}) == 2


async def test_a_model_of_the_users_own_need_not_stream():
    class Plain(agents.Model):
        async def get_response(self, **_):
            text = ResponseOutputText(type="output_text", text="All at once.", annotations=[])
            said = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=[text])
            return agents.ModelResponse([said], agents.Usage(), None)

        def stream_response(self, **_):
            raise NotImplementedError

    result, deltas = await streamed(SandboxAgent(name="own", model=Plain()))
    assert (result.final_output, deltas) == ("All at once.", ["All at once."])
