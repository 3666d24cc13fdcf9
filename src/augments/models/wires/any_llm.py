"""Reach a provider through any-llm, which translates from the Chat Completions format."""

from collections.abc import AsyncGenerator
from typing import Any

from any_llm import AnyLLM
from any_llm.exceptions import AnyLLMError, MissingApiKeyError, UnsupportedProviderError

from augments.core.errors import ConfigError, install_command, unknown
from augments.core.tasks import maybe_await
from augments.models.endpoint import OWN_SERVER, Endpoint, missing_key
from augments.models.failures import NotStreamed
from augments.models.wires.base import Request
from augments.models.wires.chat import ChatWire, Json

_GOOGLE = ("gemini", "vertexai")


def create(endpoint: Endpoint) -> AnyLLM:
    name = f"{endpoint.provider}/{endpoint.model}"
    try:
        retries: Json = (
            {"max_retries": 0}
            if AnyLLM.get_provider_class(endpoint.provider).MAX_RETRIES_SUPPORT != "unsupported"
            else {}
        )
        return AnyLLM.create(endpoint.provider, endpoint.api_key, endpoint.base_url, unified_exceptions=True, **retries)
    except MissingApiKeyError as error:
        raise missing_key(error.env_var_name, name) from None
    except UnsupportedProviderError:
        problem = unknown("provider", endpoint.provider, AnyLLM.get_supported_providers())
        raise ConfigError(f"{problem} {OWN_SERVER}") from None
    except AnyLLMError as error:
        raise ConfigError(f"{name} cannot be used: {error}") from error
    except ImportError:
        raise ConfigError(f"{name} needs its client: {install_command(f'any-llm-sdk[{endpoint.provider}]')}") from None


class AnyLLMChatWire(ChatWire):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._llm = create(endpoint)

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
        response: Any = await self._llm.acompletion(**body)
        if not body.get("stream"):
            yield response.model_dump(warnings=False)
            return
        began = finished = has_content = False
        try:
            async for chunk in response:
                began = True
                for choice in chunk.choices:
                    finished |= choice.finish_reason is not None
                    has_content |= bool(choice.delta.content or choice.delta.tool_calls or choice.delta.reasoning)
                yield chunk.model_dump(warnings=False)
        finally:
            await response.aclose()
        if not began or (has_content and not finished):
            raise (ConnectionError if began else NotStreamed)("the stream ended before the reply did")

    async def close(self) -> None:
        client: Any = getattr(self._llm, "client", None)
        if closing := getattr(getattr(client, "aio", None), "aclose", None) or getattr(client, "close", None):
            await maybe_await(closing())
