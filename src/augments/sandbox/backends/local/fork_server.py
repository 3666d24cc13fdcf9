"""The host's end of the fork server, `launcher/server.py`. A process has one, from its first sandbox until it exits."""

import atexit
import marshal
import os
import resource
import select
import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from augments.core.durable import write_all
from augments.core.errors import SandboxUnavailableError
from augments.sandbox import worker
from augments.sandbox.backends.local import systemd
from augments.sandbox.backends.local.interpreters import base_python
from augments.sandbox.backends.local.launcher import FOR_OTHER, FOR_WORKER
from augments.sandbox.session.bootstrap import _MODULES, code_of

_SERVE = f"import sys; sys.path.append({str(Path(__file__).parent)!a}); from launcher.server import main; main()"
_TIMEOUT = 30
_INHERITED = (b"Umask", b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp", b"Cpus_allowed")


def _inherited_state() -> tuple[object, ...]:
    """Return the state that a child inherits, such as its user and limits. If it changes, the server restarts."""
    with open("/proc/self/status", "rb", 0) as status, open("/proc/self/cgroup", "rb", 0) as cgroups:
        lines = [line for line in status.read().splitlines() if line.startswith(_INHERITED)] + [cgroups.read()]
    places = [os.stat(path)[1:3] for path in ("/", "/proc/self/ns/mnt", "/proc/self/ns/user")]
    return lines, places, [resource.getrlimit(kind) for kind in range(16)], os.getpriority(os.PRIO_PROCESS, os.getpid())


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.settimeout(_TIMEOUT)
    theirs.setblocking(True)  # despite `socket.setdefaulttimeout`
    return ours, theirs


class _Server:
    def __init__(self, state: tuple[object, ...]) -> None:
        self.state = state
        self._admitted: Path | None = None
        self._admitting = threading.Lock()
        self.requests, theirs = _socket_pair()
        python = [base_python(), "-I", "-S", "-X", "utf8", "-c", _SERVE, str(Path(worker.__file__).parents[1])]
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            # In a new session, the terminal's Ctrl-C does not reach it.
            self.process = subprocess.Popen(
                [*python, *_MODULES],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={},
                start_new_session=True,
            )

    def admit(self, parent: Path) -> None:
        """Let the server start its children in the cgroups under this one."""
        with self._admitting:
            if self._admitted != parent and self.process.poll() is None:
                systemd.admit(self.process.pid, parent)
                self._admitted = parent

    def stop(self) -> str:
        """End the server, and return the last line of its stderr. Its sandboxes keep running."""
        self.requests.close()
        with suppress(PermissionError):  # it belongs to an earlier user, and ends because its socket has closed
            self.process.kill()
        assert self.process.stderr
        with self.process:
            return self.process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]


_lock = threading.Lock()
_server: _Server | None = None


def start() -> None:
    """Start the server if there is none, and do not wait for it."""
    with _lock:
        _current()


def admit(parent: Path) -> None:
    """Call `_Server.admit` early, so that the first sandbox under this cgroup does not wait for it."""
    if server := _server:
        server.admit(parent)


def _current() -> _Server:
    global _server
    state = _inherited_state()
    if _server and _server.state != state:
        stop(_server)
    _server = _server or _Server(state)
    return _server


@atexit.register
def stop(server: _Server | None = None) -> str:
    global _server
    if not _server or server not in (None, _server):
        return ""
    server, _server = _server, None
    return server.stop()


def _after_fork() -> None:
    """A forked host starts a server of its own, and must not keep its parent's alive."""
    global _lock, _server
    if _server:
        assert _server.process.stderr
        _server.requests.close()
        _server.process.stderr.close()
        _server.process.returncode = 0  # it is not this process's child
    _lock, _server = threading.Lock(), None


os.register_at_fork(after_in_child=_after_fork)


class ForkedProcess:
    """A child of the server, with the parts of `Popen` that a worker needs. It applies `options` immediately."""

    def __init__(self, options: Sequence[str], for_worker: bool, cgroup: Path | None = None) -> None:
        self._cgroup = cgroup
        self._options, self._wanted = options, FOR_WORKER if for_worker else FOR_OTHER
        self.returncode: int | None = None
        self._request()

    def _request(self) -> None:
        self._control, control = _socket_pair()
        (stdin, ours), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        self.stdin, self.stdout, self.stderr = open(ours, "wb", 0), open(output, "rb", 0), open(errors, "rb", 0)  # noqa: SIM115
        try:
            with _lock, ExitStack() as stack:
                self._server, descriptors = _current(), [stdin, stdout, stderr, control.fileno()]
                if self._cgroup:
                    self._server.admit(self._cgroup.parent)
                    descriptors.append(os.open(self._cgroup, os.O_PATH))
                    stack.callback(os.close, descriptors[-1])
                with suppress(ConnectionError):  # `run` finds out that the server is dead
                    socket.send_fds(self._server.requests, [self._wanted], descriptors)
        except BaseException:
            self.close()
            raise
        finally:
            for descriptor in (stdin, stdout, stderr, control.detach()):
                os.close(descriptor)
        self._send([*self._options, "--"])

    def _send(self, message: Any) -> None:
        data = marshal.dumps(message)
        with suppress(BrokenPipeError):  # its stderr has the reason
            write_all(self.stdin.fileno(), [b"%10d" % len(data) + data])

    def run(self, options: Sequence[str], program: str, arguments: Sequence[str]) -> None:
        """Finish the sandbox with more options, and run a Python program in it. A dead server is replaced."""
        if self._failure() is not None:
            self.close()
            self._request()
            if (failure := self._failure()) is not None:
                raise SandboxUnavailableError(failure or "the fork server ended")
        self._send(([*options, "--"], code_of(program), list(arguments)))

    def _failure(self) -> str | None:
        """Wait for the fork. If it fails, stop the server and return its error message."""
        with suppress(TimeoutError):
            if self._control.recv(1):
                self._control.setblocking(False)
                return None
        with _lock:
            return stop(self._server)

    def kill(self) -> None:
        """Kill the sandbox. If the program has already ended, it keeps its own exit code."""
        self._control.shutdown(socket.SHUT_WR)

    def poll(self) -> int | None:
        """The exit code, which is sent only after `kill`."""
        if self.returncode is None:
            with suppress(BlockingIOError):
                self.returncode = (self._control.recv(1) or [-9])[0]  # with no report, the child itself was killed
        return self.returncode

    def communicate(self, timeout: float) -> tuple[bytes, bytes]:
        """Wait for a program that writes little, and return its stdout and stderr."""
        ending = select.poll()
        ending.register(self.stderr, select.POLLHUP)
        if not ending.poll(timeout * 1000):
            raise subprocess.TimeoutExpired("a forked program", timeout)
        self.kill()
        self._control.setblocking(True)
        self.poll()
        return self.stdout.readall(), self.stderr.readall()

    def close(self) -> None:
        """Close the streams, which also ends the sandbox."""
        for file in (self.stdin, self.stdout, self.stderr, self._control):
            file.close()
