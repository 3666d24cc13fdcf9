"""Read an image's users and folders, without running anything in it. All calls block."""

import io
import posixpath
import tarfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

from docker.errors import NotFound

from augments.core.errors import SandboxUnavailableError, unknown
from augments.core.state_dir import state_root
from augments.sandbox.backends.containers.sandbox import ROOT
from augments.sandbox.backends.docker.engine import Engine, attempting
from augments.sandbox.backends.docker.settings import workdir_problem
from augments.sandbox.workspace.image_folder import ImageFolder, read_folder
from augments.sandbox.workspace.paths import parents
from augments.sandbox.workspace.store import Store

T = TypeVar("T")
_IS_FOLDER = 1 << 31
"""The bit for a folder in Go's file modes, which the engine reports."""


@dataclass(frozen=True)
class User:
    ids: str
    """`uid:gid`."""
    name: str | None = None
    groups: tuple[str, ...] = ()

    @property
    def is_root(self) -> bool:
        return self.ids.startswith("0:")


@lru_cache(maxsize=64)
def _cache_entry(*key: object) -> tuple[threading.Lock, list[Any]]:
    """Holds what was read from an image. Sandboxes that open together wait on its lock, so only one reads."""
    return threading.Lock(), []


class Image:
    def __init__(
        self, engine: Engine, name: str, details: Mapping[str, Any], labels: Mapping[str, str], stop: threading.Event
    ) -> None:
        """`labels` go on the container that files are read from, so that a sweep finds it after a crash."""
        self._engine, self._labels, self._stop, self._container = engine, labels, stop, ""
        self.name, self.id, self.architecture = name, str(details["Id"]), str(details["Architecture"])
        self._config = details.get("Config") or {}

    def close(self) -> None:
        if self._container:
            self._engine.remove_container(self._container)

    def user(self, declared: str) -> User:
        """Resolve `image` or `user[:group]` as Docker does. Each part is a name or a number."""
        user, _, group = ((self._config.get("User") or "root") if declared == "image" else declared).partition(":")
        if user.isdecimal() and group.isdecimal():
            return User(f"{int(user)}:{int(group)}")
        if (user, group) == ("root", ""):
            return User("0:0", "root")
        name, _, uid, gid, *_ = self._row("/etc/passwd", "user", user) or ["", "", user, "0"]
        if group:
            return User(f"{uid}:{(self._row('/etc/group', 'group', group) or [group] * 3)[2]}", name or None)
        groups = (row[2] for row in self._table("/etc/group") if name and name in row[3].split(","))
        return User(f"{uid}:{gid}", name or None, tuple(groups))

    def _row(self, file: str, kind: str, wanted: str) -> list[str] | None:
        """Find a user or a group. One that is given as a number need not be listed."""
        rows = [*self._table(file), *[["root", "x", "0", "0"]] * (wanted == "root")]
        found = next((row for row in rows if wanted in (row[0], row[2])), None)
        if not (found or wanted.isdecimal()):
            problem = unknown(kind, wanted, [row[0] for row in rows])
            raise SandboxUnavailableError(f"{file} of the image {self.name}: {problem}", "Check sandbox.user.")
        return found

    def _table(self, path: str) -> list[list[str]]:
        def read() -> list[list[str]]:
            real = self._resolve(path)[0]
            with suppress(NotFound), self._tar(real) as tar:
                text = (tar.extractfile(next(iter(tar))) or io.BytesIO()).read().decode(errors="replace")
                rows = (line.strip().split(":") for line in text.splitlines())
                return [row for row in rows if len(row) >= 4 and row[2].isdecimal()]
            return []

        return self._cached(("table", path), read)

    def workdir(self, declared: str | None) -> tuple[str, str | None]:
        """Return the workspace's path with its links resolved, and a notice if that is not the one asked for."""
        if declared is None:
            return ROOT, None
        path = (self._config.get("WorkingDir") or "/") if declared == "image" else declared
        if (path := posixpath.normpath("/" + path.lstrip("/"))) == "/":
            return ROOT, f"the image {self.name} has no WORKDIR besides /, so the workspace is {ROOT}"
        path, is_folder = self._cached(("place", path), lambda: self._resolve(path))
        if problem := workdir_problem(path) if is_folder else "is not a folder":
            raise SandboxUnavailableError(f"sandbox.workdir: {path} of the image {self.name} {problem}")
        return path, None

    def volumes_in(self, path: str) -> list[str]:
        """The folders inside `path` that the image declares with VOLUME."""
        declared = map(posixpath.normpath, self._config.get("Volumes") or ())
        return [volume for volume in declared if volume.startswith(f"{path}/")]

    def blocking_parent(self, path: str, user: User) -> str | None:
        """Return the first parent of `path` that the user cannot enter without capabilities, such as /root."""

        def first_entry(folder: str) -> tarfile.TarInfo | None:
            with suppress(NotFound), self._tar(folder) as tar:
                return tar.next()
            return None

        uid, gid = user.ids.split(":")
        for folder in (f"/{parent}" for parent in parents(path[1:])[1:]):
            if entry := self._cached(("entry", folder), partial(first_entry, folder)):
                needed = 0o100 if str(entry.uid) == uid else 0o010 if str(entry.gid) in (gid, *user.groups) else 0o001
                if not entry.mode & needed:
                    return folder
        return None

    def _resolve(self, path: str) -> tuple[str, bool]:
        """Return a path with its links resolved, and True if it is a folder or does not exist."""
        with suppress(NotFound):
            found = self._engine.stat(self._reader(), path)
            if found["linkTarget"]:
                return self._resolve(found["linkTarget"])
            return path, bool(found["mode"] & _IS_FOLDER)
        return path, True

    def folder(self, path: str) -> ImageFolder:
        def read() -> ImageFolder:
            with suppress(NotFound), self._engine.archive(self._reader(), path) as data:
                return read_folder(data, f"{path} of the image {self.name}", self._stop)
            return ImageFolder()

        return self._cached(("folder", path, state_root()), read, lambda found: all(map(Store().keep, found.holders)))

    def _cached(self, key: object, read: Callable[[], T], is_valid: Callable[[T], bool] = lambda _: True) -> T:
        lock, held = _cache_entry(self.id, key)
        with lock, attempting(f"read the image {self.name}"):
            if not (held and is_valid(held[0])):
                held[:] = [read()]
            found: T = held[0]
            return found

    def _reader(self) -> str:
        if not self._container:
            config = {"Image": self.id, "Entrypoint": ["true"], "WorkingDir": "/", "Labels": self._labels}
            created = self._engine.api.create_container_from_config(config | {"HostConfig": {"NetworkMode": "none"}})
            self._container = created["Id"]
        return self._container

    @contextmanager
    def _tar(self, path: str) -> Iterator[tarfile.TarFile]:
        with self._engine.archive(self._reader(), path) as data, tarfile.open(fileobj=data, mode="r|") as tar:
            yield tar
