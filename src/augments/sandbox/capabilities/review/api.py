"""Review the workspace from Python. Every read and every program goes through the session."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from subprocess import CompletedProcess
from typing import Annotated

from pydantic import PrivateAttr

from augments.core.errors import ConfigError
from augments.core.spec import HostPath, Safe
from augments.review.context import ReviewCheck, build_context
from augments.review.loading import load_checks
from augments.review.pipeline import run_checks, select
from augments.review.project import Project, Skipped
from augments.review.report import ReviewReport
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.session.session import SandboxSession

_MAX_OUTPUT = 32 * 1024 * 1024


class Workspace(Project):
    trusted = True  # what its settings name runs in the sandbox

    def __init__(self, session: SandboxSession) -> None:
        self._session, self.root = session, session.root

    def relative(self, path: str) -> str:
        return posixpath.relpath(posixpath.join(self.root, path), self.root)

    def cache(self) -> str:
        return f"{self._session.scratch}/review"

    async def list(self, folders: Sequence[str]) -> dict[str, str]:
        return await self._session.list(folders)

    async def read(self, path: str, length: int) -> bytes:
        return await self._session.read(path, length=length, limit=length)

    async def run(self, argv: Sequence[str], env: Mapping[str, str]) -> CompletedProcess[bytes]:
        result = await self._session.exec(argv, self.root, env=env, max_output=_MAX_OUTPUT)
        if result.exit_code == 127:
            raise Skipped(f"{argv[0]} is not installed in the sandbox")
        if result.timed_out:
            raise TimeoutError(f"{argv[0]} took over the sandbox's limit of {self._session.limits.timeout:g} s")
        if result.truncated or result.exit_code is None:
            raise ChildProcessError(f"{argv[0]} {'printed too much' if result.truncated else 'was killed'}")
        return CompletedProcess(argv, result.exit_code, result.stdout_bytes, result.stderr_bytes)


class ReviewApi(SandboxCapability):
    """The settings and the methods of `ReviewCapability`."""

    skip: Annotated[tuple[str, ...], Safe()] = ()
    """Checks that never run."""
    checks: HostPath | None = None
    """A folder of your own checks. They run on the host."""

    _checks: dict[str, ReviewCheck] = PrivateAttr(default_factory=dict)
    _offered: dict[str, ReviewCheck] = PrivateAttr(default_factory=dict)
    """The checks that `skip` does not exclude."""
    _last: tuple[object, ReviewReport] | None = PrivateAttr(default=None)
    """The tool's last arguments and their report, so that later pages are consistent and need no new review."""

    async def initialize(self) -> None:
        self._checks = load_checks([self.checks] if self.checks else [])
        self._offered, self._last = select(self._checks, (), self.skip), None

    async def review(
        self, path: str = ".", *, only: Collection[str] = (), skip: Collection[str] = (), since: str | None = None
    ) -> ReviewReport:
        """Review the workspace as it is now, and report on what is under `path`. The rest is as `review_project`."""
        if barred := sorted({*only} & {*self.skip}):
            raise ConfigError(f"this agent's settings skip {', '.join(barred)}")
        workspace, chosen = Workspace(self.session), select(self._checks, only, (*skip, *self.skip))
        context = await build_context(workspace)
        if (named := context._reading.settings.checks) and not self.checks:
            context.notes.append(f"the checks in {named} did not run: none runs from the workspace")
        return await run_checks(context, chosen, workspace.relative(path), since)
