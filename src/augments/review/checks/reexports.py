"""Names that a module re-exports from another."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.report import Finding
from augments.review.source import PythonFile

_DYNAMIC = re.compile(r"\b(globals|locals|vars)\(\)|\bexec\(|sys\.modules\[|global_enum")


class Reexports(ReviewCheck):
    name = "reexports"
    description = "Re-exports that are broken, starred, missing from __all__, or made outside a package's __init__."

    def run(self, context: ReviewContext) -> Iterator[Finding]:
        for file in context.files.values():
            if file.tree and file.role == "source":
                yield from _review(file, file.tree, context)


def _review(file: PythonFile, tree: ast.Module, context: ReviewContext) -> Iterator[Finding]:
    here, declared, passed = partial(Finding, path=file.path), file.declared or [], []
    for name in declared:
        if _lacks(file, name, context):
            line = getattr(file.names["__all__"], "lineno", 1)
            yield here(line=line, message=f"__all__ lists {name!r}, which is not defined", priority=1, rule="undefined")
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} if declared and file.is_package else None
    for found in file.imports:
        if not found.target or not found.name or found.when != "always":
            continue
        origin, name = context.files[found.target], found.alias or found.name
        at = partial(here, line=found.line, priority=3, confidence=0.8)
        if name == "*":
            if "__all__" not in origin.names:
                yield at(message=f"`import *` re-exports all of {found.module}, which has no __all__", rule="star")
        elif _lacks(origin, found.name, context):
            message = f"{found.module} has no {found.name!r}"
            yield at(message=message, priority=1, rule="broken", related=(origin.path,))
        elif used is not None and name[0] != "_" and name not in declared and name not in used:
            yield at(message=f"{name!r} is re-exported, but __all__ leaves it out", rule="unlisted")
        elif not file.is_package and (name in declared or found.alias == found.name):
            passed.append(found)
    if passed:
        message = f"it is not a package, but re-exports {', '.join(str(i.name) for i in passed)} from other modules"
        yield here(line=passed[0].line, end_line=passed[-1].line, message=message, priority=3, confidence=0.6)


def _lacks(file: PythonFile, name: str, context: ReviewContext) -> bool:
    """True only if the name is clearly missing. In a package it may be a folder, or a compiled or generated module."""
    if not file.tree or name.startswith("__") or {name, "*", "__getattr__"} & file.names.keys():
        return False
    inner = file.path.rpartition("__init__")[0] + name
    return not _DYNAMIC.search(file.content) and not (file.is_package and inner in context._reading.stems)
