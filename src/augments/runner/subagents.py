"""Run an agent as a tool of another."""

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
from augments.core.tasks import to_thread
from augments.core.text import clip
from augments.core.tools import MODES, ApprovalPending, ApprovalRequest, CapabilityResult, Effect, ToolCall
from augments.policy.credentials import SANDBOX
from augments.runner.context import Options, ParentRun, RunContext
from augments.runner.gate.toolset import Delegating
from augments.runner.result import RunResult
from augments.runner.storage.log import RunLog
from augments.runner.storage.log_state import LogState
from augments.runner.stored_runs.fork import fork
from augments.sandbox.capabilities.authoring.parts import Subagent
from augments.sandbox.workspace.changes import Changes
from augments.sandbox.workspace.manifest import File, Manifest, Mount
from augments.sandbox.workspace.saved import SavedWorkspace

MAX_DEPTH = 3

Begin = Callable[[SandboxAgent, Any, Options], Awaitable[RunResult]]
"""Starts a run from a task, or resumes one from its log."""


class _Task(Spec):
    task: str = Field(pattern=r"\S")
    """All that it needs to know: it sees none of this conversation."""


class SubagentTool(Delegating):
    """Runs a subagent. Its effect is `read`, because the gate checks each of the subagent's own calls separately."""

    parameters = _Task
    effect = Effect.READ
    whole_result = True

    def __init__(self, parent: RunContext, spec: Subagent, owner: str, *, start: Begin, resume: Begin) -> None:
        self._parent, self._spec, self._owner = parent, spec, owner
        self._start, self._resume = start, resume
        self.shares_workspace = spec.workspace == "shared"
        about = spec.description or clip(getattr(spec.agent, "instructions", ""), 300)
        where = (
            "in this workspace"
            if self.shares_workspace
            else "on a copy of this workspace, and gives you its diff to apply"
        )
        self.name = spec.name
        self.description = f"Give a task to the agent {spec.name}. It works {where}. {about}".strip()

    def resources(self, arguments: _Task) -> tuple[str, ...]:
        return (f"agent:{self.name}",)

    def _read(self, path: Path) -> SandboxAgent:
        """Load a subagent's file. It shares the parent's trust, unless a model could have edited it through a mount."""
        top = [self._parent, *self._parent.ancestors][-1]
        mounts = [entry for entry in top.session.manifest.entries.values() if isinstance(entry, Mount)]
        file = AgentFile(path, SandboxAgent)
        if file.lies_in(mount.path for mount in mounts if mount.writable) and not file.is_trusted():
            raise ToolError(f"{path} has files in a writable mount, so it is not trusted with:\n{file.listed_asks()}")
        return file.agent

    def _agent(self) -> SandboxAgent:
        """Build the subagent. It gets the parent's sandbox, network and workspace, and can only make them read-only."""
        given, run = self._spec.agent, self._parent
        own: SandboxAgent = self._read(given) if isinstance(given, Path) else given
        parent = run.agent
        mode = min(own.mode, parent.mode, key=lambda mode: len(MODES[mode]))
        read_only = own.sandbox.mode == "read-only"
        if (read_only or mode == "plan") and self.shares_workspace and run.session.enforcement.mode != "read-only":
            raise ToolError(f"{self.name} is declared read-only, and this workspace is not; it needs `workspace: fork`")
        inherited = {"model": parent.model, "model_settings": parent.model_settings} if own.model is None else {}
        held = [] if self.shares_workspace else [handle for handle in run.credentials if handle.subject == SANDBOX]
        return own.replace(
            mode=mode,
            sandbox=parent.sandbox.replace(mode="read-only") if read_only else parent.sandbox,
            workspace=_with_mounts_read_only(parent.workspace),
            credentials=[*held, *own.credentials],
            **inherited,
        )

    async def _fork(self) -> SavedWorkspace:
        """The parent's files as they are now. The subagent's diff starts from them."""
        if self._parent.checkpointer.since is not None:
            raise ToolError("a session of the caller's cannot be forked")
        saved, _, _ = await self._parent.session.save()
        assert saved
        return replace(saved, original=saved.current, baseline=saved.current)

    def _forward_event(self, call: ToolCall, run_id: str, event: Event) -> None:
        if not isinstance(event, Checkpoint):
            inner, total = event.model_dump(exclude={"attachments"}), self._parent.budget.usage
            self._parent.log.emit(
                SubagentEvent(call_id=call.id, run_id=run_id, agent=self.name, event=inner, total=total)
            )

    async def _forward_request(self, call: ToolCall, request: ApprovalRequest) -> bool | str:
        asked = replace(request, id=f"{call.id}/{request.id}", reason=f"{self.name}: {request.reason}")
        return await self._parent.approvals.ask(asked)

    async def run(self, arguments: _Task, call: ToolCall) -> CapabilityResult:
        state = self._parent.state
        if call.id not in state.subagents:
            return await self._run_subagent(call, self._start, arguments.task)
        log = RunLog.find(state.subagents[call.id])
        if (ending := LogState.of(log.events()).ending) and ending.status == "completed":
            return await self._answer(log.run_id, ending.final_output, log.changes())
        if state.start and state.start.parent:  # the original run may also resume this subagent, so copy it
            log = await to_thread(fork, log, None)
        return await self._run_subagent(call, self._resume, log)

    async def _run_subagent(self, call: ToolCall, begin: Begin, work: str | RunLog) -> CapabilityResult:
        parent = self._parent
        if len(parent.ancestors) >= MAX_DEPTH:
            raise ToolError(f"subagents go only {MAX_DEPTH} deep; do this yourself")
        files = None if self.shares_workspace else await self._fork()
        agent = await to_thread(self._agent)
        requests = [lease.replace(max_uses=None) for lease in launch_leases(agent)]  # its own leases count their uses
        brokers = [broker.for_child(self._owner, requests) for broker in parent.permissions.brokers]
        options = Options(
            info=parent.options.info,
            approve=partial(self._forward_request, call),
            session=parent.session if self.shares_workspace else None,
            parent=ParentRun(run=parent, brokers=brokers, fork=files, on_event=partial(self._forward_event, call)),
        )
        try:
            result = await begin(agent, work, options)
        except AugmentsError as error:
            if self.shares_workspace or error.run_id is None or isinstance(error, StateError):
                raise
            return await self._failure(error.run_id, f"{self.name} failed: {error}")
        if result.status == "paused":
            raise ApprovalPending(result.reason)
        if result.status != "completed":
            return await self._failure(result.run_id, f"{self.name} was {result.status}: {result.reason}")
        return await self._answer(result.run_id, result.final_output, result.changes)

    async def _answer(self, run_id: str, output: Any, changes: Changes) -> CapabilityResult:
        text = CapabilityResult(True, output).text
        if not self.shares_workspace:
            text += f"\n\n{await self._hand_over(run_id, changes)}"
        return CapabilityResult(True, text, metadata={"run_id": run_id})

    async def _failure(self, run_id: str, why: str) -> CapabilityResult:
        """Return a failed result. For a forked workspace, it still includes the changes made so far."""
        answer = await self._answer(run_id, why, RunLog.find(run_id).changes())
        return replace(answer, success=False, data=None, error=answer.data)

    async def _hand_over(self, run_id: str, changes: Changes) -> str:
        if not changes:
            return "It changed no file."
        session, path = self._parent.session, f".agents/diffs/{run_id}.diff"
        whole = await to_thread(changes.diff)
        await session.place({path: File(content=whole.encode(errors="surrogateescape"))})
        shown = clip(await to_thread(changes.diff, for_reading=True), self._parent.services.max_result // 2)
        # In a subfolder, git would silently skip the parts of the patch that are outside it.
        from_top = ["-C", session.root] if session.cwd != session.root else []
        take = shlex.join(["git", *from_top, "apply", session.locate(path)])
        return f"Its changes are not in your workspace yet. `{take}` takes them all:\n{shown}"


def _with_mounts_read_only(manifest: Manifest) -> Manifest:
    mounts = {path: entry for path, entry in manifest.entries.items() if isinstance(entry, Mount)}
    return manifest.replace(entries={**manifest.entries, **{p: m.replace(writable=False) for p, m in mounts.items()}})
