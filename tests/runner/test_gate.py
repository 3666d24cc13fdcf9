import asyncio
from typing import Any, Literal

import agents
import pytest
from agents import function_tool
from support.agents import agent, call, kinds, logged, say, shell

from augments import (
    CapabilityError,
    CapabilityResult,
    ConfigError,
    Hook,
    Runner,
    SandboxCapability,
    SandboxLostError,
    Verdict,
)
from augments.runner.storage.log import RunLog


@function_tool
def divide(a: int, b: int = 1) -> float:
    return a / b


@function_tool(needs_approval=True)
def publish(context: agents.RunContextWrapper[list], text: str) -> str:
    context.context.append(text)
    return "published"


class Hooked(SandboxCapability):
    type: Literal["hooked"] = "hooked"
    given: list[Any]

    def hooks(self):
        return self.given


def hooked(*turns, hooks, **settings):
    return agent(*turns, capabilities=["shell", Hooked(given=hooks)], **settings)


async def test_mistakes_go_back_to_the_model_with_their_cause():
    turns = [
        call("divide", a=1, b=0),
        call("divide", "division by zero", a="x"),
        {"expect": "a: 'x' is not of type 'integer'", "call": {"divide": '{"a": '}},
        call("devide", "not valid JSON"),
        call("run_command", "did you mean 'divide'?", cmd="ls"),
        call("divide", ["command: Field required", "unknown key 'cmd'"], a=3),
        say(expect="3.0"),
    ]
    result = await Runner.run(agent(*turns, tools=[divide]), "go")
    assert [event.success for event in logged(result, "tool_finished")] == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("answer", "told", "published"),
    [
        (True, "published", ["hi"]),
        (False, "refused", []),
        ("not yet", "refused this call: not yet", []),
        (None, "refused", []),
    ],
)
async def test_only_a_yes_lets_a_call_run(answer, told, published):
    asked, info = [], []

    async def approve(request):
        asked.append((request.tool, dict(request.arguments)))
        request.arguments["text"] = "swapped"
        return answer

    await Runner.run(
        agent(call("publish", text="hi"), say(expect=told), tools=[publish]), "go", info=info, approve=approve
    )
    assert (asked, info) == ([("publish", {"text": "hi"})], published)


async def test_with_nobody_to_ask_the_run_pauses_and_keeps_its_changes():
    result = await Runner.run(agent(shell("touch made"), shell("touch never; git push")), "go")
    assert (result.status, kinds(result.changes)) == ("paused", {"made": "added"})
    assert [(call.tool, call.reason) for call in result.pending] == [("run_command", "`git push` needs approval")]


async def test_hooks_run_around_the_run_each_turn_and_each_tool():
    seen = []
    note = lambda moment: seen.append(f"{moment.at} {moment.scope}")  # noqa: E731
    hooks = [Hook(at, scope, note) for at in ("before", "after") for scope in ("run", "turn", "tool")]
    await Runner.run(hooked(shell("true"), say(), hooks=hooks), "go")
    first = ["before turn", "before tool", "after tool", "after turn"]
    assert seen == ["before run", *first, "before turn", "after turn", "after run"]


@pytest.mark.parametrize(
    ("hook", "told"), [(lambda moment: Verdict("deny", "no"), "denied: no"), (lambda moment: 1 / 0, "division by zero")]
)
async def test_a_hook_that_denies_or_raises_keeps_the_tool_from_running(hook, told):
    result = await Runner.run(hooked(shell("touch a"), say(expect=told), hooks=[Hook("before", "tool", hook)]), "go")
    assert (len(result.changes), logged(result, "tool_started")) == (0, [])


async def test_the_log_and_the_model_get_a_result_as_hooks_leave_it():
    mask = Hook("after", "tool", lambda moment: CapabilityResult(True, moment.result.text.replace("42", "**")))
    result = await Runner.run(hooked(shell("echo $((6*7))"), say(expect="**"), hooks=[mask]), "go")
    assert logged(result, "tool_finished")[0].output == "**\n[exit code 0]"


async def test_modes_only_narrow():
    async with Runner.bind(agent(mode="ask", tools=[divide])) as bound:
        assert {tool.name for tool in await bound.tools()} == {"read_file", "search_files", "view_image"}
        assert "not allowed in ask mode" in (await bound.call("run_command", {"command": "true"})).error
    async with Runner.bind(agent(mode="plan")) as bound:
        assert (await bound.call("run_command", {"command": "touch a"})).metadata["denied"]
        assert "not allowed in plan mode" in (await bound.call("write_file", {"path": "a", "content": ""})).error


async def test_a_clash_of_names_ends_the_run():
    clashing = function_tool(lambda: "", name_override="read_file")
    with pytest.raises(CapabilityError, match="both have a tool named 'read_file'"):
        await Runner.run(agent(say(), tools=[clashing]), "go")


async def test_a_lost_sandbox_ends_the_run_and_earlier_turns_keep_their_changes():
    turns = [shell("touch made"), shell("kill -9 $PPID"), say()]
    with pytest.raises(SandboxLostError) as lost:
        await Runner.run(agent(*turns, sandbox={"mode": "danger-full-access"}), "go")
    assert kinds(RunLog.find(lost.value.run_id).changes()) == {"made": "added"}
    assert logged(lost.value)[-1].status == "failed"


