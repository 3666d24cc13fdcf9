"""Change a history into one that a server accepts."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from augments.core.events import Item, calls_in, text_of

_REPAIR_ROUNDS = 4
"""How many different errors for one request lead to a repair."""
_ATTACHMENTS = ("input_image", "input_file")
_ABOUT_REASONING = re.compile(r"signature|thinking|encrypted.content|reasoning(?![_.]effort)|\brs_\w", re.IGNORECASE)
_ABOUT_ATTACHMENTS = re.compile(r"image|vision|multi-?modal|media.type|pdf|file_data|document", re.IGNORECASE)
_ABOUT_CONTENT = re.compile(
    r"content.(filter|policy|management|exists risk)|moderation|inappropriate|invalid.(prompt|character|utf|unicode)"
    r"|(messages|input|contents)[.\[]\d+",
    re.IGNORECASE,
)


def is_from_model(item: Item) -> bool:
    kind = item.get("type") or ""
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def reply_text(items: Sequence[Item]) -> str:
    return "".join(text_of(item) for item in items if item.get("type") == "message")


def chat_calls(items: Sequence[Item]) -> list[Item]:
    """Return the tool calls among the items, in the Chat Completions format."""
    return [
        {"id": call["call_id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
        for call in calls_in(items)
    ]


def readable(items: Sequence[Item], can_read: Callable[[Item], bool]) -> list[Item]:
    """Drop empty replies, reasoning that the server cannot read, and reasoning at the end of a reply."""
    kept: list[Item] = []
    for from_model, group in groupby(items, key=is_from_model):
        reply = [item for item in group if item.get("role") != "assistant" or text_of(item).strip()]
        while from_model and reply and reply[-1].get("type") == "reasoning":
            reply.pop()
        if from_model and not all(can_read(item) for item in reply if item.get("type") == "reasoning"):
            # The server rejects an item's id if the reasoning that came with it is missing.
            reply = [_without_id(item) for item in reply if item.get("type") != "reasoning"]
        kept += reply
    return kept


def _without_id(item: Item) -> Item:
    if item.get("type") == "message":
        return {"role": "assistant", "content": text_of(item)}
    return {key: value for key, value in item.items() if key != "id" or item.get("type") != "function_call"}


def attachments_apart(items: Sequence[Item]) -> list[Item]:
    """An image in a tool result would be dropped, so move each to a message after the results."""
    moved: list[Item] = []
    for are_results, group in groupby(items, key=lambda item: item.get("type") == "function_call_output"):
        attachments: list[Item] = []
        for item in group:
            if are_results and isinstance(item["output"], list):
                attachments += [part for part in item["output"] if part["type"] != "input_text"]
                item = {**item, "output": text_of(item) or "See the next message."}
            moved.append(item)
        if attachments:
            preface = {"type": "input_text", "text": "From the tool results:"}
            moved.append({"role": "user", "content": [preface, *attachments]})
    return moved


class Repairs:
    """Histories to try after a server has rejected this one, each with what was removed. Smallest removal first."""

    def __init__(self, items: Sequence[Item], complaint: str) -> None:
        self._waiting, self._complaints = list(_repairs(items, complaint)), {complaint}

    def __iter__(self) -> Iterator[tuple[str, list[Item]]]:
        while self._waiting:
            self._tried = self._waiting.pop(0)
            yield self._tried

    def refused(self, complaint: str) -> None:
        """Queue repairs for a new error. For example, removing an image can invalidate the reasoning's signature."""
        if complaint not in self._complaints and len(self._complaints) < _REPAIR_ROUNDS:
            self._complaints.add(complaint)
            removed, items = self._tried
            self._waiting[:0] = [(f"{removed} and {more}", fewer) for more, fewer in _repairs(items, complaint)]


def _repairs(items: Sequence[Item], complaint: str) -> Iterator[tuple[str, list[Item]]]:
    if _ABOUT_REASONING.search(complaint) and any(item.get("type") == "reasoning" for item in items):
        yield "earlier reasoning", readable(items, lambda item: False)
    note = f"[removed, because the model's server refused it: {complaint[:200]}]"
    last_reply = max((index for index, item in enumerate(items) if is_from_model(item)), default=0)
    if _ABOUT_ATTACHMENTS.search(complaint):
        tried = [list(items)]
        for start in (last_reply, 0):
            if (fewer := [*items[:start], *(_without_attachments(i, note) for i in items[start:])]) not in tried:
                tried.append(fewer)
                yield "an image or a file", fewer
    if _ABOUT_CONTENT.search(complaint):
        ending = [i | {"output": note} if i.get("type") == "function_call_output" else i for i in items[last_reply:]]
        if ending != list(items[last_reply:]):
            yield "the last tool results", [*items[:last_reply], *ending]
        # The newest message stays: if that is what the server refuses, the user must see the error.
        older = [i | {"content": note} if i.get("role") == "user" else i for i in items[last_reply:-1]]
        if older != list(items[last_reply:-1]):
            yield "an earlier message", [*items[:last_reply], *older, items[-1]]


def _without_attachments(item: Item, note: str) -> Item:
    key = "output" if "output" in item else "content"
    if not isinstance(parts := item.get(key), list):
        return item
    return item | {key: [{"type": "input_text", "text": note} if p.get("type") in _ATTACHMENTS else p for p in parts]}
