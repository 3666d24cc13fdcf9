"""A run's checkpoints: one JSON line each, with the differences from the previous checkpoint.

The state is a few named maps. A line has `set` (keys added or changed) and `gone` (keys removed), by map name.
`trees` names the stored tree of the files that were copied in. `baseline` and `current` have only the differences
from that tree, with null for a deleted path.
A node is a kind, a mode, a size, and a file's digest or a link's target.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from augments.core import journal
from augments.core.errors import StateError
from augments.core.text import counted, first_few
from augments.sandbox.workspace.applying.receipts import Receipts
from augments.sandbox.workspace.changes import Changes, changes_as_data, changes_from_data
from augments.sandbox.workspace.saved import SavedWorkspace
from augments.sandbox.workspace.store import Node, Store, digests_in
from augments.sandbox.workspace.tree import Difference, Tree

FORMAT = 2
NAME = "checkpoints.jsonl"
TORN = "the run's last checkpoint is damaged, so the previous one is used"
_ABSENT = object()


@dataclass
class _Line:
    """The edits of one checkpoint. `maps` stay as they are until it has been written."""

    maps: Mapping[str, Mapping[str, Any]]
    edits: defaultdict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))

    def set(self, name: str, key: str, value: Any) -> None:
        if _same(self.maps.get(name, {}).get(key, _ABSENT), value):
            self.edits[name].pop(key, None)
        else:
            self.edits[name][key] = value

    def remove(self, name: str, key: str) -> None:
        self.set(name, key, _ABSENT)

    def replace(self, name: str, values: Mapping[str, Any]) -> None:
        for key in (*sorted(self.maps.get(name, {}).keys() - values.keys()), *values):
            self.set(name, key, values.get(key, _ABSENT))

    def result(self, name: str) -> dict[str, Any]:
        return {
            key: value for key, value in {**self.maps.get(name, {}), **self.edits[name]}.items() if value is not _ABSENT
        }

    def record(self) -> dict[str, Any]:
        values = {name: {k: v for k, v in edits.items() if v is not _ABSENT} for name, edits in self.edits.items()}
        gone = {name: [k for k, v in edits.items() if v is _ABSENT] for name, edits in self.edits.items()}
        return {"set": {n: v for n, v in values.items() if v}, "gone": {n: keys for n, keys in gone.items() if keys}}


class Checkpoints:
    def __init__(self, folder: Path, size: int = 0) -> None:
        self.file, self.size = folder / NAME, 0
        self.torn = False
        """True if the log refers to a checkpoint that is incomplete or missing in the file."""
        self._maps: dict[str, dict[str, Any]] = {}
        self._store = Store()
        self._saved: SavedWorkspace | None = None
        self._referenced: set[str] | None = None
        """The digests that the checkpoints refer to, except the dropped ones."""
        self._unsynced: set[str] = set()
        self.advance(size)

    def advance(self, size: int) -> None:
        """Read further checkpoints, up to the file size given by a `Checkpoint` event."""
        if size <= self.size:
            return
        for end, record in journal.records(self.file, FORMAT, size, self.size):
            self.size = end
            self._apply(record)
        if not self.file.stat().st_size:
            raise StateError(f"{self.file} is empty, so the run's files cannot be recovered")
        self.torn = self.size != size

    def _apply(self, record: Mapping[str, Any]) -> None:
        self._maps["state"] = dict(self.state)  # copy it, since a caller may hold the old dict
        for name, values in record.get("set", {}).items():
            self._maps.setdefault(name, {}).update(values)
        for name, keys in record.get("gone", {}).items():
            for key in keys:
                self._maps.get(name, {}).pop(key, None)

    def repair(self, logged: int) -> None:
        """Prepare the file for appending. `logged` is the file's size according to the run's log.

        A torn line becomes a blank one of the same length, so that the sizes in the log stay valid.
        """
        if self.file.exists():
            os.truncate(self.file, self.size)
        if self.torn:
            journal.append(self.file, b"\n".rjust(logged - self.size), durable=True)

    def add(
        self, state: Mapping[str, Any] | None, changes: Changes | None, saved: SavedWorkspace | None, budget: int
    ) -> None:
        """Store what changed since the last checkpoint. On return it is on disk, with the files that it refers to.

        `budget` is the most bytes to keep of outputs that the workspace no longer has.
        """
        line = _Line(self._maps)
        if state is not None:
            line.replace("state", state)
        if changes is not None:
            line.replace("changes", changes_as_data(changes))
        if self._maps.get("outputs"):  # an unmodified output can become part of the diff
            for digest in digests_in(_encoded(line.record()["set"].get("changes", {}), 2).encode()):
                line.remove("outputs", digest)
        dropped = self._add_workspace(line, saved, budget) if saved else []
        self._write(line)
        self._saved = saved or self._saved
        for digest in dropped:
            self._store.release(digest)

    def _write(self, line: _Line) -> None:
        if not any((record := line.record()).values()):
            return
        data, named = _encoded({"format": FORMAT, **record}).encode(), self._referenced_so_far()
        self._store.sync(self._unsynced | (new := digests_in(data) - named))
        self.size, self.torn = journal.append(self.file, data + b"\n", durable=True), False
        self._apply(record)
        self._unsynced.clear()
        named.update(new)
        named.difference_update(record["set"].get("dropped", ()))

    def _referenced_so_far(self) -> set[str]:
        if self._referenced is None:
            self._referenced = digests_in(self.file.read_bytes() if self.size else b"").difference(self.dropped)
        return self._referenced

    def _add_workspace(self, line: _Line, saved: SavedWorkspace, budget: int) -> list[str]:
        """Add the workspace's differences to `line`. Return the digests of the outputs that are dropped."""
        original, last = saved.original, self._saved
        self._unsynced.update(original.save(lambda data: self._store.put([data]).content))
        if last is None or last.facts is not saved.facts:
            line.replace("facts", saved.facts)
        if last is None or last.original.digest != original.digest:
            self._unsynced.update(saved.holders)
            line.set("trees", "original", ("dir", 0, len(original), original.digest))
            for name in ("baseline", "current", "lacks"):
                line.replace(name, {})
            last = replace(saved, baseline=original, current=original)
        found = {name: [*getattr(last, name).differences(getattr(saved, name))] for name in ("baseline", "current")}
        for name, differences in found.items():
            for path, _, node in differences:
                line.set(name, path, _ABSENT if node == original.get(path) else node)
        return self._budget_outputs(line, [*found["baseline"], *found["current"]], saved.is_output, budget)

    def _budget_outputs(
        self, line: _Line, found: list[Difference], is_output: Callable[[str], bool], budget: int
    ) -> list[str]:
        """Drop the oldest outputs that exceed `budget`, and return their digests.

        The `outputs` map has the size of each object that only ignored files have used, oldest first.
        """
        files = [(node, is_output(path)) for path, _, node in found if node and node.kind == "file"]
        for node, ignored in sorted(files, key=lambda file: not file[1]):
            line.remove("dropped", node.content)
            if not ignored or node.content not in self._referenced_so_far():
                line.set("outputs", node.content, node.size if ignored else _ABSENT)
        if not any(before and before.kind == "file" and is_output(path) for path, before, _ in found):
            return []
        newest = {node[3] for node in line.result("current").values() if node}
        older = {digest: size for digest, size in line.result("outputs").items() if digest not in newest}
        excess, dropped = sum(older.values()) - budget, []
        for digest, size in older.items():
            if excess > 0:
                excess -= size
                dropped.append(_drop(line, digest, size))
        return dropped

    def forget_missing_outputs(self, share: bool) -> None:
        """Add a checkpoint without the outputs that are no longer stored. With `share`, keep the rest permanently."""
        line, outputs = _Line(self._maps), self._maps.get("outputs", {})
        self._store.share(outputs if share else ())
        missing = {_drop(line, d, size) for d, size in outputs.items() if not any(self._store.places(d))}
        for path, node in self._maps.get("current", {}).items():
            if node and node[0] == "file" and node[3] in missing:
                line.set("current", path, None)
                line.set("lacks", path, node[2])
        self._write(line)

    @property
    def state(self) -> Mapping[str, Any]:
        return self._maps.get("state", {})

    @property
    def brought_in(self) -> object:
        """A value that changes whenever a sync copies anything in. None until a workspace has been stored."""
        if facts := self._maps.get("facts"):
            return self._maps.get("trees", {}).get("original"), facts["ignored"], facts.get("synced") or {}
        return None

    @property
    def dropped(self) -> Iterable[str]:
        """The digests that earlier lines name, and that the run no longer keeps."""
        return self._maps.get("dropped", {}).keys()

    @property
    def lacks(self) -> str | None:
        """A message that lists this checkpoint's outputs that have since been dropped, or None."""
        if not (paths := sorted(self._maps.get("lacks", {}))):
            return None
        names = first_few(paths, 10)
        reason = "older versions of ignored files are kept only up to sandbox.limits.old_outputs"
        return f"the workspace lacks {counted(len(paths), 'ignored file')} that it had at this turn: {names}; {reason}"

    @property
    def receipts(self) -> Receipts:
        return Receipts(self.file.parent, self.size, self.torn)

    def changes(self) -> Changes:
        changes = changes_from_data(self._maps.get("changes", {}), self.receipts)
        return replace(changes, skipped={".": TORN, **changes.skipped}) if self.torn else changes

    def workspace(self) -> SavedWorkspace | None:
        if "facts" not in self._maps:
            return None

        def edits(name: str) -> dict[str, Node | None]:
            return {path: node and Node(*node) for path, node in self._maps.get(name, {}).items()}

        stored = self._maps.get("trees", {}).get("original")
        original = Tree.stored(stored[3], stored[2], self._store) if stored else Tree().updated(edits("original"))
        baseline, current = (original.updated(edits(name)) for name in ("baseline", "current"))
        return SavedWorkspace(dict(self._maps["facts"]), original, baseline, current)


def _drop(line: _Line, digest: str, size: int) -> str:
    line.remove("outputs", digest)
    line.set("dropped", digest, size)
    return digest


def _encoded(value: Any, depth: int = 0) -> str:
    """Encode as JSON, in slices. One `json.dumps` call on a large tree would block every other thread."""
    if depth < 2 and isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_encoded(item, depth + 1)}" for key, item in value.items()) + "}"
    if not isinstance(value, dict):
        return json.dumps(value)
    items = iter(value.items())
    slices = iter(lambda: dict(islice(items, 1000)), {})
    return "{" + ",".join(json.dumps(some, separators=(",", ":"))[1:-1] for some in slices) + "}"


def _same(before: Any, now: Any) -> bool:
    """Compare two values. Lists equal tuples, because values read back from JSON have lists."""
    return bool(
        before == now or (before is not _ABSENT and now is not _ABSENT and json.dumps(before) == json.dumps(now))
    )
