"""The host's end of the channel to a worker. Nothing that the worker sends is trusted."""

import asyncio
import errno
import os
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

from augments.core.errors import SandboxLostError
from augments.core.tasks import TICK, cancel_and_wait, despite_cancellation, on_thread, to_thread
from augments.sandbox.session import descriptors
from augments.sandbox.session.bootstrap import WorkerConnection, program
from augments.sandbox.worker import frames

T = TypeVar("T")

REPLY_TIMEOUT = 600.0
"""The total seconds that the host waits for one file operation."""
_TIMEOUT_AFTER_CANCEL = 10.0
_DATA_FOLLOWS = ("write", "append", "unpack")


class Channel:
    def __init__(self, connection: WorkerConnection, roots: list[str]) -> None:
        self._connection = connection
        self._calls: dict[int, Call] = {}
        self._numbers = count(1)
        self.lost: str | None = None
        self._outbox: list[bytes] = []
        self.loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self.link: socket.socket | None = None
        """The socket on which the worker sends descriptors, if it can."""
        connection.writer.write(program(roots, compiled=connection.same_python))

    async def __aenter__(self) -> Self:
        self._reading = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._fail("the session is closed")
        if self._timer:
            self._timer.cancel()
        self._reading.cancel()
        await asyncio.wait([self._reading])
        await self._unpair()

    async def pair(self, on_host: Path, inside: str) -> None:
        """Let the worker send descriptors, through a folder that both sides see. No command may be running."""
        name = f".augments-{os.urandom(6).hex()}"
        await on_thread(lambda: setattr(self, "link", descriptors.listen(on_host / name)))
        try:
            if self.link:
                await self.ask("pair", reply_timeout=60, folder=inside, name=name)
        except OSError:  # such as under Landlock, where the worker may have no socket
            await self._unpair()

    async def _unpair(self) -> None:
        link, self.link = self.link, None
        if link:
            await on_thread(link.close)  # this also closes its queued descriptors, which can block

    def call(
        self, operation: str, /, reply_timeout: float = REPLY_TIMEOUT, direct: bool = False, **arguments: Any
    ) -> "Call":
        """With `direct`, the worker is asked to send large files as descriptors, if the channel is paired."""
        self.check()
        if direct := direct and self.link is not None:
            arguments["direct"] = True
        request = frames.record([operation, arguments])
        if len(request) > frames.MAX_PAYLOAD:
            raise OSError(errno.E2BIG, "A command, with its variables, or a list of paths is limited to 1 MiB")
        number = next(self._numbers) % 2**32
        self._calls[number] = call = Call(self, number, reply_timeout, direct)
        self.write(number, frames.REQUEST, request, at_once=operation not in _DATA_FOLLOWS)
        return call

    async def ask(self, operation: str, /, **arguments: Any) -> dict[str, Any]:
        async with self.call(operation, **arguments) as call:
            return await call.result()

    def check(self) -> None:
        if self.lost:
            raise SandboxLostError(self.lost)

    def write(self, number: int, kind: int, payload: bytes | memoryview = b"", at_once: bool = False) -> None:
        """Queue a frame. Consecutive frames are sent in one write, so that the worker wakes only once."""
        self._outbox.append(frames.frame(number, kind, payload))
        if at_once:
            self.flush()
        elif len(self._outbox) == 1:
            self.loop.call_soon(self.flush)

    def flush(self) -> None:
        if self._outbox and not self.lost and not self._connection.writer.is_closing():
            self._connection.writer.write(b"".join(self._outbox))
        self._outbox.clear()

    def wake_by(self, deadline: float) -> None:
        """Wake every call by `deadline`, in event loop time. One shared timer costs less than a timer for each wait."""
        if self._timer is None or deadline < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = self.loop.call_at(deadline, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._wake_all()

    @property
    def congested(self) -> bool:
        """True if the write buffer is so full that the worker must have acknowledged data that it did not read."""
        return (
            self._connection.writer.transport.get_write_buffer_size() > (len(self._calls) + 1) * 2 * frames.MAX_PAYLOAD
        )

    async def abandon(self, reason: str) -> SandboxLostError:
        """Mark the sandbox as lost because its worker misbehaved, and end the worker."""
        self._fail(f"the sandbox is lost: its worker {reason}")
        await self._connection.autopsy()
        return SandboxLostError(self.lost)

    async def _read(self) -> None:
        reader = frames.FrameReader()
        try:
            while data := await self._connection.reader.read(4 * frames.WINDOW):
                for number, kind, payload in reader.feed(data):
                    if number not in self._calls:
                        raise frames.ProtocolError("a frame for no open call")
                    self._calls[number].deliver(kind, payload)
                    if kind in (frames.REPLY, frames.ERROR):
                        del self._calls[number]
        except frames.ProtocolError as error:
            await self.abandon(f"broke the protocol: {error}")
        except OSError:
            pass
        self._fail(f"the sandbox is lost: {await self._connection.autopsy()}")

    def _fail(self, reason: str) -> None:
        self.lost = self.lost or reason
        self._wake_all()

    def _wake_all(self) -> None:
        for call in self._calls.values():
            call.wake()


class Call:
    """One request. Leaving its `async with` early cancels it, and waits until the worker has stopped."""

    def __init__(self, channel: Channel, number: int, timeout: float, direct: bool) -> None:
        self._channel, self._number, self._time_left = channel, number, timeout
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._changed = asyncio.Event()
        self.direct = direct
        """Whether the worker may send descriptors in this call, one at a time."""
        self._file: list[int] | None = None
        self._credit = frames.WINDOW
        self._unacknowledged = self._consumed = 0
        self._ended = self._cancelled = False
        self._answer: tuple[int, dict[str, Any]] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, frames.ProtocolError):
                raise await self._channel.abandon(f"broke the protocol: {error}") from None
            if self._answer is None:
                self.cancel()
                with suppress(SandboxLostError):
                    await self._until(lambda: self._answer)
        finally:
            if self._file:
                await on_thread(descriptors.close, self._file)

    def wake(self) -> None:
        self._changed.set()

    def deliver(self, kind: int, payload: bytes) -> None:
        if kind == frames.CREDIT:
            self._credit += frames.COUNT.unpack(payload)[0]
            if self._credit > frames.WINDOW or self._channel.congested:
                raise frames.ProtocolError("credit for data that it has not read")
        elif kind in (frames.DATA, frames.STDERR) and payload:
            self._unacknowledged += len(payload)
            if self._unacknowledged > frames.WINDOW + frames.CHUNK:
                raise frames.ProtocolError("more data than it has credit for")
            self._inbox.append((kind, payload))
        elif kind == frames.FILE and self.direct and self._file is None and self._channel.link:
            self._file = descriptors.receive(self._channel.link)
        elif kind == frames.END:
            self._ended = True
        elif kind in (frames.REPLY, frames.ERROR) and isinstance(answer := frames.parse_record(payload), dict):
            self._answer = kind, answer
        else:
            raise frames.ProtocolError(f"an unexpected frame of kind {kind}")
        self.wake()

    async def _until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition. The timeout excludes time spent in a slow consumer or while the host was paused."""
        clock = self._channel.loop.time
        while not condition():
            self._channel.check()
            self._channel.flush()
            self._changed.clear()
            if self._time_left <= 0:
                raise await self._channel.abandon("stopped answering")
            self._channel.wake_by((began := clock()) + min(self._time_left, TICK))
            await self._changed.wait()
            self._time_left -= min(clock() - began, TICK)

    def cancel(self) -> None:
        if self._answer is None and not self._cancelled:
            self._cancelled = True
            self._time_left = min(self._time_left, _TIMEOUT_AFTER_CANCEL)
            self._channel.write(self._number, frames.CANCEL)
            self.wake()

    async def send(self, data: bytes) -> bool:
        """Send data as credit allows. False means that the call has ended, and takes no more."""
        view = memoryview(data)
        for start in range(0, len(data), frames.CHUNK):
            await self._until(lambda: self._credit > 0 or self._answer)
            if self._answer:
                break
            piece = view[start : start + frames.CHUNK]
            self._credit -= len(piece)
            self._channel.write(self._number, frames.DATA, piece)
        return self._answer is None

    async def send_all(self, pieces: Iterator[bytes]) -> None:
        """Send the pieces from a blocking iterator, then mark the end of the data."""

        def batch() -> bytes:
            data = bytearray()
            while len(data) < 4 * frames.WINDOW and (piece := next(pieces, None)) is not None:
                data += piece
            return bytes(data)

        reading = asyncio.ensure_future(on_thread(batch))
        try:
            while data := await reading:
                reading = asyncio.ensure_future(on_thread(batch))  # read ahead while this batch is sent
                if not await self.send(data):
                    break
        finally:
            await cancel_and_wait([reading])
        self.end()

    def resize(self, rows: int, columns: int) -> None:
        self._channel.write(self._number, frames.RESIZE, frames.SIZE.pack(rows, columns))

    def end(self) -> None:
        self._channel.write(self._number, frames.END)

    async def receive(self) -> tuple[int, bytes] | None:
        """The next kind and piece of data, or None after the last."""
        await self._until(lambda: self._inbox or self._ended or self._answer)
        if not self._inbox:
            return None
        kind, data = self._inbox.popleft()
        self._consumed += len(data)
        if self._consumed >= frames.CHUNK:
            self._channel.write(self._number, frames.CREDIT, frames.COUNT.pack(self._consumed))
            self._unacknowledged, self._consumed = self._unacknowledged - self._consumed, 0
        return kind, data

    async def with_file(self, work: Callable[[int, int], T]) -> T:
        """Wait for an open file from the worker. Run `work` on a thread, with its descriptor and its size."""
        await self._until(lambda: self._file is not None or self._answer)
        received, self._file = self._file, None
        if received is None:
            await self.result()
            raise frames.ProtocolError("a reply without the file")
        return await on_thread(descriptors.use, received, work)

    async def parse(self, parser: Callable[[frames.StreamReader], T]) -> T:
        """Run a blocking parser over the data, on a thread."""
        loop = asyncio.get_running_loop()

        async def gather() -> bytes:
            pieces: list[bytes] = []
            while not self._cancelled and (not pieces or self._inbox) and (piece := await self.receive()):
                pieces.append(piece[1])
            if not pieces:
                await self.result()
            return b"".join(pieces)

        def run() -> T:
            try:
                return parser(frames.StreamReader(lambda: asyncio.run_coroutine_threadsafe(gather(), loop).result()))
            except (ValueError, TypeError, KeyError) as error:
                raise frames.ProtocolError(f"a malformed record ({error})") from None

        return await despite_cancellation(to_thread(run), self.cancel)  # the thread needs the loop in order to end

    async def result(self) -> dict[str, Any]:
        """Return the reply. An error from the worker is raised as the matching built-in `OSError`."""
        await self._until(lambda: self._answer)
        assert self._answer is not None
        kind, answer = self._answer
        if kind == frames.REPLY:
            return answer
        code = next((number for number, name in errno.errorcode.items() if name == answer.get("errno")), errno.EIO)
        message, path = str(answer.get("message") or os.strerror(code))[:1000], answer.get("path")
        error = PermissionError if code == errno.EROFS else OSError
        raise error(code, message, *([str(path)[:1000]] if path else []))
