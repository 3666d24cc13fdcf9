"""The `RunServices` that capabilities get."""

import codecs
import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from augments.agent.definition import SandboxAgent
from augments.core import events
from augments.core.errors import ConfigError, ModelError, unknown
from augments.core.events import Event, Item
from augments.core.services import NOTICE, RunServices
from augments.core.tasks import on_thread
from augments.core.text import encodable
from augments.core.tokens import count
from augments.models.history import reply_text
from augments.models.spec import ModelSettings
from augments.policy.credentials import CredentialHandle
from augments.policy.redaction import StreamRedactor
from augments.runner.conversation import Conversation
from augments.runner.models import Models
from augments.runner.odd_replies import PROBLEMS, find_problem
from augments.runner.storage.event_log import EventLog

if TYPE_CHECKING:
    from augments.models.wires.base import Request

MAX_STREAMED = 4 * 1024 * 1024
"""The most bytes of one command's output that are streamed."""


class Services(RunServices):
    """Implements `RunServices`. It also holds the notices for the next turn and the current turn's size limits."""

    def __init__(
        self,
        agent: SandboxAgent,
        info: Any,
        credentials: Sequence[CredentialHandle],
        log: EventLog,
        conversation: Conversation,
        models: Models,
    ) -> None:
        self.run_id, self.agent_name, self.agent_file = log.run_id, agent.name, next(iter(agent._files), None)
        self.mode, self.info, self.shared = agent.mode, info, {}
        self._agent, self._credentials = agent, {handle.name: handle for handle in reversed(credentials)}
        self._log, self._conversation, self._models = log, conversation, models
        self._notices: list[str] = []
        self._prompt: tuple[Any, ...] = ()
        self._prompt_tokens = 0
        self.window: int | None = None
        self.next_request: Callable[[], Awaitable[tuple[Any, Request]]] | None = None
        """Returns the model whose turn it is, and the request that it would get now."""

    def set_window(self, window: int | None) -> None:
        """Set the context window. Tool results are cut to fit half of it, even at one token per character."""
        self.window = window
        self.max_result = min(RunServices.max_result, window // 2) if window else RunServices.max_result

    def set_prompt(self, instructions: str, tools: list[tuple[str, str, Any]]) -> None:
        if (instructions, tools) != self._prompt:
            self._prompt, self._prompt_tokens = (instructions, tools), count((instructions, json.dumps(tools)))

    def deliver_messages(self) -> None:
        """Add the waiting notices to the conversation, and then the user's messages."""
        while self._notices:
            self.emit(events.MessageAdded(text=self._notices.pop(0)))
        for text in [*self._conversation.queued]:
            self.emit(events.MessageAdded(text=text, from_user=True))

    def save_notices(self) -> list[str]:
        return [*map(self.redact, self._notices)]

    def restore_notices(self, notices: Sequence[str]) -> None:
        """Queue again the saved notices that were not delivered before the run's previous sandbox closed."""
        waiting = self.save_notices()
        self._notices[:0] = [notice for notice in notices if notice not in waiting]

    def tell(self, text: str) -> None:
        self._notices.append(NOTICE + encodable(text))

    def credential(self, name: str) -> CredentialHandle:
        if name not in self._credentials:
            raise ConfigError(unknown("credential", name, self._credentials))
        return self._credentials[name]

    def redact(self, text: str) -> str:
        return self._log.redactor.text(text).value

    def restore(self, text: str, original: str) -> str:
        return self._log.redactor.restore(text, original)

    def emit(self, event: Event) -> None:
        self._log.emit(event)

    def output_stream(self, call_id: str) -> Callable[[bytes], None]:
        decoder, redactor = codecs.getincrementaldecoder("utf-8")("replace"), StreamRedactor(self._log.redactor)
        room = MAX_STREAMED if self._log.is_streamed else 0

        def write(data: bytes) -> None:
            nonlocal room
            if room > 0:
                room -= len(data)
                text = redactor.feed(decoder.decode(data, not data), last=not data)
                if room <= 0:
                    text += "\n[the rest is not streamed]\n"
                if text:
                    self.emit(events.ToolOutput(call_id=call_id, text=text))

        return write

    def follow(self, listener: Callable[[Event], None]) -> None:
        self._log.follow(listener)

    @property
    def history(self) -> Sequence[Item]:
        return self._conversation.history

    def full_history(self) -> Iterator[Item]:
        whole = Conversation()
        for event in self._log.stored.events():
            if not isinstance(event, events.HistoryReplaced):
                whole.apply(event)
        yield from whole.history

    async def replace_history(self, items: Sequence[Item], reason: str) -> None:
        await self._log.emit_large(events.HistoryReplaced(reason=reason, items=list(items), total=self._models.usage))
        await on_thread(self.request_tokens)  # counting it all later would block the event loop

    def request_tokens(self) -> tuple[int, int]:
        return self._conversation.tokens(self._prompt_tokens), self._prompt_tokens

    async def context_window(self, model: Any = None) -> int | None:
        return (await self._models.client(model)).facts.window

    async def price_tier(self) -> int | None:
        return (await self._models.client()).facts.price_tier

    async def ask_aside(self, items: Sequence[Item]) -> str:
        if self.next_request is None:
            return await super().ask_aside(items)
        model, request = await self.next_request()
        return await self._ask(model, dataclasses.replace(request, items=items, output_schema=None))

    async def ask_model(self, instructions: str, text: str, *, model: Any = None) -> str:
        await self._models.client(model)  # it does the slow imports on a thread
        from augments.models.client import to_settings
        from augments.models.wires.base import Request

        settings = self._agent.model_settings.replace(tool_choice=None, parallel_tool_calls=None)
        is_own = model is None or model == self._agent.model  # its headers must not go to another server
        items = [{"role": "user", "content": encodable(await on_thread(self.redact, text))}]
        return await self._ask(
            model, Request(instructions, items, to_settings(settings if is_own else ModelSettings()))
        )

    async def _ask(self, model: Any, request: "Request") -> str:
        if (client := await self._models.client(model)).replays:
            raise ModelError("a replayed log has only the turns of its run, and cannot answer other requests")
        sent = partial(count, [request.instructions, request.items])
        reply, _ = await self._models.ask(client, request, self.emit, sent, live=False)
        if reply.ending != "stop":
            raise ModelError("the reply was cut off" if reply.ending == "cut" else PROBLEMS[reply.ending].what)
        tools = [tool.name for tool in request.tools]
        if tools and (events.calls_in(reply.items) or find_problem(reply.items, "stop", tools, structured=False)):
            raise ModelError("the model did not answer in text")
        return reply_text(reply.items)
