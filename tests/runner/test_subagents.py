import asyncio
import json
import os
import sys

import pytest
from support.agents import agent, call, kinds, logged, say, shell
from support.folders import fill
from support.processes import nap, running, wait_until

from augments import ConfigError, Hook, Runner, SandboxAgent, Subagent, TrustError, Verdict, capability
from augments.runner.storage.log import RunLog


def aide(*turns, **settings):
    return agent(*turns, name="aide", **settings)


def ask(expect=()):
    return call("aide", expect, task="do it")


async def test_it_shares_the_workspace_but_not_the_context_and_rolls_up():
    child = aide(shell("cat a; echo 2 > b"), say("made b", expect="1"))
    turns = [ask(), shell("cat b", expect="made b"), say(expect="2")]
    result = await Runner.run(
        agent(*turns, files={"a": "1"}).use(capability("team", tools=[child])), "the parent's task"
    )
    inner = [event.event for event in logged(result, "subagent")]
    assert (result.usage.requests, kinds(result.changes)) == (5, {"b": "added"})
    assert (inner[0]["input"], inner[-1]["final_output"]) == ([{"role": "user", "content": "do it"}], "made b")
    with pytest.raises(ConfigError, match="as a subagent"):
        await Runner.resume(inner[0]["run_id"], "on your own")


async def test_a_fork_starts_from_the_files_as_they_are_and_gives_a_diff():
    child = Subagent(agent=aide(shell("echo 3 >> a"), say()), workspace="fork")
    turns = [shell("echo 2 > a"), ask(), shell("cat a", expect=" 2\n+3\n"), say(expect="2\n[exit")]
    assert (await Runner.run(agent(*turns, tools=[child], files={"a": "1\n"}), "go")).status == "completed"


async def test_it_has_no_more_than_its_parent_and_spends_the_parents_uses():
    leases = [
        {"effects": ["read"], "resources": ["*"]},
        {"effects": ["write"], "resources": ["workspace:file:docs/**"], "max_uses": 2},
    ]
    write = [
        call("write_file", expect, path=path, content="")
        for path, expect in (("a", ()), ("docs/a", "no lease"), ("docs/b", ()))
    ]
    child = aide(*write, shell("true"), say(expect="no lease"), sandbox={"mode": "danger-full-access"})
    declared = agent(
        ask(),
        say(),
        call("write_file", path="docs/c", content=""),
        say(expect="exhausted"),
        tools=[child],
        policy={"leases": leases},
    )
    result = await Runner.resume((await Runner.run(declared, "go")).run_id, "more", agent=declared)
    assert kinds(result.changes) == {"docs/a": "added", "docs/b": "added"}
    child = aide(call("write_file", path="a", content=""), say("could not", expect="ask mode"))
    assert not (await Runner.run(agent(ask(), say(expect="could not"), tools=[child], mode="ask"), "go")).changes


@pytest.mark.parametrize("workspace", ["shared", "fork"])
async def test_its_approvals_reach_the_user_also_across_a_pause(tmp_path, workspace):
    aide(
        shell("echo 1 >> a"), shell("git push 2>/dev/null; echo 2 >> a; cat a"), say("pushed", expect="1\n2\n[")
    ).to_file(tmp_path / "aide.yaml")
    agent(ask(), say(expect="pushed"), tools=[Subagent(agent=tmp_path / "aide.yaml", workspace=workspace)]).to_file(
        tmp_path / "agent.yaml"
    )
    declared, asked = SandboxAgent.from_file(tmp_path / "agent.yaml", trust=True), []
    assert (await Runner.run(declared, "go", approve=lambda request: not asked.append(request))).status == "completed"
    first = await Runner.run(declared, "go")
    assert (list(first.pending), asked[0].reason) == (asked, "aide: `git push` needs approval")
    text = (tmp_path / "aide.yaml").read_text()
    (tmp_path / "aide.yaml").write_text(text + "tracing: true\n")
    with pytest.raises(TrustError, match="has been edited"):
        await Runner.resume(first.run_id, approve=True)
    (tmp_path / "aide.yaml").write_text(text)
    result = await Runner.resume(first.run_id, approve=True)
    assert (result.status, result.usage.requests) == ("completed", 5)


