"""One Docker sandbox.

The volumes are first created with a "holder" container that is never started. Its root is writable, so the folders can
be created with the sandbox's user as their owner. The real container then mounts these volumes, and the engine removes
them along with it.
"""

import asyncio
import io
import re
import tarfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from docker.errors import APIError, DockerException

from augments.core.errors import SandboxUnavailableError, WorkspaceError
from augments.core.locks import Claim
from augments.core.tasks import despite_cancellation, on_thread, stoppable, to_thread
from augments.sandbox.backends.containers import python
from augments.sandbox.backends.containers.handshake import PYTHON_OPTIONS, Handshake, names_gvisor, read_handshake
from augments.sandbox.backends.containers.sandbox import FILES, HOME, ROOT, dependency_notices
from augments.sandbox.backends.docker import host_config
from augments.sandbox.backends.docker.building import built_image
from augments.sandbox.backends.docker.devcontainer import DevContainer
from augments.sandbox.backends.docker.direct_socket import START, DirectSocket, shares_our_kernel
from augments.sandbox.backends.docker.engine import Engine, attempting, cause
from augments.sandbox.backends.docker.image import Image
from augments.sandbox.backends.docker.mounting import Mounting
from augments.sandbox.backends.docker.settings import DockerSettings
from augments.sandbox.backends.docker.streams import Streams
from augments.sandbox.backends.gpus.drivers import HIDE_NVIDIA
from augments.sandbox.backends.sweeping import SESSION, labels_of
from augments.sandbox.session.bootstrap import WorkerConnection
from augments.sandbox.session.sandbox import Report
from augments.sandbox.session.site import Enforcement, Site
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.paths import parents, within

_GVISOR_ROOT = "under gVisor, root may open the worker's streams through /proc, and so falsify what the sandbox reports"
_without_python: set[str] = set()
"""The ids of images that are known to need a copy of the host's Python."""


