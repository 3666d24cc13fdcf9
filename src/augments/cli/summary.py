"""A run's end as JSON, which `--json` and `batch` print."""

from typing import Any

from augments.core.events import RunFinished, Usage
from augments.runner.result import RunResult
from augments.runner.storage.log import RunLog, jsonable
from augments.runner.storage.timeline import listed
from augments.sandbox.workspace.changes import Changes


def summary(result: RunResult) -> dict[str, Any]:
    return {
        "run_id": result.run_id,
        "status": result.status,
        "final_output": jsonable(result.final_output),
        "changes": listed(result.changes),
        "usage": result.usage.model_dump(),
        "reason": result.reason,
        "pending": [{"id": c.id, "tool": c.tool, "arguments": c.arguments, "reason": c.reason} for c in result.pending],
        "risky": list(result.changes.risky),
    }


def failure_summary(run_id: str | None, error: BaseException) -> dict[str, Any]:
    """The same keys, for a run that raised, or that never began."""
    changes, usage = Changes(), Usage()
    if run_id:
        log = RunLog.find(run_id)
        changes = log.changes()
        usage = [usage, *(event.usage for event in log.events() if isinstance(event, RunFinished))][-1]
    known = RunResult(run_id="", status="stopped", final_output=None, usage=usage, changes=changes)
    status = "failed" if isinstance(error, Exception) else "cancelled"
    return summary(known) | {"run_id": run_id, "status": status, "reason": str(error) or None}
