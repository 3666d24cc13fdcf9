"""The Chat Completions format. Subclasses send it with OpenAI's client, with any-llm, or to Ollama."""

import json
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from itertools import groupby
from typing import Any

from openai import AsyncOpenAI, omit

from augments.core.events import Item, text_of
from augments.models.endpoint import Endpoint, ambient_headers
from augments.models.failures import ENDED_EARLY, UpstreamError, WholeReply
from augments.models.history import attachments_apart, chat_calls, is_from_model
from augments.models.schemas import Json, without_limits
from augments.models.wires.base import (
    Function,
    Progress,
    Reply,
    Request,
    Wire,
    function_call,
    message,
    parts_of,
    reasoning,
)

_SETTINGS = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "max_tokens", "verbosity", "store")
_OPTIONS = ("metadata", "extra_headers", "extra_query", "extra_body")
_ENDINGS: Json = {"length": "cut", "model_length": "cut", "content_filter": "filtered", "malformed": "malformed_call"}
_REASONING_TEXT = ("reasoning_content", "reasoning")
_REASONING_REFUSED = re.compile(
    r"(?=.*reasoning(?![_.]effort))(?=.*(unsupported|not permitted|unknown|unrecognized|not allowed|extra))",
    re.I | re.S,
)


class ChatWire(Wire):
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.origin = endpoint, endpoint.name
        self._quirks: set[str] = set()

    @abstractmethod
    def _chunks(self, body: Json) -> AsyncGenerator[Json, None]:
        """Send the body. Without `stream`, the whole completion is the only chunk."""

    def adapt(self, complaint: str) -> bool:
        found = {name for name in ("stream_options", "max_completion_tokens", "prompt_cache_key") if name in complaint}
        if _REASONING_REFUSED.match(complaint):
            found.add("no reasoning")
        elif "reasoning_content" in complaint:
            found.add("reasoning required")
        new = found - self._quirks
        self._quirks |= new
        return bool(new)

    async def send(self, request: Request, progress: Progress | None) -> Reply:
        completion = _Completion()
        async with aclosing(self._chunks(self._body(request, stream=progress is not None))) as chunks:
            async for chunk in chunks:
                text, size = completion.add(chunk)
                if progress:
                    progress(text, size)
        return completion.reply(self.origin)

    def _body(self, request: Request, stream: bool) -> Json:
        settings = request.settings
        body = {name: getattr(settings, name) for name in (*_SETTINGS, *_OPTIONS)}
        body |= {"model": self.endpoint.model, "messages": self._messages(request), "reasoning_effort": request.effort}
        if functions := request.functions():
            body["tools"] = [_tool(function) for function in functions]
            choice, named = settings.tool_choice, {"type": "function", "function": {"name": settings.tool_choice}}
            body["tool_choice"] = choice if choice in (None, "auto", "required", "none") else named
            body["parallel_tool_calls"] = settings.parallel_tool_calls
        if request.output_schema and (schema := request.json_schema) is not None:
            strict = request.output_schema.is_strict_json_schema()
            shape = {"name": "final_output", "strict": strict, "schema": without_limits(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        if "max_completion_tokens" in self._quirks:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if stream and settings.include_usage is not False and "stream_options" not in self._quirks:
            body["stream_options"] = {"include_usage": True}
        body |= {"stream": stream or None, **(settings.extra_args or {})}
        return {name: value for name, value in body.items() if value is not None}

    def _messages(self, request: Request) -> list[Json]:
        messages: list[Json] = [{"role": "system", "content": request.instructions}] if request.instructions else []
        for from_model, group in groupby(attachments_apart(request.items), key=is_from_model):
            items = list(group)
            messages += self._assistant(items) if from_model else filter(None, map(_input_message, items))
        return messages

    def _assistant(self, items: list[Item]) -> list[Json]:
        text = "\n\n".join(text_of(item) for item in items if item.get("role") == "assistant")
        calls = chat_calls(items)
        assistant: Json = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
        if calls and "reasoning required" in self._quirks:  # for turns that came from another model
            assistant["reasoning_content"] = " "
        for data in (item["provider_data"] for item in items if item.get("type") == "reasoning"):
            assistant |= {} if "no reasoning" in self._quirks else data["fields"]
            for call, extra in zip(calls, data.get("calls", ()), strict=False):
                call.update({"extra_content": extra} if extra else {})
        return [assistant] if text or calls else []


class OpenAIChatWire(ChatWire):
    def __init__(self, endpoint: Endpoint, client: AsyncOpenAI) -> None:
        super().__init__(endpoint)
        self._client = client

    def _body(self, request: Request, stream: bool) -> Json:
        body, endpoint = super()._body(request, stream), self.endpoint
        is_openai = endpoint.provider == "azureopenai" or endpoint.base_url is None
        if request.cache_key and is_openai and "prompt_cache_key" not in self._quirks:
            body.setdefault("prompt_cache_key", request.cache_key)
        if endpoint.provider == "openrouter" or "openrouter.ai" in (endpoint.base_url or ""):
            extra: Json = {"reasoning": {"effort": body.pop("reasoning_effort")}} if request.effort else {}
            extra |= {"session_id": request.cache_key} if request.cache_key else {}  # pins one upstream provider
            body["extra_body"] = extra | body.get("extra_body", {})
            if request.cache_key and re.match(r"~?(anthropic|qwen)/", endpoint.model):
                _mark_for_cache(body["messages"])
        return body

    async def _chunks(self, body: Json) -> AsyncGenerator[Json, None]:
        try:
            response: Any = await self._client.chat.completions.create(**body)
        except Exception as error:
            yield WholeReply.unwrap(error)
            return
        if not body.get("stream"):
            yield response.model_dump(warnings=False)
            return
        async with response:
            async for chunk in response:
                yield chunk.model_dump(warnings=False)

    async def close(self) -> None:
        await self._client.close()


def without_ambient_headers(endpoint: Endpoint) -> Json | None:
    """Return default headers that stop OpenAI's client from sending the user's OPENAI_ settings to another server."""
    names = ("OpenAI-Organization", "OpenAI-Project", *ambient_headers("OPENAI_CUSTOM_HEADERS"))
    headers: Json = {name: omit for name in names if name.lower() != "authorization"}
    return headers | {"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.base_url else None


def _mark_for_cache(messages: list[Json]) -> None:
    """Add cache breakpoints to the prompt and to the ends of this request and the last one. Text becomes parts."""
    ends = []
    for index, entry in enumerate(messages):
        if entry["role"] != "assistant":
            if isinstance(entry["content"], str):
                entry["content"] = [{"type": "text", "text": entry["content"] or "(empty)"}]
            following = messages[index + 1]["role"] if index + 1 < len(messages) else "assistant"
            ends += [entry] if following == "assistant" else []
    for entry in [*(entry for entry in messages[:1] if entry["role"] == "system"), *ends[-2:]]:
        for part in [part for part in entry["content"] if part["type"] == "text"][-1:]:
            part["cache_control"] = {"type": "ephemeral"}


def _tool(function: Function) -> Json:
    declared = {"name": function.name, "description": function.description, "parameters": function.schema}
    return {"type": "function", "function": declared | ({"strict": True} if function.strict else {})}


def _input_message(item: Item) -> Json | None:
    if item.get("type") == "function_call_output":
        return {"role": "tool", "tool_call_id": item["call_id"], "content": text_of(item)}
    if "role" not in item:  # the result of a tool that only the Responses API has
        return None
    content = item["content"]
    return {"role": item["role"], "content": content if isinstance(content, str) else [*map(_part, parts_of(item))]}


def _part(part: Item) -> Json:
    if part["type"] == "input_image":
        detail = {"detail": part["detail"]} if part.get("detail") else {}
        return {"type": "image_url", "image_url": {"url": part.get("image_url"), **detail}}
    if part["type"] == "input_file":
        return {"type": "file", "file": {key: part[key] for key in ("file_data", "file_id", "filename") if key in part}}
    return {"type": "text", "text": part["text"]} if "text" in part else dict(part)


class _Completion:
    """Joins the chunks of a stream."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._calls: list[Json] = []
        self._by_index: dict[Any, Json] = {}
        self._details: list[Json] = []
        self._extra: Json = {}
        self._usage: Json = {}
        self._finish: str | None = None
        self._has_choices = False

    def add(self, chunk: Json) -> tuple[str, int]:
        """Return the chunk's text for the user, and its size."""
        choice = (chunk.get("choices") or [{}])[0]
        if error := chunk.get("error") or choice.get("error"):
            raise UpstreamError(error if isinstance(error, dict) else {"message": error})
        delta, self._has_choices = choice.get("delta") or choice.get("message") or {}, self._has_choices or bool(choice)
        self._usage, self._finish = chunk.get("usage") or self._usage, choice.get("finish_reason") or self._finish
        texts = {key: delta[key] for key in ("content", "refusal", *_REASONING_TEXT) if delta.get(key) is not None}
        if isinstance(parts := texts.get("content"), list):
            texts["content"] = "".join(part.get("text", "") for part in parts if isinstance(part.get("text"), str))
        if "reasoning_content" in texts or not isinstance(texts.get("reasoning"), str):  # any-llm adds a copy
            texts.pop("reasoning", None)
        for key, text in texts.items():
            self._texts.setdefault(key, []).append(text)
        self._extra |= delta.get("extra_content") or {}
        self._add_details(delta.get("reasoning_details") or ())
        size = sum(map(len, texts.values())) + sum(map(self._add_call, delta.get("tool_calls") or ()))
        return texts.get("content", ""), size

    def _add_call(self, piece: Json) -> int:
        """Some servers give every call the index 0, or none, so a new id also starts a new call."""
        call, function = self._by_index.get(piece.get("index")), piece.get("function") or {}
        if call is None or (function.get("name") and call["name"] and piece.get("id") not in (None, "", call["id"])):
            call = self._by_index[piece.get("index")] = {"id": "", "name": "", "arguments": [], "extra": None}
            self._calls.append(call)
        call["id"], call["name"] = call["id"] or piece.get("id") or "", call["name"] or function.get("name") or ""
        call["extra"] = piece.get("extra_content") or call["extra"]
        arguments = function.get("arguments") or ""
        call["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        return len(call["arguments"][-1])

    def _add_details(self, pieces: Iterable[Json]) -> None:
        """OpenRouter streams each block of `reasoning_details` in pieces, and wants it back whole."""
        for piece in pieces:
            last = self._details[-1] if self._details else {}
            same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
            if not same or "data" in piece or (last.get("signature") and piece.get("text")):
                self._details.append(dict(piece))
                continue
            for key, value in piece.items():
                last[key] = (
                    (last.get(key) or "") + (value or "")
                    if key in ("text", "summary")
                    else value or last.get(key, value)
                )

    def reply(self, origin: str | None) -> Reply:
        if not self._has_choices or self._finish == "error":
            raise ConnectionError(ENDED_EARLY)
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        fields: Json = {key: texts[key] for key in _REASONING_TEXT if key in texts}
        fields |= {key: v for key, v in (("reasoning_details", self._details), ("extra_content", self._extra)) if v}
        extras = [call["extra"] for call in self._calls]
        items = [reasoning(origin, fields=fields, calls=extras)] if fields or any(extras) else []
        filtered = self._finish == "content_filter"
        if texts.get("content") or (texts.get("refusal") and not filtered):
            items.append(message(texts.get("content", ""), "" if filtered else texts.get("refusal", "")))
        items += [function_call(call["id"], call["name"], "".join(call["arguments"])) for call in self._calls]
        usage, details = self._usage, self._usage.get("prompt_tokens_details") or {}
        return Reply(
            items,
            _ENDINGS.get(self._finish or "", "stop"),
            input_tokens=usage.get("prompt_tokens") or 0,
            cached_tokens=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
            cache_write_tokens=details.get("cache_write_tokens") or 0,
            output_tokens=usage.get("completion_tokens") or 0,
            cost=usage["cost"] if isinstance(usage.get("cost"), int | float) and not usage.get("is_byok") else None,
        )
