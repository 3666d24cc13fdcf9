"""Send through an openai-agents `Model`: its client for the Responses API, a script, or a model of the user's."""

import dataclasses
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any, cast

import agents
from openai.types.responses import Response

from augments.core.events import Item
from augments.models.failures import ENDED_EARLY, UpstreamError, WholeReply
from augments.models.history import attachments_apart
from augments.models.wires.base import Progress, Reply, Request, Wire


class SdkWire(Wire):
    traces_itself = True

    def __init__(self, model: agents.Model) -> None:
        self.model = model

    def can_read(self, reasoning: Item) -> bool:
        return (reasoning.get("provider_data") or {}).get("origin") is None

    async def send(self, request: Request, progress: Progress | None) -> Reply:
        if progress is None:
            response = await self._call(self.model.get_response, request)
            return _reply(response.output, response.usage)
        if request.settings.include_usage is None:
            request = dataclasses.replace(request, settings=dataclasses.replace(request.settings, include_usage=True))
        finished = []
        async with aclosing(self._call(self.model.stream_response, request)) as events:
            response, incomplete = None, False
            async for event in events:
                delta = getattr(event, "delta", "") or ""
                progress(delta if event.type == "response.output_text.delta" else "", len(delta))
                if event.type == "response.output_item.done":
                    finished.append(event.item)
                elif event.type == "response.completed":
                    response = event.response
                elif event.type == "response.incomplete":  # reading on would raise
                    response, incomplete = event.response, True
                    break
                elif event.type == "response.failed" and event.response.error:
                    raise _failed(event.response.error.model_dump(warnings=False))
        if response is None:
            raise ConnectionError(ENDED_EARLY)
        return _from_response(response, response.output or finished, incomplete)

    def _call(self, method: Callable[..., Any], request: Request) -> Any:
        takes_images = isinstance(self.model, agents.OpenAIResponsesModel)
        return method(
            system_instructions=request.instructions,
            input=list(request.items) if takes_images else attachments_apart(request.items),
            model_settings=request.settings,
            tools=list(request.tools),
            output_schema=request.output_schema,
            handoffs=list(request.handoffs),
            tracing=request.tracing,
            previous_response_id=None,
            conversation_id=None,
            prompt=request.prompt,
        )


class ResponsesWire(SdkWire):
    def __init__(self, model: agents.Model, origin: str | None, close: Callable[[], Awaitable[None]]) -> None:
        super().__init__(model)
        self.origin, self._close = origin, close
        self._defaults = {"encrypted_content", "prompt_cache_key"}

    def can_read(self, reasoning: Item) -> bool:
        data = reasoning.get("provider_data")
        return not data or (self.origin is not None and data.get("origin") == self.origin)

    def adapt(self, complaint: str) -> bool:
        text = complaint.lower().replace("encrypted content is not supported", "encrypted_content include")
        refused = {"prompt_cache_key"} if "prompt_cache_key" in text else set()
        refused |= {"encrypted_content"} if "include" in text else set()
        refused &= self._defaults
        self._defaults -= refused
        return bool(refused)

    async def send(self, request: Request, progress: Progress | None) -> Reply:
        settings = request.settings
        if "encrypted_content" in self._defaults:  # so that reasoning does not depend on what the server has stored
            include = dict.fromkeys([*(settings.response_include or ()), "reasoning.encrypted_content"])
            settings = dataclasses.replace(settings, response_include=list(include))
        if request.cache_key and "prompt_cache_key" in self._defaults:
            extra_args = {"prompt_cache_key": request.cache_key, **(settings.extra_args or {})}
            settings = dataclasses.replace(settings, extra_args=extra_args)
        items = [{key: value for key, value in item.items() if key != "provider_data"} for item in request.items]
        try:
            reply = await super().send(dataclasses.replace(request, items=items, settings=settings), progress)
        except Exception as error:
            if (body := WholeReply.unwrap(error)).get("error"):
                raise _failed(body["error"]) from None
            reply = _from_response(response := Response.construct(**body), response.output or [])
        for item in reply.items:
            if self.origin and item["type"] == "reasoning":
                item["provider_data"] = {"origin": self.origin}
        return reply

    async def close(self) -> None:
        await self._close()


def _failed(error: dict[str, Any]) -> UpstreamError:
    """A failed response has no HTTP status, so its code says whether the request was at fault."""
    code = str(error.get("code"))
    is_refusal = "invalid" in code or "image" in code
    return UpstreamError(error | {"message": f"{error.get('message')} ({code})", "code": 400} if is_refusal else error)


def _from_response(response: Any, output: list[Any], incomplete: bool = False) -> Reply:
    reply = _reply(output, response.usage)
    if incomplete or getattr(response, "status", None) == "incomplete":
        reason = getattr(getattr(response, "incomplete_details", None), "reason", None)
        reply.ending = "filtered" if reason == "content_filter" else "cut"
    return reply


def _reply(output: list[Any], usage: Any) -> Reply:
    (response := agents.ModelResponse([], agents.Usage(), None)).output = output
    items = cast(list[Item], response.to_input_items())
    details = getattr(usage, "input_tokens_details", None)
    return Reply(
        items,
        "cut" if any(item.get("status") == "incomplete" and item["type"] == "message" for item in items) else "stop",
        input_tokens=getattr(usage, "input_tokens", 0) or 0,
        cached_tokens=getattr(details, "cached_tokens", 0) or 0,
        cache_write_tokens=getattr(details, "cache_write_tokens", 0) or 0,
        output_tokens=getattr(usage, "output_tokens", 0) or 0,
    )
