"""A live conversation: one run that keeps its sandbox between messages."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import fields, replace
from functools import partial
from typing import Self, TypeVar
from weakref import WeakSet

from augments.agent.definition import SandboxAgent
from augments.core import events
from augments.core.errors import ConfigError, RunBusyError, RunFinishedError, SandboxLostError
from augments.core.events import Event, Usage
from augments.core.locks import remove_tree
from augments.core.tasks import Held, Stopper, despite_cancellation, to_thread
from augments.core.text import encodable
from augments.core.tools import Answer, ApprovalRequest
from augments.runner.context import Options, RunContext
from augments.runner.gate.approvals import ask_approver
from augments.runner.lifecycle import agent_run
from augments.runner.lifecycle import resume as resuming
from augments.runner.lifecycle.resume import Answers
from augments.runner.lifecycle.stopping import CANCELLED, INTERRUPTED, closing_results, on_cancel
from augments.runner.result import Ending, RunResult
from augments.runner.storage.log import RunLog
from augments.runner.storage.log_state import LogState
from augments.runner.stored_runs.stored_run import CLOSED, CRASHED, load
from augments.sandbox.capabilities.compaction.capability import CompactionCapability
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.changes import Changes
from augments.sandbox.workspace.syncing import Synced

T = TypeVar("T")

_TAIL = 4000
"""Characters of an interrupted command's output that the model is shown."""


