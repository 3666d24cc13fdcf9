"""Bind an agent's capabilities to a sandbox session, and take them down again."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Self

from augments.agent.problems import conflicts, idle_rules
from augments.core.errors import CapabilityError, ConfigError, SandboxLostError
from augments.core.events import Notice, SandboxOpened
from augments.core.tasks import despite_cancellation
from augments.core.tools import Tool, ToolCall
from augments.policy.credentials import SANDBOX
from augments.policy.stores import InMemoryCredentialStore
from augments.runner.approvals import Approvals
from augments.runner.checkpointer import Checkpointer
from augments.runner.clones import Clones
from augments.runner.gate import Gate
from augments.runner.host_approvals import HostApprovals
from augments.runner.log import jsonable
from augments.runner.opening import adopt_session, new_session
from augments.runner.options import Options
from augments.runner.permits import Permits
from augments.runner.prompt import Prompt
from augments.runner.state import RunState
from augments.runner.toolbox import check_gateable
from augments.sandbox.capabilities.authoring.parts import Subagent


async def prepare(state: RunState) -> None:
    """Refuse an agent that cannot work, and learn its secrets, before anything is started."""
    if found := [problem for _, problem in conflicts(state.agent)]:
        raise CapabilityError("; ".join(found))
    for _, problem in idle_rules(state.agent):
        raise ConfigError(problem)
    check_gateable((tool for tool in state.agent.tools if not isinstance(tool, str | Subagent)), state)
    for handle in state.agent.credentials:
        secret = (await asyncio.to_thread(handle.store.get, handle.name)).reveal()
        state.redactor.add(secret)
        narrowed = {"intent": "read"} if handle.subject == SANDBOX and state.mode != "agent" else {}
        state.credentials.append(handle.replace(store=InMemoryCredentialStore({handle.name: secret}), **narrowed))


class Binding:
    """The parts that one run works with. `subagent_tool` is given from above, since a subagent is a whole run."""

    def __init__(
        self,
        state: RunState,
        options: Options,
        subagent_tool: Callable[["Binding", Subagent, str], Tool[Any]],
        *,
        resumable: bool,
    ) -> None:
        self.state, self._options = state, options
        self.clones = Clones(state, partial(subagent_tool, self))
        self.hooks = self.clones.hooks
        self.permits = Permits(state)
        self.approvals = Approvals(state, options.approve)
        self.hosts = options.hosts or HostApprovals(state, self.approvals)
        self._manifest = self.clones.extend(options.session.manifest if options.session else state.agent.workspace)
        self.prompt = Prompt(state, self.clones, self._manifest)
        self.checkpointer = Checkpointer(state, self.clones, self.permits, self.prompt, resumable=resumable)
        self.gate = Gate(state, self.hooks, self.permits, self.approvals, self.checkpointer, self._after_call)

    async def _after_call(self, call: ToolCall) -> None:
        await self.hosts.settle()
        if self.prompt.agents_md and self.checkpointer.resumable:
            await self.prompt.agents_md.follow(call)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        """On the way out the capabilities are disposed of, the changes are kept, and then the sandbox closes."""
        state = self.state
        async with AsyncExitStack() as stack:
            if not self._options.hosts:
                stack.push_async_callback(self.hosts.aclose)
                await self.hosts.resume()
            await self._get_session(stack)
            stack.push_async_exit(self._keep_changes)
            state.emit(SandboxOpened(root=state.session.root, enforcement=jsonable(state.session.enforcement)))
            for text in state.session.notices:
                state.emit(Notice(text=text))
            await self.clones.initialize(stack)
            await self.checkpointer.restore()
            if self.checkpointer.resumable:  # else the prompt may never be asked for
                await self.prompt.look_around()
            yield self

    async def _get_session(self, stack: AsyncExitStack) -> None:
        state, given = self.state, self._options.session
        if given is None:
            opening = new_session(state, self._manifest, self._options.opener, self.hosts.ask)
            state.session = await stack.enter_async_context(opening)
            return
        await adopt_session(state, self._manifest, given)
        state.session = given
        if not state.caller:
            self.checkpointer.since = await given.snapshot()

    async def _keep_changes(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            await despite_cancellation(self.checkpointer.save(files=True))
        except SandboxLostError:
            if error is None:  # else that error is the one to tell, and the last turn's changes stand
                raise
