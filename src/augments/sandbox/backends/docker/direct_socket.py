"""A direct Unix socket to the worker, which is faster than the container's standard streams.

The engine relays those streams through two processes, which takes as long as reading a small file. The socket is
mounted into the container. It accepts one connection, which the worker makes before any command runs.
"""

import os
import platform
import secrets
import socket
from pathlib import Path
from typing import Any

from augments.sandbox.backends.containers.handshake import SEND_HANDSHAKE
from augments.sandbox.backends.docker.engine import Engine
from augments.sandbox.session.bootstrap import BOOTSTRAP

_PLACE = "/sandbox/channel"
START = f"""
import socket
direct_socket = socket.socket(socket.AF_UNIX)
connected = direct_socket.connect_ex({_PLACE!r}) == 0
{SEND_HANDSHAKE}
for stream in (0, 1) if connected else ():
    os.dup2(direct_socket.fileno(), stream)
direct_socket.close()
{BOOTSTRAP}
"""
"""Starts the worker on the socket if there is one, and otherwise on the container's standard streams."""


def shares_our_kernel(engine: Engine) -> bool:
    same = engine.info.get("KernelVersion") == platform.release()
    return same and engine.is_local and not engine.has_option("userns")


class DirectSocket:
    """Other users cannot enter `folder`, so only the container can reach the socket."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"channel-{secrets.token_hex(4)}"
        self._listener = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_RDONLY)
        try:  # a socket's address holds only 108 bytes
            self._listener.bind(f"/proc/self/fd/{descriptor}/{self._path.name}")
            self._path.chmod(0o666)
        except OSError:
            self.close()
            raise
        finally:
            os.close(descriptor)
        self._listener.listen(1)
        self._listener.setblocking(False)

    @property
    def mount(self) -> dict[str, Any]:
        return {"Type": "bind", "Source": str(self._path), "Target": _PLACE, "ReadOnly": True}

    def take(self) -> socket.socket | None:
        """Return the worker's connection, or None if it could not connect. Call this after the handshake."""
        with self._listener:
            try:
                return self._listener.accept()[0]
            except BlockingIOError:
                return None

    def close(self) -> None:
        self._listener.close()
