"""Take a run's checkpoints from its live session, capabilities and leases."""

import asyncio

from augments.core.events import Checkpoint, Notice
from augments.core.tasks import on_thread
from augments.runner.clones import Clones
from augments.runner.permits import Permits
from augments.runner.prompt import Prompt
from augments.runner.state import RunState
from augments.sandbox.workspace.changes import Changes, watching
from augments.sandbox.workspace.saved import SavedWorkspace
from augments.sandbox.workspace.store import Snapshot

_LEASES, _PROMPT = "", "(prompt)"
"""Their keys among the capabilities' states. No id is empty, or has brackets."""


class Checkpointer:
    """A run without a model is not `resumable`, so only its changes are kept, unless it may have commits."""

    def __init__(self, state: RunState, clones: Clones, permits: Permits, prompt: Prompt, *, resumable: bool) -> None:
        self._state, self._clones, self._permits, self.resumable = state, clones, permits, resumable
        self._prompt = prompt
        self.since: Snapshot | None = None
        """In a session of the caller's: its files when the run began."""
        self._saving = asyncio.Lock()
        self._missed: set[str] = set()

    async def save(self, files: bool) -> None:
        """`files` says whether any may have changed."""
        state = self._state
        if caller := state.caller:  # it has spent the caller's leases, and shared files are the caller's to keep
            await caller.checkpoint(files and not caller.fork)
            files = files and bool(caller.fork)
        async with self._saving:
            saved, changes = await self._capture() if files else (None, None)
            states = None
            if self.resumable and self._clones.initialized:
                states = {_LEASES: self._permits.broker.save(), **await self._clones.save_states()}
                states |= {_PROMPT: dict(self._prompt.fixed)} if self._prompt.fixed else {}
            size = state.checkpoints.size
            try:
                if changes is not None or states != state.checkpoints.state:  # else no thread is needed
                    await on_thread(state.checkpoints.add, states, changes, saved)
            finally:  # cancellation waits for the line, so the log must name it
                if state.checkpoints.size > size:
                    state.emit(Checkpoint(turn=state.meter.turns, size=state.checkpoints.size))

    async def _capture(self) -> tuple[SavedWorkspace | None, Changes]:
        state, saved, history = self._state, None, self._state.session._history
        if self.resumable:
            saved, changes, missed = await history.save(self.since)
            for path in sorted(missed.keys() - self._missed)[:5]:
                state.emit(Notice(text=f"{path} will not be there after a resume: {missed[path]}"))
            self._missed.update(missed)
        else:
            changes = await state.session.changes(self.since)
            if history.refs_moved:
                saved, changes, _ = await history.save(self.since)
        return saved, watching(changes, map(str, state.agent._files))

    async def restore(self) -> None:
        """Give the leases, the prompt and the capabilities what the last checkpoint has, if there is one."""
        states = self._state.checkpoints.state
        self._permits.broker.restore(states.get(_LEASES, {}), self._state.past.uses)
        self._prompt.fixed = dict(states.get(_PROMPT, {}))
        await self._clones.restore_states(states)
