"""The order of tool calls, whoever makes them."""

import asyncio

import pytest
from support.agents import agent, logged, say, shell

from augments import Hook, Runner, tool

WRITE = {"write_file": {"path": "a", "content": "new\n"}}
CAT = {"run_command": {"command": "cat a"}}


def started(run):
    return [event.tool for event in logged(run, "tool_started")]


async def test_no_call_overtakes_one_that_waits_for_approval():
    edit = {"edit_file": {"path": "a", "old": "new", "new": "newer"}}
    turns = [{"call": [WRITE, CAT, edit, {"read_file": {"path": "a"}}]}, say(expect=("new\n", "newer"))]
    first = await Runner.run(agent(*turns, policy={"ask": ["write_file"]}), "go")
    assert ([call.tool for call in first.pending], started(first), logged(first, "tool_finished")) == (
        ["write_file"],
        [],
        [],
    )
    assert (await Runner.resume(first.run_id, approve=True)).status == "completed"
    assert started(first) == ["write_file", "run_command", "edit_file", "read_file"]


async def test_an_approval_is_kept_while_an_earlier_call_waits():
    first = await Runner.run(
        agent({"call": [WRITE, CAT]}, say(expect="new"), policy={"ask": ["write", "execute"]}), "go"
    )
    write, cat = (call.id for call in first.pending)
    second = await Runner.resume(first.run_id, approve={cat: True})
    assert ([call.id for call in second.pending], started(first)) == ([write], [])
    assert (await Runner.resume(first.run_id, approve={write: True})).status == "completed"


async def test_concurrent_calls_of_a_bound_agent_run_in_order(tools):
    commands = ("sleep 0.2; echo a > f", "echo b >> f")
    calls = [tools.call("run_command", {"command": line}) for line in commands]
    *_, read = await asyncio.gather(*calls, tools.call("run_command", {"command": "cat f"}))
    assert read.text.startswith("a\nb\n")


async def test_commands_of_subagents_in_one_workspace_do_not_overlap():
    def helper(name):
        return agent(shell("echo start >> log; sleep 0.2; echo end >> log"), say(), name=name)

    calls = [{name: {"task": "go"}} for name in "ab"]
    result = await Runner.run(agent({"call": calls}, say(), tools=[helper("a"), helper("b")]), "go")
    assert result.changes.diff().endswith("+start\n+end\n+start\n+end\n")


async def test_reads_overlap():
    barrier = asyncio.Barrier(2)

    @tool(effect="read")
    async def meet() -> str:
        await asyncio.wait_for(barrier.wait(), 60)
        return "met"

    result = await Runner.run(agent({"call": [{"meet": {}}] * 2}, say(), tools=[meet]), "go")
    assert [event.output for event in logged(result, "tool_finished")] == ["met", "met"]


async def test_a_hook_may_make_a_call_of_its_own():
    async def check(moment):
        return await bound.call("read_file", {"path": "a"}) if moment.call.tool == "run_command" else None

    async with Runner.bind(agent(hooks=[Hook("after", "tool", check)])) as bound, asyncio.timeout(60):
        assert "written" in (await bound.call("run_command", {"command": "echo written > a"})).text


async def test_an_error_that_ends_the_run_starts_no_later_call():
    def approve(request):
        raise KeyError("no terminal")

    with pytest.raises(KeyError) as failed:
        await Runner.run(agent({"call": [WRITE, CAT]}, policy={"ask": ["write"]}), "go", approve=approve)
    assert started(failed.value) == []


async def test_no_call_overtakes_a_subagent_that_waits_for_approval():
    helper = agent({"call": WRITE}, say(), name="helper")
    turns = [{"call": [{"helper": {"task": "go"}}, CAT]}, say(expect="new\n")]
    declared = agent(*turns, tools=[helper], policy={"ask": ["write"]})
    first = await Runner.run(declared, "go")
    assert (first.status, started(first)) == ("paused", ["helper"])
    assert (await Runner.resume(first.run_id, agent=declared, approve=True)).status == "completed"


async def test_a_command_tool_may_call_a_subagent_that_runs_commands():
    @tool(effect="execute")
    async def outer() -> str:
        return (await bound.call("helper", {"task": "go"})).text

    helper = agent(shell("true"), say("ran"), name="helper")
    async with Runner.bind(agent(tools=[outer, helper])) as bound, asyncio.timeout(60):
        assert (await bound.call("outer")).text == "ran"
