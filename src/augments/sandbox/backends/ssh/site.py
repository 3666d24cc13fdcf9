"""One sandbox on a remote machine."""

import asyncio
import errno
import shlex
import signal
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from augments.core.errors import SandboxLostError, SandboxUnavailableError, WorkspaceError
from augments.core.tasks import by_size, despite_cancellation, on_thread
from augments.sandbox.backends.containers.handshake import PYTHON_OPTIONS
from augments.sandbox.backends.containers.sandbox import FILES, HOME, ROOT
from augments.sandbox.backends.gpus.choosing import GpuPlan, choose_gpus
from augments.sandbox.backends.local import apparmor, probes, runners
from augments.sandbox.backends.local.policy import BASE_ENVIRONMENT, SYSTEM_GLOBS, SYSTEM_PATH, Confinement, is_under
from augments.sandbox.backends.mounts import Bind
from augments.sandbox.backends.ssh.layout import PRIVATE, PROGRAMS, Machine
from augments.sandbox.backends.ssh.link import Link, WorkerInput, attempting
from augments.sandbox.backends.ssh.settings import SshSettings
from augments.sandbox.session.bootstrap import BOOTSTRAP, WorkerConnection
from augments.sandbox.session.sandbox import Report
from augments.sandbox.session.site import Enforcement, Site
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.store import Node, Store, head_of
from augments.sandbox.workspace.tree import Row

_BATCHES_IN_FLIGHT = 8
"""How many batches of file contents may be sent before the first is acknowledged."""
_NEEDS_ROOM = " It needs room for the workspace twice. Set sandbox.folder to a larger disk."
_REPORTED_SIZE = 1_000_000
"""An upload of at least this many bytes is reported, since it may be slow."""
_FIX = "It needs Linux 5.12 or later, or bubblewrap, and user namespaces: see the sysctl user.max_user_namespaces."
_APPARMOR_FIX = f"""\
AppArmor restricts user namespaces there, as on Ubuntu 24.04. These commands, run there, allow them to bubblewrap alone.
If /etc/apparmor.d has a profile for /usr/bin/bwrap already, load that one instead.
[ -e /usr/bin/bwrap ] || sudo apt-get install --yes bubblewrap
echo {shlex.quote(apparmor.PROFILE)} | sudo tee /etc/apparmor.d/augments-bwrap >/dev/null
sudo apparmor_parser --replace /etc/apparmor.d/augments-bwrap"""


