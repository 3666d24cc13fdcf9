"""The host's end of one SSH connection: requests to the supervisor, and the streams of its worker."""

import asyncio
import errno
import random
import secrets
import threading
import zlib
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from queue import Empty, SimpleQueue
from subprocess import Popen
from typing import Any
from weakref import WeakValueDictionary

from augments.core.errors import SandboxLostError, SandboxUnavailableError
from augments.core.tasks import active_timeout, by_size, despite_cancellation, on_thread
from augments.core.text import printable
from augments.sandbox.backends.local import worker_process
from augments.sandbox.backends.ssh import client
from augments.sandbox.backends.ssh.remote import PING, SUPERVISOR, WORKER, message, pack, parse_message
from augments.sandbox.backends.ssh.settings import SshSettings
from augments.sandbox.session.channel import REPLY_TIMEOUT
from augments.sandbox.session.process import Capture
from augments.sandbox.worker import frames

_LOGINS_AT_ONCE = 8
"""By default, sshd starts to drop connections when 10 have not yet logged in."""
_RETRY_DELAYS = (0.25, 0.5, 1.0, 2.0)
"""Seconds before each retry of a dropped connection. Other programs count towards sshd's limit too."""
_logins: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Semaphore] = WeakValueDictionary()


@asynccontextmanager
async def connect(settings: SshSettings) -> AsyncIterator["Link"]:
    """On exit, wait for the supervisor to clean up. If the link is lost, it cleans up by itself."""
    logins = _logins.setdefault((asyncio.get_running_loop(), settings.host), asyncio.Semaphore(_LOGINS_AT_ONCE))
    for pause in (*_RETRY_DELAYS, None):
        link = Link(settings)
        try:
            async with logins:
                await link.open()
        except client.ServerBusyError:
            if pause is None:
                raise
        else:
            yield link
            return
        finally:
            await despite_cancellation(link.close())
        await asyncio.sleep(pause * random.uniform(0.5, 1.5))


@asynccontextmanager
async def attempting(step: str) -> AsyncIterator[None]:
    """Report a request that fails, or a link that is lost, as an unavailable sandbox."""
    try:
        yield
    except (OSError, SandboxLostError) as error:
        raise SandboxUnavailableError(f"cannot {step}: {error}") from error


