"""The patch engine has tests of its own. These are of the tools, on real files."""

import pytest
from support.agents import agent, logged, say

from augments import Runner
from augments.sandbox.capabilities.filesystem import searching


def update(path, old, new):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


@pytest.mark.parametrize(
    "before",
    [b"a\r\nold\r\nz\r\n", b"old\nz", b"old\nz\n\n", b"\xef\xbb\xbfold\n", b"caf\xe9\nold\n"],
)
@pytest.mark.parametrize("tool", ["apply_patch", "edit_file"])
async def test_an_edit_changes_no_other_byte_and_keeps_the_mode(tools, before, tool):
    await tools.session.write_all({"f": before}, {"f": True})
    arguments = {"patch": update("f", "old", "new\n+more")}
    result = await tools.call(
        tool, arguments if tool == "apply_patch" else {"path": "f", "old": "old", "new": "new\nmore"}
    )
    assert result.text == "modified f"
    assert await tools.session.read("f") == before.replace(b"old", b"new\r\nmore" if b"\r" in before else b"new\nmore")
    assert (await tools.session.stat("f")).mode == 0o755


async def test_overwriting_keeps_the_bom(tools):
    await tools.session.write("f", b"\xef\xbb\xbfold\n")
    await tools.call("write_file", {"path": "f", "content": "new\n"})
    assert await tools.session.read("f") == b"\xef\xbb\xbfnew\n"


async def test_a_glob_may_have_several_braces(tools):
    await tools.session.write_all(dict.fromkeys(["a/x.js", "b/y.ts", "b/y.tsx", "b/z.py", "c/x.js"], b""))
    found = await tools.call("search_files", {"pattern": "", "glob": "{a,b}/*.{js,ts{,x}}"})
    assert found.text.split() == ["a/x.js", "b/y.ts", "b/y.tsx"]
    assert "over 200 patterns" in (await tools.call("search_files", {"pattern": "", "glob": "{a,b}" * 99})).error


async def test_a_write_in_a_read_only_sandbox_names_the_setting():
    async with Runner.bind(agent(sandbox=agent().sandbox.replace(mode="read-only"))) as bound:
        assert (await bound.call("write_file", {"path": "f", "content": ""})).error == (
            "f: the sandbox denied this: it is read-only. Only the user can allow it, "
            "with sandbox.mode: workspace-write"
        )


async def test_an_edit_needs_one_exact_match(tools):
    await tools.session.write("f", b"same\n\tother\nsame\n")
    twice = await tools.call("edit_file", {"path": "f", "old": "same", "new": "x"})
    spaces = await tools.call("edit_file", {"path": "f", "old": "    other", "new": "x"})
    assert ("1" in twice.error, "3" in twice.error, "tabs" in spaces.error) == (True, True, True)
    assert await tools.session.read("f") == b"same\n\tother\nsame\n"


async def test_a_patch_adds_moves_and_deletes(tools):
    await tools.session.write_all({"old/a": b"a\n", "gone": b"g\n"})
    patch = "*** Begin Patch\n*** Update File: old/a\n*** Move to: new/a\n-a\n+b\n*** Delete File: gone\n*** End Patch"
    script = "diff --git a/run b/run\nnew file mode 100755\n--- /dev/null\n+++ b/run\n@@ -0,0 +1 @@\n+cat new/a\n"
    assert (await tools.call("apply_patch", {"patch": patch})).text == "deleted gone\nadded new/a\ndeleted old/a"
    await tools.call("apply_patch", {"patch": f"```diff\n{script}```"})
    assert (await tools.session.exec("./run; ls")).stdout == "b\nnew\nrun\n"


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        (update("b", "absent", "x"), "b: hunk 1"),
        ("--- /dev/null\n+++ b/../b\n@@ -0,0 +1 @@\n+x\n", "outside the workspace"),
        ("--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+x\n", "exists"),
        ("--- /dev/null\n+++ b/b/under\n@@ -0,0 +1 @@\n+x\n", "b/under"),
        ("--- /dev/null\n+++ b/folder\n@@ -0,0 +1 @@\n+x\n", "folder: Is a directory"),
        (update("b", "b", "x") + update("alias", "b", "y"), "the same file"),
    ],
)
async def test_a_patch_that_fails_anywhere_changes_nothing(tools, second, problem):
    await tools.session.exec("echo b > b; ln -s b alias; mkdir folder")
    before = await tools.session.snapshot()
    result = await tools.call("apply_patch", {"patch": "--- /dev/null\n+++ b/new/a\n@@ -0,0 +1 @@\n+a\n" + second})
    assert problem in result.error
    assert await tools.session.snapshot() == before


