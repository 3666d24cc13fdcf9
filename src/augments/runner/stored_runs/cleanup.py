"""List stored runs, measure their disk use, and remove them."""

import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from augments.core.errors import StateError
from augments.core.locks import LIVE, abandoned, is_locked
from augments.core.state_dir import state_folder
from augments.runner.storage.log import RunLog
from augments.runner.storage.log_state import LogState
from augments.runner.stored_runs.branches import has_commits
from augments.runner.stored_runs.contents import Contents, named_in
from augments.runner.stored_runs.fork import keeping_runs
from augments.sandbox.backends.local import bases
from augments.sandbox.workspace.applying import journal
from augments.sandbox.workspace.batch import shrink
from augments.sandbox.workspace.changes import how_applied
from augments.sandbox.workspace.packs import Pack
from augments.sandbox.workspace.statcache import SCANS
from augments.sandbox.workspace.store import PACK

_GRACE = 24 * 3600
"""Seconds to keep a stored file that no run has ever referred to. It may be in a snapshot that a program holds."""


def _on_disk(paths: Iterable[str | os.PathLike[str]]) -> int:
    """Return the disk use in bytes, counted as `du` does: a small file takes a whole block."""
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


def describe(log: RunLog, shared: Set[str] | None = None, contents: Contents | None = None) -> dict[str, Any]:
    """`bytes` counts all its stored files. `own_bytes` leaves out the `shared` ones, if those are given."""
    contents = contents or Contents()
    named, folder = contents.of(log), _folder_size(log)
    row: dict[str, Any] = {"run_id": log.run_id, "bytes": folder + contents.size_of(named)}
    if shared is not None:
        row["own_bytes"] = folder + contents.size_of(named - shared)
    return row | summary(log)


def summary(log: RunLog) -> dict[str, Any]:
    row = {"run_id": log.run_id}
    try:
        state = LogState.of(log.events())
    except StateError as error:
        return row | {"status": "unreadable", "reason": str(error)}
    start, ending = state.start, state.ending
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
        "turns": state.turns,
        "usage": state.usage.model_dump(),
    }


def shared_files(contents: Contents) -> set[str]:
    """The stored files that several runs need."""
    seen, shared = set[str](), set[str]()
    for named in map(contents.of, RunLog.all()):
        shared |= seen & named
        seen |= named
    return shared


def disk_in_use(contents: Contents) -> int:
    """Return the bytes used by the runs and the store."""
    folders = _on_disk({os.path.dirname(contents.store.path(name)) for name in contents.files if "." not in name})
    return sum(map(_folder_size, RunLog.all())) + folders + sum(f.st_blocks * 512 for f in contents.files.values())


def _size_under(top: Path) -> int:
    return _on_disk(f"{folder}/{name}" for folder, _, names in os.walk(top) for name in (".", *names))


def disk_of_bases() -> int:
    """Return the bytes used by the bases and the stat caches. Both are only caches."""
    return sum(map(_size_under, bases.all_bases())) + _on_disk(state_folder(SCANS).glob("*.scan"))


@dataclass
class Freed:
    runs: list[str]
    bytes: int = 0
    bases: list[str] = field(default_factory=list)


def expired(older_than: float) -> list[RunLog]:
    """The runs that have not been written for `older_than` seconds."""
    now = time.time()
    # A folder without a log may belong to a run that is starting.
    old = (log for log in RunLog.all() if now - log.last_written() >= max(older_than, 0 if log.file.exists() else 60))
    return [log for log in old if not log.is_live()]


def has_unapplied(log: RunLog) -> bool:
    """An unreadable run counts as having unapplied changes."""
    try:
        return log.file.exists() and applied(log) in ("no", "partly")
    except StateError:
        return True


def collect(older_than: float, *, only: Collection[str] | None = None, dry_run: bool = False) -> Freed:
    """Remove the `expired` runs, and the files that no other run refers to. `only` limits this to some run ids.

    Every base that is not in use is removed too.
    """
    with keeping_runs(), journal.exclusive():
        now, contents, freed = time.time(), Contents(), Freed([])
        if not dry_run:
            for claim in abandoned(LIVE):
                claim.remove()
        claims = [lock for lock in state_folder(LIVE).glob("*.lock") if not dry_run or is_locked(lock)]
        opened = [_modified(lock.with_suffix("")) for lock in claims]
        in_use_since = min([now, *opened]) - 0.05  # file times lag the clock
        released: set[str] = set()
        for log in expired(older_than):
            if only is None or log.run_id in only:
                with suppress(StateError):
                    released |= _remove(log, contents.of(log), freed, dry_run)
        named = named_in(journal.journal_files())
        for log in RunLog.all():
            if log.run_id not in freed.runs:
                named |= contents.of(log)

        def unused_since(digest: str) -> float:
            """Return a cutoff time. The object is removed only if it was last used before that time."""
            return 0 if digest in named else in_use_since if digest in released else min(in_use_since, now - _GRACE)

        freed.bytes += _collect_objects(contents, unused_since, dry_run)
    _collect_bases(freed, now - older_than, dry_run)
    return freed


def _collect_objects(contents: Contents, unused_since: Callable[[str], float], dry_run: bool) -> int:
    store, freed = contents.store, 0
    for name, found in contents.files.items():
        if name.endswith(PACK):  # a pack with a damaged index is kept, since a run may need its contents
            pack = Pack(store.path(name))
            unneeded = {digest: size for digest, _, size in pack if found.st_mtime < unused_since(digest)}
            if unneeded and (dry_run or shrink(store, pack, unneeded, min(map(unused_since, unneeded)))):
                freed += found.st_blocks * 512 if len(unneeded) == len(pack) else sum(unneeded.values())
        elif found.st_mtime < (limit := unused_since(name)) and (dry_run or store.collect(name, limit)):
            freed += found.st_blocks * 512
    return freed


def _collect_bases(freed: Freed, unused_since: float, dry_run: bool) -> None:
    for folder in bases.all_bases():
        size = _size_under(folder)
        if bases.free(folder, dry_run):
            freed.bases.append(folder.name[:8])
            freed.bytes += size
    for file in state_folder(SCANS).glob("*.scan"):
        if _modified(file) < unused_since:
            freed.bytes += _on_disk([file])
            if not dry_run:
                file.unlink(missing_ok=True)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return time.time()


def _remove(log: RunLog, named: set[str], freed: Freed, dry_run: bool) -> set[str]:
    size = _folder_size(log)
    if not dry_run:
        with log.lock():
            log.file.unlink(missing_ok=True)  # the run now counts as removed, even if the next step fails
            shutil.rmtree(log.folder, ignore_errors=True)
    freed.runs.append(log.run_id)
    freed.bytes += size
    return named
