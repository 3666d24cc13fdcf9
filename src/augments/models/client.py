"""One run's connection to one model: streaming, deadlines, retries and prices."""

import asyncio
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

import agents
from openai import AsyncOpenAI

from augments.core.errors import AugmentsError, ContextError, ModelError
from augments.core.events import Event, Item, ModelRetried, Notice, TextDelta, Usage
from augments.core.tasks import active_timeout
from augments.core.tokens import fetch_vocabulary
from augments.models.endpoint import Endpoint, resolve
from augments.models.facts import Facts, look_up, served_window
from augments.models.failures import Failure, NotStreamed, RequestRefused, diagnose
from augments.models.history import readable, reply_text
from augments.models.player import Player
from augments.models.providers import connect
from augments.models.schemas import portable
from augments.models.script import ScriptedModel
from augments.models.spec import ModelSettings, ModelSpec
from augments.models.wires.base import Reply, Request, Wire
from augments.models.wires.chat import OpenAIChatWire
from augments.models.wires.ollama import OllamaWire
from augments.models.wires.sdk import SdkWire

_RETRIES_WHEN_NEVER_REACHED = 2
_MAX_ADAPTATIONS = 8
_MAX_REPLY = 500_000
"""Tokens. No model writes more in one reply, so a longer stream is assumed to be endless."""
_CHARACTERS_PER_TOKEN = 4
_CANNOT_STREAM = re.compile(r"(?=.*\bstream(ing)?\b)(?=.*(support|verified|allowed))", re.IGNORECASE)

Emit = Callable[[Event], None]


def to_settings(settings: ModelSettings) -> agents.ModelSettings:
    return agents.ModelSettings(**settings.model_dump(exclude_none=True))


class _TooLong(BaseException):
    """Ends a stream. It is not an `Exception`, because provider clients would wrap that."""


