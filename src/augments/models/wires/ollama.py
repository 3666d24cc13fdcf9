"""Ollama's own API. Its `/v1` cannot set the window, and silently drops what does not fit."""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Self

import httpx2

from augments.models.endpoint import Endpoint
from augments.models.failures import ENDED_EARLY, UpstreamError
from augments.models.schemas import Json
from augments.models.spec import ModelSettings
from augments.models.wires.chat import ChatWire

_WINDOW = 16_384
"""The smallest window that we request. Ollama's default of 4,096 tokens is too small for an agent."""
_OPTIONS = {name: name for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed", "stop")}
_OPTIONS["max_tokens"] = "num_predict"


class OllamaWire(ChatWire):
    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient, window: int) -> None:
        super().__init__(endpoint)
        self._http, self.window = http, window

    @classmethod
    async def connect(cls, endpoint: Endpoint, wanted: int | None, settings: ModelSettings) -> Self | None:
        """None if the server does not describe the model. Then its `/v1` is used, which also gives the right error."""
        http = httpx2.AsyncClient(
            base_url=(endpoint.base_url or "").rstrip("/").removesuffix("/v1"),
            headers={"Authorization": f"Bearer {endpoint.api_key}", **(settings.extra_headers or {})},
            timeout=httpx2.Timeout(None, connect=10),
            trust_env=not endpoint.on_own_network,
        )
        try:
            about = (await http.post("/api/show", json={"model": endpoint.model}, timeout=10)).raise_for_status().json()
            trained = next((v for key, v in about["model_info"].items() if key.endswith(".context_length")), None)
        except (httpx2.HTTPError, ValueError, KeyError, AttributeError):
            await http.aclose()
            return None
        options = (settings.extra_body or {}).get("options")
        if isinstance(options, dict) and isinstance(asked := options.get("num_ctx"), int):
            wanted = wanted or asked
        if own := re.search(r"^num_ctx\s+(\d+)", about.get("parameters") or "", re.MULTILINE):
            wanted = wanted or int(own[1])
        if not wanted:
            wanted = _WINDOW
            with suppress(httpx2.HTTPError, ValueError, KeyError):  # a loaded model keeps a larger window
                loaded = (await http.get("/api/ps", timeout=10)).json()["models"]
                tags = (endpoint.model, f"{endpoint.model}:latest")
                wanted = max([wanted, *(model["context_length"] for model in loaded if model["name"] in tags)])
        return cls(endpoint, http, min(wanted, trained or wanted))

    async def _chunks(self, body: Json) -> AsyncGenerator[Json, None]:
        options = {_OPTIONS[name]: value for name, value in body.items() if name in _OPTIONS}
        names = {c["id"]: c["function"]["name"] for m in body["messages"] for c in m.get("tool_calls", ())}
        sent: Json = {"model": body["model"], "messages": [_message(entry, names) for entry in body["messages"]]}
        sent |= {"stream": bool(body.get("stream")), "truncate": False, "shift": False, **body.get("extra_body", {})}
        sent["options"] = {**options, **sent.get("options", {}), "num_ctx": self.window}
        if "tools" in body and body.get("tool_choice") != "none":
            sent["tools"] = body["tools"]
        if "response_format" in body:
            sent["format"] = body["response_format"]["json_schema"]["schema"]
        if effort := body.get("reasoning_effort"):
            sent["think"] = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}.get(effort, effort)
        calls, done = 0, False
        async with self._http.stream("POST", "/api/chat", json=sent, headers=body.get("extra_headers")) as response:
            if response.is_error:
                raise UpstreamError({"message": _error(await response.aread()), "code": response.status_code})
            async for line in response.aiter_lines():
                chunk = json.loads(line or "{}")
                said, done = chunk.get("message", {}), done or chunk.get("done", False)
                made = [{**call, "index": (calls := calls + 1)} for call in said.get("tool_calls") or ()]
                delta = {"content": said.get("content"), "reasoning": said.get("thinking"), "tool_calls": made}
                usage = {"prompt_tokens": chunk.get("prompt_eval_count"), "completion_tokens": chunk.get("eval_count")}
                choice = {"delta": delta, "finish_reason": chunk.get("done_reason")}
                yield {"choices": [choice], "usage": usage if chunk.get("done") else None, "error": chunk.get("error")}
        if not done:
            raise ConnectionError(ENDED_EARLY)

    async def close(self) -> None:
        await self._http.aclose()


def _message(entry: Json, names: dict[str, str]) -> Json:
    content = entry["content"] or ""
    parts: list[Json] = content if isinstance(content, list) else [{"text": content}]
    converted = {
        "images": [part["image_url"]["url"].partition(";base64,")[2] for part in parts if "image_url" in part],
        "thinking": entry.get("reasoning"),
        "tool_name": names.get(entry.get("tool_call_id", "")),
        "tool_call_id": entry.get("tool_call_id"),
        "tool_calls": [
            {"id": call["id"], "function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
            for call in entry.get("tool_calls", ())
        ],
    }
    text = "\n".join(part["text"] for part in parts if "text" in part)
    return {"role": entry["role"], "content": text} | {key: value for key, value in converted.items() if value}


def _error(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):
        return body.decode(errors="replace")
