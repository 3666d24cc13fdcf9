"""Get a cgroup from systemd: one delegated scope for all the sandboxes of this process. The process stays outside it.

A shell in the scope keeps it alive. When this process ends, in any way, the shell's input closes and it kills all that
is left in the scope. systemd then removes the scope, with every cgroup in it.
"""

import os
import pwd
import secrets
import socket
import struct
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from augments.core.errors import SandboxUnavailableError

MOUNT = Path("/sys/fs/cgroup")
_HELPERS = "helpers"
"""The cgroup for the shell and the fork server. A cgroup whose children have limits can have no processes itself."""
_KEEP_ALIVE = b'exec 3<&0; (read -r file && { read -r end; echo 1 >"$file"; }) <&3 >/dev/null 2>&1 & echo $!; exit\n'
_TIMEOUT = 30
_LOGIN_ADVICE = (
    "Log in as this user, with ssh or `machinectl shell` and not `su`, or run `sudo loginctl enable-linger $USER`. "
    "Debian and Ubuntu also need the packages libpam-systemd and dbus-user-session."
)

_lock = threading.Lock()
_scopes: dict[tuple[int, Path], Path | SandboxUnavailableError] = {}
_pipes: list[int] = []


def _after_fork() -> None:
    """A forked host gets a scope of its own, and must not keep its parent's alive."""
    global _lock
    _lock = threading.Lock()
    _scopes.clear()
    while _pipes:
        os.close(_pipes.pop())


os.register_at_fork(after_in_child=_after_fork)


def is_running() -> bool:
    return os.path.isdir("/run/systemd/system")


def scope(own: Path, properties: Callable[[], Sequence[str]]) -> Path:
    """Return the scope's cgroup, given the caller's. A failure is remembered, so only one sandbox waits for it."""
    with _lock:
        found = _scopes.get(key := (os.geteuid(), own))
        if found is None or (isinstance(found, Path) and not found.exists()):
            try:
                found = _create(own, properties())
            except SandboxUnavailableError as error:
                found = error
            except (OSError, subprocess.TimeoutExpired) as error:
                found = _failure(f"systemd could not create a scope: {error}")
            _scopes[key] = found
    if isinstance(found, Path):
        return found
    raise SandboxUnavailableError(found.cause, found.fix)


def _create(own: Path, properties: Sequence[str]) -> Path:
    _check_manager(own)
    unit = f"augments-{os.getpid()}-{secrets.token_hex(4)}.scope"
    options = [f"--property={setting}" for setting in ("Delegate=cpu memory pids", *properties)]
    options += ["--scope", "--quiet", "--collect", f"--unit={unit}", "--description=augments sandboxes"]
    theirs, ours = os.pipe()
    _pipes.append(ours)
    try:
        os.write(ours, _KEEP_ALIVE)
        holder = int(_call("systemd-run", *options, "/bin/sh", stdin=theirs))
        folder = MOUNT / Path(f"/proc/{holder}/cgroup").read_text().partition("0::/")[2].strip()
        if folder.name != unit or ".." in folder.parts:
            raise SandboxUnavailableError("systemd's scope is outside this cgroup namespace")
        (folder / _HELPERS).mkdir()
        # If launches will need busctl, this tests that it works.
        (_move if _can_move(own, folder) else _move_through_systemd)(holder, folder / _HELPERS)
        os.write(ours, os.fsencode(f"{folder}/cgroup.kill\n"))
    except BaseException:
        _pipes.remove(ours)
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    return folder


def _failure(cause: str) -> SandboxUnavailableError:
    return SandboxUnavailableError(cause, _LOGIN_ADVICE if os.geteuid() else "")


def _runtime_folder() -> str:
    return f"/run/user/{os.geteuid()}" if os.geteuid() else "/run"


def _check_manager(own: Path) -> None:
    """Raise unless this user's systemd runs, is in our PID namespace, and will outlast us."""
    user = os.geteuid()
    with socket.socket(socket.AF_UNIX) as manager:
        manager.settimeout(_TIMEOUT)
        try:
            manager.connect(f"{_runtime_folder()}/systemd/private")
        except OSError:
            raise _failure("no systemd runs for this user") from None
        if not struct.unpack("3i", manager.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]:
            raise SandboxUnavailableError("systemd is outside this PID namespace")
    in_system_service = f"user-{user}.slice" not in own.parts and any(part.endswith(".service") for part in own.parts)
    if user and in_system_service and not _lingers(user):
        raise SandboxUnavailableError(
            "this is a system service, and its user's systemd stops at logout",
            "Give the service `Delegate=yes` and `DelegateSubgroup=main`, or run `sudo loginctl enable-linger $USER`.",
        )


def _lingers(user: int) -> bool:
    with suppress(KeyError):
        return os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(user).pw_name}")
    return False


def _call(program: str, *arguments: str, stdin: int = subprocess.DEVNULL) -> str:
    done = subprocess.run(
        [program, "--user" if os.geteuid() else "--system", *arguments],
        stdin=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        cwd="/",
        env={"XDG_RUNTIME_DIR": _runtime_folder(), "PATH": f"{os.defpath}:/run/current-system/sw/bin"},  # NixOS
        start_new_session=True,  # out of reach of the terminal's Ctrl-C
        timeout=_TIMEOUT,
    )
    if done.returncode:
        raise _failure(f"{program} failed: {done.stderr.strip()}")
    return done.stdout


def _can_move(source: Path, target: Path) -> bool:
    """Moving a process needs write access to both cgroups' common ancestor. In a login session, root owns that."""
    return os.access(f"{os.path.commonpath([source, target])}/cgroup.procs", os.W_OK)


def _move(pid: int, cgroup: Path) -> None:
    (cgroup / "cgroup.procs").write_text(str(pid))


def _move_through_systemd(pid: int, cgroup: Path) -> None:
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    method = ["AttachProcessesToUnit", "ssau", cgroup.parent.name, f"/{cgroup.name}", "1", str(pid)]
    _call("busctl", "call", *manager, *method)


def move(pid: int, cgroup: Path) -> None:
    """Move a child of ours to a sandbox's cgroup."""
    try:
        try:
            _move(pid, cgroup)
        except PermissionError:
            _move_through_systemd(pid, cgroup)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxUnavailableError(f"the sandbox cannot enter its cgroup: {error}") from error


def admit(pid: int, parent: Path) -> None:
    """Make sure that a child of ours can move its own children to the cgroups under `parent`."""
    with _lock:
        needed = any(found == parent and not _can_move(own, parent) for (_, own), found in _scopes.items())
    if needed:
        move(pid, parent / _HELPERS)
