"""A large project is kept between runs, and its sandboxes share that copy. None of that shows inside."""

import asyncio
import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support.agents import agent, follow_up, kinds, run_on, say, shell
from support.folders import commit, contents, fill, git, repository

from augments import File, LocalDir, LocalSandbox, Manifest, Runner, StateError
from augments.runner.stored_runs import cleanup
from augments.sandbox.backends.local import bases, dependencies, workspace_folder
from augments.sandbox.workspace import building
from augments.sandbox.workspace.store import Store

pytestmark = pytest.mark.usefixtures("as_large", "overlays")
LIST = "find . -path ./.git -prune -o ! -type d -printf '%p %y %m %T@ %l\\n' -o -printf '%p %m\\n' | sort"
LIST += "; find . -path ./.git -prune -o -type f -exec sha1sum {} + | sort"


@pytest.fixture
def project(tmp_path):
    files = {
        "src/deep/a": "a\n",
        "src/b": "b\n",
        "src/link": Path("b"),
        "c": "c\n",
        ".gitignore": "node_modules\n*.o\n",
    }
    return fill(repository(tmp_path / "project", files), {"node_modules/chai/index.js": "1\n", "src/b.o": "built\n"})


def opened(project, runner="auto", **settings):
    return LocalSandbox(runner=runner).open(Manifest(entries={".": LocalDir(path=project)}, **settings))


async def output(session, command):
    result = await session.exec(command)
    assert result.exit_code == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def reads(monkeypatch):
    """The host's files that are read."""
    names, store_file = [], building.store_file
    monkeypatch.setattr(building, "store_file", lambda *given: names.append(given[0]) or store_file(*given))
    return names


async def test_a_later_run_reads_only_what_changed_and_stores_only_the_way_to_it(project, reads):
    async with opened(project):
        before = {name for name, _ in Store().objects()}
    reads.clear()
    async with opened(project):
        assert (reads, {name for name, _ in Store().objects()}) == ([], before)
    fill(project, {"src/deep/a": "A\n"})
    async with opened(project) as session:
        assert (reads, await output(session, "cat src/deep/a")) == ([f"{project}/src/deep/a"], "A\n")
    [new] = [pack for pack in Store().packs() if pack.name not in before]
    assert (len(new), len(bases.all_bases())) == (4, 1)


def change_at_random(project, chance):
    paths = [path for path in sorted(project.rglob("*")) if ".git" not in path.parts and path.name != ".gitignore"]
    path, name = (
        chance.choice(paths),
        chance.choice(["x", "y", "z.o", ".env", "node_modules", "CMakeCache.txt", "Makefile"]),
    )
    folder = path if path.is_dir() and not path.is_symlink() else path.parent
    step = chance.choice(["write", "write", "same", "remove", "rename", "mode", "link", "ignore", "add", "touch"])
    if step == "write" and not os.path.lexists(folder / name):
        fill(folder, {name + chance.choice(["", "/inner"]): str(chance.random())})
    elif step == "same" and path.is_file():
        info = path.stat()
        path.write_bytes(chance.randbytes(info.st_size))
        os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
    elif step == "remove" and len(paths) > 12:
        shutil.rmtree(path) if path == folder else path.unlink()
    elif step == "rename" and not os.path.lexists(path.with_name(name)):
        path.rename(path.with_name(name))
    elif step == "mode" and not path.is_symlink():
        path.chmod(chance.choice([0o700, 0o755]))
    elif step == "link" and not os.path.lexists(folder / name):
        (folder / name).symlink_to("nowhere")
    elif step == "ignore":
        (folder / ".gitignore").write_text(chance.choice(["x\n", "y\n*.o\n", "x\ny\n", "", "!x\n"]))
    elif step == "add":
        git(project, *chance.choice([("add", "-A"), ("add", "-Af"), ("read-tree", "HEAD")]))
    elif step == "touch":
        os.utime(path, (chance.randrange(10**9),) * 2, follow_symlinks=False)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 3))])
