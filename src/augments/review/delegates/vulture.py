"""Unused code. vulture cannot see uses by a framework, a base class or an outside caller, so its list is filtered."""

import ast
import re

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.project import MARKERS
from augments.review.report import Finding
from augments.review.source import PythonFile

_ROW = re.compile(r"(?m)^(.+?):(\d+): (unused \w+ '(\w+)'|.+) \((\d+)% confidence, (\d+) lines?\)$")


class Vulture(ReviewCheck):
    name = "vulture"
    description = "Unused and unreachable code, by vulture."

    async def run(self, context: ReviewContext) -> list[Finding]:
        if not (paths := [f"./{path}" for path in context.files if context.file_at(path)]):
            return []
        done = await context.run("vulture", "--sort-by-size", *paths, ok=(0, 3))
        exported, findings = _exported_names(context), []
        for path, line, message, name, _, size in _ROW.findall(done.stdout):
            file = context.file_at(path)
            if not file or file.role != "source" or path.endswith(".pyi"):
                continue
            if not name:
                rule, priority, confidence = "dead", 2, 0.9
            elif name in exported or not _is_unused(file, name, int(line), message.startswith("unused method")):
                continue
            else:
                rule, priority, confidence = ("unused", 2, 0.6) if _is_private(name) else ("unused", 3, 0.4)
            where = Finding(path=file.path, line=int(line), end_line=int(line) + int(size) - 1, message=message)
            findings.append(where.replace(rule=rule, priority=priority, confidence=confidence))
        return findings


def _exported_names(context: ReviewContext) -> set[str]:
    """Names that are there for others to use: exports and entry points."""
    exported = {name for file in context.files.values() if file.is_package or file.declared for name in file.exports}
    packaging = b"".join(context._reading.data.get(name, b"") for name in MARKERS).decode(errors="replace")
    return exported | set(re.findall(r":(\w+)", packaging))


def _is_unused(file: PythonFile, name: str, line: int, is_method: bool) -> bool:
    """Whether this is a function or a class that no decorator, base class or outside caller may be using."""
    node = file.names.get(name)
    if is_method and _is_private(name) and file.tree:
        node = next((node for node in ast.walk(file.tree) if getattr(node, "lineno", 0) == line), None)
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    is_public_subclass = isinstance(node, ast.ClassDef) and node.bases and not _is_private(name)
    return node.lineno == line and not node.decorator_list and not is_public_subclass


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("_")
