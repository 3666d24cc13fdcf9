"""Bring the user's edits into a live chat, and go on from there with applies, resumes and rewinds."""

import asyncio
import random
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from support.agents import agent, kinds, logged, say, shell
from support.folders import commit, contents, fill, git, repository

from augments import ApplyError, ConfigError, Runner, SandboxLostError, Synced, WorkspaceError
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs import cleanup
from augments.runner.stored_runs.branches import make_branch
from augments.runner.stored_runs.timeline import timeline
from augments.runner.stored_runs.verify import verify_store
from augments.sandbox.session.tracker import Tracker
from augments.sandbox.workspace import building
from augments.sandbox.workspace.changes import how_applied


def lines(**changed):
    """Nine lines, from a to i, with some of them replaced."""
    return "".join(f"{changed.get(letter, letter)}\n" for letter in "abcdefghi")


def worker(project, *turns, capabilities=("shell",), entries=(), **workspace):
    workspace = {"entries": {".": {"type": "local_dir", "path": project}, **dict(entries)}, **workspace}
    return agent(*turns, workspace=workspace, capabilities=list(capabilities))


async def ask(chat, message="go"):
    await chat.send(message)
    return await chat.wait()


@asynccontextmanager
async def chatting(project, *scripts, **settings):
    """The agent has run the first script. Each `ask` runs the next."""
    turns = [turn for script in scripts for turn in (shell(f"set -e; {script}; echo ok"), say(expect="ok"))]
    async with Runner.chat(worker(project, *turns, **settings)) as chat:
        await ask(chat)
        yield chat


async def output(chat, command):
    result = await (await chat.session()).exec(command)
    assert result.exit_code == 0, result.stderr
    return result.stdout


async def inside(chat):
    found = await output(chat, r"find . -name .git -prune -o -type f -printf '%P\1' -exec cat {} \; -printf '\1'")
    return dict(zip(*[iter(found.split("\1"))] * 2, strict=False))


def edits(changes):
    return [line for line in changes.diff().splitlines() if line[0] in "+-" and line[:3] not in ("+++", "---")]


async def test_edits_arrive_merged_and_are_no_part_of_the_diff(tmp_path, either_size):
    files = {"both": lines(), "mine": "1\n", "old/x": "x\n", "run": "r\n", "to_dir": "f\n", "to_file/y": "y\n"}
    project = fill(tmp_path / "p", files)
    async with chatting(project, "sed -i s/a/A/ both; echo n > new; echo o > built.o") as chat:
        for folder in ("old", "to_file"):
            shutil.rmtree(project / folder)
        (project / "to_dir").unlink()
        (project / "run").chmod(0o755)
        (project / "empty").mkdir()
        fill(project, {"both": lines(i="I"), "mine": b"\xef\xbb\xbf2\r\n", "to_dir/z": "z\n", "to_file": "t\n"})
        fill(project, {"link": Path("mine"), ".env": "KEY=1\n", "node_modules/m.js": "m\n"})
        paths = ("both", "link", "mine", "old/x", "run", "to_dir", "to_dir/z", "to_file", "to_file/y")
        assert await chat.sync() == Synced(paths, ("both",), {})
        expected = {"both": lines(a="A", i="I"), "mine": "\ufeff2\r\n", "new": "n\n", "built.o": "o\n", "run": "r\n"}
        assert await inside(chat) == expected | {"to_dir/z": "z\n", "to_file": "t\n"}
        await output(chat, "test -x run -a -d empty -a ! -e old -a -L link -a mine -nt built.o")
        assert edits(await chat.changes()) == ["-a", "+A", "+o", "+n"]
        assert await chat.sync() == Synced()
        assert len(logged(chat, "message_added")) == 1
        assert (await chat.changes()).apply().paths == ("both", "built.o", "new")
    assert (project / "both").read_text() == lines(a="A", i="I")


