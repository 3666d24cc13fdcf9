"""A host that is blocked or stopped loses no sandbox, and slow tools hold up no checkpoint."""

import asyncio
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import agents
import pytest
from support.agents import RUNNER, agent, call, kinds, say, shell

from augments import Hook, Runner, ToolContext, tool
from augments.core.tasks import active_timeout
from augments.sandbox.session import session

SLACK, PAUSE = 3, 4.5
"""A worker normally has 15 s past a command's deadline. The pause is longer than both together."""


@pytest.mark.slow
@pytest.mark.parametrize("blocker", ["approve", "hook"])
async def test_a_callback_that_blocks_ends_no_run_of_a_batch(blocker, monkeypatch):
    def block(_):
        time.sleep(PAUSE)
        return True if blocker == "approve" else None

    @tool(effect="read")
    async def command(context: ToolContext) -> int:
        running = asyncio.ensure_future(context.session.exec("sleep 0.2", timeout=1))
        await asyncio.sleep(0.05)
        busy.set()
        return (await running).exit_code

    async def until_busy(moment):
        await busy.wait()

    monkeypatch.setattr(session, "_SLACK", SLACK)
    busy, hooks = asyncio.Event(), [Hook("before", "tool", until_busy)]
    blocking = {"policy": {"ask": ["execute"]}} if blocker == "approve" else {}
    hooks += [] if blocking else [Hook("before", "tool", block)]
    both = [
        agent(call("command"), say(expect="0"), tools=[command]),
        agent(shell("true"), say(), hooks=hooks, **blocking),
    ]
    outcomes = await Runner.map(lambda declared: (declared, "go"), both, approve=block)
    assert [outcome.error or outcome.result.status for outcome in outcomes] == ["completed"] * 2


@pytest.mark.slow
def test_a_host_that_was_stopped_goes_on():
    program = f"""
import asyncio, os, signal
from augments import LocalSandbox
from augments.sandbox.session import session
session._SLACK = {SLACK}
async def main():
    async with LocalSandbox(runner={RUNNER!r}).open() as sandbox:
        asyncio.get_running_loop().call_later(0.05, lambda: (print(flush=True), os.kill(os.getpid(), signal.SIGSTOP)))
        print((await sandbox.exec("sleep 0.2; echo fine", timeout=1)).stdout, end="")
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as host:
        host.stdout.readline()
        time.sleep(PAUSE)
        host.send_signal(signal.SIGCONT)
        assert (host.stdout.read(), host.wait()) == ("fine\n", 0)


async def test_a_timeout_counts_only_the_time_in_which_the_event_loop_ran(monkeypatch):
    monkeypatch.setattr("augments.core.tasks.TICK", 0.01)
    async with active_timeout(0.2):
        time.sleep(0.3)
        await asyncio.sleep(0.01)
    with pytest.raises(TimeoutError):
        async with active_timeout(0.03):
            await asyncio.Event().wait()


@pytest.mark.parametrize("make", [tool, agents.function_tool])
async def test_a_run_checkpoints_while_sync_tools_have_every_thread(make):
    @make
    def hold() -> bool:
        loop.call_soon_threadsafe(holding.set)
        return release.wait(60)

    loop, holding, release = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    slow = asyncio.create_task(Runner.run(agent(call("hold"), say(), tools=[hold]), "go"))
    await holding.wait()
    result = await Runner.run(agent(call("write_file", path="a", content=""), shell("touch b"), say()), "go")
    assert (kinds(result.changes), slow.done()) == ({"a": "added", "b": "added"}, False)
    release.set()
    assert (await slow).history[-2]["output"].lower() == "true"
