"""Turn the plan of what to share into the mounts, links and variables of one sandbox."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from augments.core.durable import write_new
from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.local.policy import SYSTEM_PATH, in_place, is_under, system_binds
from augments.sandbox.backends.local.runners import Confiner
from augments.sandbox.backends.local.self_test import can_overlay
from augments.sandbox.backends.local.toolchains.links import upwards
from augments.sandbox.backends.local.toolchains.plan import Location, SharePlan
from augments.sandbox.backends.local.toolchains.tracking import names_in
from augments.sandbox.backends.mounts import Bind

RESERVED = ("/proc", "/dev", "/sandbox")
_HOME, _FILES, _WRITTEN = "/sandbox/home", "/sandbox/files", "/sandbox/written"


class View:
    """Everything that a sandbox sees except its workspace, which is at `root`. `folder` and `home` are on the host.

    If possible, the private home is mounted at the path of the user's home, so that each tool finds its files in their
    usual place. Otherwise, links in the private home point to those files.
    """

    def __init__(self, folder: Path, runner: Confiner, plan: SharePlan, home: str, root: str, offline: bool) -> None:
        self._folder, self._runner, self._plan, self._root = folder, runner, plan, root
        self._binds = {bind.target: bind for bind in system_binds()}
        self._binds |= {path: Bind(path, path) for path in plan.shown if not self._in_workspace(path)}
        self._private: set[str] = set()
        self._numbers = count()
        self.links: dict[str, str] = {}
        self._in_place = runner.has_namespaces and self._is_free(home)
        self.home = self._make_private("home", home if self._in_place else _HOME)
        self.files, temporary = self._make_private("files", _FILES), self._make_private("tmp", "/tmp")
        self.shared_memory = self._make_private("shm", "/dev/shm") if runner.name == "landlock" else ""
        if not runner.has_namespaces:  # for `localhost`; and bash complains of a file that exists but cannot be read
            self._binds |= {path: in_place(path) for path in ("/etc/hosts", "/etc/bash.bashrc") if os.path.exists(path)}
        self.environment = {"HOME": self.home, "TMPDIR": temporary, **plan.variables}
        self.environment |= {name: self._locate(value) for name, value in plan.environment.items()}
        if self._in_place:
            self._make_places()
        self._overlays = bool(plan.caches) and can_overlay(runner)
        self.unusable = [cache for cache in plan.caches if not self._add_cache(cache, offline)]
        """The caches that start empty, because no overlay is available."""
        self._mask_secrets()
        if any(bind.layers for bind in self._binds.values()):
            (folder / "written").mkdir(exist_ok=True)
            self._binds[_WRITTEN] = Bind(str(folder / "written"), _WRITTEN)
        self._write_settings()
        self._make_links()

    @property
    def binds(self) -> list[Bind]:
        return list(self._binds.values())

    def show(self, binds: Iterable[Bind]) -> None:
        """Add binds, except at paths that the sandbox already has."""
        for bind in binds:
            if not (self.shows(bind.target) or self._in_workspace(bind.target) or bind.target in self.links):
                self._binds.setdefault(bind.target, bind)

    def disk_use(self) -> tuple[list[str], list[str]]:
        """Return the folders that count towards the disk limit, and the host's folders within them, which do not.

        Writes to a cache are measured in its overlay's upper layer, which avoids scanning the whole cache.
        """
        own = {*self._private, *(self._binds.keys() & {_WRITTEN})}
        return sorted(own), sorted(self._binds.keys() - own)

    def shows(self, path: str) -> bool:
        """True if the sandbox sees the host's own file at this path. The path must have its links resolved."""
        return (holder := self._bind_at(path)) is not None and holder.target not in self._private

    def check_mount_points(self) -> None:
        """Raise if an earlier command has replaced a mount point with a link, which could lead out of the sandbox."""
        for target in (*self._binds, self._root) if self._runner.has_namespaces else ():
            point = self._on_host(target, self._bind_at(os.path.dirname(target)))
            if point and os.path.realpath(point) != point:
                raise SandboxUnavailableError(f"{target} cannot be mounted: its folder was replaced by a link")

    def _in_workspace(self, path: str) -> bool:
        return self._runner.has_namespaces and is_under(path, self._root)

    def _bind_at(self, path: str) -> Bind | None:
        while path and path not in self._binds:
            path = path.rpartition("/")[0]
        return self._binds.get(path)

    def _on_host(self, path: str, holder: Bind | None) -> str | None:
        """Return the host path of a path in one of the private folders."""
        return holder.source + path.removeprefix(holder.target) if holder and holder.target in self._private else None

    def _is_free(self, folder: str) -> bool:
        taken = self._bind_at(folder) or self._in_workspace(folder) or any(is_under(folder, path) for path in RESERVED)
        return not taken and not any(is_under(path, folder) for path in ("/tmp", "/usr", "/etc"))

    def _make_private(self, name: str, target: str) -> str:
        os.mkdir(source := f"{self._folder}/{name}")
        target = target if self._runner.has_namespaces else source
        self._binds[target] = Bind(source, target, True)
        self._private.add(target)
        return target

    def _make_places(self) -> None:
        """Give each tool a private, writable folder, even if that folder is outside the home."""
        self.environment |= self._plan.places
        for index, place in enumerate(sorted(map(os.path.realpath, self._plan.places.values()))):
            needed = any(is_under(path, place) for path in (*SYSTEM_PATH.split(":"), "/etc", "/tmp", *RESERVED))
            asked_for = any(above in self._plan.shown for above in upwards(place))
            holder = self._bind_at(place)
            has_room = holder is None or (holder.target not in self._private and os.path.isdir(place))
            if has_room and not (needed or asked_for or self._in_workspace(place) or place.startswith(RESERVED)):
                self._make_private(f"place-{index}", place)

    def _locate(self, location: Location) -> str:
        if self._in_place or not location.usual.startswith("~/"):
            return location.actual
        return self.home + location.usual[1:]

    def _add_cache(self, cache: str, offline: bool) -> bool:
        if self._in_workspace(cache):
            return False
        if os.stat(cache).st_uid == os.geteuid() and self._overlays:
            layers = f"{self._folder}/written/{next(self._numbers)}"
            self._binds[cache] = Bind(cache, cache, True, layers, optional=True)
        elif offline and cache in self._plan.read_only_caches:  # with a network, read-only would block downloads
            self._binds[cache] = Bind(cache, cache)
        return cache in self._binds

    def _mask_secrets(self) -> None:
        secrets = {path: text for path, text in self._plan.masked.items() if self.shows(path)}
        if not self._runner.has_namespaces:
            parts = (part for bind in self._binds.values() for part in _without_secrets(bind, secrets))
            self._binds = {bind.target: bind for bind in parts}
            return
        for path, text in sorted(secrets.items()):
            if secrets.keys().isdisjoint(upwards(os.path.dirname(path))):
                holder = self._bind_at(path)
                writable = bool(holder and holder.writable)
                self._binds[path] = Bind(self._replacement(text, "written" if writable else "etc"), path, writable)

    def _replacement(self, text: str | None, folder: str = "etc") -> str:
        """Create a file with this text, or an empty folder if the text is None."""
        if not os.path.isdir(parent := f"{self._folder}/{folder}"):
            os.mkdir(parent)
        path = f"{parent}/stand-in-{next(self._numbers)}"
        os.mkdir(path) if text is None else write_new(path, [text.encode()], 0o666)
        return path

    def _write_settings(self) -> None:
        texts = {self._locate(file): text for file, text in self._plan.settings.items()}
        for file, key, value in self._plan.additions:
            texts[self._locate(file)] = texts.get(self._locate(file), "") + f"{key}={self._locate(value)}\n"
        for given, text in texts.items():
            folder, name = os.path.split(given)
            path = os.path.join(os.path.realpath(folder), name) if self._in_place else given
            if self._in_workspace(path):
                continue
            if real := self._on_host(path, holder := self._bind_at(path)):
                os.makedirs(os.path.dirname(real), exist_ok=True)
                Path(real).write_text(text, "utf-8", "surrogateescape")
            elif holder is None and self._runner.has_namespaces:
                self._binds[path] = Bind(self._replacement(text), path)

    def _make_links(self) -> None:
        """Create the links. `/workspace` and `/sandbox/home` are included, for programs that use these fixed paths."""
        links = self._plan.links | {"/workspace": self._root, _HOME: self.home} if self._runner.has_namespaces else {}
        if not self._in_place:
            granted = {above for target in self._binds for above in upwards(target)}
            usual = ((path, to) for path, to in self._plan.usual.items() if path.startswith("~/"))
            shared = ((path, to) for path, to in usual if (end := os.path.realpath(to)) in granted or self.shows(end))
            links |= {self.home + path[1:]: to for path, to in shared}
        needed = {above for target in (*self._binds, self._root) for above in upwards(target)}
        for path, target in links.items():
            if path in needed or self._in_workspace(path) or not links.keys().isdisjoint([*upwards(path)][1:]):
                continue
            if real := self._on_host(path, holder := self._bind_at(path)):
                with suppress(FileExistsError):
                    os.makedirs(os.path.dirname(real), exist_ok=True)
                    os.symlink(target, real)
            elif holder is None and not path.startswith(("/proc/", "/dev/")):
                self.links[path] = target


def _without_secrets(bind: Bind, secrets: Collection[str]) -> Iterator[Bind]:
    """Split a bind into parts that exclude the secrets, for a runner that can allow paths but not mask them."""
    if not any(is_under(secret, bind.source) for secret in secrets):
        yield bind
    elif bind.source not in secrets:
        for name in names_in(bind.source):
            if not os.path.islink(path := f"{bind.source}/{name}"):
                yield from _without_secrets(Bind(path, f"{bind.target}/{name}"), secrets)