async def test_a_conflict_leaves_both_sides_and_is_still_one_for_apply(tmp_path):
    project = fill(tmp_path / "p", {"text": lines(), "bin": b"\0", "gone": "g\n", "d/x": "x\n", "e/x": "x\n"})
    script = "sed -i s/c/agent/ text; echo 1 >> bin; echo 1 >> gone; echo 1 > add; touch d/y; rm -r e; ln -s /tmp e"
    async with chatting(project, script) as chat:
        before, changes = await inside(chat), await chat.changes()
        (project / "gone").unlink()
        shutil.rmtree(project / "d")
        mine = contents(fill(project, {"text": lines(c="user"), "bin": b"\0u", "add": "2\n", "d": "d\n", "e/y": "y\n"}))
        synced = await chat.sync()
        assert synced.conflicts == {
            "add": "the agent added it, and you have your own",
            "bin": "you and the agent both changed this binary file",
            "d": "it is a file for you, and a folder for the agent",
            "e/y": "e is a folder for you, and a file or a link for the agent",
            "gone": "the agent changed it, and you deleted it",
            "text": "you and the agent both changed it near line 3",
        }
        assert (await inside(chat) | {"d/x": "x\n"}, contents(project)) == (before, mine)
        assert (synced.paths, (await chat.changes()).files) == (("d/x",), changes.files)
        with pytest.raises(ApplyError) as refused:
            (await chat.changes()).apply()
        assert {"add", "bin", "gone", "text"} < refused.value.problems.keys()


async def test_after_an_apply_the_users_revert_arrives_and_only_new_work_is_applied(tmp_path):
    project = fill(tmp_path / "p", {"f": lines()})
    async with chatting(
        project, "sed -i 's/a/A/; s/c/C/' f; echo 1 > new", "sed -i s/g/G/ f", "sed -i s/a/A/ f"
    ) as chat:
        (await chat.changes()).apply()
        assert await chat.sync() == Synced()
        fill(project, {"f": lines(c="C", e="E")})
        (project / "new").unlink()
        assert await chat.sync() == Synced(("f", "new"))
        assert (await inside(chat), edits(await chat.changes())) == ({"f": lines(c="C", e="E")}, ["-c", "+C"])
        assert (how_applied(await chat.changes()), (await chat.changes()).apply().paths) == ("yes", ())
        assert edits((await ask(chat)).changes.apply()) == ["-g", "+G"]
        (await chat.changes()).undo()
        assert contents(project) == {"f": lines(c="C", e="E")}
        await ask(chat)
        assert await chat.sync() == Synced()
        (await chat.changes()).apply()
        assert contents(project) == {"f": lines(a="A", c="C", e="E", g="G")}


async def test_an_apply_from_before_a_sync_is_undone_and_applied_again(tmp_path):
    project = fill(tmp_path / "p", {"f": lines()})
    async with chatting(project, "sed -i s/a/A/ f") as chat:
        (await chat.changes()).apply()
        fill(project, {"f": lines(a="A", i="I")})
        await chat.sync()
        (await chat.changes()).undo()
        assert (contents(project), await chat.sync()) == ({"f": lines(i="I")}, Synced())
        (await chat.changes()).apply()
        assert contents(project) == {"f": lines(a="A", i="I")}


async def test_applying_a_rewind_to_before_the_sync_keeps_the_users_edit(tmp_path):
    project = fill(tmp_path / "p", {"f": lines()})
    async with chatting(project, "sed -i s/a/A/ f", "sed -i s/c/C/ f") as chat:
        fill(project, {"f": lines(i="I")})
        await chat.sync()
        (await ask(chat)).changes.apply()
    RunLog.find(await Runner.fork(chat.run_id, turn=2)).changes().apply()
    assert contents(project) == {"f": lines(a="A", i="I")}


async def test_a_synced_run_is_shown_resumed_rewound_and_collected_without_its_source(
    tmp_path, either_size, monkeypatch
):
    project = fill(tmp_path / "p", {"f": lines(), "g": "1\n"})
    turns = [shell("sed -i s/a/A/ f"), say(), shell("sed -i s/c/C/ f"), say(), say()]
    async with Runner.chat(worker(project, *turns)) as chat:
        await ask(chat)
        fill(project, {"f": lines(i="I"), "g": "2\n"})
        await chat.sync()
    shutil.rmtree(project)
    async with Runner.chat(resume=chat.run_id) as chat:
        result = await ask(chat)
        assert edits(result.changes) == ["-a", "+A", "-c", "+C"]
        assert (
            "before you edit them: f, g\nThese of them were merged with your edits: f" in result.history[4]["content"]
        )
        with pytest.raises(WorkspaceError, match=f"cannot sync: {project} does not exist"):
            await chat.sync()
    shown = timeline(RunLog.find(chat.run_id), diffs=True)["timeline"]
    assert [[line for line in turn["diff"].split() if line in ("+A", "+C", "+I")] for turn in shown] == [
        [],
        ["+A"],
        [],
        ["+C"],
        [],
    ]
    forks = [await Runner.fork(chat.run_id, turn=turn) for turn in (2, 3)]
    monkeypatch.setattr(cleanup, "_GRACE", 0)
    await asyncio.sleep(0.1)  # files that were used in the last 50 ms are spared
    assert cleanup.collect(0, only=[chat.run_id]).runs == [chat.run_id]
    assert [check.passed for check in verify_store()] == [True, True]
    expected = [{"f": lines(a="A"), "g": "1\n"}, {"f": lines(a="A", c="C", i="I"), "g": "2\n"}]
    for fork, files in zip(forks, expected, strict=True):
        async with Runner.chat(resume=fork) as chat:
            assert await inside(chat) == files
    await asyncio.sleep(0.1)
    cleanup.collect(0)
    assert cleanup.Contents().sizes == {}


