"""The steps of every call: order, validate, authorize, approve, run, checkpoint, redact, cut to size, log."""

import asyncio
import copy
import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from augments.core.errors import ConfigError, SandboxLostError, StateError, ToolError, WorkspaceError, unknown
from augments.core.events import CredentialUsed, Item, ToolFinished, ToolStarted
from augments.core.tasks import cancel_and_wait, to_thread
from augments.core.text import clip, encodable
from augments.core.tokens import count
from augments.core.tools import (
    ApprovalPending,
    ApprovalRequest,
    CapabilityResult,
    Effect,
    FatalError,
    QuestionTool,
    Tool,
    ToolCall,
)
from augments.policy.credentials import CALLER, Caller, CredentialHandle
from augments.policy.decisions import ActionIntent
from augments.policy.redaction import holds_mask
from augments.runner.gate.approvals import Approvals
from augments.runner.gate.hooks import HookRunner
from augments.runner.gate.permissions import Permissions
from augments.runner.gate.toolset import Delegating, Toolset
from augments.runner.services import Services
from augments.runner.storage.checkpointer import Checkpointer
from augments.runner.storage.event_log import EventLog
from augments.runner.storage.sealing import Sealer
from augments.runner.telemetry.spans import Spans
from augments.sandbox.capabilities.authoring.functions import RUNNING, ToolContext
from augments.sandbox.session.session import SandboxSession

Around = Callable[[Item, Callable[[], Awaitable[CapabilityResult]]], Awaitable[CapabilityResult]]

_ENCLOSING: ContextVar[tuple[asyncio.Lock, asyncio.Event]] = ContextVar("enclosing")
"""Set during a call: the lock that the call took, and the event that signals that the next call may start."""


class Pending(CapabilityResult):
    """The call did not run, because it or an earlier call waits for approval. This result is not logged."""


