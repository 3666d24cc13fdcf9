"""Check that the stored files and runs are intact. A damaged file is marked, so that it is stored again."""

import os
from collections.abc import Iterator
from contextlib import suppress

from augments.core.errors import StateError
from augments.core.text import counted, first_few
from augments.runner.storage.checkpoints import TORN
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs.contents import Contents
from augments.sandbox.session.health import Check
from augments.sandbox.workspace.store import PACK, Store

_STORE_AGAIN = "to store it again, run on the same files, as in: augments exec --workspace PROJECT -- true"
_UNNEEDED = "nothing is lost; `augments gc` removes what no run has needed for a day"


def verify_store() -> list[Check]:
    contents, logs = Contents(), [log for log in RunLog.all() if log.file.exists()]
    store, digests = contents.store, [name for name in contents.sizes if not name.endswith(".tmp")]
    damaged: dict[str, str] = {}
    for name in (name for name in contents.files if not name.endswith(".tmp")):
        with suppress(FileNotFoundError):  # a run or gc has just freed it
            damaged |= {d: name for d in store.damaged_in(name) if d.endswith(PACK) or not store.is_whole(d)}
    for name in damaged.values():
        store.distrust(store.path(name))
    needed_by: dict[str, list[str]] = {}
    for log in logs:
        for digest in contents.of(log):
            if digest in damaged or not (digest in contents.sizes or any(store.places(digest))):
                needed_by.setdefault(digest, []).append(log.run_id)
    bad: dict[str, dict[str, None]] = {}
    for digest in sorted(damaged.keys() | needed_by.keys()):
        bad.setdefault(damaged.get(digest, digest), {}).update(dict.fromkeys(needed_by.get(digest, [])))
    files = [_bad_file(store, name, [*runs]) for name, runs in bad.items()]
    runs = [Check("run", False, problem) for log in logs for problem in _problems(log)]
    return [
        *(files or [Check("stored files", True, f"{counted(len(digests), 'file')}, each with the right digest")]),
        *(runs or [Check("runs", True, f"{counted(len(logs), 'run')}, each with a whole log and checkpoints")]),
    ]


def _bad_file(store: Store, name: str, runs: list[str]) -> Check:
    path = store.path(name)
    users = first_few(runs, 3) or "no run"
    message = f"{path} is {'damaged' if os.path.exists(path) else 'missing'}; it is needed by {users}"
    return Check("stored file", False, message, fix=_STORE_AGAIN if runs else _UNNEEDED)


def _problems(log: RunLog) -> Iterator[str]:
    try:
        for _ in log.events():
            pass
        if log.checkpoints().torn:
            yield f"{log.run_id}: {TORN}"
        log.receipt()
    except StateError as error:
        yield str(error)
