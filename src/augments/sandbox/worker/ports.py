"""Forward connections between the sandbox's own loopback and the host."""

from __future__ import annotations

import os
import select
import threading
from contextlib import ExitStack, suppress

from . import frames, libproc, supervised
from .calls import Call, Cancelled, HandedOver
from .processes import Tree
from .pump import Pump, step_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Ports:
    """`socket` is imported late: few sessions need it, and it slows the start."""

    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._relay_thread: _Relay | None = None
        self._listeners: dict[int, Any] = {}

    def _relay(self, call: Call, link: Any) -> None:
        with self._starting:
            self._relay_thread = self._relay_thread or _Relay()
        self._relay_thread.add(call, link)
        raise HandedOver

    def connect(self, call: Call, port: int) -> None:
        import socket

        if supervised.is_supervised():
            server = supervised.connect(port)
        else:
            try:
                server = socket.create_connection(("127.0.0.1", port), timeout=10)
            except ConnectionRefusedError:
                server = socket.create_connection(("::1", port), timeout=10)
        self._relay(call, server)

    def listen(self, call: Call, port: int) -> dict[str, Any]:
        import socket

        if port in self._listeners and port:
            return {"port": port}
        if supervised.is_supervised():
            self._listeners[port] = supervised.Listener(port)
        else:
            self._listeners[port] = socket.create_server(("127.0.0.1", port), backlog=512)
            self._listeners[port].setblocking(False)
        return {"port": self._listeners[port].getsockname()[1]}

    def accept(self, call: Call, port: int) -> None:
        """Wait for a connection on `port`, notify the host with a STDERR frame, and forward the connection."""
        client, listener = None, self._listeners[port]
        with call.wakeup_pipe() as wakeup_fd:
            poller = select.poll()
            for descriptor in (wakeup_fd, listener.fileno()):
                poller.register(descriptor, select.POLLIN)
            while client is None:
                if call.cancelled:
                    raise Cancelled
                if (wakeup_fd, select.POLLIN) in poller.poll():
                    os.read(wakeup_fd, 4096)
                with suppress(BlockingIOError, ConnectionAbortedError):
                    client = listener.accept()[0]
        call.send(b"!", frames.STDERR)
        self._relay(call, client)


def has_connection(remote: int, local: int) -> bool:
    """On macOS, whether a command has a TCP socket with these ports."""
    return any((remote, local) in libproc.connections(pid) for pid in Tree().members())


class _Relay:
    """One thread forwards all connections, since each thread counts against the sandbox's pids limit."""

    def __init__(self) -> None:
        self._woken, self._wake = os.pipe()
        self._relayed: dict[Pump, tuple[Call, ExitStack]] = {}
        threading.Thread(target=self._run, daemon=True).start()

    def add(self, call: Call, link: Any) -> None:
        import socket

        with ExitStack() as stack:
            stack.enter_context(link).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            wakeup_fd, end = stack.enter_context(call.wakeup_pipe()), link.fileno()
            pump = Pump(call, wakeup_fd, {end: frames.DATA}, end, lambda: link.shutdown(socket.SHUT_WR))
            self._relayed[pump] = call, stack.pop_all()
        os.write(self._wake, b"!")

    def _run(self) -> None:
        drained: set[Pump] = set()
        while True:
            for pump, (call, stack) in self._relayed.copy().items():
                if not pump.sources and pump not in drained:
                    drained.add(pump)
                    call.end()
                if call.cancelled or (not pump.sources and pump.sink is None):
                    del self._relayed[pump]
                    drained.discard(pump)
                    stack.close()
                    call.finish(frames.REPLY, {})
            step_all(list(self._relayed), None, self._woken)
