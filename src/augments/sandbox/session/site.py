"""What a backend provides: a place for the workspace, a way to start the worker, and a report of what it enforces."""

import os
import re
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from augments.core.spec import Safe, Spec
from augments.sandbox.session.bootstrap import WorkerConnection
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.tree import Row, Tree

SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
Level = Literal["full", "partial", "none"]

_UNITS = {"t": 1 << 40, "g": 1 << 30, "m": 1 << 20, "k": 1 << 10, "": 1}


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(i?b?)", value.strip().lower()):
        return int(float(match[1]) * _UNITS[match[2]])
    raise ValueError(f"{value!r} is not a size such as 512m or 2g")


def format_size(size: int) -> str:
    return next(f"{size // factor}{unit}" for unit, factor in _UNITS.items() if size % factor == 0)


Size = Annotated[
    int,
    BeforeValidator(_parse_size),
    PlainSerializer(format_size, when_used="json"),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["512m", "2g"]}),
]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

LEAST_LIMITS = {"memory": 2 << 30, "cpus": 2.0, "pids": 1024}
CONTAINER_LIMITS = {"memory": 512 << 20, "cpus": 1.0, "pids": 128}


def limits_for(memory: int, cpus: int) -> dict[str, float]:
    """Return the default limits for a machine with this many bytes of memory and this many processors.

    Memory is half of the machine's, since a JVM's heap alone takes a quarter. `pids` grows with the cores, since build
    tools start workers for each core.
    """
    scaled = {"memory": memory // 2 >> 28 << 28, "cpus": float(cpus), "pids": 256 * cpus}
    return {name: max(value, LEAST_LIMITS[name]) for name, value in scaled.items()}


def _machine_limits() -> dict[str, float]:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return limits_for(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), cpus)


DEFAULT_LIMITS = _machine_limits()


def _above(name: str) -> Safe:
    return Safe(unless=lambda value: value is not None and value > DEFAULT_LIMITS[name])


class Limits(Spec):
    """A limit that is set here is enforced, or the sandbox does not open. A default may go unenforced."""

    memory: Annotated[Size | None, _above("memory"), Field(ge=32 << 20, le=1 << 50)] = None
    """Such as `512m`. The default is half of the machine's and at least `2g`, or `512m` in a container."""
    cpus: Annotated[float | None, _above("cpus"), Field(ge=0.01, le=4096)] = None
    """The default is all of the machine's, and 1 in a container."""
    pids: Annotated[int | None, _above("pids"), Field(ge=16, le=4_000_000)] = None
    """Processes and threads at once. The default is 256 for each processor and at least 1,024, or 128 in Docker."""
    disk: Annotated[Size | None, Safe(unless=lambda size: (size or 0) > 8 << 30), Field(ge=1 << 20, le=1 << 60)] = None
    """How much commands may write. The default is a third of the space that is free at the start."""
    old_outputs: Annotated[Size, Safe(unless=lambda size: size > 8 << 30), Field(ge=0, le=1 << 60)] = 256 << 20
    """How much a run keeps of earlier versions of ignored files, such as build output. The newest is always kept."""
    timeout: Annotated[Seconds, Safe()] = 600
    """Seconds for one command."""
    background_timeout: Annotated[Seconds, Safe()] = 3600
    """Seconds for a background job or a terminal."""

    def resolve(self, defaults: Mapping[str, float] = DEFAULT_LIMITS) -> dict[str, float]:
        """Return the memory, cpus and pids limits for a backend, with defaults for those that are not set."""
        return {name: getattr(self, name) or default for name, default in defaults.items()}


def describe_limit(name: str, value: float, means: str) -> str:
    return f"{format_size(int(value)) if name == 'memory' else f'{value:g}'} ({means})"


def _parse_count(value: Any) -> Any:
    if str(value) != "all" and not re.fullmatch(r"[1-9]\d{0,2}", str(value), re.ASCII):
        raise ValueError(f"{value!r} is neither `all` nor a number of GPUs, from 1 to 999")
    return value if value == "all" else int(value)


class Gpus(Spec):
    """The GPUs that commands may use. If they cannot be passed, the sandbox does not open."""

    count: Annotated[int | Literal["all"], BeforeValidator(_parse_count)] = "all"
    """A number, or `all`. Kubernetes needs a number."""
    vendor: Literal["nvidia", "amd"] | None = None
    """The default is the first of these that the machine has, and `nvidia` in a container."""

    def __str__(self) -> str:
        return " ".join(filter(None, (str(self.count), self.vendor, "GPU" if self.count == 1 else "GPUs")))


def _from_count(value: Any) -> Any:
    return value if value is None or isinstance(value, Mapping | Gpus) else {"count": _parse_count(value)}


GpuSetting = Annotated[
    Gpus | None, BeforeValidator(_from_count, json_schema_input_type=Gpus | int | Literal["all"] | None)
]


