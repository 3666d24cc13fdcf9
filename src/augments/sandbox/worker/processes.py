"""Start processes, reap every child, and end whole trees."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import threading
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

FIRST_MARK = 1 << 60
"""Each command gets a unique RLIMIT_RSS, starting here.

Linux ignores that limit and children inherit it, so it identifies a process's command even after the process changes
its session, its parent and its environment.
"""


class Reaper:
    """Waits for all child processes, including orphans. Nothing else may wait for them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._mark = FIRST_MARK
        self._spawned = threading.Event()
        self._listeners: dict[int, Callable[[int], None]] = {}
        threading.Thread(target=self._reap, daemon=True).start()

    def spawn(self, argv: list[str], on_exit: Callable[[int], None], **options: Any) -> Tree:
        with self._lock:
            mark = self._mark = self._mark + 1
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_RSS, (self._mark, resource.RLIM_INFINITY))
            process = subprocess.Popen(argv, start_new_session=True, **options)
            process.returncode = 0  # so that subprocess never waits for it
            self._listeners[process.pid] = on_exit
        self._spawned.set()
        return Tree(process.pid, mark)

    def _reap(self) -> None:
        while True:
            self._spawned.clear()
            try:
                pid, status = os.wait()
            except ChildProcessError:
                self._spawned.wait()
                continue
            with self._lock:
                listener = self._listeners.pop(pid, None)
            if listener:
                listener(status)


def _running_processes() -> Iterator[tuple[int, int, int]]:
    """The id, parent and session of each process. There are none to see without /proc."""
    for name in os.listdir("/proc") if os.path.isdir("/proc/self") else ():
        if name.isdigit():
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
                state, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
                if state != b"Z":
                    yield int(name), int(parent), int(session)


def _marked(pid: int, mark: int) -> bool:
    """True if a process has this mark. Two methods are needed: Landlock mode denies prlimit, gVisor lacks the file."""
    with suppress(OSError):
        return resource.prlimit(pid, resource.RLIMIT_RSS)[0] == mark
    with suppress(OSError), open(f"/proc/{pid}/limits", "rb") as file:
        return b" %d " % mark in file.read()
    return False


class Tree:
    """The processes that one command started. With no leader, all the processes that the worker started."""

    def __init__(self, leader: int | None = None, mark: int = 0) -> None:
        self._leader, self._mark = leader, mark
        self._sessions = {leader}

    def members(self) -> list[int]:
        children: dict[int, list[tuple[int, int]]] = {}
        for pid, parent, session in _running_processes():
            children.setdefault(parent, []).append((pid, session))
        members = []
        pending = [(pid, session, self._leader is None) for pid, session in children.get(os.getpid(), ())]
        while pending:
            pid, session, inherited = pending.pop()
            member = inherited or session in self._sessions or _marked(pid, self._mark)
            if member:
                members.append(pid)
                self._sessions.add(session)
            pending += [(child, its, member) for child, its in children.pop(pid, ())]
        return members

    def signal(self, number: int) -> bool:
        """Signal each member, and say whether there was one."""
        members = self.members()
        if self._leader and (number == signal.SIGKILL or not members):
            with suppress(OSError):
                os.killpg(self._leader, number)
        for pid in members:
            with suppress(OSError):
                os.kill(pid, number)
        return bool(members)

    def interrupt(self) -> None:
        """Send SIGINT to the newest member's process group, which is assumed to be in the foreground."""
        with suppress(OSError, ValueError):
            os.killpg(os.getpgid(max(self.members())), signal.SIGINT)

    def kill(self) -> None:
        give_up = time.monotonic() + 3
        while self.signal(signal.SIGKILL) and time.monotonic() < give_up:
            time.sleep(0.005)
