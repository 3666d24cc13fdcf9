"""The parts of each vendor's driver, and which of them this machine has.

This also runs on the `ssh` sandbox's remote machine: Python 3.8 or later, standard library only.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from glob import glob
from typing import Any, NamedTuple


class Driver(NamedTuple):
    cards: str
    """The path of a GPU's device node, without its number."""
    pci_vendor: str | None
    """The PCI vendor id. It is needed for render nodes, whose names are the same for all vendors."""
    control: tuple[str, ...]
    """The device nodes that all its GPUs share. They are required."""
    optional: tuple[str, ...]
    libraries: str
    """A regular expression for the start of their names. The loader's cache says where they are."""
    paths: tuple[str, ...]
    """Globs for its other paths outside /usr. A `bin` folder in one is added to the PATH."""
    resource: str
    """Its name in Kubernetes, and in the Container Device Interface."""
    load: str
    """A command that creates the control nodes."""


DRIVERS = {
    "nvidia": Driver(
        cards="/dev/nvidia",
        pci_vendor=None,
        control=("/dev/nvidiactl", "/dev/nvidia-uvm"),
        optional=("/dev/nvidia-uvm-tools",),
        libraries="libcuda|libnvidia-|libnvcuvid|libnvoptix",
        paths=("/etc/OpenCL/vendors", "/run/opengl-driver"),
        resource="nvidia.com/gpu",
        load="nvidia-modprobe -u -c=0",
    ),
    "amd": Driver(
        cards="/dev/dri/renderD",
        pci_vendor="0x1002",
        control=("/dev/kfd",),
        optional=(),
        libraries="libhsa|libamdhip|libamdocl|libdrm",
        paths=("/etc/OpenCL/vendors", "/run/opengl-driver", "/opt/rocm*", "/opt/amdgpu"),
        resource="amd.com/gpu",
        load="sudo modprobe amdgpu",
    ),
}
HIDE_NVIDIA = ("NVIDIA_VISIBLE_DEVICES", "void")
"""CUDA images set this variable to `all`, and NVIDIA's runtime then passes GPUs that nobody asked for."""
# The libraries look for the kernel module, and for each GPU's place on the bus.
_SYSFS = ("/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module")


def survey() -> dict[str, dict[str, Any]]:
    """Describe each driver that has a GPU here. Each path to mount is `[real path, path as written]`."""
    return {vendor: _describe(driver, cards) for vendor, driver in DRIVERS.items() if (cards := _cards(driver))}


def _cards(driver: Driver) -> list[str]:
    numbered = [path for path in glob(f"{driver.cards}*") if path[len(driver.cards) :].isdecimal()]
    own = [path for path in numbered if not driver.pci_vendor or _pci_vendor(path) == driver.pci_vendor]
    return sorted(own, key=lambda path: int(path[len(driver.cards) :]))


def _pci_vendor(node: str) -> str:
    return _read(f"/sys/class/drm/{os.path.basename(node)}/device/vendor").strip()


def _describe(driver: Driver, cards: list[str]) -> dict[str, Any]:
    shared = [path for path in (*driver.control, *driver.optional) if os.path.exists(path)]
    folders = [path for pattern in driver.paths for path in sorted(glob(pattern))]
    libraries = re.findall(rf"/[^\0]*/(?:{driver.libraries})[^\0/]*(?=\0)", _read("/etc/ld.so.cache"))
    shown = dict.fromkeys([*_SYSFS, *folders, *libraries])
    return {
        "cards": cards,
        "shared": shared,
        "denied": [path for path in (*cards, *shared) if not _can_open(path)],
        "shown": [[os.path.realpath(path), path] for path in shown if os.path.exists(path)],
        "programs": [f"{path}/bin" for path in folders if os.path.isdir(f"{path}/bin")],
        "kernel": _kernel_files(),
    }


def _can_open(node: str) -> bool:
    """Try to open it. Its mode is not enough: a scheduler's cgroup may deny the GPUs of other jobs."""
    with suppress(OSError):
        os.close(os.open(node, os.O_RDWR))
        return True
    return False


def _kernel_files() -> list[str]:
    """List the paths in /proc that belong to no process.

    /proc/sys is always included, so that the sandbox fails to start if /proc hides it.
    """
    paths = {"/proc/sys", *(f"/proc/{name}" for name in os.listdir("/proc") if not name.isdecimal())}
    return sorted(path for path in paths if not os.path.islink(path))


def _read(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""
