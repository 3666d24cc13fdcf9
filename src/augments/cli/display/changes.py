"""Show a run's changes, and the result of applying them."""

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from augments.cli.display.terminal import one_line, say, show, warn
from augments.core.text import counted

if TYPE_CHECKING:
    from augments.sandbox.workspace.applying.operations import Applied
    from augments.sandbox.workspace.changes import Changes

_STYLES = {"diff ": "bold", "+++ ": "bold", "--- ": "bold", "@@": "cyan", "+": "green", "-": "red"}


def show_diff(changes: "Changes", paths: Iterable[str] | None = None) -> None:
    show_lines(changes.diff(paths, for_reading=True))


def show_lines(diff: str, write: Callable[[str, str], None] = show) -> None:
    text = diff.replace("\r\n", "\n").removesuffix("\n")
    for line in text.split("\n") if text else ():
        write(line, next((style for start, style in _STYLES.items() if line.startswith(start)), ""))


def show_patch(diff: Callable[..., str]) -> None:
    """At a terminal, print a readable diff. Otherwise print the exact bytes, for `git apply`."""
    if sys.stdout.isatty():
        show_lines(diff(for_reading=True))
    else:
        sys.stdout.buffer.write(diff().encode())
        sys.stdout.buffer.flush()


def show_warnings(changes: "Changes") -> None:
    for path, reason in list(changes.skipped.items())[:20]:
        warn(reason if path == "." else f"{one_line(path)} is left out: {reason}")
    if len(changes.skipped) > 20:
        warn(f"{len(changes.skipped) - 20:,} more paths are left out")
    show_risky(changes.risky)


def show_risky(paths: Iterable[str]) -> None:
    for path in paths:
        warn(f"review {one_line(path)}: your machine or your CI may run it without being asked")


def show_next_steps(changes: "Changes", run_id: str) -> None:
    if changes:
        say(f"{counted(len(changes), 'file')} changed")
        say(f"Review: augments diff {run_id}")
        say(f"Apply:  augments apply {run_id}")


def show_written(applied: "Applied", dry_run: bool) -> None:
    """Print a line for each file. For a dry run, print the diff too."""
    if dry_run:
        show_patch(applied.diff)
    for path, old, new in applied._written:
        kind = "conflict" if path in applied.conflicted else "deleted" if not new else "modified" if old else "added"
        (say if dry_run else show)(f"{kind} {one_line(path)}")


def show_applied(applied: "Applied", verb: str = "applied") -> None:
    for path in applied.homeless:
        warn(f"{one_line(path)} has no original folder; write it to one with --to DIR")
    for path, reason in applied.kept.items():
        warn(one_line(f"{path} stays as you have it: {reason}"))
    for warning in applied.warnings:
        warn(one_line(warning))
    merged = f", merging {', '.join(map(one_line, applied.merged))} with your edits" if applied.merged else ""
    if applied.conflicted:
        say(f"{verb} {counted(len(applied.paths), 'file')}{merged}", "yellow")
        say(one_line(f"conflict markers to resolve: {', '.join(applied.conflicted)}"), "yellow")
    elif applied.paths or applied.kept:
        say(f"{verb} {counted(len(applied.paths), 'file')}{merged}", "green")
    elif applied._applied_before:
        say("nothing to apply: these changes were applied before, and what you did to them since is kept", "green")
        say("`augments apply --again` brings back what you have removed or reverted.")
    else:
        say("nothing to apply: your folder already has these changes", "green")
