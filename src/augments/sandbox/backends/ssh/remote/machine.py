"""Describe the remote machine for the host, and find out whether systemd can give a sandbox a cgroup."""

from __future__ import annotations

import os
import pwd
import shutil
import subprocess
import sys
from contextlib import suppress
from glob import glob
from typing import Any

from augments.sandbox.backends.local.launcher import find_bubblewrap, only_bubblewrap_may_mount

PYTHON = os.path.realpath(sys.executable)
_PERIOD = 100_000


def describe(system: list[str], read_paths: list[str]) -> dict[str, Any]:
    """`system` has patterns. Each path is returned as `[real path, path as written]`."""
    homes = {os.path.expanduser("~")}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
    # Only `lib` is shared, since the whole prefix may be ~/.local or even the home folder.
    python = [PYTHON, *glob(f"{sys.base_prefix}/lib"), *glob(f"{sys.base_prefix}/lib64")]
    asked = [os.path.abspath(os.path.expanduser(path)) for path in read_paths]
    programs = [path if path.endswith("/bin") else f"{path}/bin" for path in asked]
    return {
        "kernel": os.uname().release,
        "user": os.geteuid(),
        "group": os.getegid(),
        "homes": sorted(map(os.path.realpath, homes)),
        "keys": sorted(os.path.realpath(f"{home}/.ssh") for home in homes),
        "python": PYTHON,
        "version": sys.version.split()[0],
        "bubblewrap": find_bubblewrap(),
        "restricted": only_bubblewrap_may_mount(),
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "processors": sorted(os.sched_getaffinity(0)),
        "system": _resolved([*(path for pattern in system for path in sorted(glob(pattern))), *python]),
        "asked": _resolved(asked),
        "absent": [path for path in asked if not os.path.exists(path)],
        "programs": [folder for folder in programs if os.path.isdir(folder)],
    }


def _resolved(paths: list[str]) -> list[list[str]]:
    return [[os.path.realpath(path), path] for path in paths if os.path.exists(path)]


def find_scope(memory: int, cpus: float, pids: int) -> tuple[list[str], list[str]]:
    """Return a command that runs another in a new systemd scope, and the limits that such a scope enforces."""
    if not (os.path.isdir("/run/systemd/system") and (program := shutil.which("systemd-run"))):
        return [], []
    percent = int(round(cpus * 100, 6))  # systemd accepts only whole percentages
    wanted = {
        "memory": ("memory.max", str(memory - memory % os.sysconf("SC_PAGE_SIZE"))),
        "cpus": ("cpu.max", f"{percent * _PERIOD // 100} {_PERIOD}"),
        "pids": ("pids.max", str(pids)),
    }
    command = [program, *["--user"] * bool(os.geteuid()), "--scope", "--quiet", "--collect"]
    command += [f"-pMemoryMax={memory}", "-pMemorySwapMax=0", f"-pCPUQuota={percent}%", f"-pTasksMax={pids}"]
    # From version 253, systemd stops a whole scope if one process runs out of memory. Before, it has no such setting.
    for prefix in ([*command, "-pOOMPolicy=continue", "--"], [*command, "--"]):
        if (found := _try_scope(prefix, [file for file, _ in wanted.values()])) is not None:
            held = [name for name, (file, value) in wanted.items() if found[file] == value]
            return prefix if held else [], held
    return [], []


def _try_scope(prefix: list[str], files: list[str]) -> dict[str, str] | None:
    pipe = subprocess.PIPE
    with subprocess.Popen([*prefix, "sh", "-c", "echo; read _"], stdin=pipe, stdout=pipe, stderr=pipe) as trial:
        assert trial.stdout
        return {file: read_cgroup(trial.pid, file) for file in files} if trial.stdout.read(1) else None


def read_cgroup(pid: int, file: str) -> str:
    """Read a file of a process's cgroup, in version 2. It is empty if there is none."""
    with suppress(OSError, StopIteration), open(f"/proc/{pid}/cgroup") as groups:
        folder = next(line[3:-1] for line in groups if line.startswith("0::"))
        with open(f"/sys/fs/cgroup{folder}/{file}") as control:
            return control.read().strip()
    return ""
