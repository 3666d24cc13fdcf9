"""`apply --branch` for an agent that has no git capability."""

import json

import pytest
from support.agents import run_on
from support.folders import commit, contents, fill, git, repository

COMMIT = "git add -A; git commit -qm"


def untouched(project):
    return contents(project), (project / ".git/index").read_bytes(), git(project, "rev-parse", "HEAD")


def test_commits_made_through_the_shell_come_home_and_nothing_of_the_sandboxs_git_runs(project, tmp_path, cli):
    trap = f"git config core.fsmonitor 'touch {tmp_path}/ran'; git config alias.x '!touch {tmp_path}/ran'"
    nested = "git init -q scratch; git -C scratch -c user.name=a -c user.email=a@b commit -q --allow-empty -m no"
    run_on(
        project, f"echo 1 > one; {COMMIT} one; git gc -q; git switch -qc x; touch two; {COMMIT} two; {trap}; {nested}"
    )
    before, done = untouched(project), cli("apply", "--branch", "work")
    assert git(project, "log", "--format=%s", "work") == "two\none\nfirst\n", done.stderr
    assert (untouched(project), git(project, "fsck", "--strict"), (tmp_path / "ran").exists()) == (before, "", False)
    assert json.loads(cli("runs", "--json").stdout)["runs"][0]["applied"] == "yes"


def test_so_do_those_of_an_exec_and_until_then_they_count_as_unapplied(project, cli):
    cli("exec", "--workspace", ".", "--", "sh", "-c", f"git switch -qc x; touch 1; {COMMIT} one; git switch -q main")
    assert "with unapplied changes" in cli("gc", "--older-than", 0, "--dry-run").stderr
    assert cli("apply", "last", "--branch", "work").stdout.endswith(" one\n")
    assert "with unapplied changes" not in cli("gc", "--older-than", 0, "--dry-run").stderr


def test_commits_that_touch_a_hidden_file_are_refused(project, cli):
    run_on(project, f"echo x > .env; {COMMIT} secret")
    assert "'.env', which is hidden" in cli("apply", "--branch", "work").stderr
    assert git(project, "branch") == "* main\n"


def test_without_commits_it_makes_one_that_has_the_agents_edits_and_not_the_users(project, cli):
    attributes = "*.bat text eol=crlf\n*.key filter=crypt\n"
    commit(project, {".gitattributes": attributes, "run.bat": "a\r\n", "to-dir": "", "c": "c\n"})
    git(project, "config", "user.name", "The User")
    lines, start = (project / "a.txt").read_text(), git(project, "rev-parse", "HEAD")
    fill(project, {"a.txt": lines.replace("line 20", "mine"), "c": "mine\n", "untracked": "u\n"})
    script = r"""sed -i 's/line 3$/agent/' a.txt; rm b.txt to-dir; printf 'b\r\n' >> run.bat; echo agent >> c
    mkdir to-dir dist; echo '#!' > to-dir/x; chmod +x to-dir/x; ln -s c l; echo k > a.key; touch dist/o 'é "q'"""
    run = run_on(project, script, outputs=["dist/o"])
    commit(project, {"later": ""})
    before, done = untouched(project), cli("apply", "--branch", "work")
    assert git(project, "log", "-1", "--format=%P%n%an%n%B", "work") == (
        f"{start}The User\nthe task\n\nAugments-Run: {run.run_id}\n\n"
    ), done.stderr
    changed = git(project, "diff", "--name-status", "--no-renames", "-z", "work~", "work").split("\0")[:-1]
    assert dict(zip(changed[1::2], changed[::2], strict=True)) == {
        **dict.fromkeys(["a.txt", "c", "run.bat"], "M"),
        **dict.fromkeys(["b.txt", "to-dir"], "D"),
        **dict.fromkeys(["l", "to-dir/x", 'é "q'], "A"),
    }
    assert git(project, "show", "work:a.txt") == lines.replace("line 3", "agent")
    sizes = git(project, "ls-tree", "--format=%(objectmode) %(objectsize)", "work", "l", "run.bat", "to-dir/x")
    assert sizes == "120000 1\n100644 4\n100755 3\n"
    for warning in ("lacks a.key: git stores it through the crypt filter", "lacks dist/o", "not committed in c, since"):
        assert warning in done.stderr
    assert (untouched(project), git(project, "fsck", "--strict")) == (before, "")
    assert cli("apply", "--branch", "work").stdout == done.stdout


@pytest.mark.parametrize("kind", ["subfolder", "no commit yet", "shallow", "worktree", "sha256"])
def test_the_one_commit_fits_any_checkout(tmp_path, cli, kind):
    home = tmp_path / "home"
    origin = commit(repository(tmp_path / "origin", {"sub/a": "0\n"}), {"sub/b": "b\n"})
    if kind == "worktree":
        git(origin, "worktree", "add", "-q", home)
    elif kind in ("shallow", "subfolder"):
        git(tmp_path, "clone", "-q", "--depth=1", f"file://{origin}", home)
    else:
        git(fill(home, {"sub/a": "0\n"}), "init", "-q", *["--object-format=sha256"] * (kind == "sha256"))
        if kind == "sha256":
            commit(home, {})
    run_on(*((home / "sub", "echo 1 > a") if kind == "subfolder" else (home, "echo 1 > sub/a")))
    done = cli("apply", "last", "--branch", "work")
    assert done.returncode == 0, done.stderr
    assert (git(home, "show", "--format=", "--name-only", "work"), git(home, "show", "work:sub/a")) == (
        "sub/a\n",
        "1\n",
    )


def test_what_cannot_be_a_branch_is_named(project, tmp_path, cli):
    run_on(project, "true")
    assert "made no commits and changed no files" in cli("apply", "--branch", "work").stderr
    run_on(fill(tmp_path / "plain", {}), "touch a")
    assert "go to no git checkout; name one with --to" in cli("apply", "--branch", "work").stderr
    assert "does not go with --dry-run" in cli("apply", "--branch", "work", "--dry-run").stderr
    assert cli("apply", "--branch", "work", "--to", project).returncode == 0


def test_the_commit_of_an_exec_reverts_nothing_that_was_committed_since(project, cli):
    cli("exec", "--workspace", ".", "--", "sh", "-c", "sed -i 's/line 3$/agent/' a.txt; rm b.txt; touch new")
    commit(project, {"a.txt": "mine\n", "b.txt": "mine\n"})
    assert "lacks a.txt, b.txt: you have changed the same lines" in cli("apply", "last", "--branch", "work").stderr
    assert git(project, "diff", "--name-status", "main", "work") == "A\tnew\n"
    assert "git branch -D work" in cli("undo", "last").stderr
