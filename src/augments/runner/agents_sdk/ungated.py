"""Tools that only openai-agents' Runner can execute, such as `ComputerTool`. That Runner gets one call at a time."""

import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, cast

import agents
from openai.types.responses import Response

from augments.core.errors import ModelError
from augments.core.events import Item
from augments.core.tools import ApprovalRequest, Effect
from augments.runner.agents_sdk.replies import as_input
from augments.runner.conversation import call_id


async def ready(tool: agents.Tool, context: agents.RunContextWrapper[Any]) -> agents.Tool:
    """Create a `ComputerTool`'s computer, once for each `context`. The loop disposes of it."""
    if not isinstance(tool, agents.ComputerTool):
        return tool
    return dataclasses.replace(tool, computer=await agents.resolve_computer(tool=tool, run_context=context))


async def run(
    call: Item,
    tools: Sequence[agents.Tool],
    owner: agents.Agent[Any],
    context: agents.RunContextWrapper[Any],
    ask: Callable[[ApprovalRequest], Awaitable[bool | str]],
    on_start: Callable[[], Awaitable[None]],
) -> list[Item]:
    """Return the items that answer the call. `ask` is used if the tool needs approval and has no callback for it."""
    hooks = _ToolHooks(owner, on_start)
    agent = agents.Agent(owner.name, model=_OneCall(call), tools=list(tools), hooks=hooks)
    config = agents.RunConfig(tracing_disabled=True)
    try:
        result = await agents.Runner.run(agent, "", context=context.context, run_config=config)
        for waiting in result.interruptions:
            name, state = waiting.name or call["type"], result.to_state()
            about = {"arguments": call, "effect": Effect.EXTERNAL, "reason": f"{name} asks for approval"}
            answer = await ask(ApprovalRequest(id=call_id(call), tool=name, **cast(Any, about)))
            (state.approve if answer is True else state.reject)(waiting)
            result = await agents.Runner.run(agent, state, run_config=config)
    except agents.ModelBehaviorError as error:
        raise ModelError(str(error)) from error
    answers = (agents.ToolCallOutputItem, agents.MCPApprovalResponseItem)
    return [as_input(cast(Item, item.to_input_item())) for item in result.new_items if isinstance(item, answers)]


class _ToolHooks(agents.AgentHooks[Any]):
    """Passes on only the hooks that are about the tool."""

    def __init__(self, owner: agents.Agent[Any], on_start: Callable[[], Awaitable[None]]) -> None:
        self._owner, self._hooks, self._on_start = owner, owner.hooks or agents.AgentHooks(), on_start

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self._on_start()
        await self._hooks.on_tool_start(context, self._owner, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        await self._hooks.on_tool_end(context, self._owner, tool, result)


class _OneCall(agents.Model):
    """Replies with the call, and then with nothing, which ends that Runner."""

    def __init__(self, call: Item) -> None:
        self._output = [call]

    async def get_response(self, *_: Any, **__: Any) -> agents.ModelResponse:
        output, self._output = Response.construct(output=self._output).output, []
        return agents.ModelResponse(output=output, usage=agents.Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> AsyncIterator[Any]:
        raise ModelError("this reply is not streamed")
