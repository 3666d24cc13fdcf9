"""augments review"""

import json
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from augments.cli import options
from augments.cli.display.terminal import say, show
from augments.cli.process import FAILED, interruptible

_STYLES = {"  P0": "bold red", "  P1": "red", "  P2": "yellow"}


def review_command(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A project, or a folder or file in one.")] = Path(),
    only: Annotated[list[str] | None, typer.Option(metavar="NAMES", help="Run these checks, as in ruff,mypy.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="NAMES", help="Skip these, even preflight.")] = None,
    fail_on: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=3, help="Exit 1 on a finding of priority N or worse. 0 is the worst."),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="REF", help="Only files changed since this git ref.")] = None,
    checks: Annotated[Path | None, typer.Option(metavar="DIR", help="Also run the checks in this folder.")] = None,
    trust: Annotated[bool, typer.Option("--trust", help="Run the project's own checks and mypy plugins.")] = False,
    as_json: options.Json = False,
) -> None:
    """Find the hot spots in a Python project."""
    from augments.review.pipeline import review_project
    from augments.review.report import finding_lines, summary_lines

    report = interruptible(
        review_project(path, only=_names(only), skip=_names(skip), since=since, checks=checks, trust=trust)
    )
    if as_json:
        print(json.dumps(report.to_dict()))
    else:
        for file, lines in groupby(finding_lines(report), lambda line: line[0]):
            show(file, "bold")
            for _, line in lines:
                show(line, _STYLES.get(line[:4], ""))
    total, *remarks = summary_lines(report)
    (say if as_json else show)(total)
    for remark in remarks:
        say(remark, "yellow")
    raise typer.Exit(FAILED if fail_on is not None and report.fails(fail_on) else 0)


def _names(given: list[str] | None) -> list[str]:
    return [name for names in given or () for name in names.replace(",", " ").split() or [names]]
