"""The objects that make up a run. These classes only hold them: each object owns its own state."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

from augments.agent.definition import SandboxAgent
from augments.core.events import Event
from augments.core.tools import Approver, Tool
from augments.policy.broker import RunBroker
from augments.policy.credentials import CredentialHandle
from augments.runner.capabilities import BoundCapabilities
from augments.runner.checks.spec import Check, Script
from augments.runner.conversation import Conversation
from augments.runner.gate.approvals import Approvals
from augments.runner.gate.gate import Gate
from augments.runner.gate.hosts import HostApprovals
from augments.runner.gate.permissions import Permissions
from augments.runner.gate.toolset import Toolset
from augments.runner.models import BudgetTracker, Models
from augments.runner.prompt.system import Prompt
from augments.runner.prompt.unsaved_files import UnsavedFiles
from augments.runner.result import Ending
from augments.runner.services import Services
from augments.runner.storage.checkpointer import Checkpointer
from augments.runner.storage.checkpoints import Checkpoints
from augments.runner.storage.event_log import EventLog, Listener
from augments.runner.storage.log_state import LogState
from augments.runner.telemetry.spans import Spans
from augments.sandbox.capabilities.authoring.parts import Subagent
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.saved import SavedWorkspace


@dataclass(frozen=True, kw_only=True)
class Options:
    """The caller's arguments other than the agent and the task."""

    info: Any = None
    approve: Approver | None = None
    listener: Listener | None = None
    session: SandboxSession | None = None
    """An open session to use instead of the agent's sandbox and workspace. The run does not close it."""
    opener: Callable[..., AbstractAsyncContextManager[SandboxSession]] | None = None
    """Replaces `Sandbox.open`. Its first argument is the sandbox."""
    parent: "ParentRun | None" = None
    task_is_checked: bool = False
    """Whether the task has passed the input guardrails already."""
    check: Check | None = None
    hidden: Script | None = None
    """The task's solution, whose files the agent must not be able to read."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """The task's metadata, which is passed to the check function."""
    timeout: float | None = None
    """Seconds for which the agent may work before it is stopped."""
    solver: "Callable[[RunContext], Awaitable[Ending]] | None" = None
    """Does the work in place of the agent's model."""


@dataclass(frozen=True, kw_only=True)
class ParentRun:
    """Links a subagent's run to the run that called it."""

    run: "RunContext"
    brokers: list[RunBroker]
    """The leases that each ancestor agent has delegated. All of them must allow a call."""
    fork: SavedWorkspace | None
    """The files to start from. None if the workspace is shared."""
    on_event: Callable[[str, Event], None]
    """Called with the id of the subagent's run, and each of its events."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """The parts that exist before the sandbox opens."""

    agent: SandboxAgent
    options: Options
    credentials: Sequence[CredentialHandle]
    """The agent's credentials, with their secrets already read from their stores."""
    state: LogState
    """The run's state, built from its log and updated with each new event."""
    log: EventLog
    checkpoints: Checkpoints
    conversation: Conversation
    budget: BudgetTracker
    models: Models
    services: Services
    spans: Spans

    @property
    def ancestors(self) -> list["RunContext"]:
        """The parent run, its parent, and so on."""
        return [parent.run, *parent.run.ancestors] if (parent := self.options.parent) else []


@dataclass(frozen=True, kw_only=True)
class RunContext(Run):
    """A run whose sandbox is open."""

    session: SandboxSession
    capabilities: BoundCapabilities
    prompt: Prompt
    permissions: Permissions
    approvals: Approvals
    hosts: HostApprovals
    checkpointer: Checkpointer
    gate: Gate
    unsaved_files: UnsavedFiles
    subagent_tool: Callable[["RunContext", Subagent, str], Tool[Any]]
    """Makes the tool for a subagent, given the id of the capability that lists it."""

    async def toolset(self, sdk_context: Any = None, sdk_agent: Any = None) -> Toolset:
        """The capabilities' tools as they are now. The arguments are passed to openai-agents' function tools."""
        toolset = Toolset(self.agent, self.options.info, sdk_context, sdk_agent)
        await self.capabilities.add_tools(toolset, lambda subagent, id: self.subagent_tool(self, subagent, id))
        return toolset
