"""Apply, tweak, follow up, and undo."""

import asyncio
import json
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agents import RUNNER, follow_up, run_on
from support.disk import image_of
from support.folders import contents, fill, git

from augments import ApplyError, LocalDir, LocalSandbox, Manifest, Runner, StateError
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs.cleanup import applied
from augments.sandbox.workspace.lines import Conflict, merge

EDIT = "sed -i 's/line 3$/three/; s/line 20$/77/' a.txt"


def tweak(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_second_apply_brings_only_what_came_since_and_leaves_every_tweak(project, tmp_path, elsewhere):
    folder = shutil.copytree(project, tmp_path / "copy") if elsewhere else project
    to = folder if elsewhere else None
    first = run_on(project, f"{EDIT}; echo new > added; rm b.txt", "echo 2 > later", "sed -i 's/line 10$/ten/' a.txt")
    first.changes.apply(to=to)
    tweak(folder / "a.txt", "three", "line 3")
    tweak(folder / "a.txt", "77", "78")
    (folder / "added").unlink()
    mine = contents(fill(folder, {"b.txt": "back again\n"}))
    assert follow_up(first).changes.apply(to=to).paths == ("later",)
    assert contents(folder) == mine | {"later": "2\n"}
    assert follow_up(first).changes.apply(to=to).merged == ("a.txt",)
    assert contents(folder) == mine | {"later": "2\n", "a.txt": mine["a.txt"].replace("line 10", "ten")}


def test_each_target_has_its_own_merge_base_by_any_name(project, tmp_path):
    copy, changes = shutil.copytree(project, tmp_path / "copy"), run_on(project, "echo 1 > new").changes
    (tmp_path / "link").symlink_to(project)
    changes.apply()
    (project / "new").unlink()
    assert [changes.apply(to=to).paths for to in (tmp_path / "link", ".", copy, copy)] == [(), (), ("new",), ()]
    assert changes.apply(again=True).paths == ("new",)


def test_a_folder_that_is_made_anew_gets_everything_and_one_from_a_backup_does_not(project, tmp_path):
    changes, out = run_on(project, "echo 1 > one; echo 2 > two").changes, tmp_path / "out"
    changes.apply(to=out)
    for make in (lambda: None, out.mkdir):
        shutil.rmtree(out)
        make()
        assert changes.apply(to=out).paths == ("one", "two")
    (out / "one").unlink()
    shutil.copytree(out.rename(tmp_path / "backup"), out)
    assert changes.apply(to=out).paths == ()


def test_what_the_agent_takes_back_is_taken_back_around_the_users_edits(project):
    original = contents(project)
    first = run_on(project, f"{EDIT}; echo new > added; rm b.txt", "git checkout -q .; rm added")
    first.changes.apply()
    tweak(project / "a.txt", "line 12", "mine")
    follow_up(first).changes.apply()
    assert contents(project) == original | {"a.txt": original["a.txt"].replace("line 12", "mine")}


def test_an_output_is_replaced_only_when_the_agent_has_made_a_new_one(project):
    fill(project, {"dist/report": "older\n"})
    first = run_on(project, "mkdir dist; echo 1 > dist/report", "echo 2 > dist/report", outputs=["dist/report"])
    first.changes.apply()
    first.changes.undo()
    assert contents(project / "dist") == {"report": "older\n"}
    first.changes.apply()
    shutil.rmtree(project / "dist")
    assert [first.changes.apply().paths, follow_up(first).changes.apply().paths] == [(), ("dist/report",)]


def test_a_link_that_was_applied_cannot_be_led_out_of_the_folder_by_a_later_one(project):
    first = run_on(project, "ln -s here/.. link", "ln -s . here")
    first.changes.apply()
    with pytest.raises(ApplyError, match="link: it is a link that leaves the folder"):
        follow_up(first).changes.apply()


async def test_a_session_remembers_its_applies_until_it_is_restored(project):
    async with LocalSandbox(runner=RUNNER).open(Manifest(entries={".": LocalDir(path=project)})) as session:
        start = await session.snapshot()
        await session.exec("echo 1 > one")
        (await session.changes()).apply()
        fill(project, {"one": "mine\n"})
        await session.exec("echo 2 > two")
        assert (await session.changes()).apply().paths == ("two",)
        assert (await session.changes()).undo().paths == ("two",)
        await session.restore(start)
        await session.exec("echo 3 > three")
        assert (await session.changes()).apply().paths == ("three",)


def test_undo_puts_back_every_file_folder_and_mode_and_can_itself_be_undone(project):
    fill(project, {"private/key": "k", "to-dir": "f", "to-file/x": "x", "run": "#!/bin/sh\n"})
    for name in ("empty", "to-file/hollow"):
        (project / name).mkdir()
    for name, mode in {"private": 0o700, "private/key": 0o400, "run": 0o741}.items():
        (project / name).chmod(mode)
    script = "rm -rf private to-*; mkdir -p to-dir n/m; touch to-dir/y to-file empty/e n/m/o; chmod -x run; ln -s run l"
    changes = run_on(project, f"{EDIT}; {script}").changes
    before = image_of(project)
    written = changes.apply()
    after = image_of(project)
    assert (changes.undo(dry_run=True).paths, image_of(project)) == (written.paths, after)
    for expected in (before, after, before):
        assert (Runner.undo().paths, image_of(project)) == (written.paths, expected)
    assert (changes.apply().paths, image_of(project)) == (written.paths, after)


def test_undo_keeps_what_the_user_changed_before_and_since(project, cli):
    original = contents(project)
    run = run_on(project, f"{EDIT}; echo agent > b.txt; echo 1 > touched; echo 2 > untouched")
    tweak(project / "a.txt", "line 8", "before")
    run.changes.apply()
    tweak(project / "a.txt", "line 14", "since")
    fill(project, {"b.txt": "mine\n", "touched": "1\nmine\n"})
    undone = cli("undo")
    assert (undone.returncode, undone.stdout) == (0, "modified a.txt\ndeleted untouched\n")
    assert "touched stays as you have it: conflict: since the apply, you changed it" in undone.stderr
    edited = original["a.txt"].replace("line 8", "before").replace("line 14", "since")
    assert contents(project) == original | {"a.txt": edited, "b.txt": "mine\n", "touched": "1\nmine\n"}
    assert run.changes.apply().paths == ("a.txt", "untouched")


def test_undo_takes_back_the_last_apply_alone_of_the_run_that_was_applied_here_last(project, tmp_path, cli):
    assert "no run has been applied to this folder" in cli("undo").stderr
    older, newer = run_on(project, "echo 1 > one", "echo 2 > two"), run_on(project, "echo 3 > three")
    assert f"the run {newer.run_id} has not been applied" in cli("undo", newer.run_id).stderr
    newer.changes.apply()
    older.changes.apply()
    changes = follow_up(older).changes
    assert [changes.apply().paths, changes.apply().paths] == [("two",), ()]
    assert cli("undo", cwd=fill(tmp_path / "other", {})).returncode == 1
    assert cli("undo", cwd=fill(project / "inner", {})).stdout == "deleted two\n"
    assert Runner.undo(newer.run_id).paths == ("three",)
    assert git(project, "status", "--short") == "?? one\n"


def test_a_fork_follows_the_undo_of_the_run_that_it_came_from(project):
    first = run_on(project, "echo 1 > one")
    first.changes.apply()
    fork = RunLog.find(asyncio.run(Runner.fork(first.run_id)))
    with pytest.raises(StateError, match=f"it was forked from {first.run_id}"):
        fork.undo()
    first.changes.undo()
    assert fork.changes().apply().paths == ("one",)


def test_applies_at_once_take_turns(project):
    scripts = [f"sed -i 's/line {line}$/agent/' a.txt" for line in (2, 12, 22)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda run: run.changes.apply(), [run_on(project, script) for script in scripts]))
    assert (project / "a.txt").read_text().count("agent") == 3