@dataclasses.dataclass
class Gate:
    log: EventLog
    services: Services
    session: SandboxSession
    hooks: HookRunner
    permissions: Permissions
    approvals: Approvals
    checkpointer: Checkpointer
    workspace_lock: asyncio.Lock
    """Every run that works in the same workspace has the same lock."""
    after_call: Callable[[ToolCall], Awaitable[None]]
    spans: Spans
    job_left_running: bool = False
    """True once a call has left a background job running. Files can then change at any time."""
    writes: int = 0
    """How many calls have run that may have written something."""

    async def run(
        self, tools: Toolset, calls: Sequence[Item], around: Around = lambda call, run: run()
    ) -> list[CapabilityResult]:
        """Run the calls of one reply. Refusals and tool errors are results. Only fatal errors are raised.

        They start in order. A write or a command ends before the next call starts, and other calls may overlap.
        A subagent in the same workspace may write, so only other subagents overlap with it.
        """
        tasks: list[asyncio.Task[CapabilityResult]] = []
        subagents: list[asyncio.Task[CapabilityResult]] = []
        try:
            for call in calls:
                is_subagent = isinstance(tool := tools.gated.get(call["name"]), Delegating) and tool.shares_workspace
                if subagents and not is_subagent:
                    await asyncio.wait(subagents)
                finished = [task.result() for task in tasks if task.done()]  # this raises an error that ends the run
                must_wait = any(isinstance(result, Pending) for result in finished)
                next_may_start = asyncio.Event()
                run = partial(self._traced_call, tools, call, must_wait, next_may_start)
                tasks.append(task := asyncio.ensure_future(around(call, run)))
                task.add_done_callback(lambda _, event=next_may_start: event.set())  # type: ignore[misc]
                if is_subagent:
                    subagents.append(task)
                await next_may_start.wait()
            return [task.result() for task in tasks] if all(t.done() for t in tasks) else await asyncio.gather(*tasks)
        except BaseException:
            await cancel_and_wait(tasks)
            raise

    async def _traced_call(
        self, tools: Toolset, call: Item, must_wait: bool, next_may_start: asyncio.Event
    ) -> CapabilityResult:
        with self.spans.tool(call) as end:
            end(result := await self._call(tools, call, must_wait, next_may_start))
        return result

    async def _call(
        self, tools: Toolset, call: Item, must_wait: bool, next_may_start: asyncio.Event
    ) -> CapabilityResult:
        name = call["name"]
        async with AsyncExitStack() as slot:
            lock, released = _ENCLOSING.get((None, next_may_start))
            # A tool or hook that makes a call has the lock already.
            if lock is not self.workspace_lock or released.is_set():
                await slot.enter_async_context(self.workspace_lock)
                _ENCLOSING.set((self.workspace_lock, next_may_start))

            async def release() -> None:
                await slot.aclose()
                next_may_start.set()

            try:
                result = await self._check_and_run(tools, call, must_wait, release)
            except ApprovalPending as pending:
                return Pending(False, error=f"this needs approval: {pending}", metadata={"pending": True})
            except FatalError as fatal:
                raise fatal.error from fatal.error.__cause__
            except Exception as error:
                result = _failure(error)
            result = self._cut(await self._redact(result), name in tools.gated and tools.gated[name].whole_result)
            self.log.emit(_as_event(call["call_id"], name, result, Sealer(self.log.redactor)))
            return result

    async def _check_and_run(
        self, tools: Toolset, given: Item, must_wait: bool, release: Callable[[], Awaitable[None]]
    ) -> CapabilityResult:
        name = given["name"]
        if (tool := tools.gated.get(name)) is None:
            raise ToolError(unknown("tool", name, [tool.name for tool in tools.offered()]))
        raw = _parse(name, given["arguments"])
        arguments = tool.validate(copy.deepcopy(raw))
        resources = await tool.real_resources(arguments) if self.permissions.restricted else tool.resources(arguments)
        call = ToolCall(id=given["call_id"], tool=name, arguments=raw, effect=tool.effect, resources=resources)
        intent = ActionIntent(call.id, tools.subjects[name], name, tool.effect, resources or (f"tool:{name}",))
        self.permissions.check(intent)
        try:
            request = await self._screen(tool, arguments, call, intent, must_wait)
        except (ToolError, OSError):
            if not must_wait:  # otherwise it may pass once the earlier call has run
                raise
            request = None
        # Ask for approval even if the call must wait, so that the user can answer all of a reply's calls at once.
        if request and (answer := await self.approvals.ask(request)) is not True:
            if isinstance(tool, QuestionTool):
                return CapabilityResult(True, f"The user answered: {answer}" if answer else "The user gave no answer.")
            raise ToolError("the user refused this call" + (f": {answer}" if answer else ""))
        if request and isinstance(tool, QuestionTool):
            return CapabilityResult(True, "The user answered: yes")
        if must_wait:
            raise ApprovalPending("an earlier call waits for it")
        lease = self.permissions.spend(intent)  # it checks again, since an approval takes time
        if not (tool.sequential or tool.effect in (Effect.WRITE, Effect.EXECUTE)):
            await release()
        if tool.effect != Effect.READ:
            self.writes += 1
        with self._running(call, intent.subject, lease):
            if tool.effect != Effect.READ and self.checkpointer.resumable:
                await _fatal_on_error(self.log.sync())  # so that a resume never runs it again, even after a power cut
            result = await _run(tool, arguments, call)
        self.job_left_running |= result.metadata.get("running") is True
        if self.checkpointer.resumable:  # before the result is logged, so that a logged result has its files
            await _fatal_on_error(self.checkpointer.save(files=call.effect != Effect.READ))
        await self.after_call(call)
        return await self.hooks.after_tool(call, result)

    async def _screen(
        self, tool: Tool[Any], arguments: Any, call: ToolCall, intent: ActionIntent, must_wait: bool
    ) -> ApprovalRequest | None:
        """Raise if the tool or a hook forbids the call. Return a request if it needs approval."""
        if tool.effect != Effect.READ and not tool.takes_masks and holds_mask(repr(call.arguments)):
            raise ToolError("this holds a [REDACTED] mask, which would take a secret's place; leave that line as it is")
        screened = await tool.screen(arguments, call)
        verdicts = await self.hooks.before_tool(call)
        if verdicts and verdicts[-1].action == "deny":
            if must_wait:  # the hooks are asked again when its turn comes
                return None
            self.permissions.deny(intent, "hook", f"denied: {verdicts[-1].reason}")
        reason = self.approvals.reason_to_ask(call, screened, verdicts)
        return ApprovalRequest(**vars(call), reason=reason, diff=await tool.preview(arguments)) if reason else None

    @contextmanager
    def _running(self, call: ToolCall, subject: str, lease: str | None) -> Iterator[None]:
        """Log the start, and tell `@tool` functions and `with_credential` which call this is."""

        def record(handle: CredentialHandle, host: str) -> None:
            self.log.emit(CredentialUsed(call_id=call.id, name=handle.name, host=host))

        self.log.emit(
            ToolStarted(
                call_id=call.id,
                tool=call.tool,
                arguments=call.arguments,
                effect=str(call.effect),
                resources=list(call.resources),
                lease=lease,
            )
        )
        caller = CALLER.set(Caller(subject, self.log.redactor, record))
        running = RUNNING.set(ToolContext(self.session, self.services.info, call, self.hooks.states[subject]))
        try:
            yield
        finally:
            RUNNING.reset(running)
            CALLER.reset(caller)

    async def _redact(self, result: CapabilityResult) -> CapabilityResult:
        parts, redact = [result.data, result.error, result.metadata], self.log.redactor.value
        (data, error, metadata), found = await to_thread(redact, parts) if len(result.text) > 50_000 else redact(parts)
        return dataclasses.replace(result, data=data, error=error, metadata=metadata) if found else result

    def _cut(self, result: CapabilityResult, whole: bool) -> CapabilityResult:
        limit = self.services.max_result
        if not result.success:
            return dataclasses.replace(result, error=encodable(clip(str(result.error or result.data), limit)))
        text = result.text
        fits = whole and len(text) <= 2**20 and count(text) <= (self.services.window or 100_000) // 3
        cut = encodable(text if fits else clip(text, limit))
        return result if cut == text else dataclasses.replace(result, data=cut)


