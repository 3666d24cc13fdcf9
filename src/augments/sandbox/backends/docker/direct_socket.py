"""A socket straight to the worker. The engine relays a container's streams through two processes of its own,
which takes as long as reading a small file.

It is mounted in, and takes one connection, which the worker makes before any command runs. Then it is dead.
"""

import os
import platform
import secrets
import socket
from pathlib import Path
from typing import Any

from augments.sandbox.backends.containers.handshake import GREET
from augments.sandbox.backends.docker.engine import Engine
from augments.sandbox.session.bootstrap import BOOTSTRAP

_PLACE = "/sandbox/channel"
START = f"""
import socket
direct_socket = socket.socket(socket.AF_UNIX)
connected = direct_socket.connect_ex({_PLACE!r}) == 0
{GREET}
for stream in (0, 1) if connected else ():
    os.dup2(direct_socket.fileno(), stream)
direct_socket.close()
{BOOTSTRAP}
"""
"""Starts the worker on the socket if there is one, and else on the container's own streams."""


def shares_our_kernel(engine: Engine) -> bool:
    same = engine.info.get("KernelVersion") == platform.release()
    return same and engine.is_local and not engine.has_option("userns")


class DirectSocket:
    """`folder` is closed to other users, so only the container can get at the socket."""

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
        """Once the worker has greeted: its connection, if it could make one."""
        with self._listener:
            try:
                return self._listener.accept()[0]
            except BlockingIOError:
                return None

    def close(self) -> None:
        self._listener.close()