async def test_changed_ignore_rules_arrive_and_lose_no_work(tmp_path):
    project = fill(tmp_path / "p", {".gitignore": "*.gen\n", "a.gen": "g\n", "key.txt": "k\n", "edited.txt": "e\n"})
    async with chatting(project, "echo 1 > out.log; echo 2 >> edited.txt", "echo 3 > b.gen") as chat:
        fill(project, {".gitignore": "*.log\n*.txt\n"})
        assert await chat.sync() == Synced((".gitignore", "a.gen", "key.txt"))
    async with Runner.chat(resume=chat.run_id) as chat:
        changes = (await ask(chat)).changes
        assert (kinds(changes), [*changes.skipped]) == ({"b.gen": "added", "edited.txt": "modified"}, ["out.log"])
        assert sorted(await inside(chat)) == [".gitignore", "a.gen", "b.gen", "edited.txt", "out.log"]


async def test_setups_edits_stay_out_of_the_diff_and_other_entries_are_left_alone(tmp_path):
    project, clone = fill(tmp_path / "p", {"f": lines(), "lock": "1\n"}), repository(tmp_path / "r", {"x": "1\n"})
    entries = {
        "dep": {"type": "git_repo", "url": str(clone)},
        "note": {"type": "file", "content": "n\n"},
        "one": {"type": "local_file", "path": fill(tmp_path, {"one": "1\n"}) / "one"},
    }
    async with chatting(project, "sed -i s/c/C/ f", setup=["sed -i s/a/S/ f; echo s > lock"], entries=entries) as chat:
        shutil.rmtree(clone)
        fill(tmp_path, {"p/f": lines(i="I"), "p/lock": "2\n", "p/note": "mine\n", "one": "2\n"})
        assert await chat.sync() == Synced(("f", "lock", "one"), ("f",))
        files = {"f": lines(a="S", c="C", i="I"), "lock": "2\n", "one": "2\n", "note": "n\n", "dep/x": "1\n"}
        assert (await inside(chat), edits(await chat.changes())) == (files, ["-c", "+C"])


async def test_commits_and_branches_arrive_until_the_agent_moves_a_ref(tmp_path, either_size):
    project = repository(tmp_path / "p", {"f": "1\n"})
    async with chatting(
        project, "echo 1 > new", "git add new; git commit -qm agent", capabilities=["shell", "git"]
    ) as chat:
        for name in ("first", "topic"):
            git(project, "switch", "-qc", name)
            git(commit(project, {"f": f"{name}\n", ".env": "KEY=1\n"}), "gc", "-q")
            assert await chat.sync() == Synced(("f",))
        status = await output(chat, "git fsck; git rev-parse HEAD; git status -sb; ls -A")
        assert status == git(project, "rev-parse", "HEAD") + "## topic\n?? new\n.git\nf\nnew\n"
        assert [event.text[:25] for event in logged(chat, "notice")] == [".env: hidden, but tracked"]
        assert RunLog.find(chat.run_id).checkpoints().state["git"]["git_commits"]["bundle"] is None
        await ask(chat)
        commit(project, {"f": "3\n"})
        synced = await chat.sync()
        assert (synced.paths, synced.conflicts[".git"][:23]) == (("f",), "the agent has committed")
        assert await output(chat, "git log -1 --format=%s") == "agent\n"
    await make_branch(RunLog.find(chat.run_id), "b", None)
    assert git(project, "log", "--format=%s", "topic..b") == "agent\n"


async def test_only_what_changed_is_read_and_written(tmp_path, as_large, monkeypatch):
    project, seen = fill(tmp_path / "p", {f"d{n % 5}/{n}": f"{n}\n" for n in range(50)}), []
    async with chatting(project, "true") as chat:
        store_file, unpack = building.store_file, Tracker._unpack
        monkeypatch.setattr(building, "store_file", lambda path, *rest: seen.append(path) or store_file(path, *rest))
        monkeypatch.setattr(Tracker, "_unpack", lambda *given: seen.extend(given[3]) or unpack(*given))
        fill(project, {"d1/1": "new\n"})
        assert (await chat.sync(), seen) == (Synced(("d1/1",)), [f"{project}/d1/1", "d1/1"])


