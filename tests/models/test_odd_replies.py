"""Replies that cannot be used as they are, and servers that differ from their vendor's."""

import json

import pytest
from support import vendors
from support.agents import agent, call, logged, say, shell
from support.servers import Reply, calling, failing
from support.vendors import Say
from support.vendors.base import require

from augments import ModelError, Runner, tool
from augments.models.failures import UpstreamError, diagnose
from augments.runner.odd_replies import find_problem, repair
from augments.runner.storage.log import RunLog

TOOLS = {"edit": {"properties": {"paths": {"type": "array"}, "text": {"type": "string"}}}}


def said(text):
    return [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ('```json\n{"text": "a"}\n```', {"text": "a"}),
        (json.dumps('{"text": "a"}'), {"text": "a"}),
        ('{"text": "a"}{"text": "a"}', {"text": "a"}),
        ('{"text": "a,}\nb", "paths": ["x",],}', {"text": "a,}\nb", "paths": ["x"]}),
        ('{"text": "[1]", "paths": "[\\"x\\"]"}', {"text": "[1]", "paths": ["x"]}),
        ("", {}),
        ("null", {}),
        ('{"text": "it ends he', None),
        ('{"text": "a"', None),
        ('{"text": "a"}{"text": "b"}', None),
        ("{'text': 'a'}", None),
    ],
)
def test_arguments_are_repaired_only_where_their_meaning_is_certain(given, expected):
    item = {"type": "function_call", "call_id": "a", "name": "functions.edit<|channel|>commentary", "arguments": given}
    repair([item], (), TOOLS, structured=False)
    assert (item["name"], item["arguments"] if expected is None else json.loads(item["arguments"])) == (
        "edit",
        given if expected is None else expected,
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('I will.\n<tool_call>{"name": "edit"}</tool_call>', "call_as_text"),
        ("<function=edit>\n<parameter=text>a</parameter>", "call_as_text"),
        ('[TOOL_CALLS][{"name": "edit"}]', "call_as_text"),
        ('```json\n{"name": "edit", "arguments": {}}\n```', "call_as_text"),
        ('It looks like this:\n```\n<tool_call>{"name": "edit"}</tool_call>\n```\nThat is all.', None),
        ("Qwen wraps calls in `<tool_call>` tags.", None),
        ('{"name": "Ada", "arguments": 3}', None),
        (" \n", "empty"),
        ("<think>I should call edit.</think>\n", "empty"),
        ("<think>Not <tool_call>{...}.</think>Done.", None),
    ],
)
def test_a_call_as_text_is_told_from_one_that_is_explained(text, problem):
    assert find_problem(said(text), "stop", TOOLS, structured=False) == problem


async def test_calls_as_text_stop_the_run_with_a_hint_about_the_parser():
    result = await Runner.run(agent(*[say('<tool_call>{"name": "read_file"}')] * 3), "go")
    assert (result.status, "tool-call parser" in result.reason) == ("stopped", True)


async def test_a_cut_call_is_not_run_after_a_crash_either(server):
    server.replies = [
        Reply(calls=[("run_command", {"command": "touch a"})], finish="length"),
        Reply("ok"),
        Reply("done"),
    ]
    log = RunLog.find((await Runner.run(agent(model=server.model()), "go")).run_id)
    text = log.file.read_text()
    log.file.write_text(text[: text.index('{"type":"tool_finished"')])
    assert ((await Runner.resume(log.run_id)).final_output, logged(log, "tool_started")) == ("done", [])


async def test_a_filtered_reply_stops_the_run(server):
    server.replies = [Reply("Here is h", finish="content_filter")]
    result = await Runner.run(agent(model=server.model()), "go")
    assert (result.status, result.reason) == ("stopped", "the provider's content filter stopped the reply")


@pytest.mark.parametrize("repeated", [calling("edit_file", path="a", old="x", new="y"), calling("read_file", path="b")])
async def test_a_repeated_call_is_told_and_then_stopped(server, repeated):
    server.answer = lambda request: repeated
    result = await Runner.run(agent(model=server.model(), files={"b": "b"}), "go")
    assert (result.status, result.reason) == (
        "stopped",
        "the model made the same call 6 times in a row, with the same result",
    )
    assert ["Try something else" in request.text for request in server.requests] == [False] * 3 + [True] * 3
    server.answer = lambda request: Reply("done")
    assert (await Runner.resume(result.run_id)).final_output == "done"


