"""augments batch"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from augments.cli import options
from augments.cli.display.terminal import console, one_line, say
from augments.cli.process import FAILED, INTERRUPTED, WAITING, freeze_imports, interruptible
from augments.cli.prompts import load_agent
from augments.core.errors import ConfigError

if TYPE_CHECKING:
    from augments.agent.definition import SandboxAgent
    from augments.runner.batch.eval_task import EvalTask
    from augments.runner.batch.scheduling import TaskOutcome
    from augments.runner.batch.task_file import CompletedTasks

Emit = Callable[[dict[str, Any]], None]


@options.shared(options.MODEL, options.WORKSPACE, options.SANDBOX)
def batch_command(
    flags: options.Flags,
    file: options.File,
    tasks: Annotated[Path, typer.Argument(metavar="TASKS.jsonl", help="One task on each line.", readable=False)],
    concurrency: options.Concurrency = 4,
    again: Annotated[bool, typer.Option("--again", help="Also run the tasks that are done.")] = False,
    trust: options.Trust = False,
) -> None:
    """Run each task in its own sandbox, and print a line of JSON as each ends. A rerun skips completed tasks."""
    from augments.runner.batch.task_file import CompletedTasks, TaskFile

    agent = load_agent(file, flags, trust)
    listed, completed, tally = [*TaskFile(tasks, trust)], CompletedTasks(agent, tasks), Counter[str]()
    try:
        with completed.held(), _progress(len(listed), tally) as emit:
            earlier = {task.id: result for task in listed if not again and (result := completed.result(task))}
            for result in earlier.values():
                emit(result | {"skipped": True})
            interruptible(
                _run(agent, [task for task in listed if task.id not in earlier], concurrency, completed, emit)
            )
    except KeyboardInterrupt:
        say(f"interrupted after {_counts(tally)}; run the same command to continue", "yellow")
        raise typer.Exit(INTERRUPTED) from None
    say(_counts(tally), "bold")
    if tally.total() > tally["completed"] + tally["skipped"] + tally["paused"] + tally["cancelled"]:
        raise typer.Exit(FAILED)
    raise typer.Exit(WAITING if tally["paused"] else 0)


async def _run(
    agent: "SandboxAgent", tasks: list["EvalTask"], concurrency: int, completed: "CompletedTasks", emit: Emit
) -> None:
    from augments.runner.runner import Runner

    async with Runner.map(agent, tasks, concurrency=concurrency) as batch:
        async for outcome in batch:
            freeze_imports()
            line = {"id": outcome.task.id, **_summary(outcome)}
            line |= {"metadata": outcome.task.metadata} if outcome.task.metadata else {}
            if _status(line) == "completed":
                completed.add(outcome.task, line)
            emit(line | {"skipped": False})


def _summary(outcome: "TaskOutcome") -> dict[str, Any]:
    from augments.cli.running.outcome import failure_summary, summary

    if outcome.result:
        return summary(outcome.result)
    assert outcome.error
    run_id = getattr(outcome.error, "run_id", None)
    if isinstance(outcome.error, ConfigError) and not run_id:  # every task would fail, as with a missing key
        raise outcome.error
    return failure_summary(run_id, outcome.error)


def _status(line: dict[str, Any]) -> str:
    """A task whose check did not pass is not done."""
    outcome = line.get("check", {}).get("outcome", "passed")
    return line["status"] if outcome == "passed" else {"failed": "failed its check", "error": "broken check"}[outcome]


def _counts(tally: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in sorted(tally.items())) or "no task"


@contextmanager
def _progress(total: int, tally: Counter[str]) -> Iterator[Emit]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    live = sys.stderr.isatty()
    with Progress(
        *columns, console=console(), transient=True, redirect_stdout=sys.stdout.isatty(), disable=not live
    ) as bar:
        row = bar.add_task("", total=total)

        def emit(line: dict[str, Any]) -> None:
            status = "skipped" if line["skipped"] else _status(line)
            tally[status] += 1
            print(json.dumps(line), flush=True)
            bar.update(row, advance=1, description=_counts(tally))
            if line["reason"] or not (live or line["skipped"]):
                reason = f": {line['reason']}" if line["reason"] else ""
                say(one_line(f"[{tally.total()}/{total}] {line['id']} {status}{reason}")[:300])

        yield emit