@pytest.mark.slow
async def test_after_any_edits_on_the_host_a_base_equals_a_first_copy(project, seed, monkeypatch, tmp_path_factory):
    chance = random.Random(seed)
    for step in range(8 if seed == 1 else 30):
        async with opened(project) if step % 3 == 2 else asyncio.Lock():
            for _ in range(8):
                change_at_random(project, chance)
            async with opened(project) as session:
                kept = await output(session, LIST + "; git status --short")
                assert (session.site._overlay is not None, kinds(await session.changes())) == (True, {})
        with monkeypatch.context() as patch:
            patch.setenv("AUGMENTS_HOME", str(tmp_path_factory.mktemp("fresh")))
            patch.setattr(bases, "MIN_PATHS", 10**9)
            async with opened(project) as session:
                assert kept == await output(session, LIST + "; git status --short"), step


async def test_no_sandbox_sees_the_users_later_edits_or_another_sandboxs(project, full_runner):
    async with opened(project, full_runner) as first:
        await output(first, "echo first > c; rm -r src/deep; echo first > node_modules/chai/index.js")
        fill(project, {"src/b": "user\n", "new": "user\n"})
        async with opened(project, full_runner) as second:
            assert await output(second, "cat c src/b new src/deep/a node_modules/*/*") == "c\nuser\nuser\na\n1\n"
            assert (kinds(await second.changes()), len(bases.all_bases())) == ({}, 1)
        fill(project, {"node_modules/chai/index.js": "2\n"})
        async with opened(project, full_runner) as third:
            assert await output(third, "cat node_modules/*/*") == "2\n"
        assert await output(first, "cat c src/b node_modules/*/*; ls") == "first\nb\nfirst\nc\nnode_modules\nsrc\n"
        assert kinds(await first.changes()) == {"c": "modified", "src/deep/a": "deleted"}
        assert (await first.exec("touch /sandbox/upper/x")).exit_code == 1


async def test_sandboxes_that_open_together_share_one_scan_and_one_base(project, reads):
    async def one(number):
        async with opened(project) as session:
            await output(session, f"echo {number} >> c")
            return (await session.changes()).diff().splitlines()[-1]

    assert await asyncio.gather(*map(one, range(6))) == [f"+{number}" for number in range(6)]
    assert (len(reads), len(bases.all_bases())) == (len(set(reads)), 1)


RENAMES = {
    "git": "git mv src lib",
    "python": "python3 -c \"import os; os.rename('src/', 'lib')\"",
    "written": "touch src/deep/a; python3 -c \"import os; os.rename(os.getcwd() + '/src', 'lib')\"",
    "descriptors": "python3 -c \"import os; d = os.open('src', 0); os.rename('../src', 'lib', src_dir_fd=d)\"",
    "read-only": "chmod 555 src/deep; python3 -c \"import os; os.rename('src', 'lib')\"; chmod 755 lib/deep",
    "thread": "python3 -c \"import os, threading; threading.Thread(target=os.rename, args=('src', 'lib')).start()\"",
    "exchange": "mkdir lib; python3 -c \"import ctypes; ctypes.CDLL(None).renameat2(-100, b'lib', -100, b'src', 2)\"",
}


@pytest.mark.parametrize("how", RENAMES)
async def test_a_folder_of_the_base_can_be_renamed(project, full_runner, how):
    os.utime(project / "src/b", (1000, 1000))
    (project / "src").chmod(0o750)
    async with opened(project, full_runner) as session:
        await output(session, RENAMES[how].replace("python3", session.python) + "; test ! -d src || rmdir src")
        assert await output(session, "ls -A . lib; stat -c %a lib; stat -c %Y lib/b; cat lib/link lib/deep/a") == (
            ".:\n.git\n.gitignore\nc\nlib\nnode_modules\n\nlib:\nb\nb.o\ndeep\nlink\n750\n1000\nb\na\n"
        )
        moved = ("b", "deep/a", "link")
        assert kinds(await session.changes()) == {
            f"{top}/{name}": kind for top, kind in (("lib", "added"), ("src", "deleted")) for name in moved
        }


