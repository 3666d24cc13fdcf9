"""Modes, owners and attributes, and file systems that take several names for one."""

import os
import random
import shutil
import stat
import subprocess
import unicodedata
from contextlib import ExitStack

import pytest
from support.agents import agent, call, run_on, say
from support.disk import crash_images, restore
from support.folders import contents, fill

from augments import ApplyError, Runner
from augments.sandbox.workspace.applying.journal import recover_all

NFC, NFD = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_private_file_stays_private_however_it_is_renamed(project):
    fill(project, {name: f"{name}\n" for name in ("moved", "edited", "copied", "patched", "later", "keys/one")})
    for name in ("moved", "edited", "copied", "patched"):
        (project / name).chmod(0o600)
    (project / "keys").chmod(0o700)
    script = "mv moved 1; mv edited 2; echo more >> 2; cat copied > 3; rm copied; mv later 4; mv keys locks; touch 6"
    patch = "*** Begin Patch\n*** Update File: patched\n*** Move to: 5\n@@\n-patched\n+new\n*** End Patch"
    turns = [call("run_command", command=script), call("apply_patch", patch=patch), say()]
    run = Runner.run_sync(agent(*turns, workspace={"entries": {".": {"type": "local_dir", "path": project}}}), "go")
    (project / "later").chmod(0o600)
    run.changes.apply()
    (project / "usual").touch()
    assert [mode(project / name) for name in (*"12345", "locks")] == [0o600] * 5 + [0o700]
    assert mode(project / "6") == mode(project / "usual")


@as_root
def test_owner_group_and_attributes_survive_an_edit_a_rename_and_an_undo(project):
    fill(project, {"c": "c\n", "d": "d\n"})
    subprocess.run(["setfacl", "-dm", "u:4321:rwx", project], check=True)
    for name in ("a.txt", "b.txt", "c"):
        os.chown(project / name, 1234, 2345)
        os.setxattr(project / name, "user.note", b"\0\xff")
        subprocess.run(["setfacl", "-m", "u:3456:r", project / name], check=True)

    def facts(name):
        found, path = (project / name).stat(), project / name
        return found.st_uid, found.st_gid, found.st_mode, {key: os.getxattr(path, key) for key in os.listxattr(path)}

    marked, plain = facts("a.txt"), facts("d")
    changes = run_on(project, "echo more | tee -a a.txt d; mv b.txt renamed; rm c").changes
    assert (changes.apply().warnings, facts("a.txt"), facts("renamed"), facts("d")) == ((), marked, marked, plain)
    changes.undo()
    assert list(map(facts, ("a.txt", "b.txt", "c", "d"))) == [marked, marked, marked, plain]


def test_an_owner_that_cannot_be_kept_is_said_and_the_new_group_gains_nothing(project, monkeypatch):
    (project / "b.txt").chmod(0o660)
    changes, real = run_on(project, "echo more >> b.txt").changes, os.lstat

    def of_another(path):
        found = real(path)
        return found if not str(path).endswith("b.txt") else Other(found)

    class Other:
        def __init__(self, found):
            vars(self).update({name: getattr(found, name) for name in dir(found) if name.startswith("st_")})
            self.st_uid = self.st_gid = 1234

    def refused(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "lstat", of_another)
    monkeypatch.setattr(os, "lchown", refused)
    assert (changes.apply().warnings, mode(project / "b.txt")) == (("b.txt could not keep its group, owner",), 0o600)


def exfat(folder, stack, _):
    """The real thing, through FUSE. It ignores case, and has no links, modes or owners."""
    if os.geteuid() != 0 or not shutil.which("mount.exfat-fuse"):
        pytest.skip("it takes root, exfat-fuse and exfatprogs")
    image = folder.with_suffix(".img")
    subprocess.run(["sh", "-c", 'truncate -s 8M "$0" && mkfs.exfat "$0"', image], check=True, capture_output=True)
    device = subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip()
    stack.callback(subprocess.run, ["losetup", "--detach", device], check=True)
    subprocess.run(["mount.exfat-fuse", device, folder], check=True, capture_output=True)
    stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)


