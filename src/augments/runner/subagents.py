"""Run an agent as a tool of another."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from augments.agent.authority import launch_leases
from augments.agent.definition import SandboxAgent
from augments.agent.files import AgentFile
from augments.core.errors import AugmentsError, StateError, ToolError
from augments.core.events import Checkpoint, Event, SubagentEvent
from augments.core.spec import Spec
from augments.core.text import clip
from augments.core.tools import MODES, ApprovalRequest, CapabilityResult, Effect, Tool, ToolCall
from augments.policy.credentials import SANDBOX
from augments.runner.binding import Binding
from augments.runner.control import Unanswered
from augments.runner.forking import fork
from augments.runner.log import RunLog
from augments.runner.options import Options
from augments.runner.past import Past
from augments.runner.result import RunResult
from augments.runner.state import CallingRun, RunState
from augments.sandbox.capabilities.authoring.parts import Subagent
from augments.sandbox.workspace.changes import Changes
from augments.sandbox.workspace.manifest import File, Manifest, Mount
from augments.sandbox.workspace.saved import SavedWorkspace

MAX_DEPTH = 3

Begin = Callable[[RunState, Any, Options], Awaitable[RunResult]]
"""Starts a run from a task, or resumes one from its log."""


class _Task(Spec):
    task: str = Field(pattern=r"\S")
    """All that it needs to know: it sees none of this conversation."""


class SubagentTool(Tool[_Task]):
    """Calling it only reads. Each of the subagent's own calls is judged by itself."""

    parameters = _Task
    effect = Effect.READ
    whole_result = True

    def __init__(self, caller: Binding, spec: Subagent, owner: str, *, start: Begin, resume: Begin) -> None:
        self._caller, self._spec, self._owner = caller, spec, owner
        self._start, self._resume = start, resume
        self._shared = spec.workspace == "shared"
        about = spec.description or clip(getattr(spec.agent, "instructions", ""), 300)
        where = "in this workspace" if self._shared else "on a copy of this workspace, and gives you its diff to apply"
        self.name = spec.name
        self.description = f"Give a task to the agent {spec.name}. It works {where}. {about}".strip()

    def resources(self, arguments: _Task) -> tuple[str, ...]:
        return (f"agent:{self.name}",)

    def _read(self, path: Path) -> SandboxAgent:
        """Trust in the caller covers its subagents, but not one that a model could have rewritten."""
        top = self._caller.state.lineage()[-1]
        mounts = [entry for entry in top.session.manifest.entries.values() if isinstance(entry, Mount)]
        file = AgentFile(path, SandboxAgent)
        if file.lies_in(mount.path for mount in mounts if mount.writable) and not file.is_trusted():
            raise ToolError(f"{path} has files in a writable mount, so it is not trusted with:\n{file.listed_asks()}")
        return file.agent

    def _agent(self) -> SandboxAgent:
        """Its sandbox, network and workspace are the caller's. It can only ask for them to be read-only."""
        given, state = self._spec.agent, self._caller.state
        own: SandboxAgent = self._read(given) if isinstance(given, Path) else given
        parent = state.agent
        mode = min(own.mode, parent.mode, key=lambda mode: len(MODES[mode]))
        read_only = own.sandbox.mode == "read-only"
        if (read_only or mode == "plan") and self._shared and state.session.enforcement.mode != "read-only":
            raise ToolError(f"{self.name} is declared read-only, and this workspace is not; it needs `workspace: fork`")
        inherited = {"model": parent.model, "model_settings": parent.model_settings} if own.model is None else {}
        held = [] if self._shared else [handle for handle in state.credentials if handle.subject == SANDBOX]
        return own.replace(
            mode=mode,
            sandbox=parent.sandbox.replace(mode="read-only") if read_only else parent.sandbox,
            workspace=_with_mounts_read_only(parent.workspace),
            credentials=[*held, *own.credentials],
            **inherited,
        )

    async def _fork(self) -> SavedWorkspace:
        """The caller's files as they are now, from which the subagent's diff will count."""
        if self._caller.checkpointer.since is not None:
            raise ToolError("a session of the caller's cannot be forked")
        saved = (await self._caller.state.session._history.save(None))[0]
        return replace(saved, original=saved.current, baseline=saved.current)

    async def _new_state(self, call: ToolCall) -> RunState:
        caller, parent = self._caller, self._caller.state
        if len(parent.lineage()) > MAX_DEPTH:
            raise ToolError(f"subagents go only {MAX_DEPTH} deep; do this yourself")
        files = None if self._shared else await self._fork()
        agent = await asyncio.to_thread(self._agent)
        # Its own leases count their uses themselves.
        requests = [lease.replace(max_uses=None) for lease in launch_leases(agent)]
        tie = CallingRun(
            state=parent,
            brokers=[broker.for_child(self._owner, requests) for broker in caller.permits.brokers],
            in_order=caller.gate.in_order,
            checkpoint=caller.checkpointer.save,
            fork=files,
        )
        state = RunState(agent, info=parent.info, caller=tie)
        state.followers.append(partial(self._roll_up, call, state))
        return state

    def _roll_up(self, call: ToolCall, state: RunState, event: Event) -> None:
        if not isinstance(event, Checkpoint):
            parent, inner = self._caller.state, event.model_dump(exclude={"attachments"})
            total = parent.meter.usage
            parent.emit(SubagentEvent(call_id=call.id, run_id=state.run_id, agent=self.name, event=inner, total=total))

    async def _pass_on(self, call: ToolCall, request: ApprovalRequest) -> bool | str:
        asked = replace(request, id=f"{call.id}/{request.id}", reason=f"{self.name}: {request.reason}")
        return await self._caller.approvals.ask(asked)

    async def run(self, arguments: _Task, call: ToolCall) -> CapabilityResult:
        past = self._caller.state.past
        if call.id not in past.subagents:
            return await self._carry_out(call, self._start, arguments.task)
        log = RunLog.find(past.subagents[call.id])
        if (ending := Past.of(log.events()).ending) and ending.status == "completed":
            return await self._answer(log.run_id, ending.final_output, log.changes())
        if past.start and past.start.parent:  # the run that this was forked from has a claim too
            log = await asyncio.to_thread(fork, log, None)
        return await self._carry_out(call, self._resume, log)

    async def _carry_out(self, call: ToolCall, begin: Begin, work: str | RunLog) -> CapabilityResult:
        state = await self._new_state(call)
        session = self._caller.state.session if self._shared else None
        try:
            options = Options(approve=partial(self._pass_on, call), session=session, hosts=self._caller.hosts)
            result = await begin(state, work, options)
        except AugmentsError as error:
            if self._shared or not state.has_log or isinstance(error, StateError):
                raise
            return await self._failure(state, f"{self.name} failed: {error}")
        if result.status == "paused":
            raise Unanswered(result.reason)
        if result.status == "stopped":
            return await self._failure(state, f"{self.name} was stopped: {result.reason}")
        return await self._answer(result.run_id, result.final_output, result.changes)

    async def _answer(self, run_id: str, output: Any, changes: Changes) -> CapabilityResult:
        text = CapabilityResult(True, output).text
        if not self._shared:
            text += f"\n\n{await self._hand_over(run_id, changes)}"
        return CapabilityResult(True, text, metadata={"run_id": run_id})

    async def _failure(self, state: RunState, why: str) -> CapabilityResult:
        """What a fork had changed by then is still handed over."""
        answer = await self._answer(state.run_id, why, state.checkpoints.changes())
        return replace(answer, success=False, data=None, error=answer.data)

    async def _hand_over(self, run_id: str, changes: Changes) -> str:
        if not changes:
            return "It changed no file."
        session, path = self._caller.state.session, f".agents/diffs/{run_id}.diff"
        whole = await asyncio.to_thread(changes.diff)
        await session.place({path: File(content=whole.encode(errors="surrogateescape"))})
        shown = clip(await asyncio.to_thread(changes.diff, for_reading=True), self._caller.state.max_result // 2)
        # In a subfolder, git would pass over the rest of the patch without a word.
        take = shlex.join(["git", *["-C", session.root] * (session.cwd != session.root), "apply", session.locate(path)])
        return f"Its changes are not in your workspace yet. `{take}` takes them all:\n{shown}"


def _with_mounts_read_only(manifest: Manifest) -> Manifest:
    mounts = {path: entry for path, entry in manifest.entries.items() if isinstance(entry, Mount)}
    return manifest.replace(entries={**manifest.entries, **{p: m.replace(writable=False) for p, m in mounts.items()}})