async def _fatal_on_error(storing: Awaitable[None]) -> None:
    try:
        await storing
    except Exception as error:
        raise FatalError(error) from error.__cause__


def _parse(name: str, arguments: str | Mapping[str, Any]) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments for {name} are not valid JSON: {error}") from None
    if not isinstance(parsed, Mapping):
        raise ToolError(f"the arguments for {name} must be a JSON object, not {json.dumps(parsed)[:60]}")
    return dict(parsed)


async def _run(tool: Tool[Any], arguments: Any, call: ToolCall) -> CapabilityResult:
    try:
        output = await tool.run(arguments, call)
        result = output if isinstance(output, CapabilityResult) else CapabilityResult(True, output)
        _ = result.text  # a result that cannot be turned into text is this tool's failure
    except (FatalError, ApprovalPending):
        raise
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return CapabilityResult(False, error=f"something that {call.tool} waited for was cancelled")
    except Exception as error:
        return _failure(error)
    return result


def _failure(error: Exception) -> CapabilityResult:
    if isinstance(error, SandboxLostError | StateError):
        raise error
    if isinstance(error, OSError) and error.strerror and error.filename:
        return CapabilityResult(False, error=f"{error.filename}: {error.strerror}")
    if isinstance(error, ToolError | ConfigError | WorkspaceError):
        return CapabilityResult(False, error=str(error))
    return CapabilityResult(False, error=f"{type(error).__name__}: {error}")


def _as_event(call_id: str, tool: str, result: CapabilityResult, sealer: Sealer) -> ToolFinished:
    return ToolFinished(
        call_id=call_id,
        tool=tool,
        success=result.success,
        output=result.text,
        metadata=result.metadata,
        attachments=list(map(sealer.seal, result.attachments)),
    )
