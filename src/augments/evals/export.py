"""Export a run's log as Harbor's ATIF, or as chat messages for training."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby
from typing import Any

from augments.core import events, journal
from augments.core.events import Event, Item, calls_in, text_of
from augments.models.history import chat_calls, is_from_model
from augments.runner.conversation import Conversation
from augments.runner.storage.log_state import LogState

Json = dict[str, Any]


def _without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _assistant_text(items: Iterable[Item]) -> str:
    return "\n\n".join(text_of(item) for item in items if item.get("role") == "assistant")


def _reasoning(items: Iterable[Item]) -> str | None:
    """Return the reasoning that the provider sent as plain text."""
    texts = []
    for item in (item for item in items if item.get("type") == "reasoning"):
        data = item.get("provider_data") or {}
        texts += [part.get("text") for part in item.get("content") or item.get("summary") or ()]
        texts += [
            *map(data.get("fields", {}).get, ("reasoning_content", "reasoning")),
            data.get("block", {}).get("thinking"),
        ]
    return "\n\n".join(text for text in texts if text and isinstance(text, str)) or None


def _functions(schemas: Iterable[Item]) -> list[Json]:
    return [{"type": "function", "function": schema} for schema in schemas]


def _verdict(saved: LogState) -> Json:
    checked = saved.checked
    return {"reward": checked and checked.reward, "outcome": checked and checked.outcome}


def _arguments(call: Item) -> Json:
    try:
        return {"arguments": dict(json.loads(json.dumps(json.loads(call["arguments"]), allow_nan=False)).items())}
    except (ValueError, AttributeError, RecursionError):
        return {"arguments": {}, "extra": {"malformed_arguments": call["arguments"]}}


def atif(logged: Sequence[Event], about: Json) -> Json:
    """The Agent Trajectory Interchange Format. The runs of subagents are embedded."""
    saved, steps, results = LogState.of(logged), list[Json](), dict[str, Json]()
    agent: Json = {"name": saved.start.agent if saved.start else "", "version": version("augments")}
    inner: dict[str, list[Event]] = {}
    model = prompt = None

    def add(event: Event, source: str, message: str, at: int | None = None, **more: Any) -> None:
        when = datetime.fromtimestamp(event.time, UTC).isoformat()
        steps.insert(
            len(steps) if at is None else at, _without_none(timestamp=when, source=source, message=message, **more)
        )

    for event in logged:
        match event:
            case events.RunStarted():
                for item in event.input:
                    source = {"user": "user", "assistant": "agent"}.get(item.get("role", ""), "system")
                    add(event, source, text_of(item))
            case events.TurnStarted():
                model = event.model or model
                agent = (
                    _without_none(model_name=model, tool_definitions=event.schemas and _functions(event.schemas))
                    | agent
                )
                if event.instructions and event.instructions != prompt:
                    add(event if prompt else logged[0], "system", event.instructions, None if prompt else 0)
                    prompt = event.instructions
            case events.ModelReplied():
                calls = calls_in(event.items)
                results = {call["call_id"]: {"source_call_id": call["call_id"]} for call in calls}
                usage = event.usage
                counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
                listed = [{"tool_call_id": c["call_id"], "function_name": c["name"], **_arguments(c)} for c in calls]
                more: Json = {"tool_calls": listed, "observation": {"results": [*results.values()]}} if calls else {}
                metrics = _without_none(**counts, cached_tokens=usage.cached_tokens, cost_usd=usage.cost)
                more |= _without_none(model_name=model, reasoning_content=_reasoning(event.items), metrics=metrics)
                add(event, "agent", _assistant_text(event.items), **more)
            case events.ToolFinished() if event.call_id in results:
                results[event.call_id] |= {"content": event.output, "extra": {"success": event.success}}
            case events.SubagentEvent():
                inner.setdefault(event.run_id, []).append(journal.as_event(event.event))
                results.get(event.call_id, {})["subagent_trajectory_ref"] = [{"trajectory_id": event.run_id}]
            case events.MessageAdded():
                add(event, "user" if event.from_user else "system", event.text)
            case events.HistoryReplaced():
                kept = {"results": [{"content": "\n\n".join(filter(None, map(text_of, event.items)))}]}
                how = {"context_management": {"type": "compaction", "boundary": "replace"}}
                add(event, "system", event.reason, observation=kept, extra=how)
    usage, run_id = saved.usage, saved.start and saved.start.run_id
    return _without_none(
        schema_version="ATIF-v1.7",
        session_id=run_id,
        trajectory_id=run_id,
        agent=agent,
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, start=1)],
        final_metrics=_without_none(
            total_prompt_tokens=usage.input_tokens,
            total_completion_tokens=usage.output_tokens,
            total_cached_tokens=usage.cached_tokens,
            total_cost_usd=usage.cost,
            total_steps=len(steps),
        ),
        subagent_trajectories=[atif(own, {}) for own in inner.values()] or None,
        extra=_without_none(**_verdict(saved), status=saved.ending and saved.ending.status) | about,
    )


def chat_samples(logged: Sequence[Event], about: Json) -> Iterator[Json]:
    """Yield samples in the Chat Completions format. Each reply has the prompt, tools and history that the model saw.

    A new sample starts whenever one of those changes, as after a compaction. A reply that was carried over
    from an earlier sample has `weight` 0, so that it is not trained on twice.
    """
    saved, conversation = LogState.of(logged), Conversation()
    prompt, tools, seen = "", list[Item](), list[Item]()
    carried, part = 0, 0

    def sample() -> Json:
        earlier = [m | {"weight": 0} if m["role"] == "assistant" else m for m in _messages(seen[:carried])]
        messages = [{"role": "system", "content": prompt}] * bool(prompt) + earlier + [*_messages(seen[carried:])]
        found = {"messages": messages, "tools": _functions(tools), **_verdict(saved)}
        return found | {"run_id": saved.start and saved.start.run_id, "part": part} | about

    for event in logged:
        if isinstance(event, events.TurnStarted):
            now = (event.instructions or prompt, tools if event.schemas is None else event.schemas)
        if isinstance(event, events.HistoryReplaced) or (
            isinstance(event, events.TurnStarted) and now != (prompt, tools)
        ):
            if seen:
                part += 1
                yield sample()
            seen = []
        conversation.apply(event)
        if isinstance(event, events.TurnStarted):
            prompt, tools = now
        elif isinstance(event, events.ModelReplied):
            carried, seen = carried if seen else len(conversation.earlier), conversation.history
        elif isinstance(event, events.ToolFinished) and seen:
            seen = conversation.history
    if seen:
        part += 1
        yield sample()


def _messages(items: Sequence[Item]) -> Iterator[Json]:
    """Text only: an image is left out."""
    for from_model, group in groupby(items, key=is_from_model):
        own = [*group]
        if from_model:
            extra = _without_none(reasoning_content=_reasoning(own), tool_calls=chat_calls(own) or None)
            yield {"role": "assistant", "content": _assistant_text(own), **extra}
        for item in () if from_model else own:
            if item.get("type") == "function_call_output":
                yield {"role": "tool", "tool_call_id": item["call_id"], "content": text_of(item)}
            elif "role" in item:
                yield {"role": item["role"], "content": text_of(item)}
