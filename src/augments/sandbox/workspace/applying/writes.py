"""The writes that make up one apply, and the file operations that carry them out."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from augments.core.durable import sync
from augments.core.errors import ApplyError
from augments.sandbox.workspace.applying.entries import (
    Entry,
    Metadata,
    create,
    has_content,
    is_folder,
    remove,
    same_content,
    try_stat,
)
from augments.sandbox.workspace.applying.spelling import folded, respell
from augments.sandbox.workspace.store import Node, Store


class Step(NamedTuple):
    """One file or link is added, replaced or removed."""

    name: str
    """In the workspace."""
    folder: str
    path: str
    """On the host, absolute, and inside `folder`."""
    old: Entry | None
    new: Entry | None


@dataclass
class Writes:
    steps: list[Step] = field(default_factory=list)
    made: dict[str, Entry] = field(default_factory=dict)
    """New folders."""
    removed: dict[str, Entry] = field(default_factory=dict)
    """Folders that end up empty."""
    respelled: dict[str, str] = field(default_factory=dict)
    """By path, the new spelling of its last part, where the file system treats both as one name."""

    def __bool__(self) -> bool:
        return bool(self.steps or self.respelled)

    def __add__(self, other: "Writes") -> "Writes":
        folders = self.made | other.made, self.removed | other.removed
        return Writes(self.steps + other.steps, *folders, self.respelled | other.respelled)

    @classmethod
    def from_data(cls, data: Any) -> Self:
        steps = [Step(name, folder, path, *map(_entry_from, both)) for name, folder, path, *both in data["steps"]]
        made, removed = ({p: e for p in data[key] if (e := _entry_from(data[key][p]))} for key in ("made", "removed"))
        return cls(steps, made, removed, dict(data["respelled"]))


def _entry_from(data: Any) -> Entry | None:
    """Rebuild an entry from its JSON form."""
    return data and Entry(Node(*data[0]), data[1] and Metadata(*data[1]))


def node_of(entry: Entry | None) -> Node | None:
    return entry.node if entry else None


def above(path: str) -> Iterator[str]:
    """The folders that hold an absolute path, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def folders_to(folder: str, path: str) -> list[str]:
    """The folders between `folder` and a path in it, from the top down."""
    return [parent for parent in above(path) if len(parent) > len(folder)][::-1]


def is_real_folder(path: str) -> bool:
    """Whether it is a folder, and no part of its path is a link."""
    return all(map(is_folder, [path, *above(path)]))


