"""The run that a command means, when the user names none and this folder has several."""

from typing import TYPE_CHECKING

from augments.cli.asking import choose
from augments.cli.figures import headline
from augments.cli.terminal import can_ask, one_line, say, warn
from augments.core.errors import StateError
from augments.core.text import counted

if TYPE_CHECKING:
    from augments.runner.storage.log import RunLog

_MOST = 8


def which_run(name: str | None, *, ask: bool) -> "RunLog":
    """It is the agent's last run. If a newer one exists, both are named, and with `ask` a terminal's user chooses."""
    from augments.runner.storage.log import RunLog
    from augments.runner.storage.nearby import newer_here

    log = RunLog.find(name)
    if name is not None or not (newer := newer_here(log)):
        return log
    others = []
    for other in newer:
        try:
            if other.changes() or other == newer[0]:  # the newest is named even if it changed nothing
                others.append(other)
        except StateError as error:
            warn(f"the newer run {other.run_id} cannot be read: {error}")
        if len(others) == _MOST:
            break
    if not others:
        return log
    runs = {str(number): each for number, each in enumerate([log, *others], start=1)}
    say(f"The agent's last run here is followed by {counted(len(others), 'newer run')}:", "yellow")
    for number, each in runs.items():
        say(f"  {number}. {_line(each)}")
    if ask and can_ask() and any(other.changes() for other in others):
        answer = choose("Which one?", {number: each.run_id for number, each in runs.items()} | {"q": "none of them"})
        if answer == "q":
            raise KeyboardInterrupt
        return runs[answer]
    say(f"Taking {log.run_id}. For another, give its id.")
    return log


def _line(log: "RunLog") -> str:
    from augments.sandbox.workspace.changes import how_applied

    changes = log.changes()
    applied = {"yes": ", applied", "partly": ", partly applied"}.get(how_applied(changes) or "", "")
    return one_line(
        f"{log.run_id}  {headline(log.start['agent'], log.task)} ({counted(len(changes), 'file')}{applied})"
    )
