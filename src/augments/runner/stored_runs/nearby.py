"""The stored runs that have to do with the current folder."""

from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from augments.core.errors import StateError
from augments.runner.storage.log import RunLog, current_folder, project_folders
from augments.sandbox.workspace.applying.receipts import NAME


def newer_here(log: RunLog) -> list[RunLog]:
    """Return the runs written after `log`, newest first, that started in this checkout or are too damaged to tell."""
    folders = project_folders()
    newer = (other for other in takewhile(lambda other: other != log, RunLog.all()) if other.file.exists())

    def is_here(other: RunLog) -> bool:
        return other.began_in(folders) or Path(other.start["folder"]).is_relative_to(folders[0])

    return [other for other in newer if (is_here(other) if other.start.get("folder") else not other.is_live())]


def last_applied_here() -> RunLog:
    """Return the run most recently applied or undone here.

    Only runs that wrote to the current folder or a parent, or that were started in it, count.
    """
    here, folders, written = Path(current_folder()), project_folders(), {}
    for log in RunLog.all():
        with suppress(OSError):
            written[log] = (log.folder / NAME).stat().st_mtime
    found, when = None, 0.0
    for log in sorted(written, key=written.__getitem__, reverse=True):
        if written[log] + 1 < when:  # a receipt is written after its apply, but file times are coarse
            break
        began_here = log.began_in(folders)
        try:
            last = log.receipt().last
        except StateError:
            if began_here:
                raise
            continue
        if last and last.time > when and (began_here or any(map(here.is_relative_to, last.folders))):
            found, when = log, last.time
    if found is None:
        raise StateError("there is nothing to undo: no run has been applied to this folder")
    return found