class Writer:
    """Every temporary name starts with `prefix`, so that whoever finds the journal can remove them."""

    def __init__(self, writes: Writes, prefix: str) -> None:
        self._writes, self._prefix, self._store = writes, prefix, Store()
        self.warnings: list[str] = []

    @cached_property
    def drafts(self) -> dict[str, str]:
        """Where each new file is written first: beside its place, or in the nearest folder that exists."""
        return {
            step.path: f"{next((f for f in above(step.path) if f not in self._writes.made), '')}/{self._prefix}-{index}"
            for index, step in enumerate(self._writes.steps)
            if step.new
        }

    def stage(self) -> None:
        """Write all drafts and sync them. Nothing of the user's changes."""
        files = []
        for step in self._writes.steps:
            if step.new:
                with _as_apply_error(step.name):
                    lost = create(self.drafts[step.path], step.new, self._store)
                self.warnings += [f"{step.name} could not keep its {', '.join(lost)}"] * bool(lost)
                files += [self.drafts[step.path]] * (step.new.node.kind == "file")
        sync([*files, *(os.path.dirname(draft) for draft in self.drafts.values())])

    def is_pending(self, step: Step) -> bool:
        """Whether a step is still to be done. Valid only after `stage` has finished."""
        if step.new:
            written = not same_content(node_of(step.old), step.new.node) and has_content(step.path, step.new.node)
            return try_stat(self.drafts[step.path]) is not None and not written
        return self._is_reachable(step) and not has_content(step.path, None)

    def is_ready(self, step: Step) -> bool:
        """Whether a pending step can still be done as it was planned."""
        if step.new and not has_content(self.drafts[step.path], step.new.node):
            return False
        return self._is_untouched(step) if self._is_reachable(step) else step.old is None

    def _is_untouched(self, step: Step) -> bool:
        if not has_content(step.path, old := node_of(step.old)):
            return False
        return old is None or old.kind == "link" or stat.S_IMODE(os.lstat(step.path).st_mode) == old.mode

    def _is_reachable(self, step: Step) -> bool:
        """Whether every parent of its path is a folder, and none is a link."""
        return all(map(is_folder, folders_to(step.folder, step.path)))

    def swap(self, steps: list[Step]) -> None:
        """Do these steps. Removals come last if they can, so that a renamed file is never absent."""
        writes = self._writes
        files = {step.path for step in writes.steps if step.new}
        early = {
            path
            for path in [*(step.path for step in steps if not step.new), *writes.removed]
            if path in writes.made or not files.isdisjoint([path, *above(path)])
        }
        self._remove([s for s in steps if s.path in early and not s.new], early & writes.removed.keys())
        for folder, entry in sorted(writes.made.items()):
            if not is_folder(folder):
                self._make_folder(folder, entry)
        for step in steps:
            if step.new:
                with _as_apply_error(step.name):
                    self._check(step)
                    Path(self.drafts[step.path]).rename(Path(step.path))
        self._remove([s for s in steps if s.path not in early and not s.new], writes.removed.keys() - early)
        for path in sorted(writes.respelled, reverse=True):
            respell(path, writes.respelled[path], self._temporary_name(path))

    def _make_folder(self, folder: str, entry: Entry) -> None:
        """A folder with its own mode and owner is created as a draft first, so that it never appears without them."""
        if not is_real_folder(os.path.dirname(folder)):
            raise ApplyError({folder: "a parent folder changed just now; try again"})
        if entry.metadata:
            create(draft := f"{os.path.dirname(folder)}/{self._prefix}-folder", entry, self._store)
            sync([draft])
            os.rename(draft, folder)
            sync([os.path.dirname(folder)])  # or a crash could leave its files under the draft's name
        else:
            create(folder, entry, self._store)

    def sync_folders(self) -> None:
        writes = self._writes
        changed = [*(step.path for step in writes.steps), *self.drafts.values(), *writes.made, *writes.removed]
        folders = {*map(os.path.dirname, [*changed, *writes.respelled]), *writes.made}
        sync(folder for folder in sorted(folders) if is_folder(folder))

    def _check(self, step: Step) -> None:
        """Check the file again, just before it is replaced."""
        if self._is_reachable(step) and self._is_untouched(step):
            return
        twins = (s.name for s in self._writes.steps if s is not step and folded(s.path) == folded(step.path))
        if twin := next(twins, None):
            raise ApplyError({step.name: f"this file system treats it as the same file as {twin}"})
        raise ApplyError({step.name: "it changed just now; try again"})

    def _remove(self, steps: list[Step], folders: set[str]) -> None:
        for step in steps:
            with _as_apply_error(step.name):
                self._check(step)
                os.unlink(step.path)
        for folder in sorted(folders, reverse=True):
            try:
                if is_real_folder(folder):
                    os.rmdir(folder)
            except OSError as error:  # one that is in use, or not the user's to remove, stays
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY, errno.EACCES, errno.EPERM):
                    raise

    def _temporary_name(self, path: str) -> str:
        """Return the name that a file has while it is respelled. `remove_drafts` must never match this name."""
        return f"{os.path.dirname(path)}/{self._prefix}.{sorted(self._writes.respelled).index(path)}"

    def end_respelling(self) -> None:
        """Restore the name of anything that a crash left under a temporary name."""
        for path in sorted(self._writes.respelled):
            if try_stat(spare := self._temporary_name(path)):
                if try_stat(path):
                    raise FileExistsError(errno.EEXIST, f"it is in the way of {spare}; keep one of the two", path)
                os.rename(spare, path)
                sync([os.path.dirname(path)])

    def has_all_folders(self) -> bool:
        """True if every folder that has a draft is still in place."""
        return all(map(is_folder, set(map(os.path.dirname, self.drafts.values()))))

    def remove_drafts(self, *kinds: str) -> None:
        """Remove all drafts, or only those of the given `kinds`, also from a folder that was moved."""
        steps, starts = self._writes.steps, tuple(f"{self._prefix}-{kind}" for kind in kinds or [""])
        folders = {folder for step in steps for folder in above(step.path) if len(folder) >= len(step.folder)}
        folders.update(map(os.path.dirname, [*self._writes.made, *self._writes.removed]))
        if not self.has_all_folders():
            folders.update(folder for top in {step.folder for step in steps} for folder, _, _ in os.walk(top))
        found = []
        for folder in filter(is_folder, sorted(folders)):
            with suppress(PermissionError):
                found += [f"{folder}/{name}" for name in os.listdir(folder) if name.startswith(starts)]
        for draft in found:
            (os.rmdir if is_folder(draft) else remove)(draft)
        sync(map(os.path.dirname, found))


@contextmanager
def _as_apply_error(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ApplyError({name: str(error.strerror)}) from error
