"""Each kind of openai-agents tool that `allow_ungated` accepts."""

from types import SimpleNamespace
from unittest.mock import create_autospec

import agents
import pytest
from support.agents import agent, logged
from support.raw_model import RawModel, function_call, message, outline

from augments import ModelError, Runner

DONE = {"id": "i1", "status": "completed"}
CALL = DONE | {"call_id": "u1"}
SERVER = {"type": "mcp", "server_label": "far", "server_url": "https://a.test"}


def allowing(tool, model, **settings):
    return agent(model=model, tools=[tool], allow_ungated=[tool.name], **settings)


HOSTED = [
    (agents.WebSearchTool(), [DONE | {"type": "web_search_call", "action": {"type": "search", "query": "q"}}]),
    (agents.FileSearchTool(["store"]), [DONE | {"type": "file_search_call", "queries": ["q"]}]),
    (
        agents.CodeInterpreterTool({"type": "code_interpreter", "container": "c"}),
        [DONE | {"type": "code_interpreter_call", "code": "1", "container_id": "c", "outputs": []}],
    ),
    (
        agents.ImageGenerationTool({"type": "image_generation"}),
        [DONE | {"type": "image_generation_call", "result": ""}],
    ),
    (
        agents.HostedMCPTool(SERVER),
        [DONE | {"type": "mcp_call", "server_label": "far", "name": "a", "arguments": "{}"}],
    ),
    (
        agents.ToolSearchTool(),
        [
            CALL | {"type": "tool_search_call", "execution": "server", "arguments": {}},
            CALL | {"type": "tool_search_output", "id": "i2", "execution": "server", "tools": []},
        ],
    ),
    (
        agents.ProgrammaticToolCallingTool(),
        [
            {"type": "program", "id": "i1", "call_id": "u1", "code": "1", "fingerprint": "f"},
            CALL | {"type": "program_output", "id": "i2", "result": "1"},
        ],
    ),
    (
        agents.ShellTool(environment={"type": "container_auto"}),
        [
            CALL | {"type": "shell_call", "action": {"commands": ["ls"]}},
            {"type": "shell_call_output", "id": "i2", "call_id": "u1", "output": []},
        ],
    ),
]


@pytest.mark.parametrize(("tool", "items"), HOSTED, ids=[tool.name for tool, _ in HOSTED])
async def test_what_a_provider_ran_goes_back_to_it_and_is_no_answer(tool, items):
    model = RawModel([{"created_by": "server", **item} for item in items], message("done"))
    result = await Runner.run(allowing(tool, model), "go")
    assert (result.final_output, model.requests[0].tools[-1], model.requests[1].items[1:]) == ("done", tool, items)


