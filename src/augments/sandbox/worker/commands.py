"""Run a command to its end or its deadline."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import signal
import struct
import termios
import threading
import time
from contextlib import nullcontext, suppress

from . import frames
from .calls import Call, Cancelled
from .disk import DiskWatch
from .processes import Reaper, Tree
from .pump import Pump, step_all, wait_for
from .supervised import open_terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

GRACE = 1.0
"""Seconds between TERM and KILL."""


class _Streams:
    """A command's standard streams. It owns the descriptors of both ends."""

    def __init__(self, piped_input: bool, terminal: bool, merged: bool) -> None:
        self._terminal = terminal
        self._open: set[int] = set()
        self.sink: int | None = None
        self._size: Sequence[int] | None = None
        try:
            if terminal:
                self._open_terminal()
            else:
                self._open_pipes(piped_input, merged)
        except OSError:
            self.close()
            raise

    def _own(self, pair: tuple[int, int]) -> tuple[int, int]:
        self._open.update(pair)
        return pair

    def _open_terminal(self) -> None:
        ours, theirs = self._own(open_terminal())
        self.sources, self.sink = {ours: frames.DATA}, ours
        self.theirs = {0: theirs, 1: theirs, 2: theirs}

    def _open_pipes(self, piped_input: bool, merged: bool) -> None:
        output, stdout = self._own(os.pipe())
        self.sources, self.theirs = {output: frames.DATA}, {1: stdout, 2: stdout}
        if not merged:
            errors, self.theirs[2] = self._own(os.pipe())
            self.sources[errors] = frames.STDERR
        if piped_input:  # else it inherits the worker's own, which is /dev/null
            self.theirs[0], self.sink = self._own(os.pipe())

    def resize(self, size: Sequence[int] | None) -> None:
        """The kernel tells the foreground job, with SIGWINCH."""
        if self._terminal and self.sink is not None and size and size != self._size:
            self._size = size
            with suppress(OSError):
                fcntl.ioctl(self.sink, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))

    def input_filter(self, tree: Tree) -> Callable[[bytes], bytes]:
        """Return the filter for input. Terminals in older gVisor ignore Ctrl-C, so there the filter sends SIGINT."""
        if not self._terminal or self.sink is None:
            return bytes
        terminal = self.sink
        try:
            os.tcgetpgrp(terminal)
        except OSError as error:
            if error.errno != errno.ENOTTY:
                return bytes
        else:
            return bytes

        def interrupt(data: bytes) -> bytes:
            if b"\x03" not in data or not termios.tcgetattr(terminal)[3] & termios.ISIG:
                return data
            tree.interrupt()
            return data.rpartition(b"\x03")[2]

        return interrupt

    def end_input(self) -> None:
        if self._terminal and self.sink is not None:
            os.write(self.sink, b"\x04")
        else:
            self.close(keep=set(self.sources))

    def close(self, keep: Any = ()) -> None:
        for descriptor in self._open.difference(keep):
            self._open.remove(descriptor)
            os.close(descriptor)

    def discard(self) -> None:
        """Read and discard the output of background processes, which would otherwise die of SIGPIPE."""
        while self._open:
            for descriptor in wait_for(dict.fromkeys(self._open, select.POLLIN), None):
                with suppress(OSError):
                    if os.read(descriptor, frames.CHUNK):
                        continue
                self.close(keep=self._open - {descriptor})


