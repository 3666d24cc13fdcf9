import json
import os
from datetime import UTC, datetime

import pytest
from support.agents import agent, call, logged, say, shell
from support.folders import commit, contents, fill, git, repository
from support.processes import augments

from augments import ConfigError, Runner, ToolError, WorkspaceError
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs.branches import has_commits, make_branch
from augments.runner.stored_runs.cleanup import collect
from augments.sandbox.capabilities.git import repository as bundling
from augments.sandbox.capabilities.git.records import FileChange
from augments.sandbox.workspace.commits import checked
from augments.sandbox.workspace.store import Store


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "project", {"a.txt": "one\n", "b.txt": "bee\n" * 9, ".env": "KEY=1\n"})


def using(folder, *turns, **settings):
    workspace = {"entries": {".": {"type": "local_dir", "path": folder}}} if folder else {}
    return agent(*turns, capabilities=["shell", "git"], workspace=workspace, **settings)


async def sh(bound, line):
    result = await bound.session.exec(line)
    assert result.exit_code == 0, result.stderr
    return result.stdout


async def test_an_empty_repository_with_no_identity_and_odd_names():
    async with Runner.bind(using(None)) as bound:
        api = bound.get("git")
        for tool in ("git_status", "git_diff", "git_log", "git_branches"):
            assert "the workspace is not a git repository" in (await bound.call(tool)).error
        await sh(bound, "git init -q -b main")
        assert (await bound.call("git_status")).data == "branch main, with no commits yet\nno changes"
        assert (await api.history(), await api.branches(), await api.diff(staged=True)) == ([], [], "")
        names = sorted(["--all", "*", ":(top)", "a b", "caf\udce9", 'né\n"w"', "sub/ü"])
        await bound.session.write_all(dict.fromkeys(names, b"x\n"))
        shown = [line.removeprefix("untracked: ") for line in (await bound.call("git_status")).data.split("\n")[1:]]
        assert [json.loads(name) if name[0] == '"' else name for name in shown] == names
        for count, name in enumerate(names, 1):
            assert len((await bound.call("git_stage", {"paths": [name]})).data.split("\n")) == count
        await api.unstage(["--all", "*"])
        made = await api.commit("-m first\n\n# kept")
        assert (made.author, made.message, made.hash) == ("Agent", "-m first\n\n# kept", (await api.status()).commit)
        assert abs(datetime.now(UTC) - made.date).days == 0
        assert await api.changes() == (FileChange("*", "untracked"), FileChange("--all", "untracked"))
        assert "nothing added to commit" in (await bound.call("git_commit", {"message": "again"})).error
        for tool, arguments, error in [
            ("git_switch", {"branch": "-f", "create": True}, "cannot name a branch"),
            ("git_switch", {"branch": "--orphan=x"}, "invalid reference"),
            ("git_diff", {"ref": "--output=a b"}, "would be read as an option"),
            ("git_log", {"ref": "nope"}, "bad revision"),
            ("git_diff", {"ref": "nope"}, "bad revision"),
            ("git_diff", {"ref": "HEAD:sub/ü", "paths": ["a b"]}, "expected commit type"),
            ("git_diff", {"paths": ["a b", "../x"]}, "outside repository"),
            ("git_stage", {"paths": ["../x"]}, "outside repository"),
        ]:
            assert error in (await bound.call(tool, arguments)).error


