"""The commands that evaluate agents and export their runs: eval and export."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from augments.cli import options
from augments.cli.display.terminal import console, one_line, say, show
from augments.cli.process import FAILED, INTERRUPTED, freeze_imports, interruptible
from augments.cli.prompts import load_agent
from augments.core.errors import ConfigError, unknown
from augments.core.state_dir import state_folder
from augments.core.text import counted, printable

if TYPE_CHECKING:
    from augments.evals.report import Report
    from augments.evals.results import Attempt
    from augments.evals.running import Contender, Evaluation


def _switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


@options.shared(options.MODEL, options.WORKSPACE, options.SANDBOX)
def eval_command(
    flags: options.Flags,
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[FILE]... TASKS",
            help="Agent files, and then a JSONL file or a folder of Harbor tasks.",
            readable=False,
        ),
    ],
    attempts: Annotated[int, typer.Option(metavar="K", min=1, help="How often each agent tries each task.")] = 1,
    concurrency: options.Concurrency = 4,
    max_cost: Annotated[float | None, typer.Option(metavar="DOLLARS", help="Stop at this total cost.")] = None,
    min_pass_rate: Annotated[
        str | None, typer.Option(metavar="RATE", help="Exit with 1 if an agent is below it, such as 0.8 or 80%.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder for results and the report.")] = None,
    check: Annotated[str | None, typer.Option(metavar="COMMAND", help="The check for tasks that have none.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Only these task ids. Repeatable.")] = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Run one of N parts of the tasks.")] = "1/1",
    allow: options.Allow = None,
    merge: Annotated[bool, _switch("--merge", "Run nothing, and merge the shards' results at the paths.")] = False,
    oracle: Annotated[bool, _switch("--oracle", "Run each task's solution instead of a model.")] = False,
    nop: Annotated[bool, _switch("--nop", "Run only each task's check, with no model.")] = False,
    again: Annotated[bool, _switch("--again", "Set aside the earlier results of these agents and tasks.")] = False,
    keep_jobs: Annotated[bool, _switch("--keep-jobs", "Leave the agent's servers running for the check.")] = False,
    build: Annotated[bool, _switch("--build", "Build a Harbor task's Dockerfile even if it names an image.")] = False,
    skip_unsupported: Annotated[bool, _switch("--skip-unsupported", "Skip unsupported Harbor tasks.")] = False,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Run agents on tasks that have checks, and compare them. A rerun continues where it stopped."""
    from augments.evals.report import Report
    from augments.evals.running import Evaluation
    from augments.evals.task_set import TaskSet
    from augments.runner.batch.task_file import digest

    min_rate = _rate(min_pass_rate)
    if merge:
        raise typer.Exit(_show_report(Report.merge(*paths, out=out), min_rate, as_json))
    if not (part := re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard.strip())):
        raise ConfigError(f"--shard takes I/N, such as 1/4, not {shard!r}")
    if paths[-1].suffix.lower() in (".yaml", ".yml"):
        raise ConfigError("the tasks come last, as in: augments eval agent.yaml tasks.jsonl")
    contenders = _contenders(paths[:-1], flags, trust, allow or [], {"oracle": oracle, "nop": nop})
    chosen = {"check": check, "build": build, "skip_unsupported": skip_unsupported, "keep_jobs": keep_jobs}
    tasks = TaskSet(paths[-1], trust=trust, only=only or (), **chosen)  # type: ignore[arg-type]
    out = out or state_folder("evals") / digest(str(tasks.path.resolve()), [*contenders])[:12]
    evaluation = Evaluation(contenders, tasks, attempts, (int(part[1]), int(part[2])), out)
    try:
        with _progress(evaluation) as on_attempt:
            report = interruptible(evaluation.run(concurrency, max_cost, again, on_attempt))
    except KeyboardInterrupt:
        say(f"interrupted after {_counts(evaluation)}; run the same command to continue", "yellow")
        raise typer.Exit(INTERRUPTED) from None
    if evaluation.kept:
        kept = counted(evaluation.kept, "result")
        say(f"{kept} came from earlier. If the workspace, the sandbox or --allow has changed since, pass --again.")
    code = _show_report(report, min_rate, as_json)
    raise typer.Exit(FAILED if (oracle or nop) and _show_broken_tasks(report) else code)


def _rate(text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d*\.?\d+) ?(%?)", text.strip())
    if not found or (rate := float(found[1]) / (100 if found[2] else 1)) > 1:
        raise ConfigError(f"--min-pass-rate takes a share such as 0.8 or 80%, not {text!r}")
    return rate


