"""File operations and snapshots."""

import os

import pytest

from augments.sandbox.session.session import SandboxSession
from augments.testing.base import Backend


class Files(Backend):
    async def test_files_keep_their_bytes_whatever_their_size_or_name(self, session: SandboxSession) -> None:
        files = {"a/b/empty": b"", "big": os.urandom(20_000_000), "-n \n文\udce9": b"\xff\0"}
        for name, data in files.items():
            await session.write(name, data)
        assert {name: await session.read(name) for name in files} == files
        assert await session.read(f"{session.root}/big", 10, 5) == files["big"][10:15]

    async def test_file_errors_are_the_built_in_ones(self, session: SandboxSession) -> None:
        await session.exec("mkdir folder; mkfifo pipe; echo 12345 > file")
        errors = {
            "absent": FileNotFoundError,
            "folder": IsADirectoryError,
            "file/x": NotADirectoryError,
            "pipe": OSError,
        }
        for path, error in errors.items():
            with pytest.raises(error):
                await session.read(path)
        with pytest.raises(OSError, match="FIFO"):
            await session.write("pipe", b"x")
        with pytest.raises(OSError, match="over the limit"):
            await session.read("file", limit=3)

    async def test_no_path_leaves_the_workspace(self, session: SandboxSession) -> None:
        await session.exec("echo secret > ~/secret; ln -s ~ out; ln -s ~/secret link; ln -s ~/new dangling")
        for path in ("../x", "/etc/passwd", "out/secret", "link", "dangling", "a/../../x", f"{session.root}-other/x"):
            with pytest.raises(PermissionError, match="outside the workspace"):
                await session.read(path)
            with pytest.raises(PermissionError, match="outside the workspace"):
                await session.write(path, b"x")
        assert (await session.exec("cd; cat secret; ls new")).stdout == "secret\n"

    async def test_a_link_swapped_in_during_a_call_leads_nowhere(self, session: SandboxSession) -> None:
        await session.exec("echo -n secret > ~/file; mkdir real; echo -n plain > real/file; ln -s ~ link")
        swap = "import os\nprint()\nwhile True:\n for n in 'real', 'link': os.rename(n, 'x'); os.rename('x', n)"
        seen: set[bytes | None] = set()
        async with session.start(["python3", "-c", swap]) as swapper:
            await anext(aiter(swapper))
            for _ in range(1000):
                try:
                    seen.add(await session.read("x/file"))
                except OSError:
                    seen.add(None)
        assert None in seen
        assert seen <= {b"plain", None}

    async def test_several_writes_all_land_or_none_does(self, session: SandboxSession) -> None:
        await session.write_all({"kept": b"1", "doomed": b"2", "file": b""})
        before = await session.snapshot()
        with pytest.raises(NotADirectoryError):
            await session.write_all({"kept": b"new", "doomed": None, "made/new": b"3", "file/inside": b"4"})
        assert await session.snapshot() == before

    async def test_a_snapshot_brings_back_bytes_modes_links_and_empty_folders(self, session: SandboxSession) -> None:
        listing = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; cat run"
        await session.exec("mkdir empty; echo a > run; chmod 750 run; ln -s run link; mkdir d; touch d/f")
        expected, snapshot = (await session.exec(listing)).stdout, await session.snapshot()
        await session.exec("rmdir empty; echo b > run; chmod 600 run; rm -r link d; touch d extra; mkdir link")
        await session.restore(snapshot)
        assert (await session.exec(listing)).stdout == expected

    async def test_an_edit_that_keeps_size_and_time_is_seen(self, session: SandboxSession) -> None:
        await session.exec("echo a > file; touch -d 2001-01-01 file; sleep 0.1")
        snapshot = await session.snapshot()
        await session.exec("echo b > file; touch -d 2001-01-01 file")
        assert [(change.path, change.kind) for change in await session.changes(snapshot)] == [("file", "modified")]
