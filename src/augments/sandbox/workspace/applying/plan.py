"""Plan the writes that apply changes on top of the user's own edits. This module writes nothing to the user's files."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

from augments.core.errors import ApplyError
from augments.sandbox.workspace.applying.entries import Entry, Metadata, is_folder, read_entry, same_content, try_stat
from augments.sandbox.workspace.applying.implied import follow_renames, new_entry, plan_folders, with_executable
from augments.sandbox.workspace.applying.spelling import Spelling, folded
from augments.sandbox.workspace.applying.writes import Step, Writes, above, folders_to, node_of
from augments.sandbox.workspace.diff import differ, texts
from augments.sandbox.workspace.lines import Conflict, merge, side_by_side
from augments.sandbox.workspace.paths import in_git, is_plain
from augments.sandbox.workspace.store import Node, Store

OnConflict = Literal["refuse", "mark", "keep"]
"""`refuse` changes nothing, `mark` writes conflict markers in text files, and `keep` leaves the user's file alone."""


class _Refused(Exception):
    pass


class _Conflict(_Refused):
    pass


@dataclass(frozen=True)
class Target:
    """One change, and the place on the host that it goes to."""

    name: str
    folder: str
    path: str
    before: Node | None
    """The merge base."""
    after: Node | None
    hidden: Callable[[str], bool] | None = field(compare=False)
    """Whether a path in `folder` is hidden. None when the user's own file is put back, which needs no such checks."""
    replaces: bool = False
    """Whether it may take the place of a file that the agent never saw."""
    metadata: Metadata | None = None
    """The original metadata of a file that is being restored."""

    @cached_property
    def full(self) -> str:
        return os.path.join(self.folder, self.path)

    @property
    def is_change(self) -> bool:
        return differ(self.before, self.after)