def local_tools(ran):
    """Tools that openai-agents runs itself, each with a call and the result that the model should get."""

    def note(what, result):
        ran.append(what)
        return result

    computer = create_autospec(agents.Computer, instance=True, environment="browser", dimensions=(1, 1))
    computer.screenshot.side_effect = lambda: note("computer", "AA==")
    editor = SimpleNamespace(create_file=lambda operation: note("apply_patch", "made"))
    picture = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AA=="}
    printed = [{"stdout": "out", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    approve = SERVER | {"require_approval": "always"}
    return {
        "computer": (
            agents.ComputerTool(computer),
            CALL | {"type": "computer_call", "action": {"type": "screenshot"}, "pending_safety_checks": []},
            {"type": "computer_call_output", "call_id": "u1", "output": picture},
        ),
        "shell": (
            agents.ShellTool(executor=lambda request: note("shell", "out")),
            CALL | {"type": "shell_call", "action": {"commands": ["ls"]}},
            {"type": "shell_call_output", "call_id": "u1", "output": printed},
        ),
        "local_shell": (
            agents.LocalShellTool(lambda request: note("local_shell", "out")),
            CALL | {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"], "env": {}}},
            {"type": "local_shell_call_output", "call_id": "u1", "output": "out"},
        ),
        "apply_patch": (
            agents.ApplyPatchTool(editor),
            CALL | {"type": "apply_patch_call", "operation": {"type": "create_file", "path": "a", "diff": "+a"}},
            {"type": "apply_patch_call_output", "call_id": "u1", "status": "completed", "output": "made"},
        ),
        "custom": (
            agents.CustomTool("shout", "Shout.", lambda context, text: note("custom", text.upper() + context.context)),
            {"type": "custom_tool_call", "id": "i1", "call_id": "u1", "name": "shout", "input": "hi"},
            {"type": "custom_tool_call_output", "call_id": "u1", "output": "HI!"},
        ),
        "mcp": (
            agents.HostedMCPTool(approve, on_approval_request=lambda request: note("mcp", {"approve": True})),
            {"type": "mcp_approval_request", "id": "u1", "server_label": "far", "name": "a", "arguments": "{}"},
            {"type": "mcp_approval_response", "approval_request_id": "u1", "approve": True},
        ),
    }


@pytest.mark.parametrize("kind", local_tools([]))
async def test_openai_agents_runs_its_own_tools_beside_gated_ones(kind):
    tool, call, expected = local_tools(ran := [])[kind]
    model = RawModel([function_call("run_command", command="echo gated"), call], message("done"))
    result = await Runner.run(allowing(tool, model, capabilities=["shell"]), "go", info="!")
    *_, gated, answer = model.requests[1].items
    assert (result.final_output, ran, "gated" in gated["output"]) == ("done", [kind], True)
    assert {key: value for key, value in answer.items() if value is not None} == expected


async def test_a_computer_is_made_once_for_a_run_and_disposed_of():
    tool, call, _ = local_tools([])["computer"]
    steps, computer = [], tool.computer
    provider = agents.ComputerProvider(
        create=lambda run_context: steps.append("made") or computer,
        dispose=lambda run_context, computer: steps.append("disposed"),
    )
    model = RawModel(call, call | {"call_id": "u2", "id": "i2"}, message("done"))
    await Runner.run(allowing(agents.ComputerTool(provider), model), "go")
    assert (steps, computer.screenshot.call_count) == (["made", "disposed"], 2)


async def test_a_target_has_ungated_tools_too():
    tool, call, _ = local_tools([])["custom"]
    model = RawModel(function_call("transfer_to_crier"), call, message("done"))
    crier = agents.Agent(name="crier", tools=[tool])
    await Runner.run(agent(model=model, handoffs=[crier], allow_ungated=["shout"]), "go", info="!")
    assert outline(model.requests[-1].items)[-1] == "custom_tool_call_output: HI!"


async def test_a_call_of_a_kind_that_the_agent_has_no_tool_for_and_a_refusal_are_errors():
    refusal = message("") | {"content": [{"type": "refusal", "refusal": "I will not."}]}
    for reply, cause in ((local_tools([])["computer"][1], "computer"), (refusal, "I will not")):
        with pytest.raises(ModelError, match=cause):
            await Runner.run(agent(model=RawModel(reply)), "go")


@pytest.mark.parametrize("approved", [True, False])
async def test_one_that_needs_approval_pauses_the_run(approved):
    ran, call = [], local_tools([])["shell"][1]
    tool = agents.ShellTool(executor=lambda request: ran.append("shell") or "out", needs_approval=True)
    declared = allowing(tool, model := RawModel(call, message("done")))
    paused = await Runner.run(declared, "go")
    assert (paused.status, logged(paused, "tool_started")) == ("paused", [])
    await Runner.resume(paused.run_id, agent=declared, approve=approved)
    assert (ran, model.requests[-1].items[-1]["type"]) == (["shell"] * approved, "shell_call_output")


async def test_a_handoff_waits_for_one_that_needs_approval():
    ran, call = [], local_tools([])["shell"][1]
    tool = agents.ShellTool(executor=lambda request: ran.append("shell") or "out", needs_approval=True)
    model = RawModel([call, function_call("transfer_to_clerk")], message("done"))
    declared = allowing(tool, model, handoffs=[agents.Agent(name="clerk")])
    paused = await Runner.run(declared, "go")
    assert logged(paused, "tool_finished") == []
    assert ((await Runner.resume(paused.run_id, agent=declared, approve=True)).final_output, ran) == ("done", ["shell"])


async def test_after_a_refusal_a_resume_asks_again():
    refusal = message("") | {"content": [{"type": "refusal", "refusal": "I will not."}]}
    declared = agent(model=RawModel(refusal, message("done")))
    with pytest.raises(ModelError) as failed:
        await Runner.run(declared, "go")
    assert (await Runner.resume(failed.value.run_id, agent=declared)).final_output == "done"
