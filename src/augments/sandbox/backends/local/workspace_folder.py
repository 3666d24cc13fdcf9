"""Where a local sandbox's workspace is on the host: in an overlay on the project's base, or else in a plain folder.

Dependencies and build outputs come from the host here. The worker writes whatever else is missing.
"""

import os
import shutil
import threading
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from augments.core.errors import SandboxUnavailableError
from augments.core.text import counted
from augments.sandbox.backends.local import bases, dependencies
from augments.sandbox.backends.local.copying import Copy
from augments.sandbox.backends.local.runners import Confiner
from augments.sandbox.backends.local.self_test import can_overlay, can_rename_in_overlay
from augments.sandbox.backends.local.toolchains.secrets import is_secret
from augments.sandbox.backends.mounts import Bind
from augments.sandbox.session.site import Overlay
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import LocalDir

_UPPER = "/sandbox/upper"


class WorkspaceFolder:
    def __init__(
        self, folder: Path, plain: Path, root: str, inventory: Inventory, runner: Confiner, stop: threading.Event
    ) -> None:
        """`folder` is the sandbox's own, `plain` is for a workspace without a base, and commands see it at `root`."""
        self._layers, self._root = folder / "layers", root
        self._inventory, self._runner, self._stop = inventory, runner, stop
        self._written = self._files = plain
        """The folder that receives the sandbox's writes, and the one with the initial files."""
        self._base: bases.Base | None = None
        self._large: list[Bind] = []
        self._sources: Mapping[str, str] = {}
        self.overlay: Overlay | None = None
        self.builds: tuple[str, ...] = ()
        self.built = 0
        self.venvs: dict[Path, Path] = {}
        self.notices: list[str] = []

    def lay_out(self, sources: Mapping[str, str], stack: AsyncExitStack) -> None:
        """`sources` has the workspace path of each host folder. The base stays locked until `stack` is closed."""
        inventory, self._sources = self._inventory, sources
        installed, built = map(self._copied, inventory.once(("copies", self._root), self._list))
        mounted = tuple(path for path in inventory.builds if self._upper_of(path))
        # A base keeps its sources' times. On a resume, a mounted build of newer sources would look up to date.
        may_be_stale = mounted and not inventory.is_current
        if inventory.origins and not may_be_stale and can_overlay(self._runner):
            can_mount = partial(can_rename_in_overlay, self._runner)
            self._base = bases.acquire(inventory, installed, built, can_mount, self._stop)
        if self._base:
            stack.callback(self._base.release)
            self._files, self._written = self._base.files, self._layers / "workspace/upper"
            self._written.mkdir(parents=True)
            uppers = {"": _UPPER} | {f"{os.path.relpath(b.target, self._root)}/": _seen_at(b) for b in self._large}
            self.overlay = Overlay(self._base.tree, uppers, [path for path in self._base.builds if path not in built])
            self.builds = (*self._base.builds, *mounted)
        else:
            for path, copy in (installed | built).items():
                copy.write(self._files / path, self._stop)
            self.builds = (*built, *mounted)
            if self.builds:
                (clock := self._layers.with_name("built")).touch()
                self.built = clock.stat().st_ctime_ns
        self._relocate()
        if self._base and self.venvs:
            self.update_uv_cache()

    def _inside(self, path: str) -> str:
        return os.path.normpath(f"{self._root}/{path}")

    def _list(self) -> tuple[dict[str, Copy], dict[str, Copy]]:
        """List the dependencies and the build outputs.

        A build folder contains its own path, so it is skipped if that path differs inside. Paths that match `outputs`
        are skipped too, because they are returned only if the sandbox creates them.
        """
        inventory, outputs = self._inventory, Patterns(self._inventory.manifest.outputs)

        def is_conda_secret(top: str, path: str, is_dir: bool) -> bool:
            return bool(path) and (is_secret(path[1:]) or inventory.hidden.match(top + path, is_dir))

        def is_hidden(top: str, path: str, is_dir: bool) -> bool:
            return inventory.hidden.match(top + path, is_dir) or outputs.match(top + path, is_dir)

        installed = {
            path: Copy(source, partial(is_conda_secret, path) if (source / "conda-meta").is_dir() else None)
            for path, source in inventory.dependencies.items()
        }
        builds = {
            p: source for p, source in inventory.builds.items() if self._inside(p) == str(source) or not source.is_dir()
        }
        return installed, {path: Copy(source, partial(is_hidden, path)) for path, source in builds.items()}

    def _copied(self, copies: dict[str, Copy]) -> dict[str, Copy]:
        """Mount the folders that are too large to copy, and return the rest.

        A copy is preferred, since a mount point cannot be removed, and the host's later changes would show in it.
        """
        for path, copy in copies.items():
            source = Path(copy.source)
            large = copy.size > dependencies.MAX_COPIED and source.is_dir() and not copy.hides
            if large and source.stat().st_uid == os.geteuid() and can_overlay(self._runner):
                self._large.append(Bind(copy.source, self._inside(path), True, f"{self._layers}/{len(self._large)}"))
                os.makedirs(f"{self._large[-1].layers}/upper")
                self.notices.append(
                    f"{path} is over {dependencies.MAX_COPIED >> 30} GiB, so it is mounted, not copied: commands can "
                    "empty it, but can neither remove it nor rename the folders that it has now"
                )
            elif copy.unreadable:
                self.notices.append(f"{path} was copied without {counted(len(copy.unreadable), 'unreadable path')}")
        return {path: copy for path, copy in copies.items() if not (self._large and self._upper_of(path))}

    def _upper_of(self, path: str) -> Path | None:
        """Return the upper folder of the overlay at this path, if it was mounted because it is too large to copy."""
        return next((Path(f"{bind.layers}/upper") for bind in self._large if bind.target == self._inside(path)), None)

    def _relocate(self) -> None:
        inventory = self._inventory
        places = {origin: entry for entry, origin in inventory.origins.items() if origin}
        places |= {str(e.path): path for path, e in inventory.manifest.entries.items() if isinstance(e, LocalDir)}
        moves = {old: self._inside(path) for old, path in places.items() if old != self._inside(path)}
        for path, source in inventory.dependencies.items():
            if dependencies.is_venv(source):
                self.venvs[source] = self._upper_of(path) or self._copy_up(self._files / path)
                dependencies.relocate(source, self.venvs[source], moves)

    def _copy_up(self, folder: Path) -> Path:
        """Return this folder's place in the upper layer. Create it now, so that the overlay never copies it up."""
        upper = self._written / folder.relative_to(self._files)
        if self._base and os.path.realpath(folder) == str(folder) and folder.is_dir() and not upper.exists():
            self._copy_up(folder.parent)
            upper.mkdir()
            shutil.copymode(folder, upper)
        return upper

    def update_uv_cache(self) -> None:
        from augments.sandbox.backends.local import uv_cache

        copies = {source: self._files / path for source, path in self._sources.items()}
        for venv, changes in self.venvs.items():
            uv_cache.update(venv, changes, copies, self._copy_up)

    def check_mount_points(self, mounts: Iterable[str]) -> None:
        """Raise if a setup command has replaced a mount point with a link."""
        for path in (*mounts, *(os.path.relpath(bind.target, self._root) for bind in self._large)):
            if any(
                os.path.realpath(top / path) != os.path.normpath(top / path) for top in (self._written, self._files)
            ):
                raise SandboxUnavailableError(f"{path} cannot be mounted: its folder was replaced by a link")

    def binds(self, writable: bool) -> list[Bind]:
        binds = [Bind(str(self._files), self._root, layers=str(self._written.parent) if self._base else None)]
        binds = [bind._replace(writable=writable) for bind in (*binds, *self._large)]
        uppers = [Bind(str(self._written), _UPPER), *(Bind(f"{b.layers}/upper", _seen_at(b)) for b in self._large)]
        return binds + uppers * bool(self._base)


def _seen_at(large: Bind) -> str:
    return f"{_UPPER}-{os.path.basename(large.layers or '')}"