class Link:
    """One connection. A thread does the writing, so that pings are sent even while the event loop is blocked."""

    def __init__(self, settings: SshSettings) -> None:
        self._settings, self._loop = settings, asyncio.get_running_loop()
        self._process: Popen[bytes] | None = None
        self._pipes: list[asyncio.BaseTransport] = []
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._writing: threading.Thread | None = None
        self._reading: asyncio.Task[None] | None = None
        self._queued = self._written = 0
        self._greeted, self._errors = threading.Event(), Capture(4000)
        self._ready: asyncio.Future[None] = self._loop.create_future()
        self._waiting: deque[asyncio.Future[tuple[int, bytearray] | None]] = deque()
        self.output: asyncio.StreamReader | None = None
        """Where the worker's stdout goes."""
        self.memory_kills = 0
        self.lost: str | None = None

    async def open(self) -> None:
        greeting, settings = f"augments-{secrets.token_hex(8)}", self._settings
        await on_thread(lambda: setattr(self, "_process", client.start(settings)))
        await despite_cancellation(self._attach(greeting))
        with suppress(TimeoutError):
            async with active_timeout(2 * settings.link_timeout):  # the first half is for connecting
                await asyncio.shield(self._ready)
        if not self._greeted.is_set():
            assert self._process
            raise client.failure(settings, self._process.poll(), self._stderr())

    async def _attach(self, greeting: str) -> None:
        assert self._process
        self._writing = threading.Thread(target=self._write, args=(greeting,), daemon=True)
        self._writing.start()
        stdout, stderr = await self._reader(self._process.stdout), await self._reader(self._process.stderr)
        self._reading = asyncio.create_task(self._read(stdout, stderr, greeting.encode()))

    async def _reader(self, pipe: Any) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(limit=frames.MAX_PAYLOAD)
        self._pipes.append((await self._loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe))[0])
        return reader

    def _stderr(self) -> str:
        lines = bytes(self._errors).decode(errors="replace").strip().splitlines()
        return "\n".join(printable(line) for line in lines if line)

    def _write(self, greeting: str) -> None:
        assert self._process and self._process.stdin
        timeout = self._settings.link_timeout
        with suppress(OSError), self._process.stdin as stdin:
            data: bytes | None = client.first_line(greeting, timeout)
            while data is not None:
                stdin.write(data)
                stdin.flush()
                try:
                    data = self._outbox.get(timeout=timeout / 4)
                    self._written += len(data or b"")
                except Empty:  # until the greeting, Python would read a ping along with the first line
                    data = frames.frame(PING, frames.DATA) if self._greeted.is_set() else b""

    def send(self, pieces: list[bytes]) -> None:
        if not self.lost:
            self._queued += len(data := b"".join(pieces))
            self._outbox.put(data)

    @property
    def backlog(self) -> int:
        return self._queued - self._written

    async def _read(self, stdout: asyncio.StreamReader, stderr: asyncio.StreamReader, greeting: bytes) -> None:
        async def collect() -> None:
            while data := await stderr.read(frames.CHUNK):
                self._errors.add(data)

        collecting, problem = asyncio.create_task(collect()), ""
        try:
            await stdout.readuntil(greeting)  # what comes before it is from the shell's start-up files
            self._greeted.set()
            self._ready.set_result(None)
            self._errors = Capture(4000)
            await self._deliver(stdout)
        except asyncio.IncompleteReadError:
            pass
        except (asyncio.LimitOverrunError, frames.ProtocolError):
            problem = "its shell's start-up files print over 1 MiB, or start a program that keeps printing"
            self._errors.add(problem.encode())
            self._kill()
        finally:
            await asyncio.wait([collecting], timeout=2)  # a ProxyCommand can hold the pipe open
            collecting.cancel()
            await self._reap()
            self._fail(problem or self._stderr() or "ssh has ended")

    async def _deliver(self, stdout: asyncio.StreamReader) -> None:
        reader, answer = frames.FrameReader(), bytearray()
        while data := await stdout.read(frames.MAX_PAYLOAD):
            for stream_id, kind, payload in reader.feed(data):
                if stream_id == WORKER:
                    self._from_worker(kind, payload)
                    continue
                if stream_id != SUPERVISOR or not self._waiting:
                    raise frames.ProtocolError("a frame that answers no request")
                answer += payload
                if kind != frames.DATA:
                    if not (waiter := self._waiting.popleft()).done():
                        waiter.set_result((kind, answer))
                    answer = bytearray()

    def _from_worker(self, kind: int, payload: bytes) -> None:
        if kind == frames.REPLY:
            self.memory_kills = int.from_bytes(payload)
        elif self.output and kind == frames.DATA:
            self.output.feed_data(payload)
        else:
            self.end_output()

    def end_output(self) -> None:
        if self.output:
            self.output.feed_eof()
        self.output = None

    def _fail(self, reason: str) -> None:
        self.lost = self.lost or f"the link to {self._settings.host} was lost: {reason}"
        self.end_output()
        for waiter in list[asyncio.Future[Any]]([self._ready, *self._waiting]):
            if not waiter.done():
                waiter.set_result(None)

    async def request(self, operation: str, body: bytes = b"", /, **arguments: Any) -> "asyncio.Future[Any]":
        """Send a request, and return a future to pass to `result`. The supervisor answers in order."""
        size = len(body) + len(arguments.get("rows", ()))
        pieces = await by_size(size, message, frames.REQUEST, [operation, arguments], body)
        if self.lost:
            raise SandboxLostError(self.lost)
        self._waiting.append(waiter := self._loop.create_future())
        self.send(pieces)
        return waiter

    async def result(self, waiter: "asyncio.Future[Any]") -> Any:
        """An error of the supervisor is raised as the matching built-in `OSError`."""
        try:
            async with active_timeout(REPLY_TIMEOUT):
                answer = await waiter
            if answer:
                value, _ = await by_size(len(answer[1]), parse_message, answer[1])
        except (TimeoutError, zlib.error, frames.ProtocolError):
            self._fail("its supervisor did not answer, or its answer was invalid")
            self._kill()
            answer = None
        if not answer:
            raise SandboxLostError(self.lost)
        if answer[0] == frames.ERROR:
            raise OSError(getattr(errno, value[0] or "EIO", errno.EIO), *value[1:])
        return value

    async def ask(self, operation: str, /, **arguments: Any) -> Any:
        return await self.result(await self.request(operation, **arguments))

    def _kill(self) -> None:
        if self._process and self._process.returncode is None:
            worker_process.kill(self._process)

    async def _reap(self) -> None:
        assert self._process
        for _ in range(1000):
            if self._process.poll() is not None:
                return
            await asyncio.sleep(0.002)
        self._kill()
        await on_thread(self._process.wait)

    async def close(self) -> None:
        if not self._process:
            return
        try:
            self.send(pack(SUPERVISOR, frames.CANCEL, b""))  # a forked child may keep the pipe from closing
            self._outbox.put(None)
            if self._reading and self._greeted.is_set():
                await asyncio.wait([self._reading], timeout=self._settings.link_timeout)
        finally:
            self._kill()
            for pipe in self._pipes:
                pipe.close()
        await (self._reading or self._reap())
        if self._writing:
            await on_thread(self._writing.join, 2)
        else:
            worker_process.close(self._process)


class WorkerInput(asyncio.WriteTransport):
    """The worker's stdin."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link, self._is_closed = link, False

    def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        self._link.send(pack(WORKER, frames.DATA, bytes(data)))

    def get_write_buffer_size(self) -> int:
        return self._link.backlog

    def is_closing(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        self._is_closed = True