@dataclass(frozen=True)
class Enforcement:
    """What is enforced in one sandbox."""

    backend: str
    runner: str
    mode: SandboxMode
    level: Level
    """The level of file and network confinement. `gaps` lists what is not protected against."""
    limits: Mapping[str, str | None] = field(default_factory=dict)
    """For memory, cpus and pids: the value and what enforces it, or None if nothing does."""
    gaps: tuple[str, ...] = ()
    isolated: bool = True
    """Whether it is cut off from the network."""
    hosts: tuple[str, ...] = ()
    """What it may reach through the proxy."""
    asks: bool = False
    """Whether it may also reach hosts that the user approves."""
    as_root: bool = False
    """Whether commands run as a container's root."""
    writable_system: bool = False
    """Whether commands may write a container's whole file system, as far as their user is allowed."""
    gpus: str = ""
    """The GPUs that commands may use, such as `2 nvidia GPUs`."""

    def __str__(self) -> str:
        if self.level == "none":
            return f"{self.backend}, NOT CONFINED ({self.mode})"
        runner = f"{self.runner} (partial)" if self.level == "partial" else self.runner
        reached = [*self.hosts, "hosts that you approve"] if self.asks else self.hosts
        network = f"network only to {', '.join(reached)}" if reached else "no network"
        rights = ["as root" if self.as_root else "", "writable system" if self.writable_system else "", self.gpus]
        mode = ", ".join(filter(None, [self.mode, *rights]))
        return f"{self.backend}, {runner}, {mode}, {network if self.isolated else 'NETWORK NOT ISOLATED'}"


class Overlay(NamedTuple):
    """A workspace that starts with the files of a shared base."""

    base: Tree
    uppers: dict[str, str]
    """The worker's paths to the overlay's upper folders, which hold all changes. The key is "" for the workspace root,
    and the path plus a slash for an overlay mounted inside the workspace.
    """
    unwanted: Sequence[str] = ()
    """The base's build outputs that do not belong to this workspace."""


class Site(ABC):
    """A provisioned sandbox: where its workspace is, and how to launch its worker. Paths are as seen from inside."""

    root: str
    files: str
    """A folder outside the workspace that is always writable, for what belongs to the session."""
    environment: dict[str, str]
    """The variables for commands. They are read after the worker has been launched."""
    enforcement: Enforcement
    lent: tuple[str, ...] = ()
    """Workspace paths that the backend supplies itself, such as mounts. Snapshots skip them."""
    loopback: bool = True
    notices: tuple[str, ...] = ()
    _builds: tuple[str, ...] = ()
    """The build outputs copied from the host at the time `_built`. Snapshots include only those that change."""
    _built: int = 0
    _overlay: Overlay | None = None
    _extended: Inventory | None = None
    """What the workspace starts with, if the backend has added to the manifest's files."""
    _setup: tuple[str, ...] = ()
    """Commands that run before the manifest's `setup`."""
    _files_on_host: Path | None = None
    """Where `files` is on this machine, if the worker runs on this kernel and may send it descriptors."""
    _watched_memory: int | None = None
    """The memory limit, if the worker's watchdog must enforce it."""
    _shares_ports: bool = False
    """Whether servers in the sandbox listen on the host's own loopback."""
    _proxy_listener: socket.socket | None = None
    """The proxy's socket, if commands connect to it on the host and not through the worker."""
    _network_needs: str = "It needs bubblewrap, namespaces or a container, in a mode that confines."

    def _why_no_server(self, port: int) -> str | None:
        """Return why commands cannot listen on this port, or None if they can."""
        return None if self.loopback else "has no loopback for a server to listen on"

    async def _write_files(self, rows: Mapping[str, Row], when: Callable[[str, Row], int]) -> dict[str, str] | None:
        """Write the empty workspace's first files and return their stamps, or return None to leave it to the worker."""
        return None

    async def _filled(self) -> None:  # noqa: B027
        """Called once the workspace has its files, before any command."""

    def _disk_use(self) -> tuple[list[str], list[str]]:
        """Return the folders besides the workspace that count toward the disk limit, and the subfolders to exclude."""
        return [self.files, *filter(None, map(self.environment.get, ("HOME", "TMPDIR")))], []

    def _setting_for(self, program: str) -> str:
        """Return advice on how to make the host's program at this path available in the sandbox."""
        return "install it in the sandbox's image (`sandbox.image`)"

    def memory_kills(self) -> int | None:
        """Return how many processes the memory limit has killed, or None to use the worker's count."""
        return None

    @abstractmethod
    def launch(self, read_only: bool) -> AbstractAsyncContextManager[WorkerConnection]:
        """Run `python -c BOOTSTRAP`, confined. On exit, nothing that it started is left running.

        A read-only session launches twice: once to fill the workspace, and again without write access.
        """
