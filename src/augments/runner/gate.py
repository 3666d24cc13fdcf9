"""The one way to a tool: validate, authorize, approve, run, redact, cap, log."""

import asyncio
import copy
import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from augments.core.errors import SandboxLostError, StateError, ToolError, unknown
from augments.core.events import CredentialUsed, ToolFinished, ToolStarted
from augments.core.text import clip, encodable
from augments.core.tokens import count
from augments.core.tools import ApprovalRequest, CapabilityResult, Effect, Tool, ToolCall
from augments.policy.credentials import CALLER, Caller, CredentialHandle
from augments.policy.decisions import ActionIntent
from augments.policy.redaction import holds_mask
from augments.runner.approvals import Approvals
from augments.runner.checkpointer import Checkpointer
from augments.runner.control import Fatal, Unanswered
from augments.runner.hooking import Hooking
from augments.runner.permits import Permits
from augments.runner.state import RunState
from augments.runner.toolbox import Toolbox
from augments.sandbox.capabilities.authoring.functions import RUNNING, ToolContext


class Gate:
    def __init__(
        self,
        state: RunState,
        hooks: Hooking,
        permits: Permits,
        approvals: Approvals,
        checkpointer: Checkpointer,
        after_call: Callable[[ToolCall], Awaitable[None]],
    ) -> None:
        self._state, self._hooks, self._permits = state, hooks, permits
        self._approvals, self._checkpointer, self._after_call = approvals, checkpointer, after_call
        self.in_order = state.caller.in_order if state.caller and not state.caller.fork else asyncio.Lock()
        """Calls are admitted in the order that the model made them, and a write ends before the next begins."""
        self.job_left_running = False
        """Once one has been, files can change at any time."""

    async def call(
        self, tools: Toolbox, name: str, arguments: str | Mapping[str, Any], call_id: str
    ) -> CapabilityResult:
        """A refusal or a tool's error is a result. Only what should end the run is raised."""
        if before_the_resume := self._state.past.results.pop(call_id, None):
            return _as_result(before_the_resume)
        try:
            result = await self._pass(tools, name, arguments, call_id)
        except Unanswered as unanswered:
            return CapabilityResult(False, error=f"this needs approval: {unanswered}", metadata={"pending": True})
        except Fatal as fatal:
            raise fatal.error from fatal.error.__cause__
        except Exception as error:
            result = _failure(error)
        result = self._cap(await self._redact(result), name in tools.gated and tools.gated[name].whole_result)
        self._state.emit(_as_event(call_id, name, result))
        return result

    async def _pass(self, tools: Toolbox, name: str, given: str | Mapping[str, Any], call_id: str) -> CapabilityResult:
        if (tool := tools.gated.get(name)) is None:
            raise ToolError(unknown("tool", name, [tool.name for tool in tools.offered()]))
        raw = _parse(name, given)
        arguments = tool.validate(copy.deepcopy(raw))
        async with AsyncExitStack() as turn:
            await turn.enter_async_context(self.in_order)
            resources = await tool.real_resources(arguments) if self._permits.restricted else tool.resources(arguments)
            call = ToolCall(id=call_id, tool=name, arguments=raw, effect=tool.effect, resources=resources)
            intent = ActionIntent(call_id, tools.subjects[name], name, tool.effect, resources or (f"tool:{name}",))
            await self._admit(tool, arguments, call, intent)
            lease = self._permits.spend(intent)  # it checks again, since an approval takes time
            if tool.effect != Effect.WRITE:
                await turn.aclose()
            with self._entered(call, intent.subject, lease):
                if tool.effect != Effect.READ and self._checkpointer.resumable:
                    await self._sync_start()
                result = await _run(tool, arguments, call)
            await self._keep(call, result)
        await self._after_call(call)
        return await self._hooks.after_tool(call, result)

    async def _admit(self, tool: Tool[Any], arguments: Any, call: ToolCall, intent: ActionIntent) -> None:
        """Raise unless the mode, the leases, the tool itself, the hooks and, if need be, the user let it run."""
        self._permits.check(intent)
        if tool.effect != Effect.READ and not tool.takes_masks and holds_mask(repr(call.arguments)):
            raise ToolError("this holds a [REDACTED] mask, which would take a secret's place; leave that line as it is")
        screened = await tool.screen(arguments, call)
        verdicts = await self._hooks.before_tool(call)
        if verdicts and verdicts[-1].action == "deny":
            self._permits.deny(intent, "hook", f"denied: {verdicts[-1].reason}")
        if reason := self._approvals.reason_to_ask(call, screened, verdicts):
            request = ApprovalRequest(**vars(call), reason=reason, diff=await tool.preview(arguments))
            if (answer := await self._approvals.ask(request)) is not True:
                raise ToolError("the user refused this call" + (f": {answer}" if answer else ""))

    @contextmanager
    def _entered(self, call: ToolCall, subject: str, lease: str | None) -> Iterator[None]:
        """Log the start, and let `@tool` functions and `with_credential` know whose call this is."""
        state = self._state

        def record(handle: CredentialHandle, host: str) -> None:
            state.emit(CredentialUsed(call_id=call.id, name=handle.name, host=host))

        state.emit(
            ToolStarted(
                call_id=call.id,
                tool=call.tool,
                arguments=call.arguments,
                effect=str(call.effect),
                resources=list(call.resources),
                lease=lease,
            )
        )
        caller = CALLER.set(Caller(subject, state.redactor, record))
        running = RUNNING.set(ToolContext(state.session, state.info, call, self._hooks.states[subject]))
        try:
            yield
        finally:
            RUNNING.reset(running)
            CALLER.reset(caller)

    async def _sync_start(self) -> None:
        """So that not even a power cut makes a resume run the call again. It takes the earlier events along."""
        try:
            await self._state.sync()
        except StateError as error:
            raise Fatal(error) from error.__cause__

    async def _keep(self, call: ToolCall, result: CapabilityResult) -> None:
        """Before the result is logged, so that no crash leaves a result without its files."""
        self.job_left_running |= result.metadata.get("running") is True
        if self._checkpointer.resumable:
            try:
                await self._checkpointer.save(files=call.effect != Effect.READ)
            except Exception as error:
                raise Fatal(error) from error.__cause__

    async def _redact(self, result: CapabilityResult) -> CapabilityResult:
        parts, redactor = [result.data, result.error, result.metadata], self._state.redactor
        slow = len(result.text) > 50_000
        (data, error, metadata), found = (
            await asyncio.to_thread(redactor.value, parts) if slow else redactor.value(parts)
        )
        return dataclasses.replace(result, data=data, error=error, metadata=metadata) if found else result

    def _cap(self, result: CapabilityResult, whole: bool) -> CapabilityResult:
        if not result.success:
            error = clip(str(result.error or result.data), self._state.max_result)
            return dataclasses.replace(result, error=encodable(error))
        text = result.text
        fits = whole and len(text) <= 2**20 and count(text) <= (self._state.window or 100_000) // 3
        capped = encodable(text if fits else clip(text, self._state.max_result))
        return result if capped == text else dataclasses.replace(result, data=capped)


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
        _ = result.text  # what cannot be shown is this tool's failure
    except (Fatal, Unanswered):
        raise
    except Exception as error:
        return _failure(error)
    return result


def _failure(error: Exception) -> CapabilityResult:
    if isinstance(error, SandboxLostError | StateError):
        raise error
    if isinstance(error, OSError) and error.strerror and error.filename:
        return CapabilityResult(False, error=f"{error.filename}: {error.strerror}")
    message = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
    return CapabilityResult(False, error=message)


def _as_event(call_id: str, tool: str, result: CapabilityResult) -> ToolFinished:
    return ToolFinished(
        call_id=call_id,
        tool=tool,
        success=result.success,
        output=result.text,
        metadata=result.metadata,
        attachments=list(result.attachments),
    )


def _as_result(logged: ToolFinished) -> CapabilityResult:
    data, error = (logged.output, None) if logged.success else (None, logged.output.removeprefix("Error: "))
    return CapabilityResult(
        logged.success, data, error=error, metadata=logged.metadata, attachments=tuple(logged.attachments)
    )
