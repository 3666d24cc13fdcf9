"""How changes come out."""

import os
import random
import shutil
from pathlib import Path

import pytest
from support.agents import RUNNER, kinds
from support.folders import contents, fill, git, repository

from augments import ApplyError, ConfigError, File, LocalDir, LocalSandbox, Manifest
from augments.sandbox.workspace.lines import edits

LINES = "".join(f"line {number}\n" for number in range(20))


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "project", {"a.txt": LINES, "b.txt": "b\n", ".gitignore": "*.log\ndist/\n"})


async def changes_from(script, project, **settings):
    async with LocalSandbox(runner=RUNNER).open(Manifest(entries={".": LocalDir(path=project)}, **settings)) as session:
        result = await session.exec(f"set -e; {script}")
        assert result.exit_code == 0, result.stderr
        return await session.changes()


async def test_git_apply_and_our_apply_both_give_what_the_sandbox_had(project, tmp_path):
    fill(
        project,
        {"old.bin": b"\0\1", "latin": b"\xe9\n", "crlf": "a\r\nb\r\n", "to-dir": "", "dir/f": "", "l": Path("a.txt")},
    )
    script = r"""sed -i 's/line 3$/three/' a.txt; rm b.txt; printf '\0\2' > old.bin; printf '\350\n' >> latin
    printf 'a\r\nc' > crlf; : > empty; echo '#!/bin/sh' > 'my 文.sh'; chmod +x my*.sh a.txt; ln -s a.txt new-link
    rm -r to-dir dir l; mkdir to-dir; echo x > to-dir/f; echo y > dir; echo z > l; echo q > 'a"b\c'"""
    by_git, by_hand = (shutil.copytree(project, tmp_path / name, symlinks=True) for name in ("git", "hand"))
    assert os.spawnlp(os.P_WAIT, "sh", "sh", "-ec", f"cd {by_hand}; {script}") == 0
    changes = await changes_from(script, project)
    (tmp_path / "patch").write_bytes(changes.diff().encode())
    git(by_git, "apply", tmp_path / "patch")
    changes.apply()
    for folder in (by_git, project):
        assert contents(folder) == contents(by_hand)
        assert [os.access(folder / name, os.X_OK) for name in ("a.txt", "my 文.sh", "empty")] == [True, True, False]
    assert changes.apply().paths == ()
    assert contents(project) == contents(by_hand)


def test_edits_turn_any_lines_into_any_others():
    rng = random.Random(1)
    for _ in range(2000):
        old, new = ([b"%d" % rng.randrange(12) for _ in range(rng.randrange(25))] for _ in "ab")
        result = list(old)
        for edit in reversed(list(edits(old, new))):
            result[edit.start : edit.end] = edit.lines
        assert result == new


async def test_the_ignore_rules_of_the_start_decide_and_outputs_overrule_them(project):
    script = """echo sneaky > .gitignore; touch sneaky x.log .env
    mkdir dist __pycache__; touch dist/a.whl dist/b __pycache__/c"""
    changes = await changes_from(script, project, outputs=["dist/*.whl"])
    assert kinds(changes) == {".gitignore": "modified", "dist/a.whl": "added", "sneaky": "added"}
    assert set(changes.skipped) == {".env", "dist/", "x.log"}


async def test_the_users_own_edits_are_merged(project):
    changes = await changes_from("sed -i 's/line 3$/agent/' a.txt", project)
    fill(project, {"a.txt": LINES.replace("line 15", "user")})
    assert changes.apply().merged == ("a.txt",)
    assert (project / "a.txt").read_text() == LINES.replace("line 15", "user").replace("line 3", "agent")


