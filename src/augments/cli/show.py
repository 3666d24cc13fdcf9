"""augments show"""

import json
import sys
from typing import Annotated, Any

import typer

from augments.cli import options
from augments.cli.terminal import one_line, show
from augments.core.errors import ConfigError

_STYLES = {"user": "bold", "call": "cyan", "result": "dim", "error": "red", "decision": "yellow", "note": "dim"}


def command(
    run: options.Run = None,
    as_json: options.Json = False,
    html: Annotated[bool, typer.Option("--html", help="Print one self-contained page, with each turn's diff.")] = False,
) -> None:
    """Print a run's timeline, its decisions and its cost."""
    from augments.cli.page import heading, page, spending
    from augments.runner.storage.log import RunLog
    from augments.runner.storage.timeline import timeline

    if as_json and html:
        raise ConfigError("give one of --json and --html")
    story = timeline(RunLog.find(run), diffs=html or as_json)
    if html:
        sys.stdout.buffer.write(page(story).encode())
    elif as_json:
        print(json.dumps(story))
    else:
        show(heading(story), "bold")
        for turn in story["timeline"]:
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
