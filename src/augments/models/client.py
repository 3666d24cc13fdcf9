"""One run's connection to one model."""

import asyncio
import dataclasses
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import agents
from openai import AsyncOpenAI

from augments.core.errors import AugmentsError, ContextError, ModelError
from augments.core.events import Event, Item, ModelRetried, TextDelta, Usage, text_of
from augments.core.tasks import active_timeout
from augments.core.tokens import fetch_vocabulary
from augments.models.chat import attachments_apart
from augments.models.endpoint import Endpoint, resolve
from augments.models.facts import Facts, look_up, served_window
from augments.models.failures import diagnose
from augments.models.player import Player
from augments.models.providers import connect
from augments.models.script import ScriptedModel
from augments.models.spec import ModelSettings, ModelSpec

_RETRIES_WHEN_NEVER_REACHED = 2
_USAGE_FIELDS = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")


@dataclass(frozen=True)
class Request:
    instructions: str | None
    items: Sequence[Item]
    settings: agents.ModelSettings
    tools: Sequence[agents.Tool] = ()
    output_schema: agents.AgentOutputSchemaBase | None = None
    handoffs: Sequence[agents.Handoff[Any, Any]] = ()
    tracing: agents.ModelTracing = agents.ModelTracing.DISABLED
    prompt: Any = None


def to_settings(settings: ModelSettings) -> agents.ModelSettings:
    return agents.ModelSettings(**settings.model_dump(exclude_none=True))


class Client:
    """Making one can block on imports, and raises `ConfigError` for a missing key."""

    def __init__(self, model: Any) -> None:
        self._endpoint: Endpoint | None = None
        self._openai: AsyncOpenAI | None = None
        self._reached = False
        self.was_cut = False
        """Whether the last reply ended at the limit of tokens."""
        if isinstance(model, ScriptedModel):
            player = Player(model)
            self.model: agents.Model = player
            recorded = player.recording.window if player.recording else None
            self.spec = ModelSpec(name="the script", stream=False)
            self.facts = Facts(model.context_window or recorded, lambda usage: 0.0)
            return
        if isinstance(model, agents.Model):
            name = getattr(model, "model", None)
            self.model = model
            self.spec = ModelSpec(name=name if name and isinstance(name, str) else type(model).__name__)
        else:
            self.spec = ModelSpec(name=model) if isinstance(model, str) else model
            self._endpoint = resolve(self.spec)
            self.model, self._openai = connect(self._endpoint, lambda: setattr(self, "was_cut", True))
        self.facts = look_up(self.spec, self._endpoint)

    async def prepare(self) -> None:
        """Learn what can be learnt before the first request. Nothing here can fail the run."""
        if self._endpoint is None:
            return
        if self._endpoint.hosted:
            fetch_vocabulary()
        elif self._openai and not self.spec.context_window:
            window = await served_window(self._openai, self._endpoint.model)
            self.facts = dataclasses.replace(self.facts, window=window or self.facts.window)

    async def close(self) -> None:
        """A `Model` that the user gave stays open: it is theirs."""
        if self._endpoint:
            await (self._openai or self.model).close()

    def priced(self, requests: int, input_tokens: int, cached_tokens: int, output_tokens: int) -> Usage:
        usage = Usage(
            requests=requests,
            input_tokens=input_tokens,
            cached_tokens=cached_tokens,
            output_tokens=output_tokens,
            total_tokens=input_tokens + output_tokens,
        )
        return usage.model_copy(update={"cost": self.facts.cost(usage) if self.facts.cost else None})

    async def respond(self, request: Request, emit: Callable[[Event], None], live: bool) -> agents.ModelResponse:
        """Ask, and ask again after a failure that may pass. With `live`, text is emitted as it comes."""
        attempt = 1
        while True:
            try:
                async with active_timeout(request.settings.timeout):
                    response = await self._attempt(request, emit, live)
                self._reached = True
                return response
            except AugmentsError:
                raise
            except Exception as error:
                retry = self._retry_or_raise(error, attempt)
            emit(retry)
            await asyncio.sleep(retry.delay)
            attempt += 1

    def _retry_or_raise(self, error: Exception, attempt: int) -> ModelRetried:
        failure = diagnose(error)
        summary = self._without_key(failure.summary)
        if failure.overflow:
            self.facts = dataclasses.replace(self.facts, window=failure.window or self.facts.window)
            raise ContextError(self._explain(summary, unreachable=False, attempts=1)) from error
        retries = self.spec.retries
        if failure.unreachable and not self._reached:
            retries = min(retries, _RETRIES_WHEN_NEVER_REACHED)
        if not failure.passing or attempt > retries:
            raise ModelError(self._explain(summary, failure.unreachable, attempt)) from error
        return ModelRetried(attempt=attempt, delay=failure.delay(attempt), error=summary)

    @property
    def replays(self) -> bool:
        return isinstance(self.model, Player) and self.model.recording is not None

    def skip(self, replies: Sequence[Sequence[Item]], redact: Callable[[str], str]) -> None:
        if isinstance(self.model, Player):
            self.model.skip(replies, redact)

    @property
    def api_key(self) -> str | None:
        return self._endpoint.api_key if self._endpoint else None

    def _without_key(self, text: str) -> str:
        key = self.api_key or ""
        return text.replace(key, "[key]") if len(key) > 4 else text

    def _explain(self, summary: str, unreachable: bool, attempts: int) -> str:
        url = self._endpoint and self._endpoint.base_url
        where = f"{self.spec.name}{f' at {url}' if url else ''}"
        text = f"cannot reach {where}" if unreachable else f"{where} failed"
        text += f" after {attempts} attempts" if attempts > 1 else ""
        if url and not self.spec.api_key_env and summary.startswith(("HTTP 401", "HTTP 403")):
            summary += " (no key was sent: name its variable in api_key_env, or with --api-key-env)"
        elif url and summary.startswith("HTTP 404") and not urlsplit(url).path.strip("/"):
            summary += " (most servers need /v1 at the end of base_url)"
        return f"{text}: {summary}"

    async def _attempt(self, request: Request, emit: Callable[[Event], None], live: bool) -> agents.ModelResponse:
        self.was_cut = False
        if live and self.spec.stream:
            try:
                return await self._stream(request, emit)
            except NotImplementedError:  # a user's own Model need not stream
                self.spec = self.spec.replace(stream=False)
        response = await self._call(self.model.get_response, request)
        assert isinstance(response, agents.ModelResponse)
        if live and (text := "".join(text_of(i.model_dump()) for i in response.output if i.type == "message")):
            emit(TextDelta(text=text))
        return response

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

    async def _stream(self, request: Request, emit: Callable[[Event], None]) -> agents.ModelResponse:
        if request.settings.include_usage is None:
            request = dataclasses.replace(request, settings=dataclasses.replace(request.settings, include_usage=True))
        finished, response = [], None
        async with aclosing(self._call(self.model.stream_response, request)) as events:
            async for event in events:
                if event.type == "response.output_text.delta":
                    emit(TextDelta(text=event.delta))
                elif event.type == "response.output_item.done":
                    finished.append(event.item)
                elif event.type == "response.completed":
                    response = event.response
        if response is None:
            raise ConnectionError("the stream ended before the reply did")
        counts = {name: value for name, value in response.usage or () if name in _USAGE_FIELDS and value is not None}
        usage = agents.Usage(requests=1, **counts)
        return agents.ModelResponse(output=response.output or finished, usage=usage, response_id=response.id)
