"""A session's folder on the host. Its owner holds a lock, so an unlocked folder was left by a crash."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO
from weakref import WeakSet

from filelock import FileLock, Timeout

from augments.core.errors import StateError
from augments.core.state_dir import state_folder

LIVE = "sessions"
"""Each open session claims a folder of this kind. Its time tells `gc` since when stored files may be in use."""


class Claim:
    """A locked folder. It calls `flock` directly: a `FileLock` takes 0.5 ms, and opening a sandbox needs two."""

    def __init__(self, kind: str, name: str | None = None) -> None:
        """Claim a new folder, or the named one if its owner is gone. Else raise `Timeout`."""
        self.name = name or secrets.token_hex(6)
        self.path = state_folder(kind) / self.name
        self._lock: BinaryIO | None = None
        try:
            self._acquire(fcntl.LOCK_NB if name else 0)  # a sweep may briefly hold a new folder's lock
            self.path.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            self.release()
            if isinstance(error, BlockingIOError):
                raise Timeout(f"{self.path}.lock") from None
            raise StateError(f"cannot make {self.path}: {error.strerror}") from error

    def _acquire(self, flags: int) -> None:
        while not (self._lock and os.fstat(self._lock.fileno()).st_nlink):  # its last holder may have removed it
            self.release()
            descriptor = os.open(f"{self.path}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            self._lock = open(descriptor, "rb", 0)  # noqa: SIM115
            _held.add(self)
            fcntl.flock(self._lock, fcntl.LOCK_EX | flags)

    def release(self) -> None:
        """Leave the folder for a later sweep."""
        if self._lock:
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # a child that is starting has a copy of the descriptor
            self._close()

    def _close(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def remove(self) -> None:
        try:
            with suppress(OSError):  # the next sweep tries again
                remove_tree(self.path)
                os.unlink(f"{self.path}.lock")
        finally:
            self.release()


_held: WeakSet[Claim] = WeakSet()
# A forked child must not make its parent's folders look alive after a crash.
os.register_at_fork(after_in_child=lambda: [*map(Claim._close, _held)])


@contextmanager
def locked(file: Path, wait: float, busy: str | StateError) -> Iterator[None]:
    """Hold a lock. If someone else holds it for over `wait` seconds, raise `busy`."""
    lock = FileLock(file, mode=0o600, thread_local=False)
    try:
        lock.acquire(timeout=wait, poll_interval=0.01)
    except Timeout:
        raise (StateError(busy) if isinstance(busy, str) else busy) from None
    except OSError as error:
        raise StateError(f"cannot lock {file}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def is_locked(path: str | Path) -> bool:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def abandoned(kind: str) -> Iterator[Claim]:
    """Yield each abandoned folder, locked until the next iteration."""
    folder = state_folder(kind)
    for name in sorted({name.removesuffix(".lock") for name in os.listdir(folder)}):
        if is_locked(f"{folder}/{name}.lock"):  # much faster than `Claim`, when hundreds are open
            continue
        try:
            claim = Claim(kind, name)
        except (Timeout, StateError):
            continue
        try:
            yield claim
        finally:
            claim.release()


def remove_tree(folder: Path) -> None:
    """Unlike `shutil.rmtree`, this copes with any depth and with folders that were made unwritable."""
    names, pending = count(), [top := str(folder)]
    while pending:
        with os.scandir(pending[-1]) as listing:
            entries, before = list(listing), len(pending)
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
                continue
            os.chmod(entry.path, 0o700)
            pending.append(entry.path)
            if len(entry.path) > len(top) + 100:  # move it up, or a path could get too long
                pending[-1] = f"{top}/{secrets.token_hex(4)}-{next(names)}"
                os.rename(entry.path, pending[-1])
        if len(pending) == before:
            os.rmdir(pending.pop())
