"""The base class of checks, and the context that they get."""

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Iterable, Mapping
from posixpath import normpath
from subprocess import CompletedProcess
from typing import Any

from augments.core.tasks import to_thread
from augments.review.linking import folders_above, import_roots, link_imports, pair_tests
from augments.review.project import Project
from augments.review.reading import ProjectFiles
from augments.review.report import Finding
from augments.review.source import PythonFile, parse


class ReviewContext:
    """What a check is given. The review builds it once, reading each file once, before any check runs."""

    files: dict[str, PythonFile]
    """Each `.py` and `.pyi` file, by its path from the top of the project."""
    graph: dict[str, set[str]]
    """The files that each file imports, including lazy and conditional imports."""
    pyproject: dict[str, Any]
    """What pyproject.toml holds. It is empty if there is none, or if it is not TOML."""
    notes: list[str]
    """Remarks for the report. A check may add its own."""

    def __init__(self, reading: ProjectFiles) -> None:
        self._reading, self.pyproject, self.notes = reading, reading.pyproject, []
        self.files = {path: parse(path, data) for path, data in reading.found.items() if path.endswith((".py", ".pyi"))}
        self._roots = import_roots(reading.found, self.files)
        self.graph = {}
        for path, file in self.files.items():
            link_imports(file, self.files, self._roots)
            self.graph[path] = {found.target for found in file.imports if found.target and found.target != path}
        pair_tests(self.files, self.graph)

    async def run(
        self, *argv: str, ok: Collection[int] = (0,), env: Mapping[str, str] | None = None
    ) -> CompletedProcess[str]:
        """Run a program at the top of the project: under an agent, in the sandbox. `env` adds variables.

        If it is not installed the check is skipped, and if its exit code is not in `ok` the check fails.
        """
        done = await self._reading.project.run(argv, env or {})
        out, errors = os.fsdecode(done.stdout), os.fsdecode(done.stderr)
        if done.returncode not in ok:
            raise ChildProcessError(f"{argv[0]} ended with {done.returncode}: {(errors.strip() or out.strip())[-300:]}")
        return CompletedProcess(argv, done.returncode, out, errors)

    def file_at(self, path: str) -> PythonFile | None:
        """Return the file that a program's output names, if it is under review and passed the preflight check."""
        file = self.files.get(normpath(path.removeprefix(f"{self._reading.project.root}/")))
        return file if file and file.tree and not file.problem else None

    def module(self, path: str) -> str:
        """The dotted name of a file."""
        root = next(root for root in self._roots if root in folders_above(path))
        return path[len(root) :].lstrip("/").rpartition(".")[0].replace("/", ".").removesuffix(".__init__")

    def importers(self, path: str) -> list[str]:
        """The files that import this one."""
        return [other for other, targets in self.graph.items() if path in targets]


async def build_context(project: Project) -> ReviewContext:
    reading = ProjectFiles(project)
    await reading.walk()
    return await to_thread(ReviewContext, reading)


class ReviewCheck(ABC):
    """A subclass in a checks folder is found and run. It is made with no arguments."""

    name: str
    """How `only`, `skip` and findings name it."""
    description: str
    """One line on what it finds. A model reads it."""

    @abstractmethod
    def run(self, context: ReviewContext) -> Iterable[Finding] | Awaitable[Iterable[Finding]]:
        """Return or yield findings. Make it `async` to await `context.run`."""