class SshSite(Site):
    root, files = ROOT, FILES
    machine: Machine

    def __init__(self, settings: SshSettings, link: Link, inventory: Inventory, report: Report) -> None:
        self._settings, self._link, self._host, self._report = settings, link, settings.host, report
        self.notices = tuple(
            f"{path} was built for this machine, so it is not sent to {self._host}; use `workspace.setup`"
            for path in inventory.dependencies
        )

    async def prepare(self) -> None:
        settings, ask = self._settings, self._link.ask
        folders = [*PRIVATE, "workspace", "etc", "bin", "trial/workspace", "trial/shown"]
        async with attempting(f"lay out the sandbox on {self._host}"):
            self._gpus = gpus = (
                choose_gpus(settings.gpus, await ask("gpus"), self._host) if settings.gpus else GpuPlan()
            )
            found = await ask(
                "open", parent=settings.folder, folders=folders, system=SYSTEM_GLOBS, read_paths=settings.read_paths
            )
            self.machine = machine = Machine(**found)
            self._read_only = machine.read_only_binds(self._host, gpus.binds)
            values = settings.limits.resolve(machine.default_limits())
            files = machine.accounts() | {"trial/shown/file": "", "trial/secret": ""}
            held = await ask("prepare", files=files, links={"bin/python3": machine.python}, limits=values)
            self._limits = machine.plan_limits(settings.limits, values, held, self._host)
            name, self._runner = await self._choose_runner()
        self._has_memory_cgroup, self._watched_memory = "memory" in held, self._limits.watched_memory
        self.enforcement = Enforcement(
            "ssh", f"{name} on {self._host}", settings.mode, "full", self._limits.report, gpus=str(gpus.chosen or "")
        )
        path = ":".join(dict.fromkeys([*machine.programs, SYSTEM_PATH, *gpus.programs, PROGRAMS]))
        self.environment = BASE_ENVIRONMENT | {"PATH": path, "HOME": HOME, "TMPDIR": "/tmp"}

    def _command(self, runner: str, confinement: Confinement, *program: str) -> list[str]:
        """Return the launcher's arguments."""
        options = [*confinement.limits, *runners.mount_options(confinement), "--chdir", confinement.cwd]
        return [runner, *options, "--", self.machine.python, *PYTHON_OPTIONS, *program]

    async def _choose_runner(self) -> tuple[str, str]:
        """Return the first runner that passes the local backend's self-test there: its name, and the launcher's."""
        causes = ""
        for name, runner in {"namespaces": "namespaces", "bubblewrap": self.machine.bubblewrap}.items():
            if runner and not (failure := await self._try(runner)):
                return name, runner
            causes += f"\n  {name}: {failure if runner else 'bwrap is not on the PATH'}"
        fix = _APPARMOR_FIX if self.machine.restricted else _FIX
        raise SandboxUnavailableError(f"commands cannot be confined on {self._host}, so nothing was run:{causes}", fix)

    async def _try(self, runner: str) -> str | None:
        trial = f"{self.machine.folder}/trial"
        binds = [Bind(path := f"{trial}/{name}", path, name == "workspace") for name in ("workspace", "shown")]
        confinement = Confinement([*self._read_only, *binds], "/", {})
        words = self._command(runner, confinement, probes.SHORT_PROBE, trial, str(self.machine.port))
        result = await self._link.ask("try", words=words)
        if result["code"]:
            last: str = (result["stderr"] or f"exit code {result['code']}").splitlines()[-1]
            return last.removeprefix("augments: ")
        could = result["stdout"].splitlines()
        if could == probes.ALLOWED:
            return None
        return f"it does not confine as it should: the self-test could {', '.join(could) or 'do nothing'}"

    def memory_kills(self) -> int | None:
        return None if self._watched_memory else self._link.memory_kills

    def _disk_use(self) -> tuple[list[str], list[str]]:
        return [*PRIVATE.values()], [bind.target for bind in self._read_only]

    def _setting_for(self, program: str) -> str:
        return f"install it on {self._host}, and list its folder in `sandbox.read_paths` unless that is in /usr"

    @asynccontextmanager
    async def launch(self, read_only: bool) -> AsyncIterator[WorkerConnection]:
        link, limits, stopping = self._link, self._limits, list[asyncio.Task[str]]()

        async def stop() -> str:
            stopping[:] = stopping or [asyncio.create_task(self._stop(writer))]
            return await despite_cancellation(stopping[0])

        binds, gpus = [*self._read_only, *self.machine.own(read_only)], self._gpus
        confinement = Confinement(
            binds, ROOT, {}, limits.options, resident=True, devices=gpus.devices, kernel_files=gpus.kernel_files
        )
        points = [self.machine.folder + bind.target for bind in self._read_only if is_under(bind.target, "/tmp")]
        reader = link.output = asyncio.StreamReader()
        link.memory_kills = 0
        writer = asyncio.StreamWriter(WorkerInput(link), asyncio.Protocol(), None, asyncio.get_running_loop())
        try:
            async with attempting(f"start the worker on {self._host}"):
                words = self._command(self._runner, confinement, limits.rlimit_code() + BOOTSTRAP)
                await link.ask("launch", words=words, mount_points=points)
            yield WorkerConnection(reader, writer, stop)
        finally:
            await stop()

    async def _stop(self, writer: asyncio.StreamWriter) -> str:
        """End the worker, and say how it ended."""
        writer.close()
        self._link.end_output()
        with suppress(SandboxLostError, OSError):
            if ending := await self._link.ask("stop"):
                said = f": {ending['stderr']}" if ending["stderr"] else ""
                if self._has_memory_cgroup and ending["code"] in (-signal.SIGKILL, 128 + signal.SIGKILL):
                    said += ", perhaps because it ran out of memory; see sandbox.limits.memory"
                return f"its worker on {self._host} ended with code {ending['code']}{said}"
        return self._link.lost or "its worker did not start"

    async def _write_files(self, rows: Mapping[str, Row], when: Callable[[str, Row], int]) -> dict[str, str] | None:
        try:
            return await self._fill_from_cache(rows, when)
        except OSError as error:
            fix = _NEEDS_ROOM if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
            raise WorkspaceError(f"cannot fill the workspace on {self._host}: {error}.{fix}") from error

    async def _fill_from_cache(self, rows: Mapping[str, Row], when: Callable[[str, Row], int]) -> dict[str, str]:
        """The supervisor writes the workspace from its cache, so only the contents that it lacks are sent."""
        link = self._link
        listed = await by_size(len(rows), lambda: [(path, *row[:4], when(path, row)) for path, row in rows.items()])
        missing = [Node(*listed[index][1:5]) for index in await link.ask("plan", rows=listed)]
        if (size := sum(node.size for node in missing)) >= _REPORTED_SIZE:
            self._report(f"sending {size / 1e6:,.1f} MB to {self._host}")
        contents, sent = _contents(missing), deque[asyncio.Future[Any]]()
        while batch := await on_thread(head_of, contents):
            sent.append(await link.request("store", batch))
            if len(sent) >= _BATCHES_IN_FLIGHT:
                await link.result(sent.popleft())
        for waiter in sent:
            await link.result(waiter)
        stamps = await link.ask("unpack", root=f"{self.machine.folder}/workspace", cache_size=self._settings.cache_size)
        return dict(zip((path for path, row in rows.items() if row[0] == "file"), map(str, stamps), strict=True))


def _contents(nodes: list[Node]) -> Iterator[bytes]:
    store = Store()
    for node in nodes:
        yield from store.stream(node)