async def test_a_rename_that_fails_does_so_for_its_own_reason(project):
    program = "import os, sys\ntry: os.rename(*sys.argv[1:])\nexcept OSError as error: print(error.strerror)"
    async with opened(project) as session:
        for old, new, reason in [
            ("src", "node_modules", "Directory not empty"),
            ("src", "c", "Not a directory"),
            ("src", "src/deep/x", "Invalid argument"),
            ("absent", "x", "No such file or directory"),
            ("src", "/tmp/x", "Invalid cross-device link"),
        ]:
            assert await output(session, [session.python, "-c", program, old, new]) == f"{reason}\n"
        assert kinds(await session.changes()) == {}


async def test_a_rename_that_fails_leaves_the_folder_as_it_is(project):
    async with opened(project) as session:
        failing = "mv -T ../src ../node_modules || mv -T ../src ../c || mv ../src deep || mv ../src ../absent/x"
        assert await output(session, f"cd src; {failing} || cat b") == "b\n"


WRITER = """
import os, threading
def append():
    global lines
    while os.path.exists("src"):
        try:
            with open("src/b", "a") as file:
                file.write("b\\n")
            lines += 1
        except FileNotFoundError:
            pass
lines, thread = 1, threading.Thread(target=append, daemon=True)
thread.start()
os.rename("src", "lib")
thread.join()
print(lines - len(open("lib/b").readlines()))
"""


async def test_what_is_written_to_a_folder_during_its_rename_is_kept(project):
    async with opened(fill(project, {f"src/{number}/file": "" for number in range(200)})) as session:
        assert await output(session, [session.python, "-c", WRITER]) == "0\n"


async def test_a_rename_neither_continues_a_stopped_job_nor_shows_to_a_shell(project):
    script = (
        "set -m; sleep 9 & kill -STOP $!; sleep 9 & sleep .1; mv src lib; echo $?; jobs -s | wc -l; jobs -r | wc -l"
    )
    async with opened(project) as session:
        assert await output(session, ["bash", "-c", f"{script}; kill -9 %1 %2"]) == "0\n1\n1\n"


async def test_a_rename_is_never_seen_half_done(project):
    files = {f"src/{number}/file": "" for number in range(500)}
    async with opened(fill(project, files)) as session:
        async with session.start("mv src lib") as moving:
            while "lib/b" not in (changes := kinds(await session.changes())):
                assert changes == {}
            await moving.wait()
        assert len(await session.changes()) == 2 * (len(files) + 3)


async def test_where_renames_cannot_be_served_the_project_is_copied(project, monkeypatch):
    monkeypatch.setattr(workspace_folder, "can_rename_in_overlay", lambda runner: False)
    async with opened(project) as session:
        assert (await output(session, "git mv src lib; cat lib/b"), bases.all_bases()) == ("b\n", [])


@pytest.mark.parametrize("version", ["2", "4", "sha256"])
async def test_git_knows_at_once_which_files_are_clean(tmp_path, version):
    git(
        fill(tmp_path, {"d" * 200 + "/a": "a", "b": "b", "c": "c"}),
        "init",
        *["--object-format=sha256"] * (version > "4"),
    )
    for file in (*tmp_path.glob("*/a"), tmp_path / "b", tmp_path / "c"):
        os.utime(file, (1000, 1000))
    git(commit(tmp_path, {}), "update-index", "--index-version", "4" if version == "4" else "2")
    await asyncio.sleep(0.02)
    os.utime(fill(tmp_path, {"b": "B"}) / "b", (1000, 1000))
    async with opened(tmp_path) as session:
        assert await output(session, "git diff-files --name-only; git status -s; git fsck") == "b\n M b\n"


async def test_a_build_folder_that_is_too_large_for_the_base_is_followed_too(project, monkeypatch):
    monkeypatch.setattr(dependencies, "MAX_COPIED", 10)
    fill(project, {".git/info/exclude": "build\n", "build/CMakeCache.txt": "x" * 11, "build/deep/old": ""})
    async with opened(project) as session:
        await output(session, "echo 1 > build/deep/new")
        built = [path for path in (await session.snapshot()).nodes if path.startswith("build/")]
        assert (built, session.site._overlay is not None) == (["build/deep", "build/deep/new"], True)


