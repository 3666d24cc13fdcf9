"""Handoffs to openai-agents' own agents, and the settings of those agents."""

import agents
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from pydantic import BaseModel
from support.agents import agent, logged
from support.raw_model import RawModel, function_call, message, outline

from augments import ConfigError, Runner
from augments.runner.storage.log import RunLog


@agents.function_tool
def look_up(key: str = "") -> str:
    return f"value of {key}"


@agents.function_tool
def other() -> str:
    return "other"


def first(model, *handoffs, **settings):
    return agent(model=model, handoffs=handoffs, capabilities=[], **{"tools": [look_up], **settings})


async def test_an_input_filter_decides_what_the_target_sees():
    model = RawModel(
        function_call("look_up", key="secret"),
        [message("Over to you."), function_call("transfer_to_clerk")],
        function_call("look_up", key="b"),
        message("done"),
    )
    clerk = agents.Agent(name="clerk", tools=[look_up])
    result = await Runner.run(first(model, agents.handoff(clerk, input_filter=remove_all_tools)), "go")
    kept = ["user: go", "assistant: Over to you."]
    assert outline(model.requests[2].items) == kept
    assert outline(result.history) == [
        *kept,
        "function_call: look_up",
        "function_call_output: value of b",
        "assistant: done",
    ]


async def test_a_filter_gets_the_task_the_earlier_turns_and_this_turn_apart():
    async def keep_the_task(data):
        seen.extend([outline(data.input_history), *([item.type for item in items] for items in parts(data))])
        seen.append(data.run_context.context)
        return data.clone(pre_handoff_items=(), input_items=())

    def parts(data):
        return data.pre_handoff_items, data.new_items

    seen, calls = [], [function_call("transfer_to_clerk"), function_call("look_up")]
    model = RawModel([message("Looking."), function_call("look_up")], calls, message("done"))
    handoff = agents.handoff(agents.Agent(name="clerk"), input_filter=keep_the_task)
    await Runner.run(first(model, handoff), "go", info="info")
    assert seen == [
        ["user: go"],
        ["message_output_item", "tool_call_item", "tool_call_output_item"],
        ["handoff_call_item", "tool_call_item", "tool_call_output_item", "handoff_output_item"],
        "info",
    ]
    assert outline(model.requests[-1].items) == ["user: go"]


async def test_nested_history_reaches_the_target_as_one_message():
    model = RawModel(function_call("look_up", key="a"), function_call("transfer_to_clerk"), message("done"))
    await Runner.run(first(model, agents.handoff(agents.Agent(name="clerk"), nest_handoff_history=True)), "go")
    [nested] = outline(model.requests[-1].items)
    assert ("<CONVERSATION HISTORY>" in nested, "value of a" in nested) == (True, True)


async def test_a_handoff_takes_arguments_can_be_off_and_only_the_first_of_a_reply_is_taken():
    class Why(BaseModel):
        reason: str

    reasons = []
    handoffs = [
        agents.handoff(agents.Agent(name="a"), input_type=Why, on_handoff=lambda _, why: reasons.append(why.reason)),
        agents.Agent(name="b"),
        agents.handoff(agents.Agent(name="off"), is_enabled=lambda context, agent: context.context),
    ]
    both = [function_call("transfer_to_a", reason="refund"), function_call("transfer_to_b")]
    model = RawModel(function_call("transfer_to_a"), both, message("done"))
    result = await Runner.run(first(model, *handoffs), "go", info=False)
    assert (model.requests[0].handoffs, reasons) == (["transfer_to_a", "transfer_to_b"], ["refund"])
    assert [turn.agent for turn in logged(result, "turn_started")] == ["test", "test", "a"]
    wrong, *results = (item["output"] for item in model.requests[-1].items if "output" in item)
    assert "missing 'reason'" in wrong
    assert sorted(results) == ["Multiple handoffs detected, ignoring this one.", '{"assistant": "a"}']


