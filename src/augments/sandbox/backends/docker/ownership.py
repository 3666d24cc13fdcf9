"""Make a container's user the temporary owner of a writable mount, when the host process runs as root.

Other users run the container as themselves. If root did that, commands would lose their unprivileged user. So the
folder changes owner while sessions use it. A record holds the original owner, and each session holds a shared lock on
that record. The last session to end, or the sweep after a crash, restores the owner.
"""

import fcntl
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from augments.core.errors import SandboxUnavailableError
from augments.core.state_dir import check_format, state_folder, write_whole


def _entries(top: Path) -> Iterator[tuple[str, int | None, os.stat_result]]:
    """Walk a tree without following links, even those that a running container creates during the walk."""
    yield str(top), None, top.lstat()
    with suppress(RecursionError):
        for _, folders, files, descriptor in os.fwalk(top) if top.is_dir() else ():
            for name in (*folders, *files):
                with suppress(FileNotFoundError):
                    yield name, descriptor, os.stat(name, dir_fd=descriptor, follow_symlinks=False)


def change_owner(source: Path, user: int, group: int, until: ExitStack) -> None:
    folder = state_folder("loans")
    record = folder / f"{hashlib.sha256(os.fsencode(source)).hexdigest()}.json"
    with FileLock(folder / "lock"):
        if new := not record.exists():
            owners = {"path": str(source), "from": [source.stat().st_uid, source.stat().st_gid], "to": [user, group]}
            write_whole(record, json.dumps({"format": 1, **owners}).encode())
        for other in folder.glob("*.json"):
            owners = json.loads(other.read_bytes())
            overlaps = source.is_relative_to(owners["path"]) or Path(owners["path"]).is_relative_to(source)
            if overlaps and (other != record or owners["to"] != [user, group]):
                if new:
                    record.unlink()
                raise SandboxUnavailableError(f"{source} overlaps {owners['path']}, which another sandbox has mounted")
        held = until.enter_context(record.open("rb"))
        fcntl.flock(held, fcntl.LOCK_SH)
        original_uid = json.load(held)["from"][0]
        for name, descriptor, found in _entries(source):
            # chown would clear a set-id bit, and would also affect a file's other hard links.
            special = stat.S_ISREG(found.st_mode) and (found.st_mode & 0o6000 or found.st_nlink > 1)
            if found.st_uid == original_uid and not special:
                with suppress(FileNotFoundError):
                    os.chown(name, user, -1, dir_fd=descriptor, follow_symlinks=False)


def restore_owners() -> None:
    """Restore the original owner of each folder that no session uses any more."""
    folder = state_folder("loans")
    with FileLock(folder / "lock"):
        for record in folder.glob("*.json"):
            with record.open("rb") as file, suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                owners = json.load(file)
                check_format(owners["format"], 1, record)
                (user, group), (container_uid, container_gid) = owners["from"], owners["to"]
                with suppress(FileNotFoundError):
                    for name, descriptor, found in _entries(Path(owners["path"])):
                        if found.st_uid == container_uid:
                            to = group if found.st_gid == container_gid else -1
                            os.chown(name, user, to, dir_fd=descriptor, follow_symlinks=False)
                record.unlink()
