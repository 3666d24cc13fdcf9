"""A replacement for bubblewrap: it creates new namespaces, and builds a root from the chosen mounts."""

import _socket
import fcntl
import os

from . import kernel

_MOUNTS, _CGROUP, _UTS, _IPC, _USER, _PID, _NET = 0x20000, *(0x2000000 << shift for shift in range(6))
_RDONLY, _NOSUID, _NODEV, _NOEXEC, _BIND, _REC, _PRIVATE = 1, 2, 4, 8, 0x1000, 0x4000, 0x40000
_AT_FDCWD, _AT_RECURSIVE, _DETACH, _SIOCSIFFLAGS, _SIGKILL = -100, 0x8000, 2, 0x8914, 9
_OLD, _NEW = "/oldroot", "/newroot"


def _unshare(namespaces: int) -> None:
    user, group = os.geteuid(), os.getegid()
    kernel.call("unshare", _USER | _MOUNTS | namespaces)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())
    kernel.call("mount", None, "/", None, _REC | _PRIVATE, None)


def _restrict(path: str, flags: int, recursive: bool = True) -> None:
    kernel.call("mount_setattr", _AT_FDCWD, path, _AT_RECURSIVE * recursive, kernel.words(flags, 0, 0, 0), 32)


def before_bubblewrap(options: list[list[str]]) -> list[list[str]]:
    """Do the setup that bubblewrap cannot do, and return the options to pass to it."""
    if os.geteuid() != 0 and _only_bubblewrap_may_mount():
        return [_for_bubblewrap(option) for option in options]
    _unshare(0)
    if os.geteuid() == 0:  # root owns the devices, and could change their modes through bubblewrap's binds
        kernel.call("mount", "/dev", "/dev", None, _BIND | _REC, None)
        _restrict("/dev", _RDONLY, recursive=False)
    return [_with_overlay_mounted(option) for option in options]


def _only_bubblewrap_may_mount() -> bool:
    """True if AppArmor restricts unprivileged user namespaces, as on Ubuntu 24.04."""
    try:
        with open("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "rb") as setting:
            return setting.read(1) == b"1"
    except OSError:
        return False


def _layers(folder: str) -> tuple[str, str, str]:
    """Create an overlay's upper folder, work folder and mount point. A volatile work folder cannot be reused.

    Secrets are not masked at the mount point, and the sandbox may see the parent of `folder`. So the mount point is
    outside that parent.
    """
    upper, work, merged = f"{folder}/upper", f"{folder}/work-{os.urandom(4).hex()}", ".".join(os.path.split(folder))
    for path in (upper, work, merged):
        os.makedirs(path, exist_ok=True)
    return upper, work, merged


def _for_bubblewrap(option: list[str]) -> list[str]:
    """Translate an overlay option for bubblewrap, which supports overlays from version 0.11."""
    if not option[0].endswith("-layers"):
        return option
    return ["--overlay-src", option[1], "--overlay", *_layers(option[2])[:2], option[3]]


def _with_overlay_mounted(option: list[str]) -> list[str]:
    """Mount an overlay and return a bind option for it. It is volatile, or unmounting would sync the whole disk."""
    if not option[0].endswith("-layers"):
        return option
    upper, work, merged = _layers(option[2])
    data = f"lowerdir={_escaped(option[1])},upperdir={_escaped(upper)},workdir={_escaped(work)},userxattr,volatile"
    try:
        kernel.call("mount", "overlay", merged, "overlay", _NOSUID | _NODEV, data)
    except OSError:
        if option[0] != "--try-layers":
            raise
        merged = upper
    return ["--bind", merged, option[3]]


def enter(options: list[list[str]]) -> None:
    """Return in a child process, inside the namespaces. The parent stays outside and exits with the child's code."""
    flags = {option[0] for option in options}
    if "--die-with-parent" in flags:
        kernel.call("prctl", kernel.PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    _unshare(_CGROUP | _UTS | _IPC | _PID | _NET)
    _continue_in_child()
    kernel.call("prctl", kernel.PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    kernel.call("sethostname", "sandbox", 7)
    probe = _socket.socket()
    fcntl.ioctl(probe.fileno(), _SIOCSIFFLAGS, b"lo".ljust(16, b"\0") + b"\x01".ljust(24, b"\0"))
    probe.close()
    _build_root([_with_overlay_mounted(option) for option in options])
    kernel.drop_privileges()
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
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def _build_root(options: list[list[str]]) -> None:
    kernel.call("mount", "tmpfs", "/tmp", "tmpfs", _NOSUID | _NODEV, None)
    os.mkdir("/tmp" + _OLD)
    os.mkdir("/tmp" + _NEW)
    kernel.call("pivot_root", "/tmp", "/tmp" + _OLD)
    os.chdir("/")
    _mount("tmpfs", "/", "mode=755")
    for name, *values in options:
        if name in ("--bind", "--ro-bind"):
            _bind(values[0], values[1], _NODEV | (_RDONLY if name == "--ro-bind" else 0))
        elif name == "--symlink":
            os.makedirs(os.path.dirname(_NEW + values[1]), exist_ok=True)
            os.symlink(values[0], _NEW + values[1])
        elif name == "--tmpfs":
            _mount("tmpfs", values[0], "mode=755")
        elif name == "--proc":
            _mount("proc", values[0], None, _NODEV | _NOEXEC)
        elif name == "--dev":
            _devices(values[0])
        elif name == "--remount-ro":
            _restrict(_NEW + values[0], _RDONLY, recursive=False)
    os.chdir(_NEW)
    kernel.call("pivot_root", ".", ".")
    kernel.call("umount2", ".", _DETACH)
    os.chdir("/")


def _escaped(path: str) -> str:
    return path.replace("\\", "\\\\").replace(",", "\\,").replace(":", "\\:")


def _mount_point(target: str, folder: bool = True) -> str:
    path = os.path.normpath(_NEW + target)
    if os.path.realpath(path) != path:
        raise OSError(f"the mount point {target} is behind a link")
    os.makedirs(path if folder else os.path.dirname(path), exist_ok=True)
    if not os.path.exists(path):
        os.close(os.open(path, os.O_CREAT, 0o644))
    return path


def _mount(kind: str, target: str, data: str | None, flags: int = _NODEV) -> None:
    kernel.call("mount", kind, _mount_point(target), kind, _NOSUID | flags, data)


def _bind(source: str, target: str, flags: int) -> None:
    point = _mount_point(target, os.path.isdir(_OLD + source))
    kernel.call("mount", _OLD + source, point, None, _BIND | _REC, None)
    _restrict(point, _NOSUID | flags)


def _devices(target: str) -> None:
    _mount("tmpfs", target, "mode=755")
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        _bind(f"/dev/{name}", f"{target}/{name}", _RDONLY)
    _mount("devpts", f"{target}/pts", "newinstance,ptmxmode=0666,mode=620", _NOEXEC)
    links = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd"}
    links |= {name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))}
    for name, destination in links.items():
        os.symlink(destination, f"{_NEW}{target}/{name}")
