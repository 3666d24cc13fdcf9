"""How a project is copied in, how it is confined and limited, and how changes are returned."""

import asyncio
import os
import stat
import subprocess
from pathlib import Path

import pytest

from augments.core.errors import SandboxLostError
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.workspace.manifest import File, LocalDir, Manifest, Mount
from augments.testing.base import Backend, output, unless_refused


def _git(folder: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True)


class Workspaces(Backend):
    @pytest.fixture
    def project(self, tmp_path: Path) -> Path:
        (folder := tmp_path / "project").mkdir()
        (folder / "a.txt").write_text("one\n")
        for step in (
            "init -q",
            "config user.name A",
            "config user.email a@example.invalid",
            "add .",
            "commit -qm first",
        ):
            _git(folder, *step.split())
        (folder / ".env").write_text("KEY=1")
        return folder

    @pytest.mark.parametrize("kind", ["worktree", "index 4", "linked .git"])
    async def test_git_works_inside_and_the_change_comes_out(self, sandbox: Sandbox, project: Path, kind: str) -> None:
        if kind == "worktree":
            _git(project, "worktree", "add", "-q", "../tree")
            project = project.with_name("tree")
        elif kind == "index 4":
            _git(project, "update-index", "--index-version", "4")
        else:
            (project / ".git").symlink_to((project / ".git").rename(project.with_name("elsewhere")))
        manifest = Manifest(entries={".": LocalDir(path=project), ".agents/note": File(content="placed")})
        async with sandbox.open(manifest, placed=[".agents/note"]) as session:
            assert await output(session, "git status --porcelain; cat .agents/note; test ! -e .env") == "placed"
            await output(session, "echo two > a.txt; git commit -qam second")
            changes = await session.changes()
        assert (project / "a.txt").read_text() == "one\n"
        assert changes.apply().paths == ("a.txt",)
        assert ((project / "a.txt").read_text(), _git(project, "log", "--format=%s")) == ("two\n", "first\n")

    async def test_the_host_is_out_of_sight_and_each_session_has_its_own_home(
        self, sandbox: Sandbox, project: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("HOST_SECRET", "hunter2")
        script = "mkdir -p ~/.cache && echo x >> ~/.cache/a && echo y >> $TMPDIR/b && cat ~/.cache/a $TMPDIR/b"
        for _ in range(2):
            async with sandbox.open() as session:
                assert await output(session, script) == "x\ny\n"
                assert "hunter2" not in await output(session, "env")
                assert (await session.exec(["cat", project / "a.txt"])).exit_code == 1
                assert (await session.exec("touch /usr/augments-test")).denied
                assert not await session.changes()

    async def test_read_only_mode_holds_once_setup_is_done(self, sandbox: Sandbox) -> None:
        manifest = Manifest(entries={"a": File(content="1")}, setup=("echo 2 > b",))
        with unless_refused("read-only"):
            async with sandbox.replace(mode="read-only").open(manifest) as session:
                for command in ("echo 3 > a", "rm a", "touch c", "truncate -s 0 a"):
                    assert (await session.exec(command)).denied
                with pytest.raises(PermissionError):
                    await session.write("a", b"3")
                assert await output(session, "cat a b; echo 3 > ~/c; cat ~/c") == "12\n3\n"

    async def test_mounts_work_in_place_and_leave_the_files_the_users(self, sandbox: Sandbox, project: Path) -> None:
        (private := project.with_name("private")).mkdir(mode=0o700)
        (private / "in").write_text("1")
        (private / "in").chmod(0o600)
        entries = {"repo": Mount(path=project, writable=True), "data/in": Mount(path=private)}
        entries["data/file"] = Mount(path=private / "in")
        with unless_refused("mount"):
            async with sandbox.open(Manifest(entries=dict(entries))) as session:
                await output(session, "cd repo; mkdir d; cat ../data/*/in ../data/file .env > d/out; echo two > a.txt")
                assert await output(session, "git -C repo log --format=%s; touch data/own") == "first\n"
                assert (project / "d/out").read_text() == "11"
                for path in ("data/in/new", "data/file", "repo/.git/hooks/pre-commit", "repo/.git/config"):
                    assert (await session.exec(f"echo >> {path}")).denied
                assert [change.path for change in await session.changes()] == ["data/own"]
            found = {name: (project / name).stat() for name in ("d", "d/out")}
            assert {name: stat.S_IMODE(info.st_mode) for name, info in found.items()} == {"d": 0o755, "d/out": 0o644}
            assert {path.lstat().st_uid for path in (project, *project.rglob("*"))} == {os.geteuid()}

    async def test_an_allowed_host_is_reached_through_the_proxy_and_no_other(self, sandbox: Sandbox) -> None:
        async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\n\r\nreached")
            writer.close()

        fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
        async with (
            await asyncio.start_server(answer, "127.0.0.1") as ours,
            await asyncio.start_server(answer, "127.0.0.1") as other,
        ):
            allowed, unlisted = (f"127.0.0.1:{server.sockets[0].getsockname()[1]}" for server in (ours, other))
            with unless_refused("sandbox.network"):
                async with sandbox.replace(network={"allow": [allowed]}).open() as session:
                    assert await output(session, f"python3 -c '{fetch}' http://{allowed}") == "reached\n"
                    assert "403" in (await session.exec(f"python3 -c '{fetch}' http://{unlisted}")).stderr

    async def test_one_command_has_limits_of_its_own(self, sandbox: Sandbox) -> None:
        hog = ["python3", "-c", "print(len(b'x' * (200 << 20)))"]
        assert (await sandbox.run(hog)).stdout == f"{200 << 20}\n"
        assert (await sandbox.run("sleep 600", limits={"timeout": 0.5})).timed_out
        with unless_refused("limits.memory"):
            try:
                starved = await sandbox.run(hog, limits={"memory": "150m"})
                assert starved.out_of_memory or "MemoryError" in starved.stderr
            except SandboxLostError as error:
                assert "ran out of memory" in str(error)

    async def test_the_limit_on_disk_holds_for_one_file_and_for_many(self, sandbox: Sandbox) -> None:
        async with sandbox.replace(limits={"disk": "20m"}).open() as session:
            assert (await session.exec("echo 1 > b; head -c 30M /dev/zero > a")).out_of_disk
            await output(session, "sleep 0.1; rm a")  # this command is not killed for what the last one wrote
            slowly = "for n in $(seq 100); do head -c 1M /dev/urandom > ~/$n; sleep 0.02; done"
            assert (await session.exec(slowly)).out_of_disk
            await output(session, "rm ~/*; head -c 5M /dev/zero > a; sleep 0.1")

    async def test_the_limit_on_processes_holds(self, sandbox: Sandbox) -> None:
        flood = "import os, time\nfor _ in range(80):\n if not os.fork(): time.sleep(5); os._exit(0)"
        with unless_refused("limits.pids"):
            result = await sandbox.run(["python3", "-c", flood], limits={"pids": 32})
            assert "BlockingIOError" in result.stderr