class Plan:
    """Created by `make_plan` and `reverse`."""

    def __init__(self, targets: Sequence[Target], markers: bool, undoing: Writes | None) -> None:
        self._store, self._spelling, self._markers, self._undoing = Store(), Spelling(), markers, undoing
        self._other, self._label = ("the agent", "agent") if undoing is None else ("the apply", "undo")
        """How the side that is not the user is named in errors, and in conflict markers."""
        self.writes = Writes()
        self.reported: list[tuple[str, Node | None, Node | None]] = []
        """For the user: each written name, with its current and its new content."""
        self.merged: list[str] = []
        self.marked: list[str] = []
        self.conflicts: dict[str, str] = {}
        self.refusals: dict[str, str] = {}
        self._targets: dict[str, Target] = {}
        self._renamed_from: dict[str, str] = {}
        self._place([target for target in targets if target.is_change])
        for target in self._targets.values():
            with self._recording_problems(target):
                self._check_parents(target)
                self._decide(target)
        # A link that was applied before may lead elsewhere once a new one is there.
        for target in targets:
            if target.hidden and target.after and target.after.kind == "link" and target.name not in self.refusals:
                with self._recording_problems(target):
                    self._check_link(target, target.hidden)
        if not (self.conflicts or self.refusals):
            plan_folders(self.writes, undoing)
            follow_renames(self.writes)

    @contextmanager
    def _recording_problems(self, target: Target) -> Iterator[None]:
        try:
            yield
        except _Conflict as conflict:
            self.conflicts[target.name] = str(conflict)
        except _Refused as refusal:
            self.refusals[target.name] = str(refusal)
        except OSError as error:
            self.refusals[target.name] = str(error.strerror)

    def _place(self, targets: list[Target]) -> None:
        """Use each path's spelling on disk. Two targets that then have the same path are a rename of one file."""
        by_path: dict[str, list[tuple[Target, Target]]] = defaultdict(list)
        for target in targets:
            with self._recording_problems(target):
                _check_name(target)
                _check_name(listed := replace(target, path=self._spelling.listed(target.folder, target.path)))
                by_path[listed.full].append((target, listed))
        in_use = {folder for target in targets if target.after for folder in above(target.full)}
        for path, group in by_path.items():
            group.sort(key=lambda pair: pair[0].after is None)
            (given, listed), others = group[0], [other for other, _ in group[1:]]
            is_spelled_otherwise = os.path.basename(given.path) != os.path.basename(path)
            with self._recording_problems(given):
                if others and (others[0].after or others[1:]):
                    raise _Refused(f"this file system treats it as the same file as {others[0].name}")
                if others and given.after:
                    listed = replace(listed, before=given.before or others[0].before)
                    self._renamed_from[path] = others[0].name
                    self._respell(others[0], given, listed, in_use)
                elif not given.before and is_spelled_otherwise and not is_folder(path):
                    raise _Conflict(f"conflict: this file system treats it as the same file as your {listed.path}")
                self._targets[path] = listed
        self._refuse_case_collisions()

    def _respell(self, old: Target, new: Target, listed: Target, in_use: set[str]) -> None:
        """Rename the parent folders to the new spelling too, unless some file stays under the old one."""
        was, now, there = (target.full for target in (old, new, listed))
        while was != now:
            if os.path.basename(now) != os.path.basename(there) and was not in in_use:
                self.writes.respelled[there] = os.path.basename(now)
            was, now, there = map(os.path.dirname, (was, now, there))

    def _refuse_case_collisions(self) -> None:
        """Refuse two new names that differ only in case, if the file system ignores case."""
        first: dict[str, Target] = {}
        for target in (target for target in self._targets.values() if target.after):
            twin = first.setdefault(target.full.lower(), target)
            if twin is not target and self._spelling.ignores_case(next(filter(is_folder, above(target.full)), "/")):
                self.refusals[target.name] = f"this file system treats it as the same file as {twin.name}"

    def _is_removed(self, path: str) -> bool:
        return path in self._targets and self._targets[path].after is None

    def _check_parents(self, target: Target) -> None:
        for full in folders_to(target.folder, target.full):
            parent, found = os.path.relpath(full, target.folder), try_stat(full)
            if full in self._targets and not self._is_removed(full) and target.after:
                raise _Refused(f"{parent} would be both a file and a folder")
            if found is None or (full in self._targets and not stat.S_ISDIR(found.st_mode)):
                break
            if stat.S_ISLNK(found.st_mode):
                raise _Conflict(f"{parent} is a link, and changes are not written through links")
            if target.after and not stat.S_ISDIR(found.st_mode):
                raise _Conflict(f"{parent} is a file in your folder")

    def _check_link(self, target: Target, hidden: Callable[[str], bool]) -> None:
        """Follow the link as it will be once everything is applied, through other links too."""
        place: list[str] = []
        pending = target.path.split("/")
        for _ in range(1000):
            if not pending:
                break
            part = pending.pop(0)
            if part == "/" or (part == ".." and not place):
                raise _Refused("it is a link that leaves the folder")
            place = place[:-1] if part == ".." else [*place, part]
            if place and (onward := self._link_at(target.folder, "/".join(place))) is not None:
                place.pop()
                pending[:0] = PurePosixPath(onward).parts
        if pending or in_git("/".join(place)) or (place and hidden("/".join(place))):
            raise _Refused("it is a link that loops, or leads into .git or to a hidden path")

    def _link_at(self, folder: str, path: str) -> str | None:
        full = os.path.join(folder, self._spelling.listed(folder, path))
        if full in self._targets:
            after = self._targets[full].after
            return after.content if after and after.kind == "link" else None
        if os.path.islink(full):
            return os.readlink(full)
        return None if try_stat(full) else self._new_links.get(folded(full))  # another spelling of a new link

    @cached_property
    def _new_links(self) -> dict[str, str]:
        return {folded(p): t.after.content for p, t in self._targets.items() if t.after and t.after.kind == "link"}

    def _current(self, target: Target) -> Entry | None:
        if not all(map(is_folder, folders_to(target.folder, target.full))):
            return None
        entry = read_entry(target.full, self._store)
        if entry is None or entry.node.kind != "dir":
            return entry
        if is_folder(target.full) and (target.after is None or all(map(self._is_removed, _files_in(target.full)))):
            return None
        raise _Conflict("conflict: in your folder it is not a file")

    def _decide(self, target: Target) -> None:
        old = self._current(target)
        current, before, after = node_of(old), target.before, target.after
        if target.replaces and (current is None or current.kind == "file"):
            before = current
        if before and after and current and before.kind == after.kind == current.kind == "file":
            after = self._combine(target, before, after, current)
        elif same_content(current, after):
            after = current
        elif not same_content(current, before):
            after = self._mark(target, before, after, current)
        if target.full in self._renamed_from and self._is_respelled(target):
            self.reported += [(self._renamed_from[target.full], current, None), (target.name, None, after)]
        elif after != current:
            self.reported.append((target.name, current, after))
        if after != current:
            if not os.access(next(filter(is_folder, above(target.full)), "/"), os.W_OK | os.X_OK):
                raise _Refused("you may not write in its folder")
            new = after and new_entry(after, old, target.metadata)
            self.writes.steps.append(Step(target.name, target.folder, target.full, old, new))

    def _is_respelled(self, target: Target) -> bool:
        return not self.writes.respelled.keys().isdisjoint([target.full, *above(target.full)])

    def _combine(self, target: Target, before: Node, after: Node, current: Node) -> Node:
        mode = current.mode
        if target.metadata and mode == before.mode:
            mode = after.mode
        elif (before.mode ^ after.mode) & 0o100:
            mode = with_executable(mode, bool(after.mode & 0o100))
        if after.content in (before.content, current.content):
            return current._replace(mode=mode)
        if current.content == before.content:
            return after._replace(mode=mode)
        if (versions := texts(self._store, before, current, after)) is None:
            raise _Conflict(f"conflict: you and {self._other} both changed this binary file")
        try:
            merged = merge(versions[0], versions[1], versions[2])
            self.merged += [target.name] * (merged != versions[1])
        except Conflict as conflict:
            if not self._markers:
                raise _Conflict(f"conflict: you and {self._other} both changed it near line {conflict.line}") from None
            merged = merge(versions[0], versions[1], versions[2], ("yours", self._label))
            self.marked.append(target.name)
        return self._store.put([merged], mode)

    def _mark(self, target: Target, before: Node | None, after: Node | None, current: Node | None) -> Node:
        """Handle a conflict that cannot be merged by line: write both texts between markers, or else raise."""
        nodes = [node for node in (current, after) if node]
        if (
            self._markers
            and not any(other.after and path.startswith(f"{target.full}/") for path, other in self._targets.items())
            and all(node.kind == "file" for node in nodes)
            and (both := texts(self._store, current, after))
        ):
            labels = ("yours" + " (deleted)" * (current is None), self._label + " (deleted)" * (after is None))
            self.marked.append(target.name)
            return self._store.put([side_by_side(both[0], both[1], labels)], nodes[0].mode)
        yours = "deleted it" if current is None else "changed it" if before else "have your own"
        if self._undoing is not None:
            raise _Conflict(f"conflict: since the apply, you {yours}")
        theirs = "deleted" if after is None else "changed" if before else "added"
        raise _Conflict(f"conflict: the agent {theirs} it, and you {yours}")


