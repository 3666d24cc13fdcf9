"""A project's *base*: a copy that is kept between runs. Each sandbox mounts its own overlay on it.

No sandbox can write to a base, and it is updated only while none uses it. Runs do not need it: their files are in the
store. A base is never synced, so it is not used after the machine has restarted. Nor is it used after another program
has changed it.
"""

import fcntl
import json
import marshal
import os
import secrets
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from augments.core.errors import StateError
from augments.core.locks import remove_tree
from augments.core.state_dir import state_folder, write_whole
from augments.sandbox.backends.local.copying import Copy
from augments.sandbox.backends.local.mirroring import has_changed_since, update_tree
from augments.sandbox.workspace.gitindex import refresh_index
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.paths import join
from augments.sandbox.workspace.statcache import project_key
from augments.sandbox.workspace.store import Node, Store, digest_of
from augments.sandbox.workspace.tree import EMPTY, Row, Tree

BASES = "bases-v1"
MIN_PATHS = 500
"""A smaller project is copied for each sandbox."""
MAX_IDLE_BASES = 8


class Base:
    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, folder / "files"
        self._lock = os.open(folder, os.O_RDONLY)
        self._metadata: dict[str, Any] = {"dependencies": {}, "builds": {}}
        self.tree = EMPTY
        """Its files, apart from dependencies and build outputs."""

    @property
    def dependencies(self) -> set[str]:
        return set(self._metadata["dependencies"])

    @property
    def builds(self) -> tuple[str, ...]:
        return tuple(self._metadata["builds"])

    def release(self) -> None:
        os.close(self._lock)

    def _lock_shared(self) -> "Base":
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        os.utime(self.folder)
        return self

    def _lock_if_idle(self) -> bool:
        """Try to lock the base for changes. Return False if a sandbox is using it."""
        with suppress(BlockingIOError):
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def _load(self, inventory: Inventory) -> bool:
        """Load its metadata and tree. Return False if its files have changed, or the store has lost its tree."""
        with suppress(OSError, ValueError, LookupError, TypeError, StateError):
            self._metadata = json.loads((file := self.folder / "base.json").read_bytes())
            digest, paths = self._metadata["tree"]
            self.tree = inventory.tree if digest == inventory.tree.digest else Tree.stored(digest, paths, Store())
            for _ in self.tree.row_differences(inventory.tree):
                pass
            is_damaged = partial(has_changed_since, str(self.folder), file.stat().st_ctime_ns)
            is_there = self._metadata["boot"] == _boot_id() and self.files.is_dir()
            return is_there and not inventory.once(("damaged", self.folder), is_damaged)
        return False

    def _remove(self) -> None:
        (self.folder / "base.json").unlink(missing_ok=True)
        remove_tree(self.folder)

    def _update(self, inventory: Inventory, copies: Mapping[str, Mapping[str, Copy]], stop: threading.Event) -> None:
        """Make the base match the inventory. `copies` has the dependencies and, optionally, the build outputs.

        `base.json` is absent during the update, so a base that is half updated is never used.
        """
        tree = inventory.tree if inventory.is_current else self.tree
        metadata = self._metadata | {"tree": [tree.digest, len(tree)], "boot": _boot_id()} | _signatures(copies)
        if metadata == self._metadata:
            return
        (self.folder / "base.json").unlink(missing_ok=True)
        file, wanted = self.folder / "stamps", {path: copy for each in copies.values() for path, copy in each.items()}
        had = marshal.loads(file.read_bytes()) if self.dependencies or self.builds else {}
        stamps = {path: had.pop(path) for path in (() if "builds" in copies else self.builds)}
        old = self.tree
        if old and any(_same_size_and_time(before, after) for _, before, after in old.row_differences(tree)):
            indexes = (join(at, ".git/index") for at in inventory.checkouts)
            old = old.updated({path: Node("file", 0) for path in indexes if path in old})
        update_tree(self.files, (old, tree), had, wanted, inventory.written, stop)
        for at, source in inventory.checkouts.items():
            if (index := tree.row(join(at, ".git/index"))) and index != old.row(join(at, ".git/index")):
                refresh_index(self.files / at, source)
        if had.keys() != wanted.keys() or any(had[path] != copy.stamps for path, copy in wanted.items()):
            file.write_bytes(marshal.dumps(stamps | {path: copy.stamps for path, copy in wanted.items()}))
        write_whole(self.folder / "base.json", json.dumps(metadata).encode())
        self._metadata, self.tree = metadata, tree


