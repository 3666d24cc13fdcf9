"""Move bytes between a call and some descriptors, on one thread, without blocking on either."""

from __future__ import annotations

import os
import select
from contextlib import suppress

from . import frames
from .calls import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

_LARGEST_PIPE = 1024 * 1024


class Pump:
    """`sources` maps each descriptor to the kind of frame that its output goes in.

    A call on the reader thread needs no `wakeup_fd`.
    """

    def __init__(
        self,
        call: Call,
        wakeup_fd: int | None,
        sources: dict[int, int],
        sink: int | None,
        end_input: Callable[[], None],
        input_filter: Callable[[bytes], bytes] = bytes,
    ) -> None:
        self.sources = dict(sources)
        self.sink = sink
        self._call, self._wakeup_fd, self._end_input = call, wakeup_fd, end_input
        self._input_filter = input_filter
        self._pending = b""
        for descriptor in [*sources, sink]:
            if descriptor is not None:
                os.set_blocking(descriptor, False)

    def _wanted(self) -> dict[int, int]:
        self._feed()
        wakers = self._call.watched if self._wakeup_fd is None else [self._wakeup_fd]
        wanted = dict.fromkeys([*wakers, *(self.sources if self._call.credit > 0 else ())], select.POLLIN)
        if self._pending and self.sink is not None:
            wanted[self.sink] = wanted.get(self.sink, 0) | select.POLLOUT
        return wanted

    def _ready(self, descriptor: int) -> None:
        if descriptor == self._wakeup_fd:
            os.read(descriptor, 4096)
        elif handler := self._call.watched.get(descriptor):
            handler()
        elif descriptor in self.sources and self._call.credit > 0:
            self._forward(descriptor)
        self._feed()

    def flush(self) -> None:
        """Send what has been written so far, though a background process may go on writing."""
        for descriptor in list(self.sources):
            budget = _LARGEST_PIPE
            while budget > 0:
                budget -= self._forward(descriptor) or budget

    def _forward(self, descriptor: int) -> int:
        try:
            data = os.read(descriptor, frames.CHUNK)
        except BlockingIOError:
            return 0
        except OSError:  # a closed terminal or a reset connection raises instead of returning b""
            data = b""
        if data:
            self._call.send(data, self.sources[descriptor])
        else:
            del self.sources[descriptor]
        return len(data)

    def _feed(self) -> None:
        while self._pending or self._call.has_input:
            data = self._pending or self._call.receive()
            self._pending = b""
            if self.sink is None:
                continue
            try:
                if data:
                    data = self._input_filter(data)
                    self._pending = data[os.write(self.sink, data) :]
                    continue
            except BlockingIOError:
                self._pending = data
                return
            except OSError:
                pass  # nobody reads any more
            self.sink = None
            with suppress(OSError):
                self._end_input()


def wait_for(wanted: dict[int, int], timeout: float | None) -> list[int]:
    """Return the descriptors that are ready for their `poll` events. On macOS, a device may need `select`."""
    poller = select.poll()
    for descriptor, events in wanted.items():
        poller.register(descriptor, events)
    ready = poller.poll(None if timeout is None else timeout * 1000)
    if not any(events & select.POLLNVAL and os.isatty(descriptor) for descriptor, events in ready):
        return [descriptor for descriptor, _ in ready]
    readers, writers = ([fd for fd in wanted if wanted[fd] & event] for event in (select.POLLIN, select.POLLOUT))
    readers, writers, _ = select.select(readers, writers, [], timeout)
    return list({*readers, *writers})


def step_all(pumps: list[Pump], timeout: float | None, wake: int | None = None) -> None:
    """Wait for an event, the timeout or data on `wake`. Then move all the bytes that are ready."""
    wanted, owners = {}, {}
    for pump in pumps:
        had_sink = pump.sink is not None
        for descriptor, events in pump._wanted().items():
            wanted[descriptor], owners[descriptor] = events, pump
        if had_sink and pump.sink is None:  # the caller may be waiting for the sink to close
            timeout = 0
    if wake is not None:
        wanted[wake] = select.POLLIN
    for descriptor in wait_for(wanted, None if timeout is None else min(max(timeout, 0), 3600)):
        if descriptor == wake:
            os.read(descriptor, 4096)
        else:
            owners[descriptor]._ready(descriptor)
