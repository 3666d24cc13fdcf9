"""Allow bubblewrap alone to create user namespaces where AppArmor restricts them, as on Ubuntu 24.04."""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from augments.core.errors import SandboxUnavailableError

RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
SECURITY_FS = Path("/sys/kernel/security/apparmor")
PROFILES = Path("/etc/apparmor.d")
PARSER = Path("/sbin/apparmor_parser")
BWRAP = Path("/usr/bin/bwrap")

# Two profiles for one program cancel each other. So this one has the name that later Ubuntu releases give theirs, and
# after an upgrade one replaces the other.
PROFILE = """\
# Written by `augments doctor --fix`. bubblewrap may use capabilities in the user namespaces that it makes.
# The programs that it starts may not, so it gives them no way around the restriction.
abi <abi/4.0>,

profile bwrap /usr/bin/bwrap flags=(attach_disconnected, mediate_deleted) {
  userns, capability, mount, umount, pivot_root,
  network, unix, dbus, signal, ptrace, mqueue, io_uring,
  /{,**} rwlkm,
  /** px -> bwrap//&bwrap_child,
}

profile bwrap_child flags=(attach_disconnected, mediate_deleted) {
  deny capability,
  userns, network, unix, dbus, signal, ptrace, mqueue, io_uring,
  /{,**} rwlkm,
  /** ix,
}
"""


@dataclass(frozen=True)
class Step:
    """A command that needs root."""

    purpose: str
    arguments: tuple[str, ...]
    input: str | None = None

    @property
    def command(self) -> list[str]:
        return ["sudo", *self.arguments] if os.geteuid() else list(self.arguments)

    def __str__(self) -> str:
        text = f" <<'END'\n{self.input}END" if self.input else ""
        return f"# {self.purpose}\n{shlex.join(self.command)}{text}"

    def run(self) -> None:
        """sudo asks for its password at the terminal. All output goes to stderr."""
        try:
            subprocess.run(self.command, input=self.input, text=True, stdout=2, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            why = error.strerror if isinstance(error, OSError) else f"exit code {error.returncode}"
            raise SandboxUnavailableError(
                f"`{shlex.join(self.command)}` failed ({why}), so the later steps were not run.",
                "Without root, give the steps to an administrator, or let `augments init` set up Landlock.",
            ) from error


def restricts_namespaces() -> bool:
    """False in a container, which sees its host's setting but cannot load a profile."""
    with suppress(OSError):
        return RESTRICTION.read_text().strip() == "1" and SECURITY_FS.is_dir() and PARSER.exists()
    return False


def is_bubblewrap_allowed() -> bool:
    """True if a profile for bubblewrap is loaded. Use it as root, whose self-test says nothing about other users."""
    loaded = (SECURITY_FS / "profiles").read_text(errors="replace")
    return BWRAP.exists() and bool(re.search(r"^(/usr/bin/)?bwrap \(", loaded, re.MULTILINE))


def steps() -> list[Step]:
    """Return the commands to run. If the machine already has a profile for bubblewrap, it is loaded, not replaced."""
    found = []
    if not BWRAP.exists():
        found.append(Step("Update the package lists, which a new machine lacks", ("apt-get", "update")))
        found.append(Step("Install bubblewrap", ("apt-get", "install", "--yes", "bubblewrap")))
    if not (file := _existing_profile()):
        file = PROFILES / "augments-bwrap"
        found.append(Step("Write its profile", ("install", "--mode=644", "/dev/stdin", str(file)), PROFILE))
    return [*found, Step("Load the profile now; it is also loaded at each boot", (str(PARSER), "--replace", str(file)))]


def _existing_profile() -> Path | None:
    for file in sorted(PROFILES.glob("[!.]*")):
        with suppress(OSError):
            attaches = re.search(
                rb'^\s*(profile\s+(\S+\s+)?)?"?/usr/bin/bwrap"?\s.*\{', file.read_bytes(), re.MULTILINE
            )
            if attaches and not re.search(r"(~|\.dpkg-\w+|\.orig|\.rej)$", file.name):  # AppArmor skips backups
                return file
    return None
