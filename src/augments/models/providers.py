"""Choose and build the wire for an endpoint."""

import re
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import httpx2
from agents import OpenAIResponsesModel
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from augments.core.errors import ModelError
from augments.models.endpoint import Endpoint
from augments.models.failures import ENDED_EARLY, NOT_JSON, WholeReply
from augments.models.wires.base import Wire
from augments.models.wires.chat import OpenAIChatWire, without_ambient_headers
from augments.models.wires.sdk import ResponsesWire

_FINISHED = re.compile(rb'"finish_reason"\s*:\s*"|data: ?\[DONE\]')
_STREAMED = re.compile(rb'"stream"\s*:\s*true')


def connect(endpoint: Endpoint) -> tuple[Wire, AsyncOpenAI | None]:
    """The wire, and its client if that is OpenAI's. No request is made yet."""
    if endpoint.about.needs:
        return _through_any_llm(endpoint), None
    on_loopback = urlsplit(endpoint.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")
    http = DefaultAsyncHttpxClient(event_hooks={"response": [_inspect]}, trust_env=not on_loopback)
    headers = without_ambient_headers(endpoint)
    client = AsyncOpenAI(
        api_key=endpoint.api_key, base_url=endpoint.base_url, max_retries=0, default_headers=headers, http_client=http
    )
    if endpoint.api == "chat":
        return OpenAIChatWire(endpoint, client), client
    # OpenAI's own items are left unmarked, so that `result.history` is also valid input for its API.
    origin = endpoint.name if endpoint.base_url else None
    return ResponsesWire(OpenAIResponsesModel(endpoint.model, client), origin, client.close), client


def _through_any_llm(endpoint: Endpoint) -> Wire:
    from augments.models.wires import any_llm, messages

    if endpoint.api == "messages":
        return messages.MessagesWire(endpoint)
    if endpoint.api == "chat":
        return any_llm.AnyLLMChatWire(endpoint)
    from agents.extensions.models.any_llm_model import AnyLLMModel

    client, name = getattr(any_llm.create(endpoint), "client", None), endpoint.name
    if endpoint.base_url and isinstance(client, AsyncOpenAI):  # it has no ambient headers
        return ResponsesWire(OpenAIResponsesModel(endpoint.model, client), name, client.close)
    model = AnyLLMModel(name, base_url=endpoint.base_url, api_key=endpoint.api_key, api="responses")
    return ResponsesWire(model, name, model.close)


async def _inspect(response: httpx2.Response) -> None:
    """Detect what OpenAI's client hides: a reply that was not streamed as requested, or is incomplete."""
    path, kind = response.url.path, response.headers.get("content-type", "")
    if not (response.is_success and path.endswith(("/chat/completions", "/responses"))):
        return
    streamed = _STREAMED.search(response.request.content)
    if "text/event-stream" in kind and streamed:
        if path.endswith("/chat/completions") and "content-encoding" not in response.headers:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _WholeStream(response.stream)
    elif (content := (await response.aread()).lstrip()).startswith(b"{"):
        if streamed or response.json().get("status") == "incomplete":
            raise WholeReply(response.json())
    elif not (streamed and content.startswith((b"data:", b"event:", b":"))):
        raise ModelError(f"{response.url} failed: {NOT_JSON}")


class _WholeStream(httpx2.AsyncByteStream):
    """Raises if a chat stream ends early. Otherwise half a tool call would look like a complete reply."""

    def __init__(self, inner: httpx2.AsyncByteStream) -> None:
        self._inner = inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        finished, tail = False, b""
        async for chunk in self._inner:
            finished, tail = finished or bool(_FINISHED.search(tail + chunk)), (tail + chunk)[-40:]
            yield chunk
        if not finished:
            raise httpx2.RemoteProtocolError(ENDED_EARLY)

    async def aclose(self) -> None:
        await self._inner.aclose()
