"""Open a run's sandbox and bind its capabilities to it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from augments.core.errors import CapabilityError, ConfigError, unknown
from augments.core.events import Waiting
from augments.core.tools import CapabilityResult, Tool, ToolCall
from augments.policy.broker import CapabilityBroker
from augments.policy.credentials import SANDBOX
from augments.runner.capabilities import BoundCapabilities
from augments.runner.context import Run, RunContext
from augments.runner.gate.approvals import Approvals
from augments.runner.gate.gate import Gate
from augments.runner.gate.hosts import HostApprovals
from augments.runner.gate.permissions import Permissions
from augments.runner.prompt.system import Prompt
from augments.runner.prompt.unsaved_files import UnsavedFiles
from augments.runner.storage.checkpointer import Checkpointer
from augments.sandbox.session.sandbox import to_stderr
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import Manifest, Mount

_LEASES, _PROMPT, _UNSAVED_FILES, _NOTICES = "", "(prompt)", "(leftovers)", "(notices)"
"""Checkpoint keys for the runner's own state. They cannot clash with capability ids: no id is empty or has brackets."""


@asynccontextmanager
async def bind(run: Run, subagent_tool: Callable[..., Tool[Any]], *, resumable: bool) -> AsyncIterator[RunContext]:
    """On exit the capabilities are disposed of, the changes are saved, and then the sandbox closes."""
    agent, options, parent, log = run.agent, run.options, run.options.parent, run.log
    agents = [agent, *(ancestor.agent for ancestor in run.ancestors)]
    capabilities = BoundCapabilities(agent)
    manifest = capabilities.extend(options.session.manifest if options.session else agent.workspace)
    permissions = Permissions(agent, log, parent.brokers if parent else [])
    approvals = Approvals(agents, log, options.approve)
    hosts = parent.run.hosts if parent else HostApprovals(agent, approvals, run.state)

    async def save_state() -> dict[str, Any] | None:
        if not capabilities.initialized:
            return None
        states = {_LEASES: permissions.broker.save(), **await capabilities.save_states()}
        own = {_UNSAVED_FILES: unsaved_files.paths, _NOTICES: run.services.save_notices(), _PROMPT: dict(prompt.fixed)}
        return states | {key: value for key, value in own.items() if value}

    async def after_call(call: ToolCall) -> None:
        await hosts.wait_for_answers()
        if prompt.agents_md and resumable:
            await prompt.agents_md.follow(call, run.budget.turns)

    async with AsyncExitStack() as stack:
        if not parent:
            stack.push_async_callback(hosts.aclose)
            await hosts.resume(run.services.tell)
        if session := options.session:
            await _adopt_session(run, manifest, session)
        else:
            session = await stack.enter_async_context(_open_session(run, manifest, hosts))
        unsaved_files = UnsavedFiles(session)
        prompt = Prompt(agents, session, run.services, capabilities, manifest)
        checkpointer = Checkpointer(
            log,
            run.checkpoints,
            session,
            save_state if resumable else None,
            turn=lambda: run.budget.turns,
            since=await session.snapshot() if options.session and not parent else None,
            watched=list(map(str, agent._files)),
            parent=parent.run.checkpointer if parent else None,
        )
        workspace_lock = parent.run.gate.workspace_lock if parent and not parent.fork else asyncio.Lock()
        gate = Gate(
            log,
            run.services,
            session,
            capabilities.hooks,
            permissions,
            approvals,
            checkpointer,
            workspace_lock,
            after_call,
            run.spans,
        )
        await stack.enter_async_context(checkpointer)
        await capabilities.initialize(session, run.services, stack)
        states = run.checkpoints.state
        permissions.broker.restore(states.get(_LEASES, {}), run.state.lease_uses)
        prompt.fixed.update(states.get(_PROMPT, {}))
        run.services.restore_notices(states.get(_NOTICES, ()))
        await capabilities.restore_states(states)
        if resumable:  # without a model, the prompt may never be needed
            await prompt.read_fixed_parts()
        if resumable and not options.session and (lost := await unsaved_files.start(states.get(_UNSAVED_FILES, ()))):
            run.services.tell(lost)
        yield RunContext(
            **vars(run),
            session=session,
            capabilities=capabilities,
            prompt=prompt,
            permissions=permissions,
            approvals=approvals,
            hosts=hosts,
            checkpointer=checkpointer,
            gate=gate,
            unsaved_files=unsaved_files,
            subagent_tool=subagent_tool,
        )


