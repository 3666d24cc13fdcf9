"""What is stored: freeing it, running out of room for it, and opening what earlier releases wrote."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from support.agents import agent, run_on, say, shell
from support.folders import contents, fill
from support.processes import AUGMENTS

from augments import EncryptedFileCredentialStore, File, LocalSandbox, Manifest, Runner
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs import cleanup
from augments.runner.stored_runs.contents import Contents

FORMAT_1 = Path(__file__).parent / "format-1"


def age(*paths):
    for path in paths:
        os.utime(path, (time.time() - 3 * 86400,) * 2)


def test_a_checkpoint_costs_only_what_changed(tmp_path):
    log = RunLog.find(run_on(fill(tmp_path, {f"file-{n}": str(n) for n in range(300)}), "echo x > file-7").run_id)
    first, second = (log.folder / "checkpoints.jsonl").read_bytes().splitlines()
    assert (len(first) < 3000, len(second) < 400, len(Contents().sizes)) == (True, True, 302)  # one is the tree


async def test_gc_frees_old_runs_and_spares_what_any_other_run_or_session_needs(state):
    files = {"shared": "shared", "live": "live"}
    old = await Runner.run(agent(shell("echo old > a"), say(), files=files), "go")
    new = await Runner.run(agent(say(), shell("cat shared"), say(expect="shared"), files={"shared": "shared"}), "go")
    async with Runner.bind(agent()) as running:
        age(*state.glob("objects-v1/*/*"), *(RunLog.find(run.run_id).file for run in (old, running)))
        async with LocalSandbox().open(Manifest(entries={"live": File(content="live")})) as session:
            snapshot = await session.snapshot()
            assert cleanup.collect(older_than=86400).runs == [old.run_id]
            await session.write("live", b"")
            await session.restore(snapshot)
    assert sorted(text[:10] for text in contents(state / "objects-v1").values()) == ["live", "shared", '{"shared":']
    assert (await Runner.resume(new.run_id, "more")).status == "completed"


SMALL_DISK = """
mount -t tmpfs -o size=2m none "$AUGMENTS_HOME/runs"; cd "$AUGMENTS_HOME"; head -c 2040000 /dev/zero > runs/ballast
"$@" run agent.yaml go; echo "exit $?"; rm runs/ballast; "$@" resume last
"""


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_the_run_goes_on_once_there_is_room(state):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk takes a user namespace")
    (state / "runs").mkdir()
    agent(*(shell(f"seq 2000; echo {n} >> a") for n in range(9)), say("the end")).to_file(state / "agent.yaml")
    done = subprocess.run(["unshare", "-rm", "sh", "-c", SMALL_DISK, "sh", *AUGMENTS], capture_output=True, text=True)
    assert ("No space left on device" in done.stderr, "Traceback" in done.stderr) == (True, False)
    assert (done.returncode, done.stdout.startswith("exit 1\nthe end\n"), done.stdout.endswith("+8\n")) == (
        0,
        True,
        True,
    )


async def test_a_run_of_format_1_is_read_resumed_and_forked(state, tmp_path):
    """These files were written by the first release, and are never to be written again."""
    shutil.copytree(FORMAT_1, state, dirs_exist_ok=True)
    [row] = map(cleanup.describe, RunLog.all())
    assert (row["status"], row["turns"], row["task"]) == ("paused", 2, "Count.")
    assert " 1\n+2\ndiff" in RunLog.find(await Runner.fork(row["run_id"], turn=1)).changes().diff()
    result = await Runner.resume(row["run_id"], approve=True)
    result.changes.apply(to=tmp_path)
    assert (result.final_output, contents(tmp_path)) == ("Counted.", {"count": "1\n2\n3\n", "link": Path("count")})


def test_a_receipt_of_format_1_is_the_merge_base_but_cannot_be_undone(state, tmp_path, monkeypatch, cli):
    """The first release ran this in a folder with `a`, `gone` and `kept`, and applied its first two turns."""
    shutil.copytree(FORMAT_1.with_name("format-1-applied"), state, dirs_exist_ok=True)
    for file in state.glob("runs/*/*"):  # of the same length, since the log counts the checkpoints' bytes
        file.write_bytes(file.read_bytes().replace(b"/tmp/project-1", b"/proc/self/cwd"))
    monkeypatch.chdir(fill(tmp_path, {"a": "agent\n2\n3\n4\n5\n", "added": "new\n", "kept": "kept\n"}))
    assert json.loads(cli("runs", "--json").stdout)["runs"][0]["applied"] == "partly"
    assert "an earlier version of augments applied it" in cli("undo", "last").stderr
    assert cli("doctor", "--store").returncode == 0
    fork = cli("rewind", "last", "--turn", 0).stdout.strip()
    assert cli("apply", fork, "--dry-run").stderr.endswith("would apply 3 files\n")
    (fill(tmp_path, {"a": "tweaked\n2\n3\n4\n5\n"}) / "added").unlink()
    assert cli("apply", RunLog.find(fork).start["parent"]).stdout == "modified a\nadded later\n"
    assert contents(tmp_path) == {"a": "tweaked\n2\n3\n4\nlater\n", "kept": "kept\n", "later": "later\n"}


def test_a_credential_file_of_format_1_opens():
    store = EncryptedFileCredentialStore(FORMAT_1 / "credentials/secrets.json", passphrase="a fixture")
    assert (store.names(), store.get("EXAMPLE").reveal()) == (["EXAMPLE"], "nothing real")


async def test_a_chat_with_checkpoints_and_a_receipt_of_format_2_opens_whole(state, cli, tmp_path):
    """Its project is in a pack, and its source folder is gone."""
    shutil.copytree(FORMAT_1.with_name("format-2"), state, dirs_exist_ok=True)
    run = await Runner.load("last")
    assert (
        run.status,
        run.pending[0].diff[-6:],
        [record.name for record in RunLog.find("last").receipt().files.values()],
    ) == ("paused", "+three", ["src/a.txt"])
    (await Runner.resume(run.run_id, approve=True)).changes.apply(["c.txt"], to=tmp_path)
    assert ((await Runner.load("last")).final_output, contents(tmp_path)) == ("second", {"c.txt": "three\n"})
    assert cli("doctor", "--store").returncode == 0