def test_a_receipt_that_is_damaged_or_newer_is_refused_by_name(project):
    run = run_on(project, "echo 1 > one")
    receipt = RunLog.find(run.run_id).folder / "applied.json"
    for text, problem in [("", "applied.json is damaged"), (json.dumps({"format": 3}), "has format 3")]:
        receipt.write_text(text)
        with pytest.raises(StateError, match=problem):
            run.changes.apply()
    assert not (project / "one").exists()


def test_merges_and_their_markers_are_those_of_git(tmp_path):
    chance, conflicts = random.Random(4), 0
    for _ in range(150):
        base = [b"%d\n" % number for number in range(12)]
        sides = [[*base], base, [*base]]
        for mark, side in ((b"ours", sides[0]), (b"theirs", sides[2])):
            for number in range(chance.randrange(3)):
                start = chance.randrange(len(side))
                side[start : start + chance.randrange(3)] = [b"%b %d\n" % (mark, number)] * chance.randrange(2)
        ours, base, theirs = texts = [b"".join(side) for side in sides]
        fill(tmp_path, dict(zip("abc", texts, strict=True)))
        by_git = subprocess.run(["git", "merge-file", "-p", *"abc"], cwd=tmp_path, capture_output=True)
        marked = merge(base, ours, theirs, ("a", "c"))
        if by_git.returncode:
            conflicts += 1
            with pytest.raises(Conflict):
                merge(base, ours, theirs)
        assert marked == by_git.stdout or marked.count(b"<<<<<<<") > by_git.returncode > 0  # git joins near ones
    assert conflicts > 10


