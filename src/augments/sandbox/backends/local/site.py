"""Create the folders and mounts of one local sandbox on the host, and start its worker."""

import os
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from augments.core.errors import SandboxUnavailableError
from augments.core.locks import Claim
from augments.core.tasks import on_thread
from augments.sandbox.backends.gpus.choosing import GpuPlan
from augments.sandbox.backends.local import cgroups, dependencies, interpreters, plain_folder, probes, seatbelt
from augments.sandbox.backends.local.limits import local_defaults, plan_local_limits
from augments.sandbox.backends.local.policy import (
    BASE_ENVIRONMENT,
    IS_MACOS,
    Confinement,
    account_files,
    is_under,
    system_binds,
    system_path,
)
from augments.sandbox.backends.local.runners import Confiner
from augments.sandbox.backends.local.self_test import lacks
from augments.sandbox.backends.local.toolchains.plan import ShareSettings
from augments.sandbox.backends.local.toolchains.planner import SharePlanner
from augments.sandbox.backends.local.view import RESERVED, View
from augments.sandbox.backends.local.worker_process import WorkerProcess
from augments.sandbox.backends.local.workspace_folder import WorkspaceFolder
from augments.sandbox.backends.mounts import Bind, MountedFolder
from augments.sandbox.network.rules import Network
from augments.sandbox.session.bootstrap import BOOTSTRAP, WorkerConnection
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.session.site import Enforcement, Site
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import GitRepo

_LANDLOCK_NEEDS = (
    "It needs Linux 6.7, and the right to trace its own commands. A default container withholds that, as does a "
    "kernel.yama.ptrace_scope above 1."
)
_OPEN_PORTS = "connections to the listed loopback ports are not logged, and your network may reach a server on 0.0.0.0"


