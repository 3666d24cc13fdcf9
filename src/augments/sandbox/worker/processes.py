"""Start processes, reap every child, and kill process trees."""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import signal
import sys
import termios
import threading
import time
from contextlib import suppress

from . import libproc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterator

FIRST_MARK = 1 << 60
"""Each command gets a unique RLIMIT_RSS, starting here.

Linux ignores that limit and children inherit it, so it identifies a process's command even after the process changes
its session, its parent and its environment.
"""
_PYTHON_IGNORES = (signal.SIGPIPE, signal.SIGXFSZ)
OWN_SIGNALS = "AUGMENTS_OWN_SIGNALS"
"""The runner sets this variable if the worker can signal the sandbox's processes and no others."""


class Reaper:
    """Waits for all child processes, including orphans. Nothing else may wait for them.

    It is made on the main thread. It has no thread of its own, since waking one would slow every command.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._mark = FIRST_MARK
        self._listeners: dict[int, Callable[[int], None]] = {}
        self._can_posix_spawn = _prepare_posix_spawn()
        _orphans.start()
        self.exits, self._notify = os.pipe()
        """A descriptor that turns readable when a child has exited. Whoever polls it then calls `on_exits`."""
        os.set_blocking(self._notify, False)
        signal.set_wakeup_fd(self._notify, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.siginterrupt(signal.SIGCHLD, False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    def spawn(
        self,
        argv: list[str],
        cwd: str,
        env: dict[str, str],
        streams: dict[int, int],
        terminal: bool,
        on_exit: Callable[[int], None],
    ) -> Tree:
        """Start a program in a new session. `streams` maps its standard descriptors to ours."""
        with self._lock:
            mark = self._mark = self._mark + 1
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_RSS, (mark, resource.RLIM_INFINITY))
            pid = _posix_spawn(argv, cwd, env, streams) if self._can_posix_spawn and not terminal else None
            pid = pid or _popen(argv, cwd, env, streams, terminal)
            self._listeners[pid] = on_exit
            _orphans.note(pid)
        return Tree(pid, mark)

    def on_exits(self) -> None:
        os.read(self.exits, 4096)
        self.reap()

    def reap(self) -> None:
        """Collect the children that have exited, a batch at a time so that a fork flood cannot hold the caller."""
        with self._lock, suppress(ChildProcessError, BlockingIOError):
            for _ in range(256):
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if listener := self._listeners.pop(pid, None):
                    listener(status)
            os.write(self._notify, b"!")


def _prepare_posix_spawn() -> bool:
    """`posix_spawn` can neither close all other descriptors nor set the directory. Make it safe without that."""
    sys.path[:] = filter(os.path.isabs, sys.path)  # or a late import could come from a command's directory
    try:
        descriptors = {*map(int, os.listdir("/proc/self/fd"))}
    except OSError:
        return False
    for descriptor in descriptors - {0, 1, 2}:
        with suppress(OSError):
            os.set_inheritable(descriptor, False)
    return True


def _posix_spawn(argv: list[str], cwd: str, env: dict[str, str], streams: dict[int, int]) -> int | None:
    """Start a program quickly. Return None on failure; `_popen` then tries again, and reports the error."""
    actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in streams.items()]
    try:
        os.chdir(cwd)
        for folder in [""] if "/" in argv[0] else env["PATH"].split(":"):
            if os.access(path := f"{folder}/{argv[0]}" if folder else argv[0], os.X_OK):
                return os.posix_spawn(path, argv, env, file_actions=actions, setsid=True, setsigdef=_PYTHON_IGNORES)
    except (OSError, LookupError, ValueError, NotImplementedError):  # a Python built for an old glibc lacks `setsid`
        pass
    finally:
        os.chdir("/")
    return None


def _popen(argv: list[str], cwd: str, env: dict[str, str], streams: dict[int, int], terminal: bool) -> int:
    import subprocess

    process = subprocess.Popen(
        argv,
        cwd=cwd,
        env=env,
        stdin=streams.get(0),
        stdout=streams[1],
        stderr=streams[2],
        start_new_session=True,
        preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if terminal else None,
    )
    process.returncode = 0  # so that subprocess never waits for it
    return process.pid


def has_proc() -> bool:
    return os.path.isdir("/proc/self")


def _can_signal(target: int) -> bool:
    with suppress(OSError):
        os.kill(target, 0)
        return True
    return False


class _Orphans:
    """On macOS the worker cannot adopt orphans, so it has to recognise them.

    Under Seatbelt they are the processes that it can signal. Unconfined, they are those in a command's session.
    """

    def __init__(self) -> None:
        self._by_signal = False
        self._sessions: set[int] | None = None

    def start(self) -> None:
        if has_proc():
            return
        self._by_signal = OWN_SIGNALS in os.environ and not _can_signal(os.getppid())
        if not self._by_signal:
            self._sessions = set()
            threading.Thread(target=self._forget_ended, args=(self._sessions,), daemon=True).start()

    def note(self, leader: int) -> None:
        if self._sessions is not None:
            self._sessions.add(leader)

    def _forget_ended(self, sessions: set[int]) -> None:
        """Forget the sessions that have ended, since another of the user's programs may reuse the id."""
        while True:
            time.sleep(1)
            sessions -= {leader for leader in sessions.copy() if not _can_signal(-leader)}

    def adopt(self, processes: list[tuple[int, int, int]]) -> Iterator[tuple[int, int, int]]:
        """Yield the processes, with the worker as the parent of its orphans."""
        worker, sessions = os.getpid(), self._sessions or ()
        ours = {pid for pid, _, session in processes if session in sessions or (self._by_signal and _can_signal(pid))}
        for pid, parent, session in processes:
            if pid != worker:
                yield pid, worker if pid in ours and parent not in ours else parent, session


_orphans = _Orphans()


def _running_processes() -> Iterator[tuple[int, int, int]]:
    """The id, parent and session of each process."""
    if not has_proc():
        yield from _orphans.adopt([*libproc.running_processes()]) if libproc.is_available() else ()
        return
    for name in os.listdir("/proc"):
        if name.isdigit():
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
                state, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
                if state != b"Z":
                    yield int(name), int(parent), int(session)


def _marked(pid: int, mark: int) -> bool:
    """True if a process has this mark. Two methods are needed: Landlock mode denies prlimit, gVisor lacks the file."""
    with suppress(OSError, AttributeError):  # macOS has neither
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


def end_all() -> None:
    """Kill every process that a command has started, and fail unless all are gone."""
    if os.getpid() == 1:  # in a namespace of its own, this reaches even a process that keeps forking
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
    if not (has_proc() or libproc.is_available()):
        raise OSError(errno.ENOSYS, "the sandbox's processes cannot be listed without /proc, so none was ended")
    everything = Tree()
    everything.kill()
    if left := everything.members():
        raise OSError(errno.EBUSY, f"{len(left)} processes could not be ended")
