"""Run git on one repository of a session, and bundle its new commits."""

import asyncio
import os
import posixpath
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from augments.core.errors import ToolError
from augments.core.tasks import to_thread
from augments.core.text import clip
from augments.sandbox.session.process import ExecResult
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.commits import MAX_BUNDLE, Bundle, Commits, checked, copied_tips
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.paths import join
from augments.sandbox.workspace.store import Store

_MAX_OUTPUT = 16 * 1024**2
_SETTINGS = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=false", "commit.gpgSign=false", "log.showSignature=false"),
    *("core.quotePath=false", "color.ui=never", "gc.auto=0", "maintenance.auto=false"),
)
_OPTIONS = ("--literal-pathspecs", "--no-optional-locks", *(word for each in _SETTINGS for word in ("-c", each)))


class Repository:
    def __init__(self, session: SandboxSession, path: str) -> None:
        self._session, self._path = session, path
        self._tips: list[str] = []
        self._tips_of: Inventory | None = None
        self._lock, self._refreshed = asyncio.Lock(), False

    async def attempt(self, *arguments: str, stdin: str | None = None, limit: int = _MAX_OUTPUT) -> ExecResult:
        """Run git. A non-zero exit code is returned, not raised."""
        if any("\0" in word for word in (*arguments, stdin or "")):
            raise ToolError("git takes no NUL character")
        top = posixpath.normpath(posixpath.join(self._session.root, self._path))
        env = {"GIT_CEILING_DIRECTORIES": posixpath.dirname(top), "LC_ALL": "C"}
        command, given = ["git", "-C", top, *_OPTIONS, *arguments], None if stdin is None else os.fsencode(stdin)
        try:
            async with self._lock:  # two at once could conflict on the index lock
                result = await self._session.exec(command, env=env, stdin=given, max_output=limit)
        except OSError as error:
            raise ToolError(f"git cannot be run in the sandbox: {error.strerror}") from None
        if result.exit_code == 127:
            raise ToolError("git is not installed in the sandbox")
        if result.timed_out:
            raise ToolError(f"git did not end within {self._session.limits.timeout:g} s")
        if result.truncated:
            raise ToolError(f"git {arguments[0]} gave more than the limit of {limit >> 20} MiB")
        if result.exit_code and "not a git repository" in result.stderr.lower():
            where = "the workspace" if self._path == "." else self._path
            raise ToolError(f"{where} is not a git repository; a subfolder of a checkout comes without its history")
        return result

    async def output(self, *arguments: str, stdin: str | None = None, limit: int = _MAX_OUTPUT) -> bytes:
        result = await self.attempt(*arguments, stdin=stdin, limit=limit)
        if result.exit_code != 0:
            raise ToolError(clip((result.stderr or result.stdout).strip(), 4000) or "git failed, and did not say why")
        return result.stdout_bytes

    async def run(self, *arguments: str, stdin: str | None = None) -> str:
        return os.fsdecode(await self.output(*arguments, stdin=stdin))

    async def refresh(self) -> None:
        """Update the index once. It has the host's file times, so git would otherwise reread every file each time."""
        if not self._refreshed:
            await self.attempt("update-index", "-q", "--unmerged", "--refresh")
            self._refreshed = True

    async def mark_hidden(self) -> None:
        """Mark hidden files skip-worktree again. Rebuilding the index drops that mark, and they then look deleted."""
        missing = (await self.run("ls-files", "--deleted", "-z")).split("\0")[:-1]
        if hidden := [path for path in missing if self._session.inventory.hidden.match(join(self._path, path))]:
            await self.run("update-index", "--skip-worktree", "--", *hidden)

    async def heads(self) -> dict[str, str]:
        """The commit of HEAD and of each branch."""
        lines = os.fsdecode((await self.attempt("show-ref", "--head", "--heads")).stdout_bytes).split("\n")
        return {line.partition(" ")[2]: line.partition(" ")[0] for line in lines if line}

    async def bundle(self, any_branch: bool = False) -> Bundle | None:
        """Bundle HEAD's new commits. If it has none and `any_branch` is set, use the branch with the newest commit."""
        # A sync replaces the inventory, and may bring in commits that are not the agent's.
        if self._tips_of is not (inventory := self._session.inventory):
            self._tips, self._tips_of = await copied_tips(inventory.tree, self._path), inventory
        known, heads = "".join(f"^{tip}\n" for tip in self._tips), await self.heads()
        for start in ["HEAD"] * ("HEAD" in heads) + ["--branches"] * any_branch:
            newest = await self.run(
                "rev-list", "-1", "--date-order", "--ignore-missing", start, "--stdin", "--", stdin=known
            )
            if ref := next((ref for ref, commit in heads.items() if commit == newest.strip()), None):
                create = ("bundle", "create", "-", "--ignore-missing", ref, "--stdin")
                data = await self.output(*create, stdin=known, limit=MAX_BUNDLE)
                return Bundle(self._path, heads[ref], await to_thread(Store().put, [data]))
        return None

    @asynccontextmanager
    async def new_commits(self, any_branch: bool = False) -> AsyncIterator[Commits]:
        """Bundle the new commits, and yield them after the host has checked them."""
        if (bundle := await self.bundle(any_branch)) is None:
            raise ToolError("there are no new commits here; commit the changes first")
        async with checked(bundle, self._session.inventory.tree, self._session.inventory.manifest.hidden) as commits:
            yield commits
