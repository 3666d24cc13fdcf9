"""The review's tools."""

from augments.core.errors import ToolError, unknown
from augments.core.spec import Spec
from augments.core.text import counted
from augments.core.tools import CapabilityResult, Effect, ToolCall
from augments.review.context import build_context
from augments.review.report import finding_lines, summary_lines
from augments.sandbox.capabilities.api_tools import ApiTool
from augments.sandbox.capabilities.results import PageNumber, page_size, pick_page
from augments.sandbox.capabilities.review.api import ReviewApi, Workspace

RESOURCE = "workspace:file:**"
"""Whatever the path, the whole project is read."""


class _Paged(Spec):
    page: PageNumber = 1


class _ReviewTool(ApiTool[ReviewApi]):
    touches = RESOURCE

    def _page(self, rows: list[tuple[str, str]], number: int) -> str:
        """Each row is a heading and a line. A page that starts under a heading repeats it."""
        pages, last, room = [""], "", page_size(self.api.context.services)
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

    def __init__(self, api: ReviewApi) -> None:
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


TOOLS = (ReviewTool, ModuleTool)
