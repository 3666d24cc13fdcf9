"""Apply and undo: choose each path's merge base, plan, and write through a journal with the new receipt."""

import logging
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from augments.core.durable import make_folders, sync
from augments.core.errors import ApplyError, StateError
from augments.core.text import clip
from augments.sandbox.workspace.applying import journal
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.applying.entries import has_content
from augments.sandbox.workspace.applying.merging import records_for
from augments.sandbox.workspace.applying.plan import Plan, Target, make_plan, reverse
from augments.sandbox.workspace.applying.receipts import LastOperation, Receipt, Receipts, Record, identity
from augments.sandbox.workspace.applying.spelling import folded
from augments.sandbox.workspace.applying.writes import Writes, above
from augments.sandbox.workspace.diff import patch
from augments.sandbox.workspace.paths import within
from augments.sandbox.workspace.store import Node


@dataclass(frozen=True)
class Applied:
    """What `Changes.apply` or an undo wrote. After a dry run, it is what would be written."""

    paths: tuple[str, ...]
    """A change that the folder already had is not among them."""
    merged: tuple[str, ...]
    """Those of `paths` that were merged with the user's own edits."""
    homeless: tuple[str, ...]
    """Changes that were not applied, because their entry has no source folder on the host."""
    conflicted: tuple[str, ...] = ()
    """Those of `paths` that now have conflict markers."""
    kept: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Files in conflict that were left as the user has them, each with the reason."""
    warnings: tuple[str, ...] = ()
    """Such as an owner that could not be kept."""
    _written: tuple[tuple[str, Node | None, Node | None], ...] = field(default=(), repr=False, compare=False)
    _applied_before: bool = field(default=False, repr=False, compare=False)

    def diff(self, *, for_reading: bool = False) -> str:
        """From the user's files as they were to what was written, in the form of `Changes.diff`."""
        return patch(self._written, for_reading)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to apply, and how. See `Changes.apply`."""

    files: Mapping[str, tuple[Node | None, Node | None]]
    """Each chosen change's two states."""
    whole: bool
    """Whether `files` has all the changes. If so, an applied file that is not in it has been reverted by the agent."""
    skipped: Collection[str]
    """Paths that are missing from the changes for another reason."""
    destination: Destination
    receipts: Receipts
    to: str | os.PathLike[str] | None = None
    merge: bool = False
    dry_run: bool = False
    again: bool = False
    by_name: Collection[str] = ()
    choose: Callable[[Target], Node | None] | None = None
    """Returns the version to apply instead of a target's `after`. Returning `before` skips the file."""


def apply(request: Request) -> Applied:
    chosen, asked_about = {}, None
    if request.choose:  # the user may be slow, so ask before taking the lock
        asked_about = _targets(request, request.receipts.load(lambda: request.destination))[0]
        plan = make_plan(asked_about, "keep")
        differing = {name for name, _, _ in plan.reported} | plan.conflicts.keys()
        chosen = {target.name: request.choose(target) for target in asked_about if target.name in differing}
    origins = [request.to] if request.to else filter(None, request.destination.origins.values())
    with _locked(map(os.path.realpath, origins), request.receipts):
        receipt = request.receipts.load(lambda: request.destination)
        targets, homeless = _targets(request, receipt)
        newer = [] if request.again else _applied_later(request, receipt)
        if asked_about not in (None, targets):
            raise StateError("another apply of these changes ran in the meantime; choose again")
        applied_before = not all(target.is_change for target in targets)
        targets = [replace(t, after=chosen[t.name]) if t.name in chosen else t for t in targets]
        plan = make_plan(targets, "mark" if request.merge else "refuse")
        warnings = [] if request.dry_run else _write(request, plan, targets, receipt)
    if newer:
        warnings.append(f"later changes than these have been applied, and stay: {clip(', '.join(newer), 200)}")
    return replace(_outcome(plan, warnings), homeless=homeless, _applied_before=applied_before)


