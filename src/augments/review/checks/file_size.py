"""Files that are too long to read easily."""

from collections.abc import Iterator

from augments.review.context import ReviewCheck, ReviewContext
from augments.review.report import Finding

LIMIT = 400


class FileSize(ReviewCheck):
    name = "file-size"
    description = f"Files of over {LIMIT} lines."

    def run(self, context: ReviewContext) -> Iterator[Finding]:
        for path, file in context.files.items():
            if (count := file.line_count) > LIMIT:
                message = f"it has {'at least ' * file.too_large}{count:,} lines, which is over {LIMIT}"
                yield Finding(path=path, end_line=count, message=message, priority=2 if file.role == "source" else 3)