async def test_a_targets_hooks_are_called():
    class Hooks(agents.AgentHooks):
        async def on_start(self, context, agent):
            seen.append(f"start {agent.name} {context.context}")

        async def on_llm_start(self, context, agent, system_prompt, input_items):
            seen.append(f"ask {system_prompt} {len(input_items)}")

        async def on_llm_end(self, context, agent, response):
            seen.append(f"reply {response.output[0].type} {context.usage.total_tokens}")

        async def on_tool_start(self, context, agent, tool):
            seen.append(f"call {tool.name} {context.tool_arguments}")

        async def on_tool_end(self, context, agent, tool, result):
            seen.append(f"result {result}")

        async def on_handoff(self, context, agent, source):
            seen.append(f"handoff {source.name} {agent.name}")

        async def on_end(self, context, agent, output):
            seen.append(f"end {agent.name} {output}")

    seen = []
    last = agents.Agent(name="last", instructions="L", hooks=Hooks())
    clerk = agents.Agent(name="clerk", instructions="C", hooks=Hooks(), tools=[look_up], handoffs=[last])
    calls = [function_call("transfer_to_clerk"), function_call("look_up", key="a"), function_call("transfer_to_last")]
    await Runner.run(first(RawModel(*calls, message("done")), clerk), "go", info="info")
    assert seen == [
        *("start clerk info", "ask C 3", "reply function_call 24", 'call look_up {"key": "a"}', "result value of a"),
        *("ask C 5", "reply function_call 36", "handoff clerk last"),
        *("start last info", "ask L 7", "reply message 48", "end last done"),
    ]


def joined(context, results):
    output = "+".join(f"{result.tool.name}={result.output}" for result in results)
    return agents.ToolsToFinalOutputResult(is_final_output=len(results) == 2, final_output=output)


@pytest.mark.parametrize(
    ("behavior", "answer"),
    [
        ("run_llm_again", "done"),
        ("stop_on_first_tool", "value of a"),
        (agents.StopAtTools(stop_at_tool_names=["other"]), "other"),
        (joined, "look_up=value of b+other=other"),
    ],
)
async def test_a_targets_tool_use_behavior_can_end_the_run(behavior, answer):
    clerk = agents.Agent(name="clerk", tools=[look_up, other], tool_use_behavior=behavior)
    both = [function_call("look_up", key="b"), function_call("other")]
    model = RawModel(function_call("transfer_to_clerk"), function_call("look_up", key="a"), both, message("done"))
    result = await Runner.run(first(model, clerk), "go")
    assert (result.status, result.final_output) == ("completed", answer)


@pytest.mark.parametrize(("reset", "later"), [(True, None), (False, "other")])
async def test_tool_choice_holds_until_that_agent_has_used_a_tool(reset, later):
    forced = agents.ModelSettings(tool_choice="other")
    clerk = agents.Agent(name="clerk", tools=[other], model_settings=forced, reset_tool_choice=reset)
    model = RawModel(*map(function_call, ["look_up", "transfer_to_clerk", "other"]), message("done"))
    await Runner.run(first(model, clerk, model_settings={"tool_choice": "required", "temperature": 0.5}), "go")
    assert [request.settings.tool_choice for request in model.requests] == ["required", None, "other", later]
    assert {request.settings.temperature for request in model.requests} == {0.5}


async def test_a_target_keeps_its_model_prompt_output_type_and_output_guardrails():
    class Verdict(BaseModel):
        score: int

    def check(context, agent, output):
        checked.append((agent.name, output))
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    checked, own = [], RawModel(message("not JSON"), message('{"score": 3}'))
    judge = agents.Agent(
        name="judge",
        model=own,
        instructions=lambda context, agent: f"{agent.name} for {context.context}",
        prompt={"id": "pmpt_1"},
        output_type=Verdict,
        output_guardrails=[agents.output_guardrail(check)],
    )
    declared = first(RawModel(function_call("transfer_to_judge")), judge, output_guardrails=judge.output_guardrails)
    result = await Runner.run(declared, "go", info="you")
    assert (result.final_output, checked) == (Verdict(score=3), [("judge", Verdict(score=3))])
    assert (own.requests[0].instructions, own.requests[0].prompt["id"]) == ("judge for you", "pmpt_1")