class LocalSite(Site):
    def __init__(
        self,
        folder: Claim,
        runner: Confiner,
        inventory: Inventory,
        sandbox: Sandbox,
        wanted: ShareSettings,
        gpus: GpuPlan,
        stack: AsyncExitStack,
        stop: threading.Event,
    ) -> None:
        self._runner, self._inventory = runner, inventory
        self._folder = folder.path if runner.has_namespaces else plain_folder.make(folder.path)
        self._cgroups = cgroups.create(folder.path, values := sandbox.limits.resolve(local_defaults()))
        self._limits = plan_local_limits(sandbox.limits, values, self._cgroups, runner)
        self._watched_memory = self._limits.watched_memory
        self._plan_network(sandbox.network, stack)
        self.enforcement = Enforcement(
            "local",
            runner.name,
            sandbox.mode,
            runner.level,
            self._limits.report,
            (*runner.gaps(), *lacks(runner).values(), *[_OPEN_PORTS] * bool(self._ports)),
            isolated=runner.level != "none",
            gpus=str(gpus.chosen or ""),
        )
        self.lent = (*inventory.dependencies, *inventory.mounts)
        self._launches = 0
        self._workspace = self._folder / "workspace" / self._name()
        self._workspace.mkdir(parents=True)
        (self._folder / "etc").mkdir()
        asked_for, pythons = list(map(str, wanted.read_paths)), self._interpreters()
        self.root = self._choose_root([*asked_for, *pythons])
        sources = {origin: path for path, origin in inventory.origins.items() if origin}
        sources |= {os.path.realpath(mount.path): path for path, mount in inventory.mounts.items()}
        planner = SharePlanner({source: self._inside(path) for source, path in sources.items()})
        self.shared = planner.build(wanted, pythons, dependencies.recorded_places(inventory.dependencies, sources))
        self.view = View(self._folder, runner, self.shared, planner.home, self.root, offline=not sandbox.network)
        self.view.show(gpus.binds)
        self._gpus = gpus
        self.files, self._files_on_host = self.view.files, self._folder / "files"
        self._accounts = self._write_accounts(self.view.home) if runner.has_namespaces else []
        self._files = files = WorkspaceFolder(self._folder, self._workspace, self.root, inventory, runner, stop)
        files.lay_out(sources, stack)
        self._builds, self._built, self._overlay = files.builds, files.built, files.overlay
        self.notices += tuple(files.notices)
        self._mounts = self._mount()
        self.notices += tuple(notice for mount in self._mounts.values() for notice in mount.notices)
        self.environment = BASE_ENVIRONMENT | self.view.environment | {"PATH": self._search_path(asked_for, pythons)}
        self.environment["TMPDIR"] = plain_folder.shorten(folder.path, self.environment["TMPDIR"])
        if IS_MACOS:  # not every version has C.UTF-8
            self.environment.setdefault("LANG", "en_US.UTF-8")
        if files.venvs:  # the project's venv is first on the PATH, whichever one the user has activated
            self.environment.pop("VIRTUAL_ENV", None)

    def _plan_network(self, network: Network | None, stack: AsyncExitStack) -> None:
        """Use only what the runner's self-test has proved."""
        lacking, self._shares_ports = lacks(self._runner), not self._runner.has_namespaces
        self.loopback = lacking.keys().isdisjoint([probes.SERVERS, probes.PROXY])
        self._ports: list[str] | None = None
        """Under Seatbelt, the only ports for servers."""
        if self._runner.name == "landlock":
            self._network_needs = _LANDLOCK_NEEDS
        elif self._runner.name == "seatbelt":
            self._ports = seatbelt.loopback_ports(network) if self.loopback else None
            if network and probes.PROXY not in lacking:  # the profile is fixed at launch, so reserve the port now
                self._proxy_listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))

    def _why_no_server(self, port: int) -> str | None:
        if self._ports is not None and {str(port), "*"}.isdisjoint(self._ports):
            return f"shares the host's loopback, so a server needs 127.0.0.1:{port} in sandbox.network.allow"
        why = super()._why_no_server(port)
        return f"{why} here. {_LANDLOCK_NEEDS}" if why and self._runner.name == "landlock" else why

    def memory_kills(self) -> int | None:
        return None if self._watched_memory else cgroups.memory_kills(self._cgroups.get("memory"))

    def _disk_use(self) -> tuple[list[str], list[str]]:
        return self.view.disk_use()

    def _setting_for(self, program: str) -> str:
        return self.shared.setting_for(program)

    def _interpreters(self) -> list[str]:
        own = interpreters.own_paths()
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
        if not self._runner.has_namespaces:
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
        files = account_files(os.geteuid(), os.getegid(), home)
        for file, text in files.items():
            (self._folder / file).write_bytes(os.fsencode(text))
        return [Bind(str(self._folder / file), f"/{file}") for file in files]

    def _inside(self, path: str) -> str:
        return os.path.normpath(f"{self.root}/{path}")

    async def _filled(self) -> None:
        if self._files.venvs and not self._overlay:
            await on_thread(self._files.update_uv_cache)

    def _mount(self) -> dict[str, MountedFolder]:
        inventory = self._inventory
        if inventory.mounts and not self._runner.has_namespaces:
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
        system, on_host = [*system_path(), *self._gpus.programs], os.get_exec_path()

        def folders(shown: list[str]) -> list[str]:
            found = (path if path.endswith("/bin") or path in on_host else f"{path}/bin" for path in shown)
            return [path for path in found if os.path.isdir(path) and path not in system]

        own = [] if self._source() or interpreters.is_installed_as_tool() else interpreters.own_environment()
        return os.pathsep.join(
            dict.fromkeys([*project, *folders([*asked_for, *own]), *self.shared.path, *folders(pythons), *system])
        )

    def _confinement(self, read_only: bool) -> Confinement:
        self._files.check_mount_points(self._mounts)
        if self._launches:
            self.view.check_mount_points()
        self._launches += 1
        binds = [*self.view.binds, *self._accounts, *self._files.binds(writable=not read_only)]
        for path, mount in self._mounts.items():
            binds += mount.binds(self._inventory.mounts[path].writable and self.enforcement.mode != "read-only")
        return Confinement(
            binds,
            self.root,
            {},
            self._limits.options,
            resident=True,
            links=self.view.links,
            devices=self._gpus.devices,
            kernel_files=self._gpus.kernel_files,
            shared_memory=self.view.shared_memory,
            ports=self._ports or (),
            proxy_port=self._proxy_listener.getsockname()[1] if self._proxy_listener else 0,
        )

    @asynccontextmanager
    async def launch(self, read_only: bool) -> AsyncIterator[WorkerConnection]:
        program = self._limits.rlimit_code() + BOOTSTRAP
        worker = WorkerProcess(self._cgroups.get("memory"))
        try:
            yield await worker.start(lambda: self._runner.start(program, (), self._confinement(read_only)))
        finally:
            await worker.stop()
            for mount in self._mounts.values():
                mount.restore_links()
