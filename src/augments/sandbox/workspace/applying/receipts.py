"""What has been applied, and where. It is the merge base of the next apply, and what undo takes back."""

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
from augments.core.home import check_format, write_whole
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.applying.entries import Entry
from augments.sandbox.workspace.applying.writes import Step, Writes
from augments.sandbox.workspace.store import Node

FORMAT = 2
NAME = "applied.json"
_GET_GENERATION = 0x80087601  # FS_IOC_GETVERSION


class Record(NamedTuple):
    """The version of one workspace file that a host path was last given. The user's own edits are not in it."""

    name: str
    folder: str
    original: Node | None
    applied: Node | None
    by_name: bool = False
    """Git ignores it, so it is not among the changes, and came out only because the user named it."""


@dataclass(frozen=True)
class Last:
    """The last apply or undo that changed anything."""

    id: str
    """An undo has the id of the apply that it takes back or brings back."""
    time: float
    undone: bool
    folders: list[str]
    writes: Writes
    earlier: dict[str, Record | None]
    """The records that it replaced."""


@dataclass
class Receipt:
    files: dict[str, Record] = field(default_factory=dict)
    """By host path."""
    folders: dict[str, list[int]] = field(default_factory=dict)
    """The `identity` of each folder that was applied to."""
    last: Last | None = None
    branched: dict[str, Node | None] = field(default_factory=dict)
    """By workspace path, what `apply --branch` has put in a branch."""
    branches: list[str] = field(default_factory=list)
    checkpoint: int = 0
    """The size of the run's checkpoints when it was last applied."""
    inherited: tuple[str, str] | None = None
    """In a fork that has not been applied: the run that these records were copied from, and the id of its `last`."""

    def note(self, records: Mapping[str, Record | None]) -> dict[str, Record | None]:
        """Give the records that these replace."""
        earlier = {path: self.files.get(path) for path, record in records.items() if self.files.get(path) != record}
        self.files = {path: record for path, record in {**self.files, **records}.items() if record}
        self.inherited = None
        return earlier

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **vars(self)}, default=vars).encode()


def identity(folder: str) -> list[int]:
    """It differs for a folder that was removed and made again, though the new one often gets the same inode."""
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
    checkpoint: int = 0
    """The size of the checkpoints that the changes were read from."""
    torn: bool = False
    """Whether a later checkpoint was lost."""
    held: bytes | None = None

    @property
    def file(self) -> Path | None:
        return self.run and self.run / NAME

    def load(self, destination: Callable[[], Destination]) -> Receipt:
        """Format 1 has no host paths, so only for that is `destination` called."""
        try:
            data = self.file.read_bytes() if self.file else self.held
            receipt = self._decode(json.loads(data), destination) if data is not None else Receipt()
        except FileNotFoundError:
            return Receipt()
        except OSError as error:
            raise StateError(f"cannot read the receipt {self.file}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise StateError(f"{self.file} is damaged; delete it") from error
        if receipt.inherited and self.run:  # the apply that it knows of may have been undone since
            with suppress(StateError):
                parent = Receipts(self.run.with_name(receipt.inherited[0])).load(destination)
                if parent.last and parent.last.id == receipt.inherited[1]:
                    receipt.files = parent.files
        return receipt

    def _decode(self, data: Any, destination: Callable[[], Destination]) -> Receipt:
        if data["format"] == 1 and self.file:
            return _from_format_1(data["files"], destination(), self.file.stat().st_mtime)
        check_format(data.pop("format"), FORMAT, self.file)
        if last := data["last"]:
            last = Last(**last | {"writes": Writes.from_data(last["writes"]), "earlier": _records(last["earlier"])})
        branched = {name: _node(node) for name, node in data["branched"].items()}
        return Receipt(**data | {"files": _records(data["files"]), "last": last, "branched": branched})

    def copy_to(self, fork: Path, destination: Callable[[], Destination]) -> None:
        """A fork has the same merge bases. The undo stays with the run that was applied."""
        if self.file and self.run and self.file.exists():
            receipt = self.load(destination)
            inherited = (self.run.name, receipt.last.id) if receipt.last else receipt.inherited
            write_whole(fork / NAME, replace(receipt, last=None, inherited=inherited).encode(), durable=True)


def _node(data: Any) -> Node | None:
    return Node(*data) if data else None


def _records(data: Mapping[str, Any]) -> dict[str, Record | None]:
    return {path: r and Record(r[0], r[1], _node(r[2]), _node(r[3]), r[4]) for path, r in data.items()}


def _from_format_1(files: Mapping[str, Any], destination: Destination, time: float) -> Receipt:
    """It has each path's two states. All that it has applied counts as one apply, which can be undone."""
    receipt, writes = Receipt(), Writes()
    for name, states in files.items():
        before, after = map(_node, states)
        if target := destination.target(name, before, after, None):
            receipt.files[target.full] = Record(name, target.folder, before, after)
            old, new = (node and Entry(node) for node in (before, after))
            writes.steps.append(Step(name, target.folder, target.full, old, new))
    if writes:
        folders = sorted({step.folder for step in writes.steps})
        receipt.last = Last("", time, False, folders, writes, dict.fromkeys(receipt.files))
    return receipt
