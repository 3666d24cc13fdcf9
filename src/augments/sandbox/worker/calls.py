"""The worker's end of the channel. No request ever stops the reader thread from reading.

Waking a thread takes as long as reading a small file. So the reader runs one command or file operation at a time
itself, and keeps reading the channel and reaping children whenever that operation has to wait. Every other request
runs on a thread.
"""

from __future__ import annotations

import errno
import os
import select
import sys
import threading
from collections import deque
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator

    from .processes import Reaper

_SPARE_THREADS = 2
_RUN_BY_READER = tuple(b'["%s"' % name for name in b"exec read write append stat resolve unpack pair".split())


class Cancelled(Exception):
    pass


class HandedOver(Exception):
    """The operation has given its call to another thread, which will `finish` it."""


class Call:
    def __init__(self, server: Server, number: int) -> None:
        self._server, self._number = server, number
        self._lock = threading.Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._inbox: deque[bytes] = deque()
        self._unacknowledged = 0
        self._wakeup_fd: int | None = None
        self._last = b""
        self.credit = frames.WINDOW
        self.cancelled = False
        self.size: tuple[int, ...] | None = None
        """The last size that the host asked for, if the call has a terminal."""

    def deliver(self, kind: int, payload: bytes) -> None:
        if kind == frames.CREDIT:
            with self._lock:
                self.credit += frames.COUNT.unpack(payload)[0]
        elif kind == frames.CANCEL:
            self.cancelled = True
        elif kind == frames.RESIZE:
            self.size = frames.SIZE.unpack(payload)
        else:
            self._inbox.append(payload)
        self.wake()

    def wake(self) -> None:
        """Wake the call's thread, whether it waits here or in `poll`."""
        if self._wakeups.empty():
            self._wakeups.put(None)
        with self._lock:
            if self._wakeup_fd is not None:
                with suppress(BlockingIOError):
                    os.write(self._wakeup_fd, b"!")

    @contextmanager
    def wakeup_pipe(self) -> Iterator[int]:
        """A descriptor that turns readable whenever something happens to this call."""
        read_end, self._wakeup_fd = os.pipe()
        os.set_blocking(self._wakeup_fd, False)
        try:
            yield read_end
        finally:
            with self._lock:
                os.close(self._wakeup_fd)
                self._wakeup_fd = None
            os.close(read_end)

    @property
    def has_input(self) -> bool:
        return bool(self._inbox)

    @property
    def watched(self) -> dict[int, Callable[[], object]]:
        """On the reader thread, the descriptors to poll while waiting, each with its handler. Otherwise empty."""
        return self._server.watched if self._server.own is self else {}

    def _wait(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self.cancelled:
                raise Cancelled
            if self.watched:
                self._server.wait()
            else:
                self._wakeups.get()

    def receive(self) -> bytes:
        """The next piece of the host's data, or b"" at its end."""
        self._wait(lambda: self._inbox)
        data = self._inbox.popleft()
        self._unacknowledged += len(data)
        if self._unacknowledged >= frames.CHUNK:
            self._server.write(self._number, frames.CREDIT, frames.COUNT.pack(self._unacknowledged))
            self._unacknowledged = 0
        return data

    def send(self, data: bytes, kind: int = frames.DATA) -> None:
        for start in range(0, len(data), frames.CHUNK):
            piece = data[start : start + frames.CHUNK]
            self._wait(lambda: self.credit > 0)
            with self._lock:
                self.credit -= len(piece)
            self._server.write(self._number, kind, piece)

    def send_all(self, pieces: Iterable[bytes]) -> None:
        """Send the call's final data, with small pieces batched. A short remainder is sent with the reply."""
        batch = bytearray()
        for piece in pieces:
            if not batch and len(piece) >= frames.CHUNK:
                self.send(piece)
                continue
            batch += piece
            if len(batch) >= frames.CHUNK:
                self.send(bytes(batch))
                batch.clear()
        if batch and self.credit > 0:
            self._last = frames.frame(self._number, frames.DATA, bytes(batch))
        else:
            self.send(bytes(batch))

    def send_file(self, descriptor: int) -> None:
        """Give the host an open file, to read or to write."""
        self._server.send_file(self._number, descriptor)

    def end(self) -> None:
        """Say that no more data follows, while the call stays open."""
        self._server.write(self._number, frames.END)

    def finish(self, kind: int, answer: dict[str, Any]) -> None:
        del self._server._calls[self._number]
        self._server.write(self._number, kind, frames.record(answer), self._last)


class Server:
    def __init__(self, source: int, sink: int, operations: dict[str, Callable[..., Any]], reaper: Reaper) -> None:
        self._source, self._sink, self._operations = source, sink, {"pair": self._pair, **operations}
        self.watched: dict[int, Callable[[], object]] = {source: self._read, reaper.exits: reaper.on_exits}
        self._poller = select.poll()
        for descriptor in self.watched:
            self._poller.register(descriptor, select.POLLIN)
        self._buffer = memoryview(bytearray(frames.WINDOW))  # `os.read` would map and unmap this much each time
        self._own_request = b""
        self._calls: dict[int, Call] = {}
        self._frames, self._is_open = frames.FrameReader(), True
        self.own: Call | None = None
        """The call that is running on the reader thread."""
        self._writing, self._sending_file = threading.Lock(), threading.Lock()
        self._idle: deque[SimpleQueue[tuple[int, bytes]]] = deque()

    def serve(self) -> None:
        """Answer requests until the host closes the channel."""
        while self._is_open:
            self.wait()
            if self.own:
                outcome, call, self.own = self._answer(self.own, self._own_request), self.own, None
                if outcome and self._is_open:
                    call.finish(*outcome)

    def wait(self) -> None:
        """Handle the next frames or exits of children."""
        for descriptor, _ in self._poller.poll():
            self.watched[descriptor]()

    def _read(self) -> None:
        data = self._buffer[: os.readv(self._source, [self._buffer])].tobytes()
        if not data:
            self._is_open = False
            if self.own:
                raise Cancelled
        for number, kind, payload in self._frames.feed(data):
            if kind == frames.REQUEST:
                self._calls[number] = Call(self, number)
                if not self.own and payload.startswith(_RUN_BY_READER):
                    self.own, self._own_request = self._calls[number], payload
                else:
                    self._dispatch(number, payload)
            elif call := self._calls.get(number):
                call.deliver(kind, payload)

    def write(self, number: int, kind: int, payload: bytes = b"", before: bytes = b"") -> None:
        with self._writing:
            rest = memoryview(before + frames.frame(number, kind, payload))
            while rest:
                rest = rest[os.write(self._sink, rest) :]

    def _pair(self, call: Call, folder: str, name: str) -> None:
        """Connect to the host's socket for descriptors, and remove its name so that no command can."""
        place = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            import _socket  # `socket` takes ten times as long to import

            self._link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
            self._link.connect(f"/proc/self/fd/{place}/{name}")  # the real path may be too long for a socket
        finally:
            os.unlink(name, dir_fd=place)
            os.close(place)

    def send_file(self, number: int, descriptor: int) -> None:
        from _socket import SCM_RIGHTS, SOL_SOCKET

        with self._sending_file:  # the host pairs messages and frames by their order
            self._link.sendmsg([b"!"], [(SOL_SOCKET, SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))])
            self.write(number, frames.FILE)

    def _dispatch(self, number: int, request: bytes) -> None:
        if self._idle:
            self._idle.pop().put((number, request))
            return
        try:
            threading.Thread(target=self._work, args=(number, request), daemon=True).start()
        except RuntimeError:
            full = {"errno": "EAGAIN", "message": "the sandbox is at its limit of processes or memory"}
            self._calls[number].finish(frames.ERROR, full)

    def _work(self, number: int, request: bytes) -> None:
        mailbox: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
        while True:
            call = self._calls[number]
            outcome = self._answer(call, request)
            stay = len(self._idle) < _SPARE_THREADS
            if stay:
                self._idle.append(mailbox)
            if outcome:
                call.finish(*outcome)
            if not stay:
                return
            number, request = mailbox.get()

    def _answer(self, call: Call, request: bytes) -> tuple[int, dict[str, Any]] | None:
        try:
            name, arguments = frames.parse_record(request)
            return frames.REPLY, self._operations[name](call, **arguments) or {}
        except HandedOver:
            return None
        except Cancelled:
            return frames.ERROR, {"errno": "ECANCELED", "message": "cancelled"}
        except OSError as error:
            code = errno.errorcode.get(error.errno or errno.EIO, "EIO")
            path = error.filename if isinstance(error.filename, str) else None
            return frames.ERROR, {"errno": code, "message": error.strerror or str(error), "path": path}
        except Exception as error:
            return frames.ERROR, {"errno": "EINVAL" if isinstance(error, ValueError) else "EIO", "message": repr(error)}