async def test_edits_to_one_file_in_one_turn_all_land():
    edits = [{"edit_file": {"path": "f", "old": f"<{n}>", "new": f"{n}"}} for n in range(8)]
    result = await Runner.run(agent({"call": edits}, say(), files={"f": "".join(f"<{n}>" for n in range(8))}), "go")
    assert "\n+01234567\n" in result.changes.diff()
    assert all(event.success for event in logged(result, "tool_finished"))


async def test_reading_is_paged(tools):
    await tools.session.exec("seq 5000 > f; : > empty")
    first = (await tools.call("read_file", {"path": "f"})).text
    assert first.endswith("\n2000\n[lines 1-2000 of 5000; go on with offset 2001]")
    assert (await tools.call("read_file", {"path": "f", "offset": 5000})).text == "5000\n[lines 5000-5000 of 5000]"
    assert "only 5,000 lines" in (await tools.call("read_file", {"path": "f", "offset": 5001})).error
    assert (await tools.call("read_file", {"path": "empty"})).text == "[the file is empty]"


async def test_what_is_not_an_ordinary_file_gets_a_clear_error(tools):
    await tools.session.exec("mkfifo pipe; truncate -s 17M huge; ln -s /dev/zero zero; printf 'a\\0b' > binary.png")
    problems = {"pipe": "FIFO", "huge": "over the limit", "zero": "with a command", ".": "Is a directory"}
    for tool, more in (("read_file", {}), ("view_image", {}), ("edit_file", {"old": "a", "new": "b"})):
        for path, problem in problems.items():
            assert problem in (await tools.call(tool, {"path": path, **more})).error
    assert "binary" in (await tools.call("read_file", {"path": "binary.png"})).error
    assert "is not a PNG" in (await tools.call("view_image", {"path": "binary.png"})).error


async def test_search_finds_names_and_lines_and_honours_gitignore(tools):
    files = {
        ".gitignore": b"build/\n",
        "src/.gitignore": b"*.gen\n",
        "src/needle.py": b"",
        "src/a.ts": b"x\r\nneedle\r\n",
    }
    await tools.session.write_all(files | dict.fromkeys(["build/a", "src/b.gen", ".git/c"], b"needle"))
    await tools.session.exec("mkfifo needle-pipe; echo needle > ~/outside; ln -s ~/outside link; ln -s ~ home")

    async def search(pattern, **more):
        return (await tools.call("search_files", {"pattern": pattern, **more})).text

    assert await search("needle") == "src/needle.py\nsrc/a.ts:2:needle\n"
    assert await search("needle$", glob="*.{ts,js}", path="src") == "src/a.ts:2:needle\n"
    assert await search("needle", path="build") == "build/a:1:needle\n"
    assert await search("needle", path="home") == f"{tools.session.environment['HOME']}/outside:1:needle\n"
    assert "use `glob`" in await search("*.py")


async def test_a_runaway_pattern_times_out(tools, monkeypatch):
    monkeypatch.setattr(searching, "DEADLINE", 0.5)
    await tools.session.write("f", b"a" * 100)
    assert "timed out" in (await tools.call("search_files", {"pattern": "(a+)+b"})).error


async def test_a_setting_chooses_the_tools():
    async with Runner.bind(agent(capabilities=[{"type": "filesystem", "offer": ["read_file"]}])) as bound:
        assert [tool.name for tool in await bound.tools()] == ["read_file"]
        assert "unknown tool" in (await bound.call("write_file", {"path": "a", "content": ""})).error


async def test_a_move_keeps_a_private_mode_and_a_link_is_neither_moved_nor_added_onto(tools):
    await tools.session.exec("echo 1 > a; chmod 640 a; ln -s b link; ln -s absent dangling")
    move = "diff --git a/{0} b/{1}\nrename from {0}\nrename to {1}\n"
    assert (await tools.call("apply_patch", {"patch": move.format("a", "b")})).success
    for patch in (move.format("link", "c"), "--- /dev/null\n+++ b/dangling\n@@ -0,0 +1 @@\n+x\n"):
        assert "is a link" in (await tools.call("apply_patch", {"patch": patch})).error
    assert (await tools.session.exec("stat -c %a b; ls")).stdout.split() == ["640", "b", "dangling", "link"]
