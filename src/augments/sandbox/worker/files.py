"""Read and write single files, on paths that cannot leave the session's folders."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from . import frames
from .calls import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}
_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
_NO_LINKS = getattr(os, "O_NOFOLLOW_ANY", os.O_NOFOLLOW)
"""macOS can refuse a link in any part of a path. It has no O_PATH, so it opens only the folders that it may list."""


def kind_of(mode: int) -> str:
    return _KINDS.get(stat.S_IFMT(mode), "special")


def _require_regular(mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file, but a FIFO, a socket or a device")


def read_exactly(descriptor: int, size: int) -> Iterator[bytes]:
    """Up to `size` bytes: fewer only if the file has shrunk."""
    while size > 0:
        data = os.read(descriptor, min(size, frames.CHUNK))
        if not data:
            return
        size -= len(data)
        yield data


def create(name: str, pieces: Iterable[bytes], mode: int, folder: int | None = None, time: int = 0) -> os.stat_result:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    try:
        for piece in pieces:
            while piece:
                piece = piece[os.write(descriptor, piece) :]
        if time:
            os.utime(descriptor, ns=(time, time))
        info = os.fstat(descriptor)
        if stat.S_IMODE(info.st_mode) != mode:
            os.fchmod(descriptor, mode)
            info = os.fstat(descriptor)
        return info
    finally:
        os.close(descriptor)


def _create_by_host(
    call: Call, data: frames.StreamReader, size: int, name: str, mode: int, folder: int
) -> os.stat_result:
    """Create a file for the host to write through a descriptor. The host sends one byte when it has finished."""
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    try:
        os.ftruncate(descriptor, size)  # this applies the sandbox's limit on file size, which the host is not under
        call.send_file(descriptor)
        next(data.take(1))
        os.fchmod(descriptor, mode)
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _named(path: str) -> Iterator[None]:
    """Make errors report the path that the caller passed."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise


class Files:
    """Paths are relative to `cwd`, or else to the first root. With a `cwd`, reads are not limited to the roots."""

    def __init__(
        self, roots: list[str], cwd: str | None = None, home: str | None = None, writes_anywhere: bool = False
    ) -> None:
        self._roots = [os.path.realpath(root) for root in roots]
        self._cwd, self._reads_anywhere = cwd or self._roots[0], cwd is not None
        self._home, self._writes_anywhere = home, writes_anywhere

    def _full(self, path: str) -> str:
        if self._home and path.partition("/")[0] == "~":
            return self._home + path[1:]
        return os.path.join(self._cwd, path)

    def _root_of(self, real: str, writing: bool) -> str:
        for root in self._roots:
            if f"{real}/".startswith(f"{root}/"):
                return root
        if not self._reads_anywhere:
            raise PermissionError(errno.EACCES, "The path leads outside the workspace")
        if writing and not self._writes_anywhere:
            raise PermissionError(errno.EACCES, "The path leads outside the workspace and the temporary folder")
        if real.split("/")[1] in ("proc", "sys", "dev"):  # the worker can see more in these than commands can
            raise PermissionError(errno.EACCES, "The kernel's files can only be read with a command")
        return ""

    def _enter(
        self, path: str, stack: ExitStack, follow: bool = True, undo: ExitStack | None = None, writing: bool = False
    ) -> tuple[int, str]:
        """Return the descriptor of a path's parent folder, and its base name. With `undo`, create missing folders.

        Links are resolved first. The path is then walked again without following links. If a command inserts a link in
        between, the call fails instead of leaving the roots. On macOS, a path to read outside them is not walked: its
        name is the whole path, for `_NO_LINKS` to check.
        """
        full = self._full(path)
        head, tail = os.path.split(full)
        real = os.path.realpath(full) if follow else os.path.normpath(os.path.join(os.path.realpath(head), tail))
        root = self._root_of(real, writing)
        *parents, name = (real[len(root) + 1 :] or ".").split("/")
        if not (root or writing) and hasattr(os, "O_NOFOLLOW_ANY"):
            root, parents, name = self._roots[0], [], real  # with an absolute name, any folder will do
        folder = os.open(root or "/", _FOLDER)
        stack.callback(os.close, folder)
        for parent in parents:
            if undo is not None and _stat_or_none(parent, folder) is None:
                with suppress(FileExistsError):
                    os.mkdir(parent, dir_fd=folder)
                    undo.callback(_discard, parent, folder, os.rmdir)
            folder = os.open(parent, _FOLDER, dir_fd=folder)
            stack.callback(os.close, folder)
        return folder, name

    def stat(self, call: Call, path: str) -> dict[str, Any]:
        with _named(path), ExitStack() as stack:
            folder, name = self._enter(path, stack)
            info = os.stat(name, dir_fd=folder, follow_symlinks=False)
        real = os.path.realpath(self._full(path))
        return {"path": real, "kind": kind_of(info.st_mode), "size": info.st_size, "mode": info.st_mode & 0o777}

    def resolve(self, call: Call, path: str) -> dict[str, Any]:
        return {"path": os.path.realpath(self._full(path))}

    def _open(self, path: str, flags: int, stack: ExitStack) -> int:
        """Open only a regular file: opening a FIFO could hang, and opening a device could have side effects."""
        folder, name = self._enter(path, stack, writing=flags != os.O_RDONLY)
        _require_regular(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode)
        descriptor = os.open(name, flags | _NO_LINKS | os.O_NONBLOCK, dir_fd=folder)
        stack.callback(os.close, descriptor)
        _require_regular(os.fstat(descriptor).st_mode)
        return descriptor

    def append(self, call: Call, path: str, size: int) -> None:
        with _named(path), ExitStack() as stack:
            file = stack.enter_context(open(self._open(path, os.O_WRONLY | os.O_APPEND, stack), "ab", closefd=False))
            file.writelines(frames.StreamReader(call.receive).take(size))

    def read(
        self, call: Call, path: str, offset: int, length: int | None, limit: int, direct: bool = False
    ) -> dict[str, Any]:
        with _named(path), ExitStack() as stack:
            descriptor = self._open(path, os.O_RDONLY, stack)
            info = os.fstat(descriptor)
            size = info.st_size - offset if length is None else min(length, info.st_size - offset)
            if size > limit:
                raise OSError(errno.EFBIG, f"The file has {info.st_size:,} bytes, over the limit of {limit:,}")
            os.lseek(descriptor, offset, os.SEEK_SET)
            if direct and size >= frames.LARGE:
                call.send_file(descriptor)
                return {"size": size}
            call.send_all(read_exactly(descriptor, size))
            return {}

    def list(self, call: Call, paths: Iterable[str]) -> None:
        """Send `[folder, name, kind]` for each entry of each folder. An unreadable folder is treated as empty."""
        call.send_all(frames.record(entry) for path in paths for entry in self._entries(path))

    def _entries(self, path: str) -> Iterator[tuple[str, str, str]]:
        with suppress(OSError), ExitStack() as stack:
            folder, name = self._enter(path, stack)
            descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | _NO_LINKS, dir_fd=folder)
            stack.callback(os.close, descriptor)
            for entry in stack.enter_context(os.scandir(descriptor)):
                with suppress(OSError):
                    yield path, entry.name, kind_of(entry.stat(follow_symlinks=False).st_mode)

    def write(
        self, call: Call, files: Iterable[tuple[str, int | None, bool | int | None]], direct: bool = False
    ) -> None:
        """Write or delete each `[path, size, mode or whether executable]`: all of them, or after a failure, none.

        With `direct`, the host writes each large file through a descriptor.
        """
        data = frames.StreamReader(call.receive)
        files = sorted(files, key=lambda file: file[1] is not None)
        with ExitStack() as stack, ExitStack() as undo:
            for index, (path, size, mode) in enumerate(files):
                with _named(path):
                    folder, name = self._enter(path, stack, size is not None, None if size is None else undo, True)
                    if size is None:
                        _set_aside(name, folder, stack, undo)
                        continue
                    if direct and size >= frames.LARGE:
                        fill = partial(_create_by_host, call, data, size)
                    else:
                        fill = partial(create, pieces=data.take(size))
                    _replace(name, folder, fill, mode, stack, undo, index == len(files) - 1)
            undo.pop_all()
        for path in (path for path, size, _ in files if size is None):
            self._prune(os.path.dirname(path))

    def _prune(self, path: str) -> None:
        """Remove the folders that a deletion left empty, as git does. The system's folders stay."""
        with suppress(OSError):
            while (real := os.path.realpath(self._full(path))) != os.path.realpath(self._cwd):
                if not self._root_of(real, writing=True):
                    return
                with ExitStack() as stack:
                    folder, name = self._enter(path, stack, follow=False, writing=True)
                    os.rmdir(name, dir_fd=folder)
                path = os.path.dirname(path)


