"""Stream, read, follow and cancel a run, also from another process."""

import asyncio
import sys

import pytest
from support.agents import agent, call, kinds, logged, say, shell

from augments import ConfigError, RunBusyError, RunFinishedError, Runner, StateError, UnknownRunError
from augments.runner import services
from augments.runner.storage.log import RunLog

TOKEN = "ghp_" + "a1B2" * 9


async def test_a_resume_streams_after_an_approval():
    paused = await Runner.run(agent(shell("echo out"), say("all done"), policy={"ask": ["execute"]}), "go")
    stream = Runner.resume_streamed(paused.run_id, approve=True)
    texts = [(event.type, event.text) async for event in stream if hasattr(event, "text")]
    assert (texts[0], "".join(text for _, text in texts[1:])) == (("tool_output", "out\n"), "all done")
    assert stream.result.status == "completed"


async def test_output_comes_before_the_command_ends_and_a_secret_in_two_pieces_is_masked(tmp_path):
    command = f"printf 'é ... {TOKEN[:9]}'; until [ -e m/on ]; do sleep .01; done; printf '{TOKEN[9:]} end'"
    workspace, pieces = {"entries": {"m": {"type": "mount", "path": tmp_path}}}, []
    async for event in Runner.run_streamed(agent(shell(command), say(), workspace=workspace), "go"):
        if event.type == "tool_output":
            pieces.append(event.text)
            (tmp_path / "on").touch()
    assert (pieces[0], pieces[1][:25], "".join(pieces)[-5:]) == ("é ... ", "[REDACTED:provider_token:", "] end")


async def test_a_flood_of_output_is_streamed_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(services, "MAX_STREAMED", 100_000)
    stream = Runner.run_streamed(agent(shell("yes | head -c 2000000"), say()), "go")
    text = "".join([event.text async for event in stream if event.type == "tool_output"])
    assert (len(text) < 1_200_000, text.endswith("[the rest is not streamed]\n")) == (True, True)


async def test_pending_calls_are_loaded_with_their_diffs():
    patch = "*** Begin Patch\n*** Delete File: a\n*** End Patch"
    calls = [{"write_file": {"path": "b", "content": "new\n"}}, {"apply_patch": {"patch": patch}}]
    paused = await Runner.run(agent({"call": calls}, files={"a": "old\n"}, policy={"ask": ["write"]}), "go")
    run = await Runner.load(paused.run_id[:-2])
    assert (run.status, run.pending, run.usage) == ("paused", paused.pending, paused.usage)
    assert [call.diff.splitlines()[-1] for call in run.pending] == ["+new", "-old"]
    assert [event async for event in run.events(2)] == logged(paused)[2:]
    assert [event async for event in run.events(run.position, follow=True)] == []
    with pytest.raises(ConfigError, match="whole number"):
        await anext(run.events(-1))


@pytest.mark.slow
async def test_a_run_in_another_process_is_followed_and_cancelled(tmp_path):
    agent(shell("touch a"), shell("touch b; sleep 60"), say(expect="cancelled this call")).to_file(tmp_path / "a.yaml")
    arguments = ("-m", "augments", "run", tmp_path / "a.yaml", "go")
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stderr=asyncio.subprocess.PIPE)
    run, seen = await Runner.load((await process.stderr.readline()).split()[1].decode()), []
    assert run.status == "running"
    with pytest.raises(RunBusyError):
        await Runner.resume(run.run_id)
    async for event in run.events(follow=True):
        seen.append(event)
        if event.type == "tool_started" and "sleep" in event.arguments["command"]:
            await Runner.cancel(run.run_id)
    run = await Runner.load(run.run_id)
    assert (seen, run.status, "a" in kinds(run.changes)) == (logged(run), "cancelled", True)
    assert (b"cancelled" in (await process.communicate())[1], process.returncode) == (True, 130)
    assert (await Runner.resume(run.run_id)).status == "completed"


async def test_cancelling_ends_a_chat_and_leaves_the_callers_task_alone():
    async with Runner.chat(agent(shell("sleep 60"))) as chat:
        await chat.send("go")
        await Runner.cancel(chat.run_id)
        assert ((await chat.wait()).status, chat.is_open) == ("cancelled", False)


async def test_a_cancelled_pause_never_runs_its_call():
    turns = [call("write_file", path="a", content=""), say(expect="was not run")]
    paused = await Runner.run(agent(*turns, policy={"ask": ["write"]}), "go")
    await Runner.cancel(paused.run_id)
    run = await Runner.load(paused.run_id)
    assert (run.status, run.pending, kinds((await Runner.resume(run.run_id)).changes)) == ("cancelled", (), {})


async def test_unknown_and_finished_runs_raise_errors_of_their_own():
    done = await Runner.run(agent(say()), "go")
    for method in (Runner.load, Runner.cancel, Runner.resume, Runner.fork):
        for name in ("../nothing", "x" * 300):
            with pytest.raises(UnknownRunError):
                await method(name)
    for method in (Runner.cancel, Runner.resume):
        with pytest.raises(RunFinishedError):
            await method(done.run_id)
    bases = [error.__base__ for error in (UnknownRunError, RunFinishedError, RunBusyError)]
    assert bases == [ConfigError, ConfigError, StateError]


@pytest.mark.parametrize("damage", [b"[]\n", b'{"type": "from_the_future"}\n'])
async def test_a_damaged_line_is_named_by_its_number_when_read_from_the_middle(damage):
    stored = await Runner.load((await Runner.run(agent(say()), "go")).run_id)
    with RunLog.find(stored.run_id).file.open("ab") as file:
        file.write(b'{"type": "notice", "text": "a"}\n\n' * 600 + damage)  # more than is read at once
    with pytest.raises(StateError, match=f"log.jsonl:{stored.position + 1201}: this line is damaged"):
        _ = [event async for event in stored.events()]