def _targets(request: Request, receipt: Receipt) -> tuple[list[Target], tuple[str, ...]]:
    """Return the targets, with the last applied version as `before`, and the changes that have no destination."""
    if request.receipts.torn and _applied_later(request, receipt) and not request.again:
        raise StateError("the run's last checkpoint is lost, and you have applied it already; your files are newer")
    destination, to = request.destination, request.to
    if to is not None and os.path.exists(to) and not os.path.isdir(to):
        raise ApplyError({os.fspath(to): "this is not a folder"})
    _follow_moved_folders(receipt)
    _forget_replaced_folders(receipt)
    targets = [t for name, states in request.files.items() if (t := destination.target(name, *states, to))]
    homeless = tuple(sorted(request.files.keys() - {target.name for target in targets}))
    if homeless and not (request.whole and targets):
        raise ApplyError(dict.fromkeys(homeless, "it came from no folder on the host; name one with --to"))
    records = _records(request, receipt)
    for path, record in sorted(records.items()) if request.whole else ():
        if _is_reverted(record, request):
            back = destination.target(record.name, record.original, record.original, to)
            targets += [back] if back and back.full == path else []
    if gone := {t.name: f"{t.folder} is gone" for t in targets if to is None and not os.path.isdir(t.folder)}:
        raise ApplyError(gone)

    def from_last_applied(target: Target) -> Target:
        anew = request.again and target.name in request.files
        if (record := records.get(target.full)) is None or anew:
            return target
        if record.version > request.receipts.version:
            return replace(target, before=target.after)
        if target.name in request.by_name and not os.path.lexists(target.full):
            return target
        return replace(target, before=record.applied, replaces=target.replaces and not os.path.lexists(target.full))

    return list(map(from_last_applied, targets)), homeless


def _records(request: Request, receipt: Receipt) -> dict[str, Record]:
    return records_for(receipt, request.destination, {name: before for name, (before, _) in request.files.items()})


def applied_at_home(receipts: Receipts, destination: Destination) -> dict[str, Record]:
    """Return, by workspace path, the record of each file that was applied to the folder that it came from."""
    with _locked(filter(None, destination.origins.values()), receipts):
        receipt = receipts.load(lambda: destination)
    _follow_moved_folders(receipt)
    _forget_replaced_folders(receipt)
    homes = ((path, r, destination.target(r.name, None, None, None)) for path, r in receipt.files.items())
    return {record.name: record for path, record, home in homes if home and home.full == path}


def _applied_later(request: Request, receipt: Receipt) -> list[str]:
    return sorted({record.name for record in receipt.files.values() if record.version > request.receipts.version})


def _is_reverted(record: Record, request: Request) -> bool:
    """Whether the agent has reverted a change that was applied."""
    if record.stays or record.name in request.files:
        return False
    return not any(within(record.name, path.removesuffix("/")) for path in request.skipped)


def _follow_moved_folders(receipt: Receipt) -> None:
    """A folder that was moved, with a link left in its place, keeps its records."""
    for old in [folder for folder in receipt.folders if os.path.realpath(folder) != folder]:
        receipt.folders[new := os.path.realpath(old)] = receipt.folders.pop(old)
        for path in [path for path, record in receipt.files.items() if record.folder == old]:
            receipt.files[new + path.removeprefix(old)] = receipt.files.pop(path)._replace(folder=new)


def _forget_replaced_folders(receipt: Receipt) -> None:
    """Forget what was applied to a folder that was removed or cloned again, but not to one restored from a backup."""
    for folder, known in list(receipt.folders.items()):
        with suppress(OSError):
            if os.path.isdir(folder):
                records = ((path, record.applied) for path, record in receipt.files.items() if record.folder == folder)
                if identity(folder) == known or any(node and has_content(path, node) for path, node in records):
                    continue
            receipt.files = {path: record for path, record in receipt.files.items() if record.folder != folder}
            del receipt.folders[folder]


def _write(request: Request, plan: Plan, targets: list[Target], receipt: Receipt) -> list[str]:
    apply_id, written = secrets.token_hex(6), {name for name, _, _ in plan.reported}
    records = _records(request, receipt)

    def record(target: Target) -> Record | None:
        earlier = records.get(target.full)
        original = earlier.original if earlier else target.before
        if not replace(target, before=original).is_change:
            return None
        stays = target.name in request.by_name or (earlier.stays if earlier else target.name not in written)
        return Record(target.name, target.folder, original, target.after, stays, request.receipts.version, apply_id)

    earlier = receipt.note({t.full: record(t) for t in targets if t.is_change and t.name not in plan.conflicts})
    if not (earlier or plan.writes):
        return []
    folders = sorted({target.folder for target in targets if target.is_change})
    try:
        for folder in folders:
            make_folders(Path(folder))
            receipt.folders[folder] = identity(folder)
        if run := request.receipts.run:  # a live run may not have synced the log that has these changes
            sync(run.glob("*.jsonl"))
    except OSError as error:
        raise ApplyError({str(error.filename): str(error.strerror)}) from error
    request.receipts.update_copies({path: old for path, old in earlier.items() if path not in receipt.files}, {})
    if plan.writes:
        receipt.last = LastOperation(apply_id, time.time(), False, folders, plan.writes, earlier)
    return _commit("apply", folders, plan, receipt, request.receipts)


