"""Check that the stored files and runs are whole. Nothing is changed."""

import os
from collections.abc import Iterator

from augments.core.errors import StateError
from augments.core.text import counted
from augments.runner.storage.checkpoints import TORN
from augments.runner.storage.cleanup import named_files
from augments.runner.storage.log import RunLog
from augments.sandbox.session.health import Check
from augments.sandbox.workspace.store import Store

_STORE_AGAIN = "any run that has this content stores it again, such as: augments exec --workspace PROJECT -- true"


def verify_store() -> list[Check]:
    store, logs = Store(), [log for log in RunLog.all() if log.file.exists()]
    digests = [name for name, _ in store.objects() if not name.endswith(".tmp")]
    damaged = {digest for digest in digests if not store.is_whole(digest)}
    needed_by: dict[str, list[str]] = {}
    for log in logs:
        for digest in named_files(log):
            if digest in damaged or not os.path.exists(store.path(digest)):
                needed_by.setdefault(digest, []).append(log.run_id)
    files = [_bad_file(store, digest, needed_by.get(digest, [])) for digest in sorted(damaged | needed_by.keys())]
    runs = [Check("run", False, problem) for log in logs for problem in _problems(log)]
    return [
        *(files or [Check("stored files", True, f"{counted(len(digests), 'file')}, each with the right digest")]),
        *(runs or [Check("runs", True, f"{counted(len(logs), 'run')}, each with a whole log and checkpoints")]),
    ]


def _bad_file(store: Store, digest: str, runs: list[str]) -> Check:
    path = store.path(digest)
    users = ", ".join(runs[:3]) + f" and {len(runs) - 3:,} more" * (len(runs) > 3) if runs else "no run"
    message = f"{path} is {'damaged' if os.path.exists(path) else 'missing'}; it is needed by {users}"
    return Check("stored file", False, message, fix=_STORE_AGAIN)


def _problems(log: RunLog) -> Iterator[str]:
    try:
        for _ in log.events():
            pass
        if log.checkpoints().torn:
            yield f"{log.run_id}: {TORN}"
        log.receipt()
    except StateError as error:
        yield str(error)
