"""The stored runs: what they are, the disk that they use, and freeing them."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from augments.core.errors import StateError
from augments.core.locks import LIVE, abandoned, is_locked
from augments.core.state_dir import state_folder
from augments.runner.storage import checkpoints
from augments.runner.storage.branches import has_commits
from augments.runner.storage.fork import keeping_runs
from augments.runner.storage.log import RunLog
from augments.runner.storage.saved_run import SavedRun
from augments.sandbox.workspace.applying import journal, receipts
from augments.sandbox.workspace.changes import how_applied
from augments.sandbox.workspace.store import Store, digests_in

_GRACE = 24 * 3600
"""Seconds for which a stored file that no run has ever named is kept: a program may hold a snapshot of it."""


def _named_in(files: Iterable[Path]) -> set[str]:
    named: set[str] = set()
    for file in files:
        with suppress(FileNotFoundError):
            named |= digests_in(file.read_bytes())
    return named


def named_files(log: RunLog) -> set[str]:
    """The stored files that a run needs."""
    return _named_in([log.folder / checkpoints.NAME, log.folder / receipts.NAME])


def _on_disk(paths: Iterable[str | os.PathLike[str]]) -> int:
    """As `du` counts: a small file takes a whole block."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += os.lstat(path).st_blocks * 512
    return total


def _folder_size(log: RunLog) -> int:
    return _on_disk([log.folder, *log.folder.glob("*")])


def applied(log: RunLog) -> str | None:
    """`yes`, `partly` or `no`, or None if the run has nothing to apply. Commits count too."""
    how = how_applied(log.changes())
    return "no" if how is None and has_commits(log) else how


def describe(log: RunLog, shared: Collection[str] | None = None) -> dict[str, Any]:
    """`bytes` counts all its stored files. `own_bytes` leaves out the `shared` ones, if those are given."""
    named, folder, store = named_files(log), _folder_size(log), Store()
    row: dict[str, Any] = {"run_id": log.run_id, "bytes": folder + _on_disk(map(store.path, named))}
    if shared is not None:
        row["own_bytes"] = folder + _on_disk(store.path(digest) for digest in named if digest not in shared)
    try:
        saved = SavedRun.of(log.events())
    except StateError as error:
        return row | {"status": "unreadable", "reason": str(error)}
    start, ending = saved.start, saved.ending
    unfinished = "running" if log.is_live() else "interrupted"
    try:
        how = applied(log)
    except StateError:
        how = "unknown"
    return row | {
        "status": ending.status if ending else unfinished,
        "reason": ending and ending.reason,
        "agent": start and start.agent,
        "started": start and start.time,
        "parent": start and start.parent,
        "task": log.task,
        "applied": how,
        "turns": saved.turns,
        "usage": saved.usage.model_dump(),
    }


def shared_files() -> set[str]:
    """The stored files that several runs need."""
    counts = Counter(digest for log in RunLog.all() for digest in named_files(log))
    return {digest for digest, count in counts.items() if count > 1}


def disk_in_use() -> int:
    store = Store()
    objects = dict(store.objects())
    folders = _on_disk({os.path.dirname(store.path(digest)) for digest in objects})
    return sum(map(_folder_size, RunLog.all())) + folders + sum(found.st_blocks * 512 for found in objects.values())


@dataclass
class Freed:
    runs: list[str]
    bytes: int = 0


def expired(older_than: float) -> list[RunLog]:
    """The runs that have not been written for so many seconds."""
    now = time.time()
    # A folder without a log may be that of a run which is starting.
    old = (log for log in RunLog.all() if now - log.last_written() >= max(older_than, 0 if log.file.exists() else 60))
    return [log for log in old if not log.is_live()]


def has_unapplied(log: RunLog) -> bool:
    """An unreadable run counts as having unapplied changes."""
    try:
        return log.file.exists() and applied(log) in ("no", "partly")
    except StateError:
        return True


def collect(older_than: float, *, only: Collection[str] | None = None, dry_run: bool = False) -> Freed:
    """Remove the `expired` runs, or `only` those of them with these ids, and the files that only they named."""
    with keeping_runs(), journal.exclusive():
        now, store, freed = time.time(), Store(), Freed([])
        for claim in () if dry_run else abandoned(LIVE):
            claim.remove()
        claims = [lock for lock in state_folder(LIVE).glob("*.lock") if not dry_run or is_locked(lock)]
        in_use_since = min([now, *map(_modified, claims)]) - 0.05  # file times lag the clock
        released: set[str] = set()
        for log in expired(older_than):
            if only is None or log.run_id in only:
                with suppress(StateError):
                    released |= _remove(log, freed, dry_run)
        gone = set(freed.runs)
        named = {digest for log in RunLog.all() if log.run_id not in gone for digest in named_files(log)}
        named |= _named_in(journal.journal_files())
        for digest, found in store.objects():
            limit = in_use_since if digest in released else min(in_use_since, now - _GRACE)
            if digest not in named and found.st_mtime < limit and (dry_run or store.collect(digest, limit)):
                freed.bytes += found.st_blocks * 512
        return freed


def _modified(path: Path) -> float:
    try:
        return path.with_suffix("").stat().st_mtime
    except FileNotFoundError:
        return time.time()


def _remove(log: RunLog, freed: Freed, dry_run: bool) -> set[str]:
    named, size = named_files(log), _folder_size(log)
    if not dry_run:
        with log.lock():
            log.file.unlink(missing_ok=True)  # from here on it is no run, whatever stops the rest
            shutil.rmtree(log.folder, ignore_errors=True)
    freed.runs.append(log.run_id)
    freed.bytes += size
    return named
