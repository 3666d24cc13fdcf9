"""One session's channel to the editor: its updates in order, and its permission requests."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import acp
from acp import schema
from pydantic import ValidationError

from augments.cli.acp.transcript import Shown, Transcript, Update
from augments.core.events import Event, ToolOutput
from augments.core.tasks import cancel_and_wait, to_thread

_OUTPUT_INTERVAL = 0.05
"""Seconds for which output is batched, since each update repeats all of a call's output."""


class Dismissed(Exception):
    """The user cancelled the turn instead of answering."""


class Editor:
    def __init__(self, client: acp.Client, session_id: str, transcript: Transcript) -> None:
        self._client, self._session_id, self._transcript = client, session_id, transcript
        self._queue: asyncio.Queue[Shown | asyncio.Future[None]] = asyncio.Queue()
        self._questions: set[asyncio.Task[Any]] = set()
        self._sender = asyncio.create_task(self._send_all())

    async def aclose(self) -> None:
        await cancel_and_wait([self._sender, *self._questions])

    def show(self, item: Shown) -> None:
        self._queue.put_nowait(item)

    async def replay(self, history: Sequence[Event], transcript: Transcript) -> None:
        """Send a run's whole history, and then use this transcript for new events."""
        await self.flush()
        for update in await to_thread(transcript.replay, history):
            await self._send(update)
        self._transcript = transcript

    async def flush(self) -> None:
        """Wait until all that was shown so far has been sent, even if a background job keeps printing."""
        self._queue.put_nowait(sent := asyncio.get_running_loop().create_future())
        await asyncio.wait([sent, self._sender], return_when=asyncio.FIRST_COMPLETED)

    async def choose(self, call: schema.ToolCallUpdate, options: Sequence[schema.PermissionOption]) -> str | None:
        """Return the id of the chosen option, or None if the editor failed or returned an unknown id."""
        question = asyncio.create_task(self._ask(call, list(options)))
        self._questions.add(question)
        try:
            await asyncio.wait([question])
        finally:
            self._questions.discard(question)
            question.cancel()
        if question.cancelled():
            raise Dismissed
        return question.result()

    def dismiss_questions(self) -> None:
        for question in self._questions:
            question.cancel()

    async def _ask(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str | None:
        await self.flush()
        try:
            reply = await self._client.request_permission(session_id=self._session_id, tool_call=call, options=options)
        except ConnectionError:
            raise asyncio.CancelledError from None
        except (acp.RequestError, ValidationError) as error:
            logging.getLogger("augments").warning("the editor failed to ask for a permission: %s", error)
            return None
        if not isinstance(outcome := reply.outcome, schema.AllowedOutcome):
            raise asyncio.CancelledError
        return next((option.option_id for option in options if option.option_id == outcome.option_id), None)

    async def _send_all(self) -> None:
        while True:
            batch = [await self._queue.get(), *(self._queue.get_nowait() for _ in range(self._queue.qsize()))]
            shown = [item for item in batch if not isinstance(item, asyncio.Future)]
            for update in await to_thread(self._transcript.updates, shown):  # a diff reads files
                await self._send(update)
            for sent in (item for item in batch if isinstance(item, asyncio.Future)):
                sent.set_result(None)
            if isinstance(batch[-1], ToolOutput):
                await asyncio.sleep(_OUTPUT_INTERVAL)

    async def _send(self, update: Update) -> None:
        with suppress(ConnectionError):  # the event is in the log, so the next load replays it
            await self._client.session_update(session_id=self._session_id, update=update)