def test_a_run_is_whole_without_its_source_or_its_base_and_after_git_gc(project, cli):
    run = run_on(
        project, "git mv src lib; git commit -qm moved", "git fsck; git log --oneline | grep moved; cat lib/b > d"
    )
    git(project, "gc", "-q", "--prune=now")
    shutil.rmtree(project)
    listed = json.loads(cli("runs", "--json").stdout)
    assert 0 < listed["bases_bytes"] < listed["bytes"]
    assert "removed base" in cli("gc", "--sandbox", "local").stdout
    assert (bases.all_bases(), cli("doctor", "--store").returncode) == ([], 0)
    assert "+++ b/d\n@@ -0,0 +1 @@\n+b\n" in follow_up(run).changes.diff()


def test_a_resume_uses_the_base_but_sees_the_files_of_its_start(project):
    check = "test -d /sandbox/upper; test ! -e new; grep -x b src/b; grep 2 node_modules/chai/index.js; echo 2 >> c"
    run = run_on(project, "echo 1 >> c", check)
    run_on(fill(project, {"src/b": "user\n", "new": "user\n"}), "true")
    fill(project, {"node_modules/chai/index.js": "2\n"})
    assert follow_up(run).changes.diff().endswith(" c\n+1\n+2\n")


def test_a_resume_lacks_the_build_folders_that_the_user_made_later(project):
    run = run_on(project, "echo 1 >> c", "test -d /sandbox/upper; test ! -e out; test -e src/b.o; echo 2 >> c")
    run_on(fill(project, {"out/CMakeCache.txt": "", ".git/info/exclude": "out\n"}), "test -e out")
    assert follow_up(run).changes.diff().endswith(" c\n+1\n+2\n")


@pytest.mark.parametrize(
    "steps",
    [
        ["touch out/CMakeCache.txt", "rm out/CMakeCache.txt", "rm -r out"],
        ["touch out/script; git add -f out/script", "git rm -q --cached out/script"],
        ["touch out/CMakeCache.txt", "rm out/*; touch out/pyvenv.cfg", "rm -r out; touch out; git add -f out"],
    ],
)
async def test_a_base_follows_a_build_folder_that_changes_its_kind(project, steps, monkeypatch):
    fill(project, {"Makefile": "all:\n", "out/a.o": "", ".git/info/exclude": "out\n"})
    used = set()
    for step in ["true", *steps]:
        subprocess.run(step, shell=True, cwd=project, check=True)
        async with opened(project) as session:
            kept = await output(session, LIST)
            used.update(bases.all_bases())
        with monkeypatch.context() as patch:
            patch.setattr(bases, "MIN_PATHS", 10**9)
            async with opened(project) as session:
                assert (kept, len(used)) == (await output(session, LIST), 1), step


@pytest.mark.parametrize(
    "damage", ["echo > files/c", "rm -r files/node_modules/chai", "rm -r files", "echo {} > base.json", "echo > stamps"]
)
async def test_a_base_that_another_program_has_changed_is_made_again(project, damage):
    async with opened(project):
        [base] = bases.all_bases()
    await asyncio.sleep(0.02)
    subprocess.run(damage, shell=True, cwd=base, check=True)
    async with opened(fill(project, {"new.o": ""})) as session:
        assert (await output(session, "cat c node_modules/*/*"), base.exists()) == ("c\n1\n", False)


@pytest.mark.parametrize("found_by", ["a run", "doctor"])
def test_bytes_that_the_disk_has_changed_are_never_served(project, state, cli, found_by):
    run_on(fill(project, {"c": "as it was"}), "true")
    [pack] = state.glob("objects-v1/*.pack")
    info = pack.stat()
    pack.chmod(0o600)
    pack.write_bytes(pack.read_bytes().replace(b"as it was", b"as it is!"))
    os.utime(pack, ns=(info.st_atime_ns, info.st_mtime_ns))
    bases.free(bases.all_bases()[0])
    if found_by == "doctor":
        assert "is damaged" in cli("doctor", "--store").stdout
    else:
        with pytest.raises(StateError, match="is missing or damaged; a new run"):
            run_on(project, "true")
    assert "-as it was" in run_on(project, "grep was c; rm c").changes.diff()


