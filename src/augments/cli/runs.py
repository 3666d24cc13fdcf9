"""augments runs"""

import json
from typing import Annotated

import typer

from augments.cli import options
from augments.cli.figures import headline, size
from augments.cli.terminal import say, show


def command(
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many to list.")] = 50,
    as_json: options.Json = False,
) -> None:
    """List the stored runs, newest first, and the disk that they use."""
    from augments.runner.storage import cleanup
    from augments.runner.storage.log import RunLog

    logs = [log for log in RunLog.all() if log.file.exists()]
    shared = cleanup.shared_files()
    rows, total = [cleanup.describe(log, shared) for log in logs[:limit]], cleanup.disk_in_use()
    if as_json:
        print(json.dumps({"runs": rows, "count": len(logs), "bytes": total}))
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
    if len(logs) > limit:
        say(f"--limit {len(logs)} lists them all")
