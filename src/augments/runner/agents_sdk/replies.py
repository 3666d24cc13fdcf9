"""Turn a model's response into conversation items, and repair the mistakes of small models that would end a run."""

import json
import re
import secrets
from collections.abc import Container
from contextlib import suppress
from typing import cast

from agents import ModelResponse

from augments.core.events import Item, calls_in
from augments.core.text import encodable

_FENCE = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.DOTALL)


def as_items(response: ModelResponse, used_ids: Container[str], *, structured: bool) -> list[Item]:
    """Each call gets a unique id. A `structured` answer loses the code fence around its JSON."""
    items = [as_input(item) for item in cast(list[Item], response.to_input_items())]
    ids: set[str] = set()
    for call in calls_in(items):
        if not call.get("call_id") or call["call_id"] in used_ids or call["call_id"] in ids:
            call["call_id"] = f"call_{secrets.token_hex(8)}"
            call.pop("id", None)
        ids.add(call["call_id"])
        if _has_lone_surrogate(call["arguments"]):
            call["arguments"] = '"text with half of a surrogate pair"'
    for part in (part for item in items if structured and item["type"] == "message" for part in item["content"]):
        if fenced := _FENCE.fullmatch(part.get("text", "")):
            part["text"] = fenced[1]
    return items


def as_input(item: Item) -> Item:
    """Servers send a `status` that they do not accept back: null, or on a shell's output."""
    is_rejected = item.get("status") is None or item.get("type") == "shell_call_output"
    return {key: value for key, value in item.items() if key != "status" or not is_rejected}


def _has_lone_surrogate(arguments: str) -> bool:
    if "\\ud" in arguments.lower():
        with suppress(ValueError, RecursionError):
            arguments = json.dumps(json.loads(arguments), ensure_ascii=False)
    return encodable(arguments) != arguments
