"""Perform writes so that a crash never leaves them half done. The journal's suffix records the progress.

    .staging    Drafts may exist, and nothing of the user's has changed. To recover, remove the drafts.
    .writing    The drafts and the old contents are on disk, and files are being replaced. Finish it or roll it back.
    .reverting  The old contents are being put back.
    .done       Every file is in place and on disk. Only the receipt is left to put in place.

Each step is synced to disk before the suffix changes, and can be repeated.
"""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Self

from augments.core.durable import sync, write_new
from augments.core.errors import ApplyError, AugmentsError, StateError, WorkspaceError
from augments.core.locks import locked
from augments.core.state_dir import APPLYING, check_format, state_folder, state_root
from augments.sandbox.workspace.applying.entries import has_content, is_folder, remove, try_stat
from augments.sandbox.workspace.applying.plan import repeat, reverse
from augments.sandbox.workspace.applying.writes import Step, Writer, Writes, node_of
from augments.sandbox.workspace.store import Store, digests_in

FORMAT = 1
_NEW, _STAGING, _WRITING, _REVERTING, _DONE = ".new", ".staging", ".writing", ".reverting", ".done"
_WAIT = 120


class Journal:
    def __init__(self, file: Path, what: str, folders: list[str], writes: Writes, receipt: str | None) -> None:
        self.file, self.what, self.folders, self.receipt = file, what, folders, receipt
        self._writes, self._writer = writes, Writer(writes, f".augments-{file.stem}")

    @classmethod
    def load(cls, file: Path) -> Self:
        try:
            data = json.loads(file.read_bytes())
            check_format(data["format"], FORMAT, file)
            return cls(file, data["what"], data["folders"], Writes.from_data(data), data["receipt"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            advice = "it is the journal of an apply that did not finish; check your files, and then delete it"
            raise StateError(f"cannot read {file}: {advice}") from error

    @classmethod
    def new(cls, what: str, folders: Iterable[str], writes: Writes, receipt: Path | None) -> Self:
        file = state_folder(APPLYING) / f"{secrets.token_hex(6)}{_NEW}"
        return cls(file, what, sorted(set(folders)), writes, str(receipt) if receipt else None)

    def execute(self, receipt: bytes) -> list[str]:
        """Perform the writes, and return warnings. A failure is rolled back, or else its error says what changed."""
        try:
            self._stage(receipt)
            self._set_state(_WRITING)
            self._writer.swap(self._writes.steps)
            self._writer.sync_folders()
            self._set_state(_DONE)
            self._close()
        except BaseException as error:
            return self._after_failure(error)
        return self._writer.warnings

    def _stage(self, receipt: bytes) -> None:
        about = {"format": FORMAT, "what": self.what, "folders": self.folders, "receipt": self.receipt}
        data = json.dumps(about | vars(self._writes)).encode()
        Store().sync(digests_in(data) | digests_in(receipt))
        write_new(self.file, [data])
        sync([self.file])
        self._set_state(_STAGING)
        if self.receipt:  # written first, so that no file changes unless the change can be recorded
            try:
                write_new(self._receipt_draft, [receipt])
                sync([self._receipt_draft, os.path.dirname(self.receipt)])
            except OSError as error:
                raise ApplyError({self.receipt: f"the receipt cannot be written: {error.strerror}"}) from error
        self._writer.stage()

    @property
    def _receipt_draft(self) -> str:
        return f"{self.receipt}.{self.file.stem}.tmp"

    def _set_state(self, state: str) -> None:
        self.file = self.file.rename(self.file.with_suffix(state))
        sync([self.file.parent])

    def _close(self) -> None:
        """Clean up and delete the journal, from the state `.staging` or `.done`."""
        if self.receipt and try_stat(self._receipt_draft):
            if self.file.suffix == _DONE:
                os.rename(self._receipt_draft, self.receipt)
            remove(self._receipt_draft)
        if self.receipt and is_folder(folder := os.path.dirname(self.receipt)):
            sync([folder])
        if self.file.suffix != _DONE:
            self._writer.remove_drafts()
        self.file.unlink()
        sync([self.file.parent])

    def _after_failure(self, error: BaseException) -> list[str]:
        cause = _cause(error)
        try:
            # An interruption can fall between a rename and the assignment that follows it.
            found = next(self.file.parent.glob(f"{self.file.stem}.*"), None)
            self.file = found or self.file
            outcome = (
                self.end(may_finish=False) if found else "finished" if self.file.suffix == _DONE else "rolled back"
            )
        except (OSError, AugmentsError) as again:
            later = "the next augments command recovers it"
            if self.file.suffix == _DONE and isinstance(error, Exception):
                return [*self._writer.warnings, f"the files are written, but not the receipt ({cause}); {later}"]
            stuck = f"{self.what} failed ({cause}) and cannot be rolled back now ({_cause(again)}); {later}"
            raise WorkspaceError(stuck) from error
        if not isinstance(error, Exception):
            error.add_note(f"{self.what} was {outcome}")
        elif self.file.suffix == _DONE:
            return self._writer.warnings
        elif outcome != "rolled back":
            raise WorkspaceError(f"{self.what} failed ({cause}), and was {outcome}") from error
        elif isinstance(error, OSError):
            raise ApplyError({str(error.filename or self.file.parent): str(error.strerror)}) from error
        raise error

    def end(self, may_finish: bool = True) -> str:
        """Finish it or roll it back, from wherever it stopped. Return a text that says which."""
        kept: Iterable[str] = ()
        sync([self.file.parent])
        if self.file.suffix in (_WRITING, _REVERTING):
            self._writer.end_respelling()
            self._writer.remove_drafts("folder", "back")  # the other drafts tell which steps are still to be done
            if not (may_finish and self.file.suffix == _WRITING and self._finish()):
                kept = self._roll_back()
        self._close()
        outcome = "finished" if self.file.suffix == _DONE else "rolled back"
        return outcome + (f", except for {', '.join(kept)}, which you have changed since" if kept else "")

    def _finish(self) -> bool:
        """Try to finish. Return False if the user has changed a file that is still to be written, or reverted one."""
        writer, steps = self._writer, self._writes.steps
        pending = [step for step in steps if writer.is_pending(step)]
        waiting = {step.path for step in pending}
        if not (writer.has_all_folders() and all(map(writer.is_ready, pending))):
            return False
        if _may_be_missing([step for step in steps if step.path not in waiting], any(step.new for step in pending)):
            return False
        try:
            writer.swap(pending)
            writer.sync_folders()
            writer.remove_drafts()
        except (OSError, ApplyError):
            return False
        self._set_state(_DONE)
        return True

    def _roll_back(self) -> list[str]:
        """Return the files that are left unchanged, because the user's later edits conflict with the rollback."""
        self._set_state(_REVERTING)
        plan = reverse(self._writes, [s for s in self._writes.steps if not self._writer.is_pending(s)], "keep")
        back = Writer(plan.writes, f".augments-{self.file.stem}-back")
        back.stage()
        back.swap(plan.writes.steps)
        back.sync_folders()
        self._writer.sync_folders()  # an earlier try may have put files back, and not synced them
        self._set_state(_STAGING)
        return list(plan.conflicts)

    def touches(self, paths: Iterable[str]) -> bool:
        return any(os.path.commonpath([path, folder]) in (path, folder) for path in paths for folder in self.folders)


def _may_be_missing(steps: list[Step], drafts_left: bool) -> bool:
    """True if a step that has no draft may not be in its file: the user reverted it, or removed the drafts.

    If the file conflicts with the step, we cannot tell. The step then counts as done only if other drafts are left.
    """
    doubtful = [step for step in steps if step.new and not has_content(step.path, step.new.node)]
    if any(has_content(step.path, node_of(step.old)) for step in doubtful):
        return True
    try:
        plan = repeat(doubtful)
    except ApplyError:
        return True
    return bool(plan.writes or (plan.conflicts and not drafts_left))


def _cause(error: BaseException) -> str:
    if isinstance(error, ApplyError):
        return "; ".join(f"{path}: {why}" for path, why in error.problems.items())
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    return str(error) or "interrupted"


def exclusive(wait: float = _WAIT) -> AbstractContextManager[None]:
    """Lock out other applies. While this is held, any other journal belongs to a process that has exited."""
    busy = f"another apply has been running for over {wait:g} s; try again when it has ended"
    return locked(state_folder(".") / f"{APPLYING}.lock", wait, busy)


def journal_files() -> list[Path]:
    files = (state_root() / APPLYING).glob("*.*")
    return sorted(file for file in files if file.suffix in (_NEW, _STAGING, _WRITING, _REVERTING, _DONE))


def recover_locked(paths: Iterable[str] | None, receipt: Path | None = None) -> Iterator[str]:
    """Recover crashed applies that affect these host paths or this receipt, and yield each outcome. Hold `exclusive`.

    A failed recovery raises. If `paths` is None, all journals are recovered, and failures are yielded as text.
    """
    for file in journal_files():
        if file.suffix == _NEW:
            with suppress(OSError):
                file.unlink()
            continue
        try:
            journal = Journal.load(file)
            if paths is None or journal.touches(paths) or (receipt and journal.receipt == str(receipt)):
                yield from _recover(journal)
        except AugmentsError as error:
            if paths is not None:
                raise
            yield str(error)


def _recover(journal: Journal) -> Iterator[str]:
    about = f"{journal.what} in {', '.join(journal.folders)} was interrupted"
    try:
        if journal.file.suffix == _DONE or any(map(is_folder, journal.folders)):
            yield f"{about}; it has now been {journal.end()}"
        else:  # it may have been moved, or be on a disk that is not plugged in
            yield f"{about}, and that folder is not there now; put it back, or delete {journal.file}"
    except (OSError, AugmentsError) as error:
        advice = f"fix that and try again, or delete {journal.file} to leave the files as they are"
        raise WorkspaceError(f"{about}, and cannot be recovered: {_cause(error)}; {advice}") from error


def recover(paths: Iterable[str]) -> list[str]:
    """Call `recover_locked` before reading these host paths. It waits for an apply that is writing there."""
    paths = list(paths)
    for file in journal_files():
        with suppress(StateError):  # it has just been renamed, or is damaged
            if not Journal.load(file).touches(paths):
                continue
        with exclusive():
            return list(recover_locked(paths))
    return []


def finished_undo(outcomes: Iterable[str], run_id: str) -> bool:
    """Whether recovery has just finished this run's undo. If so, repeating the command must not reverse that undo."""
    return any(text.startswith(f"the undo of run {run_id} ") and text.endswith(" finished") for text in outcomes)


def recover_all() -> list[str]:
    """`recover_locked` for every folder, unless an apply is running."""
    with suppress(StateError), exclusive(wait=0):
        return list(recover_locked(None))
    return []
