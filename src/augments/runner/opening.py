"""Get a run its session: a new one, or the caller's. `manifest` is as the capabilities have extended it."""

from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from augments.core.errors import ConfigError
from augments.core.events import Waiting
from augments.policy.credentials import SANDBOX
from augments.runner.options import Opener
from augments.runner.state import RunState
from augments.sandbox.network.rules import AskHost
from augments.sandbox.session.sandbox import to_stderr
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import Manifest, Mount


def new_session(
    state: RunState, manifest: Manifest, opener: Opener | None, ask_host: AskHost
) -> AbstractAsyncContextManager[SandboxSession]:
    agent = state.agent
    sandbox = agent.sandbox if agent.mode == "agent" else agent.sandbox.replace(mode="read-only")
    opening = partial(opener, sandbox) if opener else sandbox.open
    if sandbox.network and sandbox.network.ask:
        opening = partial(opening, ask_host=ask_host)
    return opening(
        manifest,
        credentials=state.credentials,
        audit=state.emit,
        placed=_placed(agent.workspace, manifest),
        report=(lambda text: state.emit(Waiting(text=text))) if state.listener else to_stderr,
        saved=state.checkpoints.workspace() or (state.caller.fork if state.caller else None),
    )


async def adopt_session(state: RunState, manifest: Manifest, session: SandboxSession) -> None:
    agent, own = state.agent, session.manifest
    placed = _placed(own, manifest)
    if any(handle.subject == SANDBOX for handle in agent.credentials):
        raise ConfigError("a session that is open cannot take credentials; pass them to its `open`")
    if agent.mode == "plan" and session.enforcement.mode != "read-only":
        raise ConfigError("plan mode runs commands, so the session that it is given must be read-only")
    if manifest.replace(environment=own.environment) != own.with_entries(placed):
        raise ConfigError("a capability changes the manifest in a way that an open session cannot follow")
    session.environment |= manifest.environment
    await session.place(placed)


def _placed(own: Manifest, extended: Manifest) -> dict[str, Any]:
    """The added entries that belong to the session, and so stay out of the diff."""
    added = {path: entry for path, entry in extended.entries.items() if path not in own.entries}
    return {path: entry for path, entry in added.items() if path != "." and not isinstance(entry, Mount)}
