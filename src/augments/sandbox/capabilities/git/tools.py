"""The git tools."""

import json
import posixpath

from pydantic import Field

from augments.core.spec import Spec
from augments.core.tools import Effect, ToolCall
from augments.sandbox.capabilities.api_tools import ApiTool, tool_name
from augments.sandbox.capabilities.git.api import GitApi
from augments.sandbox.capabilities.git.records import Commit, FileChange
from augments.sandbox.capabilities.results import PageNumber, page_rows, paged


def _name(path: str) -> str:
    """Show an unusual name as the JSON string that the model would pass to a tool."""
    plain = path.isprintable() and path == path.strip() and not {'"', "\\"} & set(path)
    return path if plain else json.dumps(path)


def _change(change: FileChange) -> str:
    where = "" if change.kind in ("untracked", "conflicted") else "staged " if change.staged else "unstaged "
    origin = f"{_name(change.old_path)} -> " if change.old_path else ""
    return f"{where}{change.kind}: {origin}{_name(change.path)}"


def _commit(commit: Commit) -> str:
    subject = commit.message.partition("\n")[0][:200]
    return f"{commit.hash[:12]} {commit.date.isoformat()} {commit.author[:80]} <{commit.email[:80]}> {subject}"


def _files(git: GitApi, paths: list[str]) -> list[str]:
    return [f"workspace:file:{posixpath.normpath(posixpath.join(git.path, path, '**'))}" for path in paths or ["."]]


class _Page(Spec):
    page: PageNumber = 1


class StatusTool(ApiTool[GitApi]):
    verb = "status"
    touches = "git:index"
    description = "Show the branch, the changed files and the number of stashes."
    parameters = _Page

    async def run(self, arguments: _Page, call: ToolCall) -> str:
        status = await self.api.status()
        lines = [f"branch {status.branch}" if status.branch else "detached HEAD"]
        lines[0] += f" at {status.commit[:12]}" if status.commit else ", with no commits yet"
        lines += [f"stashes: {status.stash_count}"] * bool(status.stash_count)
        lines += map(_change, sorted(status.changes, key=lambda change: change.kind != "conflicted"))
        lines += ["no changes"] * (not status.changes)
        return await paged("\n".join(lines), arguments.page, self.services)


class _Diff(Spec):
    paths: list[str] = []
    staged: bool = False
    ref: str | None = None
    """Compare with this commit, or within a range A..B."""
    page: PageNumber = 1


class DiffTool(ApiTool[GitApi]):
    verb = "diff"
    description = "Show unstaged changes to tracked files, or staged ones."
    parameters = _Diff

    def resources(self, arguments: _Diff) -> tuple[str, ...]:
        return ("git:history" if arguments.ref else "git:index", *_files(self.api, arguments.paths))

    async def run(self, arguments: _Diff, call: ToolCall) -> str:
        text = await self.api.diff(arguments.paths, staged=arguments.staged, ref=arguments.ref)
        return await paged(text or "no differences", arguments.page, self.services)


class _Log(Spec):
    ref: str | None = None
    paths: list[str] = []
    page: PageNumber = 1


class LogTool(ApiTool[GitApi]):
    verb = "log"
    touches = "git:history"
    description = "List commits, newest first."
    parameters = _Log

    async def run(self, arguments: _Log, call: ToolCall) -> str:
        rows = page_rows(self.services, width=410)
        commits = await self.api.history(
            ref=arguments.ref, paths=arguments.paths, limit=rows + 1, skip=(arguments.page - 1) * rows
        )
        more = [f"[more; ask for page {arguments.page + 1}]"] * (len(commits) > rows)
        return "\n".join([*map(_commit, commits[:rows]), *more]) or "no commits"


class BranchesTool(ApiTool[GitApi]):
    verb = "branches"
    touches = "git:history"
    description = "List branches. The current one has a star."
    parameters = _Page

    async def run(self, arguments: _Page, call: ToolCall) -> str:
        lines = (
            f"{'* ' * b.current}{b.name} {b.commit[:12]}{' (remote)' * b.remote}" for b in await self.api.branches()
        )
        return await paged("\n".join(lines) or "no branches", arguments.page, self.services)


class _Stage(Spec):
    paths: list[str] = Field(min_length=1)
    unstage: bool = False


class StageTool(ApiTool[GitApi]):
    verb, effect = "stage", Effect.WRITE
    touches = "git:index"
    description = 'Stage files or folders, or unstage them. "." is everything.'
    parameters = _Stage

    async def run(self, arguments: _Stage, call: ToolCall) -> str:
        await (self.api.unstage if arguments.unstage else self.api.stage)(arguments.paths)
        staged = [_change(change) for change in await self.api.changes() if change.staged]
        more = [f"[{len(staged) - 50:,} more; see {tool_name(self.api, StatusTool.verb)}]"] * (len(staged) > 50)
        return "\n".join(staged[:50] + more) or "nothing is staged"


class _Commit(Spec):
    message: str
    all: bool = False
    """Stage everything first, new files too."""


class CommitTool(ApiTool[GitApi]):
    verb, effect = "commit", Effect.WRITE
    description = "Commit what is staged."
    parameters = _Commit

    def resources(self, arguments: _Commit) -> tuple[str, ...]:
        return ("git:index", "git:history")

    async def run(self, arguments: _Commit, call: ToolCall) -> str:
        return f"committed {_commit(await self.api.commit(arguments.message, all=arguments.all))}"


class _Switch(Spec):
    branch: str
    create: bool = False
    start: str | None = None
    """Create it at this commit, not at HEAD."""


class SwitchTool(ApiTool[GitApi]):
    verb, effect = "switch", Effect.WRITE
    description = "Switch to a branch, or create one and switch to it."
    parameters = _Switch

    def resources(self, arguments: _Switch) -> tuple[str, ...]:
        keeps_files = arguments.create and not arguments.start
        return (f"git:branch:{arguments.branch}", *([] if keeps_files else _files(self.api, [])))

    async def run(self, arguments: _Switch, call: ToolCall) -> str:
        if arguments.create or arguments.start:
            await self.api.create_branch(arguments.branch, start=arguments.start, switch=True)
        else:
            await self.api.switch_branch(arguments.branch)
        return f"on branch {(await self.api.status()).branch}"


TOOLS = (StatusTool, DiffTool, LogTool, BranchesTool, StageTool, CommitTool, SwitchTool)