def _stat_or_none(name: str, folder: int) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None


def _temporary_name() -> str:
    return f".augments-{os.urandom(6).hex()}"


def _discard(name: str, folder: int, remove: Callable[..., None] = os.unlink) -> None:
    with suppress(OSError):
        remove(name, dir_fd=folder)


def _set_aside(name: str, folder: int, stack: ExitStack, undo: ExitStack) -> None:
    if stat.S_ISDIR(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    backup = _temporary_name()
    os.rename(name, backup, src_dir_fd=folder, dst_dir_fd=folder)
    undo.callback(os.rename, backup, name, src_dir_fd=folder, dst_dir_fd=folder)
    stack.callback(_discard, backup, folder)


def _replace(
    name: str,
    folder: int,
    fill: Callable[..., os.stat_result],
    wanted: bool | int | None,
    stack: ExitStack,
    undo: ExitStack,
    last: bool,
) -> None:
    old = _stat_or_none(name, folder)
    mode = 0o644 if old is None else old.st_mode & 0o777
    if old is not None:
        _require_regular(old.st_mode)
        os.close(os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder))  # check write access
    if wanted is not None and not isinstance(wanted, bool):
        mode = wanted
    elif wanted is not None and wanted != bool(mode & 0o100):
        mode = mode | (mode & 0o444) >> 2 if wanted else mode & ~0o111
    draft = _temporary_name()
    undo.callback(_discard, draft, folder)
    new = fill(name=draft, mode=mode, folder=folder)
    if old is not None:
        _advance_mtime(draft, folder, old, new)
    if old is not None and (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        with suppress(OSError):  # only root can keep another user as the owner
            os.chown(draft, old.st_uid, old.st_gid, dir_fd=folder, follow_symlinks=False)
    if old is not None and not last:  # nothing can fail after the last file, so it needs no backup
        _set_aside(name, folder, stack, undo)
    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    if old is None:
        undo.callback(_discard, name, folder)


def _advance_mtime(name: str, folder: int, old: os.stat_result, new: os.stat_result) -> None:
    """Advance the mtime, since Python's bytecode cache misses an edit of the same size within the same second."""
    if new.st_size == old.st_size and 0 <= int(old.st_mtime) - int(new.st_mtime) < 60:
        os.utime(name, (new.st_atime, int(old.st_mtime) + 1), dir_fd=folder)
