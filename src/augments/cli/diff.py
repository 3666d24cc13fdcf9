"""augments diff"""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

import typer

from augments.cli import options
from augments.cli.changes import show_patch, show_warnings
from augments.cli.terminal import one_line, show
from augments.cli.which_run import which_run
from augments.core.text import counted

_BAR = 40


def command(
    run: options.Run = None,
    paths: options.Paths = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only count each file's added and removed lines.")] = False,
) -> None:
    """Print a run's changes. Piped, it is a patch that `git apply` accepts."""
    from augments.sandbox.workspace.changes import diff_stat

    changes = which_run(run, ask=False).changes()
    if stat:
        _show_stat(diff_stat(changes, paths or None))
    else:
        show_patch(partial(changes.diff, paths or None))
    show_warnings(changes)


def _show_stat(files: Mapping[str, tuple[int, int] | None]) -> None:
    """As `git diff --stat` does."""
    if not files:
        return
    texts = [counts for counts in files.values() if counts]
    most, width = max(map(sum, texts), default=0), min(max(len(one_line(path)) for path in files), 60)
    for path, counts in files.items():
        added, removed = (-(-count * _BAR // most) if most > _BAR else count for count in counts or (0, 0))
        figure = f"{sum(counts):>{len(str(most))}} {'+' * added}{'-' * removed}".rstrip() if counts else "Bin"
        show(f" {one_line(path):<{width}} | {figure}")
    added, removed = (sum(counts[side] for counts in texts) for side in (0, 1))
    show(f" {counted(len(files), 'file')} changed, {counted(added, 'insertion')}(+), {counted(removed, 'deletion')}(-)")
