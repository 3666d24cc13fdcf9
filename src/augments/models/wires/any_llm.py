"""Reach a provider through any-llm, which translates from the Chat Completions format."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from any_llm import AnyLLM
from any_llm.exceptions import AnyLLMError, MissingApiKeyError, UnsupportedProviderError
from openai import AsyncOpenAI

from augments.core.errors import ConfigError, install_command, unknown
from augments.core.tasks import maybe_await
from augments.models.endpoint import OWN_SERVER, Endpoint, missing_key
from augments.models.failures import ENDED_EARLY, NotStreamed
from augments.models.schemas import Json
from augments.models.wires.base import Request
from augments.models.wires.chat import ChatWire, without_ambient_headers

_GOOGLE = ("gemini", "vertexai")
_LOST_ENDINGS = {"MALFORMED_FUNCTION_CALL": "malformed", "UNEXPECTED_TOOL_CALL": "malformed", "OTHER": "error"}
"""Gemini's finish reasons that any-llm drops, or reports as a normal stop."""
_lost_ending: ContextVar[str | None] = ContextVar("lost_ending", default=None)


def create(endpoint: Endpoint) -> Any:
    try:
        has_retries = AnyLLM.get_provider_class(endpoint.provider).MAX_RETRIES_SUPPORT != "unsupported"
        retries: Json = {"max_retries": 0} if has_retries else {}
        llm: Any = AnyLLM.create(
            endpoint.provider, endpoint.api_key, endpoint.base_url, unified_exceptions=True, **retries
        )
        if endpoint.base_url and isinstance(getattr(llm, "client", None), AsyncOpenAI):
            llm.client = llm.client.with_options(default_headers=without_ambient_headers(endpoint))
        return llm
    except MissingApiKeyError as error:
        raise missing_key(error.env_var_name, endpoint.name) from None
    except UnsupportedProviderError:
        problem = unknown("provider", endpoint.provider, AnyLLM.get_supported_providers())
        raise ConfigError(f"{problem} {OWN_SERVER}") from None
    except AnyLLMError as error:
        raise ConfigError(f"{endpoint.name} cannot be used: {error}") from error
    except ImportError:
        command = install_command(f"any-llm-sdk[{endpoint.provider}]")
        raise ConfigError(f"{endpoint.name} needs its client: {command}") from None


def _note_endings(models: Any) -> None:
    """Patch a Google client so that it sets `_lost_ending`."""
    whole, streamed = models.generate_content, models.generate_content_stream

    def note(response: Any) -> Any:
        for candidate in (each for each in response.candidates or () if each.finish_reason):
            _lost_ending.set(_LOST_ENDINGS.get(candidate.finish_reason.value))
        return response

    async def noted(stream: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        async with aclosing(stream):
            async for chunk in stream:
                yield note(chunk)

    async def generate(**arguments: Any) -> Any:
        return note(await whole(**arguments))

    async def generate_stream(**arguments: Any) -> Any:
        return noted(await streamed(**arguments))

    models.generate_content, models.generate_content_stream = generate, generate_stream


class AnyLLMChatWire(ChatWire):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._llm = create(endpoint)
        if endpoint.provider in _GOOGLE:
            _note_endings(self._llm.client.aio.models)

    def _body(self, request: Request, stream: bool) -> Json:
        body, provider = super()._body(request, stream), self.endpoint.provider
        for name in ("verbosity", "store"):
            body.pop(name, None)
        if headers := body.pop("extra_headers", None):
            spelling = {"http_options": {"headers": headers}} if provider in _GOOGLE else {"http_headers": headers}
            body |= spelling if provider in (*_GOOGLE, "mistral") else {"extra_headers": headers}
        if provider in _GOOGLE and "tools" in body:  # any-llm's own conversion drops what is nested in a schema
            declared = [
                {"name": f.name, "description": f.description, "parameters_json_schema": f.schema}
                for f in request.functions()
            ]
            body["tools"] = [{"function_declarations": declared}]
        if provider == "bedrock":  # any-llm would read its stream on the event loop
            body.pop("stream", None)
            body.pop("stream_options", None)
        return body

    async def _chunks(self, body: Json) -> AsyncGenerator[Json, None]:
        _lost_ending.set(None)
        response: Any = await self._llm.acompletion(**body)
        began = finished = has_content = not body.get("stream")
        if not body.get("stream"):
            yield response.model_dump(warnings=False)
        else:
            async with aclosing(response):
                async for chunk in response:
                    began = True
                    for choice in chunk.choices:
                        finished |= choice.finish_reason is not None
                        has_content |= bool(choice.delta.content or choice.delta.tool_calls or choice.delta.reasoning)
                    yield chunk.model_dump(warnings=False)
        if ending := _lost_ending.get():
            yield {"choices": [{"finish_reason": ending}]}
        elif not began or (has_content and not finished):
            raise (ConnectionError if began else NotStreamed)(ENDED_EARLY)

    async def close(self) -> None:
        client: Any = getattr(self._llm, "client", None)
        if closing := getattr(getattr(client, "aio", None), "aclose", None) or getattr(client, "close", None):
            await maybe_await(closing())