@pytest.mark.parametrize("script", ["truncate -s 3G data/x", "touch data/CACHEDIR.TAG"])
def test_a_file_that_is_left_out_later_is_not_taken_back(project, script):
    first = run_on(project, "mkdir data; echo 1 > data/x", script)
    first.changes.apply()
    assert (follow_up(first).changes.apply().paths, (project / "data/x").read_text()) == ((), "1\n")


def test_a_file_that_the_user_had_already_is_not_taken_back(project):
    first = run_on(project, "echo same > mine", "rm mine")
    fill(project, {"mine": "same\n"})
    first.changes.apply()
    assert (follow_up(first).changes.apply().paths, (project / "mine").exists()) == ((), True)


def test_a_tweak_to_an_output_is_merged(project):
    first = run_on(project, "mkdir dist; seq 5 > dist/a", "sed -i s/1/one/ dist/a", outputs=["dist/a"])
    first.changes.apply()
    tweak(project / "dist/a", "5", "mine")
    follow_up(first).changes.apply()
    assert (project / "dist/a").read_text().split() == ["one", "2", "3", "4", "mine"]


async def test_older_changes_leave_newer_ones_that_were_applied(project):
    later = "echo 2 > one; echo 2 > two"
    run = await asyncio.to_thread(run_on, project, "echo 1 > one", later)
    pairs = [(run.changes, (await Runner.resume(run.run_id, "more")).changes)]
    async with LocalSandbox(runner=RUNNER).open(Manifest(entries={".": LocalDir(path=project)})) as session:
        pairs.append([(await session.exec(script), await session.changes())[1] for script in ("echo 1 > one", later)])
    for older, newer in pairs:
        newer.apply()
        outcome = older.apply()
        assert (outcome.paths, outcome.warnings[0].endswith("have been applied, and stay: one, two")) == ((), True)
        assert newer.undo().paths == ("one", "two")
        assert [older.apply().paths, older.undo().paths] == [("one",)] * 2


def test_work_that_was_applied_and_then_lost_from_the_run_is_not_taken_back_after_a_resume(project):
    first = run_on(project, "echo 1 > one", "echo 2 > two", "echo 3 > three")
    follow_up(first).changes.apply()
    file = RunLog.find(first.run_id).folder / "checkpoints.jsonl"
    file.write_bytes(file.read_bytes()[:-20])
    assert (follow_up(first).changes.apply().paths, (project / "two").exists()) == (("three",), True)


def test_a_log_that_is_cut_before_its_first_checkpoint_still_gives_the_changes(project):
    log = RunLog.find(run_on(project, "echo 1 > one").run_id)
    log.file.write_bytes(log.file.read_bytes().partition(b"\n")[0] + b'\n{"ty')
    with pytest.raises(StateError, match="is cut short"):
        follow_up(log)
    assert (applied(log), log.changes().apply().paths) == ("no", ("one",))


