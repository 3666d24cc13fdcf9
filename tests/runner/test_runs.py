import asyncio
import stat
from typing import Annotated

import agents
import pytest
from pydantic import AfterValidator, BaseModel
from support.agents import agent, call, kinds, logged, say, shell
from support.servers import calling

from augments import CapabilityError, ConfigError, Event, LocalSandbox, ModelError, Runner, StateError
from augments.runner.storage.log import RunLog


class Answer(BaseModel):
    count: int


def test_run_sync_gives_the_answer_and_the_diff():
    result = Runner.run_sync(agent(shell("echo b > a"), say("changed"), files={"a": "a\n"}), "go")
    assert (result.status, result.final_output, result.usage.requests) == ("completed", "changed", 2)
    assert result.changes.diff() == "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+b\n"


async def test_run_sync_says_what_to_use_inside_a_loop():
    with pytest.raises(ConfigError, match=r"await Runner\.run"):
        Runner.run_sync(agent(say()), "go")


async def test_the_stream_is_the_log_with_text_deltas(state):
    stream = Runner.run_streamed(agent(shell("true"), say("hello")), "go")
    events = [event async for event in stream]
    assert [event.type for event in events] == [
        *("run_started", "sandbox_opened", "checkpoint"),
        *("turn_started", "model_replied", "tool_started", "tool_finished"),
        *("turn_started", "text_delta", "model_replied", "run_finished"),
    ]
    assert [event for event in events if event.type != "text_delta"] == logged(stream.result)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (state / "runs").rglob("*")} == {0o700, 0o600}


async def test_a_torn_last_line_is_passed_over_and_a_newer_format_is_refused():
    result = await Runner.run(agent(say()), "go")
    file, whole = RunLog.find("last").folder / "log.jsonl", logged(result)
    file.write_text(file.read_text() + '{"type":"no')
    assert logged(result) == whole
    file.write_text(file.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(StateError, match="has format 2"):
        logged(result)


@pytest.mark.parametrize(("shape", "expected"), [(Answer, Answer(count=2)), (Answer.model_json_schema(), {"count": 2})])
async def test_structured_output_is_checked_and_corrected(shape, expected):
    result = await Runner.run(agent(say({"count": "x"}), say('```json\n{"count": 2}\n```'), output_type=shape), "go")
    assert result.final_output == expected
    assert "count: 'x' is not of type 'integer'" in logged(result, "message_added")[0].text
    with pytest.raises(ModelError, match="does not fit the output type"):
        await Runner.run(agent(*[say("prose")] * 3, output_type=shape), "go")


@pytest.mark.parametrize(
    ("budget", "requests", "reason"),
    [({"turns": 2}, 2, "2 turns"), ({"tokens": 100}, 1, "100 tokens"), ({"cost": 2.5}, 3, "$2.5")],
)
async def test_a_budget_stops_the_run_and_keeps_its_changes(server, budget, requests, reason):
    server.answer = lambda request: calling("write_file", path="a", content="")
    model = server.model(price={"input": 0, "output": 100_000})
    result = await Runner.run(agent(model=model, budget=budget), "go")
    assert (result.status, result.reason) == ("stopped", f"the budget of {reason} is spent")
    assert (len(server.requests), kinds(result.changes)) == (requests, {"a": "added"})


async def test_the_default_budget_is_200_turns():
    result = await Runner.run(agent(*(call("read_file", path=f"a{n}") for n in range(201))), "go")
    assert (result.reason, result.usage.requests) == ("the budget of 200 turns is spent", 200)


@pytest.mark.parametrize("task", [" ", None, [], ["go"], {"role": "user", "content": "go"}])
async def test_what_is_no_task_is_refused_before_a_run_begins(task):
    with pytest.raises(ConfigError, match="a task is text that is not blank, or a list of conversation items"):
        await Runner.run(agent(say()), task)
    assert RunLog.all() == []


async def test_an_event_that_the_log_could_not_read_back_is_refused():
    async with Runner.bind(agent()) as bound:
        with pytest.raises(CapabilityError, match="cannot hold a Mine"):
            bound.get("shell").context.services.emit(type("Mine", (Event,), {})(type="mine"))
    assert logged(bound)[-1].status == "completed"


async def test_a_types_own_validator_and_a_type_with_no_strict_form_work_too():
    class Even(BaseModel):
        count: Annotated[int, AfterValidator(lambda count: int("odd") if count % 2 else count)]

    result = await Runner.run(agent(say({"count": 1}), say({"count": 2}), output_type=Even), "go")
    assert (result.final_output, "'odd'" in logged(result, "message_added")[0].text) == (Even(count=2), True)
    result = await Runner.run(agent(say({"a": 1}), output_type=dict[str, int]), "go")
    assert result.final_output == {"a": 1}


async def test_a_cost_budget_needs_a_price(server):
    with pytest.raises(ConfigError, match=r"price of .* is unknown"):
        await Runner.run(agent(model=server.model(), budget={"cost": 1}), "go")


async def test_failed_and_cancelled_runs_keep_their_changes():
    with pytest.raises(ModelError, match="expects 'green' in the last tool result, which was:\nred") as failed:
        await Runner.run(agent(shell("touch a; echo red"), say(expect="green")), "go")
    assert kinds(RunLog.find(failed.value.run_id).changes()) == {"a": "added"}

    async with LocalSandbox().open() as session:
        run = asyncio.create_task(Runner.run(agent(shell("touch b; sleep 600")), "go", session=session))
        await session.exec("until [ -e b ]; do sleep 0.01; done")
        run.cancel()
        await asyncio.wait([run])
    log = RunLog.find("last")
    assert (kinds(log.changes()), logged(log)[-1].status) == ({"b": "added"}, "cancelled")


@pytest.mark.parametrize("tracing", [False, True])
async def test_tracing_is_off_unless_asked_for(tracing):
    class Collector(agents.TracingProcessor):
        on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None
        on_trace_start = on_span_end = lambda self, traced: seen.append(traced)

    seen = []
    agents.set_trace_processors([Collector()])
    await Runner.run(agent(shell("true"), say(), tracing=tracing), "go")
    assert bool(seen) == tracing


async def test_a_call_waits_for_the_commands_before_it_in_its_turn():
    first, second = ({"run_command": {"command": line}} for line in ("sleep 0.2; echo a > f", "echo b >> f"))
    turns = [{"call": [first, second, {"read_file": {"path": "f"}}]}, say(expect="a\nb")]
    assert (await Runner.run(agent(*turns), "go")).status == "completed"


def test_an_output_type_with_a_reference_to_nothing_is_refused():
    assert agent(output_type={"$ref": "#/$defs/A", "$defs": {"A": {"type": "object"}}}).output_type
    with pytest.raises(ValueError, match="Typo' leads to nothing"):
        agent(output_type={"properties": {"a": {"$ref": "#/$defs/Typo"}}})
