"""What the model is told of where it is, and of the project's instructions."""

import json
import os
import platform
from datetime import date

import pytest
from support.agents import agent, call, logged, say, shell
from support.folders import fill, git, repository

from augments import LocalDir, Manifest, Runner


def of(folder, **settings):
    return Manifest(entries={".": LocalDir(path=folder)}, **settings)


def prompts(result):
    return [turn.instructions for turn in logged(result, "turn_started") if turn.instructions]


def told(result):
    return [event.text.partition("# The project's ")[2] for event in logged(result, "message_added")]


async def prompt(**settings):
    async with Runner.bind(agent(**settings)) as bound:
        return await bound.instructions()


async def test_the_model_is_told_where_it_is(tmp_path, monkeypatch):
    project = repository(tmp_path / "shop", {"README.md": "", "web/a.js": "1", "web/src/b.js": ""})
    fill(project, {"web/a.js": "2", "new\nline": "", ".env": ""})
    monkeypatch.setenv("PATH", f"{fill(tmp_path / 'bin', {'deno': '#!/bin/sh'})}:{os.environ['PATH']}")
    lines = (await prompt(workspace=of(project, workdir="web"))).partition("as it was at the start:\n")[2].split("\n")
    assert lines[3].startswith("System: ") and lines[3].endswith(f"Linux {platform.machine()}")
    assert {"Toolchains:", "python3", "deno", "git"} <= set(lines[4].split())
    assert lines[:3] + lines[5:] == [
        f"Working directory: {project}/web",
        f"Top of the workspace: {project}",
        f"Date: {date.today()}",
        "Git: branch main, 1 changed file, 1 untracked path",
        "Files at the top: web/, README.md, new\\nline",
        "Files in the working directory: src/, a.js",
    ]
    git(project, "checkout", "-q", "--detach")
    git(project, "stash", "-uq")
    assert f"Git: detached at {git(project, 'rev-parse', 'HEAD')[:12]}, clean\n" in await prompt(workspace=of(project))
    assert "Git: not a repository\nFiles at the top: none" in await prompt()


async def test_the_prompt_stays_the_same_through_a_run_and_its_resume(tmp_path):
    project = repository(tmp_path / "project", {"AGENTS.md": "Use tabs."})
    turns = [shell("git checkout -qb other; touch new; echo edited > AGENTS.md"), say(), shell("true"), say()]
    result = await Runner.run(agent(*turns, workspace=of(project), agents_md=True), "go")
    first, resumed = prompts(await Runner.resume(result.run_id, "again"))
    assert (first, "branch main, clean" in first) == (resumed, True)


async def test_the_lines_on_working_unattended_can_be_removed():
    assert "unattended" in await prompt()
    without = await prompt(guidance=False)
    assert ("unattended" in without, "Working directory" in without) == (False, True)
    assert await prompt(capabilities=[], instructions="Only this.") == "Only this."


async def test_leases_keep_the_names_of_files_out_of_the_prompt():
    leases = [{"subject": "filesystem", "effects": ["read"], "resources": ["workspace:file:docs/*"]}]
    assert "payroll" not in await prompt(files={"payroll.csv": ""}, policy={"leases": leases})


async def test_the_prompt_and_the_schemas_stay_small_on_a_crowded_project(tmp_path):
    names = [f"{'name-' * 4}{number}" for number in range(300)]
    project = repository(tmp_path / "project", {f"{folder}{name}": "" for name in names for folder in ("", "web/")})
    declared = agent(workspace=of(project, workdir="web"), capabilities=["compaction", "shell", "filesystem"])
    async with Runner.bind(declared) as bound:
        tools = [(tool.name, tool.description, tool.schema()) for tool in await bound.tools()]
        text = await bound.instructions()
    assert " more\n" in text
    assert len(text) + len(json.dumps(tools)) < 5500


@pytest.fixture
def guided(tmp_path):
    files = {"AGENTS.md": "top", "CLAUDE.md": "passed over", "apps/CLAUDE.md": "\ufeffapps\r\n", "apps/a/x": ""}
    files |= {"web/AGENTS.md": "web", "web/a.js": "", "web/deep er/AGENTS.md": "deeper", "web/deep er/b.js": "b\n"}
    return repository(tmp_path / "project", files | {"node_modules/x/AGENTS.md": "a stranger's"})


