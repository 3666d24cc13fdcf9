"""Modules that have no test."""

import ast
from collections.abc import Iterator
from functools import partial

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.graphs import reach
from augments.review.report import Finding
from augments.review.source import PythonFile


class Pairing(ReviewCheck):
    name = "test-pairing"
    description = "Modules that no test imports or is named for."

    def run(self, context: ReviewContext) -> Iterator[Finding]:
        tests = [path for path, file in context.files.items() if file.role == "test"]
        alone = [file for file in context.files.values() if not file.test and _needs_test(file)]
        if not tests and len(alone) > 10:
            paths = tuple(file.path for file in alone)
            yield Finding(path=".", message=f"there are no tests for {len(alone):,} modules", related=paths)
            return
        tested = [*tests, *(path for path, file in context.files.items() if file.test)]
        loaded = reach(context.graph, tested)
        # Being imported by a package's __init__ does not show that anything calls a module.
        used = reach({path: to for path, to in context.graph.items() if not context.files[path].is_package}, tested)
        for file in alone:
            whole = partial(Finding, path=file.path, end_line=file.line_count)
            if file.path not in loaded:
                yield whole(message="no test imports it, even through other modules", confidence=0.7)
            elif file.path not in used or file.line_count > 200:
                yield whole(message="it has no test of its own", priority=3, confidence=0.5)


def _needs_test(file: PythonFile) -> bool:
    if file.role != "source" or file.path.endswith((".pyi", "__main__.py")) or not file.tree:
        return False
    return any(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node in ast.walk(file.tree))