def _contenders(
    files: list[Path], flags: options.Flags, trust: bool, allow: list[str], solvers: dict[str, bool]
) -> dict[str, "Contender"]:
    from augments.agent.definition import SandboxAgent
    from augments.agent.overrides import add_network, override
    from augments.evals.solvers import Solver

    if not (files or any(solvers.values())):
        raise ConfigError("name an agent file before the tasks, or pass --oracle or --nop")
    if len(files) > 1 and any(solvers.values()):
        raise ConfigError("--oracle and --nop run no model, and take at most one agent file, for its sandbox")
    if len({file.resolve() for file in files}) < len(files):
        raise ConfigError("an agent file is named twice")
    with options.as_flag_errors():
        agents = [load_agent(file, flags, trust) for file in files] or [override(SandboxAgent(name="-"), **flags)]
    agents = [agent.replace(sandbox=add_network(agent.sandbox, allow)[0]) for agent in agents]
    if any(solvers.values()):
        return {name: getattr(Solver, name)(agents[0]) for name, is_wanted in solvers.items() if is_wanted}
    choices = ([agent.name for agent in agents], [file.stem for file in files], [*map(str, files)])
    return dict(zip(next(names for names in choices if len({*names}) == len(names)), agents, strict=True))


def _counts(evaluation: "Evaluation") -> str:
    tally = evaluation.tally
    return (
        f"{tally['passed']:,} passed, {tally['failed']:,} failed, {tally['error']:,} in error, ${evaluation.spent:.2f}"
    )


@contextmanager
def _progress(evaluation: "Evaluation") -> Iterator[Callable[["Attempt"], None]]:
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def status() -> Table:
        row, done = Table.grid(padding=(0, 1)), evaluation.tally.total()
        text = f"{done:,}/{evaluation.total:,}: {_counts(evaluation)}  {printable(one_line(evaluation.waiting))}"
        row.add_row(ProgressBar(max(evaluation.total, 1), done, width=20), Text(text, no_wrap=True))
        return row

    def on_attempt(attempt: "Attempt") -> None:
        freeze_imports()
        if attempt.outcome == "error" or not sys.stderr.isatty():
            place = f"[{evaluation.tally.total()}/{evaluation.total}] {attempt.agent} {attempt.task} #{attempt.number}"
            say(one_line(f"{place} {attempt.outcome}: {attempt.reason}")[:500], "yellow")

    if sys.stderr.isatty():
        with Live(get_renderable=status, console=console(), transient=True, redirect_stdout=False):
            yield on_attempt
    else:
        yield on_attempt


def _show_report(report: "Report", min_rate: float | None, as_json: bool) -> int:
    """Print the report, and return the exit code."""
    if as_json:
        print(json.dumps(report.to_dict()))
    else:
        show(str(report))
    sys.stdout.flush()
    errors = Counter(attempt.reason.strip() for attempt in report.attempts if attempt.outcome == "error")
    for reason, count in errors.most_common(3):
        say(f"{count:,} in error: {reason[:1000]}", "yellow")
    if report.stopped:
        say(f"not complete: {report.stopped}", "yellow")
    if report.stopped or errors:
        say("The same evaluation runs these attempts again, and keeps the others.")
    say(f"Spent ${report.spent:.2f}. Report: {report.page}")
    if min_rate is None:
        return FAILED if report.stopped or errors else 0
    below = [score for score in report.scores.values() if score.lowest_rate < min_rate - 1e-9 and report.tasks]
    for score in below:
        say(one_line(f"{score.agent} passed {score.lowest_rate:.1%} of all its attempts, below {min_rate:.1%}"), "red")
    return FAILED if below else 0


def _show_broken_tasks(report: "Report") -> bool:
    faults = {("oracle", "failed"): "its solution does not pass", ("nop", "passed"): "it passes with nothing done"}
    found = {(a.task, fault): a.reason for a in report.attempts if (fault := faults.get((a.agent, a.outcome)))}
    for (task, fault), reason in [*found.items()][:50]:
        say(one_line(f"{task}: {fault} ({reason})"), "red")
    return bool(found)


def export_command(
    source: Annotated[str | None, typer.Argument(metavar="RUN|DIR", help="A run, or the results of `eval`.")] = None,
    format: Annotated[str, typer.Option("--format", metavar="FORMAT", help="atif, or chat for training.")] = "atif",
) -> None:
    """Print a run, or each judged attempt of an evaluation, as a line of JSON."""
    from augments.core import journal
    from augments.evals import export
    from augments.evals.results import ResultsFolder
    from augments.runner.storage.log import RunLog

    if format not in ("atif", "chat"):
        raise ConfigError(f"--format: {unknown('format', format, ['atif', 'chat'])}")
    logs: Iterable[tuple[Path, dict[str, Any]]]
    if source and Path(source).is_dir():
        logs = (log for folder in ResultsFolder.all_in(Path(source)) for log in folder.judged_logs())
    elif (run := RunLog.find(source)).start.get("input"):
        logs = [(run.file, {})]
    else:
        raise ConfigError(f"the run {run.run_id} had no task, so it has no conversation to export")
    for file, about in logs:
        logged = [*journal.events(file)]
        for record in [export.atif(logged, about)] if format == "atif" else export.chat_samples(logged, about):
            print(json.dumps(record))
