"""Build the tree that a sandbox starts from. Files are listed first, and then those that are not known are read."""

import errno
import marshal
import os
import stat
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from augments.core.errors import WorkspaceError
from augments.sandbox.workspace.batch import Batch
from augments.sandbox.workspace.paths import join, parent, within
from augments.sandbox.workspace.statcache import Record, StatCache
from augments.sandbox.workspace.store import FOLDER, MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, PACK, blocks
from augments.sandbox.workspace.tree import Row, Tree

Stamp = tuple[Any, ...]
"""A file's name, and then facts that change when its content does."""

SETTLED = 2 * 10**9
"""Nanoseconds after a write, within which a second write might not change a file's times."""
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_REREADS = 3


def check_stop(stop: threading.Event) -> None:
    if stop.is_set():
        raise WorkspaceError("cancelled")


def store_file(source: str, mode: int, into: Batch) -> tuple[Row, str] | None:
    """Store a file that other programs may be using, and return its row and the store file that holds it.

    The result is None if no regular file is there any more. One that changes while it is read is read again.
    """
    try:
        descriptor = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in _REPLACED:
            return None
        raise
    try:
        if not stat.S_ISREG((after := os.fstat(descriptor)).st_mode):
            return None
        for _ in range(_REREADS):
            node, holder = into.put(blocks(source, descriptor), mode)
            before, after = after, os.fstat(descriptor)
            if (before.st_mtime_ns, before.st_size) == (after.st_mtime_ns, node.size):
                break
            os.lseek(descriptor, 0, os.SEEK_SET)
        return (*node, max(after.st_mtime_ns, 1)), holder
    finally:
        os.close(descriptor)


@dataclass(slots=True)
class _Folder:
    rows: dict[str, Row] = field(default_factory=dict)
    unread: dict[str, str | Path | bytes] = field(default_factory=dict)
    """The files still to store. A string is a path from a listing, so its file may have been deleted since."""
    holders: list[str] = field(default_factory=list)
    rules: str = ""
    stamps: list[Stamp] | None = None
    unwanted: list[str] = field(default_factory=list)
    unchanged: Record | None = None
    """The cached record, if its regular files have not changed. They are then left out of `rows`."""


