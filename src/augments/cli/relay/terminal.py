"""Attach the user's terminal to a terminal in the sandbox."""

import asyncio
import os
import select
import signal
import termios
import tty
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from augments.cli.relay.escapes import EscapeFilter
from augments.core.errors import SandboxLostError
from augments.core.tasks import Stopper, cancel_and_wait, on_thread
from augments.sandbox.session.process import ExecResult, Process
from augments.sandbox.session.session import NON_INTERACTIVE, SandboxSession

_INPUT, _OUTPUT = 0, 1
_QUIT = b"\r~."
_MAX_UNREAD = 4096
"""How many reads, of up to 4 KiB each, are queued for the program. Further input is dropped."""


class Terminal:
    """The user's terminal. While a command runs, it is in raw mode, so Ctrl-C and Ctrl-Z go to the sandbox."""

    def __init__(self) -> None:
        self._filter, self._screen = EscapeFilter(), asyncio.Lock()
        self._keys: asyncio.Queue[bytes] = asyncio.Queue(_MAX_UNREAD)
        self._last_keys = b"\r"
        self._process: Process | None = None
        self._detached: Stopper | None = None

    async def run(self, session: SandboxSession, argv: Sequence[str], timeout: float) -> ExecResult:
        """Run a command on the terminal, and always restore the terminal's settings afterwards."""
        _make_interactive(session)
        loop, running = asyncio.get_running_loop(), asyncio.current_task()
        assert running
        async with self._screen:
            process = session.start(argv, tty=True, size=_size(), timeout=timeout, max_output=16_000)
        async with process:
            self._process, self._settings = process, termios.tcgetattr(_INPUT)
            forwarding = asyncio.create_task(self._forward_keys(process))
            try:
                loop.add_signal_handler(signal.SIGWINCH, self._resize)
                loop.add_signal_handler(signal.SIGINT, self._interrupt, running)
                self._attach()
                async for output in process:
                    async with self._screen:
                        await on_thread(_write, self._filter.feed(output.data))
                return await process.wait()
            finally:
                loop.remove_signal_handler(signal.SIGWINCH)
                self._process = None
                self._detach()
                await cancel_and_wait([forwarding])

    @asynccontextmanager
    async def detached(self) -> AsyncIterator[None]:
        """Detach the command from the terminal, to show a question or a warning. It can neither write nor read input.

        Ctrl-C ends the block, and not the command.
        """
        async with self._screen:
            if self._process:
                self._detach()
            self._detached = Stopper()
            try:
                async with self._detached.block():
                    yield
            finally:
                self._detached = None
                if self._process:
                    self._attach()
        if self._process and self._filter.is_full_screen:  # a program draws itself again when its size changes
            rows, columns = _size()
            self._process.resize(rows, columns - 1 or 2)
            await asyncio.sleep(0.1)
            self._resize()

    def _interrupt(self, running: "asyncio.Task[object]") -> None:
        if self._detached:
            _write(b"\n")
            self._detached.stop()
        else:
            running.cancel()

    def _attach(self) -> None:
        tty.setraw(_INPUT, termios.TCSADRAIN)
        _write(self._filter.redo())
        asyncio.get_running_loop().add_reader(_INPUT, self._read)
        self._resize()

    def _detach(self) -> None:
        """Unread input is dropped, since it may hold the terminal's answers to the program."""
        asyncio.get_running_loop().remove_reader(_INPUT)
        _write(self._filter.undo())
        with suppress(termios.error):  # the window was closed
            termios.tcsetattr(_INPUT, termios.TCSAFLUSH, self._settings)

    def _resize(self) -> None:
        if self._process:
            self._process.resize(*_size())

    def _read(self) -> None:
        keys = b""
        with suppress(OSError):
            keys = os.read(_INPUT, 4096)
        self._last_keys = (self._last_keys + keys)[-len(_QUIT) :]
        if self._process and (not keys or self._last_keys == _QUIT):
            asyncio.get_running_loop().remove_reader(_INPUT)
            self._process.abort()
        else:
            with suppress(asyncio.QueueFull):
                self._keys.put_nowait(keys)

    async def _forward_keys(self, process: Process) -> None:
        with suppress(SandboxLostError):
            while True:
                await process.write(await self._keys.get())


def _make_interactive(session: SandboxSession) -> None:
    """Enable pagers, editors and colour again. Variables that the workspace sets are kept."""
    own = session.manifest.environment
    kept = {name: value for name, value in session.environment.items() if name not in NON_INTERACTIVE}
    terminal = {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}
    session.environment = kept | terminal | {name: own[name] for name in own.keys() & {*NON_INTERACTIVE, *terminal}}


def _size() -> tuple[int, int]:
    columns = rows = 0
    with suppress(OSError):
        columns, rows = os.get_terminal_size(_OUTPUT)
    return rows or 24, columns or 80


def _write(data: bytes) -> None:
    with suppress(OSError):  # the window was closed, which `_read` and SIGHUP deal with
        while data:
            select.select([], [_OUTPUT], [])  # another program may have left the terminal non-blocking
            with suppress(BlockingIOError):
                data = data[os.write(_OUTPUT, data) :]
