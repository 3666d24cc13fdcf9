"""augments undo"""

from typing import Annotated

import typer

from augments.cli import options
from augments.cli.changes import show_applied, show_written
from augments.cli.terminal import FAILED, one_line, say, stopping_cleanly


def command(
    context: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="Default: the run that was last applied to this folder.")
    ] = None,
    dry_run: options.DryRun = False,
    merge: options.Merge = False,
) -> None:
    """Take back the last apply, and keep what you have changed since. A second undo takes back the first."""
    from augments.runner.storage.log import RunLog
    from augments.runner.storage.nearby import last_applied_here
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
        say(f"To take this back in turn: augments undo {log.run_id}")
    raise typer.Exit(FAILED if undone.conflicted or (undone.kept and not undone.paths) else 0)
