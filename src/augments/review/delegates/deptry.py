"""Dependencies that are declared and not used, or used and not declared."""

import os
import re

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.project import Skipped
from augments.review.reading import table
from augments.review.report import Finding

_ROW = re.compile(r"(?m)^(.+?)(?::(\d+):\d+)?: (DEP\d+) ('(.+?)'.*)$")


class Deptry(ReviewCheck):
    name = "deptry"
    description = "Unused and undeclared dependencies, by deptry."

    async def run(self, context: ReviewContext) -> list[Finding]:
        output = await _run_deptry(context)
        rows = _ROW.findall(output)
        # deptry guesses the module of an uninstalled package. A wrong guess is reported as unused and as undeclared.
        guessed = set(re.findall(r"module name of package '(.+?)'", output))
        misled = any(rule == "DEP002" and name in guessed for _, _, rule, _, name in rows)
        findings: dict[tuple[str, str], Finding] = {}
        for path, line, rule, message, name in rows:
            if not (_is_needed(context, path, name) if line else _is_required(context, name)):
                continue
            if first := findings.get((rule, name)):
                if (other := os.path.normpath(path)) not in (first.path, *first.related):
                    findings[rule, name] = first.replace(related=(*first.related, other))
                continue
            unsure = name in guessed or (misled and rule == "DEP001")
            findings[rule, name] = Finding(
                path=os.path.normpath(path),
                line=line or _declared_at(context, path, name),
                message=message,
                rule=rule,
                priority=3 if unsure else 1 if rule in ("DEP001", "DEP004") else 2,
                confidence=0.4 if unsure else 0.8,
            )
        return list(findings.values())


async def _run_deptry(context: ReviewContext) -> str:
    ours = {context.module(path).partition(".")[0] for path in context.files}
    options = [f"--known-first-party={name}" for name in sorted(ours)]
    # The project's settings could name any file to write the JSON to.
    done = await context.run("deptry", ".", "--no-ansi", f"--json-output={os.devnull}", *options, ok=(0, 1))
    if "DependencySpecificationNotFoundError" in done.stderr:
        raise Skipped("no pyproject.toml or requirements.txt declares dependencies")
    if done.returncode and not _ROW.search(done.stderr):
        raise ChildProcessError(f"deptry stopped early: {done.stderr.strip()[-300:]}")
    return done.stderr


def _is_needed(context: ReviewContext, path: str, module: str) -> bool:
    """Whether this is a source file that cannot load without the module."""
    if not (file := context.file_at(path)) or file.role != "source":
        return False
    return any(found.when == "always" and found.module.split(".")[0] == module for found in file.imports)


def _is_required(context: ReviewContext, package: str) -> bool:
    """Whether the package is in no extra. An extra may provide a program, or be meant for a user's own code."""
    extras = str(table(context.pyproject, "project", "optional-dependencies"))
    return not re.search(rf"'{re.escape(package)}(?![\w.-])", extras)


def _declared_at(context: ReviewContext, path: str, package: str) -> int:
    text = context._reading.data.get(path, b"").decode(errors="replace")
    place = re.search(rf"""(?im)(^|["']){re.escape(package)}(?![\w.-])""", text)
    return text.count("\n", 0, place.start() if place else 0) + 1
