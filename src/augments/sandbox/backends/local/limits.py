"""Choose how to enforce each limit: with a cgroup if there is one, otherwise with an rlimit, a watchdog or pinning."""

import os
import random
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.local.cgroups import inherited_limit, why_unavailable
from augments.sandbox.backends.local.runners import Confiner
from augments.sandbox.session.site import DEFAULT_LIMITS, LEAST_LIMITS, Limits, describe_limit


@dataclass
class LimitPlan:
    options: list[str] = field(default_factory=list)
    """For the launcher."""
    rlimits: dict[str, int] = field(default_factory=dict)
    """Set inside the sandbox, where RLIMIT_NPROC counts only the user namespace's processes."""
    watched_memory: int | None = None
    """For the worker's watchdog."""
    report: dict[str, str | None] = field(default_factory=dict)

    def rlimit_code(self) -> str:
        """Return Python code that sets `rlimits`. A hard limit that is lower already stays as it is."""
        return "".join(
            "import resource as r\n"
            f"r.setrlimit(r.{name}, [min(n for n in ({value}, r.getrlimit(r.{name})[1]) if n >= 0)] * 2)\n"
            for name, value in self.rlimits.items()
        )


class Fallbacks(NamedTuple):
    """Which limits a machine can enforce without a cgroup."""

    memory: bool = False
    pids: bool = False
    processors: Sequence[int] = ()
    """The processors that a sandbox can be pinned to."""


def has_nproc_limit(user: int, kernel: str) -> bool:
    """True if RLIMIT_NPROC applies to this user, and counts only the processes of a user namespace."""
    return user != 0 and [int(part) if part.isdigit() else 0 for part in kernel.split(".")[:2]] >= [5, 14]


def plan_limits(
    limits: Limits,
    values: Mapping[str, float],
    with_cgroup: Collection[str],
    fallbacks: Fallbacks,
    refusal: Callable[[str], SandboxUnavailableError],
) -> LimitPlan:
    """`values` has the defaults filled in. `refusal` gives the error for a limit that is set but cannot be enforced."""
    plan = LimitPlan()
    for name, value in values.items():
        asked_for = getattr(limits, name) is not None
        means = "cgroup" if name in with_cgroup else _without_cgroup(plan, name, value, fallbacks, asked_for)
        if means is None and asked_for:
            raise refusal(name)
        plan.report[name] = means and describe_limit(name, value, means)
    return plan


def _without_cgroup(plan: LimitPlan, name: str, value: float, fallbacks: Fallbacks, asked_for: bool) -> str | None:
    if name == "memory" and fallbacks.memory and not asked_for:
        plan.watched_memory = int(value)  # an rlimit is exact, but counts the terabytes that sanitizers only reserve
        return "watchdog"
    if name == "memory" and fallbacks.memory:
        plan.rlimits["RLIMIT_DATA"] = int(value)
        return "rlimit, for each process"
    if name == "pids" and fallbacks.pids:
        plan.rlimits["RLIMIT_NPROC"] = int(value)
        return "rlimit"
    if name == "cpus" and value == int(value) and (available := fallbacks.processors):
        plan.options += ["--pin", ",".join(map(str, random.sample(available, min(int(value), len(available)))))]
        return "pinned"
    return None


def local_defaults() -> dict[str, float]:
    """Return the default limits. If this process has a cgroup memory limit, that counts as the machine's memory."""
    memory = min(DEFAULT_LIMITS["memory"], max(inherited_limit("memory") / 2, LEAST_LIMITS["memory"]))
    return DEFAULT_LIMITS | {"memory": int(memory) >> 20 << 20}


def plan_local_limits(
    limits: Limits, values: Mapping[str, float], cgroups: Mapping[str, Path], runner: Confiner
) -> LimitPlan:
    fallbacks = Fallbacks()
    if sys.platform == "linux":
        pids = runner.has_namespaces and has_nproc_limit(os.getuid(), os.uname().release)
        fallbacks = Fallbacks(True, pids, sorted(os.sched_getaffinity(0)) if runner.name != "none" else ())
    plan = plan_limits(limits, values, cgroups, fallbacks, _refusal)
    plan.options[:0] = [word for folder in set(cgroups.values()) for word in ("--cgroup", str(folder))]
    return plan


_OBSTACLES = {
    "memory": "this system does not enforce RLIMIT_DATA",
    "cpus": "pinning to processors needs a whole number and a confining Linux runner",
    "pids": "RLIMIT_NPROC applies only to a non-root user, in a user namespace, on Linux 5.14 or later",
}


def _refusal(name: str) -> SandboxUnavailableError:
    why = why_unavailable(name)
    return SandboxUnavailableError(
        f"limits.{name} cannot be enforced here: {why.cause}, and {_OBSTACLES[name]}.",
        f"{why.fix or 'Run where a cgroup is writable.'} Or leave the limit out.",
    )
