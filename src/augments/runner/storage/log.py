"""A run's folder on the host: its append-only log, and its lock."""

import json
import os
import re
import secrets
import shlex
import time
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic_core import to_jsonable_python

from augments.core import durable, journal
from augments.core.errors import ConfigError, RunBusyError, StateError, UnknownRunError
from augments.core.events import LOG_FORMAT, Event, text_of
from augments.core.locks import is_locked, locked
from augments.core.state_dir import state_folder
from augments.runner.storage import checkpoints
from augments.runner.storage.checkpoints import Checkpoints
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.applying.receipts import Receipt, Receipts
from augments.sandbox.workspace.changes import Changes

if TYPE_CHECKING:
    from augments.sandbox.workspace.applying.operations import Applied

T = TypeVar("T")


def jsonable(value: Any) -> Any:
    try:
        return to_jsonable_python(value, fallback=str, bytes_mode="base64")
    except (ValueError, TypeError):
        return ascii(value)


def current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return ""


@dataclass(frozen=True)
class RunLog:
    folder: Path

    @classmethod
    def create(cls) -> Self:
        folder = state_folder("runs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
        try:
            folder.mkdir(mode=0o700)
        except OSError as error:
            raise StateError(f"cannot make {folder}: {error.strerror}") from error
        return cls(folder)

    @classmethod
    def find(cls, name: str | None) -> Self:
        """Find a run by its id or a unique prefix. `last` means the most recently written run.

        With no name, return the latest run that had a task and was started in the current folder. If there is
        none, try each parent folder in the same checkout.
        """
        if not isinstance(name, str | None):
            raise ConfigError(f"a run is named by its id, such as result.run_id, and not by a {type(name).__name__}")
        runs = state_folder("runs")
        if name and name.replace("-", "").isalnum() and os.path.exists(cls(runs / name).file):
            return cls(runs / name)
        logs = [log for log in cls.all() if log.file.exists()]
        if name is None and logs:
            return cls._last_here(logs)
        matches = logs[:1] if name == "last" else [log for log in logs if name and log.run_id.startswith(name)]
        if not matches:
            hint = "; a path comes after the run, as in: last PATH" if name and re.search("[./]", name) else ""
            raise UnknownRunError(f"there is no run {'last' if name is None else name!r} in {runs}{hint}")
        if len(matches) > 1:
            examples = f"{matches[0].run_id} and {matches[1].run_id}"
            raise ConfigError(f"{len(matches)} runs start with {name!r}, such as {examples}")
        return matches[0]

    @classmethod
    def _last_here(cls, logs: list[Self]) -> Self:
        folders = project_folders()
        for folder in folders:
            if here := next((log for log in logs if log.start.get("input") and log.began_in([folder])), None):
                return here
        example = next((log for log in logs if log.began_in(folders)), logs[0])
        if not example.start:
            example.checkpoints()  # this run may belong to this folder, so raise its read error
        raise UnknownRunError(f"no agent has run from this folder; name a run, such as {example.run_id}")

    @classmethod
    def all(cls) -> list[Self]:
        """Return all runs, most recently written first. A run that is starting, or being removed, has no `file`."""
        logs = [cls(folder) for folder in state_folder("runs").iterdir() if folder.is_dir()]
        return sorted(logs, key=cls.last_written, reverse=True)

    def last_written(self) -> float:
        for path in (self.file, self.folder):
            with suppress(OSError):
                return path.stat().st_mtime
        return 0

    @cached_property
    def start(self) -> dict[str, Any]:
        """The fields of its first event, or none if that cannot be read."""
        with suppress(OSError, ValueError, TypeError), self.file.open("rb") as file:
            return dict(json.loads(file.readline()))
        return {}

    @property
    def task(self) -> str:
        """What the user asked for, or the command of an `exec`."""
        items = self.start.get("input")
        return text_of(items[-1]) if items else shlex.join(self.start.get("command", ()))

    def began_in(self, folders: Container[str]) -> bool:
        return self.start.get("folder") in folders

    @property
    def run_id(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / "log.jsonl"

    def append(self, *events: Event) -> None:
        lines = (json.dumps(event.model_dump(), separators=(",", ":"), default=jsonable) for event in events)
        journal.append(self.file, "".join(f"{line}\n" for line in lines).encode())

    def sync(self, first: bool = False) -> None:
        """Wait until the events so far are on disk. With `first`, also sync the run's folder and its parent."""
        try:
            durable.sync([self.file, self.folder, self.folder.parent] if first else [self.file])
        except OSError as error:
            raise StateError(f"cannot write {self.file}: {error.strerror}") from error

    def events(self) -> Iterator[Event]:
        return self._never_empty(journal.events(self.file))

    def _never_empty(self, records: Iterator[T]) -> Iterator[T]:
        if (first := next(records, None)) is None:
            raise StateError(f"{self.file} is empty or cut short, so what the run did is not known")
        yield first
        yield from records

    def repair(self) -> None:
        """Remove an incomplete last line left by a crash, so that the next event starts on a new line."""
        os.truncate(self.file, max((end for end, _ in journal.records(self.file, LOG_FORMAT)), default=0))

    def lock(self) -> AbstractContextManager[None]:
        """Lock the run while this process works on it. Waits briefly, because `is_live` takes the lock for a moment."""
        busy = RunBusyError(f"the run {self.run_id} is in use by another process or task")
        return locked(self.folder / "lock", 0.2, busy)

    def is_live(self) -> bool:
        return is_locked(self.folder / "lock")

    def checkpoints(self) -> Checkpoints:
        """Load the checkpoints up to the last one in the log. If the log names none, load all the complete ones."""
        records = (record for _, record in self._never_empty(journal.records(self.file, LOG_FORMAT)))
        size = max((int(record["size"]) for record in records if record.get("type") == "checkpoint"), default=0)
        if not size and (file := self.folder / checkpoints.NAME).exists():
            size = max((end for end, _ in journal.records(file, checkpoints.FORMAT)), default=0)
        return Checkpoints(self.folder, size)

    def changes(self) -> Changes:
        return self.checkpoints().changes()

    def undo(self, *, merge: bool = False, dry_run: bool = False) -> "Applied":
        """`Changes.undo`, which works even if the log or the checkpoints are damaged."""
        from augments.sandbox.workspace.applying.operations import undo

        return undo(Receipts(self.folder), self._destination, merge, dry_run)

    def receipt(self) -> Receipt:
        return Receipts(self.folder).load(self._destination)

    def copy_receipt(self, fork: "RunLog") -> None:
        Receipts(self.folder).copy_to(fork.folder, self._destination)

    def _destination(self) -> Destination:
        return self.changes()._destination


def project_folders() -> list[str]:
    """Return the current folder and, inside a git checkout, each parent folder up to the checkout's root."""
    if not (here := current_folder()):
        return [here]
    upwards = [here, *map(str, Path(here).parents)]
    top = next((index for index, folder in enumerate(upwards) if os.path.lexists(f"{folder}/.git")), 0)
    return upwards[: top + 1]