class Chat:
    """Returned by `Runner.chat`. After `send`, the agent works in the background until it answers, pauses or stops.

    The sandbox opens when it is first needed, and closes with the `async with`. An error, such as a model error, ends
    only the work on that message.
    """

    run_id: str
    """The id of the run that holds the conversation. The run is stored once the first message is sent."""

    def __init__(self, agent: SandboxAgent, stored: RunLog | None, options: Options) -> None:
        self._agent, self._stored, self._options, self._approver = agent, stored, options, options.approve
        self._stack = AsyncExitStack()
        self._sending = asyncio.Lock()
        """Held while a message is stored, so that messages keep their order."""
        self._using = asyncio.Lock()
        """Held by whatever uses the sandbox: the agent's work, a compaction, a sync or a checkpoint."""
        self._sandbox: Held[RunContext] | None = None
        self._work: asyncio.Task[RunResult] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._is_open = self._working = self._got_message = self._is_cancelled = False
        self._stoppers: set[Stopper] = set()
        self._readers: WeakSet[asyncio.Queue[Event | None]] = WeakSet()
        self._logged: list[Event] = []
        """The events since the agent last began to work."""
        self._printed: dict[str, str] = {}

    async def __aenter__(self) -> Self:
        return await self.open()

    async def open(self) -> Self:
        """Check the agent and lock the run. With `aclose`, this is for code that cannot use `async with`."""
        if hasattr(self, "run_id"):
            raise ConfigError("a chat can be opened only once; pass its run_id to Runner.chat as `resume`")
        async with AsyncExitStack() as stack:
            state = LogState()
            if stored := self._stored:
                stack.enter_context(stored.lock())
                resuming.check_resumable(stored, state := await to_thread(LogState.of, stored.events()))
            options = replace(self._options, approve=self._approve, listener=self._publish, task_is_checked=not stored)
            run = self._run = await stack.enter_async_context(agent_run.open_run(self._agent, options, state, stored))
            self.run_id, run.log.finished = run.log.run_id, state.ending is not None
            stack.callback(lambda: None if state.start else remove_tree(run.log.stored.folder))
            await stack.enter_async_context(on_cancel(run.log.stored, self._cancel))
            if stored:
                resuming.repair(run)
                resuming.report_losses(run)
            if stored and not state.ending:  # otherwise the run would appear to be running
                agent_run.finish(run, Ending("paused" if state.asked else "interrupted", CRASHED), [])
            self._stack, self._is_open = stack.pop_all(), True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Cancel any work, store the changes, and close the sandbox. Calls that wait for approval stay pending."""
        await despite_cancellation(self._close())

    @property
    def is_open(self) -> bool:
        """False once it has been closed, or its run has been cancelled."""
        return self._is_open

    @property
    def is_working(self) -> bool:
        """True while the agent works. False while it waits for a message or an approval."""
        return self._working

    @property
    def usage(self) -> Usage:
        """The usage of the whole run so far."""
        return self._run.budget.usage

    async def changes(self) -> Changes:
        """Return the run's changes to the workspace. While the agent works, they are as of its last tool call."""
        if self._is_open and self._sandbox and self._sandbox.is_ready and not (self._working or self._using.locked()):
            with suppress(SandboxLostError):  # the last checkpoint is still there
                async with self._using:
                    await despite_cancellation((await self._sandbox.get()).checkpointer.save(files=True))
        return await to_thread(self._run.log.stored.changes) if self._run.state.start else Changes()

    async def send(self, message: str, *, id: str | None = None) -> None:
        """Store a message, and have the agent work on it. A working agent gets the message at its next turn.

        Once this returns, the message is delivered exactly once, even after a crash. A message with an `id` that the
        run has seen is not added again, so a client that got no reply can safely repeat it.
        """
        resuming.check_text(message)
        if not isinstance(id, str | None):
            raise ConfigError(f"a message's id must be text, not {type(id).__name__}")
        self._check_open()
        stopper = Stopper()
        if not self._working:  # from here on, `interrupt` stops the work on this message
            self._stoppers.add(stopper)
        try:
            await despite_cancellation(self._store(encodable(message), id))
        except Exception:
            self._stoppers.discard(stopper)
            raise
        except asyncio.CancelledError:
            self._start_if_needed(stopper)
            raise
        self._start_if_needed(stopper)  # no `await` follows, so a call of `events` that comes next misses nothing

    async def resume(self, approve: Answers | None = None) -> None:
        """Continue without a new message. `approve` answers the pending calls, as in `Runner.resume`."""
        async with self._sending:
            self._check_idle()
            resuming.check_arguments(self._run.log.stored, self._run.state, None, approve)
            self._start_work(Stopper(), approve)

    async def wait(self) -> RunResult:
        """Wait until the agent stops working, and return the result. If an error ended the work, raise it."""
        if (work := self._work) is None:
            return await self._stored_result()
        await asyncio.wait([work])
        return work.result() if work is self._work else await self.wait()

    async def _stored_result(self) -> RunResult:
        run = await to_thread(load, self._run.log.stored) if self._run.state.start else None
        if run is None or run.status in ("running", "failed"):
            raise ConfigError("there is nothing to wait for; send a message first")
        shared = {field.name: getattr(run, field.name) for field in fields(RunResult) if field.name != "history"}
        return RunResult(**shared, history=self._run.conversation.history)

    def events(self) -> AsyncIterator[Event]:
        """Yield the events of the current or most recent work, from its start to its `RunFinished`.

        Text and output that were streamed before this call are not repeated.
        """
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        for event in self._logged:
            queue.put_nowait(event)
        if self._working:
            self._readers.add(queue)
        else:
            queue.put_nowait(None)
        return _drain(queue)

    async def interrupt(self) -> None:
        """Stop the current tool call or reply, and wait until it has ended. The sandbox and its jobs stay as they are.

        If a message was sent during this work and has not been read yet, the agent continues with that message.
        """
        stoppers = set(self._stoppers)
        for stopper in stoppers:
            stopper.stop()
        while stoppers & self._stoppers:
            await asyncio.sleep(0.005)

    async def session(self) -> SandboxSession:
        """Return the open sandbox, for example to call `expose`. Direct calls on it bypass the gate."""
        self._check_open()
        return (await self._context()).session

    async def compact(self) -> bool:
        """Replace the older part of the conversation with a summary. Return False if nothing was replaced."""

        async def compact(run: RunContext) -> bool:
            from augments.runner.loop import prepare_request

            found = (each for each in run.capabilities.by_id.values() if isinstance(each, CompactionCapability))
            if not (compaction := next(found, None)):
                raise ConfigError("this agent has no `compaction` capability")
            _check_answered(run)
            await prepare_request(run)
            return await compaction.compact_now()

        return bool(await self._between_turns(compact))

    async def sync(self) -> Synced:
        """Bring in what the user has changed on the host, merged with the agent's work, and tell the model.

        Once it has begun, it finishes even if it is interrupted or cancelled.
        """
        outcome = Synced()

        async def sync(run: RunContext) -> None:
            nonlocal outcome
            _check_answered(run)
            outcome = await run.checkpointer.sync()

        await self._between_turns(lambda run: despite_cancellation(sync(run)))
        return outcome

    async def _between_turns(self, action: Callable[[RunContext], Awaitable[T]]) -> T | None:
        """Run `action` while the agent is idle. Messages that are sent meanwhile wait until it ends.

        Returns None if it was interrupted, or if the chat has no message yet.
        """
        self._check_idle()
        if not self._run.state.start:
            return None
        self._stoppers.add(stopper := Stopper())
        try:
            async with self._using, stopper.block():
                result = await action(context := await self._context())
                await despite_cancellation(context.checkpointer.save(files=True))
                return result
            return None
        finally:
            self._stoppers.discard(stopper)

    def _check_open(self) -> None:
        if not self._is_open:
            if self._closing:
                raise RunFinishedError(f"this chat is closed; continue with Runner.chat(resume={self.run_id!r})")
            raise ConfigError("this chat is not open; use it with `async with`")

    def _check_idle(self) -> None:
        self._check_open()
        if self._working:
            raise RunBusyError(f"the run {self.run_id} is still working; wait for it, or interrupt it")

    async def _store(self, message: str, id: str | None) -> None:
        async with self._sending:
            self._check_open()
            run = self._run
            if id is not None and run.log.redactor.text(id).value in run.state.message_ids:
                return
            await resuming.check_message(run, message)
            if not run.state.start:
                await agent_run.log_start(run, agent_run.as_items(message), id)
            else:
                run.log.emit(events.MessageQueued(text=message, message_id=id))
                self._got_message = self._working
                await run.log.sync()

    def _start_if_needed(self, stopper: Stopper) -> None:
        self._stoppers.discard(stopper)
        state = self._run.state
        is_unfinished = state.conversation.queued or not state.ending or state.ending.reason == CRASHED
        needs_answers = state.ending and state.ending.status == "paused" and not self._options.approve
        if self._is_open and not self._working and state.start and is_unfinished and not needs_answers:
            self._start_work(stopper, None)

    def _start_work(self, stopper: Stopper, answers: Answers | None) -> None:
        """Start the work in a task. It inherits the caller's context, so its spans nest under the caller's span."""
        run = self._run
        if self._stored or self._work:
            self._logged = []
            self._approver = resuming.approver(run.state, answers, self._options.approve)
            resuming.mark_resumed(run)
        self._working, self._got_message = True, False
        self._stoppers.add(stopper)
        self._work = asyncio.create_task(self._do_work(stopper))
        self._work.add_done_callback(lambda work: work.cancelled() or work.exception())  # errors are already logged

    async def _do_work(self, stopper: Stopper) -> RunResult:
        run = self._run
        async with self._using:
            try:
                with run.log.on_failure(lambda: run.budget.usage):
                    ending, pending = await self._loop(stopper)
                    while self._is_open and self._has_more(ending):
                        self._stoppers.discard(stopper)
                        self._stoppers.add(stopper := Stopper())
                        ending, pending = await self._loop(stopper)
                result = agent_run.finish(run, ending, pending)
            finally:
                self._working = False
                self._stoppers.discard(stopper)
                for reader in [*self._readers]:
                    reader.put_nowait(None)
                self._readers.clear()
            await run.log.sync()
            return result

    def _has_more(self, ending: Ending) -> bool:
        got_message, self._got_message = self._got_message, False
        return bool(self._run.conversation.queued) and (
            ending.status == "completed" or (ending is INTERRUPTED and got_message)
        )

    async def _loop(self, stopper: Stopper) -> tuple[Ending, list[ApprovalRequest]]:
        from augments.runner.loop import run_loop

        context = None
        try:
            async with stopper.block():
                await asyncio.sleep(0)  # a stop that was requested earlier takes effect here
                is_new = not (self._sandbox and self._sandbox.is_ready)
                context = await self._context()
                if not is_new:  # a new sandbox did this when it opened
                    context.approvals.pending.clear()
                    await context.hosts.resume(context.services.tell)
                return await run_loop(context), context.approvals.pending
            if context:  # the files are stored before the results, as for any call
                await context.hosts.withdraw()
                if context.capabilities.hooks.can_change_results:  # the model must not see output that skipped them
                    self._printed = {}
                await context.unsaved_files.update(context.gate.writes)
                await context.checkpointer.save(files=True)
        except SandboxLostError:
            await self._drop_sandbox()
            raise
        if self._run.state.asked and not (self._is_open or self._is_cancelled):
            return Ending("paused", CLOSED), []
        ending = INTERRUPTED if self._is_open else CANCELLED
        for result in closing_results(self._run.state, ending, self._printed):
            self._run.log.emit(result)
        return ending, []

    async def _context(self) -> RunContext:
        """Open the sandbox if there is none, or if it was lost while the agent waited."""
        if not self._run.state.start:
            raise ConfigError("a chat has no sandbox until its first message")
        if self._sandbox and self._sandbox.is_ready:
            try:
                (await self._sandbox.get()).session.check()
            except SandboxLostError:
                await self._drop_sandbox()
        sandbox = self._sandbox = self._sandbox or Held(partial(agent_run.open_sandbox, self._run))
        try:
            return await sandbox.get()
        except asyncio.CancelledError:
            if not (task := asyncio.current_task()) or not task.cancelling():  # `aclose` cancelled the opening
                self._check_open()
            raise
        except Exception:
            self._sandbox = None
            raise

    async def _drop_sandbox(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            with suppress(SandboxLostError):
                await sandbox.aclose()

    def _cancel(self) -> None:
        self._is_cancelled = True
        self._close()

    def _close(self) -> asyncio.Task[None]:
        async def close() -> None:
            async with self._stack:
                await self.interrupt()
                async with self._sending, self._using:
                    await self._drop_sandbox()

        self._is_open, self._closing = False, self._closing or asyncio.create_task(close())
        return self._closing

    async def _approve(self, request: ApprovalRequest) -> Answer:
        return await ask_approver(self._approver, request)

    def _publish(self, event: Event) -> None:
        if isinstance(event, events.ToolOutput):
            self._printed[event.call_id] = (self._printed.get(event.call_id, "") + event.text)[-_TAIL:]
        elif isinstance(event, events.TurnStarted):
            self._printed.clear()
        if not isinstance(event, events.STREAMED_ONLY):
            self._logged.append(event)
        for reader in self._readers:
            reader.put_nowait(event)
        try:
            if self._options.listener:
                self._options.listener(event)
        except Exception:  # the event is stored, so the run must go on as if it had been shown
            logging.getLogger("augments").exception("on_event failed for %s", event.type)


def _check_answered(run: RunContext) -> None:
    if run.conversation.unanswered:
        raise ConfigError("the last reply has calls that wait; answer them first")


async def _drain(queue: asyncio.Queue[Event | None]) -> AsyncIterator[Event]:
    while event := await queue.get():
        yield event
