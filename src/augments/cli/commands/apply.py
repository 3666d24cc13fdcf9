"""The commands for a run's changes: diff, apply and undo."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from augments.cli import options
from augments.cli.display.changes import show_applied, show_lines, show_patch, show_risky, show_warnings, show_written
from augments.cli.display.terminal import can_ask, one_line, report, say, show, warn
from augments.cli.process import FAILED, exit_code, interruptible, stopping_cleanly
from augments.cli.prompts import choose, which_run
from augments.core.errors import ApplyError, ConfigError
from augments.core.text import counted

if TYPE_CHECKING:
    from augments.runner.storage.log import RunLog
    from augments.sandbox.workspace.applying.choosing import Hunk

_BAR = 40
_ANSWERS = {
    "y": "apply this hunk",
    "n": "leave it for a later apply",
    "a": "apply it and the rest of this file",
    "d": "leave it and the rest of this file",
    "q": "leave it and all the rest, and apply what you have chosen",
}


def diff_command(
    run: options.Run = None,
    paths: options.Paths = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only count each file's added and removed lines.")] = False,
) -> None:
    """Print a run's changes. When piped, the output is a patch that `git apply` accepts."""
    from augments.sandbox.workspace.changes import diff_stat

    changes = which_run(run, ask=False).changes()
    if stat:
        _show_stat(diff_stat(changes, paths or None))
    else:
        show_patch(partial(changes.diff, paths or None))
    show_warnings(changes)


def _show_stat(files: Mapping[str, tuple[int, int] | None]) -> None:
    """Print the counts in the format of `git diff --stat`."""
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


def apply_command(
    run: options.Run = None,
    paths: options.Paths = None,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Write here instead of the original folder.")] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put its commits or changes on a new branch, and write no files.")
    ] = None,
    dry_run: options.DryRun = False,
    patch: Annotated[bool, typer.Option("--patch", "-p", help="Choose hunks, at a terminal.")] = False,
    merge: options.Merge = False,
    again: Annotated[bool, typer.Option("--again", help="Include changes that were applied before.")] = False,
) -> None:
    """Write a run's changes to your folder. If any file conflicts, nothing is written."""
    if branch is not None and (dry_run or patch or merge or again):
        raise ConfigError("--branch writes no files, so it does not go with --dry-run, -p, --merge or --again")
    if branch is not None and len(paths or ()) > 1:
        raise ConfigError("--branch brings whole commits, so a PATH can only choose one repository")
    if patch and not can_ask():
        raise ConfigError("-p asks about each hunk, so it needs a terminal; without one, choose files by their PATH")
    with stopping_cleanly():
        log = which_run(run, ask=True)
        if branch is None:
            _apply_files(log, paths, patch, to=to, dry_run=dry_run, merge=merge, again=again)
    if branch is not None:
        _apply_as_branch(log, branch, to, paths[0] if paths else None)


def _apply_files(
    log: "RunLog", paths: list[str] | None, patch: bool, *, to: Path | None, dry_run: bool, merge: bool, again: bool
) -> None:
    from augments.sandbox.workspace.changes import apply_hunks, has_work, with_ignored

    checkpoints = log.checkpoints()
    changes = checkpoints.changes()
    if paths and changes.skipped and (saved := checkpoints.workspace()):
        changes = with_ignored(changes, saved.current, paths)
    if not has_work(changes):
        say(
            f"no changes of run {log.run_id} are left" if checkpoints.torn else f"the run {log.run_id} changed no files"
        )
        show_warnings(changes)
        raise typer.Exit(FAILED if checkpoints.torn else 0)
    places = [to] if to else sorted(set(filter(None, changes.origins.values())))
    say(one_line(f"run {log.run_id}, into {', '.join(map(str, places)) or 'no folder'}"), "dim")
    picker = _HunkPicker() if patch else None
    try:
        applied = apply_hunks(changes, picker, paths or None, to=to, merge=merge, dry_run=dry_run, again=again)
    except ApplyError as error:
        report(error)
        if any(problem.startswith("conflict") for problem in error.problems.values()) and not merge:
            say(f"To get conflict markers in those files: augments apply {log.run_id} --merge")
        if {change.path for change in changes} > error.problems.keys():
            say(f"To apply other files alone, name them: augments apply {log.run_id} PATH...")
        raise typer.Exit(exit_code(error)) from None
    show_written(applied, dry_run)
    show_warnings(changes)
    if picker and picker.left and not applied.paths:
        say("nothing was chosen")
    else:
        show_applied(applied, "would apply" if dry_run else "applied")
    raise typer.Exit(FAILED if applied.conflicted or applied.kept else 0)