async def test_renames_stashes_conflicts_and_a_detached_head(project):
    git(project, "config", "user.name", "Owner")
    async with Runner.bind(using(project)) as bound:
        api = bound.get("git")
        await sh(bound, "echo x >> a.txt; git stash -q; git mv b.txt c.txt; echo more >> c.txt")
        status = await api.status()
        assert (status.branch, status.stash_count) == ("main", 1)
        assert status.changes == (FileChange("c.txt", "renamed", True, "b.txt"), FileChange("c.txt", "modified"))
        assert ("+more" in await api.diff(), "rename from b.txt" in await api.diff(staged=True)) == (True, True)
        await api.unstage("./c.txt")
        assert await api.changes() == (FileChange("b.txt", "deleted"), FileChange("c.txt", "untracked"))
        assert (await api.commit("move", all=True)).author == "Owner"
        assert [each.message for each in await api.history(paths="c.txt", skip=1)] == ["first"]
        await api.create_branch("other")
        for branch in ("other", "main"):
            assert (await bound.call("git_switch", {"branch": branch})).data == f"on branch {branch}"
            await bound.session.write("a.txt", f"{branch}\n")
            await api.commit(branch, all=True)
        assert [(each.name, each.current) for each in await api.branches()] == [("main", True), ("other", False)]
        await bound.session.exec("git merge other")
        assert await api.changes() == (FileChange("a.txt", "conflicted"),)
        with pytest.raises(ToolError, match=r"a\.txt is conflicted"):
            await api.unstage()
        assert [await api.diff(ref=ref) != "" for ref in ("main..other", "main...other", "main..")] == [
            True,
            True,
            False,
        ]
        with pytest.raises(ToolError, match=r"a\.txt:1: leftover conflict marker"):
            await api.commit("merge", all=True)
        await bound.session.write("a.txt", "both\n")
        merged = await api.commit("merge", all=True)
        await sh(bound, "git switch -q --detach")
        assert (await bound.call("git_status")).data == f"detached HEAD at {merged.hash[:12]}\nstashes: 1\nno changes"
        await api.apply("merged")
    assert git(project, "show", "merged:a.txt", "merged:.env") == "both\nKEY=1\n"


async def test_two_repositories_each_have_their_tools(project, tmp_path):
    folders = {"app": project, "docs": repository(tmp_path / "docs", {"index.md": ""})}
    entries = {name: {"type": "local_dir", "path": folder} for name, folder in folders.items()}
    both = [{"type": "git", "id": name, "path": name} for name in folders]
    async with Runner.bind(agent(capabilities=both, workspace={"entries": entries})) as bound:
        await bound.session.write("docs/new.md", "")
        said = [(await bound.call(f"{name}_status")).data.split("\n")[1:] for name in folders]
        assert said == [["no changes"], ["untracked: new.md"]]
        assert "The docs_* tools work on the repository in docs," in await bound.instructions()


async def test_long_output_is_paged_and_plan_mode_only_reads(project):
    for number in range(31):
        git(project, "commit", "-q", "--allow-empty", "-m", f"number {number}")
    fill(project, {"a.txt": "".join(f"line {number}\n" for number in range(3000))})
    async with Runner.bind(using(project, mode="plan")) as bound:
        assert not {"git_stage", "git_commit", "git_switch"} & {tool.name for tool in await bound.tools()}
        first, second = [(await bound.call("git_diff", {"page": page})).data for page in (1, 2)]
        assert first.removesuffix("[page 1 of 2; ask for page 2]") + second == await bound.get("git").diff()
        assert (await bound.call("git_diff", {"page": 3})).error == "there is no page 3; the last is 2"
        logs = [(await bound.call("git_log", {"page": page})).data.split("\n") for page in (1, 2)]
        assert (len(logs[0]), logs[0][-1], len(logs[1])) == (31, "[more; ask for page 2]", 2)
        bound.get("git").context.services.max_result = 2000  # as for a model with a window of 4,000 tokens
        pages = [(await bound.call("git_log", {"page": page})).data for page in range(1, 17)]
        assert [row for page in pages for row in page.split("\n") if row[0] != "["] == logs[0][:-1] + logs[1]
        assert max(map(len, pages)) < 2000