async def test_polling_a_job_is_left_alone(server):
    poll = calling("run_command", command="wait %1", timeout=0.01)
    server.replies = [calling("run_command", command="sleep 60", background=True), *[poll] * 8, Reply("done")]
    result = await Runner.run(agent(model=server.model()), "go")
    assert (result.final_output, logged(result, "message_added")) == ("done", [])


async def test_polling_with_a_tool_of_the_users_is_left_alone(server):
    @tool(effect="read")
    async def status() -> str:
        return '{"state": "IN_PROGRESS"}'

    server.replies = [*[calling("status")] * 8, Reply("done")]
    result = await Runner.run(agent(model=server.model(), tools=[status]), "go")
    assert (result.final_output, logged(result, "message_added")) == ("done", [])


async def test_a_script_may_repeat_what_works_and_the_limit_can_be_lifted():
    assert (await Runner.run(agent(*[shell("true")] * 7, say()), "go")).status == "completed"
    failing_turns = [*[call("read_file", path="a")] * 7, say()]
    assert (await Runner.run(agent(*failing_turns), "go")).status == "stopped"
    assert (await Runner.run(agent(*failing_turns, budget={"repeats": None}), "go")).status == "completed"


async def test_a_result_that_a_content_filter_refuses_leaves_the_history(server):
    @tool(effect="read")
    async def news() -> str:
        return "forbidden words"

    refusal = failing(400, "The prompt triggered the content management policy.")
    server.replies = [calling("news"), calling("run_command", command="true"), Reply("done")]
    server.answer = lambda request: refusal if "forbidden" in request.text else server.replies.pop(0)
    result = await Runner.run(agent(model=server.model(), tools=[news]), "go")
    assert (result.final_output, sum("forbidden" in request.text for request in server.requests)) == ("done", 1)


@pytest.mark.parametrize("stream", [True, False])
async def test_the_timeout_setting_gives_a_retry(stream, monkeypatch):
    def answer(seen):
        if len(server.requests) == 1:
            server.closing.wait(60)
        return Say("done")

    monkeypatch.setattr("augments.models.failures._MAX_DELAY", 0.01)
    with vendors.Chat() as server:
        server.answer = answer
        result = await Runner.run(agent(model=server.model(stream=stream), model_settings={"timeout": 1}), "go")
    assert (result.final_output, logged(result, "model_retried")[0].error) == (
        "done",
        "the request timed out after 1 s",
    )


@pytest.mark.parametrize("body", [{"code": 429}, {"code": 529}, {"message": "Overloaded"}])
def test_the_default_retries_outlast_a_per_minute_quota(body):
    failure = diagnose(UpstreamError(body))
    assert failure.transient and sum(map(failure.delay, range(1, 6))) > 60


@pytest.mark.parametrize(
    ("status", "text", "window"),
    [
        (400, "This model's maximum prompt length is 131072 but the request contains 200000 tokens.", 131_072),
        (400, "Invalid request: Your request exceeded model token limit: 262144", 262_144),
        (400, "The model is loaded with context length of only 4096 tokens, which is not enough.", 4096),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.", 8193),
        (413, "Request exceeds the maximum allowed number of bytes.", None),
    ],
)
def test_each_providers_words_for_an_overflow(status, text, window):
    failure = diagnose(UpstreamError({"code": status, "message": text}))
    assert (failure.overflow, failure.window) == (True, window)


@pytest.mark.parametrize(
    ("complaint", "key"),
    [("Unrecognized request argument: stream_options", "stream_options"), ("Streaming is not supported.", "stream")],
)
async def test_a_default_that_a_server_refuses_is_not_sent_again(server, complaint, key):
    server.replies = [calling("run_command", command="true"), Reply("done")]
    server.answer = lambda request: failing(400, complaint) if key in request.body else server.replies.pop(0)
    assert ((await Runner.run(agent(model=server.model()), "go")).final_output, len(server.requests)) == ("done", 3)


async def test_a_server_that_ignores_the_request_for_a_stream_is_asked_once(server):
    choice = {"message": {"role": "assistant", "content": "whole"}, "finish_reason": "stop"}
    server.replies = [Reply(body={"choices": [choice]})]
    assert (await Runner.run(agent(model=server.model()), "go")).final_output == "whole"


async def test_reasoning_is_not_sent_back_to_a_server_that_refuses_it():
    with vendors.Chat() as server:
        server.message_keys, server.returned_thought = server.message_keys - {"reasoning_content"}, lambda message: ""
        server.replies = [*(Say(calls=[("run_command", {"command": f"echo {n}"})]) for n in range(3)), Say("done")]
        result = await Runner.run(agent(model=server.model()), "go")
    assert (result.final_output, len(server.refusals)) == ("done", 1)