async def test_the_tree_of_tracing_spans():
    class Collector(agents.TracingProcessor):
        on_trace_end = on_span_end = shutdown = force_flush = lambda *_: None

        def on_trace_start(self, trace):
            traces.append(trace)

        def on_span_start(self, span):
            spans.append(span)

    def tree(parent, depth=0):
        for span in (span for span in spans if span.parent_id == parent):
            data = span.span_data
            about = getattr(data, "name", None) or getattr(data, "to_agent", None) or data.turn
            yield f"{'  ' * depth}{data.type} {about}"
            yield from tree(span.span_id, depth + 1)

    def fine(context, agent, value):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    traces, spans = [], []
    agents.set_trace_processors([Collector()])
    clerk = agents.Agent(name="clerk", output_guardrails=[agents.output_guardrail(name="after")(fine)])
    model = RawModel(function_call("look_up", key="a"), function_call("transfer_to_clerk"), message("done"))
    guarded = {"input_guardrails": [agents.input_guardrail(name="before")(fine)]}
    result = await Runner.run(first(model, clerk, tracing=True, **guarded), "go")
    assert [(trace.name, trace.group_id) for trace in traces] == [("test", result.run_id)]
    assert list(tree(None)) == [
        "task Agent workflow",
        "  agent test",
        "    turn 1",
        "      guardrail before",
        "      function look_up",
        "    turn 2",
        "      handoff clerk",
        "  agent clerk",
        "    turn 3",
        "    guardrail after",
    ]
    task, test, turn, _, function = (span.span_data for span in spans[:5])
    assert (task.usage["total_tokens"], turn.usage["input_tokens"]) == (36, 10)
    assert (test.tools, test.handoffs, test.output_type) == (["look_up"], ["clerk"], "str")
    assert (function.input, function.output) == ('{"key": "a"}', "value of a")


@agents.function_tool(needs_approval=True)
def pay() -> str:
    return "paid"


@pytest.fixture
async def handed_over():
    """A run that is paused in a target, after a handoff whose filter has hidden a tool's result."""
    calls = [function_call("look_up", key="hidden"), function_call("transfer_to_clerk"), function_call("pay")]
    model, taken = RawModel(*calls, message("done")), []
    clerk = agents.Agent(name="clerk", tools=[pay])
    declared = first(model, agents.handoff(clerk, input_filter=remove_all_tools, on_handoff=lambda _: taken.append(1)))
    return RunLog.find((await Runner.run(declared, "go")).run_id), declared, taken


@pytest.mark.parametrize("plain", [False, True])
async def test_a_run_is_resumed_in_the_target_with_the_filtered_history(handed_over, plain):
    log, declared, taken = handed_over
    again = declared.replace(handoffs=[agents.Agent(name="clerk", tools=[pay])]) if plain else declared
    assert ((await Runner.resume(log.run_id, agent=again, approve=True)).final_output, taken) == ("done", [1])
    assert outline(declared.model.requests[-1].items) == [
        "user: go",
        "function_call: pay",
        "function_call_output: paid",
    ]


async def test_a_filter_whose_result_was_not_logged_is_applied_on_resume(handed_over):
    log, declared, taken = handed_over
    text = log.file.read_text()
    log.file.write_text(text[: text.index('{"type":"history_replaced"')])
    await Runner.resume(log.run_id, "more", agent=declared)
    assert (outline(declared.model.requests[-1].items), taken) == (["user: go", "user: more"], [1])


async def test_a_log_of_the_first_release_never_shows_a_target_what_its_filter_hid(handed_over):
    log, declared, _ = handed_over
    lines = log.file.read_text().replace(',"filter_logged":true', "").splitlines(keepends=True)
    log.file.write_text("".join(line for line in lines if '"history_replaced"' not in line))
    with pytest.raises(ConfigError, match="fork the run at the turn of that handoff"):
        await Runner.resume(log.run_id, agent=declared, approve=True)
    await Runner.resume(await Runner.fork(log.run_id, turn=2), agent=declared)
    assert outline(declared.model.requests[-1].items) == ["user: go"]


async def test_a_handoff_waits_for_the_other_calls_of_its_reply_and_is_needed_for_a_resume():
    model = RawModel([function_call("transfer_to_clerk"), function_call("pay")], message("done"))
    declared = first(model, agents.Agent(name="clerk"), tools=[pay])
    paused = await Runner.run(declared, "go")
    assert logged(paused, "tool_started") == []
    await Runner.resume(paused.run_id, agent=declared, approve=True)
    assert [turn.agent for turn in logged(paused, "turn_started")] == ["test", "clerk"]
    with pytest.raises(ConfigError, match="no handoff of 'test' leads there"):
        await Runner.resume(paused.run_id, "more", agent=declared.replace(handoffs=[]))