async def test_gc_leaves_a_base_and_a_pack_that_are_in_use(project):
    async with opened(project) as session:
        cleanup.collect(older_than=0)
        await output(session, "rm c")
        assert (len(bases.all_bases()), (await session.changes()).diff().endswith("-c\n")) == (1, True)


def test_gc_rewrites_a_pack_without_what_no_run_needs(project, cli, state):
    old = run_on(fill(project, {"secret": "only the old run has this"}), "true")
    (project / "secret").unlink()
    new = run_on(project, "rm c")
    for file in (*state.glob("objects-v1/*.pack"), state / "runs" / old.run_id / "log.jsonl"):
        os.utime(file, (1000, 1000))
    assert f"removed run {old.run_id}" in cli("gc", "--sandbox", "local").stdout
    assert not any(b"only the old run" in file.read_bytes() for file in state.rglob("*") if file.is_file())
    assert (new.changes.diff().endswith("-c\n"), cli("doctor", "--store").returncode) == (True, 0)
    assert kinds(run_on(project, "rm src/b").changes) == {"src/b": "deleted"}


@pytest.mark.parametrize("damaged", ["objects-v1/*.pack", "objects-v1/*/*", "scans-v1/*.scan", "bases-v1/*/base.json"])
@pytest.mark.parametrize("how", ["zeroed", "cut", "gone"])
def test_a_new_run_is_whole_whatever_was_damaged(project, state, damaged, how):
    run_on(fill(project, {"large": "x" * 2_000_000}), "true")
    for file in (files := list(state.glob(damaged))):
        file.chmod(0o600)
        file.write_bytes(bytes(file.stat().st_size) if how == "zeroed" else file.read_bytes()[:-9])
        file.unlink() if how == "gone" else None
    diff = run_on(project, "git fsck; rm c large").changes.diff()
    assert (bool(files), "-c\n" in diff, diff.count("x") >= 2_000_000) == (True, True, True)


async def test_a_base_from_before_a_restart_is_not_trusted(project, monkeypatch):
    async with opened(project):
        [base] = bases.all_bases()
    (base / "files/c").write_bytes(b"")
    monkeypatch.setattr(bases, "_boot_id", lambda: "another")
    async with opened(project) as session:
        assert (await output(session, "cat c"), base.exists()) == ("c\n", False)


async def test_only_so_many_bases_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(bases, "MAX_IDLE_BASES", 2)
    for name in "abc":
        async with opened(fill(tmp_path / name, {name: ""})):
            pass
    assert [[*contents(base / "files")] for base in bases.all_bases()] == [["c"], ["b"]]


async def test_entries_and_hidden_files_do_not_stay_for_a_run_without_them(project):
    entries = {".": LocalDir(path=project), "src/b": File(content="mine\n"), "src/extra": File()}
    async with LocalSandbox().open(Manifest(entries=entries)) as session:
        assert await output(session, "cat src/b src/extra") == "mine\n"
    async with opened(project) as session:
        assert await output(session, "cat src/b; ls src") == "b\nb\nb.o\ndeep\nlink\n"
    async with opened(project, hide=["b*"]) as session:
        assert await output(session, "ls src; git status -s") == "deep\nlink\n"


async def test_setup_and_a_read_only_sandbox_work_on_a_base(project):
    manifest = Manifest(entries={".": LocalDir(path=project)}, setup=["git mv src lib"])
    async with LocalSandbox(mode="read-only").open(manifest) as session:
        assert await output(session, "cat lib/b; ! touch c; ! mv lib src") == "b\n"
        assert kinds(await session.changes()) == {}
    result = await Runner.run(agent(shell("echo 1 > lib/b"), say(), workspace=manifest), "go")
    assert kinds(result.changes) == {"lib/b": "added"}
