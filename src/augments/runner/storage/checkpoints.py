"""A run's checkpoints: a line for each, with what differs from the one before.

What is kept is a few maps. A line has `set` and `gone`, each by the map's name. `original` has a node for each
path that was brought in; `baseline` and `current` have only what differs from that, with null for what is not there.
A node is a kind, a mode, a size, and a file's digest or a link's target.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from augments.core import journal
from augments.core.errors import StateError
from augments.sandbox.workspace.applying.receipts import Receipts
from augments.sandbox.workspace.changes import Changes, changes_as_data, changes_from_data
from augments.sandbox.workspace.saved import SavedWorkspace
from augments.sandbox.workspace.store import Node, Store, Tree, digests_in

FORMAT = 1
NAME = "checkpoints.jsonl"
TORN = "the run's last checkpoint is damaged, so it stands at the one before"
_ABSENT = object()


def _difference(tree: Tree, original: Tree) -> dict[str, Node | None]:
    differing = {} if tree is original else {path: node for path, node in tree.items() if original.get(path) != node}
    return {path: None for path in original if path not in tree} | differing


class Checkpoints:
    def __init__(self, folder: Path, size: int = 0) -> None:
        self.file, self.size = folder / NAME, 0
        self.torn = False
        """Whether the log names a later checkpoint than the file has whole."""
        self._maps: dict[str, Mapping[str, Any]] = {}
        self.advance(size)

    def advance(self, size: int) -> None:
        """Read on, as far as a `Checkpoint` event says."""
        if size <= self.size:
            return
        maps = {name: dict(held) for name, held in self._maps.items()}
        for end, record in journal.records(self.file, FORMAT, size, self.size):
            self.size = end
            for name, values in record.get("set", {}).items():
                maps.setdefault(name, {}).update(values)
            for name, keys in record.get("gone", {}).items():
                for key in keys:
                    maps.get(name, {}).pop(key, None)
        if not self.file.stat().st_size:
            raise StateError(f"{self.file} is empty, so the run's files cannot be had")
        self._maps, self.torn = dict(maps), self.size != size

    def repair(self, logged: int) -> None:
        """Get ready to add to a file of which the log names so many bytes.

        A torn line becomes a blank one of the same length, so that the sizes in the log keep their meaning.
        """
        if self.file.exists():
            os.truncate(self.file, self.size)
        if self.torn:
            journal.append(self.file, b"\n".rjust(logged - self.size), durable=True)

    def add(self, state: Mapping[str, Any] | None, changes: Changes | None, saved: SavedWorkspace | None) -> None:
        """Store what changed since the last checkpoint. On return it is on disk, with the files that it refers to."""
        maps: dict[str, Mapping[str, Any]] = {} if state is None else {"state": state}
        if changes is not None:
            maps["changes"] = changes_as_data(changes)
        if saved:
            maps |= {"facts": saved.facts, "original": saved.original}
            maps |= {name: _difference(getattr(saved, name), saved.original) for name in ("baseline", "current")}
        record: dict[str, Any] = {"set": {}, "gone": {}}
        for name, now in maps.items():
            if (before := self._maps.get(name)) is now:
                continue
            if values := {k: v for k, v in now.items() if not _same((before or {}).get(k, _ABSENT), v)}:
                record["set"][name] = values
            if keys := sorted((before or {}).keys() - now.keys()):
                record["gone"][name] = keys
        if any(record.values()):
            line = _encoded({"format": FORMAT, **record}).encode()
            Store().sync(digests_in(line))
            self.size, self.torn = journal.append(self.file, line + b"\n", durable=True), False
        self._maps |= maps

    @property
    def state(self) -> Mapping[str, Any]:
        return self._maps.get("state", {})

    @property
    def receipts(self) -> Receipts:
        return Receipts(self.file.parent, self.size, self.torn)

    def changes(self) -> Changes:
        changes = changes_from_data(self._maps.get("changes", {}), self.receipts)
        return replace(changes, skipped={".": TORN, **changes.skipped}) if self.torn else changes

    def workspace(self) -> SavedWorkspace | None:
        if "facts" not in self._maps:
            return None
        original = {path: Node(*node) for path, node in self._maps.get("original", {}).items()}

        def tree(name: str) -> Tree:
            differing = self._maps.get(name)
            return {p: Node(*node) for p, node in {**original, **differing}.items() if node} if differing else original

        return SavedWorkspace(dict(self._maps["facts"]), original, tree("baseline"), tree("current"))


def _encoded(value: Any, depth: int = 0) -> str:
    """JSON, with the maps in slices: one call for a large tree would hold up every other thread."""
    if depth < 2 and isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_encoded(item, depth + 1)}" for key, item in value.items()) + "}"
    if not isinstance(value, dict):
        return json.dumps(value)
    items = iter(value.items())
    slices = iter(lambda: dict(islice(items, 1000)), {})
    return "{" + ",".join(json.dumps(some, separators=(",", ":"))[1:-1] for some in slices) + "}"


def _same(before: Any, now: Any) -> bool:
    """What was read back has lists where what is live has tuples."""
    return bool(before == now or (before is not _ABSENT and json.dumps(before) == json.dumps(now)))
