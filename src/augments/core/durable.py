"""Get files and folders onto the disk, so that they survive a power cut."""

import errno
import fcntl
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_THREADS = 16
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP)


def sync(paths: Iterable[str | Path]) -> None:
    """Wait until these are on disk. A file's name is part of its folder, so a new file needs both.

    A long list is synced in parallel, which lets the file system commit them together.
    """
    names = list(dict.fromkeys(map(str, paths)))
    if len(names) > _THREADS:
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(_sync_each, (names[start:-1:_THREADS] for start in range(_THREADS))))
    else:
        _sync_each(names[:-1])
    _sync_each(names[-1:], last=True)


def _sync_each(names: list[str], last: bool = False) -> None:
    for name in names:
        try:
            descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
        except PermissionError:  # its owner may not read it, so there is no way to sync it alone
            os.sync()
            continue
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin" and last:  # there fsync leaves the data in the drive's cache
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                error.filename = name
                raise
        finally:
            os.close(descriptor)


def make_folders(path: Path, mode: int = 0o777) -> None:
    """Like `mkdir -p`, but each new folder is synced to disk."""
    if not path.is_dir():
        make_folders(path.parent)
        path.mkdir(mode, exist_ok=True)
        sync([path.parent])


def write_all(descriptor: int, pieces: Iterable[bytes]) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def write_new(path: str | Path, pieces: Iterable[bytes], mode: int = 0o600) -> None:
    """Write a file that must not exist yet. It is not synced."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(descriptor, pieces)
    finally:
        os.close(descriptor)
