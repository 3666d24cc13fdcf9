"""List, send and write whole trees. The host hashes and compares; this side keeps no state."""

from __future__ import annotations

import os
import stat
import time
from contextlib import ExitStack, suppress

from . import frames
from .calls import Call
from .files import create, kind_of, read_exactly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator


def _stamp(info: os.stat_result, now: int) -> str:
    """Return a string that changes whenever the file does. It includes ctime, which no program can set.

    It is empty if the file changed so recently that a second write could get the same ctime.
    """
    tick = 20_000_000 if info.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return "" if now - info.st_ctime_ns < tick else f"{info.st_ino}:{info.st_size}:{info.st_ctime_ns}"


def _unlock(path: str, needed: int, relock: ExitStack) -> None:
    """Temporarily restore the permissions that a command removed from its own file or folder."""
    info = os.lstat(path)
    if info.st_mode & needed != needed and not stat.S_ISLNK(info.st_mode):
        os.chmod(path, stat.S_IMODE(info.st_mode) | needed)
        relock.callback(_chmod_if_there, path, stat.S_IMODE(info.st_mode))


def _chmod_if_there(path: str, mode: int) -> None:
    with suppress(OSError):
        if not os.path.islink(path):
            os.chmod(path, mode)


def _unlock_parents(root: str, path: str, needed: int, relock: ExitStack, seen: set[str]) -> None:
    parent = path.rpartition("/")[0]
    if parent not in seen:
        seen.add(parent)
        if parent:
            _unlock_parents(root, parent, needed, relock, seen)
        with suppress(OSError):
            _unlock(os.path.join(root, parent), needed, relock)


def scan(call: Call, root: str, skip: list[str], built: int) -> None:
    """Send lists of `[path, kind, mode, size, stamp or link target]` for everything under `root`.

    Each list holds entries of one folder, so the host can reuse the parsed lists of unchanged folders. With `built`,
    the host sends the paths of the build outputs that were copied at that time. Their files are listed only once they
    change.
    """
    builds = set(frames.StreamReader(call.receive).records()) if built else set()
    with ExitStack() as relock:
        walk = _walk(root, set(skip), builds, built, relock)
        call.send_all(line for entries in walk for line in _in_lists(entries))


def _walk(root: str, skip: set[str], builds: set[str], built: int, relock: ExitStack) -> Iterator[list[Any]]:
    now = time.time_ns()
    pending = [("", 0)]
    while pending:
        folder, mode = pending.pop()
        try:
            if mode & 0o500 != 0o500:
                with suppress(PermissionError):
                    _unlock(f"{root}/{folder}", 0o500, relock)
            entries = _entries(root, folder, skip, now, builds, built)
        except OSError as error:
            entries = _unreadable(folder.rstrip("/"), error)
        pending += [(entry[0] + "/", entry[2]) for entry in entries if entry[1] == "dir"]
        yield entries


def _entries(root: str, folder: str, skip: set[str], now: int, builds: set[str], built: int) -> list[Any]:
    entries: list[Any] = []
    in_build = folder[:-1] in builds
    descriptor = os.open(f"{root}/{folder}", os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(descriptor):
            path = folder + name
            if path in skip:
                continue
            try:
                info = os.lstat(name, dir_fd=descriptor)
                kind = kind_of(info.st_mode)
                if in_build or path in builds:
                    if kind == "dir":
                        builds.add(path)
                    elif info.st_ctime_ns <= built:
                        continue
                detail = os.readlink(name, dir_fd=descriptor) if kind == "link" else _stamp(info, now)
                entries.append((path, kind, info.st_mode & 0o777, info.st_size, detail))
            except OSError as error:
                entries += _unreadable(path, error)
    finally:
        os.close(descriptor)
    return entries


def _unreadable(path: str, error: OSError) -> list[Any]:
    return [] if isinstance(error, FileNotFoundError) else [(path, "unreadable", 0, 0, error.strerror)]


def fetch(call: Call, root: str) -> None:
    """For each path in the host's data, send its bytes in runs of `[size]`, then `[0, stamp, error]`."""
    paths = list(frames.StreamReader(call.receive).records())
    seen: set[str] = set()
    with ExitStack() as relock:
        for path in paths:
            _unlock_parents(root, path, 0o500, relock, seen)
        call.send_all(piece for path in paths for piece in _contents(os.path.join(root, path)))


def _contents(path: str) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            with suppress(OSError):
                _unlock(path, 0o400, stack)
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            info = os.fstat(descriptor)
            stamp = _stamp(info, time.time_ns())
            for data in read_exactly(descriptor, info.st_size):
                yield frames.record([len(data), "", ""]) + data
        yield frames.record([0, stamp, ""])
    except OSError as error:
        yield frames.record([0, "", error.strerror])


def unpack(call: Call, root: str) -> None:
    """Apply each `[path, kind, mode, size, link target, time]`, then send lists of `[path, stamp]` for the files.

    A time is in nanoseconds: since the epoch, or relative to now if it is negative. 0 means the time of the write.
    """
    began = time.time_ns()
    data = frames.StreamReader(call.receive)
    written, folders = [], []
    seen: set[str] = set()
    with ExitStack() as relock:
        for path, kind, mode, size, target, when in data.records():
            _unlock_parents(root, path, 0o700, relock, seen)
            full, when = f"{root}/{path}", began + when if when < 0 else when
            if kind == "dir":
                os.makedirs(full, exist_ok=True)
                folders.append((full, mode, when))
            elif kind == "link":
                os.symlink(target, full)
                _set_time(full, when)
            elif kind == "file":
                written.append((path, create(full, data.take(size), mode, time=when)))
            else:
                _remove(full, whole=kind == "gone whole")
    for full, mode, when in reversed(folders):
        os.chmod(full, mode)
        _set_time(full, when)
    now = time.time_ns()
    call.send_all(_in_lists([(path, _stamp(info, now)) for path, info in written]))


def _in_lists(entries: list[Any]) -> Iterator[bytes]:
    """Batch entries, which is twice as fast as a record each. Twenty of the longest still fit in one record."""
    return (frames.record(entries[at : at + 20]) for at in range(0, len(entries), 20))


def _set_time(path: str, when: int) -> None:
    if when:
        with suppress(OSError):  # we may not own a mount point
            os.utime(path, ns=(when, when), follow_symlinks=False)


def _remove(path: str, whole: bool) -> None:
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        elif whole:
            import shutil

            shutil.rmtree(path, ignore_errors=True)
        else:
            os.rmdir(path)
