"""Start the worker, serve requests until stdin closes, and then kill all the processes that it started."""

from __future__ import annotations

import codecs
import fcntl
import os
import pwd
import signal
import sys
import threading
from contextlib import suppress
from functools import partial

from . import frames, trees
from .calls import Call, Server
from .commands import Commands
from .disk import DiskWatch
from .files import Files
from .memory import MemoryWatch
from .ports import Ports, has_connection
from .processes import Tree, end_all
from .renames import Renames, wait_for_moves
from .scanning import Scanner
from .supervised import open_terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _F_SETPIPE_SZ = 4, 36, 1031


def _harden() -> None:
    """Adopt orphans, and keep commands from tracing the worker or opening its channel through /proc."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 ignores signals that have no handler
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.pythonapi.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
            ctypes.pythonapi.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _stop_importing() -> None:
    """Load no more code from files, since commands can change them. The handshake has imported what we need."""
    codecs.lookup("idna")  # `socket` loads this codec on first use
    sys.meta_path.clear()


class _Session:
    """Has two views of the files: the session's own, and that of commands, which `hello` configures."""

    def __init__(self, roots: list[str]) -> None:
        self._roots, self.commands = roots, Commands()
        self._own = self._of_commands = Files(roots)

    def on_files(self, operation: str, call: Call, as_commands: bool = False, **arguments: Any) -> Any:
        wait_for_moves()
        return getattr(self._of_commands if as_commands else self._own, operation)(call, **arguments)

    def run(self, call: Call, **arguments: Any) -> Any:
        wait_for_moves()
        return self.commands.run(call, **arguments)

    def hello(
        self,
        call: Call,
        cwd: str,
        home: str | None,
        temporary: str | None,
        system: bool = False,
        memory: int | None = None,
        **disk: Any,
    ) -> dict[str, Any]:
        """With `system`, commands may write the whole file system."""
        if system:
            _stop_importing()
        self.commands.disk = DiskWatch(**disk)
        self.commands.memory_kills = MemoryWatch(memory).kills if memory else self.commands.memory_kills
        self._of_commands = Files([*self._roots, *filter(None, [temporary])], cwd, home, system)
        user, terminals = str(os.getuid()), False
        with suppress(KeyError):
            user = pwd.getpwuid(os.getuid()).pw_name
        with suppress(OSError):
            for descriptor in open_terminal():
                os.close(descriptor)
            terminals = True
        shells = (path for path in ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash") if os.access(path, os.X_OK))
        return {"user": user, "shell": next(shells, "/bin/sh"), "python": sys.executable, "pty": terminals}


def main(roots: list[str]) -> None:
    """`roots` are the folders that file operations may touch. The first is the workspace."""
    _harden()
    source, sink, null = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    for pipe in (source, sink):
        with suppress(OSError):  # a larger pipe needs fewer system calls for a large file
            fcntl.fcntl(pipe, _F_SETPIPE_SZ, frames.WINDOW)
    os.umask(0o022)
    threading.stack_size(512 * 1024)
    session, ports, scanner = _Session(roots), Ports(), Scanner()
    operations: dict[str, Any] = {
        "hello": session.hello,
        "exec": session.run,
        "end_commands": lambda call: end_all(),
        "clear": trees.clear,
        "connect": ports.connect,
        "listen": ports.listen,
        "accept": ports.accept,
        "has_connection": lambda call, remote, local: {"found": has_connection(remote, local)},
        **{name: partial(session.on_files, name) for name in ("resolve", "stat", "read", "write", "append", "list")},
        "scan": scanner.scan,
        "fetch": lambda call, root: trees.fetch(call, root, scanner.mapped),
        "unpack": partial(trees.unpack, wrote=scanner.ignore_writes),
        "allow_renames": lambda call, root, upper: Renames(root, upper) and None,
    }
    try:
        Server(source, sink, operations, session.commands.reaper).serve()
    finally:
        if os.getpid() != 1:  # else the kernel does it
            Tree().kill()
    os._exit(0)
