"""Choose among the GPUs that a machine has, or refuse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.gpus.drivers import DRIVERS
from augments.sandbox.backends.mounts import Bind
from augments.sandbox.session.site import Gpus


@dataclass(frozen=True)
class GpuPlan:
    """What a sandbox needs in order to use some GPUs. The default is no GPU."""

    chosen: Gpus | None = None
    devices: Sequence[str] = ()
    binds: Sequence[Bind] = ()
    """The driver's files. Skip any that is inside a folder that is already mounted, since it may be a link."""
    programs: Sequence[str] = ()
    """Folders for the PATH."""
    kernel_files: Sequence[str] = ()
    """The paths in /proc that stay read-only. CUDA must write to the rest, to name its threads."""


def choose_gpus(wanted: Gpus, found: Mapping[str, Mapping[str, Any]], machine: str, as_user: bool = True) -> GpuPlan:
    """`found` is the result of `survey`. With `as_user`, only the devices that the user can open count."""
    vendors = [wanted.vendor] if wanted.vendor else list(DRIVERS)
    if not (vendor := next((name for name in vendors if name in found), None)):
        nodes = " or ".join(f"{name} GPU ({DRIVERS[name].cards}*)" for name in vendors)
        raise SandboxUnavailableError(
            f"sandbox.gpus: {machine} has no {nodes}",
            "Check that `nvidia-smi` or `rocminfo` lists one there, or leave `gpus` out.",
        )
    driver, has = DRIVERS[vendor], found[vendor]
    for node in (node for node in driver.control if node not in has["shared"]):
        raise SandboxUnavailableError(f"sandbox.gpus: {machine} has no {node}", f"Run there: {driver.load}")
    denied = has["denied"] if as_user else []
    cards, shared = ([node for node in has[kind] if node not in denied] for kind in ("cards", "shared"))
    if not cards or set(driver.control) - set(shared):
        raise SandboxUnavailableError(
            f"sandbox.gpus: on {machine}, you cannot open {', '.join(denied)}",
            "Join the group that owns them, such as render or video, and log in again. Under Slurm, ask for a GPU.",
        )
    if (count := len(cards) if wanted.count == "all" else wanted.count) > len(cards):
        raise SandboxUnavailableError(f"sandbox.gpus asks for {count}, and {machine} has {len(cards)} that you can use")
    chosen, binds = wanted.replace(count=count, vendor=vendor), [Bind(*pair) for pair in has["shown"]]
    return GpuPlan(chosen, [*cards[:count], *shared], binds, has["programs"], has["kernel"])