def stand_in(folder, _, monkeypatch):
    """As ext4 with casefold: case and Unicode form are ignored, and a rename onto the same file does nothing."""
    listdir, rename = os.listdir, os.rename

    def key(name):
        return unicodedata.normalize("NFD", name).casefold()

    def resolved(path):
        if not (isinstance(path, str | os.PathLike) and str(path).startswith(f"{folder}/")):
            return path
        found = str(folder)
        for name in str(path).removeprefix(f"{folder}/").split("/"):
            names = listdir(found) if os.access(f"{found}/.", os.F_OK) else []
            found += "/" + next((other for other in names if key(other) == key(name)), name)
        return found

    for name in ("open", "stat", "lstat", "listdir", "scandir", "unlink", "mkdir", "rmdir", "chmod", "readlink"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path=".", *rest, real=real, **named: real(resolved(path), *rest, **named))
    monkeypatch.setattr(os, "rename", lambda old, new, **named: rename(resolved(old), resolved(new), **named))


@pytest.fixture(params=[exfat, stand_in])
def folding(request, tmp_path, monkeypatch):
    """Makes the changes of a script, and a folder that ignores case and has the files that they start from."""
    (folder := tmp_path / "folding").mkdir()

    def make(files, script):
        changes = run_on(fill(tmp_path / "source", files), script).changes
        request.param(folder, stack, monkeypatch)
        return changes, fill(folder, files)

    with ExitStack() as stack:
        yield make


def test_a_rename_of_case_alone_leaves_one_file_with_the_new_name_and_can_be_undone(folding):
    files = {"Foo.py": "foo\n", "Bar.py": "1\n2\n3\n4\n", "Src/a": "a\n", "Src/Deep/b": "b\n"}
    changes, folder = folding(files, "mv Foo.py foo.py; mv Bar.py bar.py; echo 5 >> bar.py; mv Src src; touch src/c")
    mine = contents(fill(folder, {"Bar.py": "mine\n2\n3\n4\n", "Src/untracked": "u\n"}))
    with pytest.raises(
        ApplyError, match=r"foo\.py: conflict: this file system treats it as the same file as your Foo\.py"
    ):
        changes.apply(["foo.py"], to=folder)
    assert set(changes.apply(to=folder).paths) == {change.path for change in changes}
    renamed = {"foo.py": "foo\n", "bar.py": "mine\n2\n3\n4\n5\n", "src/a": "a\n", "src/Deep/b": "b\n", "src/c": ""}
    assert contents(folder) == (renamed := renamed | {"src/untracked": "u\n"})
    assert [changes.apply(to=folder).paths, changes.apply(to=folder, again=True).paths] == [(), ()]
    assert ("Foo.py" in changes.undo().paths, contents(folder)) == (True, mine)
    changes.undo()
    assert contents(folder) == renamed


def test_two_files_that_would_be_one_are_refused(folding):
    changes, folder = folding({"Old": "old\n"}, "echo 1 > new; echo 2 > NEW; echo 3 > old")
    with pytest.raises(ApplyError) as refused:
        changes.apply(to=folder)
    assert refused.value.problems == {
        "new": "this file system treats it as the same file as NEW",
        "old": "conflict: this file system treats it as the same file as your Old",
    }
    assert contents(folder) == {"Old": "old\n"}


@pytest.mark.parametrize("folding", [stand_in], indirect=True)
def test_so_it_is_with_two_forms_of_unicode(folding):
    changes, folder = folding({NFD: "x\n"}, f"mv {NFD} {NFC}; mkdir d; echo 1 > d/{NFC}; echo 2 > d/{NFD}")
    with pytest.raises(ApplyError, match="this file system treats it as the same file as d/caf"):
        changes.apply(to=folder)
    assert os.listdir(folder) == [NFD]
    changes.apply([NFC, NFD], to=folder)
    assert contents(folder) == {NFC: "x\n"}


@pytest.mark.parametrize("folding", [stand_in], indirect=True)
def test_a_crash_at_any_step_of_such_a_rename_loses_nothing(folding, state):
    files = {"Foo.py": "foo\n", "Src/a": "a\n"}
    changes, folder = folding(files, "mv Foo.py foo.py; echo more >> foo.py; mv Src src")
    shutil.rmtree(state / "sandboxes")
    outcomes = []
    for _, image in crash_images([folder, state], lambda: changes.apply(to=folder), random.Random(5)):
        restore(image)
        recover_all()
        outcomes += [contents(folder)] * (contents(folder) not in outcomes)
    assert outcomes == [files, {"foo.py": "foo\nmore\n", "src/a": "a\n"}]
