"""Build a sandbox's root from the chosen mounts, in a mount namespace of its own."""

import os

from . import kernel

RDONLY, _NOSUID, _NODEV, _NOEXEC, BIND, REC, PRIVATE = 1, 2, 4, 8, 0x1000, 0x4000, 0x40000
_AT_FDCWD, _AT_RECURSIVE, _DETACH = -100, 0x8000, 2
HOST, _READ_ONLY, _NEW = "/oldroot", "/readonly", "/newroot"


def restrict(path: str, flags: int, recursive: bool = True) -> None:
    kernel.call("mount_setattr", _AT_FDCWD, path, _AT_RECURSIVE * recursive, kernel.words(flags, 0, 0, 0), 32)


def layers(folder: str) -> tuple[str, str]:
    """Create an overlay's upper folder and work folder. A volatile work folder cannot be reused."""
    upper, work = f"{folder}/upper", f"{folder}/work-{os.urandom(4).hex()}"
    os.makedirs(upper, exist_ok=True)
    os.mkdir(work)
    return upper, work


def overlay(option: str, source: str, folder: str, point: str) -> None:
    """Mount an overlay. It is volatile, or unmounting would sync the whole disk."""
    upper, work = layers(folder)
    data = f"lowerdir={_escaped(source)},upperdir={_escaped(upper)},workdir={_escaped(work)},userxattr,volatile"
    try:
        kernel.mount("overlay", point, "overlay", _NOSUID | _NODEV, data)
    except OSError:
        if option != "--try-layers":
            raise
        kernel.mount(upper, point, "", BIND)


def _escaped(path: str) -> str:
    return path.replace("\\", "\\\\").replace(",", "\\,").replace(":", "\\:")


class Root:
    """Until `enter`, the host's files are under `HOST`.

    A bind keeps the flags of its source. So the host is mounted twice, once read-only, and a bind takes one call.
    """

    def __init__(self) -> None:
        kernel.mount("tmpfs", "/tmp", "tmpfs", _NOSUID | _NODEV)
        for folder in (HOST, _READ_ONLY, _NEW):
            os.mkdir("/tmp" + folder)
        kernel.call("pivot_root", "/tmp", "/tmp" + HOST)
        os.chdir("/")
        kernel.mount(HOST, _READ_ONLY, "", BIND | REC)
        restrict(_READ_ONLY, RDONLY | _NOSUID)
        self._folders = {_NEW}
        """The folders that are known to exist and to have no link in their path."""
        self._mount("tmpfs", "/", "mode=755")
        # Bind the devices first, since the next two calls set `nodev` on both copies of the host.
        self._devices("/dev")
        restrict(HOST, _NOSUID | _NODEV)
        restrict(_READ_ONLY, _NODEV)

    def add(self, options: list[list[str]]) -> None:
        """`--dev` is ignored, since every root has its /dev."""
        for name, *values in options:
            if name == "--ro-bind":
                self._bind(_READ_ONLY + values[0], values[1])
            elif name == "--bind":
                self._bind(HOST + values[0], values[1])
            elif name == "--dev-bind":  # a read-only mount lets a device be written, but not its mode
                self._bind(_READ_ONLY + values[0], values[1])
                kernel.call("mount_setattr", _AT_FDCWD, _NEW + values[1], 0, kernel.words(0, _NODEV, 0, 0), 32)
            elif name.endswith("-layers"):
                overlay(name, HOST + values[0], HOST + values[1], self._mount_point(values[2]))
            elif name == "--symlink":
                os.makedirs(os.path.dirname(_NEW + values[1]), exist_ok=True)
                os.symlink(values[0], _NEW + values[1])
            elif name == "--tmpfs":
                self._mount("tmpfs", values[0], "mode=755")
            elif name == "--proc":
                self._mount("proc", values[0], "", _NODEV | _NOEXEC)
            elif name == "--remount-ro":
                restrict(_NEW + values[0], RDONLY, recursive=False)

    def enter(self) -> None:
        os.chdir(_NEW)
        kernel.call("pivot_root", ".", ".")
        kernel.call("umount2", ".", _DETACH)
        os.chdir("/")

    def _mount_point(self, target: str, folder: bool = True) -> str:
        path = os.path.normpath(_NEW + target)
        if path in self._folders:  # the mount is about to hide what is in it
            self._folders = {known for known in self._folders if not known.startswith(f"{path}/")}
        elif not self._make(path, folder):
            raise OSError(f"the mount point {target} is behind a link")
        return path

    def _make(self, path: str, folder: bool) -> bool:
        """Create a path if it is missing. Return False if there is a link on the way."""
        parent = path.rpartition("/")[0]
        if parent not in self._folders and not self._make(parent, True):
            return False
        try:
            os.mkdir(path) if folder else os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))
        except FileExistsError:
            if os.path.islink(path):
                return False
        if folder:
            self._folders.add(path)
        return True

    def _mount(self, kind: str, target: str, data: str, flags: int = _NODEV) -> None:
        kernel.mount(kind, self._mount_point(target), kind, _NOSUID | flags, data)

    def _bind(self, source: str, target: str) -> None:
        kernel.mount(source, self._mount_point(target, os.path.isdir(source)), "", BIND | REC)

    def _devices(self, target: str) -> None:
        self._mount("tmpfs", target, "mode=755")
        for name in ("null", "zero", "full", "random", "urandom", "tty"):
            self._bind(f"{_READ_ONLY}/dev/{name}", f"{target}/{name}")
        self._mount("devpts", f"{target}/pts", "newinstance,ptmxmode=0666,mode=620", _NOEXEC)
        links = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd"}
        links.update({name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))})
        for name, destination in links.items():
            os.symlink(destination, f"{_NEW}{target}/{name}")
