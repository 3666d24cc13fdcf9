"""augments gc"""

import re
from contextlib import suppress
from typing import Annotated

import typer

from augments.cli import options
from augments.cli.asking import choose
from augments.cli.figures import headline, size
from augments.cli.terminal import FAILED, can_ask, interruptible, say, show, warn
from augments.core.errors import AugmentsError, ConfigError
from augments.core.text import counted

_ANSWERS = {"y": "remove them", "n": "keep them, and remove the other old runs"}
_UNITS = {"": 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}


def command(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 30d, 12h or 0.")] = "30d",
    sandbox: options.Sandbox = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Name the runs that would go, and remove nothing.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask about runs with unapplied changes.")] = False,
) -> None:
    """Remove old runs, and the sandboxes of processes that are gone. What is live is left alone."""
    from augments.runner.storage.cleanup import collect, expired, has_unapplied

    if not (age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([dhms]?)", older_than)):
        raise ConfigError(f"--older-than takes an age such as 30d, 12h or 0, and not {older_than!r}")
    seconds = float(age[1]) * _UNITS[age[2]]
    going = expired(seconds)
    if unapplied := list(filter(has_unapplied, going)):
        warn(f"{counted(len(unapplied), 'run')} with unapplied changes {'would' if dry_run else 'will'} be removed:")
        for log in unapplied:
            say(f"  {log.run_id}  {headline(log.start.get('agent', 'unreadable'), log.task)}")
        if can_ask() and not (dry_run or yes) and choose("Remove these too?", _ANSWERS, default="n") == "n":
            going = list(set(going).difference(unapplied))
    removed, failed = ([], False) if dry_run else _sweep(sandbox)
    freed = collect(seconds, only={log.run_id for log in going}, dry_run=dry_run)
    removed += [f"run {run_id}" for run_id in freed.runs]
    for name in removed:
        show(f"{'would remove' if dry_run else 'removed'} {name}")
    would = "would be " * dry_run
    say(f"{len(removed):,} {would}removed, {size(freed.bytes)} {would}freed")
    raise typer.Exit(FAILED if failed else 0)


def _sweep(only: str | None) -> tuple[list[str], bool]:
    """What was removed, and whether a backend that must be there could not be swept."""
    from augments.sandbox.backends import SANDBOXES
    from augments.sandbox.backends.sweeping import crashed

    backends = [SANDBOXES.named(only or "local").model_validate({}), *([] if only else crashed())]
    removed, failed = [], False
    for backend in backends:
        try:
            removed += interruptible(backend.sweep)
        except AugmentsError as error:
            warn(f"the {backend.type} sandbox was not swept: {error}")
            failed = True
    if not only:
        with suppress(AugmentsError):  # an engine that was never used need not be there
            removed += interruptible(SANDBOXES.named("docker").model_validate({}).sweep)
    return removed, failed
