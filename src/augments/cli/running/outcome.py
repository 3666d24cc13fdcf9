"""Run an agent with its progress shown, and report how it ended, as text or as JSON."""

import json
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from augments.cli.display.changes import show_applied, show_diff, show_next_steps, show_warnings
from augments.cli.display.terminal import one_line, report, say, say_reply, show
from augments.cli.process import FAILED, INTERRUPTED, WAITING, exit_code, interruptible, stopping_cleanly
from augments.cli.running.progress import Progress
from augments.core.errors import AugmentsError, ModelError, SandboxUnavailableError, WorkspaceError
from augments.core.events import RunFinished, Usage, cost
from augments.core.tools import ASK_USER, HOST_TOOL
from augments.runner.context import Options
from augments.runner.result import RunResult
from augments.runner.storage.log import RunLog, jsonable
from augments.runner.stored_runs.branches import has_commits
from augments.runner.stored_runs.timeline import listed
from augments.sandbox.workspace.changes import Changes, has_work

Work = Coroutine[Any, Any, RunResult]


def run_and_report(prepare: Callable[[Options], Work], *, apply: bool, as_json: bool) -> int:
    """Run the coroutine that `prepare` returns, and return the exit code. `prepare` may ask the user questions."""
    progress = Progress()
    try:
        work = prepare(progress.options())
        with progress:
            result = interruptible(work)
    except (AugmentsError, KeyboardInterrupt) as error:
        code = _report_failure(error, progress.run_id)
        if as_json:
            print(json.dumps(failure_summary(progress.run_id, error)))
        return code
    if not as_json:
        _show_result(result)
    code, applied = _conclude(result, apply)
    if as_json:
        print(json.dumps(summary(result) | {"applied": applied}))
    return code


def show_answer(output: Any) -> None:
    if isinstance(output, str):
        say_reply(output, stderr=False)
    else:
        show(json.dumps(output, indent=2, ensure_ascii=False))


def _report_failure(error: AugmentsError | KeyboardInterrupt, run_id: str | None) -> int:
    if isinstance(error, AugmentsError):
        report(error)
    else:
        say("interrupted", "yellow")
    if run_id:
        show_next_steps(RunLog.find(run_id).changes(), run_id)
        say(f"Go on with: augments resume {run_id}")
        if isinstance(error, ModelError | SandboxUnavailableError):
            flags = "--model and --base-url" if isinstance(error, ModelError) else "--sandbox, --runner and --image"
            say(f"A resume does not read the agent's file again, but it accepts {flags}.")
    return exit_code(error) if isinstance(error, AugmentsError) else INTERRUPTED


def _show_result(result: RunResult) -> None:
    if result.final_output is not None:
        show_answer(result.final_output)
        if result.changes:
            show("")
    show_diff(result.changes)
    sys.stdout.flush()


def _conclude(result: RunResult, apply: bool) -> tuple[int, bool]:
    """Print the run's status and the next steps. Return the exit code, and whether files were applied."""
    changes = result.changes
    show_warnings(changes)
    reason = f": {result.reason}" if result.reason else ""
    say(f"{result.status}{reason} ({cost(result.usage)}){'' if changes else '; no files changed'}", "bold")
    code, applied = {"completed": 0, "paused": WAITING, "stopped": FAILED}.get(result.status, INTERRUPTED), False
    if result.check and not result.check.passed:
        code = FAILED
        say(f"the check did not pass ({result.check.reason}){', so nothing was applied' * apply}", "red")
    if apply and has_work(changes) and code == 0:
        code = _apply(changes)
        applied = code == 0
    if not applied:
        show_next_steps(changes, result.run_id)
    if has_commits(RunLog.find(result.run_id)):
        say(f"It made commits. To get them as a branch: augments apply {result.run_id} --branch NAME")
    for call in result.pending:
        say(one_line(f"{call.id} waits ({call.reason}): {call.tool} {json.dumps(call.arguments, ensure_ascii=False)}"))
    if result.pending:
        say("The agent gets a new message only after these are answered.")
        for_good = ", --for-good" if any(call.tool == HOST_TOOL for call in result.pending) else ""
        how = "--answer TEXT" if all(call.tool == ASK_USER for call in result.pending) else f"--approve{for_good}"
        say(f"Go on with: augments resume {result.run_id} {how}, or --deny")
    elif result.status != "completed":
        say(f"Go on with: augments resume {result.run_id}")
    return code, applied


def _apply(changes: Changes) -> int:
    if changes.risky:
        say("nothing was applied, because some of these files need your review", "yellow")
        return WAITING
    try:
        with stopping_cleanly():
            show_applied(changes.apply())
    except WorkspaceError as error:
        report(error)
        return FAILED
    return 0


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
    } | ({"check": result.check.model_dump(exclude={"type", "time"})} if result.check else {})


def failure_summary(run_id: str | None, error: BaseException) -> dict[str, Any]:
    """Like `summary`, for a run that raised an error or never started."""
    changes, usage = Changes(), Usage()
    if run_id:
        log = RunLog.find(run_id)
        changes = log.changes()
        usage = [usage, *(event.usage for event in log.events() if isinstance(event, RunFinished))][-1]
    known = RunResult(run_id="", status="stopped", final_output=None, usage=usage, changes=changes)
    status = "failed" if isinstance(error, Exception) else "cancelled"
    return summary(known) | {"run_id": run_id, "status": status, "reason": str(error) or None}