@pytest.mark.parametrize(
    ("script", "mine", "problem"),
    [
        ("sed -i 's/line 3$/agent/' a.txt", {"a.txt": LINES.replace("line 3", "user")}, "both changed it near line 4"),
        ("rm a.txt", {"a.txt": "user\n"}, "the agent deleted it, and you changed it"),
        ("echo agent > new", {"new": "user\n"}, "the agent added it, and you have your own"),
        ("mkdir d; touch d/f", {"d": Path("..")}, "d is a link"),
        ("ln -s ../secret link", {}, "a link that leaves the folder"),
        ("ln -s /etc/passwd link", {}, "a link that leaves the folder"),
        ("ln -s . here; ln -s here/.. link", {}, "a link that leaves the folder"),
        ("ln -s .git/config link", {}, "leads into .git"),
        ("ln -s .env link", {}, "hidden path"),
        ("echo x > .ENV", {}, "hidden path"),
    ],
)
async def test_a_refusal_names_its_cause_and_changes_nothing(project, script, mine, problem):
    changes = await changes_from(f"echo new > b.txt; {script}", project)
    before = contents(fill(project, mine).parent)
    with pytest.raises(ApplyError, match=problem):
        changes.apply()
    assert contents(project.parent) == before


async def test_a_failure_while_writing_puts_everything_back(project, monkeypatch):
    changes = await changes_from("echo new > a.txt; rm b.txt; mkdir d; touch d/c d/z", project)
    before, rename = contents(project), Path.rename

    def until_the_disk_fills(path, target):
        if target.name == "z":
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", until_the_disk_fills)
    with pytest.raises(ApplyError, match="d/z: No space left"):
        changes.apply()
    assert (contents(project), (project / "d").exists()) == (before, False)


async def test_a_file_that_the_user_saves_during_an_apply_is_kept(project, monkeypatch):
    changes = await changes_from("echo agent > a.txt; echo agent > b.txt", project)
    monkeypatch.setattr(os, "fsync", lambda _: (project / "a.txt").write_text("saved just now\n"))
    with pytest.raises(ApplyError, match=r"a\.txt: it changed just now"):
        changes.apply()
    assert [(project / name).read_text() for name in ("a.txt", "b.txt")] == ["saved just now\n", "b\n"]


async def test_an_edit_that_keeps_the_size_and_the_time_is_seen():
    async with LocalSandbox(runner=RUNNER).open(Manifest(entries={"a": File(content="old")})) as session:
        await session.exec("sleep 0.05")  # a file that is fresh is read whatever its stamp
        assert kinds(await session.changes()) == {}
        await session.exec("touch -r a /tmp/then; printf new > a; touch -r /tmp/then a; sleep 0.05")
        assert kinds(await session.changes()) == {"a": "modified"}


async def test_nothing_in_git_comes_out_at_any_depth_or_case(project):
    script = "for d in .git sub/.git .GIT sub/.Git; do mkdir -p $d/hooks; echo x > $d/hooks/pre-commit; done; touch ok"
    assert kinds(await changes_from(script, project)) == {"ok": "added"}


async def test_chosen_paths_come_out_alone(project):
    changes = await changes_from("echo new > a.txt; echo new > b.txt; mkdir d; touch d/1 d/2", project)
    assert changes.apply(["b.txt", "d/"]).paths == ("b.txt", "d/1", "d/2")
    assert (project / "a.txt").read_text() == LINES
    with pytest.raises(ConfigError, match=r"did you mean 'a\.txt'"):
        changes.apply(["a.tx"])
    assert changes.apply(Path("a.txt")).paths == ("a.txt",)


async def test_files_that_the_host_runs_by_itself_are_pointed_out(project):
    git(project, "config", "core.hooksPath", "tools/hooks")
    risky = (".envrc", ".github/workflows/ci.yml", ".husky/pre-push", "tools/hooks/pre-commit")
    script = "".join(f"mkdir -p $(dirname {path}); touch {path};" for path in (*risky, "tools/other"))
    assert (await changes_from(script, project)).risky == risky


async def test_files_from_no_folder_go_where_they_are_told(tmp_path):
    async with LocalSandbox(runner=RUNNER).open(Manifest(entries={"note": File(content="a\n")})) as session:
        await session.exec("echo b >> note; echo c > new")
        changes = await session.changes()
    with pytest.raises(ApplyError, match="--to"):
        changes.apply()
    changes.apply(to=tmp_path / "out")
    assert contents(tmp_path / "out") == {"new": "c\n", "note": "a\nb\n"}
