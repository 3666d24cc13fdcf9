"""How a worker starts in an image: it first says what it finds there."""

import json
from dataclasses import dataclass

from augments.core.tasks import active_timeout
from augments.sandbox.backends.containers.sandbox import HOME
from augments.sandbox.session.bootstrap import BOOTSTRAP, Reader

ADD_PYTHON = "RUN apt-get update && apt-get install -y python3    (on Alpine: RUN apk add python3)"

MODULES = (
    "ctypes, errno, fcntl, json, os, pwd, queue, re, resource, select, signal, socket, subprocess, termios, typing"
)
"""With what these import, all that runs inside needs. A minimal Python lacks some."""
GREET = f"""
import sys
assert sys.version_info >= (3, 8), "its Python is older than 3.8"
import {MODULES}
sys.executable = os.environ.pop("AUGMENTS_PYTHON", sys.executable)
log = ctypes.create_string_buffer(4096)
ctypes.CDLL(None).klogctl(3, log, len(log))
handshake = {{"environment": dict(os.environ), "gvisor": b"Starting gVisor" in log.value}}
sys.stdout.write(json.dumps(handshake) + "\\n")
sys.stdout.flush()
"""
START = GREET + BOOTSTRAP
"""A Python program that says what it finds, on one line, and then becomes the worker."""
PYTHON_OPTIONS = ("-I", "-S", "-B", "-X", "utf8", "-c")


@dataclass(frozen=True)
class Handshake:
    environment: dict[str, str]
    gvisor: bool


async def read_handshake(reader: Reader) -> Handshake | None:
    """None if `START` did not get that far."""
    try:
        async with active_timeout(120):
            line = b""  # nothing follows it until the worker has been sent
            while not line.endswith(b"\n") and len(line) < 2**20 and (more := await reader.read(65536)):
                line += more
        said = json.loads(line)
        found = {str(name): str(value) for name, value in said["environment"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    passing = ("KUBERNETES_", "PWD", "OLDPWD", "SHLVL", "LC_CTYPE")
    kept = {name: value for name, value in found.items() if name != "_" and not name.startswith(passing)}
    # A mount's repository belongs to another user than the container's.
    git = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
    defaults = {"PATH": "/usr/local/bin:/usr/bin:/bin", "USER": "agent", **git}
    return Handshake(defaults | kept | {"HOME": HOME, "TMPDIR": "/tmp"}, said.get("gvisor") is True)


def names_gvisor(runtime: str) -> bool:
    return any(word in runtime.lower() for word in ("runsc", "gvisor"))