def acquire(
    inventory: Inventory,
    dependencies: Mapping[str, Copy],
    builds: Mapping[str, Copy],
    can_mount: Callable[[], bool],
    stop: threading.Event,
) -> Base | None:
    """Return a base that is locked for use, or None if the sandbox must use a plain copy.

    Its tree may differ from the inventory's, if another sandbox uses it or the inventory is a saved one. In the second
    case it keeps the build outputs that it has, since the host's may have been built from newer sources.
    """
    paths = len(inventory.tree) + sum(len(copy.stamps) for copy in (*dependencies.values(), *builds.values()))
    if paths < MIN_PATHS or not (project := project_key(inventory.manifest)):
        return None
    key = digest_of([ascii((project, inventory.manifest.outputs, sorted(inventory.mounts))).encode()])[:32]
    copies = {"dependencies": dependencies} | ({"builds": builds} if inventory.is_current else {})
    with _project_lock(key):
        for folder in _folders(f"{key}-*"):
            if base := _reuse(folder, inventory, copies, stop):
                return base
        if not (inventory.is_current and can_mount()):
            return None
        for folder in all_bases()[MAX_IDLE_BASES - 1 :]:
            free(folder)
        (folder := state_folder(BASES) / f"{key}-{secrets.token_hex(4)}").mkdir()
        with ExitStack() as undo:
            undo.callback((base := Base(folder)).release)
            undo.callback(base._remove)
            base.files.mkdir()
            base._update(inventory, copies, stop)
            undo.pop_all()
        return base._lock_shared()


def _reuse(
    folder: Path, inventory: Inventory, copies: Mapping[str, Mapping[str, Copy]], stop: threading.Event
) -> Base | None:
    with ExitStack() as undo:
        undo.callback((base := Base(folder)).release)
        is_idle, is_intact = base._lock_if_idle(), base._load(inventory)
        if is_idle and not is_intact:
            base._remove()
        elif is_idle and (inventory.is_current or base.dependencies == copies["dependencies"].keys()):
            try:
                base._update(inventory, copies, stop)
            except OSError:  # if the fault persists, creating a new base reports it
                base._remove()
                return None
        if not (is_intact and _signatures(copies).items() <= base._metadata.items()):
            return None
        undo.pop_all()
        return base._lock_shared()


def _same_size_and_time(before: Row | None, after: Row | None) -> bool:
    """Git would miss such a change if the new file also reused the inode, so the index must be refreshed."""
    return bool(before and after and before[0] != "dir" and (before[2], before[4]) == (after[2], after[4]))


def _signatures(copies: Mapping[str, Mapping[str, Copy]]) -> dict[str, dict[str, str]]:
    return {kind: {path: copy.signature for path, copy in each.items()} for kind, each in copies.items()}


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def _project_lock(name: str) -> FileLock:
    """Return the lock to hold while a base is chosen, changed or removed. Several projects may share one."""
    return FileLock(state_folder(BASES) / f"{name[:2]}.lock")


def _folders(pattern: str) -> list[Path]:
    """Return the matching bases, most recently used first."""
    used = {}
    for folder in state_folder(BASES).glob(pattern):
        with suppress(FileNotFoundError):
            used[folder] = folder.stat().st_mtime
    return sorted(used, key=used.__getitem__, reverse=True)


def all_bases() -> list[Path]:
    return _folders("*-*")


def free(folder: Path, dry_run: bool = False) -> bool:
    """Remove a base unless it is in use."""
    with suppress(Timeout, FileNotFoundError), _project_lock(folder.name).acquire(timeout=0), ExitStack() as stack:
        stack.callback((base := Base(folder)).release)
        if base._lock_if_idle():
            if not dry_run:
                base._remove()
            return True
    return False
