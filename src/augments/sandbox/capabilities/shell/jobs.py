"""The commands that a model has started, and what it is told about them."""

import asyncio
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from augments.core.errors import ToolError
from augments.core.text import clip
from augments.core.tools import CapabilityResult
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.capabilities.shell.reports import Overflow, ending
from augments.sandbox.session.process import Capture, ExecResult, Process

MAX_JOBS = 32
MAX_KEPT = 4 * 1024 * 1024
"""The most bytes of a job's unread output that are kept."""
_QUIET = 0.4
"""Seconds without output after which a job is assumed to be waiting."""


class Job:
    def __init__(
        self, command: str, process: Process, timeout: float, tty: bool, stream: Callable[[bytes], None]
    ) -> None:
        self.command, self.process, self.timeout, self.tty = command, process, timeout, tty
        self.number: int | None = None
        self.announced = False
        self.typed = ""
        """Input since the last line ended."""
        self._unread = Capture(MAX_KEPT)
        self._activity = asyncio.Event()
        self.task = asyncio.create_task(self._follow(stream))

    async def _follow(self, stream: Callable[[bytes], None]) -> ExecResult:
        try:
            async with self.process:
                async for output in self.process:
                    self._unread.add(output.data)
                    self._activity.set()
                    stream(output.data)
                return await self.process.wait()
        finally:
            self._activity.set()
            stream(b"")

    def take(self) -> Capture:
        unread, self._unread = self._unread, Capture(MAX_KEPT)
        self._activity.clear()
        return unread

    async def enter(self, text: str) -> None:
        self.typed = re.split("[\n\r\x03]", self.typed + text)[-1]
        try:
            await asyncio.wait_for(self.process.write(text.encode(errors="replace")), 5)
        except TimeoutError:
            raise ToolError(
                f"job {self.number} is not reading its input, and has only the start of this text"
            ) from None

    async def finish(self, within: float | None) -> None:
        await asyncio.wait([self.task], timeout=within)

    async def wait_until_quiet(self, within: float) -> None:
        """Wait until the job has printed something and then paused, or has ended."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                if not self.task.done():
                    await self._activity.wait()
                while not self.task.done() and self._activity.is_set():
                    self._activity.clear()
                    await self.finish(_QUIET)

    async def end(self) -> None:
        self.process.abort()
        await asyncio.gather(self.task, return_exceptions=True)


class Jobs:
    def __init__(self, context: CapabilityContext) -> None:
        self.session, self._services = context.session, context.services
        self._jobs: dict[int, Job] = {}
        self._last = 0
        self._overflow = Overflow(context)

    def _start(self, call_id: str, command: str, cwd: str | None, timeout: float, tty: bool, stdin: bool) -> Job:
        folder = cwd and posixpath.normpath(posixpath.join(self.session.cwd, cwd))
        process = self.session.start(
            command, cwd=folder, timeout=timeout, tty=tty, stdin=stdin, merge_stderr=True, max_output=16_000
        )
        return Job(command, process, timeout, tty, self._services.output_stream(call_id))

    async def run(self, call_id: str, command: str, cwd: str | None, timeout: float | None) -> CapabilityResult:
        limit = self.session.limits.timeout
        job = self._start(call_id, command, cwd, min(timeout or limit, limit), tty=False, stdin=False)
        try:
            await job.finish(within=None)
        finally:
            await job.end()
        return await self.report(job)

    def start(self, call_id: str, command: str, cwd: str | None, timeout: float | None, tty: bool) -> Job:
        if sum(not job.task.done() for job in self._jobs.values()) >= MAX_JOBS:
            raise ToolError(f"{MAX_JOBS} jobs are running already; end one with `kill %N`")
        if tty and not self.session.supports_pty():
            raise ToolError("this sandbox has no terminals; run the command without `tty`")
        for number in [number for number, job in self._jobs.items() if job.task.done()][:-MAX_JOBS]:
            del self._jobs[number]
        limit = self.session.limits.background_timeout
        job = self._start(call_id, command, cwd, min(timeout or limit, limit), tty, stdin=self.session.supports_pty())
        job.number = self._last = self._last + 1
        self._jobs[job.number] = job
        return job

    def save(self) -> dict[str, Any] | None:
        running = {
            number: clip(self._services.redact(job.command), 100)
            for number, job in self._jobs.items()
            if not job.announced
        }
        return {"last": self._last, "running": [*running], "commands": [*running.values()]} if self._last else None

    def restore(self, state: dict[str, Any]) -> None:
        self._last = state["last"]
        if numbers := ", ".join(map(str, state["running"])):
            named = "".join(
                f"\n{n}: {command}" for n, command in zip(state["running"], state.get("commands", ()), strict=False)
            )
            self._services.tell(f"The run was resumed in a new sandbox, so these jobs are gone: {numbers}.{named}")

    def find(self, number: int) -> Job:
        if number not in self._jobs:
            running = ", ".join(str(number) for number, job in self._jobs.items() if not job.task.done())
            raise ToolError(f"there is no job {number}; running now: {running or 'none'}")
        return self._jobs[number]

    def news(self) -> Iterator[str]:
        """Yield a message for each job whose end has not been reported to the model."""
        for job in self._jobs.values():
            if job.task.done() and not job.announced:
                job.announced = True
                with suppress(OSError):
                    how = ending(job.task.result(), job.timeout, self.session, background=True)
                    name = f"Job {job.number} ({clip(job.command, 200)})"
                    yield f"{name} has ended: {how}. `wait %{job.number}` reads its output."

    async def report(self, job: Job) -> CapabilityResult:
        """Return the output since the last report, and the job's status."""
        job.announced = job.task.done()
        error = job.task.exception() if job.task.done() else None
        if isinstance(error, FileNotFoundError) and error.filename == self.session.cwd:
            raise ToolError(
                f"the working directory {error.filename} is gone; give a `cwd`, such as {self.session.root}"
            )
        result, unread = job.task.result() if job.task.done() else None, job.take()
        text, metadata = await self._overflow.shown(unread)
        if job.number is not None:
            metadata |= {"job": job.number, "running": result is None}
        if result is None:
            status = f"job {job.number} is running"
        else:
            status = ending(result, job.timeout, self.session, background=job.number is not None)
            if missing := await self.session.explain_missing(result):
                status += f"; {missing}. Only the user can change that"
            metadata |= {
                name: getattr(result, name) for name in ("exit_code", "signal", "timed_out", "aborted", "denied")
            }
        return CapabilityResult(True, f"{text}\n[{status}]".lstrip("\n"), metadata=metadata)

    async def close(self) -> None:
        await asyncio.gather(*(job.end() for job in self._jobs.values()))
