"""Turn requests, replies and usage into the attribute values of the GenAI conventions."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from augments.core.events import Item, Usage, calls_in, text_of
from augments.runner.conversation import call_name

if TYPE_CHECKING:
    from augments.models.client import Client
    from augments.models.wires.base import Reply, Request

_SETTINGS = ("temperature", "top_p", "max_tokens", "frequency_penalty", "presence_penalty")
_FINISH_REASONS = {"cut": "length", "filtered": "content_filter", "malformed_call": "error"}
_PROVIDERS = {
    "azureopenai": "azure.ai.openai",
    "azureanthropic": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertexai": "gcp.vertex_ai",
    "vertexaianthropic": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
"""The providers that have a different name in the GenAI conventions."""


def of_request(client: "Client", request: "Request") -> dict[str, Any]:
    endpoint = client._endpoint
    provider, url = endpoint.provider if endpoint else "custom", urlsplit((endpoint and endpoint.base_url) or "")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": endpoint.model if endpoint else client.spec.name,
        "gen_ai.output.type": "json" if request.json_schema else None,
        "server.address": url.hostname,
        "server.port": url.port or {"http": 80, "https": 443}.get(url.scheme),
        **{f"gen_ai.request.{name}": getattr(request.settings, name) for name in _SETTINGS},
    }


def of_usage(now: Usage, before: Usage) -> dict[str, int | float]:
    tokens: dict[str, int | float] = {
        "gen_ai.usage.input_tokens": now.input_tokens - before.input_tokens,
        "gen_ai.usage.output_tokens": now.output_tokens - before.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": now.cached_tokens - before.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": now.cache_write_tokens - before.cache_write_tokens,
    }
    return tokens if now.cost is None else tokens | {"augments.usage.cost": now.cost - (before.cost or 0)}


def finish_reason(reply: "Reply") -> str:
    return _FINISH_REASONS.get(reply.ending) or ("tool_call" if calls_in(reply.items) else "stop")


def arguments(call: Item) -> Any:
    """Parse a call's arguments, so that redaction sees their names and unescaped values."""
    given: Any = call.get("arguments", call.get("input", call.get("action")))
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(given)
    return given


def parts(item: Item) -> list[Item]:
    """Images, files and encrypted reasoning are left out."""
    kind, id = item.get("type", "message"), item.get("call_id") or item.get("id")
    if kind.endswith("_call"):
        return [{"type": "tool_call", "id": id, "name": call_name(item), "arguments": arguments(item)}]
    if kind.endswith("_output"):
        return [{"type": "tool_call_response", "id": id, "response": text_of(item)}]
    text = text_of(item) or text_of({"content": item.get("summary")})
    return [{"type": "reasoning" if kind == "reasoning" else "text", "content": text}] if text else []


def messages(items: Iterable[Item]) -> list[Item]:
    """The items of one reply become one message."""
    merged: list[Item] = []
    for item in items:
        role = item.get("role") or ("tool" if item.get("type", "").endswith("_output") else "assistant")
        if not (merged and role == merged[-1]["role"] == "assistant"):
            merged.append({"role": role, "parts": []})
        merged[-1]["parts"] += parts(item)
    return merged


def output(content: list[Item], reason: str) -> list[Item]:
    return [{"role": "assistant", "parts": content, "finish_reason": reason}]