def _open_session(run: Run, manifest: Manifest, hosts: HostApprovals) -> AbstractAsyncContextManager[SandboxSession]:
    agent, options = run.agent, run.options
    sandbox = agent.sandbox if agent.mode == "agent" else agent.sandbox.replace(mode="read-only")
    sandbox = sandbox._for_run(run.log.run_id)
    open_sandbox = partial(options.opener, sandbox) if options.opener else sandbox.open
    if sandbox.network and sandbox.network.ask:
        open_sandbox = partial(open_sandbox, ask_host=hosts.ask)
    return open_sandbox(
        manifest,
        credentials=run.credentials,
        audit=run.log.emit,
        placed=_added_entries(agent.workspace, manifest),
        report=(lambda text: run.log.emit(Waiting(text=text))) if options.listener else to_stderr,
        saved=run.checkpoints.workspace() or (options.parent.fork if options.parent else None),
    )


async def _adopt_session(run: Run, manifest: Manifest, session: SandboxSession) -> None:
    agent, own = run.agent, session.manifest
    added = _added_entries(own, manifest)
    if any(handle.subject == SANDBOX for handle in agent.credentials):
        raise ConfigError("cannot add credentials to an open session; pass them to `Sandbox.open`")
    if agent.mode == "plan" and session.enforcement.mode != "read-only":
        raise ConfigError("plan mode runs commands, so the session that it is given must be read-only")
    if manifest.replace(environment=own.environment) != own.with_entries(added):
        raise ConfigError("a capability changes the manifest in a way that cannot be applied to an open session")
    session.environment |= manifest.environment
    await session.place(added)


def _added_entries(own: Manifest, extended: Manifest) -> dict[str, Any]:
    """Return the manifest entries that capabilities added. They belong to the session, and are not in the diff."""
    added = {path: entry for path, entry in extended.entries.items() if path not in own.entries}
    return {path: entry for path, entry in added.items() if path != "." and not isinstance(entry, Mount)}


class BoundAgent:
    """Returned by `Runner.bind`: an agent whose capabilities are bound to a session and initialized."""

    session: SandboxSession
    """The open sandbox. Direct calls on it bypass the gate."""
    run_id: str
    """The id of the run that stores this agent's calls and changes."""
    broker: CapabilityBroker
    """This run's leases, to look at or revoke."""

    def __init__(self, run: RunContext) -> None:
        self._run, self._capabilities = run, run.capabilities
        self.session, self.run_id, self.broker = run.session, run.log.run_id, run.permissions.broker

    def get(self, id: str) -> Any:
        """Return this run's clone of a capability. Raises `CapabilityError` for an unknown id."""
        if id not in self._capabilities.by_id:
            raise CapabilityError(unknown("capability", id, self._capabilities.by_id))
        return self._capabilities.by_id[id]

    def is_initialized(self, id: str) -> bool:
        """Whether this capability has been initialized, and not yet disposed of."""
        return id in self._capabilities.initialized

    async def tools(self) -> list[Tool[Any]]:
        """What the model would be offered now."""
        return (await self._run.toolset()).offered()

    async def instructions(self) -> str:
        """The system prompt as it stands now."""
        return await self._run.prompt.text()

    async def call(self, tool: str, arguments: Mapping[str, Any] | str = "{}") -> CapabilityResult:
        """Call a tool as the model would, through the gate. `arguments` is a mapping, or JSON text.

        A refusal, bad arguments and a tool's error are returned as results. Only errors that end a run are raised.
        """
        call = {"call_id": f"call_{secrets.token_hex(6)}", "name": tool, "arguments": arguments}
        [result] = await self._run.gate.run(await self._run.toolset(), [call])
        return result
