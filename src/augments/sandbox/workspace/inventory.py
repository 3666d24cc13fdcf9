"""The tree that a sandbox starts from, and where each part of it came from."""

import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from augments.core.errors import ConfigError
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.manifest import LocalDir, LocalFile, Manifest, Mount
from augments.sandbox.workspace.paths import parents
from augments.sandbox.workspace.tree import Tree

T = TypeVar("T")


@dataclass
class Inventory:
    """What a manifest copies in. A backend needs only `mounts`: it mounts each at its path, or refuses it by name."""

    manifest: Manifest
    hidden: Patterns
    ignored: Patterns = field(default_factory=Patterns)
    tree: Tree = field(default_factory=Tree)
    origins: dict[str, str | None] = field(default_factory=dict)
    """For each entry, the host path that its changes go back to."""
    dependencies: dict[str, Path] = field(default_factory=dict)
    """Virtual environments and node_modules. They are not in the tree: a backend may lend them."""
    mounts: dict[str, Mount] = field(default_factory=dict)
    hook_folders: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    builds: dict[str, Path] = field(default_factory=dict)
    """Build outputs that git ignores. They are not in the tree: a backend on this machine may bring them."""
    checkouts: dict[str, str] = field(default_factory=dict)
    """The host folder of each checkout whose repository is in the tree."""
    holders: Collection[str] = ()
    """The store's files that hold the tree. They must be synced before a run refers to it."""
    written: Collection[str] = ()
    """The `holders` that were written just now, and so need no check."""
    is_current: bool = True
    """False if the tree comes from a saved workspace, so that the host's build outputs may not belong to it."""
    synced: Mapping[str, Any] = field(default_factory=dict)
    """See `Destination.synced`."""
    image: Mapping[str, Any] = field(default_factory=dict)
    """If the tree starts from an image's folder: the topmost `paths` that only the image has, those that are
    `generated`, and its `ignored` rules.
    """
    _results: dict[object, Any] = field(default_factory=dict, repr=False, compare=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False, compare=False)

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """Compute a value once for this inventory. Sandboxes that open at the same time share both."""
        with self._lock:
            result: T = self._results[key] if key in self._results else self._results.setdefault(key, compute())
            return result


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
