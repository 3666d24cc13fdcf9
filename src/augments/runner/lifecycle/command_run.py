"""The run of `augments exec`: a sandbox and a log. It has no agent, so it imports no gate, prompt or capability."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING

from augments.core.events import Usage
from augments.core.tasks import to_thread
from augments.policy.redaction import Redactor
from augments.runner.storage.checkpointer import Checkpointer
from augments.runner.storage.checkpoints import Checkpoints
from augments.runner.storage.event_log import EventLog, mask_key
from augments.runner.storage.log import RunLog
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.workspace.manifest import Manifest

if TYPE_CHECKING:
    from augments.policy.credentials import CredentialHandle


@asynccontextmanager
async def open_run(
    sandbox: Sandbox, workspace: Manifest, command: Sequence[str], credentials: Sequence["CredentialHandle"] = ()
) -> AsyncIterator[Checkpointer]:
    """The caller runs the command. On exit its changes are stored, and the sandbox closes."""
    redactor = Redactor(key=mask_key)
    unlocked = [await unlock(handle, redactor) for handle in credentials]
    async with (
        open_log("exec", command, redactor) as log,
        sandbox.open(workspace, credentials=unlocked, audit=log.emit) as session,
        Checkpointer(log, Checkpoints(log.stored.folder), session) as checkpointer,
    ):
        yield checkpointer


async def unlock(handle: "CredentialHandle", redactor: Redactor, mode: str = "agent") -> "CredentialHandle":
    """Read the secret now, so that a missing secret fails before the run starts, and add it to the redactor.

    In any `mode` but `agent`, the sandbox may use the secret only to read.
    """
    from augments.policy.credentials import SANDBOX
    from augments.policy.stores import InMemoryCredentialStore

    secret = (await to_thread(handle.store.get, handle.name)).reveal()
    redactor.add(secret)
    narrowed = {"intent": "read"} if handle.subject == SANDBOX and mode != "agent" else {}
    return handle.replace(store=InMemoryCredentialStore({handle.name: secret}), **narrowed)


@asynccontextmanager
async def open_log(name: str, command: Sequence[str], redactor: Redactor) -> AsyncIterator[EventLog]:
    """Create a run that has a command in place of a task. On exit, log how it ended."""
    with (stored := RunLog.create()).lock():
        async with aclosing(EventLog(stored, redactor, [], None)) as log, log.without_task(name, Usage, command):
            yield log
