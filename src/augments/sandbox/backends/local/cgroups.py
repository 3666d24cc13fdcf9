"""Limit a sandbox's memory, cpus and processes. Its cgroups are children of the caller's in v1, but not in v2."""

import math
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.local import systemd

PREFIX = "augments-"
_CONTROLLERS = {"memory": "memory", "cpus": "cpu", "pids": "pids"}
_PERIOD = 100_000


def parents(proc: Path = Path("/proc/self")) -> dict[str, tuple[Path, int]]:
    """For each limit, the caller's own cgroup and its version."""
    return _parents(_read(f"{proc}/cgroup"), _read(f"{proc}/mountinfo"))


@lru_cache(maxsize=1)
def _parents(cgroup: str, mountinfo: str) -> dict[str, tuple[Path, int]]:
    groups = [line.split(":", 2)[1:] for line in cgroup.splitlines()]
    mounts = [line.split() for line in mountinfo.splitlines()]
    found: dict[str, tuple[Path, int]] = {}
    for kind, version in (("cgroup", 1), ("cgroup2", 2)):
        for mount in (mount for mount in mounts if mount[-3] == kind):
            for limit, controller in _CONTROLLERS.items():
                if version == 1 and controller not in mount[-1].split(","):
                    continue
                name = controller if version == 1 else ""
                paths = [
                    path for names, path in groups if name in names.split(",") and Path(path).is_relative_to(mount[3])
                ]
                if paths:
                    found.setdefault(limit, (Path(mount[4], Path(paths[0]).relative_to(mount[3])), version))
    return found


def _settings(limit: str, value: float, version: int) -> list[tuple[str, str]]:
    """Return (file, value) pairs: first the one that sets the limit, then those that only some kernels have."""
    number = str(int(value * _PERIOD if limit == "cpus" else value))
    return {
        ("memory", 1): [("memory.limit_in_bytes", number), ("memory.memsw.limit_in_bytes", number)],
        ("memory", 2): [("memory.max", number), ("memory.swap.max", "0")],
        ("cpus", 1): [("cpu.cfs_quota_us", number)],
        ("cpus", 2): [("cpu.max", f"{number} {_PERIOD}")],
    }.get((limit, version), [("pids.max", number)])


def _write(file: str, text: str) -> None:
    with open(os.open(file, os.O_WRONLY), "wb", 0) as control:
        control.write(text.encode())


def _read(file: str) -> str:
    with suppress(OSError), open(file, "rb", 0) as control:
        return control.read().decode(errors="replace")
    return ""


def _limit_of(folder: Path, limit: str, version: int) -> float:
    words = _read(f"{folder}/{_settings(limit, 0, version)[0][0]}").split()
    if not (words and words[0].isdecimal()):
        return math.inf
    return int(words[0]) / int(words[1]) if words[1:] else int(words[0])


def inherited_limit(limit: str) -> float:
    """Return the lowest such limit of the caller's cgroup and its ancestors."""
    if not (own := parents().get(limit)):
        return math.inf
    return min(_limit_of(folder, limit, own[1]) for folder in [own[0], *own[0].parents])


def unified_parent() -> Path | None:
    """Return a cgroup whose children can have limits, or None without cgroup v2. Raise if we cannot get one.

    The caller's own cgroup works only if it is the root. Any other cgroup that has processes cannot enable controllers.
    """
    if not (own := next((folder for folder, version in parents().values() if version == 2), None)):
        return None
    if not (own / "cgroup.type").exists():  # the machine's root, and not just the top of a container's namespace
        parent = own
    elif _is_delegated(own.parent) and all(_limit_of(own, limit, 2) == math.inf for limit in _CONTROLLERS):
        parent = own.parent
    elif systemd.is_running() and own.is_relative_to(systemd.MOUNT) and (systemd.MOUNT / "cgroup.procs").exists():
        parent = systemd.scope(own, _scope_limits)
    else:
        raise SandboxUnavailableError("this process shares its cgroup, and cannot get its own from systemd")
    enabled = _read(f"{parent}/cgroup.subtree_control").split()
    for controller in _CONTROLLERS.values():
        if controller not in enabled:
            with suppress(OSError):  # one at a time, since not all may be delegated
                _write(f"{parent}/cgroup.subtree_control", f"+{controller}")
                enabled.append(controller)
    if not (os.access(parent, os.W_OK) and {*enabled} & {*_CONTROLLERS.values()}):
        raise SandboxUnavailableError(f"the cgroup {parent} is not writable, or has no controllers")
    return parent