class DockerSite(Site):
    root, files = ROOT, FILES

    def __init__(self, sandbox: DockerSettings, claim: Claim, inventory: Inventory) -> None:
        self._sandbox, self._claim, self._inventory = sandbox, claim, inventory
        self._devcontainer: DevContainer | None = None
        self._stopping = threading.Event()
        self._cleanup = ExitStack()
        self._engine: Engine
        self._has_our_python = False
        self.lent, self.notices = tuple(inventory.mounts), tuple(dependency_notices(inventory))

    async def prepare(self, report: Report) -> None:
        if path := self._sandbox.devcontainer:
            self._devcontainer = await on_thread(DevContainer, path)
            self._sandbox = self._devcontainer.settings(self._sandbox)
            self._setup = self._devcontainer.commands(ROOT, {})  # the real values are known once the worker has started
        await on_thread(self._connect)
        self._image = Image(self._engine, *await self._find_image(report), labels_of(self._claim), self._stopping)
        self._cleanup.callback(self._image.close)
        await stoppable(self._read_image, self._stopping)
        await on_thread(self._lay_out)

    async def _find_image(self, report: Report) -> tuple[str, dict[str, Any]]:
        sandbox = self._sandbox
        if sandbox.build:
            return await built_image(self._engine, sandbox.build, sandbox.pull == "always", report)
        image = None if sandbox.pull == "always" else await on_thread(self._engine.image, sandbox.image)
        if not image and sandbox.pull != "never":
            stop, soon = threading.Event(), asyncio.get_running_loop().call_soon_threadsafe
            self._cleanup.callback(stop.set)
            await to_thread(self._engine.pull, sandbox.image, lambda text: soon(report, text), stop)
            image = await on_thread(self._engine.image, sandbox.image)
        if not image:
            raise SandboxUnavailableError(
                f"the engine does not have the image {sandbox.image}", f"Run: docker pull {sandbox.image}"
            )
        return sandbox.image, image

    def _connect(self) -> None:
        sandbox = self._sandbox
        self._engine = engine = self._cleanup.enter_context(Engine())
        engine.require_runtime(sandbox.runtime)
        runtime = sandbox.runtime or engine.info.get("DefaultRuntime", "runc")
        self._gvisor = names_gvisor(runtime)
        self._limits, report = host_config.plan_limits(sandbox.limits, engine.info, self._gvisor)
        self._devices = host_config.request_gpus(sandbox._gpus, engine) if sandbox._gpus else {}
        self.enforcement = Enforcement("docker", runtime, sandbox.mode, "full", report, gpus=str(sandbox._gpus or ""))
        engine.sweep()

    def _read_image(self) -> None:
        """Choose the user and the workspace's folder, and read the files that the image has there."""
        sandbox, inventory = self._sandbox, self._inventory
        self._account = account = self._image.user(sandbox.user)
        self._mounting = Mounting(inventory, sandbox.mode == "read-only")
        if account.is_root and (sandbox.writable_system or sandbox.user != account.ids):
            self._mounting.refuse_outputs_for_root()
        self._user = self._mounting.user(account.ids, self._engine)
        writable = sandbox.writable_system and sandbox.mode != "read-only"
        gaps = (_GVISOR_ROOT,) if self._gvisor and account.is_root else ()
        self.enforcement = replace(self.enforcement, as_root=account.is_root, writable_system=writable, gaps=gaps)
        self.root, notice = self._image.workdir(sandbox.workdir)
        self.notices += (notice,) if notice else ()
        # If the user cannot enter a parent of the workspace, an empty volume is mounted over that parent. The user
        # could not read its files anyway.
        may_enter_all = writable and account.is_root
        self._blocking_parent = None if may_enter_all else self._image.blocking_parent(self.root, account)
        if sandbox.workdir and inventory.is_current and "." not in self.lent:  # a saved workspace has these files
            self._extended = self._image.folder(self.root).under(inventory)

    def _disk_use(self) -> tuple[list[str], list[str]]:
        if self.enforcement.writable_system:
            return ["/"], ["/proc", "/sys", "/dev"]
        return super()._disk_use()

    def _lay_out(self) -> None:
        try:
            binds = self._mounting.binds(self.root, self._user, self._claim.path, self._cleanup)
            self._binds = list({bind.target: bind for bind in binds}.values())
        except OSError as error:
            raise WorkspaceError(f"cannot mount {error.filename}: {error.strerror}") from error
        self.notices += tuple(self._mounting.notices)
        root, labels = self.root, labels_of(self._claim)
        starts_empty = {"/sandbox": True, "/tmp": not self._sandbox.writable_system, root: True}
        inner = [path for path in self._image.volumes_in(root) if self._sandbox.workdir and not self._is_lent(path)]
        starts_empty |= dict.fromkeys(filter(None, [*inner, self._blocking_parent]), True)
        starts_empty |= {python.PLACE: True} if self._account.is_root else {}
        volumes = [
            {"Type": "volume", "Target": target, "VolumeOptions": {"NoCopy": empty, "Labels": labels}}
            for target, empty in starts_empty.items()
        ]
        self._cleanup.callback(self._engine.remove, f"{SESSION}={self._claim.name}")
        with attempting("make the sandbox's volumes"):
            self._holder = self._create(["true"], {"NetworkMode": "none", "Mounts": volumes})
            # Otherwise the engine would create a mount point's parent folders as root.
            points = [*self.lent, *(f"{path.removeprefix(f'{root}/')}/." for path in inner)]
            mount_parents = {f"{root}/{folder}": 0o755 for path in points for folder in parents(path)[1:]}
            folders = {"/": {root: 0o755, "/tmp": 0o1777}, "/sandbox": {HOME: 0o700, FILES: 0o700}, root: mount_parents}
            # Each archive takes about 60 ms, but Podman writes an archive only to the volume that it is sent to.
            if (self._engine.info.get("ContainerdCommit") or {}).get("ID"):
                folders = {"/": {path: mode for modes in folders.values() for path, mode in modes.items()}}
            for top in filter(folders.get, folders):
                self._make_folders(top, folders[top])

    def _is_lent(self, path: str) -> bool:
        return any(within(path.removeprefix(f"{self.root}/"), lent) for lent in self.lent)

    def _make_folders(self, top: str, modes: dict[str, int]) -> None:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path, mode in modes.items():
                entry = tarfile.TarInfo(path.removeprefix(top).lstrip("/"))
                entry.type, entry.mode = tarfile.DIRTYPE, mode
                entry.uid, entry.gid = map(int, self._user.split(":"))
                archive.addfile(entry)
        self._engine.api.put_archive(self._holder, top, buffer.getvalue())

    def _create(self, argv: list[str], host: dict[str, Any], **more: Any) -> str:
        config: dict[str, Any] = {"Image": self._image.id, "Entrypoint": argv, "Cmd": []}
        config |= {"User": self._user, "WorkingDir": "/"}
        config |= {"Labels": labels_of(self._claim), "Healthcheck": {"Test": ["NONE"]}, "HostConfig": host}
        return str(self._engine.api.create_container_from_config(config | more)["Id"])

    def _mounts(self, read_only: bool) -> Iterator[dict[str, Any]]:
        """Yield the container's mounts. Our copy of Python is read-only, or root could change the worker's code."""
        protects = read_only or (self._has_our_python and self._account.is_root)
        for held in self._engine.api.inspect_container(self._holder)["Mounts"] if protects else ():
            target = held["Destination"]
            in_workspace = within(target, self.root) and "." not in self.lent and not self._is_lent(target)
            if target == python.PLACE or (read_only and in_workspace):
                volume = {"Type": "volume", "Source": held["Name"], "Target": target}
                yield {**volume, "ReadOnly": True, "VolumeOptions": {"NoCopy": True}}
        for bind in self._binds:
            # Before Docker 25, what is mounted below a read-only bind stays writable.
            options = {"ReadOnly": not bind.writable, "BindOptions": {"NonRecursive": True}}
            yield {"Type": "bind", "Source": bind.source, "Target": bind.target, **options}

    def _create_worker(self, read_only: bool, more_mounts: list[dict[str, Any]]) -> str:
        script = 'exec python3 "$@"'
        if self._image.id in _without_python:
            script = f'export AUGMENTS_PYTHON={python.PLACE}/run; exec $AUGMENTS_PYTHON "$@"'
            if not self._has_our_python:
                volume, inside = (python.PLACE, "") if self._account.is_root else ("/sandbox", "python/")
                self._has_our_python = self._engine.api.put_archive(self._holder, volume, python.bundle(inside))
        host = host_config.HARDENED | self._limits | {"Runtime": self.enforcement.runner, "VolumesFrom": [self._holder]}
        host["Mounts"] = [*self._mounts(read_only), *more_mounts]
        host |= self._devices | {"GroupAdd": [*self._account.groups, *self._devices.get("GroupAdd", ())]}
        if self._sandbox.writable_system and not read_only:
            host |= {"ReadonlyRootfs": False, "CapAdd": host_config.ROOT_CAPABILITIES if self._account.is_root else []}
        streams = dict.fromkeys(["OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"], True)
        argv = ["/bin/sh", "-c", script, "sh", *PYTHON_OPTIONS, START]
        variables = [] if self._devices or self._sandbox.runtime else ["=".join(HIDE_NVIDIA)]
        return self._create(argv, host, Hostname="sandbox", Env=variables, **streams)

    def _create_with_direct_socket(self, read_only: bool, stack: AsyncExitStack) -> tuple[str, DirectSocket | None]:
        if shares_our_kernel(self._engine) and not self._gvisor:
            with suppress(APIError, OSError):  # an engine outside our own container cannot see the socket
                stack.callback((direct_socket := DirectSocket(self._claim.path)).close)
                return self._create_worker(read_only, [direct_socket.mount]), direct_socket
        return self._create_worker(read_only, []), None

    def _start(self, read_only: bool, stack: AsyncExitStack) -> tuple[str, Streams, DirectSocket | None]:
        api = self._engine.api
        with attempting(f"start a container of {self._image.name}"):
            container, direct_socket = self._create_with_direct_socket(read_only, stack)
            stack.push_async_callback(on_thread, self._stop, container)
            attached = Streams(api.attach_socket(container, dict.fromkeys(["stdin", "stdout", "stderr", "stream"], 1)))
            stack.callback(attached.close)
            try:
                api.start(container)
            except DockerException as error:
                if self._devices and re.search("device|nvidia", cause(error), re.IGNORECASE):
                    problem = f"sandbox.gpus: the engine cannot pass {self.enforcement.gpus}: {cause(error)}"
                    raise SandboxUnavailableError(problem, host_config.GPU_ADVICE) from error
                if "/bin/sh" not in cause(error):
                    raise
                fix = "Add this line to its Dockerfile: COPY --from=busybox:uclibc /bin/ /bin/"
                raise SandboxUnavailableError(f"the image {self._image.name} has no /bin/sh", fix) from error
        return container, attached, direct_socket

    def _stop(self, container: str, volumes: bool = True) -> None:
        with suppress(DockerException, OSError):  # `remove` tries again
            self._engine.remove_container(container, volumes)

    @asynccontextmanager
    async def launch(self, read_only: bool) -> AsyncIterator[WorkerConnection]:
        while True:
            bundled = self._image.id in _without_python
            async with AsyncExitStack() as stack:
                container, streams, direct_socket = await on_thread(self._start, read_only, stack)
                await streams.open()
                if handshake := await read_handshake(streams):
                    self._accept(handshake)
                    if direct := direct_socket and direct_socket.take():
                        await streams.switch_to(direct)
                    if read_only or self._sandbox.mode != "read-only":  # no other container will need the holder
                        removing = asyncio.create_task(on_thread(self._stop, self._holder, False))
                        stack.push_async_callback(despite_cancellation, removing)
                    yield WorkerConnection(streams, streams.writer, partial(self._diagnose, container, streams))
                    return
                architecture = self._image.architecture
                problem = await self._diagnose(container, streams) if bundled else python.problem(architecture)
            if problem:
                raise SandboxUnavailableError(
                    f"the image {self._image.name} has no complete Python 3.8+, and the host's fails: {problem}",
                    python.INSTALL_ADVICE,
                )
            _without_python.add(self._image.id)

    def _accept(self, handshake: Handshake) -> None:
        if self._gvisor and not handshake.gvisor:
            raise SandboxUnavailableError(
                f"the runtime {self.enforcement.runner!r} is not gVisor, as its kernel log shows, so nothing was run",
                "Point it at runsc in the engine's daemon.json.",
            )
        handshake.require(self._sandbox._gpus, host_config.GPU_ADVICE)
        self.environment = handshake.environment | (handshake.own_folders if self.enforcement.writable_system else {})
        if name := self._account.name or ("root" if self.enforcement.writable_system and self._account.is_root else ""):
            self.environment["USER"] = name
        if self._devcontainer:
            self.environment = self._devcontainer.environment(self.root, self.environment)
            self._setup = self._devcontainer.commands(self.root, self.environment)

    async def _diagnose(self, container: str, streams: Streams) -> str:
        def examine() -> str:
            self._engine.remove_container(container)
            code, out_of_memory = self._engine.exit_status(container)
            if out_of_memory and code != "0":
                return "it ran out of memory; raise sandbox.limits.memory"
            said = bytes(streams.stderr).decode(errors="replace").strip()
            return f"its container was stopped, or ended, with code {code}" + (f": {said}" if said else "")

        try:
            return await to_thread(examine)
        except (DockerException, OSError) as error:
            return f"the Docker engine is gone: {cause(error)}"

    def remove(self) -> None:
        try:
            self._cleanup.close()
        except (DockerException, OSError):
            self._claim.release()  # the engine is unreachable, so a later sweep cleans up
        else:
            self._claim.remove()
