"""One session: a `Chat` that takes one prompt at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import acp

from augments.agent.definition import SandboxAgent
from augments.cli.acp.editor import Dismissed, Editor
from augments.cli.acp.files import FileViews, PathMap
from augments.cli.acp.permissions import Permissions
from augments.cli.acp.transcript import Transcript
from augments.core.errors import RunBusyError, RunFinishedError
from augments.core.events import Event, Notice
from augments.core.tools import ASK_USER, Answer, ApprovalPending, ApprovalRequest
from augments.runner.lifecycle.resume import check_text
from augments.runner.runner import Runner
from augments.runner.stored_runs.stored_run import CLOSED, CRASHED

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "cancelled"]

_LIMITS: dict[tuple[str, ...], StopReason] = {
    ("turn is spent", "turns is spent"): "max_turn_requests",
    ("tokens is spent", "cut off at its limit"): "max_tokens",
}
"""Maps phrases in a stopped run's reason to the protocol's stop reason."""


class Session:
    editor: Editor

    def __init__(self, client: acp.Client, agent: SandboxAgent, folder: Path, resume: str | None) -> None:
        self._client, self._is_open = client, False
        self.path_map = PathMap(agent.workspace, folder)
        self.views = FileViews(self.path_map, self.mask)
        self.chat = Runner.chat(agent, resume=resume, approve=self._approve, on_event=self._on_event)
        self.notices: list[str] = []
        """What to tell the user at the next prompt. Some editors drop text that comes outside one."""
        self._busy = self._cancelled = False
        self._pending: Sequence[ApprovalRequest] = ()

    async def open(self) -> None:
        await self.chat.open()
        self.editor = Editor(self._client, self.chat.run_id, Transcript(self.chat.run_id, self.views))
        self._permissions = Permissions(self.editor, self.views, self.chat._run.log.redactor)
        self._is_open = True  # earlier events are sent only by a replay

    async def aclose(self) -> None:
        self._cancelled = True
        try:
            await self.chat.aclose()
            if self._busy:
                self.editor.dismiss_questions()
                await self.editor.flush()
        finally:
            await self.editor.aclose()

    def mask(self, text: str) -> str:
        """Redact with the run's redactor, which knows its credentials and the model's key."""
        return self.chat._run.log.redactor.text(text).value

    async def replay(self) -> None:
        with self._exclusively():
            if self.chat._run.state.start:
                stored = await Runner.load(self.chat.run_id)
                is_waiting = stored.status == "paused" and stored.reason not in (CLOSED, CRASHED)
                self._pending = stored.pending if is_waiting else ()
                history = [event async for event in stored.events()]
                await self.editor.replay(history, Transcript(self.chat.run_id, self.views))
            await self.editor.flush()

    async def turn(self, work: Callable[[], Awaitable[StopReason]]) -> StopReason:
        """Handle one prompt. All of its updates are sent before this returns or raises."""
        with self._exclusively():
            self._cancelled = False
            while self.notices:
                self.editor.show(Notice(text=self.notices.pop(0)))
            try:
                reason = await work()
            except asyncio.CancelledError:  # the client has withdrawn the request, or has left
                await self.cancel()
                raise
            except Dismissed:
                reason = "cancelled"
            except Exception:
                await self.editor.flush()
                if not self._cancelled:
                    raise
                reason = "cancelled"
            await self.editor.flush()
            return "cancelled" if self._cancelled else reason

    async def send(self, message: str) -> StopReason:
        """Send a message and wait for the agent. If the agent has asked a question, the message is the answer."""
        if question := next((request for request in self._pending if request.tool == ASK_USER), None):
            check_text(message)
            await self.chat.resume({question.id: message})
        else:
            await self.chat.send(message)
        self._pending = ()
        if self._cancelled:  # the cancellation arrived before the message was sent
            await self.chat.interrupt()
        result = await self.chat.wait()
        self._pending = result.pending if result.status == "paused" else ()
        if result.status in ("interrupted", "cancelled"):
            return "cancelled"
        reason = result.reason or ""
        return next((stop for words, stop in _LIMITS.items() if any(each in reason for each in words)), "end_turn")

    async def cancel(self) -> None:
        self._cancelled = True
        self.editor.dismiss_questions()
        await self.chat.interrupt()

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        if not self.chat.is_open:
            raise RunFinishedError(f"the session {self.chat.run_id} has been closed or cancelled; load it to go on")
        if self._busy:
            raise RunBusyError(f"the session {self.chat.run_id} is busy with a prompt; wait for it, or cancel it")
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    def _on_event(self, event: Event) -> None:
        if self._is_open:
            self.editor.show(event)

    async def _approve(self, request: ApprovalRequest) -> Answer:
        try:
            return await self._permissions.ask(request)
        except Dismissed:
            await self.cancel()  # this ends the wait for a call or a host
            raise ApprovalPending(request.reason) from None
