"""A sandbox ends when it should, and leaves nothing."""

import asyncio
import os
import random
import sys
from subprocess import PIPE

import pytest

from augments.core.errors import SandboxLostError
from augments.sandbox.session import bootstrap
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.session.session import SandboxSession
from augments.testing.base import Backend, count, eventually, output, unique_sleep

_HOST = """
import asyncio, pkgutil, sys
sandbox = pkgutil.resolve_name(sys.argv[1]).model_validate_json(sys.argv[2])
async def main():
    await sandbox.sweep()
    print("opening", flush=True)
    async with sandbox.open() as session:
        await session.exec(f"setsid {sys.argv[3]} &")
        print("open", flush=True)
        await session.exec(sys.argv[3])
asyncio.run(main())
"""
_GARBAGE = 'module.Files.stat = lambda self, call, path: module.os.write(call._server._sink, b"garbage" * 9)\n'


async def _start_host(sandbox: Sandbox, command: str) -> asyncio.subprocess.Process:
    kind = f"{type(sandbox).__module__}:{type(sandbox).__qualname__}"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    argv = [sys.executable, "-c", _HOST, kind, sandbox.model_dump_json(), command]
    host = await asyncio.create_subprocess_exec(*argv, stdout=PIPE, env=variables)
    assert host.stdout and await host.stdout.readline() == b"opening\n"
    return host


class Lifetime(Backend):
    async def test_children_do_not_hold_a_call_and_end_with_the_session(self, sandbox: Sandbox) -> None:
        sleep = unique_sleep()
        async with sandbox.open() as session:
            for line in (f"{sleep} & echo hi", f"setsid {sleep} & echo hi"):
                assert await output(session, line) == "hi\n"
            await eventually(lambda: count(session, sleep))
            assert await sandbox.sweep() == []
            assert self.running(sleep) and self.stored()
        await eventually(lambda: not self.running(sleep))
        assert self.stored() == []

    async def test_a_killed_host_leaves_nothing_running_and_the_next_open_sweeps(self, sandbox: Sandbox) -> None:
        host = await _start_host(sandbox, sleep := unique_sleep())
        assert host.stdout and await host.stdout.readline() == b"open\n"
        await eventually(lambda: self.running(sleep))
        host.kill()
        await host.wait()
        await eventually(lambda: not self.running(sleep))
        await sandbox.run("true")
        assert self.stored() == []

    async def test_being_killed_or_cancelled_while_opening_leaves_nothing(self, sandbox: Sandbox) -> None:
        chance, sleep, clock = random.Random(7), unique_sleep(), asyncio.get_running_loop().time
        began = clock()
        await sandbox.run("true")
        span = clock() - began
        for _ in range(4):
            task = asyncio.create_task(sandbox.run(sleep))
            await asyncio.sleep(chance.uniform(0, span))
            task.cancel()
            await asyncio.wait([task])
            assert (task.cancelled(), self.stored()) == (True, [])
        for _ in range(2):
            host = await _start_host(sandbox, sleep)
            await asyncio.sleep(chance.uniform(0, span))
            host.kill()
            await host.wait()

        async def is_swept() -> bool:
            await sandbox.sweep()
            return not (self.stored() or self.running(sleep))

        await eventually(is_swept)

    async def test_a_sandbox_that_is_stopped_is_lost_and_not_a_failed_command(self, session: SandboxSession) -> None:
        await asyncio.to_thread(self.stop, session)
        with pytest.raises(SandboxLostError):
            await session.exec("sleep 60")
        with pytest.raises(SandboxLostError):
            await session.read("file")

    async def test_a_worker_that_sends_garbage_is_given_up(
        self, sandbox: Sandbox, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setattr(bootstrap, "_LOADER", bootstrap._LOADER.replace("module.main(", _GARBAGE + "module.main("))
        with pytest.raises(SandboxLostError, match="broke the protocol"):
            async with sandbox.open() as session:
                await session.stat(".")
        assert self.stored() == []
