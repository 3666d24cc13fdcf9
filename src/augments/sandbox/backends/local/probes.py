"""What the self-test tries inside a sandbox, and which results it accepts."""

import os
import socket
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from augments.core.errors import SandboxUnavailableError
from augments.sandbox import worker
from augments.sandbox.backends.local import launcher
from augments.sandbox.backends.local.policy import in_place
from augments.sandbox.backends.local.runners import Confiner, Landlock
from augments.sandbox.backends.mounts import Bind

SHORT_PROBE = """
import sys, _socket
folder, port = sys.argv[1:]
attempts = {
    "write its workspace": lambda: open(folder + "/workspace/new", "wb"),
    "read a read-only folder": lambda: open(folder + "/shown/file", "rb"),
    "write a read-only folder": lambda: open(folder + "/shown/file", "ab"),
    "read outside": lambda: open(folder + "/secret", "rb"),
    "reach the host's loopback": lambda: _socket.socket().connect(("127.0.0.1", int(port))),
}
for name, attempt in attempts.items():
    try:
        attempt()
        print(name)
    except OSError:
        pass
"""
ALLOWED = ["write its workspace", "read a read-only folder"]

SERVERS, PROXY = "reach its own server", "reach the proxy"
LACKS = {
    "use a terminal": "there are no terminals",
    "make a process pool's lock": "Python's process pools cannot start",
    SERVERS: "there are no loopback servers",
    PROXY: "there are no allowed hosts",
    "find a deleted file": "the disk limit misses a file that is deleted but still open",
}
"""The optional features, each with the message for the user when it does not work."""

_NEEDED = (*ALLOWED, "end a detached process")
_ONLY_WITHOUT_PROC = ("find a deleted file", "end a detached process")
_PACKAGES = [os.path.realpath(package.__path__[0]) for package in (worker, launcher)]
# A package is loaded by its path, because the sandbox may not list the folder above it.
_LONG_PROBE = f"""
import os, sys
for path in {_PACKAGES!a}:
    package = sys.modules[os.path.basename(path)] = type(sys)(os.path.basename(path))
    package.__path__ = [path]
from launcher.probe import main
main(*sys.argv[1:])
"""

Run = Callable[..., list[str]]
"""Takes binds, a program, its arguments and more fields of `Confinement`. Returns the lines of the program's output."""


def check_namespaces(run: Run) -> None:
    """Raise unless a runner with namespaces confines."""
    with ExitStack() as stack:
        folder, binds = _make_folder(stack)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        could = run(binds, SHORT_PROBE, str(folder), str(listener.getsockname()[1]))
    _refuse_leaks(could, ALLOWED)
    if could != ALLOWED:
        raise SandboxUnavailableError("the self-test could not use its own workspace")


def check_rules(runner: Confiner, run: Run) -> list[str]:
    """Raise unless Landlock or Seatbelt confines. Return the keys of `LACKS` that do not work here.

    These runners have a separate rule for each thing that they deny, so their probe tries many more.
    """
    landlock = runner if isinstance(runner, Landlock) else None
    could = _run_long_probe(run, shared_ports=not landlock)
    expected = [name for name in (*_NEEDED, *LACKS) if not (landlock and name in _ONLY_WITHOUT_PROC)]
    tolerated = ["listen on any port", *["signal the host"] * (landlock.abi() < 6)] if landlock else []
    _refuse_leaks(could, [*expected, *tolerated])
    failed = [name for name in expected if name not in could]
    if needed := [name for name in failed if name in _NEEDED]:
        raise SandboxUnavailableError(f"the self-test could not {', '.join(needed)}")
    return failed


def _refuse_leaks(could: list[str], allowed: Collection[str]) -> None:
    if leaks := [name for name in could if name not in allowed]:
        raise SandboxUnavailableError(f"it does not confine: the self-test could {', '.join(leaks)}")


def _make_folder(stack: ExitStack) -> tuple[Path, list[Bind]]:
    """Create the files that a probe tries to use. Return their folder, and the binds for those that it may use."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="augments-"))).resolve()
    for child in ("workspace", "shown"):
        (folder / child).mkdir()
    for child in ("shown/file", "secret"):
        (folder / child).touch()
    return folder, [in_place(folder / "workspace", writable=True), in_place(folder / "shown")]


def _run_long_probe(run: Run, shared_ports: bool) -> list[str]:
    """With `shared_ports`, the profile names the ports of the proxy and of the sandbox's server."""
    with ExitStack() as stack:
        folder, binds = _make_folder(stack)
        tcp, proxy, server = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3))
        (udp := stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))).bind(("127.0.0.1", 0))
        ports = [link.getsockname()[1] for link in (tcp, udp, proxy, server)]
        ports[2:] = ports[2:] if shared_ports else [0, 0]
        server.close()
        with suppress(OSError):  # the path may be too long for a socket
            stack.enter_context(socket.create_server(f"{folder}/socket", family=socket.AF_UNIX))
        return run(
            [*binds, *map(in_place, _PACKAGES)],
            _LONG_PROBE,
            *map(str, [folder, _terminal(stack), os.getpid(), *ports]),
            resident=True,
            shared_memory=f"{folder}/workspace",
            ports=[str(ports[3])] * shared_ports,
            proxy_port=ports[2],
        )


def _terminal(stack: ExitStack) -> str:
    with suppress(OSError):
        for end in os.openpty():
            stack.callback(os.close, end)
        return os.ttyname(end)
    return ""
