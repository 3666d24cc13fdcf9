"""Take the checkpoints of a live run."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from augments.core.errors import SandboxLostError
from augments.core.events import Checkpoint, MessageAdded, Notice, SandboxOpened
from augments.core.services import NOTICE
from augments.core.tasks import despite_cancellation, on_thread
from augments.core.text import encodable
from augments.runner.storage.checkpoints import Checkpoints
from augments.runner.storage.event_log import EventLog
from augments.runner.storage.log import jsonable
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.changes import Changes, watching
from augments.sandbox.workspace.saved import SavedWorkspace
from augments.sandbox.workspace.store import Snapshot

if TYPE_CHECKING:
    from augments.sandbox.workspace.syncing import Synced


@dataclass
class Checkpointer:
    """Entering it logs that the sandbox is open. Leaving it takes the last checkpoint."""

    log: EventLog
    checkpoints: Checkpoints
    session: SandboxSession
    save_state: Callable[[], Awaitable[dict[str, Any] | None]] | None = None
    """None for a run that cannot be resumed. Only its changes are stored, unless it has made commits."""
    _: KW_ONLY
    turn: Callable[[], int] = lambda: 0
    since: Snapshot | None = None
    """In a session that the caller opened: its files when the run began."""
    watched: Sequence[str] = ()
    """Host files that define the agent. A change to one is risky."""
    parent: "Checkpointer | None" = None
    is_frozen: bool = False
    """While this is set, no files are stored: what a check puts in the workspace is not part of the run."""
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _reported: set[str] = field(default_factory=set)

    async def __aenter__(self) -> Self:
        self.log.emit(SandboxOpened(root=self.session.root, enforcement=jsonable(self.session.enforcement)))
        for text in self.session.notices:
            self.log.emit(Notice(text=text))
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            await despite_cancellation(self.save(files=True, last=True))
        except SandboxLostError:
            if error is None:  # otherwise report that error; the last checkpoint still has the earlier changes
                raise

    @property
    def resumable(self) -> bool:
        return self.save_state is not None

    async def save(self, files: bool, last: bool = False) -> None:
        """`files` says whether any file may have changed. With `last`, do a full scan instead of using inotify."""
        if self.parent:  # a subagent uses up its parent's leases, and the parent stores the files that they share
            shared = self.parent.session is self.session
            await self.parent.save(files and shared, last)
            files = files and not shared
        async with self._lock:
            saved, changes = await self._capture(last) if files and not self.is_frozen else (None, None)
            states, size = await self.save_state() if self.save_state else None, self.checkpoints.size
            try:
                if changes is not None or states != self.checkpoints.state:
                    await on_thread(self.checkpoints.add, states, changes, saved, self.session.limits.old_outputs)
            finally:  # the line is written even after a cancellation, so the log must refer to it
                if self.checkpoints.size > size:
                    self.log.emit(Checkpoint(turn=self.turn(), size=self.checkpoints.size))

    async def sync(self) -> "Synced":
        """Bring in the user's edits. They get a checkpoint of their own, so a crash leaves all of them or none."""
        from augments.sandbox.workspace.syncing import for_model

        await self.save(files=True)
        known = len(self.session.notices)
        synced = await self.session.sync(_receipts=self.checkpoints.receipts)
        await self.save(files=True)
        if text := for_model(synced):  # it is logged now, so that it also reaches the model after a resume
            self.log.emit(MessageAdded(text=NOTICE + encodable(text)))
        for text in self.session.notices[known:]:
            self.log.emit(Notice(text=text))
        await self.log.sync()
        return synced

    async def _capture(self, last: bool) -> tuple[SavedWorkspace | None, Changes]:
        saved, changes, missed = await self.session.save(
            self.since, only_with_commits=not self.resumable, full_scan=last
        )
        if self.resumable:
            for path in sorted(missed.keys() - self._reported)[:5]:
                self.log.emit(Notice(text=f"{path} will not be there after a resume: {missed[path]}"))
        self._reported.update(missed)
        return saved, watching(changes, self.watched)
