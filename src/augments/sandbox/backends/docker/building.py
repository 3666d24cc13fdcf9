"""Build an image once for each set of inputs, and remove the images that are no longer used.

The `docker` command does the build, since the engine's API alone cannot drive BuildKit. In the state folder, each image
has a lock and a record. The record's time is the image's last use, and its text is the error of a build that failed.
"""

import asyncio
import os
import re
import secrets
import shutil
import subprocess
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound
from filelock import FileLock, Timeout

from augments.core.errors import SandboxUnavailableError
from augments.core.state_dir import state_folder, write_whole
from augments.core.tasks import active_timeout, despite_cancellation, on_thread, stoppable
from augments.core.text import printable
from augments.sandbox.backends.docker.build_context import content_hash, paths_of
from augments.sandbox.backends.docker.engine import Engine, attempting
from augments.sandbox.backends.docker.settings import ImageBuild
from augments.sandbox.session.sandbox import Report

NAME, LABEL = "augments-build", "augments.build"
_UNUSED_AFTER = 14 * 24 * 3600
_STEP = re.compile(r"Step \d+/\d+ : .+|#\d+ (\[[^]]*\d+/\d+\] .+)")
"""A step's first line, from the classic builder or from BuildKit."""
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


async def built_image(engine: Engine, build: ImageBuild, pull: bool, report: Report) -> tuple[str, dict[str, Any]]:
    """Return the image's name and details. With `pull`, it is built even if it exists, on the newest base image."""
    began, digest = time.time(), await _hash(build)
    name, record = f"{NAME}:{digest}", state_folder("images") / digest
    if pull or not (image := await on_thread(engine.image, name)):
        async with _build_lock(record, partial(report, f"waiting for another build of {paths_of(build)[1]}")) as waited:
            is_fresh = waited and record.exists() and record.stat().st_mtime > began
            if is_fresh and (failure := record.read_text()):
                raise SandboxUnavailableError(failure)
            if (pull and not is_fresh) or not (image := await on_thread(engine.image, name)):
                return await _build_and_name(engine, build, pull, record, report)
    record.touch()
    return name, image


async def _hash(build: ImageBuild) -> str:
    stop = threading.Event()
    return (await stoppable(partial(content_hash, build, stop), stop))[:32]


@asynccontextmanager
async def _build_lock(record: Path, on_wait: Callable[[], None]) -> AsyncIterator[bool]:
    """Hold an image's lock, and yield whether we had to wait. The other build's timeout limits the wait."""
    lock, waited = FileLock(f"{record}.lock", mode=0o600, thread_local=False), False
    while not lock.is_locked:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if not waited:
                on_wait()
            waited = True
            await asyncio.sleep(0.1)
    try:
        yield waited
    finally:
        lock.release()


async def _build_and_name(
    engine: Engine, build: ImageBuild, pull: bool, record: Path, report: Report
) -> tuple[str, dict[str, Any]]:
    """If the context changes during the build, the image keeps a random name, so that it is never reused."""
    draft = record.with_name(secrets.token_hex(16))
    draft.touch()
    try:
        await _build(engine, build, f"{NAME}:{draft.name}", pull, report)
    except SandboxUnavailableError as error:
        draft.unlink()
        write_whole(record, str(error).encode())
        raise
    if await _hash(build) != record.name:
        record = draft
    else:
        with attempting("name the built image"):
            await on_thread(engine.api.tag, f"{NAME}:{draft.name}", NAME, record.name)
            await on_thread(engine.api.remove_image, f"{NAME}:{draft.name}")
        draft.unlink()
        write_whole(record, b"")
    if not (image := await on_thread(engine.image, name := f"{NAME}:{record.name}")):
        raise SandboxUnavailableError(f"the image {name} was built, but the engine does not have it")
    return name, image


async def _build(engine: Engine, build: ImageBuild, name: str, pull: bool, report: Report) -> None:
    context, dockerfile = paths_of(build)
    if not (docker := shutil.which("docker")):
        raise SandboxUnavailableError("sandbox.build needs the `docker` command", "Install it, or use sandbox.image.")
    options = [
        f"--tag={name}",
        f"--label={LABEL}=1",
        f"--file={dockerfile}",
        f"--network={build.network}",
        "--force-rm",
    ]
    options += [f"--build-arg={key}={value}" for key, value in build.args.items()]
    options += [f"--target={build.target}"] * bool(build.target) + ["--pull"] * pull
    variables = os.environ | {"BUILDKIT_PROGRESS": "plain"}
    if engine.is_local:  # we may have found a socket that the command would not look for
        variables |= {"DOCKER_HOST": engine.url.removeprefix("http+"), "DOCKER_CONTEXT": ""}
    network = "no network" if build.network == "none" else "the engine's network, which sandbox.network does not limit"
    report(f"building {dockerfile}; its RUN steps have {network}")
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(docker, "build", *options, context, env=variables, **streams)
    output = _Output(dockerfile, report)
    try:
        async with active_timeout(build.timeout):
            while process.stdout and (data := await process.stdout.read(65536)):
                output.add(data)
            if await process.wait():
                raise output.failure("failed")
    except TimeoutError:
        raise output.failure(f"did not end within sandbox.build.timeout, {build.timeout:g} s,") from None
    finally:
        await despite_cancellation(_terminate(process))


async def _terminate(process: asyncio.subprocess.Process) -> None:
    """The engine stops a build when its client disconnects. TERM comes first, since buildx is a child process."""
    for signal in (process.terminate, process.kill):
        with suppress(ProcessLookupError, TimeoutError):
            if process.returncode is None:
                signal()
                await asyncio.wait_for(process.communicate(), 5)


class _Output:
    """Reports each step, and keeps the last lines."""

    def __init__(self, dockerfile: Path, report: Report) -> None:
        self._dockerfile, self._report, self._rest, self._step = dockerfile, report, b"", ""
        self._lines: deque[str] = deque(maxlen=30)
        self._steps: dict[str, str] = {}
        """BuildKit's steps by number. Stages run in parallel, so the step that fails may not be the latest."""
        self._failed = ""

    def add(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-2000:]
        for raw in lines:
            line = printable(_COLOUR.sub("", raw.decode(errors="replace")).rstrip().rpartition("\r")[2])[:300]
            number, _, text = line.partition(" ")
            if (found := _STEP.fullmatch(line)) and self._steps.get(number) != (step := found[1] or found[0]):
                self._steps[number] = self._step = step
                self._report(f"building: {step}")
            elif text.startswith("ERROR") and not self._failed:
                self._failed = self._steps.get(number, "")
            self._lines.extend(filter(None, [line]))

    def failure(self, how: str) -> SandboxUnavailableError:
        self.add(b"\n")
        where = f"at {step}" if (step := self._failed or self._step) else "before its first step"
        return SandboxUnavailableError("\n".join([f"the build of {self._dockerfile} {how} {where}", *self._lines]))


def remove_unused(engine: Engine) -> list[str]:
    """Remove the images that were built for this state folder, and that no sandbox has opened for a long time."""
    removed = []
    for record in state_folder("images").glob("[0-9a-f]" * 32):
        with attempting("remove a built image"), suppress(APIError, FileNotFoundError):  # it is in use, or has gone
            if time.time() - record.stat().st_mtime > _UNUSED_AFTER:
                with suppress(NotFound):
                    engine.api.remove_image(f"{NAME}:{record.name}")
                    removed.append(f"image {NAME}:{record.name}")
                record.unlink()
                Path(f"{record}.lock").unlink()
    return removed
