"""Run one command on this process's streams, and exit with its exit code."""

import asyncio
import codecs
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import NoReturn, TextIO

import typer

from augments.cli.display.changes import show_next_steps, show_warnings
from augments.cli.display.terminal import one_line, report, say, warn
from augments.cli.ports import publish
from augments.cli.process import interruptible
from augments.core.errors import SandboxError, StateError, WorkspaceError
from augments.core.tasks import on_daemon_thread
from augments.core.text import printable
from augments.runner.storage.checkpointer import Checkpointer
from augments.sandbox.session.process import ExecResult, Process
from augments.sandbox.session.session import SandboxSession

TIMED_OUT, BROKEN = 124, 125
Opening = AbstractAsyncContextManager[Checkpointer]
Relay = Callable[[SandboxSession], Awaitable[ExecResult]]


def exit_as_command(opening: Opening, relay: Relay, ports: Sequence[str], timeout: float) -> NoReturn:
    """Open the run, and let `relay` run its command. Even after a failure, say how to get its changes."""
    try:
        result = interruptible(_open_and_run(opening, relay, ports))
    except (SandboxError, WorkspaceError, StateError) as error:
        report(error)
        raise typer.Exit(BROKEN) from None
    if result.timed_out:
        say(f"timed out after {timeout:g} s; --timeout sets that", "yellow")
    if result.out_of_memory or result.out_of_disk:
        say(f"it ran out of {'memory' if result.out_of_memory else 'disk'}", "yellow")
    raise typer.Exit(TIMED_OUT if result.timed_out else 128 + result.signal if result.signal else result.exit_code or 0)


async def _open_and_run(opening: Opening, relay: Relay, ports: Sequence[str]) -> ExecResult:
    run = None
    try:
        async with opening as run, AsyncExitStack() as stack:
            await publish(stack, run.session, ports)
            return await _run_in(run.session, relay)
    finally:
        if run:
            with suppress(OSError):  # the pipe or the terminal was closed
                show_warnings(changes := run.checkpoints.changes())
                show_next_steps(changes, run.log.run_id)


async def _run_in(session: SandboxSession, relay: Relay) -> ExecResult:
    for notice in session.notices:
        warn(notice)
    if not session.enforcement.isolated:
        warn(str(session.enforcement))
    try:
        result = await relay(session)
        if missing := await session.explain_missing(result):
            warn(missing)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SandboxError(f"the command could not be started: {error}") from error
    for refusal in dict.fromkeys(f"{each.host}:{each.port} was refused: {each.reason}" for each in session.refusals):
        warn(one_line(refusal))
    return result


async def through_pipes(
    session: SandboxSession, argv: Sequence[str], timeout: float, *, typing: bool = False
) -> ExecResult:
    """Run a command on pipes. If stdin is a terminal, it is forwarded only with `typing`."""
    writers = {"stdout": _OutputWriter(sys.stdout), "stderr": _OutputWriter(sys.stderr)}
    piped = sys.stdin is not None and (typing or not sys.stdin.isatty())
    async with session.start(argv, timeout=timeout, stdin=piped) as process:
        feeding = asyncio.create_task(_feed(process)) if piped else None
        try:
            async for output in process:
                await asyncio.to_thread(writers[output.stream].write, output.data)
            return await process.wait()
        finally:
            if feeding:
                feeding.cancel()


class _OutputWriter:
    """Writes the exact bytes to a pipe or a file, and escapes control characters on a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape") if stream.isatty() else None

    def write(self, data: bytes) -> None:
        self._stream.buffer.write(printable(self._decoder.decode(data)).encode() if self._decoder else data)
        self._stream.buffer.flush()


async def _feed(process: Process) -> None:
    """Copy stdin to the command."""
    with suppress(SandboxError):
        with suppress(OSError):
            while data := await on_daemon_thread(os.read, 0, 1 << 20):
                await process.write(data)
        process.close_stdin()