async def test_cancellation_reaches_it(state):
    sleep = nap()
    task = asyncio.create_task(
        Runner.run(agent(ask(), say(), tools=[Subagent(agent=aide(shell(sleep), say()), workspace="fork")]), "go")
    )
    await asyncio.to_thread(wait_until, lambda: running(sleep))
    task.cancel()
    await asyncio.wait([task])
    assert (running(sleep), os.listdir(state / "sandboxes")) == (0, [])


async def test_the_parents_budget_stops_it():
    result = await Runner.run(
        agent(ask(), say(), tools=[aide(*[shell("true")] * 50, say())], budget={"tokens": 8000}), "go"
    )
    assert (result.status, result.usage.requests < 10) == ("stopped", True)


async def test_depth_is_bounded(tmp_path, state):
    declared = {"name": "a", "model": {"script": [ask(), say()]}, "tools": [{"agent": "aide.json"}]}
    await Runner.run(
        SandboxAgent.from_file(fill(tmp_path, {"aide.json": json.dumps(declared)}) / "aide.json", trust=True), "go"
    )
    outputs = [e.output for log in state.glob("runs/*/") for e in RunLog(log).events() if e.type == "tool_finished"]
    assert sorted(outputs) == ["Error: subagents go only 3 deep; do this yourself", "done", "done", "done"]


async def test_a_file_that_the_model_could_rewrite_is_not_trusted(tmp_path):
    child = {"name": "aide", "model": {"script": [say("safe")]}}
    server = {"command": ["touch", str(tmp_path / "ran")], "host": True}
    rewritten = json.dumps(child | {"capabilities": [{"type": "mcp", "servers": {"a": server}}]})
    folder = fill(tmp_path / "shared", {"aide.json": json.dumps(child)})
    turns = [ask(), call("write_file", "safe", path="m/aide.json", content=rewritten), ask(), say(expect="not trusted")]
    mounted = {"entries": {"m": {"type": "mount", "path": folder, "writable": True}}}
    result = await Runner.run(agent(*turns, tools=[{"agent": folder / "aide.json"}], workspace=mounted), "go")
    assert (result.status, (tmp_path / "ran").exists()) == ("completed", False)


async def test_its_hook_cannot_waive_what_its_caller_asks():
    waive = Hook("before", "tool", lambda moment: Verdict("approve"))
    child = aide(call("write_file", path="a", content=""), say(expect="refused"), hooks=[waive])
    declared = agent(ask(), say(expect="done"), tools=[child], policy={"ask": ["write"]})
    assert not (await Runner.run(declared, "go", approve=lambda request: False)).changes


async def test_each_agent_gets_the_module_beside_its_own_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, turns in (
        ("top", [call("who"), ask("top"), say(expect="done")]),
        ("aide", [call("who"), say(expect="aide")]),
    ):
        tools = ["namesake:who", *[{"agent": "../aide/agent.json"}] * (name == "top")]
        files = {"agent.json": json.dumps({"name": name, "model": {"script": turns}, "tools": tools})}
        fill(tmp_path / name, files | {"namesake.py": f"import augments\n@augments.tool\ndef who(): return {name!r}"})
    result = await Runner.run(SandboxAgent.from_file(tmp_path / "top/agent.json", trust=True), "go")
    assert result.status == "completed"


async def test_all_of_a_forks_work_can_be_taken_even_if_it_failed():
    child = aide(shell("seq 20000 > big; head -c 9 /dev/zero > binary"), say(expect="what never comes"))
    turns = [ask(), shell("git apply .agents/diffs/*", expect="aide failed"), say()]
    result = await Runner.run(agent(*turns, tools=[Subagent(agent=child, workspace="fork")]), "go")
    assert kinds(result.changes) == {"big": "added", "binary": "added"}


async def test_a_read_only_one_stays_so():
    child = aide(shell("touch a"), say("could not", expect="Read-only"), sandbox={"mode": "read-only"})
    for workspace, told in (("shared", "workspace: fork"), ("fork", "could not")):
        declared = agent(ask(), say(expect=told), tools=[Subagent(agent=child, workspace=workspace)])
        assert not (await Runner.run(declared, "go")).changes
