"""The parts of a container's `HostConfig`: its security settings, its resource limits and its GPUs."""

import os
from collections.abc import Mapping
from typing import Any

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.docker.engine import Engine, attempting
from augments.sandbox.backends.gpus.choosing import choose_gpus
from augments.sandbox.backends.gpus.drivers import DRIVERS, survey
from augments.sandbox.session.site import CONTAINER_LIMITS, Gpus, Limits, describe_limit

HARDENED = {
    "NetworkMode": "none",
    "ReadonlyRootfs": True,
    "CapDrop": ["ALL"],
    "SecurityOpt": ["no-new-privileges"],
    "IpcMode": "private",
    # The worker must be process 1, which no command can signal.
    "Init": False,
    "AutoRemove": True,
    # The container's output holds the user's files, so it must not be logged.
    "LogConfig": {"Type": "none"},
}
ROOT_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETGID", "SETUID", "KILL"]
"""What package managers, useradd and su need. KILL lets the worker end commands that have changed their user.

Without SYS_PTRACE, root cannot read the worker's memory or descriptors.
"""
GPU_ADVICE = (
    "An NVIDIA GPU needs the NVIDIA Container Toolkit where the engine runs. Podman also needs version 5.4 and "
    "`nvidia-ctk cdi generate`, and gVisor the flag --nvproxy. For an AMD GPU (not with gVisor), write "
    "`gpus: {vendor: amd}`."
)
_SUPPORT = {"memory": "MemoryLimit", "cpus": "CpuCfsQuota", "pids": "PidsLimit"}


def plan_limits(limits: Limits, info: Mapping[str, Any], gvisor: bool) -> tuple[dict[str, Any], dict[str, str | None]]:
    """Return the engine's settings and a report. An engine ignores an unsupported limit with only a warning."""
    values = limits.resolve(CONTAINER_LIMITS)
    memory, pids = int(values["memory"]), int(values["pids"])
    wanted: dict[str, dict[str, Any]] = {
        "memory": {"Memory": memory, "MemorySwap": memory},
        "cpus": {"CpuPeriod": 100_000, "CpuQuota": int(values["cpus"] * 100_000)},
        "pids": {"PidsLimit": pids},
    }
    if gvisor:  # at the cgroup's limit all of gVisor dies, and it uses several host pids for each process
        wanted["pids"] = {"PidsLimit": 256 + 8 * pids, "Ulimits": [{"Name": "nproc", "Soft": pids, "Hard": pids}]}
    settings: dict[str, Any] = {}
    report: dict[str, str | None] = dict.fromkeys(values)
    for name, value in values.items():
        if info.get(_SUPPORT[name]):
            settings |= wanted[name]
            report[name] = describe_limit(name, value, "rlimit" if gvisor and name == "pids" else "cgroup")
        elif getattr(limits, name) is not None:
            raise SandboxUnavailableError(
                f"limits.{name} cannot be enforced: the Docker engine has no cgroup for it",
                "Leave the limit out, or give a rootless engine cgroup v2 delegation.",
            )
    return settings, report


def request_gpus(wanted: Gpus, engine: Engine) -> dict[str, Any]:
    """Return the container's settings. NVIDIA's toolkit adds the driver's libraries, and AMD's come with the image."""
    if wanted.vendor == "amd":
        return _by_nodes(wanted, engine)
    with attempting("ask for the engine's version"):
        parts = engine.api.version().get("Components") or ()
    if any("Podman" in part["Name"] for part in parts):  # it ignores a request for any other driver
        names = ["all"] if wanted.count == "all" else range(wanted.count)
        devices = [f"{DRIVERS['nvidia'].resource}={name}" for name in names]
        return {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": devices}]}
    count = -1 if wanted.count == "all" else wanted.count
    return {"DeviceRequests": [{"Driver": "nvidia", "Count": count, "Capabilities": [["gpu", "compute", "utility"]]}]}


def _by_nodes(wanted: Gpus, engine: Engine) -> dict[str, Any]:
    if not engine.is_local:
        raise SandboxUnavailableError(
            f"sandbox.gpus: {wanted.vendor} GPUs need an engine on this machine, not {engine.url}",
            "For the GPUs of another machine, use the ssh sandbox.",
        )
    nodes = choose_gpus(wanted, survey(), "this machine", as_user=False).devices
    return {
        "Devices": [{"PathOnHost": node, "PathInContainer": node, "CgroupPermissions": "rw"} for node in nodes],
        "GroupAdd": sorted({str(os.stat(node).st_gid) for node in nodes} - {"0"}),
    }
