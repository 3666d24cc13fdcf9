"""The host process behind a local worker."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from subprocess import Popen
from typing import Any
from weakref import WeakValueDictionary

from augments.core.tasks import despite_cancellation, on_thread
from augments.sandbox.backends.local import cgroups
from augments.sandbox.backends.local.fork_server import ForkedProcess
from augments.sandbox.session.bootstrap import WorkerConnection
from augments.sandbox.session.process import Capture

_EXIT_TIMEOUT = 5.0
"""Seconds that a worker gets to end what it started, once its stdin has closed."""
_STARTING: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()


class WorkerProcess:
    """Uses `Popen`, because asyncio starts a subprocess on the event loop and needs a thread for each one."""

    def __init__(self, memory_cgroup: Path | None) -> None:
        self._memory_cgroup = memory_cgroup
        self._process: Popen[bytes] | ForkedProcess | None = None
        self._pipes: list[asyncio.BaseTransport] = []
        self._writer: asyncio.StreamWriter | None = None
        self._stderr = _Stderr()
        self._starting = ExitStack()
        self._stopping: asyncio.Task[None] | None = None

    async def start(self, spawn: Callable[[], Popen[bytes] | ForkedProcess]) -> WorkerConnection:
        """Only a few workers may be starting at once, until their first output. Hundreds would starve the others."""
        loop = asyncio.get_running_loop()
        slots = _STARTING.setdefault(id(loop), asyncio.Semaphore(2 * (os.cpu_count() or 1)))
        await slots.acquire()
        self._starting.callback(slots.release)
        await on_thread(lambda: setattr(self, "_process", spawn()))
        return await despite_cancellation(self._connect())

    async def _connect(self) -> WorkerConnection:
        assert self._process
        loop, process, reader = asyncio.get_running_loop(), self._process, _Stdout(self._starting.close)
        stdin, protocol = await loop.connect_write_pipe(asyncio.BaseProtocol, process.stdin)
        self._writer = asyncio.StreamWriter(stdin, protocol, None, loop)
        self._pipes.append((await loop.connect_read_pipe(lambda: self._stderr, process.stderr))[0])
        self._pipes.append(
            (await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), process.stdout))[0]
        )
        forked = isinstance(process, ForkedProcess)
        return WorkerConnection(reader, self._writer, self._diagnose, same_python="loaded" if forked else True)

    async def stop(self) -> None:
        self._starting.close()
        if self._process:
            self._stopping = self._stopping or asyncio.create_task(self._stop(self._process))
            await despite_cancellation(self._stopping)

    async def _stop(self, process: Popen[bytes] | ForkedProcess) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.transport.abort()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stderr.closed.wait(), _EXIT_TIMEOUT if len(self._pipes) == 2 else 0)
        if isinstance(process, ForkedProcess):
            process.kill()
        for waited in count():
            if process.poll() is not None or waited > 2000:
                break
            if waited > 1000 or not self._stderr.closed.is_set():
                kill(process)
            await asyncio.sleep(0.002)
        for pipe in self._pipes:
            pipe.close()
        await asyncio.sleep(0)  # a transport closes its file in the next iteration of the event loop
        close(process)

    async def _diagnose(self) -> str:
        await self.stop()
        assert self._process
        if cgroups.memory_kills(self._memory_cgroup):
            return "it ran out of memory; raise sandbox.limits.memory"
        said = bytes(self._stderr.text).decode(errors="replace").strip()
        return f"its worker ended with code {self._process.returncode}" + (f": {said}" if said else "")


def kill(process: Popen[bytes] | ForkedProcess) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses it for a group of zombies
        process.kill() if isinstance(process, ForkedProcess) else os.killpg(process.pid, signal.SIGKILL)


def close(process: Popen[bytes] | ForkedProcess) -> None:
    if isinstance(process, ForkedProcess):
        process.close()
    for file in filter(None, (process.stdin, process.stdout, process.stderr)):
        file.close()


class _Stdout(asyncio.StreamReader):
    def __init__(self, on_data: Callable[[], None]) -> None:
        super().__init__(limit=1 << 20)
        self._on_data = on_data

    def feed_data(self, data: Any) -> None:
        self._on_data()
        super().feed_data(data)


class _Stderr(asyncio.Protocol):
    def __init__(self) -> None:
        self.text, self.closed = Capture(2000), asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.text.add(data)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
