"""Lend a writable mount to a container's user, for a host that is root.

Root cannot run the container as itself, as other users do, without giving up the unprivileged user. So the
folder changes owner while sessions use it. A record says whose it was, and each session holds a shared lock
on that, so the last to end, or the sweep after a crash, gives it back.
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
    """No link is followed, though a running container may be swapping them in."""
    yield str(top), None, top.lstat()
    with suppress(RecursionError):
        for _, folders, files, descriptor in os.fwalk(top) if top.is_dir() else ():
            for name in (*folders, *files):
                with suppress(FileNotFoundError):
                    yield name, descriptor, os.stat(name, dir_fd=descriptor, follow_symlinks=False)


def lend(source: Path, user: int, group: int, until: ExitStack) -> None:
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
        lender = json.load(held)["from"][0]
        for name, descriptor, found in _entries(source):
            # A change of owner would clear a set-id bit, and would reach a file's other names.
            special = stat.S_ISREG(found.st_mode) and (found.st_mode & 0o6000 or found.st_nlink > 1)
            if found.st_uid == lender and not special:
                with suppress(FileNotFoundError):
                    os.chown(name, user, -1, dir_fd=descriptor, follow_symlinks=False)


def take_back() -> None:
    """End each loan that no session holds."""
    folder = state_folder("loans")
    with FileLock(folder / "lock"):
        for record in folder.glob("*.json"):
            with record.open("rb") as file, suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                owners = json.load(file)
                check_format(owners["format"], 1, record)
                (user, group), (borrower, its_group) = owners["from"], owners["to"]
                with suppress(FileNotFoundError):
                    for name, descriptor, found in _entries(Path(owners["path"])):
                        if found.st_uid == borrower:
                            to = group if found.st_gid == its_group else -1
                            os.chown(name, user, to, dir_fd=descriptor, follow_symlinks=False)
                record.unlink()
