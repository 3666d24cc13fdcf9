"""Handoffs: offering them, taking one through the gate, filtering the history, and finding a target on resume."""

import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, cast

import agents
from openai.types.responses import Response

from augments.core.errors import ConfigError
from augments.core.events import Item, calls_in
from augments.core.tasks import maybe_await
from augments.core.tools import CapabilityResult, Effect, Tool, ToolCall
from augments.runner.agents_sdk.output import check_arguments
from augments.runner.agents_sdk.replies import as_input
from augments.runner.conversation import Conversation

Agent = agents.Agent[Any]
Handoff = agents.Handoff[Any, Any]
Context = agents.RunContextWrapper[Any]


class Transfer(Tool[dict[str, Any]]):
    """A handoff as a tool. Its effect is `read`, because the gate checks each of the target's calls later."""

    effect = Effect.READ
    target: Agent | None = None

    def __init__(self, handoff: Handoff, context: Context, arguments: str) -> None:
        self.name, self._handoff, self._context, self._arguments = handoff.tool_name, handoff, context, arguments

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if (schema := self._handoff.input_json_schema).get("properties"):
            check_arguments(self.name, schema, arguments)
        return arguments

    async def run(self, arguments: dict[str, Any], call: ToolCall) -> CapabilityResult:
        self.target = await self._handoff.on_invoke_handoff(self._context, self._arguments)
        metadata = {"handoff": self.target.name} | ({"filter_logged": True} if has_filter(self._handoff) else {})
        return CapabilityResult(True, self._handoff.get_transfer_message(self.target), metadata=metadata)


def listed_agents(listed: Iterable[Any]) -> list[Agent]:
    """The agents that these handoffs name directly, and those that their handoffs name, at any depth."""
    found = [target for target in listed if isinstance(target, agents.Agent)]
    for target in found:
        found += [a for a in target.handoffs if isinstance(a, agents.Agent) and not any(a is seen for seen in found)]
    return found


def _of(agent: Agent) -> list[Handoff]:
    return [given if isinstance(given, agents.Handoff) else agents.handoff(given) for given in agent.handoffs]


async def enabled(agent: Agent, context: Context) -> list[Handoff]:
    return [
        handoff
        for handoff in _of(agent)
        if await maybe_await(switch(context, agent) if callable(switch := handoff.is_enabled) else switch)
    ]


async def find(source: Agent, call: Item, name: str, context: Context) -> tuple[Handoff, Agent]:
    """The handoff that a logged call took, and its target."""
    known = sorted(_of(source), key=lambda handoff: handoff.tool_name != call["name"])
    for handoff in (handoff for handoff in known if call["name"] == handoff.tool_name or name == handoff.agent_name):
        fixed = (agent for agent in _bound_agents(handoff.on_invoke_handoff) if agent.name == name)
        target = next(fixed, None) or await handoff.on_invoke_handoff(context, call["arguments"])
        if target.name == name:
            return handoff, target
    raise ConfigError(f"cannot resume: the run was handed to {name!r}, but no handoff of {source.name!r} leads there")


def _bound_agents(invoke: Any) -> Iterator[Agent]:
    """Find the target in `agents.handoff()`'s closure. Calling `invoke` would run the user's `on_handoff` again."""
    for function in filter(inspect.isfunction, invoke.args if isinstance(invoke, partial) else ()):
        yield from (v for v in inspect.getclosurevars(function).nonlocals.values() if isinstance(v, agents.Agent))


def has_filter(handoff: Handoff) -> bool:
    return bool(handoff.input_filter or handoff.nest_handoff_history)


async def filter_history(
    handoff: Handoff, conversation: Conversation, source: Agent, target: Agent, context: Context
) -> list[Item]:
    """The history that the target gets."""
    handoff_ids = {result.call_id for _, result in conversation.handoffs}
    wrap, split = partial(_as_run_item, handoff_ids, source, target), conversation.input_length
    given = agents.HandoffInputData(
        input_history=cast(Any, tuple(conversation.earlier[:split])),
        pre_handoff_items=tuple(map(wrap, conversation.earlier[split:])),
        new_items=tuple(sorted(map(wrap, conversation.last_turn), key=lambda item: item.type == "handoff_output_item")),
        run_context=context,
    )
    data = await maybe_await((handoff.input_filter or agents.nest_handoff_history)(given))
    if not isinstance(data, agents.HandoffInputData):
        raise ConfigError(f"the input filter of {handoff.tool_name} must return a HandoffInputData, not {data!r:.60}")
    start = data.input_history
    items = cast(list[Item], agents.ItemHelpers.input_to_new_input_list(start if isinstance(start, str) else [*start]))
    kept = (*data.pre_handoff_items, *(data.new_items if data.input_items is None else data.input_items))
    items += [as_input(cast(Item, item.to_input_item())) for item in kept]
    # Servers reject a call without its result, and a result without its call.
    results = {item.get("call_id") for item in items if item.get("type") == "function_call_output"}
    unpaired = results ^ {call["call_id"] for call in calls_in(items)}
    return [item for item in items if item.get("call_id") not in unpaired]


def _as_run_item(handoff_ids: set[str], source: Agent, target: Agent, item: Item) -> agents.RunItem:
    kind, is_handoff, raw = item.get("type", ""), item.get("call_id") in handoff_ids, cast(Any, dict(item))
    if kind.endswith(("_output", "_response")):
        if is_handoff:
            return agents.HandoffOutputItem(source, raw, source_agent=source, target_agent=target)
        return agents.ToolCallOutputItem(source, raw, output=item.get("output"))
    classes = {"message": agents.MessageOutputItem, "reasoning": agents.ReasoningItem}
    wrapper: Any = agents.HandoffCallItem if is_handoff else classes.get(kind, agents.ToolCallItem)
    return cast(agents.RunItem, wrapper(source, Response.construct(output=[item]).output[0]))
