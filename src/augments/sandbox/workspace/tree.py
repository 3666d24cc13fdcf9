"""A workspace as a tree of hashes. An edit copies only its parent folders, and a comparison skips equal folders."""

import json
from collections.abc import Callable, ItemsView, Iterator, Mapping
from typing import Any, TypeVar

from augments.sandbox.workspace.store import FOLDER, Node, Store

T = TypeVar("T")

Row = tuple[Any, int, int, str, int]
"""A node's fields, and then when it was last modified on the host: in nanoseconds, or 0 if that is unknown."""
Difference = tuple[str, Node | None, Node | None]
"""A path, and what was there before and after."""


class Tree(Mapping[str, Node]):
    """An immutable folder. It maps the path of everything inside to its node. A stored one is read as it is used."""

    __slots__ = ("_children", "_count", "_rows", "_store", "digest")

    def __init__(self, rows: dict[str, Row] | None = None, children: dict[str, "Tree"] | None = None) -> None:
        """`rows` has each entry by its name, and `children` the tree of each entry that is a folder."""
        self._rows: dict[str, Row] | None = rows or {}
        self._children = children or {}
        self._count: int = len(self._rows) + sum(child._count for child in self._children.values())
        self._store: Store | None = None
        self.digest = ""
        """The digest of its stored object, or empty if it is not stored. An empty tree is never stored."""

    @classmethod
    def stored(cls, digest: str, count: int, store: Store) -> "Tree":
        if not count:
            return EMPTY
        tree = cls.__new__(cls)
        tree._rows, tree._count, tree._store, tree.digest = None, count, store, digest
        return tree

    @classmethod
    def of(cls, nodes: Mapping[str, Node]) -> "Tree":
        return nodes if isinstance(nodes, Tree) else cls().updated(nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self.items()),)

    def level(self) -> tuple[dict[str, Row], dict[str, "Tree"]]:
        """Return its `rows` and `children`, which must not be changed."""
        if self._rows is None:
            assert self._store
            listed = json.loads(self._store.read(Node("file", 0, 1 << 31, self.digest)))
            rows: dict[str, Row] = {name: tuple(row) for name, row in listed.items()}
            children = {n: Tree.stored(row[3], row[2], self._store) for n, row in rows.items() if row[0] == "dir"}
            rows |= {name: ("dir", rows[name][1], 0, "", rows[name][4]) for name in children}
            self._children, self._rows = children, rows
        return self._rows, self._children

    def encoded(self) -> bytes:
        """Return the bytes to store for this folder. Its subfolders must be stored already."""
        rows, children = self.level()
        folders = {n: ("dir", rows[n][1], len(child), child.digest, rows[n][4]) for n, child in children.items()}
        return json.dumps(rows | folders, separators=(",", ":"), sort_keys=True).encode()

    def save(self, put: Callable[[bytes], str]) -> Iterator[str]:
        """Store the folders that are not stored yet, with `put`. Yield their digests, and those of their files."""
        found = [self] if self and not self.digest else []
        for tree in found:
            found += [child for child in tree.level()[1].values() if child and not child.digest]
        for tree in reversed(found):
            tree.digest = put(tree.encoded())
            yield from [tree.digest, *(row[3] for row in tree.level()[0].values() if row[0] == "file")]

    def folder(self, path: str) -> "Tree":
        """Return the tree inside a folder, or an empty one if there is no such folder."""
        tree = self
        for name in path.split("/") if path not in ("", ".") else ():
            tree = tree.level()[1].get(name, EMPTY)
        return tree

    def row(self, path: str) -> Row | None:
        folder, _, name = path.rpartition("/")
        return self.folder(folder).level()[0].get(name)

    def get(self, path: str, default: T | None = None) -> Any:
        return Node(*row[:4]) if (row := self.row(path)) else default

    def __getitem__(self, path: str) -> Node:
        if not (row := self.row(path)):
            raise KeyError(path)
        return Node(*row[:4])

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and self.row(path) is not None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return (path for path, _, _ in EMPTY.row_differences(self))

    def items(self) -> ItemsView[str, Node]:
        return {path: node for path, _, node in EMPTY.differences(self) if node}.items()

    def row_differences(self, other: "Tree") -> Iterator[tuple[str, Row | None, Row | None]]:
        """Yield each path whose row differs. A folder comes before what is in it."""
        pending = [("", self, other)]
        while pending:
            prefix, old, new = pending.pop()
            if old is new or (old.digest and old.digest == new.digest):
                continue
            (before, inside_before), (after, inside_after) = old.level(), new.level()
            if before != after:
                for name in sorted({name for name, _ in before.items() ^ after.items()}):
                    yield prefix + name, before.get(name), after.get(name)
            for name in inside_before | inside_after:
                if (first := inside_before.get(name, EMPTY)) is not (second := inside_after.get(name, EMPTY)):
                    pending.append((f"{prefix}{name}/", first, second))

    def differences(self, other: "Tree") -> Iterator[Difference]:
        """Like `row_differences`, but ignoring differences in time alone."""
        for path, before, after in self.row_differences(other):
            if not (before and after and before[:4] == after[:4]):
                yield path, before and Node(*before[:4]), after and Node(*after[:4])

    def updated(self, edits: Mapping[str, Node | None]) -> "Tree":
        """Return a tree with these changes. None removes a path with all that is in it. Missing folders are added."""
        editor = Editor(self)
        for path in sorted(edits):
            editor.set(path, edits[path])
        return editor.finish()


EMPTY = Tree()


class Editor:
    """Makes a changed copy of a tree."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        """The tree with the edits so far. The next edit may change it in place."""
        self._copies: dict[int, Tree] = {}
        """The folders that have been copied, each after the one that holds it."""

    def _own(self, tree: Tree) -> Tree:
        if id(tree) not in self._copies:
            rows, children = tree.level()
            tree = Tree(dict(rows), dict(children))
            self._copies[id(tree)] = tree
        return tree

    def set(self, path: str, node: Node | None) -> None:
        if node is None and path not in self.tree:
            return
        *folders, name = path.split("/")
        tree = self.tree = self._own(self.tree)
        for folder in folders:
            rows, children = tree.level()
            if folder not in children:
                rows[folder] = (*FOLDER, 0)
            tree = children[folder] = self._own(children.get(folder, EMPTY))
        rows, children = tree.level()
        if node and node.kind == "dir":
            children.setdefault(name, EMPTY)
        else:
            children.pop(name, None)
        if node:
            rows[name] = (*node, 0)
        else:
            del rows[name]

    def finish(self) -> Tree:
        for tree in reversed(self._copies.values()):
            rows, children = tree.level()
            tree._count = len(rows) + sum(child._count for child in children.values())
        self._copies.clear()
        return self.tree
