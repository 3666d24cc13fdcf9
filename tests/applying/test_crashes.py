"""An apply or an undo meets a crash, a power cut or an error at each of its file operations in turn."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from support.agents import logged, run_on
from support.disk import CHANGING, READING, Disk, Failing, crash_images, image_of, restore
from support.folders import contents, fill
from support.processes import AUGMENTS

from augments import ApplyError, AugmentsError, Runner, WorkspaceError
from augments.runner.storage.log import RunLog
from augments.sandbox.workspace.applying.journal import recover_all
from augments.sandbox.workspace.changes import how_applied

LINES = "".join(f"line {number}\n" for number in range(12))
FILES = {"edit": LINES, "merge": LINES, "old/gone": "gone\n", "to-dir": "file\n", "to-file/x": "x\n", "l": Path("edit")}
SCRIPT = """sed -i 's/line 1$/agent/' edit merge; rm -r old to-dir to-file; mkdir -p new/deep to-dir
echo added > new/deep/added; echo y > to-dir/y; echo z > to-file; ln -sf merge l"""


class Scene:
    """A run that has every kind of change, and a user who has an edit of their own that nothing else holds."""

    def __init__(self, project, state, files=FILES, script=SCRIPT):
        self.project, self.state = fill(project, files), state
        self.log = RunLog.find(run_on(project, script).run_id)
        fill(project, {"merge": LINES.replace("line 9", "mine")})
        shutil.rmtree(state / "sandboxes")
        self.start, self.before = image_of(project, state), self.files()
        self.apply()
        self.applied, self.after = image_of(project, state), self.files()
        restore(self.start)

    def apply(self):
        return self.log.changes().apply()

    def files(self):
        return image_of(self.project)[str(self.project)]

    def check(self, where):
        """It is all or nothing, the receipt says which, and there is no temporary file. Give whether it is all."""
        assert self.files() in (self.before, self.after), where
        assert how_applied(self.log.changes()) == ("yes" if self.files() == self.after else "no"), where
        assert [*self.state.glob("applying/*.*"), *self.state.glob("runs/*/*.tmp")] == [], where
        return self.files() == self.after

    def check_recovery(self, image, where):
        restore(image)
        assert {"edit", "merge"} <= contents(self.project).keys(), where
        half_done = self.files() not in (self.before, self.after)
        said = "".join(recover_all())
        is_applied = self.check(where)
        assert said or not half_done, where
        return is_applied, said


@pytest.fixture
def scene(tmp_path, state):
    return Scene(tmp_path / "project", state)


@pytest.fixture
def small(tmp_path, state):
    files = {"edit": LINES, "merge": LINES, "gone": "gone\n"}
    return Scene(tmp_path / "project", state, files, "sed -i 's/line 1$/agent/' edit merge; mkdir d; mv gone d/new")


@pytest.fixture(params=["small", pytest.param("scene", marks=pytest.mark.slow)])
def each(request):
    return request.getfixturevalue(request.param)


def test_a_crash_or_power_cut_at_any_operation_is_finished_or_rolled_back(each):
    outcomes = set()
    for where, image in crash_images([each.project, each.state], each.apply, random.Random(1)):
        is_applied, said = each.check_recovery(image, where)
        assert not said or said.endswith("finished" if is_applied else "rolled back"), where
        outcomes.add((is_applied, bool(said)))
        if is_applied:
            each.log.undo()
            assert each.files() == each.before, where
    assert len(outcomes) == 4


def test_what_an_apply_has_reported_outlasts_a_power_cut(small):
    with Disk([small.project, small.state], lambda *_: None) as disk:
        small.apply()
        image = disk.image(random.Random(1), kept=0)
    assert small.check_recovery(image, "") == (True, "")


@pytest.mark.slow
def test_so_is_one_during_an_undo(scene):
    restore(scene.applied)
    images = crash_images([scene.project, scene.state], scene.log.undo, random.Random(2))
    assert {scene.check_recovery(image, where)[0] for where, image in images} == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("rolls_back", [False, True])
def test_so_is_a_second_one_during_the_recovery(scene, rolls_back):
    chance = random.Random(3)
    images = crash_images([scene.project, scene.state], scene.apply, chance)
    midway = [image for where, image in images if "rename" in where and "/.augments-" in where]
    for first in chance.sample(midway, 4):
        restore(first)
        for draft in sorted(scene.project.rglob(".augments-*"))[:rolls_back]:
            draft.unlink()
        for where, image in crash_images([scene.project, scene.state], recover_all, chance):
            scene.check_recovery(image, where)


@pytest.mark.parametrize(
    ("error", "for_good"),
    [
        (errno.ENOSPC, False),
        pytest.param(errno.EIO, False, marks=pytest.mark.slow),
        pytest.param(errno.EIO, True, marks=pytest.mark.slow),
        pytest.param(KeyboardInterrupt(), False, marks=pytest.mark.slow),
        pytest.param(KeyboardInterrupt(), True, marks=pytest.mark.slow),
    ],
)
def test_an_error_at_any_operation_is_reported_truly(request, error, for_good):
    scene = request.getfixturevalue("small" if error == errno.ENOSPC else "scene")
    operations = CHANGING if error == errno.ENOSPC else (*CHANGING, *READING)
    for number in count():
        restore(scene.start)
        changes, raised, result = scene.log.changes(), None, None
        with Disk([scene.project, scene.state], failing := Failing(number, error, for_good), operations):
            try:
                result = changes.apply()
            except (AugmentsError, KeyboardInterrupt) as caught:
                raised = caught
        where = f"{failing.failed}: {raised!r}"
        if result or isinstance(raised, ApplyError):
            assert scene.files() == (scene.after if result else scene.before), where
        if for_good:
            recover_all()
        is_applied = scene.check(where)
        for note in getattr(raised, "__notes__", ()):
            assert note.endswith("finished" if is_applied else "rolled back"), where
            raised.__notes__.clear()
        if not failing.failed:
            break
    assert number > 40


def stopped_after(scene, renames):
    """Leave the folder as a kill would, once so many drafts are in place."""
    images = []
    with Disk([scene.project, scene.state], lambda *at: images.append((at, disk.image()))) as disk:
        scene.apply()
    restore([image for (name, path), image in images if name == "rename" and "/.augments-" in path][renames])


def test_an_edit_to_a_file_that_was_written_is_kept_and_the_rest_is_finished(small, cli):
    stopped_after(small, 2)
    fill(small.project, {"edit": "all mine\n"})
    assert cli("runs").stderr.endswith(f"in {small.project} was interrupted; it has now been finished\n")
    expected = {"d/new": "gone\n", "edit": "all mine\n", "merge": small.after["merge"][1].decode()}
    assert (contents(small.project), small.apply().paths) == (expected, ())


def test_an_edit_to_a_file_that_was_not_is_kept_and_the_rest_is_rolled_back(small, caplog):
    stopped_after(small, 2)
    edited = {name: (small.project / name).read_text() + "more\n" for name in ("edit", "merge")}
    fill(small.project, edited | {"d/new": "mine\n"})
    with pytest.raises(ApplyError, match="d/new: conflict"):
        small.apply()
    assert caplog.messages[0].endswith("rolled back, except for d/new, which you have changed since")
    expected = {"d/new": "mine\n", "edit": f"{LINES}more\n", "gone": "gone\n", "merge": edited["merge"]}
    assert contents(small.project) == expected


def test_a_file_whose_draft_was_cleaned_away_does_not_count_as_written(small):
    stopped_after(small, 2)
    for draft in small.project.glob(".augments-*"):
        draft.unlink()
    fill(small.project, {"merge": "mine\n" + (small.project / "merge").read_text()})
    fill(small.state / "applying", {".DS_Store": "", "stray.txt": ""})
    assert [outcome.rpartition(" been ")[2] for outcome in recover_all()] == ["rolled back"]
    assert "merge" in small.apply().merged


def test_a_file_that_a_rollback_leaves_is_named(small):
    def save_meanwhile(operation, path):
        if operation == "rename" and (small.project / "d/new").exists():
            fill(small.project, {"d/new": "mine\n", "merge": "mine\n"})

    with Disk([small.project], save_meanwhile), pytest.raises(WorkspaceError, match="rolled back, except for d/new"):
        small.apply()


def test_asking_again_for_an_undo_that_was_killed_finishes_it_and_no_more(project, cli):
    before, run = contents(project), run_on(project, "echo 1 | tee a.txt b.txt")
    kill = "import os, augments; os.rename = lambda a, b, r=os.rename: (r(a, b), 'a.txt' in str(b) and os._exit(9))"
    for again in (lambda: cli("undo"), Runner.undo):
        run.changes.apply()
        assert subprocess.run([sys.executable, "-c", f"{kill}; augments.Runner.undo()"]).returncode == 9
        again()
        assert contents(project) == before


def test_a_new_run_starts_from_a_folder_that_is_whole(small):
    stopped_after(small, 1)
    run = run_on(small.project, "test -f d/new; ! ls .augments-*")
    assert "it has now been finished" in logged(run, "notice")[0].text


def test_drafts_are_found_in_a_folder_that_was_moved(tmp_path, state):
    scene = Scene(tmp_path / "project", state, {"d/a": "a", "d/b": "b", "merge": LINES}, "echo 1 | tee d/a d/b")
    stopped_after(scene, 0)
    (scene.project / "d").rename(scene.project / "moved")
    assert "rolled back" in recover_all()[0]
    assert contents(scene.project).keys() == {"moved/a", "moved/b", "merge"}


def test_a_journal_waits_for_a_folder_that_is_away_and_gc_spares_what_it_needs(small, cli):
    stopped_after(small, 2)
    away = small.project.rename(small.project.with_name("away"))
    assert "that folder is not there now; put it back" in cli("runs").stderr
    for file in small.state.glob("objects-v1/*/*"):
        os.utime(file, (0, 0))
    assert cli("gc", "--older-than", 0, "--sandbox", "local").stdout == f"removed run {small.log.run_id}\n"
    away.rename(small.project)
    next(small.project.glob(".augments-*")).unlink()
    assert (recover_all()[0].endswith("rolled back"), small.files()) == (True, small.before)


def test_a_receipt_that_cannot_be_written_is_said_and_no_false_conflict_follows(small, caplog):
    def failing(operation):
        def before(name, path):
            if name == operation and "applied.json" in path:
                raise PermissionError(errno.EACCES, "Permission denied")

        return Disk([small.state], before)

    with failing("open"), pytest.raises(ApplyError, match="the receipt cannot be written: Permission denied"):
        small.apply()
    assert not small.check("")
    with failing("rename"):
        assert "the files are written, but not the receipt" in small.apply().warnings[0]
        fill(small.project, {"edit": "all mine\n"})
        with pytest.raises(AugmentsError, match="cannot be recovered: Permission denied"):
            small.apply()
    assert (small.apply().paths, caplog.messages[-1].endswith("finished")) == ((), True)


SIGNALLED = """
import os, sys
from augments.cli import main
rename, number, seen = os.rename, int(sys.argv.pop(1)), []
def signalling(old, new):
    seen.extend([old] * ("/.augments-" in str(old)))
    if len(seen) >= 2:
        os.kill(os.getpid(), number)
    rename(old, new)
os.rename = signalling
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_all_or_nothing_and_it_is_said_which(small, cli, number):
    done = subprocess.run(
        [sys.executable, "-c", SIGNALLED, str(number), "apply", "last"], capture_output=True, text=True
    )
    if number == signal.SIGKILL:
        assert "it has now been finished" in cli("apply", "last").stderr
    else:
        assert (done.returncode, done.stderr.endswith(f"apply of run {small.log.run_id} was rolled back\n")) == (
            130,
            True,
        )
    assert small.check("") == (number == signal.SIGKILL)


FULL_DISK = """
mount -t tmpfs -o size=1m none small; cp -a project/. small; head -c 700000 /dev/zero > small/ballast
"$@" apply last --to small; rm small/ballast; diff -r project small && "$@" apply last --to small
"""


def test_a_disk_that_really_fills_changes_nothing(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk takes a user namespace")
    run_on(fill(tmp_path / "project", {"a": "a", "z": "z"}), "echo new > a; head -c 500000 /dev/urandom > z")
    (tmp_path / "small").mkdir()
    command = ["unshare", "-rm", "sh", "-c", FULL_DISK, "sh", *AUGMENTS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ("z: No space left on device" in done.stderr, done.stdout) == (True, "modified a\nmodified z\n")
