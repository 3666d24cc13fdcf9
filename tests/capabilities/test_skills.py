import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.agents import agent, call, kinds, logged, say, shell
from support.folders import commit, contents, fill, git, repository
from support.servers import Reply, calling

from augments import (
    ConfigError,
    GitRepoLazySkillSource,
    GitRepoSkillSource,
    InlineSkill,
    LocalDirLazySkillSource,
    LocalDirSkillSource,
    Runner,
    SkillsCapability,
    WorkspaceError,
)
from augments.sandbox.capabilities.skills.front_matter import read


def skill(name, description="Says hello.", body="Run scripts/hello."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


GREET = {"greet/SKILL.md": skill("greet"), "greet/scripts/hello": "#!/bin/sh\necho hello there"}


def skilled(*sources, turns=(), **settings):
    return agent(*turns, capabilities=["shell", SkillsCapability(sources=sources)], **settings)


def warnings(run):
    return "\n".join(notice.text for notice in logged(run, "notice"))


@pytest.mark.parametrize(
    "kind", [LocalDirSkillSource, LocalDirLazySkillSource, GitRepoSkillSource, GitRepoLazySkillSource]
)
@pytest.mark.parametrize("mode", ["workspace-write", "read-only"])
async def test_each_source_gives_a_skill_whose_script_runs(tmp_path, kind, mode):
    folder = repository(tmp_path / "skills", GREET)
    source = kind(path=folder) if "path" in kind.model_fields else kind(url=folder.as_uri())
    workspace = {"entries": {".": {"type": "local_dir", "path": repository(tmp_path / "project", {"a": ""})}}}
    async with Runner.bind(skilled(source, workspace=workspace, sandbox={"mode": mode})) as bound:
        prompt, session = await bound.instructions(), bound.session
        assert ("- greet: Says hello." in prompt, "scripts/hello" in prompt) == (True, False)
        assert bool((await session.exec("ls .agents/skills/")).stdout) != ("Lazy" in kind.__name__)
        assert (await bound.call("load_skill", {"name": "greet"})).text.endswith("\n\nRun scripts/hello.")
        assert (
            await session.exec(".agents/skills/greet/scripts/hello; git status --porcelain")
        ).stdout == "hello there\n"
        assert (await bound.instructions(), len(await session.changes()), warnings(bound)) == (prompt, 0, "")


async def test_an_inline_skill_brings_its_files():
    inline = InlineSkill(
        name="greet", description="Use when: asked", content="Run it.", files={"run": "#!/bin/sh\necho ran"}
    )
    turns = [call("load_skill", name="gret"), call("load_skill", "did you mean 'greet'", name="greet")]
    turns += [
        shell(".agents/skills/greet/run; cat .agents/skills/greet/SKILL.md", "Run it."),
        say(expect=["ran", "Use when"]),
    ]
    assert (await Runner.run(skilled(inline, turns=turns), "go")).status == "completed"


@pytest.mark.parametrize(
    ("text", "description", "warned"),
    [
        (skill("a", "Use when: x"), "Use when: x", "read literally"),
        (skill("a", "Use when: x,\n  or: y\nlicense: MIT"), "Use when: x, or: y", "read literally"),
        (skill("a", "Use for bug #12 and more"), "Use for bug #12 and more", "read literally"),
        (skill("a", "[beta] does x"), "[beta] does x", "read literally"),
        (skill("a", '"Quoted" start'), '"Quoted" start', "read literally"),
        (skill("a", ">-\n  Folded: one\n  two"), "Folded: one two", None),
        (skill("a", "|\n  One\n\n  two"), "One two", None),
        (skill("a", "\n  Plain\n  lines"), "Plain lines", None),
        (skill("a", "'It''s' # remark\nmetadata: {x: [1]}\nallowed-tools: Bash(git:*)"), "It's", None),
        (skill("a", "x" * 2000), "x" * 2000, "over 1,024 characters"),
        (skill("other"), "Says hello.", "differs from its folder"),
        ("\ufeff" + skill("a").replace("\n", "\r\n"), "Says hello.", None),
        (("\n" + skill("a")).encode("utf-16"), "Says hello.", None),
        (skill("a", "café").encode("cp1252"), "café", "not UTF-8"),
        ("---\nname: a\ndescription: Bare.\n---", "Bare.", None),
        ("# Just a title\n\nText.", "Just a title", "no `description`"),
    ],
    ids=range(16),
)
def test_front_matter_as_people_write_it_loads_whole(text, description, warned):
    said = []
    assert read(text if isinstance(text, bytes) else text.encode(), "a", said.append).description == description
    assert warned in " ".join(said) if warned else said == []


async def test_odd_folders_load_and_nothing_is_skipped_in_silence(tmp_path):
    files = {
        ".claude/skills/dotted/SKILL.md": skill("dotted"),
        "deep/er/nested/skill.md": skill("nested"),
        "alias": Path("deep/er/nested"),
        "sly/SKILL.md": skill("../../.git/hooks"),
        "huge/SKILL.md": skill("huge", body="x" * 1_000_000),
        "broken/SKILL.md": Path("absent"),
    }
    async with Runner.bind(skilled(LocalDirSkillSource(path=fill(tmp_path, files)))) as bound:
        assert (await bound.session.exec("ls -A . .agents/skills")).stdout.split() == [
            *(".:", ".agents", ".agents/skills:", "dotted", "git-hooks", "nested")
        ]
        assert [f"{name}/SKILL.md: it is left out" in warnings(bound) for name in ("huge", "broken")] == [True, True]


async def test_nothing_comes_in_from_outside_the_source(tmp_path):
    fill(tmp_path, {"secret/SKILL.md": skill("secret", "hunter2"), "secret/key": "hunter2"})
    links = {
        "linked": tmp_path / "secret",
        "thief/SKILL.md": tmp_path / "secret/SKILL.md",
        "greet/key": Path("../../secret/key"),
        "greet/all": tmp_path,
        "greet/loop": Path("."),
        "greet/shared": Path("../common"),
    }
    source = fill(tmp_path / "skills", GREET | links | {"common/notes": "shared", "greet/.env": "hunter2"})
    async with Runner.bind(skilled(LocalDirSkillSource(path=source))) as bound:
        assert "hunter2" not in await bound.instructions()
        assert (await bound.session.exec("grep -R hunter2 .; cat .agents/skills/greet/shared/notes")).stdout == "shared"
        assert all(
            f"{name} is left out" in warnings(bound)
            for name in ("linked", "thief/SKILL.md", "key", "all", "loop", ".env")
        )


async def test_two_skills_with_one_name_are_both_named(tmp_path):
    source = LocalDirLazySkillSource(path=fill(tmp_path, GREET))
    with pytest.raises(ConfigError, match=f"named 'greet': {tmp_path}/greet/SKILL.md and the inline skill 'greet'"):
        await Runner.run(skilled(source, InlineSkill(name="greet", description="x"), turns=[say()]), "go")


async def test_the_users_own_folder_is_left_alone(tmp_path):
    project = fill(tmp_path / "project", {".agents/skills/greet/SKILL.md": "mine"})
    workspace = {"entries": {".": {"type": "local_dir", "path": project}}}
    async with Runner.bind(
        skilled(LocalDirSkillSource(path=fill(tmp_path / "s", GREET)), workspace=workspace)
    ) as bound:
        folder = (await bound.call("load_skill", {"name": "greet"})).text.split()[6].rstrip(",")
        assert (
            await bound.session.exec(f"{folder}scripts/hello; cat .agents/skills/greet/SKILL.md")
        ).stdout == "hello there\nmine"
        assert not await bound.session.changes()
    assert contents(project) == {".agents/skills/greet/SKILL.md": "mine"}


async def test_a_skill_that_the_agent_writes_is_its_work(tmp_path):
    turns = [shell("mkdir .agents/skills/new; touch .agents/skills/{new,greet}/SKILL.md"), say()]
    result = await Runner.run(skilled(LocalDirSkillSource(path=fill(tmp_path, GREET)), turns=turns), "go")
    assert kinds(result.changes) == {".agents/skills/new/SKILL.md": "added"}


async def test_among_500_the_prompt_keeps_its_budget_and_the_right_one_is_found(tmp_path):
    files = {f"s{n}/SKILL.md": skill(f"s{n}", f"Use when working with files of kind {n}. " * 5) for n in range(499)}
    files["zz/SKILL.md"] = skill("zz", "Converts spreadsheets to charts.")
    async with Runner.bind(skilled(LocalDirLazySkillSource(path=fill(tmp_path, files)))) as bound:
        assert len(await bound.instructions()) < 6500
        found = await bound.call("search_skills", {"query": "make a chart from this spreadsheet file"})
        assert found.text.startswith("- zz: Converts")


async def test_a_clone_takes_a_ref_and_is_cached(tmp_path):
    origin = repository(tmp_path / "origin", {f"skills/{path}": text for path, text in GREET.items()})
    git(origin, "tag", "v1")
    commit(origin, {"skills/greet/SKILL.md": skill("greet", "Newer.")})

    async def seen(**settings):
        async with Runner.bind(
            skilled(GitRepoLazySkillSource(url=origin.as_uri(), subdir="skills", **settings))
        ) as bound:
            return (await bound.instructions()).rpartition(": ")[2], "earlier clone" in warnings(bound)

    assert await asyncio.gather(seen(ref="v1"), seen()) == [("Says hello.", False), ("Newer.", False)]
    commit(origin, {"skills/greet/SKILL.md": skill("greet", "Newest.")})
    assert [await seen(), await seen(refresh=0)] == [("Newer.", False), ("Newest.", False)]
    shutil.rmtree(origin)
    assert await seen(refresh=0) == ("Newest.", True)


def test_processes_that_fetch_at_once_share_one_clone(tmp_path):
    url = repository(tmp_path, GREET).as_uri()
    program = f"from augments.sandbox.capabilities.skills.cache import *; print(cached_clone({url!r}, None, 60, print))"
    fetchers = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    [clone] = {fetcher.communicate()[0].strip() for fetcher in fetchers}
    assert contents(Path(clone)) == GREET


async def test_a_repository_that_wants_a_password_fails_and_never_asks(server, monkeypatch, tmp_path):
    server.listing_reply = Reply(status=401, headers={"www-authenticate": "Basic"})
    monkeypatch.setenv("SSH_ASKPASS", str(fill(tmp_path, {"ask": f"#!/bin/sh\ntouch {tmp_path}/asked"}) / "ask"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(WorkspaceError, match=r"cannot clone .* prompts disabled"):
        await Runner.run(skilled(GitRepoSkillSource(url=server.url), turns=[say()]), "go")
    assert not (tmp_path / "asked").exists()


async def test_a_loaded_skill_outlasts_compactions(server):
    work = [calling("run_command", command=f"seq {n} 320") for n in range(25)]
    replies = iter([calling("load_skill", name="style"), *work, Reply("done")])
    server.answer = lambda request: Reply("notes") if "about to be shortened" in request.text else next(replies)
    styled = skilled(
        InlineSkill(name="style", description="x", content="Always use tabs."), model=server.model(context_window=4000)
    )
    result = await Runner.run(styled.use("compaction"), "go")
    assert len(logged(result, "history_replaced")) > 1
    assert "Always use tabs." in server.requests[-1].text
