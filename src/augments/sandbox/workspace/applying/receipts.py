"""What has been applied, and where. It is the merge base of the next apply, and what undo reverses."""

import fcntl
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from augments.core.errors import StateError
from augments.core.state_dir import check_format, write_whole
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.applying.writes import Writes
from augments.sandbox.workspace.store import Node

FORMAT = 2
NAME = "applied.json"
_GET_GENERATION = 0x80087601  # FS_IOC_GETVERSION


class Record(NamedTuple):
    """The version of a workspace file that was last applied to a host path, without the user's own edits."""

    name: str
    folder: str
    original: Node | None
    applied: Node | None
    stays: bool = False
    """Keep the file when the changes no longer have it: git ignores it, or the user had the same file already."""
    version: int = 0
    """The `Receipts.version` of the changes that it came from."""
    apply_id: str = ""


@dataclass(frozen=True)
class LastOperation:
    """The last apply or undo that changed anything."""

    id: str
    """An undo has the id of the apply that it reverses or restores."""
    time: float
    undone: bool
    folders: list[str]
    writes: Writes
    earlier: dict[str, Record | None]
    """The records that it replaced."""
    rest: "LastOperation | None" = None
    """The part of the apply that this undo left, because of conflicts."""


@dataclass
class Receipt:
    files: dict[str, Record] = field(default_factory=dict)
    """By host path."""
    folders: dict[str, list[int]] = field(default_factory=dict)
    """The `identity` of each folder that was applied to."""
    last: LastOperation | None = None
    branched: dict[str, Node | None] = field(default_factory=dict)
    """By workspace path, what `apply --branch` has put in a branch."""
    branches: list[str] = field(default_factory=list)
    copied_from: str | None = None
    """In a fork: the run whose records it started with."""

    def note(self, records: Mapping[str, Record | None]) -> dict[str, Record | None]:
        """Store the records, and return those that they replace."""
        earlier = {path: self.files.get(path) for path, record in records.items() if self.files.get(path) != record}
        self.files = {path: record for path, record in {**self.files, **records}.items() if record}
        return earlier

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **vars(self)}, default=vars).encode()


def identity(folder: str) -> list[int]:
    """Return an id that changes when the folder is removed and created again, even if the inode is reused."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        found = os.fstat(descriptor)
        if sys.platform == "darwin":
            return [found.st_ino, int(found.st_birthtime * 10**6)]
        with suppress(OSError):
            return [found.st_ino, int.from_bytes(fcntl.ioctl(descriptor, _GET_GENERATION, bytes(8)), sys.byteorder)]
        return [found.st_ino]
    finally:
        os.close(descriptor)


@dataclass
class Receipts:
    """Where a receipt is kept: in a run's folder or, for changes that belong to no run, in memory."""

    run: Path | None = None
    version: int = 0
    """Increases with later changes of one run or session. For a run it is the size of its checkpoints."""
    torn: bool = False
    """Whether a later checkpoint was lost."""
    held: bytearray = field(default_factory=bytearray)

    @property
    def file(self) -> Path | None:
        return self.run and self.run / NAME

    def load(self, destination: Callable[[], Destination]) -> Receipt:
        """`destination` is called only for format 1, which has no host paths."""
        try:
            data = self.file.read_bytes() if self.file else self.held
            return self._decode(json.loads(data), destination) if data or self.file else Receipt()
        except FileNotFoundError:
            return Receipt()
        except OSError as error:
            raise StateError(f"cannot read the receipt {self.file}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise StateError(f"{self.file} is damaged; delete it") from error

    def _decode(self, data: Any, destination: Callable[[], Destination]) -> Receipt:
        if data["format"] == 1:
            return _from_format_1(data["files"], destination())
        check_format(data.pop("format"), FORMAT, self.file)
        branched = {name: _node(node) for name, node in data["branched"].items()}
        return Receipt(**data | {"files": _records(data["files"]), "last": _last(data["last"]), "branched": branched})

    def _save(self, receipt: Receipt) -> None:
        assert self.file
        write_whole(self.file, receipt.encode(), durable=True)

    def copy_to(self, fork: Path, destination: Callable[[], Destination]) -> None:
        """A fork has the same merge bases. The undo stays with the run that was applied."""
        if self.file and self.run and self.file.exists():
            receipt = self.load(destination)
            files = {path: record._replace(version=0) for path, record in receipt.files.items()}
            applied_by = self.run.name if receipt.last else receipt.copied_from
            Receipts(fork)._save(replace(receipt, files=files, last=None, copied_from=applied_by))

    def forget_newer(self) -> None:
        """Drop a lost checkpoint's records when a run resumes from before it, so that no apply reverts that work."""
        with suppress(StateError):
            receipt = self.load(Destination)
            if receipt.note({path: None for path, record in receipt.files.items() if record.version > self.version}):
                self._save(receipt)

    def update_copies(self, old: Mapping[str, Record | None], new: Mapping[str, Record | None]) -> None:
        """A run and its forks hold copies of the same records. Replace `old` with `new` in the other runs."""
        ids = {path: record.apply_id for path, record in old.items() if record and record.apply_id}

        def updates(records: Mapping[str, Record | None]) -> dict[str, Record | None]:
            paths = (path for path, record in records.items() if record and record.apply_id == ids.get(path))
            return {path: (record := new.get(path)) and record._replace(version=0) for path in paths}

        for file in self.run.parent.glob(f"*/{NAME}") if self.run and ids else ():
            with suppress(StateError, OSError):  # a run that is damaged, or being removed, must not stop this one
                if file != self.file and any(map(file.read_text().__contains__, set(ids.values()))):
                    receipt = (other := Receipts(file.parent)).load(Destination)
                    receipt.note(updates(receipt.files))
                    if receipt.last:
                        receipt.last.earlier.update(updates(receipt.last.earlier))
                    other._save(receipt)


def _node(data: Any) -> Node | None:
    return Node(*data) if data else None


def _records(data: Mapping[str, Any]) -> dict[str, Record | None]:
    return {path: r and Record(r[0], r[1], _node(r[2]), _node(r[3]), *r[4:]) for path, r in data.items()}


def _last(data: Any) -> LastOperation | None:
    if not data:
        return None
    parts = {"writes": Writes.from_data(data["writes"]), "earlier": _records(data["earlier"])}
    return LastOperation(**data | parts | {"rest": _last(data["rest"])})


def _from_format_1(files: Mapping[str, Any], destination: Destination) -> Receipt:
    """Format 1 has each path's two states, but not which files the user already had. So it cannot be undone."""
    receipt = Receipt()
    for name, states in files.items():
        before, after = map(_node, states)
        if target := destination.target(name, before, after, None):
            receipt.files[target.full] = Record(name, target.folder, before, after)
    return receipt
