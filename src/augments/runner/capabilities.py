"""One run's clones of an agent's capabilities. Every call into a capability is made here."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from augments.agent.definition import SandboxAgent
from augments.core.errors import AugmentsError, CapabilityError
from augments.core.events import Notice
from augments.core.services import RunServices
from augments.core.tasks import despite_cancellation, maybe_await
from augments.core.tools import Effect, Tool
from augments.runner.gate.hooks import HookRunner
from augments.runner.gate.toolset import Toolset
from augments.runner.storage.log import jsonable
from augments.sandbox.capabilities.authoring.parts import Subagent, is_agent
from augments.sandbox.capabilities.base import SandboxCapability, bind_capability
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import Manifest


class BoundCapabilities:
    def __init__(self, agent: SandboxAgent) -> None:
        self.by_id = {capability.id: capability.clone() for capability in agent._all_capabilities}
        self.hooks = HookRunner(self.by_id)
        self.initialized: set[str] = set()
        self._strongest = {
            id: max(map(Effect, capability.effects()), key=list(Effect).index, default=Effect.EXTERNAL)
            for id, capability in self.by_id.items()
        }

    def extend(self, manifest: Manifest) -> Manifest:
        for capability in self.by_id.values():
            with _naming_errors(capability, "process_manifest"):
                # Pass a copy and validate the result, so that in-place edits cannot change the agent's manifest.
                extended = capability.process_manifest(manifest.model_copy(deep=True))
                if not isinstance(extended, Manifest):
                    raise TypeError(f"it returned {extended!r:.40}, not a Manifest")
                manifest = Manifest(**dict(extended))
        return manifest

    async def initialize(self, session: SandboxSession, services: RunServices, stack: AsyncExitStack) -> None:
        """Bind and initialize each capability. `stack` disposes of them on exit."""
        for capability in self.by_id.values():
            bind_capability(capability, session, services)
        for capability in self.by_id.values():
            stack.push_async_callback(self._dispose, capability, services)
            with _naming_errors(capability, "initialize"):
                await maybe_await(capability.initialize())
            self.initialized.add(capability.id)

    async def _dispose(self, capability: SandboxCapability, services: RunServices) -> None:
        """Log a failure as a notice, so that it does not hide the run's outcome or skip the other capabilities."""
        self.initialized.discard(capability.id)
        try:
            await despite_cancellation(maybe_await(capability.dispose()))
        except Exception as error:
            services.emit(Notice(text=f"the capability {capability.id!r} failed in dispose(): {error}"))

    async def instructions(self, id: str, manifest: Manifest) -> list[str | None]:
        """Return a capability's instructions, followed by those that its hooks have added."""
        with _naming_errors(self.by_id[id], "instructions"):
            own = await maybe_await(self.by_id[id].instructions(manifest))
        return [own, *(addition.instructions for addition in self.hooks.added_by(id))]

    async def add_tools(self, toolset: Toolset, subagent_tool: Callable[[Subagent, str], Tool[Any]]) -> None:
        for id, capability in self.by_id.items():
            with _naming_errors(capability, "tools"):
                added = [tool for addition in self.hooks.added_by(id) for tool in addition.tools]
                listed = [
                    Subagent(agent=t) if is_agent(t) else t for t in (*await maybe_await(capability.tools()), *added)
                ]
                tools = [subagent_tool(tool, id) if isinstance(tool, Subagent) else tool for tool in listed]
                await toolset.add(tools, id, subject=id, effect=self._strongest[id])

    async def save_states(self) -> dict[str, Any]:
        """Return each capability's state by id. The state shared by its hooks and tools has the key `" " + id`."""
        states = {f" {id}": jsonable(kept) for id, kept in self.hooks.states.items() if kept}
        for id, capability in self.by_id.items():
            with _naming_errors(capability, "save_state"):
                states[id] = json.loads(json.dumps(await maybe_await(capability.save_state())))
        return states

    async def restore_states(self, states: Mapping[str, Any]) -> None:
        for id, capability in self.by_id.items():
            self.hooks.states[id] = copy.deepcopy(states.get(f" {id}", {}))
            if states.get(id) is not None:
                with _naming_errors(capability, "restore_state"):
                    await maybe_await(capability.restore_state(copy.deepcopy(states[id])))


@contextmanager
def _naming_errors(capability: SandboxCapability, method: str) -> Iterator[None]:
    try:
        yield
    except AugmentsError:
        raise
    except Exception as error:
        raise CapabilityError(f"the capability {capability.id!r} failed in {method}(): {error}") from error
