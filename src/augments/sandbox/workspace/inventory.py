"""The tree that a sandbox starts from, and where each part of it came from."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from augments.core.errors import ConfigError, WorkspaceError
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.manifest import LocalDir, LocalFile, Manifest, Mount
from augments.sandbox.workspace.paths import parents
from augments.sandbox.workspace.store import Node, Store, Tree, blocks

_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_REREADS = 3


class Stored(NamedTuple):
    node: Node
    time: int
    """When it was last modified, in nanoseconds."""
    data: Iterable[bytes]


def store_file(source: str, mode: int, store: Store) -> Stored | None:
    """Store a file that other programs may be using. It is None if no regular file is there any more.

    One that changes while it is read is read again, a few times.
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
            start = [*islice(rest := blocks(source, descriptor), 3)]
            node = store.put(chain(start, rest), mode)
            before, after = after, os.fstat(descriptor)
            if (before.st_mtime_ns, before.st_size) == (after.st_mtime_ns, node.size):
                break
            os.lseek(descriptor, 0, os.SEEK_SET)
        return Stored(node, after.st_mtime_ns, start if len(start) < 3 else store.stream(node))
    finally:
        os.close(descriptor)


@dataclass
class Inventory:
    """What a manifest copies in. A backend needs only `mounts`: it mounts each at its path, or refuses it by name."""

    manifest: Manifest
    hidden: Patterns
    ignored: Patterns = field(default_factory=Patterns)
    tree: Tree = field(default_factory=dict)
    origins: dict[str, str | None] = field(default_factory=dict)
    """For each entry, the host path that its changes go back to."""
    dependencies: dict[str, Path] = field(default_factory=dict)
    """Virtual environments and node_modules. They are not in the tree: a backend may lend them."""
    mounts: dict[str, Mount] = field(default_factory=dict)
    hook_folders: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    """The host path of each file that has only been listed, and whose node has no content yet."""
    times: dict[str, int] = field(default_factory=dict)
    """When each path was last modified on the host, in nanoseconds."""
    builds: dict[str, Path] = field(default_factory=dict)
    """Build outputs that git ignores. They are not in the tree: a backend on this machine may bring them."""

    def bring(self, path: str, store: Store) -> Iterable[bytes] | None:
        """A file's bytes. One that was unread is stored on the way, so that filling a sandbox reads it only once.

        If the file has been deleted since it was listed, remove it from the tree and return None.
        """
        if not (source := self.unread.pop(path, None)):
            return store.stream(self.tree[path])
        with reporting_read_errors():
            stored = store_file(source, self.tree[path].mode, store)
        if stored is None:
            del self.tree[path]
            return None
        self.tree[path], self.times[path], data = stored
        return data


def check_sources(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Each entry that cannot be brought in, and why."""
    for name, entry in manifest.entries.items():
        if mounts := [folder for folder in parents(name) if isinstance(manifest.entries.get(folder), Mount)]:
            yield name, f"{name!r} cannot be inside {mounts[0]!r}, which is a mount"
        if not isinstance(entry, LocalDir | LocalFile | Mount):
            continue
        if not os.path.exists(entry.path):
            yield name, f"{entry.path} does not exist"
        elif isinstance(entry, LocalFile) and not entry.path.is_file():
            yield name, f"{entry.path} is not a regular file; use local_dir for a folder"
        elif (isinstance(entry, LocalDir) or name == ".") and not entry.path.is_dir():
            yield name, f"{entry.path} is not a folder; use local_file for a file"


def require_sources(manifest: Manifest) -> None:
    for name, problem in check_sources(manifest):
        raise ConfigError(f"the workspace entry {name!r}: {problem}")


@contextmanager
def reporting_read_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot bring {error.filename} into the workspace: {error.strerror}"
        raise WorkspaceError(f"{problem}; list it under `hide` to skip it") from error
