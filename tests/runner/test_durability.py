"""Stored runs after a power cut, and with damaged files."""

import asyncio
import json
import os
import random

import pytest
from support.agents import agent, call, follow_up, logged, run_on, say, shell
from support.disk import Disk, crash_images, restore
from support.folders import contents, fill

from augments import Runner, StateError, tool
from augments.core.state_dir import state_folder
from augments.runner.storage import agent_record
from augments.runner.storage.log import RunLog
from augments.sandbox.workspace.store import Store


@pytest.fixture
def stored():
    return [state_folder("runs"), state_folder("objects-v1")]


def cut(file, count):
    os.truncate(file, file.stat().st_size - count)


@pytest.mark.slow
def test_whatever_a_log_names_is_whole_after_a_power_cut_at_any_moment(stored):
    declared = agent(shell("echo 1 > a; head -c 2000000 /dev/zero > big"), shell("echo 2 > a"), say(), files={"b": "b"})

    def work():
        asyncio.run(Runner.fork(Runner.run_sync(declared, "go").run_id, turn=1))

    seen = set()
    for where, image in crash_images(stored, work, random.Random(1)):
        restore(image)
        for log in (log for log in RunLog.all() if log.start and log.file.read_bytes().count(b"\n")):
            try:
                events, checkpoints = list(log.events()), log.checkpoints()
            except StateError as error:
                pytest.fail(f"{where}: {error}")
            saved = checkpoints.workspace()
            assert (checkpoints.torn, agent_record.load(log.folder).name) == (False, "test"), where
            assert all(Store().is_whole(node.content) for node in (saved.current if saved else {}).values()), where
            finished = sum(event.type == "tool_finished" for event in events)
            held = Store().read(saved.current["a"]) if saved and "a" in saved.current else b"0"
            assert int(held) >= finished, where
            seen.add(finished)
    assert seen == {0, 1, 2}


def test_a_call_is_on_disk_before_it_runs_and_a_run_before_it_returns(stored):
    images = []

    def mark(text: str) -> str:
        """Act on the world."""
        images.append(disk.image(random.Random(1), kept=0))
        return text

    with Disk(stored, lambda *_: None) as disk:
        run = Runner.run_sync(agent(call("mark", text="x"), say(), tools=[tool(mark, effect="write")]), "go")
        images.append(disk.image(random.Random(1), kept=0))
    endings = []
    for image in images:
        restore(image)
        endings.append(logged(run)[-1].type)
    assert endings == ["tool_started", "run_finished"]


def test_what_an_earlier_run_has_synced_is_not_synced_again_and_a_read_syncs_nothing(stored):
    files, counts = {f"file-{number}": str(number) for number in range(40)}, []
    for reads in (0, 0, 5):
        operations = []
        with Disk(stored, lambda name, _, operations=operations: operations.append(name)):
            Runner.run_sync(agent(*[call("read_file", path="file-1")] * reads, say(), files=files), "go")
        counts.append(operations.count("fsync"))
    assert counts[0] > 40 > counts[1] == counts[2]


@pytest.mark.parametrize("damage", ["cut", "zeroed"])
def test_a_torn_checkpoint_costs_that_one_alone(tmp_path, cli, damage):
    turns = [shell("echo 1 > one"), shell("echo 2 > two"), say(), shell("echo 3 > three"), say()]
    log = RunLog.find((run := Runner.run_sync(agent(*turns), "go")).run_id)
    file = log.folder / "checkpoints.jsonl"
    file.write_bytes(file.read_bytes()[:-20] + (b"\0" * 19 + b"\n") * (damage == "zeroed"))
    shown = cli("diff", "last", "--stat")
    assert (shown.stdout.split()[0], "last checkpoint is damaged" in shown.stderr) == ("one", True)
    assert [cli("show", "last").returncode, cli("doctor", "--store").returncode] == [0, 1]
    assert [change.path for change in follow_up(run).changes] == ["one", "three"]
    assert "was lost in a crash" in logged(run, "message_added")[0].text
    assert (log.changes().skipped, cli("doctor", "--store").returncode) == ({}, 0)
    assert [change.path for change in RunLog.find(cli("rewind", "last", "--turn", 2).stdout.strip()).changes()] == [
        "one"
    ]


def test_it_does_not_take_back_what_was_applied_and_is_never_taken_for_no_change(tmp_path, cli):
    run = run_on(project := fill(tmp_path, {}), "echo 1 > one", "echo 2 > two")
    follow_up(run).changes.apply()
    cut(RunLog.find("last").folder / "checkpoints.jsonl", 20)
    assert ("your files are newer" in cli("apply", "last").stderr, len(contents(project))) == (True, 2)
    cli("exec", "--workspace", project, "--", "touch", "three")
    cut(RunLog.find("last").folder / "checkpoints.jsonl", 20)
    done = cli("apply", "last")
    assert (done.returncode, "changed no files" in done.stderr) == (1, False)


def test_a_torn_log_costs_its_last_event_alone():
    run = Runner.run_sync(agent(shell("echo 1 > one"), say(), say("again")), "go")
    whole = logged(run)
    cut(RunLog.find("last").file, 20)
    assert (logged(run), follow_up(run).final_output, logged(run)[: len(whole) - 1]) == (
        whole[:-1],
        "again",
        whole[:-1],
    )


@pytest.mark.parametrize("left", [b"", b"\0" * 100, b'{"type":"run_st', b"\n"])
def test_an_emptied_log_is_an_error(tmp_path, monkeypatch, cli, left):
    monkeypatch.chdir(tmp_path)
    run = run_on(tmp_path, "echo 1 > one")
    (file := RunLog.find("last").file).write_bytes(left)
    for command in ("apply", "diff", "show", "resume", "rewind --turn 0"):
        for name in ([], [run.run_id]):
            done = cli(*command.split(), *name)
            assert (done.returncode, f"{file} is empty or cut short" in done.stderr) == (1, True), command
    assert json.loads(cli("runs", "--json").stdout)["runs"][0]["status"] == "unreadable"


def test_an_older_run_is_not_taken_in_its_place_unsaid(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    run_on(tmp_path, "echo 1 > one")
    RunLog.find((newer := run_on(tmp_path, "echo 2 > two")).run_id).file.write_bytes(b"")
    assert f"the newer run {newer.run_id} cannot be read" in cli("apply").stderr


@pytest.mark.parametrize("size", [100, 3_000_000])
def test_a_damaged_object_is_found_and_stored_again_when_its_content_is_next_seen(tmp_path, cli, size):
    project = fill(tmp_path, {"a": "x" * size})
    old = run_on(project, "echo more >> a")
    assert cli("doctor", "--store").returncode == 0
    os.chmod(path := Store().path(old.changes.files[0].before.content), 0o600)
    with open(path, "r+b") as file:
        file.write(bytes(size))
    found = cli("doctor", "--store")
    assert (found.returncode, f"{path} is damaged; it is needed by {old.run_id}" in found.stdout) == (1, True)
    assert "missing or damaged" in cli("diff", old.run_id).stderr
    new = run_on(project, "rm a")
    assert (new.changes.diff().count("x") >= size, cli("doctor", "--store").returncode) == (True, 0)
    os.unlink(Store().path(old.changes.files[0].after.content))
    assert f"is missing; it is needed by {old.run_id}" in cli("doctor", "--store").stdout
    assert ("missing or damaged" in cli("apply", old.run_id).stderr, contents(project)) == (True, {"a": "x" * size})
