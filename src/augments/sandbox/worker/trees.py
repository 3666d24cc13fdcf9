"""Send and write many files at once."""

from __future__ import annotations

import errno
import os
import stat
import time
from contextlib import ExitStack, suppress

from . import frames
from .calls import Call
from .files import create, read_exactly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Container, Iterator


def stamp(info: os.stat_result, now: int) -> str:
    """Return a string that changes whenever the file does. It includes ctime, which no program can set.

    It is empty if the file changed so recently that a second write could get the same ctime.
    """
    tick = 20_000_000 if info.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return "" if now - info.st_ctime_ns < tick else f"{info.st_ino}:{info.st_size}:{info.st_ctime_ns}"


def unlock(path: str, needed: int, relock: ExitStack) -> None:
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
            unlock(os.path.join(root, parent), needed, relock)


def fetch(call: Call, root: str, mapped: Container[str]) -> None:
    """Send each file that the host names: chunks, each after a record with its size, and then `[0, stamp, error]`.

    A file that is `mapped` into a command's memory has no stamp.
    """
    paths = list(frames.StreamReader(call.receive).records())
    seen: set[str] = set()
    with ExitStack() as relock:
        for path in paths:
            _unlock_parents(root, path, 0o500, relock, seen)
        call.send_all(piece for path in paths for piece in _contents(os.path.join(root, path), path in mapped))


def _contents(path: str, is_mapped: bool) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            with suppress(OSError):
                unlock(path, 0o400, stack)
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            info = os.fstat(descriptor)
            found = "" if is_mapped else stamp(info, time.time_ns())
            for data in read_exactly(descriptor, info.st_size):
                yield frames.record([len(data), "", ""]) + data
        yield frames.record([0, found, ""])
    except OSError as error:
        yield frames.record([0, "", error.strerror])


def unpack(call: Call, root: str, wrote: Callable[[list[str]], None]) -> None:
    """Write the host's records, and send lists of `[path, stamp]` for the files."""
    written = write_records(frames.StreamReader(call.receive), root)
    wrote([path for path, _ in written])
    now = time.time_ns()
    stamps = [(path, stamp(info, now)) for path, info in written]
    # Lists are twice as fast as a record for each file. Twenty of the longest paths still fit in one record.
    call.send_all(frames.record(stamps[at : at + 20]) for at in range(0, len(stamps), 20))


def write_records(data: frames.StreamReader, root: str) -> list[tuple[str, os.stat_result]]:
    """Apply each `[path, kind, mode, size, link target, time]`, and return the files that were written.

    A time is in nanoseconds: since the epoch, or relative to now if it is negative. 0 means the time of the write.
    """
    began = time.time_ns()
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
    return written


def clear(call: Call, root: str, path: str) -> None:
    """Remove whatever is at a path, and make the folders above it writable. A file or link in their place goes too.

    With an empty `root`, the path is one of the system's, where links such as /bin are followed.
    """
    *folders, name = path.split("/")
    look, above = os.lstat if root else os.stat, root
    _allow_all(above)
    for folder in folders:
        above = f"{above}/{folder}"
        with suppress(FileNotFoundError):
            if not stat.S_ISDIR(look(above).st_mode):
                os.unlink(above)
        _allow_all(above)
    target = f"{above}/{name}"
    _allow_all(target)
    for folder, inner, _ in () if os.path.islink(target) else os.walk(target):
        for child in inner:
            _allow_all(f"{folder}/{child}")
    _remove(target, whole=True)
    if os.path.lexists(target):
        raise PermissionError(errno.EACCES, "It cannot be removed", target)


def _allow_all(path: str) -> None:
    with suppress(OSError):
        unlock(path, 0o700, ExitStack())


def _set_time(path: str, when: int) -> None:
    if when:
        with suppress(OSError):  # we may not own a mount point
            os.utime(path, ns=(when, when), follow_symlinks=False)


def _remove(path: str, whole: bool) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        elif whole:
            import shutil

            shutil.rmtree(path, ignore_errors=True)
        else:
            os.rmdir(path)
