"""The review capability. Every read and every program goes through the session."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from subprocess import CompletedProcess
from typing import Annotated, Literal

from pydantic import PrivateAttr

from augments.core.errors import ConfigError, ToolError, unknown
from augments.core.spec import HostPath, Safe, Spec
from augments.core.text import counted
from augments.core.tools import CapabilityResult, Effect, ToolCall
from augments.review.context import ReviewCheck, build_context
from augments.review.loading import load_checks
from augments.review.pipeline import run_checks, select
from augments.review.project import Project, Skipped
from augments.review.report import ReviewReport, finding_lines, summary_lines
from augments.sandbox.capabilities.api_tools import ApiCapability, ApiTool, ToolTypes
from augments.sandbox.capabilities.results import PageNumber, page_size, pick_page
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import Manifest, Mount

_MAX_OUTPUT = 32 * 1024 * 1024
RESOURCE = "workspace:file:**"
"""A review reads the whole project, whichever path it reports on."""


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


class ReviewCapability(ApiCapability):
    """Find the hot spots in the workspace's Python code.

    Its id is the prefix of its tools' names. The programs that its checks call run in the sandbox.
    """

    type: Literal["review"] = "review"
    skip: Annotated[tuple[str, ...], Safe()] = ()
    """Checks that never run."""
    checks: HostPath | None = None
    """A folder of your own checks. They run on the host."""

    _checks: dict[str, ReviewCheck] = PrivateAttr(default_factory=dict)
    _offered: dict[str, ReviewCheck] = PrivateAttr(default_factory=dict)
    """The checks that `skip` does not exclude."""
    _last: tuple[object, ReviewReport] | None = PrivateAttr(default=None)
    """The tool's last arguments and their report, so that later pages are consistent and need no new review."""

    def _tool_types(self) -> ToolTypes:
        return ReviewTool, ModuleTool

    def resources(self) -> Sequence[str]:
        return (RESOURCE,)

    def process_manifest(self, manifest: Manifest) -> Manifest:
        for mount in manifest.entries.values():
            if self.checks and isinstance(mount, Mount) and mount.writable:
                ours, theirs = self.checks.resolve(), mount.path.resolve()
                if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
                    raise ConfigError(f"the checks in {ours} run on the host, so no writable mount may hold them")
        return manifest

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
            context.notes.append(f"the checks in {named} did not run: checks are never loaded from the workspace")
        return await run_checks(context, chosen, workspace.relative(path), since)


class _Paged(Spec):
    page: PageNumber = 1


class _ReviewTool(ApiTool[ReviewCapability]):
    touches = RESOURCE

    def _page(self, rows: list[tuple[str, str]], number: int) -> str:
        """Each row is a heading and a line. A page that starts under a heading repeats it."""
        pages, last, room = [""], "", page_size(self.services)
        for heading, line in rows:
            if pages[-1] and len(pages[-1]) + len(heading) + len(line) + 2 > room:
                pages.append("")
                last = ""
            pages[-1] += f"{line}\n" if heading == last else f"{heading}\n{line}\n"
            last = heading
        return pick_page(pages, number)


class _Review(_Paged):
    path: str = "."
    """Report on this folder or file alone."""
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    since: str | None = None
    """A git ref, such as HEAD: report on the files changed since."""


class ReviewTool(_ReviewTool):
    verb, effect = "code", Effect.EXECUTE
    parameters = _Review

    def __init__(self, api: ReviewCapability) -> None:
        super().__init__(api)
        self.description = (
            "Find the hot spots in the Python code, to know what to read first. Findings come by file, worst first: "
            "P0 is broken and P3 a remark. Each is a lead to check. `only` and `skip` take these names:"
        ) + "".join(f"\n{name}: {check.description}" for name, check in self.api._offered.items())

    async def run(self, arguments: _Review, call: ToolCall) -> CapabilityResult:
        asked = arguments.model_dump(exclude={"page"})
        if arguments.page == 1 or self.api._last is None or self.api._last[0] != asked:
            self.api._last = asked, await self.api.review(**asked)
        report = self.api._last[1]
        rows = [("", line) for line in summary_lines(report)] + list(finding_lines(report))
        facts = {"findings": len(report.findings), "skipped": list(report.skipped), "failed": list(report.failed)}
        return CapabilityResult(True, self._page(rows, arguments.page), metadata=facts)


class _Module(_Paged):
    path: str


class ModuleTool(_ReviewTool):
    verb = "module"
    description = "A Python file's length, test and exports, with the files that it imports and that import it."
    parameters = _Module

    async def run(self, arguments: _Module, call: ToolCall) -> str:
        context = await build_context(workspace := Workspace(self.api.session))
        if (file := context.files.get(workspace.relative(arguments.path))) is None:
            raise ToolError(unknown("Python file", arguments.path, context.files))
        parts = {
            file.path: [counted(file.line_count, "line"), f"test: {file.test or 'none'}"],
            "problem:": [f"line {file.problem[0]}: {file.problem[1]}"] if file.problem else [],
            "exports:": file.exports,
            "imports:": sorted(context.graph[file.path]),
            "imported by:": context.importers(file.path),
        }
        return self._page([(part, f"  {line}") for part, lines in parts.items() for line in lines], arguments.page)
