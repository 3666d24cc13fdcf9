"""Decide what a sandbox sees of the remote machine, and how each limit is enforced there."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.containers.sandbox import FILES, HOME, ROOT
from augments.sandbox.backends.local.limits import Fallbacks, LimitPlan, has_nproc_limit, plan_limits
from augments.sandbox.backends.local.policy import account_files, is_under
from augments.sandbox.backends.local.view import RESERVED
from augments.sandbox.backends.mounts import Bind
from augments.sandbox.session.site import Limits, limits_for

PRIVATE = {"home": HOME, "files": FILES, "tmp": "/tmp"}
"""The sandbox's writable folders besides its workspace, and where it sees each."""
PROGRAMS = "/sandbox/bin"
"""A folder with a link named `python3`, for a machine whose only Python is not on the usual PATH."""
_NO_RLIMIT = "RLIMIT_NPROC applies only to a user other than root, on Linux 5.14 or later"


@dataclass(frozen=True)
class Machine:
    """What the supervisor found. Every path is the remote machine's."""

    kernel: str
    user: int
    group: int
    homes: list[str]
    keys: list[str]
    python: str
    version: str
    bubblewrap: str | None
    restricted: bool
    """Whether AppArmor restricts this user's namespaces."""
    memory: int
    processors: list[int]
    system: list[list[str]]
    asked: list[list[str]]
    absent: list[str]
    programs: list[str]
    top: str
    """The folder that holds every sandbox and the cache."""
    folder: str
    """This sandbox's folder."""
    port: int
    """The port of a server on its loopback, for the self-test."""

    def read_only_binds(self, host: str, drivers: Sequence[Bind]) -> list[Bind]:
        """Return the read-only binds. Raise if one would show the user's home, their keys or another sandbox."""
        for path in self.absent:
            raise SandboxUnavailableError(f"sandbox.read_paths: {host} has no {path}")
        for _, path in self.asked:
            if is_under("/tmp", path) or any(is_under(path, own) for own in (*RESERVED, ROOT)):
                raise SandboxUnavailableError(f"sandbox.read_paths: the sandbox has a {path} of its own")
        binds = [Bind(source, target) for source, target in (*self.system, *self.asked)]
        for bind in drivers:
            binds += [] if any(is_under(bind.target, other.target) for other in binds) else [bind]
        for bind in binds:
            seen = [path for path in (*self.homes, *self.keys, self.top) if is_under(path, bind.source)]
            if seen := seen or [path for path in (*self.keys, self.top) if is_under(bind.source, path)]:
                raise SandboxUnavailableError(
                    f"commands on {host} would see {seen[0]} through {bind.target}",
                    "List only a toolchain's own folder in sandbox.read_paths, "
                    "and keep the home and sandbox.folder out of the system's folders.",
                )
        return binds

    def accounts(self) -> dict[str, str]:
        return account_files(self.user, self.group, HOME)

    def own(self, read_only: bool) -> list[Bind]:
        """Return the binds from the sandbox's own folder."""
        places = [(name, target, True) for name, target in PRIVATE.items()]
        places += [(file, f"/{file}", False) for file in self.accounts()]
        places += [("bin", PROGRAMS, False), ("workspace", ROOT, not read_only)]
        return [Bind(posixpath.join(self.folder, name), target, writable) for name, target, writable in places]

    def default_limits(self) -> dict[str, float]:
        return limits_for(self.memory, len(self.processors))

    def plan_limits(self, limits: Limits, values: Mapping[str, float], held: Collection[str], host: str) -> LimitPlan:
        """`values` has the defaults filled in, and `held` names those that a cgroup enforces."""

        def refusal(name: str) -> SandboxUnavailableError:
            obstacle = "pinning to processors needs a whole number" if name == "cpus" else _NO_RLIMIT
            return SandboxUnavailableError(
                f"limits.{name} cannot be enforced on {host}: systemd gives no cgroup for it, and {obstacle}",
                "Leave the limit out, or use a machine with systemd and cgroup v2.",
            )

        fallbacks = Fallbacks(True, has_nproc_limit(self.user, self.kernel), self.processors)
        return plan_limits(limits, values, held, fallbacks, refusal)
