"""Update a host folder from one tree to another. No sandbox can write to that folder."""

import os
import threading
from collections.abc import Container, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from time import time_ns

from augments.core.durable import write_all
from augments.core.errors import StateError
from augments.sandbox.backends.local.copying import Copy, in_parallel, remove
from augments.sandbox.workspace.paths import parent, parents
from augments.sandbox.workspace.store import Node, Store
from augments.sandbox.workspace.tree import Row, Tree


def update_tree(
    top: Path,
    trees: tuple[Tree, Tree],
    had: Mapping[str, Mapping[str, str]],
    copies: Mapping[str, Copy],
    checked: Container[str],
    stop: threading.Event,
) -> None:
    """Change the folder from the first tree to the second.

    `copies` are the host's files that are in neither tree, and `had` has the stamps of those that are there now.
    `checked` names the store's files that are known to be undamaged.
    """
    old, new = trees
    found = [*old.row_differences(new)]
    going = {path for path, before, after in found if before and not (after and before[0] == after[0] == "dir")}
    kept = {path: had[path] for path in had.keys() & copies.keys() if going.isdisjoint(parents(path))}
    changed = {path: copy for path, copy in copies.items() if kept.get(path) != copy.stamps}
    stale = had.keys() - kept.keys()
    folders = {folder for path in (*changed, *stale) for folder in parents(path)}
    folders |= {path if after and after[0] == "dir" else "." for path, _, after in found}
    folders |= {parent(path) for path, _, _ in found}
    for path in sorted(p for p in folders if (row := old.row(p)) and row[0] == "dir" and row[1] & 0o700 != 0o700):
        os.chmod(f"{top}/{path}", 0o700)
    for path in stale:
        remove(f"{top}/{path}")
        with suppress(OSError):  # also remove the parent folders that were created for it, if they are empty
            for folder in (folder for folder in reversed(parents(path)[1:]) if folder not in old):
                os.rmdir(f"{top}/{folder}")
    for path in sorted(going, reverse=True):
        remove(f"{top}/{path}")
    for path, before, after in found:
        if after and after[0] == "dir" and not (before and before[0] == "dir"):
            with suppress(FileExistsError):  # it holds a copy
                os.mkdir(f"{top}/{path}")
    with ExitStack() as stack:
        entries = [(f"{top}/{path}", after) for path, _, after in found if after and after[0] != "dir"]
        in_parallel(_Writer(stack, checked).write, entries, stop)
    for path, copy in changed.items():
        copy.write(top / path, stop, kept.get(path, {}))
    for path in sorted(folders, reverse=True):
        if (row := new.row(path)) and row[0] == "dir":
            os.chmod(f"{top}/{path}", row[1])
            os.utime(f"{top}/{path}", ns=_times(row))


def has_changed_since(top: str, time: int) -> bool:
    """Whether anything in a folder has a later ctime. Removing a file changes the ctime of its folder."""
    pending = [top]
    for folder in pending:
        with suppress(PermissionError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.stat(follow_symlinks=False).st_ctime_ns > time:
                    return True
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return False


def _times(row: Row) -> tuple[int, int]:
    return (row[4] or time_ns() - 2 * 10**9,) * 2


class _Writer:
    """Copies a `checked` file of the store without reading it."""

    def __init__(self, stack: ExitStack, checked: Container[str]) -> None:
        self._store, self._stack, self._checked = Store(), stack, checked
        self._packs = [pack for pack in self._store.packs() if pack.name in checked]
        self._open = cache(self._open_pack)

    def _open_pack(self, path: str) -> int:
        self._stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
        return descriptor

    def write(self, entry: tuple[str, Row]) -> None:
        path, row = entry
        if row[0] == "link":
            os.symlink(row[3], path)
            os.utime(path, ns=_times(row), follow_symlinks=False)
            return
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            self._copy(row[3], row[2], descriptor)
            os.fchmod(descriptor, row[1])
            os.utime(descriptor, ns=_times(row))
        finally:
            os.close(descriptor)

    def _copy(self, digest: str, size: int, to: int) -> None:
        for pack in self._packs:
            if found := pack.find(digest):
                return _copy_range(self._open(pack.path), found[0], size, to)
        if digest not in self._checked:
            return write_all(to, self._store.stream(Node("file", 0, size, digest)))
        with open(self._store.path(digest), "rb", buffering=0) as file:
            return _copy_range(file.fileno(), 0, size, to)


def _copy_range(source: int, offset: int, size: int, to: int) -> None:
    """Where the file system has reflinks, this shares the blocks of a large file."""
    while size:
        if not (copied := os.copy_file_range(source, to, size, offset)):
            raise StateError("a stored file was cut short while it was copied")
        offset, size = offset + copied, size - copied
