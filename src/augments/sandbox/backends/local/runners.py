"""The ways to confine a program on this machine. Each turns a confinement into a command line."""

import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from subprocess import PIPE, Popen

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.local import fork_server, seatbelt, systemd
from augments.sandbox.backends.local.fork_server import ForkedProcess
from augments.sandbox.backends.local.interpreters import base_python
from augments.sandbox.backends.local.launcher import find_bubblewrap
from augments.sandbox.backends.local.policy import IS_MACOS, Confinement, system_binds
from augments.sandbox.backends.mounts import Bind
from augments.sandbox.session.site import Level
from augments.sandbox.worker.processes import OWN_SIGNALS

_LAUNCH = f"import sys; sys.path.append({str(Path(__file__).parent)!a}); from launcher.main import main; main()"
_SPECIAL = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm", "--tmpfs", "/tmp")


class Confiner(ABC):
    name: str
    level: Level = "partial"
    has_namespaces = False
    """True if it has mount and network namespaces, so it can remap or hide a path and provide a loopback."""

    @abstractmethod
    def prefix(self, confinement: Confinement) -> list[str]:
        """Return the arguments that go before the command."""

    def gaps(self) -> tuple[str, ...]:
        """Describe what this runner does not protect against."""
        return ()

    def wrap(self, argv: Sequence[str], confinement: Confinement) -> list[str]:
        variables = [f"{name}={value}" for name, value in confinement.environment.items()]
        clean = [shutil.which("env", path=os.defpath) or "/usr/bin/env", "-i"]
        # The variables are set last, so that none, such as LD_PRELOAD, acts on a launcher that is not yet confined.
        return [*clean, *self.prefix(confinement), *([*clean, *variables] if variables else []), *argv]

    def start(self, program: str, arguments: Sequence[str], confinement: Confinement) -> "Popen[bytes] | ForkedProcess":
        """Start a confined Python program, with pipes for its streams."""
        if cgroup := _unified_cgroup(confinement):
            confinement = replace(confinement, limits=["--wait", *confinement.limits])
        argv = self.wrap([base_python(), "-I", "-S", "-B", "-X", "utf8", "-c", program, *arguments], confinement)
        # In a new session, the terminal's Ctrl-C does not reach the worker, so its changes can still be collected.
        process = Popen(argv, 0, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd="/", env={}, start_new_session=True)
        if cgroup:
            _place(process, cgroup)
        return process

    def warm_up(self) -> None:  # noqa: B027
        """Start what `start` will need, and do not wait for it."""

    def begin(self, cgroup: Path | None = None) -> AbstractContextManager["Confiner"]:
        """Return the runner for one sandbox. It may begin to start a process while the caller prepares the files."""
        return nullcontext(self)


def _unified_cgroup(confinement: Confinement) -> Path | None:
    folders = (Path(value) for option, value in pairwise(confinement.limits) if option == "--cgroup")
    return next((folder for folder in folders if (folder / "cgroup.controllers").exists()), None)


def _place(launcher: "Popen[bytes]", cgroup: Path) -> None:
    """Move a launcher to its cgroup while its interpreter starts, and then let it go on."""
    assert launcher.stdin
    try:
        systemd.move(launcher.pid, cgroup)
        launcher.stdin.write(b"!")
    except BaseException:
        with launcher:
            launcher.kill()
        raise


def _launcher(runner: str, confinement: Confinement, *options: str) -> list[str]:
    python = [base_python(), "-I", "-S", "-c", _LAUNCH]
    return [*python, runner, *confinement.limits, *options, "--chdir", confinement.cwd, "--"]


def mount_options(confinement: Confinement) -> list[str]:
    lifetime = ("--as-pid-1",) if confinement.resident else ("--die-with-parent", "--new-session")
    return [*lifetime, *_SPECIAL, *_binds(confinement.binds), *_last_steps(confinement)]


def _binds(binds: Sequence[Bind], mounted: Collection[Bind] = ()) -> Iterator[str]:
    """Yield the options for binds, parents first. One that is `mounted` is repeated only if another hides it."""
    shown: dict[str, Bind] = {}
    added: set[str] = set()
    for bind in sorted({bind.target: bind for bind in binds}.values(), key=lambda bind: bind.target.count("/")):
        folder = bind.target
        while folder and folder not in shown:
            folder = folder.rpartition("/")[0]
        above = shown.get(folder or "/")
        hidden = above is not None and above.target in added
        if above and _shows(above, bind):
            continue
        shown[bind.target] = bind
        if bind in mounted and not hidden:
            continue
        added.add(bind.target)
        if bind.layers:
            source = os.path.realpath(bind.source)
            yield from ("--try-layers" if bind.optional else "--layers", source, bind.layers, bind.target)
        else:
            yield from ("--bind" if bind.writable else "--ro-bind", bind.source, bind.target)


def _last_steps(confinement: Confinement) -> Iterator[str]:
    for path, target in confinement.links.items():
        yield from ("--symlink", target, path)
    binds = {bind.target: bind for bind in confinement.binds}.values()
    for node in confinement.devices:
        yield from ("--dev-bind", node, node)
    for path in confinement.kernel_files:
        yield from ("--ro-bind", path, path)
    proc = () if confinement.kernel_files else ("/proc",)
    for target in (*proc, "/dev", "/", *(bind.target for bind in binds if bind.layers and not bind.writable)):
        yield from ("--remount-ro", target)