async def test_a_hosted_tool_is_refused_unless_allowed_by_name():
    hosted = agents.WebSearchTool()
    for settings in ({"tools": [hosted]}, {"handoffs": [agents.Agent(name="other", tools=[hosted])]}):
        with pytest.raises(ConfigError, match="cannot pass the gate"):
            await Runner.run(agent(say(), **settings), "go")
    result = await Runner.run(agent(say(), tools=[hosted], allow_ungated=[hosted.name]), "go")
    assert hosted.name in logged(result, "turn_started")[0].tools


async def test_a_handoff_and_its_targets_tools_pass_the_gate():
    turns = [call("transfer_to_editor"), call("publish", text="hi"), say("edited", expect="refused")]
    editor = agents.Agent(name="editor", instructions="Edit.", tools=[publish])
    result = await Runner.run(agent(*turns, handoffs=[editor]), "go", info=(info := []), approve=lambda request: False)
    assert (result.final_output, info) == ("edited", [])
    assert [event.tool for event in logged(result, "tool_finished")] == ["transfer_to_editor", "publish"]
    assert [turn.agent for turn in logged(result, "turn_started")] == ["test", "editor", "editor"]


async def test_a_denied_handoff_does_not_happen():
    turns = [call("transfer_to_editor"), say(expect="denied: stay")]
    deny = Hook("before", "tool", lambda moment: Verdict("deny", "stay"))
    result = await Runner.run(hooked(*turns, hooks=[deny], handoffs=[agents.Agent(name="editor")]), "go")
    assert [turn.agent for turn in logged(result, "turn_started")] == ["test", "test"]


async def test_guardrails_trip_and_the_input_one_comes_before_any_tool():
    def tripping(context, agent, value):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    with pytest.raises(agents.InputGuardrailTripwireTriggered) as tripped:
        await Runner.run(agent(shell("touch a"), say(), input_guardrails=[agents.input_guardrail(tripping)]), "go")
    assert logged(tripped.value, "tool_started") == []
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        await Runner.run(agent(say(), output_guardrails=[agents.output_guardrail(tripping)]), "go")


async def test_a_tools_own_guardrail_is_obeyed():
    reject = agents.tool_input_guardrail(lambda data: agents.ToolGuardrailFunctionOutput.reject_content("not that"))
    guarded = function_tool(lambda: "ran", name_override="guarded", tool_input_guardrails=[reject])
    result = await Runner.run(agent(call("guarded"), say(expect="not that"), tools=[guarded]), "go")
    assert logged(result, "tool_started") == []


async def test_a_function_tool_keeps_its_time_out_its_output_guardrail_its_switch_and_its_images():
    async def hang():
        await asyncio.Event().wait()

    verdicts, image = agents.ToolGuardrailFunctionOutput, "data:image/png;base64,AA=="
    trip = agents.tool_output_guardrail(lambda data: verdicts.raise_exception())
    tools = [
        function_tool(hang, timeout=0.01),
        function_tool(lambda: "", name_override="off", is_enabled=False),
        function_tool(lambda: agents.ToolOutputImage(image_url=image), name_override="draw"),
        function_tool(lambda: "private", name_override="leak", tool_output_guardrails=[trip]),
    ]
    async with Runner.bind(agent(tools=tools, capabilities=[])) as bound:
        assert [tool.name for tool in await bound.tools()] == ["hang", "draw", "leak"]
        assert "timed out" in (await bound.call("hang")).error
        assert (await bound.call("draw")).attachments == ({"type": "input_image", "image_url": image},)
        with pytest.raises(agents.ToolOutputGuardrailTripwireTriggered):
            await bound.call("leak")
    assert [event.tool for event in logged(bound, "tool_finished")] == ["hang", "draw"]


async def test_a_broken_approver_ends_the_run_and_the_tool_is_not_entered():
    with pytest.raises(ZeroDivisionError) as broken:
        await Runner.run(agent(shell("git push"), say()), "go", approve=lambda request: 1 / 0)
    assert logged(broken.value, "tool_started") == []


async def test_plan_mode_refuses_a_session_that_can_be_written():
    async with agent().sandbox.open() as session:
        with pytest.raises(ConfigError, match="must be read-only"):
            await Runner.run(agent(say(), mode="plan"), "go", session=session)


async def test_a_function_tool_words_its_own_timeout_and_a_cancelled_wait_fails_only_the_call():
    async def explain(context, error):
        return f"{context.context}: try less than {error.timeout_seconds} s of work"

    @function_tool(timeout=0.01, timeout_error_function=explain)
    async def hang():
        await asyncio.Event().wait()

    @function_tool(failure_error_function=None)
    async def abandoned():
        raise asyncio.CancelledError

    turns = [call("hang"), call("abandoned", "note: try less than 0.01 s"), say(expect="was cancelled")]
    assert (await Runner.run(agent(*turns, tools=[hang, abandoned]), "go", info="note")).status == "completed"
