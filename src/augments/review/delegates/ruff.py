"""Lint, with the project's own rules."""

import json
import re

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.reading import table
from augments.review.report import Finding

_PRIORITIES = ((1, r"(?!F541)F(5|6|7|82)\d+|PLE\d+|invalid-syntax"), (2, r"(F8|B|S|ASYNC)\d+|E722"), (3, ".*"))
_BUGS = ("--select=F,B,PLE,E722", "--ignore=F405,F541,B007,B008,B009,B010,B028,B904,B905")
"""For a project that has not chosen its rules: none about style."""


class Ruff(ReviewCheck):
    name = "ruff"
    description = "Lint, by ruff."

    async def run(self, context: ReviewContext) -> list[Finding]:
        chosen = table(context.pyproject, "tool", "ruff") or {"ruff.toml", ".ruff.toml"} & context._reading.data.keys()
        options = ["--no-fix", "--no-fix-only", "--no-cache", *(() if chosen else _BUGS)]
        done = await context.run("ruff", "check", "--output-format=json", "--exit-zero", *options, ".")
        return [
            Finding(
                path=file.path,
                line=row["location"]["row"],
                end_line=row["end_location"]["row"],
                message=row["message"],
                rule=(code := row["code"] or "invalid-syntax"),
                priority=next(priority for priority, codes in _PRIORITIES if re.fullmatch(codes, code)),
                confidence=0.9,
            )
            for row in json.loads(done.stdout)
            # E902 is for a file that is not UTF-8, which a coding line allows.
            if (file := context.file_at(row["filename"])) and row["code"] != "E902"
        ]
