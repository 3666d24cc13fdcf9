"""The worker's parent under Landlock. It opens terminals and sockets on behalf of commands.

It is confined too, but may use terminals and TCP. Commands run in a nested Landlock domain, so they cannot trace it. It
cannot read the worker's memory, so the worker sends requests over a socket: see `worker/supervised.py`.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket as sockets
import _thread
import errno
import os
import select

from . import kernel, landlock, loopback, seccomp
from .devices import Devices
from .loopback import Loopback, Socket
from .notifications import PausedCall, copy_descriptor, failure, prefer_this_core

_PR_SET_CHILD_SUBREAPER = 36
_SOCKETS, _NO_SOCKETS = b"s", b"-"


def start(abi: int, options: list[list[str]], shared_memory: str) -> bool:
    """Fork, and return only in the child, which has yet to be confined. The result says whether it may have sockets."""
    landlock.restrict(abi, options, for_supervisor=True)
    kernel.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ours, theirs = sockets.socketpair(sockets.AF_UNIX, sockets.SOCK_SEQPACKET)
    if not (child := os.fork()):
        ours.close()
        return _install_filter(theirs)
    theirs.close()
    try:
        for stream in (0, 1):  # the host must see the worker close them
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        ours.send(_SOCKETS if abi >= 4 and _can_guard_sockets(child) else _NO_SOCKETS)
        for _, _, listener in ours.recvmsg(1, sockets.CMSG_SPACE(4))[1]:
            writable = [values[0] for name, *values in options if name == "--bind"]
            supervisor = _Supervisor(Devices(shared_memory), Loopback(writable, kernel_guards_paths=abi >= 9))
            supervisor.serve(int.from_bytes(listener, "little"), ours)
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        code = _end_all(child)
    os._exit(code)


def _can_guard_sockets(child: int) -> bool:
    try:
        os.close(copy_descriptor(child, 0))
        loopback.listeners(1)
    except OSError:
        return False
    return True


def _install_filter(channel: Socket) -> bool:
    """Install the filter that sends our calls to the supervisor. It fails if such a filter exists, as in WSL."""
    kernel.call("prctl", kernel.PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    with_sockets = channel.recv(1) == _SOCKETS
    try:
        listener = seccomp.listen(seccomp.for_supervisor(with_sockets).program())
    except OSError:
        channel.close()
        return False
    loopback.send_descriptors(channel, b"!", [listener])
    os.close(listener)
    os.set_inheritable(channel.fileno(), True)
    os.environ["AUGMENTS_SUPERVISOR"] = str(channel.detach())
    return with_sockets


def _end_all(child: int) -> int:
    """Wait for the worker, kill whatever it has left behind, and return its exit code as a shell would."""
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for orphan in _children():
                    os.kill(orphan, signal.SIGKILL)
                select.poll().poll(2)
    except ChildProcessError:
        return code if code >= 0 else 128 - code


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            os.waitid(os.P_PID, int(name), os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            continue
        found.append(int(name))
    return found


class _Supervisor:
    def __init__(self, devices: Devices, network: Loopback) -> None:
        self._devices, self._network, self._names = devices, network, seccomp.names()

    def serve(self, listener: int, channel: Socket) -> None:
        """Return when the worker has ended, which closes its channel."""
        prefer_this_core(listener)
        os.umask(0o077)
        poller = select.poll()
        for descriptor in (listener, channel.fileno()):
            poller.register(descriptor, select.POLLIN)
        while True:
            for descriptor, events in poller.poll():
                if events & select.POLLHUP:
                    return
                if descriptor != listener:
                    self._answer_worker(channel)
                    continue
                try:
                    call = PausedCall(listener)
                except OSError:  # a signal has interrupted the call
                    continue
                self._handle(call)

    def _answer_worker(self, channel: Socket) -> None:
        """A request is a word and a port. The reply is a port or a negative errno, and descriptors."""
        word, number = channel.recv(64).split()
        port = int(number)
        try:
            if word == b"terminal":
                descriptors = self._devices.new_terminal()
            elif word == b"connect":
                descriptors = [self._network.reach_server(port)]
            else:
                port, *descriptors = self._network.open_tunnel(port)
        except OSError as error:
            port, descriptors = -(error.errno or errno.EIO), []
        loopback.send_descriptors(channel, b"%d" % port, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)

    def _handle(self, call: PausedCall) -> None:
        name, arguments = self._names[call.number], call.arguments
        try:
            if name in ("bind", "listen", "connect"):
                self._on_socket(name, call)
            elif name in ("open", "openat"):
                self._devices.open(call, *arguments[name == "openat" :][:3])
            elif name in ("link", "linkat"):
                self._devices.link(call, *(arguments[:2] if name == "link" else arguments[1:4:2]))
            else:
                self._devices.unlink(call, arguments[name == "unlinkat"])
        except OSError as error:
            call.answer(error.errno or errno.EIO)

    def _on_socket(self, name: str, call: PausedCall) -> None:
        try:
            link = Socket(fileno=_socket_of(call))
        except PermissionError:  # the caller forbids tracing, as the worker and ssh-agent do
            if name == "bind" or (name == "connect" and self._network.kernel_guards_paths):
                return call.leave_to_landlock()
            raise

        def perform() -> None:
            try:
                if link.family == sockets.AF_NETLINK and name != "bind":
                    raise failure(errno.EPERM)
                getattr(self._network, name)(call, link)
            except OSError as error:
                call.answer(error.errno or errno.EIO)
            finally:
                link.close()

        if name != "connect" or not os.get_blocking(link.fileno()):
            return perform()
        try:
            _thread.start_new_thread(perform, ())  # it waits while the server's queue is full
        except RuntimeError:
            link.close()
            raise failure(errno.EAGAIN) from None
        return None


def _socket_of(call: PausedCall) -> int:
    descriptor = call.descriptor(call.arguments[0])
    if os.fstat(descriptor).st_mode & 0o170000 != 0o140000:
        os.close(descriptor)
        raise failure(errno.ENOTSOCK)
    return descriptor
