"""Create the folders and mounts of one local sandbox on the host, and start its worker."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from augments.core.errors import SandboxUnavailableError
from augments.core.locks import Claim
from augments.core.tasks import on_thread
from augments.core.text import counted
from augments.sandbox.backends.local import cgroups, dependencies, interpreters
from augments.sandbox.backends.local.limits import local_defaults, plan_limits
from augments.sandbox.backends.local.policy import BASE_ENVIRONMENT, SYSTEM_PATH, Confinement, is_under, system_binds
from augments.sandbox.backends.local.runners import Confiner
from augments.sandbox.backends.local.self_test import can_overlay
from augments.sandbox.backends.local.toolchains.plan import ShareSettings
from augments.sandbox.backends.local.toolchains.planner import SharePlanner
from augments.sandbox.backends.local.toolchains.secrets import is_secret
from augments.sandbox.backends.local.view import RESERVED, View
from augments.sandbox.backends.local.worker_process import WorkerProcess
from augments.sandbox.backends.mounts import Bind, MountedFolder
from augments.sandbox.session.bootstrap import BOOTSTRAP, WorkerConnection
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.session.site import Enforcement, Site
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import GitRepo, LocalDir


class LocalSite(Site):
    def __init__(
        self,
        folder: Claim,
        runner: Confiner,
        inventory: Inventory,
        sandbox: Sandbox,
        wanted: ShareSettings,
    ) -> None:
        self._folder, self._runner, self._inventory = folder.path, runner, inventory
        self._cgroups = cgroups.create(folder.path, values := sandbox.limits.resolve(local_defaults()))
        self._limits = plan_limits(sandbox.limits, values, self._cgroups, runner)
        self.enforcement = Enforcement(
            "local",
            runner.name,
            sandbox.mode,
            runner.level,
            self._limits.report,
            runner.gaps(),
            isolated=runner.level != "none",
        )
        self.loopback = runner.remaps or runner.level == "none"
        self.lent = (*inventory.dependencies, *inventory.mounts)
        self._launches = 0
        self._workspace = self._folder / "workspace" / self._name()
        self._workspace.mkdir(parents=True)
        (self._folder / "etc").mkdir()
        asked_for, pythons = list(map(str, wanted.read_paths)), self._interpreters()
        self.root = self._choose_root([*asked_for, *pythons])
        self._sources = {origin: path for path, origin in inventory.origins.items() if origin}
        self._sources |= {os.path.realpath(mount.path): path for path, mount in inventory.mounts.items()}
        planner = SharePlanner({source: self._inside(path) for source, path in self._sources.items()})
        self.shared = planner.build(
            wanted, pythons, dependencies.recorded_places(inventory.dependencies, self._sources)
        )
        self.view = View(self._folder, runner, self.shared, planner.home, self.root, offline=not sandbox.network)
        self.files = self.view.files
        self._accounts = self._write_accounts(self.view.home) if runner.remaps else []
        self._overlays: list[Bind] = []
        self._bring_dependencies()
        self._bring_builds()
        self._mounts = self._mount()
        self.notices += tuple(notice for mount in self._mounts.values() for notice in mount.notices)
        self.environment = BASE_ENVIRONMENT | self.view.environment | {"PATH": self._search_path(asked_for, pythons)}
        if self._venvs:  # the project's venv is first on the PATH, whichever one the user has activated
            self.environment.pop("VIRTUAL_ENV", None)

    def memory_kills(self) -> int:
        return cgroups.memory_kills(self._cgroups.get("memory"))

    def _disk_use(self) -> tuple[list[str], list[str]]:
        return self.view.disk_use()

    def _setting_for(self, program: str) -> str:
        return self.shared.setting_for(program)

    def _interpreters(self) -> list[str]:
        own = [*interpreters.own_environment(), *interpreters.python_paths()]
        return list(dict.fromkeys([*own, *dependencies.interpreters(self._inventory.dependencies)]))

    def _source(self) -> str | None:
        """Return the host folder that the workspace comes from."""
        mount = self._inventory.mounts.get(".")
        return os.path.realpath(mount.path) if mount else self._inventory.origins.get(".")

    def _name(self) -> str:
        entry, source = self._inventory.manifest.entries.get("."), self._source() or ""
        if isinstance(entry, GitRepo):
            source = entry.url.partition("?")[0].rstrip("/").removesuffix(".git").rstrip("/").replace(":", "/")
            source = source if entry.subdir == "." else entry.subdir
        return name if (name := os.path.basename(source)).strip(".") else "workspace"

    def _choose_root(self, shown: list[str]) -> str:
        """Use the source's own path where possible, because build outputs and environments contain that path."""
        if not self._runner.remaps:
            return str(self._workspace)
        copied = [str(source) for source in self._inventory.dependencies.values()]
        needed = [path for path in map(os.path.realpath, shown) if not any(is_under(path, top) for top in copied)]
        needed += ["/tmp", os.path.realpath(os.path.expanduser("~")), *(bind.target for bind in system_binds())]
        root = self._source() or ("/workspace" if self._workspace.name == "workspace" else "/")
        no_room = is_under(root, "/usr") and not os.path.isdir(root)
        if no_room or any(is_under(path, root) for path in needed) or any(is_under(root, path) for path in RESERVED):
            return f"/sandbox/project/{self._workspace.name}"
        return root

    def _write_accounts(self, home: str) -> list[Bind]:
        """Write /etc/passwd, group and hosts, with no other user or machine in them."""
        user, group = os.geteuid(), os.getegid()
        name = "agent" if user else "root"
        files = {
            "passwd": f"{name}:x:{user}:{group}:Agent:{home}:/bin/sh\n",
            "group": f"{name}:x:{group}:\n",
            "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        }
        for file, text in files.items():
            (self._folder / "etc" / file).write_bytes(os.fsencode(text))
        return [Bind(str(self._folder / "etc" / file), f"/etc/{file}") for file in files]

    def _inside(self, path: str) -> str:
        return os.path.normpath(f"{self.root}/{path}")

    def _bring(self, path: str, source: Path, copy: dependencies.Copy) -> Path:
        """Copy or overlay a folder into the workspace, and return the folder that receives writes to it.

        A copy is preferred, since a mount point cannot be removed, and a folder under an overlay cannot be renamed.
        """
        large = copy.size > dependencies.MAX_COPIED and source.is_dir() and not copy.hides
        if not (large and source.stat().st_uid == os.geteuid() and can_overlay(self._runner)):
            copy.write(self._workspace / path)
            if copy.unreadable:
                self.notices += (f"{path} was copied without {counted(len(copy.unreadable), 'unreadable path')}",)
            return self._workspace / path
        layers = self._folder / "layers" / str(len(self._overlays))
        self._overlays.append(Bind(str(source), self._inside(path), True, str(layers)))
        self.notices += (
            f"{path} is over {dependencies.MAX_COPIED >> 30} GiB, so it is mounted, not copied: commands can empty "
            "it, but can neither remove it nor rename the folders that it has now",
        )
        return layers / "upper"

    def _bring_dependencies(self) -> None:
        inventory = self._inventory
        places = {origin: self._inside(entry) for entry, origin in inventory.origins.items() if origin}
        places |= {
            str(e.path): self._inside(p) for p, e in inventory.manifest.entries.items() if isinstance(e, LocalDir)
        }
        moves = {old: new for old, new in places.items() if old != new}
        self._venvs: dict[Path, Path] = {}
        for path, source in inventory.dependencies.items():
            hidden = partial(self._is_conda_secret, path) if (source / "conda-meta").is_dir() else None
            changes = self._bring(path, source, dependencies.Copy(source, hidden))
            if dependencies.is_venv(source):
                dependencies.relocate(source, changes, moves)
                self._venvs[source] = changes

    def _is_conda_secret(self, top: str, path: str, is_dir: bool) -> bool:
        return bool(path) and (is_secret(path[1:]) or self._inventory.hidden.match(top + path, is_dir))

    def _bring_builds(self) -> None:
        """Copy build outputs. A build folder contains its own path, so it is skipped if that path differs inside.

        Paths that match `outputs` are skipped too, because they are returned only if the sandbox creates them.
        """
        outputs = Patterns(self._inventory.manifest.outputs)

        def is_hidden(top: str, path: str, is_dir: bool) -> bool:
            return self._inventory.hidden.match(top + path, is_dir) or outputs.match(top + path, is_dir)

        builds = {p: s for p, s in self._inventory.builds.items() if self._inside(p) == str(s) or not s.is_dir()}
        for path, source in builds.items():
            self._bring(path, source, dependencies.Copy(source, partial(is_hidden, path)))
        if builds:
            (clock := self._folder / "built").touch()
            self._builds, self._built = tuple(builds), clock.stat().st_ctime_ns

    async def _filled(self) -> None:
        if self._venvs:
            from augments.sandbox.backends.local.freshness import keep_fresh

            copies = {source: self._workspace / path for source, path in self._sources.items()}
            for venv, changes in self._venvs.items():
                await on_thread(keep_fresh, venv, changes, copies)

    def _mount(self) -> dict[str, MountedFolder]:
        inventory = self._inventory
        if inventory.mounts and not self._runner.remaps:
            raise SandboxUnavailableError(
                f"the workspace entry {next(iter(inventory.mounts))!r} is a mount, which needs the bubblewrap or "
                f"namespaces runner, not {self._runner.name!r}; use local_dir to copy it in"
            )
        return {
            path: MountedFolder(path, mount.path.resolve(), self._inside(path), inventory.hidden, self._folder / "etc")
            for path, mount in inventory.mounts.items()
        }

    def _search_path(self, asked_for: list[str], pythons: list[str]) -> str:
        """Return the PATH: the project's programs first, then the user's in the order of the host's PATH.

        Without a project, commands work for the calling program, so its virtual environment goes before the user's.
        """
        project = dependencies.programs(self._inventory.dependencies, self.root, self._inventory.manifest.workdir)
        if self._runner.name == "none":
            return os.pathsep.join([*project, *os.get_exec_path()])
        system = SYSTEM_PATH.split(":")

        def folders(shown: list[str]) -> list[str]:
            found = (path if path.endswith("/bin") or path in os.get_exec_path() else f"{path}/bin" for path in shown)
            return [path for path in found if os.path.isdir(path) and path not in system]

        own = [] if self._source() or interpreters.is_installed_as_tool() else interpreters.own_environment()
        return os.pathsep.join(
            dict.fromkeys([*project, *folders([*asked_for, *own]), *self.shared.path, *folders(pythons), *system])
        )

    def _confinement(self, read_only: bool) -> Confinement:
        workspace, overlaid = self._workspace, [os.path.relpath(bind.target, self.root) for bind in self._overlays]
        for path in (*self._mounts, *overlaid):  # setup commands could have redirected a mount point with a link
            if os.path.realpath(workspace / path) != os.path.normpath(workspace / path):
                raise SandboxUnavailableError(f"{path} cannot be mounted: its folder was replaced by a link")
        if self._launches:
            self.view.check_mount_points()
        self._launches += 1
        binds = [*self.view.binds, *self._accounts, Bind(str(workspace), self.root, writable=not read_only)]
        binds += [overlay._replace(writable=not read_only) for overlay in self._overlays]
        for path, mount in self._mounts.items():
            binds += mount.binds(self._inventory.mounts[path].writable and self.enforcement.mode != "read-only")
        return Confinement(binds, self.root, {}, self._limits.options, resident=True, links=self.view.links)

    @asynccontextmanager
    async def launch(self, read_only: bool) -> AsyncIterator[WorkerConnection]:
        rlimits = "".join(
            f"import resource as r;n=min(x for x in({value},r.getrlimit(r.{name})[1]) if x>=0)\n"
            f"r.setrlimit(r.{name},(n,n))\n"
            for name, value in self._limits.rlimits.items()
        )
        python = [interpreters.base_python(), "-I", "-S", "-B", "-X", "utf8", "-c", rlimits + BOOTSTRAP]
        worker = WorkerProcess(self._cgroups.get("memory"))
        try:
            yield await worker.start(lambda: self._runner.wrap(python, self._confinement(read_only)))
        finally:
            await worker.stop()
            for mount in self._mounts.values():
                mount.restore_links()
