"""The handshake: before a worker starts in an image, it reports the environment and kernel that it finds."""

import json
from dataclasses import dataclass

from augments.core.errors import SandboxUnavailableError
from augments.core.tasks import active_timeout
from augments.sandbox.backends.containers.sandbox import HOME
from augments.sandbox.backends.gpus.drivers import DRIVERS, HIDE_NVIDIA
from augments.sandbox.session.bootstrap import BOOTSTRAP, Reader
from augments.sandbox.session.site import Gpus

MODULES = (
    "ctypes, errno, fcntl, json, os, pwd, queue, re, resource, select, shutil, signal, socket, subprocess, termios, "
    "typing"
)
"""All the modules that our code needs inside the sandbox. A minimal Python lacks some of them."""
_WSL_GPU = "/dev/dxg"
"""Under WSL, as in Docker Desktop, all GPUs share this one device node."""
_NODES = "|".join([_WSL_GPU, *(f"{driver.cards}[0-9]+" for driver in DRIVERS.values())])
SEND_HANDSHAKE = f"""
import sys
assert sys.version_info >= (3, 8), "its Python is older than 3.8"
import {MODULES}
sys.executable = os.environ.pop("AUGMENTS_PYTHON", sys.executable)
log = ctypes.create_string_buffer(4096)
ctypes.CDLL(None).klogctl(3, log, len(log))
handshake = {{"environment": dict(os.environ), "gvisor": b"Starting gVisor" in log.value, "gpus": []}}
for node in [top + name for top in ("/dev/", "/dev/dri/") if os.access(top, os.R_OK) for name in os.listdir(top)]:
    if re.fullmatch({_NODES!r}, node):
        try:
            os.close(os.open(node, os.O_RDWR))
            handshake["gpus"].append(node)
        except OSError:
            pass
sys.stdout.write(json.dumps(handshake) + "\\n")
sys.stdout.flush()
"""
START = SEND_HANDSHAKE + BOOTSTRAP
"""A Python program that prints the handshake on one line, and then runs the worker."""
PYTHON_OPTIONS = ("-I", "-S", "-B", "-X", "utf8", "-c")


@dataclass(frozen=True)
class Handshake:
    environment: dict[str, str]
    gvisor: bool
    own_folders: dict[str, str]
    """The image's own HOME and TMPDIR, if it sets them."""
    gpus: list[str]
    """The GPU device nodes that the container's user can open."""

    def require(self, wanted: Gpus | None, fix: str) -> None:
        """Raise unless the container has these GPUs. An engine or a node may silently ignore the request."""
        if not wanted or _WSL_GPU in self.gpus:
            return
        found = sum(node.startswith(DRIVERS[wanted.vendor or "nvidia"].cards) for node in self.gpus)
        if found < (1 if wanted.count == "all" else wanted.count):
            raise SandboxUnavailableError(f"sandbox.gpus asks for {wanted}, and the container can open {found}", fix)


async def read_handshake(reader: Reader) -> Handshake | None:
    """Return None if `START` failed before it printed the handshake."""
    try:
        async with active_timeout(120):
            line = b""  # nothing follows it until the worker has been sent
            while not line.endswith(b"\n") and len(line) < 2**20 and (more := await reader.read(65536)):
                line += more
        reply = json.loads(line)
        found = {str(name): str(value) for name, value in reply["environment"].items()}
        gpus = [str(node) for node in reply.get("gpus", ())]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    ignored = ("KUBERNETES_", "PWD", "OLDPWD", "SHLVL", "LC_CTYPE")
    found = dict(pair for pair in found.items() if pair != HIDE_NVIDIA)
    kept = {name: value for name, value in found.items() if name != "_" and not name.startswith(ignored)}
    # Git needs this because a mounted repository is not owned by the container's user.
    git = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
    defaults = {"PATH": "/usr/local/bin:/usr/bin:/bin", "USER": "agent", **git}
    own = {name: found[name] for name in ("HOME", "TMPDIR") if found.get(name, "").strip("/")}
    return Handshake(defaults | kept | {"HOME": HOME, "TMPDIR": "/tmp"}, reply.get("gvisor") is True, own, gpus)


def names_gvisor(runtime: str) -> bool:
    return any(word in runtime.lower() for word in ("runsc", "gvisor"))
