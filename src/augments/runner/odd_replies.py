"""Replies that cannot be used as they are: repair a call whose meaning is certain, and otherwise tell the model."""

import json
import re
import secrets
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from augments.core.events import Item, ToolFinished, calls_in
from augments.core.text import encodable, encodable_json
from augments.models.history import reply_text
from augments.runner.conversation import Conversation, calls_to_answer, uses_tools

WARN_AFTER = 3
"""The model is warned after this many turns in a row with the same calls and results."""

_FENCE = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.DOTALL)
_CODE = re.compile(r"(```|~~~).*?(\1|\Z)|`[^`\n]*`", re.DOTALL)
_CALL_SYNTAX = re.compile(
    r"<(tool_call|function_call|function_calls|tool_use|\|tool_call\|)>\s*[\[{<\w]|<function=\w|<invoke name="
    r"|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_calls?(_section)?_begin\|>|<\uff5ctool\u2581call|to=functions\.\w"
)
_THOUGHT = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_UNFINISHED = re.compile(r"\b(running|pending|queued|waiting|in.progress|not (yet )?(ready|done|finished))\b", re.I)
_STATUS_LENGTH = 1000
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+")|,(?=\s*[}\]])', re.DOTALL)


class Problem(NamedTuple):
    what: str
    to_model: str | None
    """The message for the model, or None if a retry would not help."""
    to_user: str = ""


PROBLEMS = {
    "cut": Problem(
        "the model's reply was cut off at its limit",
        "Your reply was cut off at the output limit, and nobody has seen it. Write less at once: write a large file "
        "in several calls, and give a final answer again from its start, but shorter.",
        "; raise model_settings.max_tokens, or the server's own limit",
    ),
    "empty": Problem("the model's reply was empty", "Your reply was empty. Call a tool, or give your final answer."),
    "call_as_text": Problem(
        "the model wrote a tool call as text",
        "You wrote a tool call as text, so it was not run. Make it as a real tool call.",
        "; check that the server has a tool-call parser for this model, as with --jinja or --tool-call-parser",
    ),
    "malformed_call": Problem(
        "the model's server could not parse its tool call",
        "Your tool call could not be parsed, so it was not run. Make it again, with smaller and simpler arguments.",
    ),
    "filtered": Problem("the provider's content filter stopped the reply", None),
}


def repair(items: list[Item], used_ids: Container[str], tools: Mapping[str, Any], *, structured: bool) -> None:
    """Fix the calls' ids, names and arguments in place. If `structured`, remove a code fence around the answer."""
    ids: set[str] = set()
    items[:] = [item if item["type"] == "function_call" else encodable_json(item) for item in items]
    for call in calls_in(items):
        if not call.get("call_id") or call["call_id"] in used_ids or call["call_id"] in ids:
            call["call_id"] = f"call_{secrets.token_hex(8)}"
            call.pop("id", None)
        ids.add(call["call_id"])
        call["name"] = _tool_name(call.get("name") or "", tools)
        call["arguments"] = _arguments(call.get("arguments") or "{}", tools.get(call["name"], {}))
    parts = [part for item in items if item["type"] == "message" for part in item["content"]] if structured else []
    for part in parts:
        if fenced := _FENCE.fullmatch(part.get("text", "")):
            part["text"] = fenced[1]


def _tool_name(name: str, tools: Container[str]) -> str:
    """Strip chat-template prefixes and suffixes from the name. A name that only resembles a tool's is not changed."""
    bare = name.partition("<|")[0].strip().removeprefix("functions.").removeprefix("default_api.")
    return bare if name not in tools and bare in tools else name


def _arguments(text: str, schema: Mapping[str, Any]) -> str:
    """Repair a call's JSON arguments. Truncated JSON is never completed."""
    if (parsed := _as_object(text)) is None:
        return encodable(text)
    for name, about in schema.get("properties", {}).items():  # a list or an object that was sent as a string
        wanted = {"array": list, "object": dict}.get(str(about.get("type"))) if isinstance(about, dict) else None
        if wanted and isinstance(parsed.get(name), str) and isinstance(inner := _loads(parsed[name]), wanted):
            parsed[name] = inner
    if encodable(plain := json.dumps(parsed, ensure_ascii=False)) != plain:
        return '"text with half of a surrogate pair"'
    return text if _loads(text, strict=True) == parsed else plain


def _loads(text: str, strict: bool = False) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=strict)
    return None


def _as_object(text: str) -> dict[str, Any] | None:
    """Parse a JSON object, or return None.

    Accepts one that is in a code fence or a JSON string, is sent twice, or has raw newlines or trailing commas.
    """
    if (parsed := _loads(text)) is None:
        text = (fenced[1] if (fenced := _FENCE.fullmatch(text)) else text).strip()
        half = text[: len(text) // 2]
        text = half if text == half * 2 else text
        parsed = (
            {} if text in ("", "null") else _loads(_STRING_OR_TRAILING_COMMA.sub(lambda found: found[1] or "", text))
        )
    parsed = _loads(parsed) if isinstance(parsed, str) else parsed
    return parsed if isinstance(parsed, dict) else None


def find_problem(items: list[Item], ending: str, tools: Container[str], *, structured: bool) -> str | None:
    """A key of `PROBLEMS`, or None for a reply that can be used."""
    if ending != "stop":
        return ending
    if calls_to_answer(items):
        return None
    text = _THOUGHT.sub("", reply_text(items))
    if not text.strip():
        return None if uses_tools(items) and all(item["type"] != "message" for item in items) else "empty"
    if structured or not tools:
        return None
    whole = _loads(fenced[1] if (fenced := _FENCE.fullmatch(text)) else text)
    first = whole[0] if isinstance(whole, list) and whole else whole
    is_call = isinstance(first, dict) and str(first.get("name")) in tools and first.keys() & {"arguments", "parameters"}
    return "call_as_text" if is_call or _CALL_SYNTAX.search(_CODE.sub("", text)) else None


def _is_unfinished_job(result: ToolFinished) -> bool:
    """True if the result reports a running job: in the shell's metadata, or in a short text such as "pending"."""
    is_status = result.success and len(result.output) <= _STATUS_LENGTH
    return bool(result.metadata.get("running") or (is_status and _UNFINISHED.search(result.output)))


class RepeatCounter:
    """Counts the turns in a row that made the same calls and got the same results.

    A scripted model repeats calls on purpose, so with `only_failures` only turns with a failed call count.
    """

    def __init__(self, *, only_failures: bool) -> None:
        self._only_failures = only_failures
        self._last: list[Any] = []
        self._count = 0

    def add(self, conversation: Conversation) -> int:
        calls = [call for call in calls_in(conversation.calls) if call["call_id"] in conversation.results]
        results = [conversation.results[call["call_id"]] for call in calls]
        turn = [(c["name"], _loads(c["arguments"]), r.output) for c, r in zip(calls, results, strict=True)]
        is_waiting = any(map(_is_unfinished_job, results)) or any(
            re.search(r"\bsleep \d", call["arguments"]) for call in calls if call["name"].endswith("run_command")
        )
        is_meant = is_waiting or (self._only_failures and all(result.success for result in results))
        self._count = 0 if is_meant or not turn else self._count + 1 if turn == self._last else 1
        self._last = turn
        return self._count