def _check_name(target: Target) -> None:
    if not is_plain(target.path) or in_git(target.path):
        raise _Refused("it is outside the folder, or in .git")
    if target.hidden and target.hidden(target.path):
        raise _Refused("it is a hidden path")


def _files_in(folder: str) -> Iterator[str]:
    for path in (f"{folder}/{name}" for name in os.listdir(folder)):
        yield from _files_in(path) if is_folder(path) else [path]


def make_plan(targets: Iterable[Target], on_conflict: OnConflict, undoing: Writes | None = None) -> Plan:
    """Return the plan, or raise `ApplyError`. Files that are left unchanged are in the plan's `conflicts`."""
    targets = list(targets)
    left: dict[str, str] = {}
    while True:  # skipping one file can cause another conflict, as when a folder was to replace it
        try:
            plan = Plan([target for target in targets if target.name not in left], on_conflict == "mark", undoing)
        except OSError as error:
            raise ApplyError({str(error.filename): str(error.strerror)}) from error
        if plan.refusals or (plan.conflicts and on_conflict == "refuse"):
            raise ApplyError(dict(sorted((plan.conflicts | plan.refusals).items())))
        if not plan.conflicts:
            plan.conflicts = left
            return plan
        left |= plan.conflicts


def _as_target(step: Step, before: Entry | None, after: Entry | None) -> Target:
    path, metadata = os.path.relpath(step.path, step.folder), after and after.metadata
    return Target(step.name, step.folder, path, node_of(before), node_of(after), hidden=None, metadata=metadata)


def repeat(steps: Iterable[Step]) -> Plan:
    """Return the plan that repeats these steps on the current files."""
    return make_plan((_as_target(step, step.old, step.new) for step in steps), "keep")


def reverse(writes: Writes, steps: Iterable[Step], on_conflict: OnConflict) -> Plan:
    """Return the plan that reverses these steps of `writes`."""
    targets = [_as_target(step, step.new, step.old) for step in steps]
    plan = make_plan(targets, on_conflict, writes)
    for path, name in writes.respelled.items():
        plan.writes.respelled[f"{os.path.dirname(path)}/{name}"] = os.path.basename(path)
    return plan
