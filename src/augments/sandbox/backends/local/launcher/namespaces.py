"""A replacement for bubblewrap: it creates new namespaces, and builds a root in them."""

import _socket
import fcntl
import os

from . import kernel, mounts, only_bubblewrap_may_mount

MOUNTS, CGROUP, _UTS, _IPC, _USER, _PID, _NET = 0x20000, *(0x2000000 << shift for shift in range(6))
ISOLATING = _UTS | _IPC | _PID | _NET
_SIOCSIFFLAGS, _SIGKILL = 0x8914, 9


def unshare(namespaces: int) -> None:
    """Enter a new user namespace, a new mount namespace, and the other `namespaces`."""
    user, group = os.geteuid(), os.getegid()
    kernel.call("unshare", _USER | MOUNTS | namespaces)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        kernel.write(f"/proc/self/{name}", text)
    kernel.mount("", "/", "", mounts.REC | mounts.PRIVATE)


def before_bubblewrap(options: list[list[str]]) -> list[list[str]]:
    """Do the setup that bubblewrap cannot do, and return the options to pass to it."""
    if only_bubblewrap_may_mount():
        return [_for_bubblewrap(option) for option in options]
    unshare(0)
    if os.geteuid() == 0:  # root owns the devices, and could change their modes through bubblewrap's binds
        kernel.mount("/dev", "/dev", "", mounts.BIND | mounts.REC)
        mounts.restrict("/dev", mounts.RDONLY, recursive=False)
    return [_with_overlay_mounted(option) for option in options]


def _for_bubblewrap(option: list[str]) -> list[str]:
    """Translate an overlay option for bubblewrap, which supports overlays from version 0.11."""
    if not option[0].endswith("-layers"):
        return option
    return ["--overlay-src", option[1], "--overlay", *mounts.layers(option[2]), option[3]]


def _with_overlay_mounted(option: list[str]) -> list[str]:
    """Mount an overlay and return a bind option for it.

    Secrets are not masked at the mount point, and the sandbox may see the parent of the overlay's folder. So the mount
    point is outside that parent.
    """
    if not option[0].endswith("-layers"):
        return option
    os.makedirs(merged := ".".join(os.path.split(option[2])), exist_ok=True)
    mounts.overlay(option[0], option[1], option[2], merged)
    return ["--bind", merged, option[3]]


def begin() -> mounts.Root:
    """As process 1, set the host name, bring up the loopback, limit privileges, and start building the root."""
    kernel.call("prctl", kernel.PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    kernel.call("sethostname", "sandbox", 7)
    probe = _socket.socket()
    fcntl.ioctl(probe.fileno(), _SIOCSIFFLAGS, b"lo".ljust(16, b"\0") + b"\x01".ljust(24, b"\0"))
    probe.close()
    kernel.limit_privileges()
    return mounts.Root()


def enter(options: list[list[str]]) -> None:
    """Return in a child process, inside the namespaces. The parent stays outside and exits with the child's code."""
    flags = {option[0] for option in options}
    if "--die-with-parent" in flags:
        kernel.call("prctl", kernel.PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    unshare(CGROUP | ISOLATING)
    _continue_in_child()
    root = begin()
    root.add(options)
    root.enter()
    kernel.drop_capabilities()
    if "--new-session" in flags:
        os.setsid()
    if "--as-pid-1" not in flags:
        kernel.call("prctl", kernel.PR_SET_DUMPABLE, 0, 0, 0, 0)
        _continue_in_child()


def _continue_in_child() -> None:
    child = os.fork()
    if child == 0:
        return
    os.closerange(0, 2)
    while (ended := os.wait())[0] != child:
        pass
    os._exit(exit_code(ended[1]))


def exit_code(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