def _is_delegated(folder: Path) -> bool:
    """True if we may create cgroups in this one.

    That holds for a service with `DelegateSubgroup`. Without systemd, it holds for the top cgroup, as in a container.
    """
    if not os.access(folder / "cgroup.procs", os.W_OK):
        return False
    if not systemd.is_running():
        return os.path.ismount(folder) and not ((folder / "cgroup.type").exists() and _lines(folder, "cgroup.procs"))
    with suppress(OSError):
        return not folder.name.startswith("user@") and os.getxattr(folder, "user.delegate") == b"1"
    return False


def _scope_limits() -> list[str]:
    """Sandboxes leave the caller's cgroup for the scope, so the scope gets the caller's limits."""
    memory, cpus, pids = map(inherited_limit, ("memory", "cpus", "pids"))
    quota = [f"CPUQuota={cpus * 100:.2f}%"] if cpus < math.inf else []
    counts = {"MemoryMax": memory, "TasksMax": pids}
    return [*quota, *(f"{name}={int(most) if most < math.inf else 'infinity'}" for name, most in counts.items())]


def reserve(session: Path) -> Path | None:
    """Create the sandbox's cgroup v2 if it can have one, so that its first process can start there."""
    with suppress(SandboxUnavailableError, OSError):  # `why_unavailable` gives the reason
        if parent := unified_parent():
            return _make(session, parent)
    return None


def _make(session: Path, parent: Path) -> Path:
    """Create the session's cgroup. Its path is recorded first, so that a sweep finds it after a crash."""
    if not (folder := parent / (PREFIX + session.name)).exists():
        with open(f"{session}/cgroups", "ab", 0) as listing:
            listing.write(os.fsencode(f"{folder}\n"))
        folder.mkdir()
    return folder


def create(session: Path, limits: Mapping[str, float]) -> dict[str, Path]:
    """Create cgroups where possible, and return the one for each limit."""
    held: dict[str, Path] = {}
    unified = reserve(session)
    for limit, (parent, version) in parents().items():
        required, *optional = _settings(limit, limits[limit], version)
        with suppress(OSError):
            if folder := unified if version == 2 else os.access(parent, os.W_OK) and _make(session, parent):
                _write(f"{folder}/{required[0]}", required[1])
                held[limit] = folder
                for file, text in optional:
                    _write(f"{folder}/{file}", text)
    return held


def why_unavailable(limit: str) -> SandboxUnavailableError:
    """Say why `create` could not set this limit, and what to do."""
    try:
        parent = unified_parent()
    except SandboxUnavailableError as error:
        return error
    if parent and os.geteuid() and systemd.is_running():
        return SandboxUnavailableError(
            f"systemd does not delegate the {_CONTROLLERS[limit]} controller to this user",
            "Run `sudo systemctl edit user@.service`, put `Delegate=cpu memory pids` under `[Service]`, and reboot.",
        )
    return SandboxUnavailableError("there is no writable cgroup")


def memory_kills(folder: Path | None) -> int:
    lines = [line for name in ("memory.events", "memory.oom_control") if folder for line in _lines(folder, name)]
    return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))


def _lines(folder: Path, name: str) -> list[str]:
    return _read(f"{folder}/{name}").splitlines()


def remove_all(session: Path) -> None:
    """Kill the processes that remain in a session's cgroups, and delete the cgroups."""
    folders = map(Path, _lines(session, "cgroups"))
    for folder in (folder for folder in folders if folder.name.startswith(PREFIX)):
        for _ in range(500):
            for pid in filter(None, map(int, _lines(folder, "cgroup.procs"))):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            with suppress(OSError):
                folder.rmdir()
            if not os.access(folder, os.W_OK):
                break
            time.sleep(0.005)