def rewriting(server, change):
    """Pass the JSON of each reply, whole and streamed, through `change`."""
    write = server.write
    server.write = lambda seen, say: json.loads(change(json.dumps(write(seen, say))))


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("reason", "told"), [("MALFORMED_FUNCTION_CALL", True), ("OTHER", False)])
@pytest.mark.slow
async def test_geminis_failed_endings_are_not_answers(stream, reason, told, monkeypatch):
    monkeypatch.setattr("augments.models.failures._MAX_DELAY", 0.01)
    with vendors.Gemini() as server:
        rewriting(server, lambda text: text.replace('"STOP"', f'"{reason}"') if len(server.requests) == 1 else text)
        server.replies = [Say("I will write the file."), Say("done")]
        result = await Runner.run(agent(model=server.model(stream=stream)), "go")
    assert (result.final_output, "could not be parsed" in server.requests[1].texts[-1]) == ("done", told)


async def test_neighbouring_text_blocks_are_one_answer():
    block = '{"type": "text", "text": "first"}'
    with vendors.Anthropic() as server:
        rewriting(server, lambda text: text.replace(block, f"{block}, {block.replace('first', ' and second')}"))
        server.replies = [Say("first")]
        result = await Runner.run(agent(model=server.model(stream=False)), "go")
    assert result.final_output == "first and second"


@pytest.mark.parametrize("kind", [vendors.Chat, vendors.Anthropic, vendors.Responses])
async def test_half_a_character_and_an_infinite_number_do_not_fail_later_turns(kind):
    with kind() as server:
        calls = [("read_file", '{"path": 1e999}')]
        server.replies = [Say("a \ud83d b", calls), Say("\ud83d\ude00")]
        result = await Runner.run(agent(model=server.model()), "go")
    assert (result.final_output, server.refusals) == ("\U0001f600", [])


@pytest.mark.parametrize("first", ["go", "forbidden"])
async def test_a_message_that_a_content_filter_refuses_is_an_error_once(server, first):
    refusal = failing(400, "The prompt triggered the content management policy.")
    server.answer = lambda request: refusal if "forbidden" in request.text else Reply("done")
    with pytest.raises(ModelError, match="content management") as raised:
        await Runner.resume((await Runner.run(agent(model=server.model()), first)).run_id, "forbidden")
    assert (await Runner.resume(raised.value.run_id, "never mind")).final_output == "done"


async def test_one_repair_may_need_another():
    """Each thinking block is signed for the history before it, and so for the image that must go."""
    with vendors.Anthropic() as server:
        server.replies = [*(Say(calls=[("view_image", {"path": name})]) for name in "ab"), Say("seen"), Say("done")]
        first = await Runner.run(agent(model=server.model(), files=dict.fromkeys("ab", b"GIF89a!!!")), "go")
        read = server.read
        server.read = lambda seen: (require("base64" not in json.dumps(seen.body), "The image is too wide"), read(seen))
        result = await Runner.resume(first.run_id, "more")
    assert result.final_output == "done"
    assert "an image or a file and earlier reasoning" in logged(result, "history_replaced")[0].reason


async def test_reasoning_that_the_server_has_forgotten_is_removed():
    def answer(seen):
        return Say(error=(404, "Item with id 'rs_1' not found.")) if seen.thoughts else Say("done")

    with vendors.Responses() as server:
        server.answer = answer
        first = await Runner.run(agent(model=server.model()), "go")
        assert (await Runner.resume(first.run_id, "more")).final_output == "done"
    assert len(server.requests) == 3


async def test_an_image_that_fails_a_response_is_removed():
    error = {"code": "invalid_image", "message": "It cannot be read."}
    failed = {"type": "response.failed", "response": {"id": "r", "status": "failed", "output": [], "error": error}}
    with vendors.Responses() as server:
        write = server.write
        server.write = lambda seen, say: ({}, [failed]) if seen.images else write(seen, say)
        server.replies = [Say(calls=[("view_image", {"path": "a"})]), Say(), Say("done")]
        result = await Runner.run(agent(model=server.model(), files={"a": b"GIF89a!!!"}), "go")
    assert (result.final_output, "It cannot be read." in logged(result, "history_replaced")[0].reason) == ("done", True)
