"""Copy a host folder that is not in the store, or bring an earlier copy of it up to date."""

import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from augments.core.locks import remove_tree
from augments.sandbox.worker.trees import stamp
from augments.sandbox.workspace.building import check_stop
from augments.sandbox.workspace.store import digest_of

T = TypeVar("T")

_BATCH = 200


class Copy:
    """A listing of a host file or folder, to copy with its timestamps. Unreadable paths are skipped.

    `hidden` is called with each path's suffix after `source`, and whether it is a folder.
    """

    def __init__(self, source: Path, hidden: Callable[[str, bool], bool] | None) -> None:
        self.source, self._hidden, self._now = str(source), hidden, time.time_ns()
        self.stamps: dict[str, str] = {}
        """By path suffix. A folder's stamp is a slash, its mode and its time."""
        self.size, self.hides = 0, False
        self.unreadable: list[str] = []
        pending = [""]
        for path in pending:
            try:
                if self._add(path):
                    pending += [f"{path}/{name}" for name in os.listdir(self.source + path)]
            except PermissionError:  # such as files left by a build under sudo or in a container
                self.unreadable.append(self.source + path)
                self.stamps.pop(path, None)
            except (FileNotFoundError, NotADirectoryError):
                self.stamps.pop(path, None)

    def _add(self, path: str) -> bool:
        """Return whether it is a folder to list."""
        is_dir = stat.S_ISDIR((info := os.lstat(self.source + path)).st_mode)
        if self._hidden and self._hidden(path, is_dir):
            self.hides = True
            return False
        if is_dir:
            self.stamps[path] = f"/{info.st_mode & 0o777} {info.st_mtime_ns}"
        elif stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
            if info.st_mode & 0o444 != 0o444 and not os.access(self.source + path, os.R_OK):
                raise PermissionError
            self.stamps[path], self.size = stamp(info, self._now) or str(self._now), self.size + info.st_size
        return is_dir

    @cached_property
    def signature(self) -> str:
        return digest_of(os.fsencode(f"{path}\0{found}\0") for path, found in self.stamps.items())

    def write(self, destination: Path, stop: threading.Event, had: Mapping[str, str] = {}) -> None:
        """Copy the listed files. `had` has the stamps of an earlier copy there, whose unchanged files are kept."""

        def copy(path: str) -> None:
            with suppress(PermissionError, FileNotFoundError, NotADirectoryError, IsADirectoryError):
                _copy_file(self.source + path, f"{destination}{path}")

        changed = {path: found for path, found in self.stamps.items() if had.get(path) != found}
        stale = [path for path, found in had.items() if self.stamps.get(path) != found]
        folders = {path.rpartition("/")[0] for path in (*changed, *stale) if path} | changed.keys()
        destination.parent.mkdir(parents=True, exist_ok=True)
        for path in (path for path in folders if had.get(path, "")[:1] == "/"):
            with suppress(FileNotFoundError):
                os.chmod(f"{destination}{path}", 0o700)
        for path in (path for path in stale if not had[path][0] == self.stamps.get(path, "")[:1] == "/"):
            remove(f"{destination}{path}")
        for path in (path for path, found in changed.items() if found[0] == "/" != had.get(path, "")[:1]):
            os.mkdir(f"{destination}{path}")
        in_parallel(copy, [path for path, found in changed.items() if found[0] != "/"], stop)
        for path in (path for path in folders if self.stamps.get(path, "")[:1] == "/"):
            mode, modified = map(int, self.stamps[path][1:].split())
            os.chmod(f"{destination}{path}", mode)
            os.utime(f"{destination}{path}", ns=(modified, modified))


def in_parallel(work: Callable[[T], None], items: list[T], stop: threading.Event) -> None:
    def each(start: int) -> None:
        check_stop(stop)
        for item in items[start : start + _BATCH]:
            work(item)

    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        list((pool.map if len(items) > _BATCH else map)(each, range(0, len(items), _BATCH)))


def remove(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            os.chmod(path, 0o700)
            remove_tree(Path(path))
        else:
            os.unlink(path)


def _copy_file(source: str, destination: str) -> None:
    info = os.lstat(source)
    if stat.S_ISLNK(info.st_mode):
        os.symlink(os.readlink(source), destination)
    else:
        shutil.copyfile(source, destination, follow_symlinks=False)
        os.chmod(destination, info.st_mode & 0o777)
    os.utime(destination, ns=(info.st_atime_ns, info.st_mtime_ns), follow_symlinks=False)