class _HunkPicker:
    """Asks about each hunk, as `git add -p` does."""

    def __init__(self) -> None:
        self._path = self._answer = ""
        self.left = False

    def __call__(self, hunk: "Hunk") -> bool:
        if self._answer != "q" and not (self._answer in ("a", "d") and hunk.path == self._path):
            if hunk.path != self._path and not hunk.diff.startswith("diff "):
                say(one_line(hunk.path), "bold")
            show_lines(hunk.diff, say)
            if hunk.conflicts:
                say("You have changed these lines too, so this hunk needs --merge.", "yellow")
            self._path, self._answer = hunk.path, choose(f"({hunk.number}/{hunk.count}) Apply this?", _ANSWERS)
        self.left |= self._answer not in ("y", "a")
        return self._answer in ("y", "a")


def _apply_as_branch(log: "RunLog", name: str, to: Path | None, repository: str | None) -> None:
    from augments.runner.stored_runs.branches import make_branch

    made = interruptible(make_branch(log, name, to, repository))
    for title in made.titles:
        show(one_line(title))
    if made.uncommitted:
        warn(f"the branch lacks what the run left uncommitted in {_abbreviated(made.uncommitted)}")
    for reason in dict.fromkeys(made.left_out.values()):
        warn(
            f"the branch lacks {_abbreviated([path for path, why in made.left_out.items() if why == reason])}: {reason}"
        )
    if made.with_yours:
        yours = _abbreviated(made.with_yours)
        warn(f"the commit also has what you had not committed in {yours}, since the run built on it")
    for warning in made.warnings:
        warn(one_line(warning))
    show_risky(made.risky)
    count = counted(len(made.titles), "commit")
    say(one_line(f"the branch {name} in {made.folder} has the {count} of run {log.run_id}"), "green")


def _abbreviated(paths: Sequence[str]) -> str:
    return one_line(", ".join(paths[:5]) + " and more" * (len(paths) > 5))


def undo_command(
    context: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="Default: the run that was last applied to this folder.")
    ] = None,
    dry_run: options.DryRun = False,
    merge: options.Merge = False,
) -> None:
    """Revert the last apply, and keep your later edits. A second undo reverts the first."""
    from augments.runner.storage.log import RunLog
    from augments.runner.stored_runs.nearby import last_applied_here
    from augments.sandbox.workspace.applying.journal import finished_undo

    log = last_applied_here() if run is None else RunLog.find(run)
    if finished_undo(context.obj or (), log.run_id):
        return
    if last := log.receipt().last:
        last = last.rest if merge and last.rest else last
        say(
            one_line(f"the {'undo' if last.undone else 'apply'} of run {log.run_id}, in {', '.join(last.folders)}"),
            "dim",
        )
    with stopping_cleanly():
        undone = log.undo(merge=merge, dry_run=dry_run)
    show_written(undone, dry_run)
    if undone.paths or undone.kept:
        verbs = ("applied again", "would apply again") if last and last.undone else ("took back", "would take back")
        show_applied(undone, verbs[dry_run])
    else:
        say("no file to take back: your folder is as it was before", "green")
    if undone.kept and not (merge or dry_run):
        say(f"To take back the rest too, with conflict markers: augments undo {log.run_id} --merge")
    if undone.paths and not dry_run:
        say(f"To reverse this undo: augments undo {log.run_id}")
    raise typer.Exit(FAILED if undone.conflicted or (undone.kept and not undone.paths) else 0)