async def test_instructions_are_read_from_the_top_down_to_the_working_directory(guided):
    text = await prompt(workspace=of(guided, workdir="apps/a"), agents_md=True)
    assert text.startswith("# The project's AGENTS.md\n\ntop\n\n# The project's apps/CLAUDE.md\n\napps\n\nEach command")


@pytest.mark.parametrize(
    "touch",
    [
        call("read_file", path="web/deep er/b.js"),
        call("write_file", path="./web/deep er/new/c.js", content=""),
        call("apply_patch", patch="*** Begin Patch\n*** Add File: web/deep er/c\n+c\n*** End Patch"),
        call("search_files", pattern="b", path="web/deep er"),
        shell("cat 'web/deep er/b.js'"),
        shell('cd web && ls "deep er"'),
        shell("ls", cwd="web/deep er"),
    ],
)
async def test_deeper_instructions_arrive_once_when_their_folder_is_first_touched(guided, touch):
    turns = [shell("ls node_modules/x"), touch, call("read_file", path="web/a.js"), say()]
    turns += [call("read_file", path="web/deep er/b.js"), say()]
    result = await Runner.run(agent(*turns, workspace=of(guided), agents_md=True), "go")
    assert told(await Runner.resume(result.run_id, "again")) == [
        "web/AGENTS.md\n\nweb",
        "web/deep er/AGENTS.md\n\ndeeper",
        "",
    ]


async def test_calls_of_one_turn_bring_them_once_and_none_come_unless_asked_for(guided):
    both = {"call": [{"read_file": {"path": "web/a.js"}}, {"search_files": {"pattern": "x", "path": "web"}}]}
    for wanted, expected in ((True, ["web/AGENTS.md\n\nweb"]), (False, [])):
        assert told(await Runner.run(agent(both, say(), workspace=of(guided), agents_md=wanted), "go")) == expected


async def test_file_tools_read_what_commands_can_and_write_in_tmp(tools, tmp_path):
    library = os.path.realpath(json.__file__)
    assert "def dumps(" in (await tools.call("read_file", {"path": library})).text
    found = await tools.call(
        "search_files", {"pattern": "^def dumps", "path": os.path.dirname(library), "glob": "*.py"}
    )
    assert found.text.startswith(f"{library}:")
    temporary = tools.session.environment["TMPDIR"]
    await tools.call("write_file", {"path": f"{temporary}/try.py", "content": "print(6 * 7)"})
    await tools.call("edit_file", {"path": f"{temporary}/try.py", "old": "6", "new": "7"})
    assert (await tools.call("run_command", {"command": "python3 $TMPDIR/try.py"})).text == "49\n[exit code 0]"
    await tools.session.exec("echo mine > ~/note")
    assert (await tools.call("read_file", {"path": "~/note"})).text == "mine\n"
    await tools.call("write_file", {"path": "~/other", "content": ""})
    assert not await tools.session.changes()
    private = fill(tmp_path, {"private": "mine"}) / "private"
    for tool, arguments in (
        ("read_file", {"path": str(private)}),
        ("read_file", {"path": "/proc/self/environ"}),
        ("write_file", {"path": library, "content": ""}),
    ):
        assert not (await tools.call(tool, arguments)).success


async def test_a_lease_on_the_workspace_does_not_reach_past_it():
    leases = [{"subject": "filesystem", "effects": ["read"], "resources": ["workspace:file:*"]}]
    async with Runner.bind(agent(policy={"leases": leases})) as bound:
        await bound.session.exec("ln -s /etc/passwd link")
        for path in ("/etc/passwd", "../etc/passwd", "link"):
            assert "read on sandbox:file:/etc/passwd" in (await bound.call("read_file", {"path": path})).error


@pytest.mark.parametrize("path", ["..", "/", "/sandbox"])
async def test_a_search_from_above_needs_a_lease_on_what_it_walks_into(path, tmp_path):
    leases = [{"effects": ["read"], "resources": ["workspace:file:docs/**", "sandbox:*"]}]
    async with Runner.bind(agent(workspace=of(fill(tmp_path / "p", {"a": "x"})), policy={"leases": leases})) as bound:
        assert "no lease allows" in (await bound.call("search_files", {"pattern": "x", "path": path})).error
