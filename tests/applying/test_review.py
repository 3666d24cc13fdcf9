"""Looking at changes, and choosing among them, on the command line."""

import json
import os
import re
import shutil
import subprocess

from support.agents import run_on
from support.disk import image_of
from support.folders import contents, fill, git
from support.processes import at_terminal

from augments.runner.storage.log import RunLog

EDIT = "sed -i 's/line 3$/first/; s/line 14$/second/; s/line 25$/third/' a.txt"


def test_a_dry_run_prints_the_patch_that_the_apply_then_writes(project, tmp_path, state, cli):
    run = run_on(project, f"{EDIT}; rm b.txt; printf '\\0' > bin; echo 1 > has; echo 2 > applied")
    run.changes.apply(["applied"])
    fill(project, {"a.txt": (project / "a.txt").read_text().replace("line 8", "mine"), "has": "1\n"})
    copy, before = shutil.copytree(project, tmp_path / "copy"), image_of(project, state / "runs")
    dry = cli("apply", "--dry-run")
    assert dry.stderr.endswith("deleted b.txt\nadded bin\nwould apply 3 files, merging a.txt with your edits\n")
    assert (cli("apply", "--dry-run", "--to", tmp_path / "new/out").returncode, (tmp_path / "new").exists()) == (
        1,
        False,
    )
    assert image_of(project, state / "runs") == before
    git(copy, "apply", stdin=dry.stdout)
    assert cli("apply").stdout == "modified a.txt\ndeleted b.txt\nadded bin\n"
    assert contents(project) == contents(copy)


def test_the_stat_is_that_of_git(project, cli):
    run_on(project, f"{EDIT}; rm b.txt; seq 5 > new; printf '\\0' > bin")
    by_git = git(project, "apply", "--stat", stdin=cli("diff").stdout)
    assert cli("diff", "--stat").stdout.split() == by_git.split()
    assert cli("diff", "--stat", "last", "new").stdout.startswith(" new | 5 +++++\n 1 file changed")


def test_hunks_are_chosen_at_a_terminal_and_the_rest_can_follow(project, cli):
    original = contents(project)
    run_on(project, f"{EDIT}; chmod +x a.txt; rm b.txt; echo c > c; echo d > d; echo e > e")
    assert "it needs a terminal" in cli("apply", "-p").stderr
    code, shown = at_terminal("apply", "-p", typed="y\n")
    assert (code, contents(project)) == (130, original)
    code, shown = at_terminal("apply", "-p", typed="n\nwhat\ny\nd\nn\ny\nq\n")
    assert (code, "(2/4) Apply this? [y/n/a/d/q]" in shown, "a: apply it and the rest" in shown) == (0, True, True)
    assert contents(project) == original | {"a.txt": original["a.txt"].replace("line 14", "second"), "c": "c\n"}
    assert not os.access(project / "a.txt", os.X_OK)
    assert re.search(r" partly +\S+ kB  test: the task", cli("runs").stdout)
    fill(project, {"a.txt": original["a.txt"].replace("line 14", "tweaked")})
    assert cli("apply").stdout == "modified a.txt\ndeleted b.txt\nadded d\nadded e\n"
    assert re.findall("first|second|tweaked|third", contents(project)["a.txt"]) == ["first", "tweaked", "third"]


def test_merge_writes_markers_keeps_what_cannot_have_them_and_can_be_undone(project, cli):
    fill(project, {"crlf": "a\r\nb\r\nc", "bin": b"\0", "mine-gone": "1\n"})
    script = r"printf 'a\r\nb\r\nagent' > crlf; printf '\0a' > bin; rm b.txt; echo 2 | tee mine-gone both clean"
    run = run_on(project, script)
    (project / "mine-gone").unlink()
    mine = contents(fill(project, {"crlf": "a\r\nb\r\nmine", "bin": b"\0m", "b.txt": "mine\n", "both": "mine\n"}))
    assert f"augments apply {run.run_id} --merge" in cli("apply").stderr
    merged = cli("apply", "--merge")
    assert (merged.returncode, "bin stays as you have it: conflict" in merged.stderr) == (1, True)
    assert contents(project) == mine | {
        "b.txt": "<<<<<<< yours\nmine\n=======\n>>>>>>> agent (deleted)\n",
        "both": "<<<<<<< yours\nmine\n=======\n2\n>>>>>>> agent\n",
        "clean": "2\n",
        "crlf": "a\r\nb\r\n<<<<<<< yours\r\nmine\r\n=======\r\nagent\r\n>>>>>>> agent\r\n",
        "mine-gone": "<<<<<<< yours (deleted)\n=======\n2\n>>>>>>> agent\n",
    }
    assert (cli("undo").returncode, contents(project)) == (0, mine)
    cli("undo")
    fill(project, {"both": "resolved\n", "bin": b"\0"})
    assert cli("apply").stdout == "modified bin\n"


