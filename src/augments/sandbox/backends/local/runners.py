"""The ways to confine a program on this machine. Each turns a confinement into a command line."""

import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.local.interpreters import base_python
from augments.sandbox.backends.local.policy import Confinement, is_under
from augments.sandbox.backends.mounts import Bind
from augments.sandbox.session.site import Level

_LAUNCH = f"import sys; sys.path.append({str(Path(__file__).parent)!a}); from launcher.main import main; main()"


class Confiner(ABC):
    name: str
    level: Level = "partial"
    remaps = False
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


def _launcher(runner: str, confinement: Confinement, *options: str) -> list[str]:
    python = [base_python(), "-I", "-S", "-c", _LAUNCH]
    return [*python, runner, *confinement.limits, *options, "--chdir", confinement.cwd, "--"]


def _mounts(confinement: Confinement) -> Iterator[str]:
    yield from ("--as-pid-1",) if confinement.resident else ("--die-with-parent", "--new-session")
    yield from ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm", "--tmpfs", "/tmp")
    shown: list[Bind] = []
    for bind in sorted({bind.target: bind for bind in confinement.binds}.values(), key=lambda b: b.target.count("/")):
        above = next((other for other in reversed(shown) if is_under(bind.target, other.target)), None)
        if above and _shows(above, bind):
            continue
        shown.append(bind)
        if bind.layers:
            yield from ("--try-layers" if bind.optional else "--layers", bind.source, bind.layers, bind.target)
        else:
            yield from ("--bind" if bind.writable else "--ro-bind", bind.source, bind.target)
    for path, target in confinement.links.items():
        yield from ("--symlink", target, path)
    for target in ("/proc", "/dev", "/", *(bind.target for bind in shown if bind.layers and not bind.writable)):
        yield from ("--remount-ro", target)


def _shows(above: Bind, bind: Bind) -> bool:
    """True if a read-only bind of a parent folder already provides this bind."""
    plain = not (above.writable or bind.writable or bind.layers)
    return plain and above.source + bind.target.removeprefix(above.target) == bind.source


class Bubblewrap(Confiner):
    name = "bubblewrap"
    level = "full"
    remaps = True

    def prefix(self, confinement: Confinement) -> list[str]:
        # A relative folder on the PATH could be inside an untrusted project.
        folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
        if not (program := shutil.which("bwrap", path=os.pathsep.join(folders))):
            raise SandboxUnavailableError("bwrap is not on the PATH")
        return _launcher(program, confinement, *_mounts(confinement))


class Namespaces(Confiner):
    name = "namespaces"
    level = "full"
    remaps = True

    def prefix(self, confinement: Confinement) -> list[str]:
        return _launcher(self.name, confinement, *_mounts(confinement))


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
        return _launcher(f"landlock:{abi}", confinement, *(word for rule in rules for word in rule))

    def gaps(self) -> tuple[str, ...]:
        signals = ("commands can signal your other processes (Landlock ABI below 6)",) if self.abi() < 6 else ()
        return (
            "commands can change the modes, times and extended attributes of your files outside the workspace",
            "commands can tell whether a path exists, and list the machine's processes",
            *signals,
        )


class Seatbelt(Confiner):
    name = "seatbelt"

    _PROFILE = """(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata pseudo-tty ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (subpath "/System/Library") (subpath "/System/Cryptexes")
  (subpath "/System/Volumes/Preboot/Cryptexes") (subpath "/Library/Apple") (subpath "/Library/Developer")
  (subpath "/Library/Frameworks") (subpath "/Applications/Xcode.app") (subpath "/private/var/db/timezone")
  (subpath "/private/var/select") (subpath "/opt/homebrew/Cellar") (subpath "/opt/homebrew/opt")
  (subpath "/opt/homebrew/lib") (subpath "/opt/homebrew/bin") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""

    def prefix(self, confinement: Confinement) -> list[str]:
        # Paths go in as parameters, so that none is ever read as part of the profile.
        profile, parameters = self._PROFILE, []
        for index, bind in enumerate(confinement.binds):
            profile += f'(allow file-read*{" file-write*" * bind.writable} (subpath (param "P{index}")))\n'
            parameters += ["-D", f"P{index}={bind.source}"]
        return [*_launcher("none", confinement), "/usr/bin/sandbox-exec", "-p", profile, *parameters, "--"]

    def gaps(self) -> tuple[str, ...]:
        return ("commands can tell whether a path exists", "a command that detaches itself can outlive the session")


class Unconfined(Confiner):
    name = "none"
    level = "none"

    def prefix(self, confinement: Confinement) -> list[str]:
        return _launcher(self.name, confinement)

    def gaps(self) -> tuple[str, ...]:
        return ("commands have the same access as you, to your files and to the network",)


RUNNERS: dict[str, Confiner] = {runner.name: runner for runner in (Bubblewrap(), Namespaces(), Landlock(), Seatbelt())}


def native_runners() -> tuple[str, ...]:
    """The runners of this platform, best first."""
    return {"linux": ("bubblewrap", "namespaces", "landlock"), "darwin": ("seatbelt",)}.get(sys.platform, ())
