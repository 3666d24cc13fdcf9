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
from augments.sandbox.workspace.applying import journal
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.applying.entries import holds
from augments.sandbox.workspace.applying.plan import Plan, Target, make_plan, reverse
from augments.sandbox.workspace.applying.receipts import Last, Receipt, Receipts, Record, identity
from augments.sandbox.workspace.applying.spelling import folded
from augments.sandbox.workspace.applying.writes import above
from augments.sandbox.workspace.diff import patch
from augments.sandbox.workspace.store import Node


@dataclass(frozen=True)
class Applied:
    """What `Changes.apply` or an undo wrote. After a dry run, it is what would be written."""

    paths: tuple[str, ...]
    """A change that the folder already had is not among them."""
    merged: tuple[str, ...]
    """Those of `paths` that were merged with the user's own edits."""
    homeless: tuple[str, ...]
    """Changes that were not applied, because their entry came from no folder on the host."""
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
    """Whether they are all the changes, so that what is missing from them has been taken back."""
    destination: Destination
    receipts: Receipts
    to: str | os.PathLike[str] | None = None
    merge: bool = False
    dry_run: bool = False
    again: bool = False
    by_name: Collection[str] = ()
    choose: Callable[[Target], Node | None] | None = None
    """Gives the version to apply in place of a target's `after`. Its `before` leaves the file out."""


def apply(request: Request) -> Applied:
    chosen, asked_about = {}, None
    if request.choose:  # a person may take long, so this is done before the lock is taken
        asked_about = _targets(request, request.receipts.load(lambda: request.destination))[0]
        plan = make_plan(asked_about, "keep")
        differing = {name for name, _, _ in plan.shown} | plan.conflicts.keys()
        chosen = {target.name: request.choose(target) for target in asked_about if target.name in differing}
    origins = [request.to] if request.to else filter(None, request.destination.origins.values())
    with _alone(map(os.path.realpath, origins), request.receipts):
        receipt = request.receipts.load(lambda: request.destination)
        targets, homeless = _targets(request, receipt)
        if asked_about not in (None, targets):
            raise StateError("another apply of these changes came in between; choose again")
        applied_before = not all(target.is_change for target in targets)
        targets = [replace(t, after=chosen[t.name]) if t.name in chosen else t for t in targets]
        plan = make_plan(targets, "mark" if request.merge else "refuse")
        warnings = [] if request.dry_run else _write(request, plan, targets, receipt)
    return replace(_outcome(plan, warnings), homeless=homeless, _applied_before=applied_before)


def _targets(request: Request, receipt: Receipt) -> tuple[list[Target], tuple[str, ...]]:
    """Each with what was last applied there as its `before`. Also give the changes that have nowhere to go."""
    if request.receipts.torn and receipt.checkpoint > request.receipts.checkpoint and not request.again:
        raise StateError("the run's last checkpoint is lost, and you have applied it already; your files are newer")
    destination, to = request.destination, request.to
    _forget_replaced_folders(receipt)
    targets = [t for name, states in request.files.items() if (t := destination.target(name, *states, to))]
    homeless = tuple(sorted(request.files.keys() - {target.name for target in targets}))
    if homeless and not (request.whole and targets):
        raise ApplyError(dict.fromkeys(homeless, "it came from no folder on the host; name one with --to"))
    for path, record in sorted(receipt.files.items()) if request.whole else ():
        if record.name not in request.files and not record.by_name:  # the agent has taken it back since
            back = destination.target(record.name, record.original, record.original, to)
            targets += [back] if back and back.full == path else []
    if gone := {t.name: f"{t.folder} is gone" for t in targets if to is None and not os.path.isdir(t.folder)}:
        raise ApplyError(gone)

    def from_last_applied(target: Target) -> Target:
        anew = request.again and target.name in request.files
        if (record := receipt.files.get(target.full)) is None or anew:
            return target
        if target.name in request.by_name and not os.path.lexists(target.full):
            return target
        return replace(target, before=record.applied)

    return list(map(from_last_applied, targets)), homeless


def _forget_replaced_folders(receipt: Receipt) -> None:
    """A folder that was removed or cloned anew has had nothing applied. One that was restored from a backup has."""
    for folder, known in list(receipt.folders.items()):
        with suppress(OSError):
            if os.path.isdir(folder):
                records = ((path, record.applied) for path, record in receipt.files.items() if record.folder == folder)
                if identity(folder) == known or any(node and holds(path, node) for path, node in records):
                    continue
            receipt.files = {path: record for path, record in receipt.files.items() if record.folder != folder}
            del receipt.folders[folder]