def test_merge_passes_no_safety_check(project, cli):
    run_on(project, "ln -s /etc/passwd link; echo new > b.txt")
    assert ("leaves the folder" in cli("apply", "--merge").stderr, git(project, "status", "-s")) == (True, "")


def test_a_newer_exec_is_named_and_a_terminal_is_asked(project, cli):
    run = run_on(project, "echo 1 > by-agent")
    assert cli("exec", "--workspace", ".", "--", "true").stderr == ""
    ran = cli("exec", "--workspace", ".", "--", "sh", "-c", "echo 2 > by-exec; exit 3")
    newer = RunLog.find("last").run_id
    assert (ran.returncode, ran.stderr.endswith(f"augments apply {newer}\n")) == (3, True)
    assert re.search(rf"{newer} .* no .* exec: sh -c 'echo 2 > by-exec; exit 3'\n", cli("runs").stdout)
    piped = cli("apply", "--dry-run")
    assert re.search(
        rf"1\. {run.run_id}  test: the task \(1 file\)\n  2\. {newer}  exec: sh .*\nTaking {run.run_id}", piped.stderr
    )
    assert (at_terminal("apply", typed="2\n")[0], git(project, "status", "-s")) == (0, "?? by-exec\n")
    assert "newer run" not in cli("apply", run.run_id).stderr


def test_gc_names_unapplied_runs_asks_at_a_terminal_and_else_removes_them(project, state, cli):
    applied, unapplied, idle = (run_on(project, script) for script in ("echo 1 > a", "echo 2 > b", "true"))
    applied.changes.apply()
    for file in state.glob("objects-v1/*/*"):
        os.utime(file, (0, 0))
    rows = json.loads(cli("runs", "--json").stdout)["runs"]
    assert [row["applied"] for row in rows] == [None, "no", "yes"]
    gc, before = ["gc", "--older-than", 0, "--sandbox", "local"], image_of(state / "objects-v1")
    dry = cli(*gc, "--dry-run")
    assert dry.stderr.startswith(f"warning: 1 run with unapplied changes would be removed:\n  {unapplied.run_id}  test")
    assert (dry.stdout.count("would remove run"), image_of(state / "objects-v1"), len(RunLog.all())) == (3, before, 3)
    code, shown = at_terminal(*gc, typed="\n")
    assert (code, f"removed run {idle.run_id}" in shown, RunLog.all()) == (0, True, [RunLog.find(unapplied.run_id)])
    assert unapplied.changes.diff().endswith("+2\n")
    done = cli(*gc)
    assert (unapplied.run_id in done.stderr, done.stdout) == (True, f"removed run {unapplied.run_id}\n")


def test_the_disk_that_runs_reports_is_what_du_finds(project, state, cli):
    run_on(project, "for n in $(seq 200); do echo $n > file-$n; done")
    run_on(project, "true")
    listed = json.loads(cli("runs", "--json").stdout)
    folders = [*state.glob("runs/2*"), *state.glob("objects-v1/*")]
    du = subprocess.run(["du", "-scB1", *folders], capture_output=True, text=True).stdout.split()[-2]
    idle, busy = listed["runs"]
    assert listed["bytes"] == int(du)
    assert busy["own_bytes"] - idle["own_bytes"] == busy["bytes"] - idle["bytes"]
    assert idle["own_bytes"] < idle["bytes"] < 200 * 4096 < busy["own_bytes"]
