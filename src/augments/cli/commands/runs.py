"""The commands for stored runs: runs, show, rewind and gc."""

import json
import re
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer

from augments.cli import options
from augments.cli.display.terminal import can_ask, headline, one_line, say, show, size, warn
from augments.cli.process import FAILED, interruptible
from augments.cli.prompts import choose
from augments.core.errors import AugmentsError, ConfigError
from augments.core.text import counted

_STYLES = {"user": "bold", "call": "cyan", "result": "dim", "error": "red", "decision": "yellow", "note": "dim"}
_ANSWERS = {"y": "remove them", "n": "keep them, and remove the other old runs"}
_UNITS = {"": 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}


def runs_command(
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many to list.")] = 50,
    as_json: options.Json = False,
) -> None:
    """List the stored runs, newest first, and the disk that they use."""
    from augments.runner.storage.log import RunLog
    from augments.runner.stored_runs import cleanup
    from augments.runner.stored_runs.contents import Contents

    logs = [log for log in RunLog.all() if log.file.exists()]
    shared, bases = cleanup.shared_files(contents := Contents()), cleanup.disk_of_bases()
    rows = [cleanup.describe(log, shared, contents) for log in logs[:limit]]
    total = cleanup.disk_in_use(contents) + bases
    if as_json:
        print(
            json.dumps({"runs": rows, "count": len(logs), "bytes": total} | ({"bases_bytes": bases} if bases else {}))
        )
        return
    if rows:
        show(f"{'RUN':<26}{'STATUS':<12}{'TURNS':>5}{'COST':>9}  {'APPLIED':<7}{'DISK':>10}  AGENT: TASK", "bold")
    for row in rows:
        cost = row.get("usage", {}).get("cost")
        about = headline(row["agent"], row["task"]) if "task" in row else row["reason"]
        figures = f"{row.get('turns', ''):>5}{'?' if cost is None else f'${cost:.2f}':>9}"
        stored = f"{row.get('applied', 'unknown') or '-':<7}{size(row['own_bytes']):>10}"
        show(f"{row['run_id']:<26}{row['status']:<12}{figures}  {stored}  {about}")
    show(f"{len(logs):,} in all, on {size(total)} of disk" + "; a run's DISK leaves out what it shares" * bool(shared))
    if bases:
        show(f"{size(bases)} of that is copies of projects that make runs start sooner; `augments gc` frees them")
    if len(logs) > limit:
        say(f"--limit {len(logs)} lists them all")


def show_command(
    run: options.Run = None,
    as_json: options.Json = False,
    html: Annotated[bool, typer.Option("--html", help="Print one self-contained page, with each turn's diff.")] = False,
) -> None:
    """Print a run's timeline, its decisions and its cost."""
    from augments.runner.storage.log import RunLog
    from augments.runner.stored_runs.page import heading, page, spending
    from augments.runner.stored_runs.timeline import timeline

    if as_json and html:
        raise ConfigError("give one of --json and --html")
    history = timeline(RunLog.find(run), diffs=html or as_json)
    if html:
        sys.stdout.buffer.write(page(history).encode())
    elif as_json:
        print(json.dumps(history))
    else:
        show(heading(history), "bold")
        for turn in history["timeline"]:
            show(f"\nturn {turn['number']}{spending(turn['usage'])}" if turn["number"] else "", "bold")
            _show_turn(turn)


def _show_turn(turn: dict[str, Any]) -> None:
    for entry in turn["entries"]:
        lines = entry["text"].strip().split("\n")
        if len(lines) > 7 and entry["kind"] in ("call", "result", "error"):
            lines[3:-3] = [f"[{len(lines) - 6:,} more lines]"]
        text = "\n      ".join(line if entry["kind"] in ("user", "model") else line[:200] for line in lines)
        show(f"  {one_line(entry['title'])}{': ' * bool(text)}{text}", _STYLES.get(entry["kind"], ""))
    for file in turn["files"]:
        show(f"  {file['kind']} {one_line(file['path'])}", "green")


def rewind_command(
    turn: Annotated[int, typer.Option(metavar="N", help="0 is before the first turn. `augments show` numbers them.")],
    run: options.Run = None,
) -> None:
    """Copy a run as it was at the end of a turn, with its files and conversation, and print the new id."""
    from augments.runner.storage.log import RunLog
    from augments.runner.stored_runs.fork import fork

    show((new := fork(RunLog.find(run), turn)).run_id)
    if lacks := new.checkpoints().lacks:
        warn(lacks)
    say(f"Go on with: augments resume {new.run_id} [MESSAGE]")


def gc_command(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 30d, 12h or 0.")] = "30d",
    sandbox: options.Sandbox = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs to remove, and remove nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask about runs with unapplied changes.")] = False,
    host: options.Host = None,
) -> None:
    """Remove old runs, cached copies of projects, and abandoned sandboxes. Anything in use is kept."""
    from augments.runner.stored_runs.cleanup import collect, expired, has_unapplied

    if not (age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([dhms]?)", older_than)):
        raise ConfigError(f"--older-than takes an age such as 30d, 12h or 0, and not {older_than!r}")
    seconds = float(age[1]) * _UNITS[age[2]]
    to_remove = expired(seconds)
    if unapplied := list(filter(has_unapplied, to_remove)):
        warn(f"{counted(len(unapplied), 'run')} with unapplied changes {'would' if dry_run else 'will'} be removed:")
        for log in unapplied:
            say(f"  {log.run_id}  {headline(log.start.get('agent', 'unreadable'), log.task)}")
        if can_ask() and not (dry_run or yes) and choose("Remove these too?", _ANSWERS, default="n") == "n":
            to_remove = list(set(to_remove).difference(unapplied))
    removed, failed = ([], False) if dry_run else _sweep(sandbox, host)
    freed = collect(seconds, only={log.run_id for log in to_remove}, dry_run=dry_run)
    removed += [f"run {run_id}" for run_id in freed.runs] + [f"base {name}" for name in freed.bases]
    for name in removed:
        show(f"{'would remove' if dry_run else 'removed'} {name}")
    would = "would be " * dry_run
    say(f"{len(removed):,} {would}removed, {size(freed.bytes)} {would}freed")
    raise typer.Exit(FAILED if failed else 0)


def _sweep(only: str | None, host: str | None) -> tuple[list[str], bool]:
    """Return what was removed, and whether a required backend failed."""
    from augments.agent.overrides import choose_sandbox
    from augments.sandbox.backends import SANDBOXES
    from augments.sandbox.backends.sweeping import crashed

    with options.as_flag_errors():
        named = choose_sandbox(SANDBOXES.named("local").model_validate({}), only, host=host)
    backends = [named, *([] if only else crashed())]
    removed, failed = [], False
    for backend in backends:
        try:
            removed += interruptible(backend.sweep())
        except AugmentsError as error:
            warn(f"the {backend.type} sandbox was not swept: {error}")
            failed = True
    if not only:
        with suppress(AugmentsError):  # an engine that was never used need not be there
            removed += interruptible(SANDBOXES.named("docker").model_validate({}).sweep())
    return removed, failed
