"""The first check. Files that fail it are not passed to the delegates, which would report them again or stop."""

from collections.abc import Iterator

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.report import Finding


class Preflight(ReviewCheck):
    name = "preflight"
    description = "Files that cannot be read or parsed."

    def run(self, context: ReviewContext) -> Iterator[Finding]:
        if problem := context._reading.pyproject_problem:
            yield Finding(path="pyproject.toml", message=f"it is not TOML: {problem}", priority=0)
        for path, file in context.files.items():
            if file.problem:
                yield Finding(path=path, line=file.problem[0], message=file.problem[1], priority=0)
            elif file.too_large:
                yield Finding(path=path, message="it is over 2 MB, so it was not parsed")
