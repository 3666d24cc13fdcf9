"""Whole agents with a model that answers at once: the CPU of a long run, and the size of the first request."""

import json
import tempfile
import time

import agents
from agents.items import ModelResponse
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from psutil import Process

from augments import CompactionCapability, Runner, SandboxAgent

TURNS = 1000
TEXT = "".join(f"{number}\n" for number in range(100))


class Instant(agents.Model):
    """Calls `read` on each of its turns, and then answers."""

    def __init__(self, turns):
        self.left, self.request = turns, None

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        self.request = system_instructions, tools
        self.left -= 1
        call = ResponseFunctionToolCall(type="function_call", call_id=f"c{self.left}", name="read", arguments="{}")
        text = ResponseOutputText(type="output_text", text="done", annotations=[])
        answer = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=[text])
        return ModelResponse([call if self.left >= 0 else answer], agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


async def bare_loop():
    @agents.function_tool
    async def read() -> str:
        return TEXT

    agent, began = agents.Agent(name="bare", model=Instant(TURNS), tools=[read]), time.process_time()
    await agents.Runner.run(agent, "Count.", max_turns=None, run_config=agents.RunConfig(tracing_disabled=True))
    return time.process_time() - began


async def our_loop():
    """Each turn reads a file in the sandbox. The worker's CPU counts too."""
    turns = [{"call": {"read_file": {"path": "numbers"}}}] * TURNS
    agent = SandboxAgent(
        name="long",
        model={"script": [*turns, {"say": "done"}], "context_window": 32_000},
        workspace={"entries": {"numbers": {"type": "file", "content": TEXT}}},
        capabilities=["shell", "filesystem", CompactionCapability(model={"script": [{"say": "Notes."}] * TURNS})],
        budget={"turns": TURNS + 1},
    )
    began = sum(Process().cpu_times()[:4])
    assert (await Runner.run(agent, "Count.")).status == "completed"
    return sum(Process().cpu_times()[:4]) - began


def _size(prompt, tools):
    """Characters of the prompt, and of each tool's name, description and schema."""
    return len(prompt or "") + sum(len(json.dumps(tool, separators=(",", ":"))) for tool in tools)


async def our_prompt():
    async with Runner.bind(SandboxAgent(name="a", capabilities=["shell", "filesystem"])) as bound:
        return _size(await bound.instructions(), [(t.name, t.description, t.schema()) for t in await bound.tools()])


async def openai_prompt():
    from agents import sandbox
    from agents.sandbox.capabilities import Filesystem, Shell
    from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient

    agent = sandbox.SandboxAgent(name="a", model=(model := Instant(0)), capabilities=[Shell(), Filesystem()])
    config = agents.RunConfig(tracing_disabled=True, sandbox=sandbox.SandboxRunConfig(client=UnixLocalSandboxClient()))
    await agents.Runner.run(agent, "Hello.", run_config=config)
    prompt, tools = model.request
    return _size(prompt, [(t.name, t.description, getattr(t, "params_json_schema", None) or t.format) for t in tools])


async def pydantic_prompt():
    from pydantic_ai import Agent, messages
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.workspaces import LocalWorkspaceBackend
    from pydantic_ai_harness.file_system import FileSystem
    from pydantic_ai_harness.shell import Shell

    def answer(history, info):
        tools = [(t.name, t.description, t.parameters_json_schema) for t in info.function_tools]
        return messages.ModelResponse([messages.TextPart(str(_size(info.instructions, tools)))])

    with tempfile.TemporaryDirectory() as root:
        agent = Agent(FunctionModel(answer), capabilities=[Shell(), FileSystem()])
        return int((await agent.run("Hello.", workspace=LocalWorkspaceBackend(root))).output)