class Client:
    """The constructor can block on imports, and raises `ConfigError` for a missing key."""

    def __init__(self, model: Any) -> None:
        self._endpoint: Endpoint | None = None
        self._openai: AsyncOpenAI | None = None
        self._player = Player(model) if isinstance(model, ScriptedModel) else None
        self._reached, self._always_streams, self._warning = False, True, ""
        if self._player:
            self._wire: Wire = SdkWire(self._player)
            recorded = self._player.recording.window if self._player.recording else None
            self.spec = ModelSpec(name="the script", stream=False)
            self.facts = Facts(model.context_window or recorded, lambda usage: 0.0)
            return
        if isinstance(model, agents.Model):
            name = getattr(model, "model", None)
            self._wire = SdkWire(model)
            self.spec = ModelSpec(name=name if name and isinstance(name, str) else type(model).__name__)
            self._always_streams = type(model).__module__.startswith("agents.")  # a user's class may not stream
        else:
            self.spec = ModelSpec(name=model) if isinstance(model, str) else model
            self._endpoint = resolve(self.spec)
            self._wire, self._openai = connect(self._endpoint)
        self.facts = look_up(self.spec, self._endpoint)

    async def prepare(self, settings: ModelSettings) -> None:
        """Find the model's context window. A failure here does not stop the run."""
        endpoint, window = self._endpoint, self.spec.context_window
        if endpoint and endpoint.hosted:
            fetch_vocabulary()
        if endpoint and endpoint.provider == "ollama":
            if endpoint.api == "chat" and (ollama := await OllamaWire.connect(endpoint, window, settings)):
                await self._wire.close()
                self._wire, window = ollama, ollama.window
            elif window:
                self._warning = (
                    f"Ollama's window could not be set, so it may silently drop input that does not fit. "
                    f"Start it with OLLAMA_CONTEXT_LENGTH={window}"
                )
            window = window or 4096  # its default on a small machine
        elif endpoint and self._openai and not (window or (endpoint.hosted and self.facts.window)):
            window = await served_window(self._openai, endpoint.model)
        self.facts = dataclasses.replace(self.facts, window=window or self.facts.window)

    async def close(self) -> None:
        """Close the connection. A `Model` that the user passed in is not closed."""
        await self._wire.close()

    def cost(self, usage: Usage) -> float | None:
        return self.facts.cost(usage) if self.facts.cost else None

    async def respond(self, request: Request, emit: Emit, *, live: bool, most_tokens: int | None = None) -> Reply:
        """Send a request, and retry after a transient failure. With `live`, text is emitted as it arrives.

        A stream that exceeds `most_tokens` is ended, and counts as a truncated reply.
        """
        request, attempt, adaptations = self._for_server(request), 1, 0
        while True:
            try:
                reply = await self._attempt(request, emit if live else None, most_tokens or _MAX_REPLY)
            except AugmentsError:
                raise
            except Exception as error:
                if isinstance(ours := error.__cause__, ModelError):  # OpenAI's client wraps what its hook raises
                    raise ours from None
                failure = diagnose(error)
                if (adaptations := adaptations + 1) <= _MAX_ADAPTATIONS + attempt and self._adapt(error, failure):
                    continue
                emit(retry := self._retry_or_raise(error, failure, attempt))
                await asyncio.sleep(retry.delay)
                attempt += 1
            else:
                if self._warning and not self._reached:
                    emit(Notice(text=self._warning))
                self._reached = True
                return reply

    def _for_server(self, request: Request) -> Request:
        if self._player:
            return request
        tools = [
            dataclasses.replace(
                tool, params_json_schema=portable(tool.params_json_schema, strict=tool.strict_json_schema)
            )
            if isinstance(tool, agents.FunctionTool)
            else tool
            for tool in request.tools
        ]
        items, cache_key = readable(request.items, self._wire.can_read), request.cache_key if self.spec.cache else None
        return dataclasses.replace(request, items=items, tools=tools, cache_key=cache_key)

    async def _attempt(self, request: Request, emit: Emit | None, most_tokens: int) -> Reply:
        streams = self.spec.stream and (emit is not None or self._always_streams)
        size, idle, has_begun = 0, self.spec.idle_timeout, False

        def progress(text: str, added: int) -> None:
            nonlocal size, has_begun
            has_begun = has_begun or added > 0
            restart(idle if has_begun else 3 * idle)
            if text and emit:
                emit(TextDelta(text=text))
            if (size := size + max(added, 1)) > most_tokens * _CHARACTERS_PER_TOKEN:
                raise _TooLong

        try:
            async with (
                active_timeout(request.settings.timeout, "the request timed out after {:g} s"),
                active_timeout(3 * idle if streams else None, "nothing came for {:g} s") as restart,
            ):
                reply = await self._traced(request, progress if streams else None)
        except _TooLong:
            return Reply(ending="cut", output_tokens=size // _CHARACTERS_PER_TOKEN)
        if emit and not size and (text := reply_text(reply.items)):
            emit(TextDelta(text=text))
        return reply

    async def _traced(self, request: Request, progress: Callable[[str, int], None] | None) -> Reply:
        if self._wire.traces_itself or request.tracing.is_disabled():
            return await self._wire.send(request, progress)
        with agents.generation_span(model=self.spec.name) as span:
            reply, data = await self._wire.send(request, progress), span.span_data
            data.usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
            if request.tracing.include_data():
                data.input, data.output = list(request.items), reply.items
        return reply

    def _adapt(self, error: Exception, failure: Failure) -> bool:
        """Stop sending a default that this server does not take. Return whether anything changed."""
        refused = failure.status in (400, 422)
        if refused and self._wire.adapt(failure.summary):
            return True
        not_streamed = isinstance(error, NotImplementedError) or (isinstance(error, NotStreamed) and not self._reached)
        if self.spec.stream and (not_streamed or (refused and _CANNOT_STREAM.match(failure.summary))):
            self.spec = self.spec.replace(stream=False)
            return True
        endpoint, unsupported = self._endpoint, failure.status in (400, 404) and "support" in failure.summary
        may_lack_responses = endpoint and (endpoint.provider, endpoint.api) == ("azureopenai", "responses")
        if endpoint and self._openai and may_lack_responses and unsupported and not (self._reached or self.spec.api):
            self._endpoint = dataclasses.replace(endpoint, api="chat")
            self._wire = OpenAIChatWire(self._endpoint, self._openai)
            return True
        return False

    def _retry_or_raise(self, error: Exception, failure: Failure, attempt: int) -> ModelRetried:
        summary = self._without_key(failure.summary)
        if failure.overflow:
            self.facts = dataclasses.replace(self.facts, window=failure.window or self.facts.window)
            raise ContextError(self._explain(summary, unreachable=False, attempts=1)) from error
        retries = self.spec.retries
        if failure.unreachable and not self._reached:
            retries = min(retries, _RETRIES_WHEN_NEVER_REACHED)
        # llama.cpp and Ollama answer 500 for an image that the model cannot take.
        if failure.status in (400, 404, 415, 422) or (failure.status == 500 and "image" in summary):
            refusal = RequestRefused(self._explain(summary, unreachable=False, attempts=attempt))
            refusal.complaint = summary
            raise refusal from error
        if not failure.transient or attempt > retries:
            raise ModelError(self._explain(summary, failure.unreachable, attempt)) from error
        return ModelRetried(attempt=attempt, delay=failure.delay(attempt), error=summary)

    @property
    def replays(self) -> bool:
        return self._player is not None and self._player.recording is not None

    def skip(self, replies: Sequence[Sequence[Item]], redact: Callable[[str], str]) -> None:
        if self._player:
            self._player.skip(replies, redact)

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