@pytest.mark.slow
async def test_commits_come_home_as_a_branch_and_nothing_else_is_touched(project, tmp_path):
    fill(project / ".git/hooks", {"reference-transaction": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    turns = [shell("echo two > a.txt && git read-tree HEAD"), call("git_commit", message="by tool", all=True), say()]
    turns += [shell("git switch -qc side && touch .envrc && git add -A && git commit -qm 'by shell'")]
    turns += [shell("git switch -q main && git reset -q --hard HEAD~ && echo loose > b.txt"), say()]
    run = await Runner.run(using(project, *turns), "go")
    await Runner.resume(run.run_id, "more")
    for digest, _ in Store().objects():  # so old that gc keeps only what a run names
        os.utime(Store().path(digest), (0, 0))
    collect(3600)
    before = contents(project), (project / ".git/index").read_bytes(), git(project, "rev-parse", "HEAD")
    done = augments("apply", run.run_id, "--branch", "work/it")
    assert [line.split(" ", 1)[1] for line in done.stdout.splitlines()] == ["by tool", "by shell"], done.stderr
    assert ("review .envrc" in done.stderr, "left uncommitted in b.txt\n" in done.stderr) == (True, True)
    assert git(project, "diff", "--name-status", "main", "work/it") == "A\t.envrc\nM\ta.txt\n"
    assert before == (contents(project), (project / ".git/index").read_bytes(), git(project, "rev-parse", "HEAD"))
    assert ((tmp_path / "ran").exists(), git(project, "fsck", "--strict")) == (False, "")

    log = RunLog.find(run.run_id)
    assert (has_commits(log), (await make_branch(log, "work/it", None)).folder) == (True, project)
    stranger = commit(repository(tmp_path / "stranger", {"x": "x"}), {"y": "y"})
    for name, to, kind, error in [
        ("main", None, WorkspaceError, "has a branch main already"),
        ("work", None, WorkspaceError, "has a branch work/it already"),
        ("-x", None, ConfigError, "cannot name a branch"),
        ("new", tmp_path, ConfigError, "not the top of a git checkout"),
        ("new", stranger, WorkspaceError, "may lack the history"),
    ]:
        with pytest.raises(kind, match=error):
            await make_branch(log, name, to)
    assert git(stranger, "branch") == "* main\n"


async def test_a_file_that_git_stores_with_other_line_endings_counts_as_committed(project):
    commit(project, {".gitattributes": "*.bat text eol=crlf\n"})
    turns = [shell(r"printf 'dir\r\n' > a.bat && git add a.bat && git commit -qm bat && rm b.txt"), say()]
    run = await Runner.run(using(project, *turns), "go")
    assert (await make_branch(RunLog.find(run.run_id), "new", None)).uncommitted == ["b.txt"]


async def test_a_bundle_that_fails_the_check_stays_out(project):
    dot_git = "printf '100644 blob %s\\t.GIT\\n' $(git rev-parse HEAD:a.txt) | git mktree"
    async with Runner.bind(using(project)) as bound:
        api, before = bound.get("git"), sorted((project / ".git").rglob("*"))
        for line, error in [
            ("git rm -q --sparse .env && git commit -qm gone", "'.env', which is hidden"),
            ("git update-ref HEAD $(git commit-tree -m root HEAD^{tree})", "do not descend"),
            (f"git update-ref HEAD $(git commit-tree -m odd -p HEAD $({dot_git}))", "hasDotgit"),
        ]:
            await sh(bound, f"git switch -q --detach && {line}")
            with pytest.raises(WorkspaceError, match=error):
                await api.apply("new")
            await sh(bound, "git update-ref HEAD main && git reset -q")
        await sh(bound, "git commit -q --allow-empty -m fine")
        bundle, original = await api._git.bundle(), bound.session.inventory.tree
        cut = Store().put([Store().read(bundle.file)[:-30]])
        for broken, error in [({"commit": "1" * 40}, "must hold one ref"), ({"file": cut}, "index-pack failed")]:
            with pytest.raises(WorkspaceError, match=error):
                async with checked(bundle._replace(**broken), original, ()):
                    pass
    assert sorted((project / ".git").rglob("*")) == before


async def test_commits_past_the_limit_do_not_end_the_run(project, monkeypatch):
    monkeypatch.setattr(bundling, "MAX_BUNDLE", 1 << 20)
    turns = [shell("head -c 1200000 /dev/urandom > big"), call("git_commit", message="big", all=True), say()]
    run = await Runner.run(using(project, *turns), "go")
    assert (run.status, "cannot be kept" in logged(run, "notice")[-1].text) == ("completed", True)
    with pytest.raises(WorkspaceError, match="limit of 1 MiB; without --branch"):
        await make_branch(RunLog.find(run.run_id), "new", None)
