"""The workspace as a project to review: each read and each program goes through the session."""

import posixpath
from collections.abc import Mapping, Sequence
from subprocess import CompletedProcess

from augments.review.project import Project, Skipped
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