@pytest.mark.parametrize("then", ["apply part", "remove"])
def test_a_fork_remembers_an_undo_whatever_becomes_of_the_run_that_it_came_from(project, then):
    first = run_on(project, "echo 1 > one; echo 2 > two", "echo 3 > three")
    first.changes.apply()
    fork = asyncio.run(Runner.resume(asyncio.run(Runner.fork(first.run_id)), "more")).changes
    assert [fork.apply().paths, first.changes.undo().paths, fork.undo().paths] == [
        ("three",),
        ("one", "two"),
        ("three",),
    ]
    if then == "remove":
        shutil.rmtree(RunLog.find(first.run_id).folder)
    else:
        first.changes.apply(["one"])
    fork.apply()
    assert git(project, "status", "--short").split() == ["??", "one", "??", "three", "??", "two"]


def test_undo_with_merge_completes_an_undo_that_left_conflicts(project, cli):
    run = run_on(project, "echo agent > b.txt; echo 1 > new")
    run.changes.apply()
    mine = contents(fill(project, {"b.txt": "agent mine\n"}))
    assert f"augments undo {run.run_id} --merge" in cli("undo").stderr
    assert run.changes.undo(merge=True).conflicted == ("b.txt",)
    assert (project / "b.txt").read_text() == "<<<<<<< yours\nagent mine\n=======\nb\n>>>>>>> undo\n"
    assert (run.changes.undo().paths, contents(project)) == (("b.txt", "new"), mine)


def test_a_moved_folder_keeps_its_merge_bases_and_undo_does_not_follow_the_link(project, tmp_path):
    first = run_on(project, "echo 1 > one", "echo 2 > two")
    first.changes.apply()
    (project / "one").unlink()
    project.symlink_to(project.rename(tmp_path / "moved"))
    with pytest.raises(ApplyError, match="a link has taken its place"):
        first.changes.undo()
    assert follow_up(first).changes.apply().paths == ("two",)


def test_a_run_is_not_applied_while_a_revert_waits_or_once_the_folder_is_gone(project, tmp_path):
    first = run_on(project, "echo 1 > one; echo 2 > two", "rm two")
    log, states = RunLog.find(first.run_id), []
    for step in (
        lambda: first.changes.apply(to=tmp_path / "out"),
        lambda: follow_up(first),
        lambda: shutil.rmtree(tmp_path / "out"),
    ):
        step()
        states.append(applied(log))
    assert states == ["yes", "partly", "no"]


def test_markers_are_not_written_where_a_folder_is_to_be(project):
    changes = run_on(project, "rm b.txt; mkdir b.txt; echo y > b.txt/y; echo 1 > new").changes
    fill(project, {"b.txt": "mine\n"})
    for outcome in (changes.apply(merge=True, dry_run=True), changes.apply(merge=True)):
        assert (outcome.paths, sorted(outcome.kept)) == (("new",), ["b.txt", "b.txt/y"])


def test_a_renamed_folder_stays_private_and_an_empty_file_is_no_rename(project):
    fill(project, {"private/key": "k\n", "lock": ""})
    (project / "private").chmod(0o700)
    (project / "lock").chmod(0o400)
    run_on(project, "mv private moved; echo more >> moved/key; rm -f lock; touch __init__.py").changes.apply()
    assert [(project / name).stat().st_mode & 0o777 for name in ("moved", "__init__.py")] == [0o700, 0o644]


def test_a_run_whose_files_a_fork_took_back_is_unapplied_again(project):
    first = run_on(project, "echo 1 > one")
    first.changes.apply()
    assert RunLog.find(asyncio.run(Runner.fork(first.run_id, turn=0))).changes().apply().paths == ("one",)
    assert (applied(RunLog.find(first.run_id)), first.changes.apply().paths) == ("no", ("one",))


def test_resume_with_apply_reverts_even_if_no_change_is_left(project, cli):
    run_on(project, "echo 1 > one", "rm one").changes.apply()
    assert (cli("resume", "last", "more", "--apply").returncode, (project / "one").exists()) == (0, False)
    assert "this is not a folder" in cli("apply", run_on(project, "touch x").run_id, "--to", "a.txt").stderr