def _write(request: Request, plan: Plan, targets: list[Target], receipt: Receipt) -> list[str]:
    def record(target: Target) -> Record | None:
        earlier = receipt.files.get(target.full)
        original = earlier.original if earlier else target.before
        by_name = target.name in request.by_name
        differs = replace(target, before=original).is_change
        return Record(target.name, target.folder, original, target.after, by_name) if differs else None

    earlier = receipt.note({t.full: record(t) for t in targets if t.is_change and t.name not in plan.conflicts})
    if not (earlier or plan.writes):
        return []
    folders = sorted({target.folder for target in targets if target.is_change})
    try:
        for folder in folders:
            make_folders(Path(folder))
            receipt.folders[folder] = identity(folder)
        if run := request.receipts.run:  # a run that is still going on may not have synced the log that these are from
            sync(run.glob("*.jsonl"))
    except OSError as error:
        raise ApplyError({str(error.filename): str(error.strerror)}) from error
    receipt.checkpoint = request.receipts.checkpoint
    if plan.writes:
        receipt.last = Last(secrets.token_hex(6), time.time(), False, folders, plan.writes, earlier)
    return _commit("apply", folders, plan, receipt, request.receipts)


def undo(receipts: Receipts, destination: Callable[[], Destination], merge: bool, dry_run: bool) -> Applied:
    """Take back the last apply or undo."""
    known = receipts.load(destination).last
    with _alone(known.folders if known else (), receipts):
        receipt = receipts.load(destination)
        if (last := receipt.last) is None:
            whose = f"the run {receipts.run.name} has" if receipts.run else "these changes have"
            hint = f"; it was forked from {receipt.inherited[0]}, which has" if receipt.inherited else ""
            raise StateError(f"there is nothing to undo: {whose} not been applied{hint}")
        if gone := [folder for folder in last.folders if not os.path.isdir(folder)]:
            raise ApplyError(dict.fromkeys(gone, "this folder is gone"))
        plan = reverse(last.writes, last.writes.steps, "mark" if merge else "keep")
        _show_respelled(plan, {**receipt.files, **{path: record for path, record in last.earlier.items() if record}})
        stay = {folded(step.path) for step in last.writes.steps if step.name in plan.conflicts}
        earlier = receipt.note({path: record for path, record in last.earlier.items() if folded(path) not in stay})
        if dry_run or not (earlier or plan.writes):
            return _outcome(plan, [])
        receipt.last = Last(last.id, time.time(), not last.undone, last.folders, plan.writes, earlier)
        return _outcome(plan, _commit("undo", last.folders, plan, receipt, receipts))


def _show_respelled(plan: Plan, records: Mapping[str, Record]) -> None:
    """A file that only gets its old spelling back is in no step."""
    respelled, shown = set(map(folded, plan.writes.respelled)), {folded(name) for name, _, _ in plan.shown}
    for path, record in records.items() if respelled else ():
        is_respelled = not respelled.isdisjoint(map(folded, [path, *above(path)]))
        if is_respelled and record.original and folded(record.name) not in shown:
            plan.shown.append((record.name, record.original, record.original))


def note_branch(
    receipts: Receipts, destination: Destination, branch: str, files: Mapping[str, Node | None]
) -> list[str]:
    """Note that a branch has these changes, so that the run does not count as unapplied. Give warnings."""
    with _alone((), receipts):
        receipt = receipts.load(lambda: destination)
        receipt.branched |= files
        receipt.branches = sorted({*receipt.branches, branch})
        return _commit("apply", [], make_plan((), "refuse"), receipt, receipts)


@contextmanager
def _alone(folders: Iterable[str], receipts: Receipts) -> Iterator[None]:
    """Hold the lock, once what a crash has left there is ended."""
    with journal.exclusive():
        for outcome in journal.recover_locked(list(folders), receipts.file):
            logging.getLogger("augments").warning(outcome)
        yield


def _commit(verb: str, folders: list[str], plan: Plan, receipt: Receipt, receipts: Receipts) -> list[str]:
    what = f"the {verb} of run {receipts.run.name}" if receipts.run else f"the {verb}"
    data = receipt.encode()
    warnings = journal.Journal.new(what, folders, plan.writes, receipts.file).carry_out(data)
    receipts.held = None if receipts.run else data
    return warnings


def _outcome(plan: Plan, warnings: list[str]) -> Applied:
    written = tuple(sorted(plan.shown, key=lambda shown: shown[0]))
    paths = tuple(name for name, _, _ in written)
    return Applied(paths, tuple(plan.merged), (), tuple(plan.marked), plan.conflicts, tuple(warnings), written)