class Commands:
    disk: DiskWatch

    def __init__(self) -> None:
        self.reaper = Reaper()
        self.memory_kills: Callable[[], int] = _memory_kills

    def run(
        self,
        call: Call,
        argv: list[str],
        cwd: str,
        env: dict[str, str],
        timeout: float | None,
        stdin: bool,
        tty: bool,
        merged: bool,
        size: Sequence[int] = (50, 160),
    ) -> dict[str, Any]:
        status: list[int] = []

        def on_exit(value: int) -> None:
            status.append(value)
            call.wake()

        self.disk.begin()
        stops, streams = self.disk.stops, _Streams(stdin, tty, merged)
        lingering: list[int] = []
        try:
            streams.resize(size)
            with nullcontext() if call.watched else call.wakeup_pipe() as wakeup_fd:
                try:
                    tree = self.reaper.spawn(argv, cwd, env, streams.theirs, tty, on_exit)
                except OSError as error:
                    return _start_failure(call, argv[0], cwd, error)
                streams.close(keep={*streams.sources, streams.sink})
                input_filter = streams.input_filter(tree)

                def before_input(data: bytes) -> bytes:
                    streams.resize(call.size)  # a resize that was sent before this input must take effect first
                    return input_filter(data)

                pump = Pump(call, wakeup_fd, streams.sources, streams.sink, streams.end_input, before_input)
                ending = _supervise(call, pump, streams, self.reaper, tree, status, timeout)
                with suppress(Cancelled):
                    pump.flush()
                # An older gVisor never says that a terminal's other end has closed.
                lingering = list(pump.sources) if not (tty and pump.sources) or tree.members() else []
        finally:
            streams.close(keep=lingering)
        if lingering:
            try:
                threading.Thread(target=streams.discard, daemon=True).start()
            except RuntimeError:
                streams.close()
        reply: dict[str, Any] = {"ending": ending}
        if os.WIFSIGNALED(status[0]):
            reply["signal"] = os.WTERMSIG(status[0])
        else:
            reply["exit_code"] = os.WEXITSTATUS(status[0])
        killer = reply.get("signal") or reply["exit_code"] - 128  # a shell exits with 128 + its child's signal
        if killer == signal.SIGXFSZ:
            self.disk.enforce()  # or the next poll would kill the next command, for what this one wrote
        if killer == signal.SIGXFSZ or (killer == signal.SIGKILL and self.disk.stops > stops):
            reply["out_of_disk"] = True
        elif killer == signal.SIGKILL:
            reply["memory_kills"] = self.memory_kills()
        return reply


def _memory_kills() -> int:
    """Return the count of out-of-memory kills from the container's own cgroup (v2 or v1)."""
    for name in ("memory.events", "memory/memory.oom_control"):
        with suppress(OSError, KeyError), open(f"/sys/fs/cgroup/{name}") as file:
            return int(dict(line.split() for line in file)["oom_kill"])
    return 0


def _supervise(
    call: Call, pump: Pump, streams: _Streams, reaper: Reaper, tree: Tree, status: list[int], timeout: float | None
) -> str | None:
    """Forward input and output until the command exits. Return "aborted" or "timed_out" if we ended it."""
    ending = None
    due = None if timeout is None else time.monotonic() + timeout
    try:
        while not status:
            streams.resize(call.size)
            late = due is not None and time.monotonic() >= due
            if ending is None and (late or call.cancelled):
                reaper.reap()  # it may have ended in time, while the reader thread was busy
                if status:
                    break
                ending = "aborted" if call.cancelled else "timed_out"
                tree.signal(signal.SIGTERM)
                tree.signal(signal.SIGCONT)
                due = time.monotonic() + GRACE
            elif late:
                tree.kill()
                due = None
            step_all([pump], None if due is None else due - time.monotonic())
    finally:
        if ending or not status:
            tree.kill()
    return ending


def _start_failure(call: Call, program: str, cwd: str, error: OSError) -> dict[str, Any]:
    """A program that is missing or cannot run is a failed command, as in a shell."""
    if error.errno == errno.E2BIG:
        raise OSError(errno.E2BIG, "A shell line, an argument or a variable is limited to 128 KiB; put it in a file")
    codes = {errno.ENOENT: 127, errno.ENOTDIR: 127, errno.EACCES: 126, errno.ENOEXEC: 126}
    if error.filename == cwd or error.errno not in codes:
        raise error
    reason = "command not found" if codes[error.errno] == 127 else error.strerror
    call.send(os.fsencode(f"{program}: {reason}\n"), frames.STDERR)
    return {"exit_code": codes[error.errno]}
