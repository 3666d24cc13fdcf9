"""Anthropic's Messages format, through its own client: to Anthropic, Bedrock, Vertex AI and Azure."""

import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import anthropic
import httpx

from augments.core.events import Item, text_of
from augments.models.endpoint import Endpoint, ambient_headers
from augments.models.failures import ENDED_EARLY, NotStreamed
from augments.models.history import is_from_model
from augments.models.schemas import Json
from augments.models.wires import any_llm
from augments.models.wires.base import Progress, Reply, Request, Wire, function_call, message, parts_of, reasoning

_OUTPUT_LIMITS = (
    (r"claude-3-(haiku|opus|sonnet)", 4096),
    (r"claude-3-5", 8192),
    (r"opus-4(-[01]\b|-2025|@|$)", 32_000),
    (r"claude-3-7|-4-5|sonnet-4(-0|-2025|@|$)", 64_000),
)
"""The models that allow less than 128,000 tokens. They are also those whose thinking needs a budget."""
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 24_576, "xhigh": 32_768, "max": 32_768}
_LOWER_LIMIT = re.compile(r"max_tokens: \d+ > (\d+)|exceeds the model limit of (\d+)")
_NO_ROOM = re.compile(r"exceed context limit: (\d+) \+ \d+ > (\d+)")
_ENDINGS: dict[str, Any] = {"max_tokens": "cut", "model_context_window_exceeded": "cut", "refusal": "filtered"}