async def test_a_sync_that_fails_half_way_changes_nothing_and_a_cancelled_one_finishes(tmp_path, monkeypatch):
    project, unpack = fill(tmp_path / "p", {"f": lines()}), Tracker._unpack

    async def fail_after_removing(self, channel, root, rows, gone, when):
        await unpack(self, channel, root, {}, gone, when)
        raise OSError(28, "No space left on device")

    async def cancel_first(*given):
        syncing.cancel()
        return await unpack(*given)

    async with chatting(project, "sed -i s/a/A/ f") as chat:
        fill(project, {"f": lines(i="I")})
        with monkeypatch.context() as patch, pytest.raises(SandboxLostError, match="No space left"):
            patch.setattr(Tracker, "_unpack", fail_after_removing)
            await chat.sync()
        assert await inside(chat) == {"f": lines(a="A")}
        monkeypatch.setattr(Tracker, "_unpack", cancel_first)
        await asyncio.wait([syncing := asyncio.create_task(chat.sync())])
        assert (syncing.cancelled(), await inside(chat)) == (True, {"f": lines(a="A", i="I")})
        assert (edits(await chat.changes()), len(logged(chat, "message_added"))) == (["-a", "+A"], 1)


KILLED = """
import asyncio, os, sys
from augments import Runner
from augments.runner.storage.checkpoints import Checkpoints
from augments.sandbox.session.tracker import Tracker

async def main():
    async with Runner.chat(resume=sys.argv[1]) as chat:
        await chat.session()
        write = Checkpoints._write
        if sys.argv[2] == "files":
            Tracker._unpack = lambda *_: os.kill(os.getpid(), 9)
        else:
            Checkpoints._write = lambda self, line: (write(self, line), line.edits["trees"] and os.kill(os.getpid(), 9))
        await chat.sync()

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["files", "checkpoint"])
async def test_a_killed_sync_is_done_again(tmp_path, moment):
    project = fill(tmp_path / "p", {"f": lines()})
    async with chatting(project, "sed -i s/a/A/ f") as chat:
        fill(project, {"f": lines(i="I")})
    assert subprocess.run([sys.executable, "-c", KILLED, chat.run_id, moment]).returncode == -signal.SIGKILL
    async with Runner.chat(resume=chat.run_id) as chat:
        assert (await inside(chat), await chat.sync()) == ({"f": lines(a="A")}, Synced(("f",), ("f",)))
        assert edits(await chat.changes()) == ["-a", "+A"]


async def test_a_paused_or_read_only_chat_says_why_it_cannot_sync(tmp_path):
    declared = worker(fill(tmp_path / "p", {"f": "1\n"}), shell("true"), say())
    for changed, error in (({"policy": {"ask": ["execute"]}}, "calls that wait"), ({"mode": "plan"}, "read-only")):
        async with Runner.chat(declared.replace(**changed)) as chat:
            await ask(chat)
            with pytest.raises((ConfigError, WorkspaceError), match=error):
                await chat.sync()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
async def test_no_edit_is_lost_in_any_order_of_edits_syncs_applies_and_undos(tmp_path, seed):
    """The agent owns lines a and c, and the user g and i."""
    project, chance, agents, users = fill(tmp_path / "p", {"f": lines()}), random.Random(seed), {}, {}
    async with chatting(project, "true") as chat:
        can_undo = False
        for number in range(30):
            step = chance.choice(["agent", "user", "sync", "apply", "undo"])
            if step == "agent":
                letter = chance.choice("ac")
                agents[letter] = chance.choice([letter, f"{letter}{number}"])
                await output(chat, f"sed -i 's/^{letter}.*/{agents[letter]}/' f")
            elif step == "user":
                letter = chance.choice("gi")
                users[letter] = f"{letter}{number}"
                subprocess.run(["sed", "-i", f"s/^{letter}.*/{users[letter]}/", project / "f"], check=True)
            elif step == "sync":
                assert ((await chat.sync()).conflicts, await inside(chat)) == ({}, {"f": lines(**agents, **users)})
                assert {line[1] for line in edits(await chat.changes())} == {k for k, v in agents.items() if k != v}
            elif step == "apply":
                await chat._between_turns(lambda run: asyncio.sleep(0))  # it stores the edits that passed no gate
                can_undo |= bool((await chat.changes()).apply().paths)
                assert contents(project) == {"f": lines(**agents, **users)}
            elif can_undo:
                assert (await chat.changes()).undo().kept == {}