def _shows(above: Bind, bind: Bind) -> bool:
    """True if a read-only bind of a parent folder already provides this bind."""
    plain = not (above.writable or bind.writable or bind.layers)
    return plain and above.source + bind.target.removeprefix(above.target) == bind.source


class Bubblewrap(Confiner):
    name = "bubblewrap"
    level = "full"
    has_namespaces = True

    def prefix(self, confinement: Confinement) -> list[str]:
        if not (program := find_bubblewrap()):
            raise SandboxUnavailableError("bwrap is not on the PATH")
        return _launcher(program, confinement, *mount_options(confinement))


class Namespaces(Confiner):
    name = "namespaces"
    level = "full"
    has_namespaces = True

    def prefix(self, confinement: Confinement) -> list[str]:
        return _launcher(self.name, confinement, *mount_options(confinement))


class ForkedNamespaces(Namespaces):
    """Starts a Python program as a child of the fork server, which saves starting two interpreters."""

    def __init__(self) -> None:
        self._begun: list[tuple[ForkedProcess, set[Bind]]] = []

    def _fork(self, for_worker: bool, cgroup: Path | None) -> tuple[ForkedProcess, set[Bind]]:
        """Fork, and mount the system folders. The account files are left out, since most sandboxes replace them."""
        common = [bind for bind in system_binds() if bind.target not in ("/etc/passwd", "/etc/group")]
        return ForkedProcess([*_SPECIAL, *_binds(common)], for_worker, cgroup), set(common)

    def warm_up(self) -> None:
        fork_server.start()

    @contextmanager
    def begin(self, cgroup: Path | None = None) -> Iterator[Confiner]:
        runner = ForkedNamespaces()
        runner._begun.append(begun := self._fork(True, cgroup))
        with closing(begun[0]):
            yield runner

    def start(self, program: str, arguments: Sequence[str], confinement: Confinement) -> ForkedProcess:
        process, mounted = (
            self._begun.pop() if self._begun else self._fork(confinement.resident, _unified_cgroup(confinement))
        )
        try:
            options = [*confinement.limits, *_binds(confinement.binds, mounted), *_last_steps(confinement)]
            process.run([*options, "--chdir", confinement.cwd], program, arguments)
        except BaseException:
            process.close()
            raise
        return process


class Landlock(Confiner):
    name = "landlock"

    def abi(self) -> int:
        from augments.sandbox.backends.local.launcher.landlock import abi_version

        return abi_version()

    def prefix(self, confinement: Confinement) -> list[str]:
        if (abi := self.abi()) < 3:
            found = f"ABI {abi}, which cannot stop truncation" if abi else "no Landlock"
            raise SandboxUnavailableError(f"this kernel has {found}; this runner needs Linux 6.2 with Landlock enabled")
        rules = [("--bind" if bind.writable else "--ro-bind", bind.source, bind.source) for bind in confinement.binds]
        options = [word for rule in rules for word in rule]
        if confinement.shared_memory:
            options += ["--supervise", confinement.shared_memory]
        return _launcher(f"landlock:{abi}", confinement, *options)

    def gaps(self) -> tuple[str, ...]:
        signals = ("commands can signal your other processes (Landlock ABI below 6)",) if self.abi() < 6 else ()
        return (
            "commands can change the modes, times and extended attributes of your files outside the workspace",
            "commands can tell whether a path exists, list the machine's processes, and lower the priority of yours",
            "a server in the sandbox takes a port of the machine's loopback, where every local user can reach it",
            *signals,
        )


class Seatbelt(Confiner):
    name = "seatbelt"

    def prefix(self, confinement: Confinement) -> list[str]:
        return [*_launcher("none", confinement), *seatbelt.command_line(confinement)]

    def start(self, program: str, arguments: Sequence[str], confinement: Confinement) -> "Popen[bytes] | ForkedProcess":
        return super().start(program, arguments, replace(confinement, environment={OWN_SIGNALS: "1"}))

    def gaps(self) -> tuple[str, ...]:
        return (
            "commands can tell whether a path exists, list the machine's processes, and use your named semaphores",
            "a command that detaches itself outlives its deadline, and the session too if it kills the worker",
        )


class Unconfined(Confiner):
    name = "none"
    level = "none"

    def prefix(self, confinement: Confinement) -> list[str]:
        return _launcher(self.name, confinement)

    def gaps(self) -> tuple[str, ...]:
        detached = ("a command that detaches itself can outlive the session",) if IS_MACOS else ()
        return ("commands have the same access as you, to your files and to the network", *detached)


COMMAND_LINES: dict[str, Confiner] = {r.name: r for r in (Bubblewrap(), Namespaces(), Landlock(), Seatbelt())}
"""The runners for `confine`, best first."""
RUNNERS: dict[str, Confiner] = {r.name: r for r in (ForkedNamespaces(), Bubblewrap(), Landlock(), Seatbelt())}
"""The runners for sandboxes, best first."""


def native_runners() -> tuple[str, ...]:
    """The runners of this platform."""
    return {"linux": ("bubblewrap", "namespaces", "landlock"), "darwin": ("seatbelt",)}.get(sys.platform, ())