class MessagesWire(Wire):
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._client = endpoint, _connect(endpoint)
        self.origin = endpoint.name
        limit = next((tokens for names, tokens in _OUTPUT_LIMITS if re.search(names, endpoint.model)), None)
        self._output_limit, self._adaptive = limit or 128_000, limit is None
        self._room: int | None = None
        """Tokens left in the window for the reply. It applies only to the next request."""
        self._quirks: set[str] = set()

    def adapt(self, complaint: str) -> bool:
        if (found := _LOWER_LIMIT.search(complaint)) and (limit := int(found[1] or found[2])) < self._output_limit:
            self._output_limit = limit
            return True
        if (found := _NO_ROOM.search(complaint)) and (room := int(found[2]) - int(found[1])) >= 2048:
            self._room = room
            return True
        quirks = {
            "thinking type": r"thinking\.type|adaptive thinking",
            "format": r"output_config\.format|output format",
        }
        new = {name for name, pattern in quirks.items() if re.search(pattern, complaint)} - self._quirks
        self._quirks |= new
        return bool(new)

    async def send(self, request: Request, progress: Progress | None) -> Reply:
        body = self._body(request)
        if progress is None:  # without a timeout, Anthropic's client refuses a large `max_tokens`
            whole = (await self._client.messages.create(**{"timeout": 3600, **body})).model_dump(exclude_none=True)
            return self._reply(whole["content"], whole.get("stop_reason"), whole["usage"])
        blocks: list[Json] = []
        usage, stop_reason = Json(), None
        async with await self._client.messages.create(stream=True, **body) as events:
            events.response.stream = _WithPings(events.response.stream, progress)
            async for raw in events:
                event = raw.model_dump(exclude_none=True, warnings=False)
                delta = event.get("delta", {})
                usage |= event.get("usage") or event.get("message", {}).get("usage") or {}
                stop_reason = delta.get("stop_reason", stop_reason)
                if event["type"] == "content_block_start":
                    blocks.append(event["content_block"])
                added = {key: delta[key] for key in ("text", "thinking", "signature", "partial_json") if key in delta}
                for key, piece in added.items():
                    blocks[-1][key] = blocks[-1].get(key, "") + piece
                progress(added.get("text", ""), sum(map(len, added.values())))
        if stop_reason is None:
            raise (ConnectionError if usage else NotStreamed)(ENDED_EARLY)
        return self._reply(blocks, stop_reason, usage)

    def _body(self, request: Request) -> Json:
        settings = request.settings
        max_tokens = min(filter(None, (settings.max_tokens, self._output_limit, self._room)))
        self._room = None
        system, messages = _messages(request)
        extra = dict(settings.extra_args or {})  # it may use the names of Chat Completions
        if stop := extra.pop("stop", None):
            extra["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        effort = extra.pop("reasoning_effort", request.effort)
        thinking, config = self._thinking(None if effort == "auto" else effort, max_tokens)
        if (schema := request.json_schema) is not None:
            if shape := self._output_format(schema):
                config["format"] = shape
            else:
                system.append(
                    {"type": "text", "text": f"Your final answer must be JSON that fits: {json.dumps(schema)}"}
                )
        if request.cache_key:  # also mark the last request's end: the cache looks back only 20 blocks
            for blocks in filter(None, [system, *[m["content"] for m in messages if m["role"] == "user"][-2:]]):
                blocks[-1]["cache_control"] = {"type": "ephemeral"}
        body: Json = {"model": self._endpoint.model, "max_tokens": max_tokens, "messages": messages, "system": system}
        body |= {"thinking": thinking, "output_config": config, "metadata": settings.metadata}
        body["tools"] = [
            {"name": f.name, "description": f.description, "input_schema": f.schema} for f in request.functions()
        ]
        body["tool_choice"] = body["tools"] and _tool_choice(settings.tool_choice, settings.parallel_tool_calls)
        body |= {name: getattr(settings, name) for name in ("extra_headers", "extra_query", "extra_body")}
        sampling = {name: value for name in ("temperature", "top_p") if (value := getattr(settings, name)) is not None}
        return {name: value for name, value in body.items() if value} | sampling | extra

    def _thinking(self, effort: str | None, max_tokens: int) -> tuple[Json | None, Json]:
        """With no effort, nothing is sent, and the model does what it does by default."""
        refused = "thinking type" in self._quirks
        if effort is None or effort == "none":
            return {"type": "disabled"} if effort and not refused else None, {}
        if self._adaptive != refused:
            return {"type": "adaptive"}, {"effort": "low" if effort == "minimal" else effort}
        budget = min(_BUDGETS[effort], max_tokens - 1024)
        return {"type": "enabled", "budget_tokens": budget} if budget >= 1024 else None, {}

    def _output_format(self, schema: Json) -> Json | None:
        if "format" not in self._quirks:
            with suppress(ValueError, AssertionError, TypeError):  # it takes only a subset of JSON Schema
                return {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
        return None

    def _reply(self, blocks: list[Json], stop_reason: str | None, usage: Json) -> Reply:
        items: list[Item] = []
        for block in blocks:
            if block["type"] == "text" and items and items[-1]["type"] == "message":  # as around a citation
                items[-1] = message(text_of(items[-1]) + block["text"])
            elif block["type"] == "text" and block["text"]:
                items.append(message(block["text"]))
            elif block["type"] == "tool_use":
                arguments = block.get("partial_json") or json.dumps(block.get("input", {}))
                items.append(function_call(block["id"], block["name"], arguments))
            elif block["type"] == "redacted_thinking" or block.get("signature"):  # a cut block has no signature
                keys = ("type", "thinking", "signature", "data")
                items.append(reasoning(self.origin, block={key: block[key] for key in keys if key in block}))
        read, written = (usage.get(f"cache_{kind}_input_tokens", 0) for kind in ("read", "creation"))
        return Reply(
            items,
            _ENDINGS.get(stop_reason or "", "stop"),
            input_tokens=usage.get("input_tokens", 0) + read + written,
            cached_tokens=read,
            cache_write_tokens=written,
            output_tokens=usage.get("output_tokens", 0),
        )

    async def close(self) -> None:
        await self._client.close()


class _WithPings(httpx.AsyncByteStream):
    """Reports pings as progress. Anthropic's client hides them, and nothing else is sent during hidden thinking."""

    def __init__(self, inner: httpx.AsyncByteStream, progress: Progress) -> None:
        self._inner, self._progress = inner, progress

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._inner:
            self._progress("", 0)
            yield chunk

    async def aclose(self) -> None:
        await self._inner.aclose()


def _connect(endpoint: Endpoint) -> Any:
    """any-llm finds each service's credentials. Its own client for Bedrock blocks when a stream stalls."""
    llm: Any = any_llm.create(endpoint)
    if endpoint.provider != "bedrock":
        return _without_ambient_headers(llm.client, endpoint)
    key = endpoint.api_key or os.environ.get(llm.ENV_API_KEY_NAME)
    where = {"aws_region": llm.client.meta.region_name, "base_url": llm.client.meta.endpoint_url}
    llm.client.close()
    return anthropic.AsyncAnthropicBedrock(api_key=key, max_retries=0, **where)


def _without_ambient_headers(client: Any, endpoint: Endpoint) -> Any:
    names = ambient_headers("ANTHROPIC_CUSTOM_HEADERS") if endpoint.base_url else []
    kept = {name.lower(): value for name, value in client.auth_headers.items()}
    headers = {name: kept.get(name.lower(), anthropic.omit) for name in names}
    return client.with_options(default_headers=headers) if headers else client


def _tool_choice(choice: Any, parallel: bool | None) -> Json | None:
    if choice == "none":
        return {"type": "none"}
    kind = {"type": "auto"} if choice in (None, "auto") else {"type": "any"}
    kind = kind if choice in (None, "auto", "required") else {"type": "tool", "name": choice}
    return kind | {"disable_parallel_tool_use": True} if parallel is False else choice and kind


def _messages(request: Request) -> tuple[list[Json], list[Json]]:
    """Return the system blocks and the messages. Consecutive items with the same role become one message."""
    system = _blocks({"content": request.instructions})
    messages: list[Json] = []
    for item in request.items:
        if item.get("role") in ("system", "developer"):
            system += _blocks(item)
        elif content := _content(item):
            role = "assistant" if is_from_model(item) else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += content
    return system, messages


def _content(item: Item) -> list[Json]:
    id = re.sub(r"[^\w-]", "_", item.get("call_id") or "", flags=re.ASCII)  # other providers' ids may have : or .
    match item.get("type"):
        case "reasoning":
            return [dict(item["provider_data"]["block"])]
        case "function_call":
            return [{"type": "tool_use", "id": id, "name": item["name"], "input": json.loads(item["arguments"])}]
        case "function_call_output":
            return [{"type": "tool_result", "tool_use_id": id, **({"content": b} if (b := _blocks(item)) else {})}]
    return _blocks(item) if "role" in item else []


def _blocks(item: Item) -> list[Json]:
    """Blank text is refused, so it is left out."""
    blocks: list[Json] = []
    for part in parts_of(item):
        if url := part.get("image_url") or part.get("file_data") or part.get("file_url"):
            kind, is_inline, data = url.removeprefix("data:").partition(";base64,")
            source = {"type": "base64", "media_type": kind, "data": data} if is_inline else {"type": "url", "url": url}
            blocks.append({"type": "image" if part["type"] == "input_image" else "document", "source": source})
        elif (text := text_of({"content": [part]})).strip():
            blocks.append({"type": "text", "text": text})
    return blocks
