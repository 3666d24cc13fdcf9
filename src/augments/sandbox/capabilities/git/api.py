"""The Python API of the git capability. A git failure raises `ToolError`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import PrivateAttr

from augments.core.errors import ToolError
from augments.core.spec import Safe
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.git import records
from augments.sandbox.capabilities.git.records import Branch, Commit, FileChange, Status
from augments.sandbox.capabilities.git.repository import Repository
from augments.sandbox.workspace.commits import branch_problem
from augments.sandbox.workspace.manifest import WorkspacePath

Paths = str | Sequence[str]
_IDENTITY = {"user.name": "Agent", "user.email": "agent@sandbox.invalid"}


class GitApi(SandboxCapability):
    """The settings and the methods of `GitCapability`."""

    path: Annotated[WorkspacePath, Safe()] = "."
    """The top of the repository, in the workspace."""
    read_only: Annotated[bool, Safe()] = False
    """Whether the model gets only the tools that read."""

    _repository: Repository | None = PrivateAttr(default=None)

    @property
    def _git(self) -> Repository:
        session = self.session  # this raises while the capability is unbound
        self._repository = self._repository or Repository(session, self.path)
        return self._repository

    async def status(self) -> Status:
        """The branch, the commit, the changed files and the number of stashes."""
        await self._git.refresh()
        text = await self._git.run("status", "--porcelain=v2", "--branch", "--untracked-files=all", "--renames", "-z")
        stashes = await self._git.attempt("rev-list", "--walk-reflogs", "--count", "refs/stash", "--")
        return records.status(text, int(stashes.stdout or 0))

    async def changes(self) -> tuple[FileChange, ...]:
        """The files that are staged, changed, untracked or conflicted."""
        return (await self.status()).changes

    async def diff(self, paths: Paths = (), *, staged: bool = False, ref: str | None = None) -> str:
        """Show unstaged changes, or staged ones. With `ref`, compare with that commit, or within a range `A..B`."""
        options = ["--no-ext-diff", "--no-textconv", "--find-renames", *["--cached"] * staged]
        await self._git.refresh()
        # Check the arguments first: given a blob or an outside path, git diff would show files other than `paths`.
        ends = (await self._git.run("rev-parse", *_revision(ref), "--")).split()[:-1] if ref else []
        commits = [f"{end}^{{commit}}" for end in ends] or ["--all"]
        await self._git.run("rev-list", "--max-count=0", *commits, "--", *_as_list(paths))
        return await self._git.run("diff", *options, *_revision(ref), "--", *_as_list(paths))

    async def stage(self, paths: Paths = ".") -> None:
        """Paths are literal. Staging marks a conflicted file as resolved, so it must have no conflict markers."""
        if not (paths := _as_list(paths)):
            return
        if await self._git.run("ls-files", "--unmerged", "--", *paths):
            check = await self._git.attempt("diff", "--check", "--ours", "--diff-filter=UM", "--", *paths)
            conflicted = tuple(f"{change.path}:" for change in await self.changes() if change.kind == "conflicted")
            for line in check.stdout.split("\n"):
                if line.startswith(conflicted) and line.endswith("leftover conflict marker"):
                    raise ToolError(f"{line}; resolve the conflict before you stage the file")
        await self._git.mark_hidden()
        await self._git.run("add", "--all", "--", *paths)

    async def unstage(self, paths: Paths = ".") -> None:
        """The working files are not changed. Both sides of a rename are unstaged."""
        if not (paths := _as_list(paths)):
            return
        names = await self._git.run("diff", "--cached", "--name-only", "--no-renames", "-z", "--", *paths)
        chosen = set(names.split("\0"))
        changes = [change for change in await self.changes() if change.path in chosen]
        if conflicted := [change.path for change in changes if change.kind == "conflicted"]:
            raise ToolError(f"{conflicted[0]} is conflicted, and unstaging would forget that; resolve and stage it")
        old = [c.old_path for c in changes if c.kind == "renamed" and c.old_path and c.old_path not in chosen]
        await self._git.run("reset", "--quiet", "--", *paths, *old)

    async def commit(self, message: str, *, all: bool = False) -> Commit:
        """Commit what is staged. `all` stages everything first, new files too."""
        if not message.strip():
            raise ToolError("a commit needs a message")
        if all:
            await self.stage()
        known = (await self._git.attempt("config", "--get-regexp", r"^user\.(name|email)$", ".")).stdout
        identity = [word for key, value in _IDENTITY.items() if key not in known for word in ("-c", f"{key}={value}")]
        await self._git.run(*identity, "commit", "--quiet", "--cleanup=whitespace", "--file=-", stdin=message)
        return (await self.history(limit=1))[0]

    async def history(
        self, *, ref: str | None = None, paths: Paths = (), limit: int = 20, skip: int = 0
    ) -> list[Commit]:
        """Commits from `ref` or HEAD that touch `paths`, newest first. One path is followed through renames."""
        if not ref and "HEAD" not in await self._git.heads():
            return []
        # With --follow, git's own --skip counts commits that it would not have shown.
        options = ["-z", f"--format={records.LOG_FORMAT}", f"--max-count={skip + limit}"]
        options += ["--follow"] * (len(paths := _as_list(paths)) == 1)
        text = await self._git.run("log", *options, *_revision(ref), "--", *paths)
        return [records.commit(record) for record in text.split("\0")[skip:-1]]

    async def branches(self) -> list[Branch]:
        """List the local branches, and then the remote ones."""
        text = await self._git.run("for-each-ref", f"--format={records.REF_FORMAT}", "refs/heads", "refs/remotes")
        return records.branches(text)

    async def create_branch(self, name: str, *, start: str | None = None, switch: bool = False) -> None:
        """Create a branch at `start`, by default HEAD. An existing branch is never moved."""
        if problem := branch_problem(name):
            raise ToolError(problem)
        if not (switch or start or "HEAD" in await self._git.heads()):
            raise ToolError("there is no commit yet for a branch to start at; commit first, or switch to the branch")
        command = ("switch", "--no-track", "--create") if switch else ("branch", "--no-track")
        await self._git.run(*command, name, *_revision(start))

    async def switch_branch(self, name: str) -> None:
        """Uncommitted changes are kept. If any would be lost, the branch is not switched."""
        await self._git.run("switch", "--", name)

    async def apply(self, branch: str, *, to: str | os.PathLike[str] | None = None) -> Path:
        """Check the new commits, and make them a new branch of the host's checkout, or of `to`. Return its folder."""
        async with self._git.new_commits(any_branch=True) as commits:
            return await commits.make_branch(branch, self.session.inventory.origins, to)


def _as_list(paths: Paths) -> list[str]:
    return [paths] if isinstance(paths, str) else list(paths)


def _revision(ref: str | None) -> list[str]:
    if ref and ref.startswith("-"):
        raise ToolError(f"{ref!r} would be read as an option; for a branch of that name, write refs/heads/{ref}")
    return [ref] if ref else []
