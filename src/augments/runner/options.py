"""What the caller of a run gives besides the agent and the task."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from augments.core.tools import Approver
from augments.runner.host_approvals import HostApprovals
from augments.runner.result import RunResult
from augments.sandbox.session.session import SandboxSession

Opener = Callable[..., AbstractAsyncContextManager[SandboxSession]]


@dataclass(frozen=True, kw_only=True)
class Options:
    approve: Approver | None = None
    session: SandboxSession | None = None
    """It is used in place of the agent's sandbox and workspace, and stays open."""
    hosts: HostApprovals | None = None
    """For a subagent: its caller's, so that all of a run has one answer for each host."""
    opener: Opener | None = None
    """Takes the sandbox, and stands in for its `open`."""
    command: Sequence[str] = ()
    """For a run without a model: the program that it is for, which the log names in place of a task."""
    follow_up: Callable[[RunResult], Awaitable[str | None]] | None = None
    """Asked for the user's next message each time the run completes, while the sandbox stays open."""