def undo(receipts: Receipts, destination: Callable[[], Destination], merge: bool, dry_run: bool) -> Applied:
    """Reverse the last apply or undo. With `merge`, an undo that left conflicts is completed instead."""
    known = receipts.load(destination).last
    with _locked(known.folders if known else (), receipts):
        receipt = receipts.load(destination)
        previous = _undoable(receipt, receipts)
        last = previous.rest if merge and previous.rest else previous
        plan = reverse(last.writes, last.writes.steps, "mark" if merge else "keep")
        _report_respelled(plan, {**receipt.files, **{path: record for path, record in last.earlier.items() if record}})
        left = [step for step in last.writes.steps if step.name in plan.conflicts]
        stay = {folded(step.path) for step in left}
        restored = {path: record for path, record in last.earlier.items() if folded(path) not in stay}
        earlier = receipt.note(restored)
        if dry_run or not (earlier or plan.writes):
            return _outcome(plan, [])
        writes = plan.writes
        if last is not previous:  # so that the next undo reverses both parts
            writes, earlier = previous.writes + writes, previous.earlier | earlier
        unrestored = {path: record for path, record in last.earlier.items() if path not in restored}
        rest = replace(last, writes=Writes(left, last.writes.made), earlier=unrestored, rest=None) if left else None
        receipt.last = LastOperation(last.id, time.time(), not last.undone, last.folders, writes, earlier, rest)
        if not last.undone:
            receipts.update_copies(earlier, receipt.files)
        return _outcome(plan, _commit("undo", last.folders, plan, receipt, receipts))


def _undoable(receipt: Receipt, receipts: Receipts) -> LastOperation:
    if (last := receipt.last) is None:
        why = f"the run {receipts.run.name} has" if receipts.run else "these changes have"
        if receipt.files and not receipt.copied_from:
            why += " written no file, or an earlier version of augments applied it and kept too little for an undo"
        else:
            why += " not been applied to a folder"
            why += f"; it was forked from {receipt.copied_from}" if receipt.copied_from else ""
            why += f"; to remove its branch: git branch -D {' '.join(receipt.branches)}" if receipt.branches else ""
        raise StateError(f"there is nothing to undo: {why}")
    if gone := [folder for folder in last.folders if not os.path.isdir(folder) or os.path.realpath(folder) != folder]:
        raise ApplyError(dict.fromkeys(gone, "this folder is gone, or a link has taken its place"))
    return last


def _report_respelled(plan: Plan, records: Mapping[str, Record]) -> None:
    """Report the files whose name only returns to its old spelling. They have no step."""
    respelled, reported = set(map(folded, plan.writes.respelled)), {folded(name) for name, _, _ in plan.reported}
    for path, record in records.items() if respelled else ():
        is_respelled = not respelled.isdisjoint(map(folded, [path, *above(path)]))
        if is_respelled and record.original and folded(record.name) not in reported:
            plan.reported.append((record.name, record.original, record.original))


def note_branch(
    receipts: Receipts, destination: Destination, branch: str, files: Mapping[str, Node | None]
) -> list[str]:
    """Record that a branch has these changes, so that the run does not count as unapplied. Return warnings."""
    with _locked((), receipts):
        receipt = receipts.load(lambda: destination)
        receipt.branched |= files
        receipt.branches = sorted({*receipt.branches, branch})
        return _commit("apply", [], make_plan((), "refuse"), receipt, receipts)


@contextmanager
def _locked(folders: Iterable[str], receipts: Receipts) -> Iterator[None]:
    """Take the apply lock, and first recover any crashed apply in these folders."""
    with journal.exclusive():
        for outcome in journal.recover_locked(list(folders), receipts.file):
            logging.getLogger("augments").warning(outcome)
        yield


def _commit(verb: str, folders: list[str], plan: Plan, receipt: Receipt, receipts: Receipts) -> list[str]:
    what = f"the {verb} of run {receipts.run.name}" if receipts.run else f"the {verb}"
    data = receipt.encode()
    warnings = journal.Journal.new(what, folders, plan.writes, receipts.file).execute(data)
    receipts.held[:] = b"" if receipts.run else data
    return warnings


def _outcome(plan: Plan, warnings: list[str]) -> Applied:
    written = tuple(sorted(plan.reported, key=lambda item: item[0]))
    paths = tuple(name for name, _, _ in written)
    return Applied(paths, tuple(plan.merged), (), tuple(plan.marked), plan.conflicts, tuple(warnings), written)
