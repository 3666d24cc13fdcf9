"""The run of `augments shell`: an agent's sandbox, network and credentials, with no model and no capabilities."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from augments.agent.definition import SandboxAgent
from augments.core.errors import SandboxLostError, StateError, WorkspaceError
from augments.core.events import Checkpoint, Notice
from augments.core.tasks import cancel_and_wait, despite_cancellation, on_thread
from augments.core.tools import Approver
from augments.policy.credentials import SANDBOX
from augments.policy.redaction import Redactor
from augments.runner.gate.approvals import Approvals
from augments.runner.gate.hosts import HostApprovals
from augments.runner.lifecycle.command_run import open_log, unlock
from augments.runner.storage import agent_record
from augments.runner.storage.checkpointer import Checkpointer
from augments.runner.storage.checkpoints import TORN, Checkpoints
from augments.runner.storage.event_log import EventLog, mask_key
from augments.runner.storage.log import RunLog
from augments.runner.storage.log_state import LogState
from augments.runner.stored_runs.fork import fork_files

INTERVAL = 2.0
"""The minimum time between checkpoints, in seconds."""
Warn = Callable[[str], Awaitable[None]]


@asynccontextmanager
async def open_shell(
    agent: SandboxAgent,
    command: Sequence[str],
    earlier: Checkpoints | None,
    approve: Approver,
    warn: Warn,
) -> AsyncIterator[Checkpointer]:
    """The caller runs the command. The whole workspace is stored periodically, and on exit.

    The workspace starts with the files of `earlier`, whose run is not changed. `approve` decides on unlisted hosts.
    """
    redactor = Redactor(key=mask_key, guess=agent.policy.redact)
    handles = [handle for handle in agent.credentials if handle.subject == SANDBOX]
    credentials = [await unlock(handle, redactor, agent.mode) for handle in handles]
    async with open_log("shell", command, redactor) as log, AsyncExitStack() as stack:
        await on_thread(agent_record.save, agent, log.stored.folder, redactor, False, False)
        checkpoints = await _inherit(log, earlier, warn) if earlier else Checkpoints(log.stored.folder)
        hosts = HostApprovals(agent, Approvals([agent], log, approve), LogState())
        stack.push_async_callback(hosts.aclose)
        opening = agent.sandbox.open(
            agent.workspace, credentials=credentials, audit=log.emit, saved=checkpoints.workspace(), ask_host=hosts.ask
        )
        session = await stack.enter_async_context(opening)
        checkpointer = Checkpointer(log, checkpoints, session, _no_state, watched=[*map(str, agent._files)])
        await stack.enter_async_context(checkpointer)
        stack.push_async_callback(cancel_and_wait, [asyncio.create_task(_keep_saving(checkpointer, warn))])
        yield checkpointer


async def _no_state() -> None:
    """A shell has no state. Passing this as `save_state` makes checkpoints store the whole workspace, for `--run`."""


async def _inherit(log: EventLog, earlier: Checkpoints, warn: Warn) -> Checkpoints:
    source = RunLog(earlier.file.parent)
    checkpoints = await on_thread(fork_files, source, earlier.size, log.stored)
    log.emit(Checkpoint(turn=0, size=checkpoints.size))
    log.emit(Notice(text=f"it starts with the files of {source.run_id}"))
    if earlier.torn:
        await warn(TORN)
    if checkpoints.lacks:
        await warn(checkpoints.lacks)
    return checkpoints


async def _keep_saving(checkpointer: Checkpointer, warn: Warn) -> None:
    """Save checkpoints periodically, using at most 10% of the time. On failure (a full disk), warn once and retry."""
    took, is_failing = 0.0, False
    with suppress(SandboxLostError):  # the command's own call reports that
        while True:
            await asyncio.sleep(max(INTERVAL, 9 * took))
            began = time.monotonic()
            try:
                await despite_cancellation(checkpointer.save(files=True))
                is_failing = False
            except (StateError, WorkspaceError, OSError) as error:
                if not is_failing:
                    await warn(f"your changes are not being stored: {error}")
                is_failing = True
            took = time.monotonic() - began
