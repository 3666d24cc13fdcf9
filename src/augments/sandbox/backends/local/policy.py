"""What a confined program may access, and the bind mounts that result."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from glob import glob
from typing import Literal

from augments.sandbox.backends.mounts import Bind
from augments.sandbox.session.site import SandboxMode

RunnerName = Literal["auto", "bubblewrap", "namespaces", "landlock", "seatbelt"]
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Under Landlock, git finds /etc/gitconfig but cannot read it, which is a fatal error.
BASE_ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": "/tmp", "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}

_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /sys/devices/system/cpu"
# /etc also holds keys, password hashes and registry tokens, so only what programs need is mounted.
_ETC = """alternatives ca-certificates crypto-policies debian_version fonts group host.conf inputrc java* ld.so.*
ld-musl* locale.alias localtime magic mime.types nsswitch.conf os-release passwd perl php pki/ca-trust pki/java
pki/tls/certs protocols python3* R services ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo texmf timezone"""
SYSTEM_GLOBS = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _ETC.split())]

HOMEBREW = "/opt/homebrew"
"""On Apple silicon. On an Intel Mac it is in /usr/local."""
# Where Xcode is installed, /usr/bin/git, make and cc run only if they can read that its licence was accepted.
_MACOS = """/System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /Library/Apple /Library/Developer
/Library/Frameworks /Library/Java/JavaVirtualMachines /private/var/db/timezone /private/var/select
/Applications/Xcode*.app /Library/Preferences/com.apple.dt.Xcode.plist"""
# Homebrew's `var` and the rest of its `etc` hold the data and the passwords of its services.
_HOMEBREW_PARTS = """bin sbin lib libexec include share opt Cellar Frameworks etc/ca-certificates
etc/openssl@*/cert.pem etc/openssl@*/certs etc/openssl@*/openssl.cnf"""
IS_MACOS = sys.platform == "darwin"


@dataclass(frozen=True)
class SandboxPolicy:
    """The program sees the system folders and these paths, at their host locations. It has no network."""

    workspace: str | os.PathLike[str]
    """Its working directory, writable unless the mode is `read-only`."""
    mode: SandboxMode = "workspace-write"
    runner: RunnerName = "auto"
    read_paths: Sequence[str | os.PathLike[str]] = ()
    write_paths: Sequence[str | os.PathLike[str]] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    """Its only environment variables, apart from a default PATH and a HOME that is an empty /tmp."""


@dataclass(frozen=True)
class Confinement:
    """A fully resolved policy. If two binds have the same target, the later one wins."""

    binds: Sequence[Bind]
    cwd: str
    environment: Mapping[str, str]
    limits: Sequence[str] = ()
    """Options for the launcher."""
    resident: bool = False
    """Whether the program is the worker, which reaps orphans and ends when its stdin closes."""
    links: Mapping[str, str] = field(default_factory=dict)
    """Links to make outside all binds, each with its target."""
    devices: Sequence[str] = ()
    """Device nodes to pass, such as those of GPUs."""
    kernel_files: Sequence[str] = ()
    """The paths in /proc that belong to no process. If given, the rest is writable, so programs can name threads."""
    shared_memory: str = ""
    """For Landlock: a writable folder that replaces /dev/shm. With it, the program gets a supervisor."""
    ports: Sequence[str] = ()
    """For Seatbelt: the loopback ports to listen on and connect to, as numbers or `*`."""
    proxy_port: int = 0
    """For Seatbelt: one more port to connect to."""


def resolve(policy: SandboxPolicy) -> Confinement:
    root = os.path.realpath(policy.workspace)
    binds = system_binds() + [in_place(path) for path in policy.read_paths]
    binds += [in_place(path, writable=True) for path in policy.write_paths]
    binds.append(in_place(root, writable=policy.mode != "read-only"))
    return Confinement(binds, root, {**BASE_ENVIRONMENT, "PATH": ":".join(system_path()), **policy.environment})


def in_place(path: str | os.PathLike[str], writable: bool = False) -> Bind:
    return Bind(os.path.realpath(path), os.path.abspath(path), writable)


def system_binds() -> list[Bind]:
    """Return the binds of the system folders. The result is cached until / or /etc changes."""
    return list(_system_binds(*(os.stat(folder).st_mtime_ns for folder in ("/", "/etc"))))


@lru_cache(maxsize=1)
def _system_binds(*as_of: int) -> list[Bind]:
    macos = [*_MACOS.split(), *(f"{HOMEBREW}/{name}" for name in _HOMEBREW_PARTS.split())] if IS_MACOS else []
    paths = [path for pattern in (*SYSTEM_GLOBS, *macos) for path in sorted(glob(pattern))]
    return [in_place(path) for path in paths if os.path.exists(path)]


def account_files(user: int, group: int, home: str) -> dict[str, str]:
    """Return the text of a sandbox's etc/passwd, etc/group and etc/hosts. They name no other user or machine."""
    name = "agent" if user else "root"
    return {
        "etc/passwd": f"{name}:x:{user}:{group}:Agent:{home}:/bin/sh\n",
        "etc/group": f"{name}:x:{group}:\n",
        "etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    }


def system_path() -> list[str]:
    """Homebrew comes first, as in its users' shells, even for a program that was not started from one."""
    homebrew = [f"{HOMEBREW}/bin", f"{HOMEBREW}/sbin"] if IS_MACOS and os.path.isdir(HOMEBREW) else []
    return [*homebrew, *SYSTEM_PATH.split(":")]


def is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
