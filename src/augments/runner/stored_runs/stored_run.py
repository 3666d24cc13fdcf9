"""A stored run, as a program sees it."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from augments.core import journal
from augments.core.errors import ConfigError
from augments.core.events import CheckResult, Event, RunFinished, RunResumed, Status, Usage
from augments.core.tasks import to_thread
from augments.core.tools import ApprovalRequest, Effect
from augments.runner.storage.log import RunLog
from augments.runner.storage.log_state import LogState
from augments.sandbox.workspace.changes import Changes

CRASHED, CLOSED = "its process ended", "it was closed while a call waited for approval"
_POLL = 0.05


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """Returned by `Runner.load`: a run's state when it was loaded. Secrets in it are masked."""

    run_id: str
    """Its whole id."""
    agent: str
    """The agent's name."""
    status: Status | Literal["running", "failed"]
    """As in `RunResult`, or `running` or `failed`. A run whose process has died is `interrupted`."""
    reason: str | None
    """Why it did not complete."""
    final_output: Any
    """The answer, as JSON data. None unless the run completed."""
    usage: Usage
    """The usage of the whole run, including subagents."""
    changes: Changes
    """The run's changes to the workspace, as of its last checkpoint."""
    pending: tuple[ApprovalRequest, ...]
    """The calls that wait for approval, each with its `diff` if it has one."""
    check: CheckResult | None = None
    """The check's result, as in `RunResult`."""
    position: int
    """The number of events when the run was loaded. Pass it to `events` to get only later ones."""
    _log: RunLog = field(repr=False)

    async def events(self, start: int = 0, *, follow: bool = False) -> AsyncIterator[Event]:
        """The logged events from position `start`, where the first is 0.

        With `follow`, keep yielding new events while the agent works, even in another process.
        """
        if type(start) is not int or start < 0:
            raise ConfigError(f"a position is a whole number from 0, not {start!r:.40}")
        offset, has_ended = 0, False
        while True:
            may_grow = follow and self._log.is_live()  # before the read, so that its last events are not missed
            batch = await to_thread(self._read, offset)
            for offset, event in batch:  # noqa: B007
                if isinstance(event, RunFinished | RunResumed):
                    has_ended = isinstance(event, RunFinished)
                if (start := start - 1) < 0:
                    yield event
            if not batch:
                if has_ended or not may_grow:
                    return
                await asyncio.sleep(_POLL)

    def _read(self, offset: int) -> list[tuple[int, Event]]:
        return list(islice(journal.events_from(self._log.file, offset), 500))


def load(log: RunLog) -> StoredRun:
    was_live, events = log.is_live(), list(log.events())
    state = LogState.of(events)
    ending, is_live = state.ending, was_live or log.is_live()
    waiting = state.asked.values() if not ending or ending.status == "paused" else ()
    return StoredRun(
        run_id=log.run_id,
        agent=state.start.agent if state.start else "",
        status=ending.status if ending else "running" if is_live else "interrupted",
        reason=ending.reason if ending else None if is_live else CRASHED,
        final_output=ending and ending.final_output,
        usage=state.usage,
        changes=log.changes(),
        pending=tuple(
            ApprovalRequest(
                **asked.model_dump(include={"tool", "arguments", "reason", "diff"}),
                id=asked.call_id,
                effect=Effect(asked.effect),
                resources=tuple(asked.resources),
            )
            for asked in waiting
        ),
        check=state.checked,
        position=len(events),
        _log=log,
    )
