"""A folder of a container image as the start of a workspace. The manifest's entries are laid over it."""

import os
import struct
import tarfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any

from augments.core.errors import WorkspaceError
from augments.sandbox.workspace.batch import Batch
from augments.sandbox.workspace.building import check_stop
from augments.sandbox.workspace.gitindex import index_paths
from augments.sandbox.workspace.ignore import CACHE_MARKS, CACHES, Patterns, lines_of
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.paths import is_plain, join, parent, parents
from augments.sandbox.workspace.store import BLOCK, MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, Store
from augments.sandbox.workspace.tree import EMPTY, Row, Tree


@dataclass(frozen=True)
class ImageFolder:
    tree: Tree = field(default_factory=Tree)
    holders: frozenset[str] = frozenset()
    ignored: list[list[Any]] = field(default_factory=list)
    """The `history` of its ignore rules."""
    generated: list[str] = field(default_factory=list)
    """The topmost paths that git ignores or that are caches. They are in the tree, but never in the changes."""
    notices: list[str] = field(default_factory=list)

    def under(self, inventory: Inventory) -> Inventory:
        """Return the inventory with this folder's files, wherever it has none of its own."""
        own: list[str] = []
        tree = _merged(self.tree.updated(dict.fromkeys(inventory.mounts)), inventory.tree, ".", own)
        generated = [path for path in self.generated if path not in inventory.tree]
        return replace(
            inventory,
            tree=tree,
            ignored=Patterns.of([*self.ignored, *inventory.ignored.history]),
            notices=[*inventory.notices, *self.notices],
            holders={*inventory.holders, *self.holders},
            image={"paths": own, "generated": generated, "ignored": self.ignored},
            _results={},
        )


def _merged(below: Tree, above: Tree, at: str, only_below: list[str]) -> Tree:
    """Folders are merged, except `.git`: mixing two repositories would corrupt both."""
    (rows, children), (top_rows, top_children) = below.level(), above.level()
    only_below += [join(at, name) for name in sorted(rows.keys() - top_rows.keys())]
    if not top_rows:
        return below
    merged = {name: tree for name, tree in children.items() if name not in top_rows}
    for name, tree in top_children.items():
        shared = name in children and name != ".git"
        merged[name] = _merged(children[name], tree, join(at, name), only_below) if shared else tree
    return Tree(rows | top_rows, merged)


def read_folder(stream: IO[bytes], where: str, stop: threading.Event) -> ImageFolder:
    """Store a tar that holds one folder. `where` names that folder in messages."""
    folders: dict[str, dict[str, Row]] = {".": {}}
    holders, special, total = set[str](), list[str](), 0
    with Batch(store := Store()) as batch, tarfile.open(fileobj=stream, mode="r|", bufsize=BLOCK) as archive:

        def put(pieces: Any) -> tuple[int, str]:
            node, holder = batch.put(pieces)
            holders.add(holder)
            return node.size, node.content

        for count, entry in enumerate(archive):
            check_stop(stop)
            if not is_plain(path := entry.name.partition("/")[2]):
                continue
            if entry.size > MAX_FILE_BYTES or (total := total + entry.size) > MAX_TOTAL_BYTES or count > MAX_FILES:
                limits = f"{MAX_FILES:,} files, {MAX_FILE_BYTES >> 30} GiB a file or {MAX_TOTAL_BYTES >> 30} GiB in all"
                raise WorkspaceError(f"{where} exceeds the limit of {limits} at {path}; choose another sandbox.workdir")
            rows, name = folders[parent(path)], os.path.basename(path)
            mode, modified = entry.mode & 0o777, max(int(entry.mtime * 10**9), 1)
            if entry.isdir():
                rows[name], folders[path] = ("dir", mode, 0, "", modified), {}
            elif entry.issym():
                rows[name] = ("link", 0o777, 0, entry.linkname, modified)
            elif entry.islnk():
                first = entry.linkname.partition("/")[2]
                rows[name] = folders[parent(first)][os.path.basename(first)]
            elif entry.isreg() and (file := archive.extractfile(entry)):
                rows[name] = ("file", mode, *put(iter(partial(file.read, BLOCK), b"")), modified)
            else:
                special.append(path)
        trees: dict[str, Tree] = {}
        for at, rows in reversed(folders.items()):
            trees[at] = Tree(rows, {name: trees.pop(join(at, name)) for name, row in rows.items() if row[0] == "dir"})
        list(trees["."].save(lambda data: put([data])[1]))
    ignored = Patterns()
    generated = [*_generated(trees["."], store, ignored)]
    notices = [f"{path} in {where} is a FIFO or a device, so it is left out" for path in special[:10]]
    return ImageFolder(trees["."], frozenset(holders), ignored.history, generated, notices)


def _generated(top: Tree, store: Store, ignored: Patterns) -> Iterator[str]:
    """Add the tree's ignore rules to `ignored`, and yield what they leave out, unless git tracks it."""
    caches, tracked, pending = Patterns([*CACHES, "*.egg-info/"]), set[str](), [(".", top)]
    for at, tree in pending:

        def read(path: str, tree: Tree = tree) -> bytes:
            return store.read(node) if (node := tree.get(path)) and node.kind == "file" else b""

        if ".git" in tree:
            ignored.restart(at)
            ignored.add(at, lines_of(read(".git/info/exclude")))
            with suppress(ValueError, IndexError, struct.error):  # it has no index, or a damaged one
                for path in index_paths(read(".git/index"), read(".git/config")):
                    tracked.update([join(at, path), *parents(join(at, path))])
        ignored.add(at, lines_of(read(".gitignore")))
        rows, children = tree.level()
        for name in sorted(rows.keys() - {".git"}):
            path, is_dir = join(at, name), name in children
            is_marked = any(mark[1:] in children.get(name, EMPTY) for mark in CACHE_MARKS)
            if path not in tracked and (is_marked or caches.match(name, is_dir) or ignored.match(path, is_dir)):
                yield path
            elif is_dir:
                pending.append((path, children[name]))
