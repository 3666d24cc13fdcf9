"""The fork server: an interpreter with the launcher and the worker loaded, which forks one child for each sandbox.

Its stdin is a socket. A request is one byte and four descriptors, so the server never learns anything of a sandbox.
They are the standard streams and a control socket. An optional fifth is the cgroup v2 for the child to start in.
The child stays outside the sandbox, and sends a byte on the control socket when it starts. When the host shuts that
socket, or dies, the child kills the sandbox and sends its exit code.

Process 1 of the sandbox reads two messages from its stdin: the options that every sandbox has, and then its own options
with a Python program, which it runs without an exec.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import gc
import marshal
import os
import sys

from . import FOR_WORKER, kernel, mounts, namespaces, seccomp
from .main import FAILED, apply_limits, parse

_EXECUTABLE = "/proc/self/exe"


def main() -> None:
    """The arguments are the folder that has the worker's package, and the names of its modules."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the children
    if _could_change_executable():
        _restart_read_only()
    os.closerange(3, 1 << 30)
    gc.disable()
    requests = _socket.socket(fileno=0)
    filters = [seccomp.build(pinned, None).program() for pinned in (False, True)]
    sys.path[-1], *modules = sys.argv[1:]
    while request := _next_request(requests):
        wanted, descriptors = request
        if wanted == FOR_WORKER:
            _load(modules)
        if _fork(descriptors) == 0:
            requests.detach()
            _run_child(descriptors, filters)
        for descriptor in descriptors:
            os.close(descriptor)
        _load(modules)  # the first child is usually the self-test, which runs meanwhile
    os._exit(0)


def _fork(descriptors: list[int]) -> int:
    """Fork. If there is a fifth descriptor, the child starts in that cgroup, and it is removed from the list."""
    if len(descriptors) > 4:
        try:
            return kernel.fork_into(descriptors[-1])
        except OSError:
            pass  # a container may deny clone3; process 1 joins its cgroups in any case
        finally:
            os.close(descriptors.pop())
    return os.fork()


def _load(modules: list[str]) -> None:
    while modules:
        __import__(f"worker.{modules.pop()}")
    gc.freeze()  # a collection in a child would copy every page


def _could_change_executable() -> bool:
    if os.statvfs(_EXECUTABLE).f_flag & os.ST_RDONLY:
        return False
    return os.stat(_EXECUTABLE).st_uid == os.geteuid() or os.access(_EXECUTABLE, os.W_OK)


def _restart_read_only() -> None:
    """Execute this interpreter again, through a read-only mount that a child makes in namespaces of its own.

    A forked worker keeps the server's /proc/self/exe, and through it a sandbox could change the host's file.
    """
    ours, theirs = _socket.socketpair()
    if (child := os.fork()) == 0:
        try:
            ours.close()
            namespaces.unshare(0)
            mounts.restrict("/", mounts.RDONLY)
            theirs.send(b"!")
            theirs.recv(1)  # the dynamic linker needs the mounts to stay in place, to resolve $ORIGIN
        except OSError as error:
            print(error, file=sys.stderr, flush=True)
        os._exit(0)
    theirs.close()
    if not ours.recv(1):
        os._exit(FAILED)
    os.set_inheritable(ours.fileno(), True)
    os.execv(f"/proc/{child}/root{sys.executable}", sys.orig_argv)


def _next_request(requests: _socket.socket) -> tuple[bytes, list[int]] | None:
    """Return None if the host is gone, or if it has changed user and so has no right to this server."""
    wanted, attached, _, _ = requests.recvmsg(1, 256)
    numbers = {kind: list(memoryview(data).cast("I")) for _, kind, data in attached}
    if not wanted or numbers[_socket.SCM_CREDENTIALS][1:] != [os.getuid(), os.getgid()]:
        return None
    return wanted, numbers[_socket.SCM_RIGHTS]


def _run_child(descriptors: list[int], filters: list[bytes]) -> None:
    """Never returns."""
    code = FAILED
    try:
        *streams, control = descriptors
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        os.setsid()
        os.write(control, b"!")
        namespaces.unshare(namespaces.ISOLATING)
        _continue_as_process_1(control)
        _confine_and_run(filters)
        sys.stdout.flush()
        code = 0
    except OSError as error:
        print(f"augments: {error}", file=sys.stderr, flush=True)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)


def _continue_as_process_1(control: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (child := os.fork()) == 0:
        os.close(control)
        os.setsid()
        return
    os.closerange(0, 3)
    os.read(control, 1)
    os.kill(child, signal.SIGKILL)
    os.write(control, bytes([namespaces.exit_code(os.wait()[1])]))
    os._exit(0)


def _confine_and_run(filters: list[bytes]) -> None:
    """Apply the options in the host's two messages, and run the program."""
    root = namespaces.begin()
    root.add(parse(marshal.loads(_message()))[0])
    words, program, sys.argv[1:] = marshal.loads(_message())
    options = parse(words)[0]
    apply_limits(options, mounts.HOST)
    kernel.call("unshare", namespaces.CGROUP)
    root.add(options)
    root.enter()
    kernel.drop_capabilities()
    seccomp.install(filters[any(option[0] == "--pin" for option in options)])
    os.chdir(next(option[1] for option in options if option[0] == "--chdir"))
    del sys.path[-1]
    sys.dont_write_bytecode = True
    gc.enable()
    exec(program, {"__name__": "__main__"})


def _message() -> bytes:
    return _read(int(_read(10)))


def _read(size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit()
    return data