class TreeBuilder:
    def __init__(self, cache: StatCache, into: Batch, stop: threading.Event) -> None:
        self._cache, self._into, self.stop = cache, into, stop
        self._folders = {".": _Folder()}
        self._paths = self._bytes = 0
        self._recent = time.time_ns() - SETTLED

    def _count(self, path: str, size: int, paths: int = 1) -> None:
        self._paths, self._bytes = self._paths + paths, self._bytes + size
        advice = "ignore or hide what the agent does not need, or use a mount"
        if size > MAX_FILE_BYTES and paths == 1:
            raise WorkspaceError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB for one file; {advice}")
        if self._bytes > MAX_TOTAL_BYTES or self._paths > MAX_FILES:
            limits = f"{MAX_FILES:,} files or {MAX_TOTAL_BYTES >> 30} GiB"
            raise WorkspaceError(f"the workspace exceeds its limit of {limits} at {path}; {advice}")

    def kind(self, path: str) -> str | None:
        if path in self._folders:
            return "dir"
        folder = self._folders.get(parent(path))
        return row[0] if folder and (row := self._expanded(folder).rows.get(os.path.basename(path))) else None

    def add_folder(self, path: str, mode: int = FOLDER.mode, modified: int = 0) -> None:
        """Missing folders above it are added too."""
        if path not in self._folders:
            self.add_folder(parent(path))
            self._folders[parent(path)].rows[path.rpartition("/")[2]] = ("dir", mode, 0, "", modified)
            self._folders[path] = _Folder()
            self._count(path, 0)

    def add_link(self, path: str, target: str, modified: int) -> None:
        self._folders[parent(path)].rows[os.path.basename(path)] = ("link", 0o777, 0, target, modified)
        self._count(path, 0)

    def add_file(self, path: str, content: str | Path | bytes, mode: int, size: int, modified: int = 0) -> None:
        self.add_folder(parent(path))
        folder, name = self._expanded(self._folders[parent(path)]), os.path.basename(path)
        folder.rows[name], folder.unread[name] = ("file", mode, size, "", modified), content
        self._count(path, size)

    def remove(self, path: str) -> None:
        if path in self._folders:
            self._folders = {other: folder for other, folder in self._folders.items() if not within(other, path)}
        if folder := self._folders.get(parent(path)):
            self._forget(self._expanded(folder), os.path.basename(path))

    def _forget(self, folder: _Folder, name: str) -> None:
        folder.rows.pop(name, None)
        folder.unread.pop(name, None)
        folder.stamps = folder.stamps and [stamp for stamp in folder.stamps if stamp[0] != name]

    def add_files(
        self,
        at: str,
        stamps: list[Stamp],
        rules: str,
        find: Callable[[Stamp], tuple[str, int, int, int] | None],
    ) -> list[str]:
        """Add a folder's regular files, and return the names of those that were left out.

        `find` gives a file's host path, mode, size and ctime, or None to leave it out. It is not called if the stamps
        and the rules are the same as last time.
        """
        folder, old = self._folders[at], self._cache.record(at)
        old = old if old and all(map(self._into.keep, old.holders)) else None
        if old and (old.rules, old.stamps) == (rules, marshal.dumps(stamps, 2)):
            folder.unchanged = old
            if old.files:
                self._count(at, old.size, old.files)
            return old.unwanted
        known = self._files_of(old) if old else {}
        folder.rules, folder.stamps, folder.holders = rules, [], [*old.holders] if old else []
        for stamp in stamps:
            if not (found := find(stamp)):
                folder.unwanted.append(stamp[0])
            elif stamp in known:
                folder.rows[stamp[0]] = known[stamp]
                self._count(join(at, stamp[0]), found[2])
            else:
                self.add_file(join(at, stamp[0]), *found[:3])
            if not found or found[3] < self._recent:
                folder.stamps.append(stamp)
        return folder.unwanted

    def _files_of(self, record: Record) -> dict[Stamp, Row]:
        rows, unwanted = Tree.stored(record.digest, record.paths, self._into.store).level()[0], set(record.unwanted)
        return {stamp: rows[stamp[0]] for stamp in marshal.loads(record.stamps) if stamp[0] not in unwanted}

    def _expanded(self, folder: _Folder) -> _Folder:
        if old := folder.unchanged:
            folder.rows |= {stamp[0]: row for stamp, row in self._files_of(old).items()}
            folder.rules, folder.stamps, folder.unwanted = old.rules, marshal.loads(old.stamps), old.unwanted
            folder.holders, folder.unchanged = [*old.holders], None
        return folder

    def read(self) -> set[str]:
        """Store the files that have only been listed. Return those that had gone."""
        gone = set()
        for at, folder in self._folders.items():
            for name, source in [*folder.unread.items()]:
                check_stop(self.stop)
                if not self._read(folder, name, source):
                    self._forget(folder, name)
                    gone.add(join(at, name))
            folder.unread.clear()
        return gone

    def _read(self, folder: _Folder, name: str, source: str | Path | bytes) -> bool:
        _, mode, _, _, modified = folder.rows[name]
        if not isinstance(source, str):
            node, holder = self._into.put([source] if isinstance(source, bytes) else blocks(source), mode)
            row = (*node, modified)
        elif stored := store_file(source, mode, self._into):
            row, holder = stored
        else:
            return False
        # Python's bytecode cache counts in whole seconds, and would miss an edit that follows at once.
        folder.rows[name] = (*row[:4], 0) if row[4] > self._recent and name.endswith(".py") else row
        folder.holders += [holder] * (holder not in folder.holders[-1:])
        return True

    def finish(self, store: bool) -> tuple[Tree, set[str]]:
        """Return the tree, and the store's files that hold it. With `store`, it is stored too, and cached."""
        trees: dict[str, Tree] = {}
        holders: set[str] = set()
        for at, folder in reversed(self._folders.items()):
            children = {name: trees.pop(join(at, name)) for name, row in folder.rows.items() if row[0] == "dir"}
            if store:
                self._cache.add(at, record := self._record(folder, children))
                trees[at], folder.holders = Tree.stored(record.digest, record.paths, self._into.store), record.holders
            else:
                trees[at] = Tree(self._expanded(folder).rows, children)
            holders.update(folder.holders)
            folder.rows, folder.stamps = {}, None
        return trees["."], holders

    def _record(self, folder: _Folder, children: dict[str, Tree]) -> Record:
        stamped = {stamp[0] for stamp in folder.stamps or ()}.difference(folder.unwanted)
        others = [(name, row) for name, row in folder.rows.items() if name not in stamped]
        rest = marshal.dumps((sorted(others), sorted((name, tree.digest) for name, tree in children.items())), 2)
        if folder.unchanged:
            is_same = folder.unchanged.rest == rest
            return folder.unchanged if is_same else self._record(self._expanded(folder), children)
        tree, digests = Tree(folder.rows, children), {row[3] for row in folder.rows.values()}
        holders = {name for name in folder.holders if name.endswith(PACK) or name in digests}
        if tree:
            node, holder = self._into.put([tree.encoded()])
            tree.digest, holders = node.content, holders | {holder}
        size, stamps = sum(folder.rows[name][2] for name in stamped), marshal.dumps(folder.stamps or [], 2)
        return Record(
            folder.rules, stamps, folder.unwanted, len(stamped), size, rest, tree.digest, len(tree), sorted(holders)
        )
