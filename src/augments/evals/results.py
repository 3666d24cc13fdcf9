"""The folder of an evaluation: its plan, a line for each attempt, and a copy of each run."""

import json
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter

from augments.core import events, journal
from augments.core.errors import ConfigError, StateError
from augments.core.locks import locked
from augments.core.state_dir import check_format
from augments.runner.storage.log import RunLog
from augments.runner.storage.log_state import LogState
from augments.runner.stored_runs.page import page
from augments.runner.stored_runs.timeline import timeline

FORMAT = 1
PLAN, RESULTS, RUNS = "plan.json", "results.jsonl", "runs"


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """One try of one agent at one task."""

    agent: str
    task: str
    number: int
    """From 1."""
    key: str = field(default="", repr=False)
    """Includes fingerprints of the agent and the task, so that a result is not reused after either changes."""
    outcome: Literal["passed", "failed", "error", "unfinished"] = "unfinished"
    """An `error` is a fault of the check, the sandbox or the model's server, and says nothing about the agent."""
    reward: float | None = None
    reason: str = ""
    run_id: str | None = None
    status: str | None = None
    """How its run ended."""
    tokens: int = 0
    cost: float | None = 0.0
    """US dollars, or None if the price is unknown."""
    turns: int = 0
    seconds: float = 0.0
    tool_errors: int | None = 0
    """Calls that were refused, malformed or failed. A command with an exit code other than 0 is not one.

    None for a solver, whose calls we do not see.
    """


class Plan(BaseModel):
    """What an evaluation will run. `agents` and `tasks` map each name to its fingerprint."""

    format: int = FORMAT
    agents: dict[str, str]
    tasks: dict[str, str]
    """Only the tasks of this shard."""
    attempts: int
    whole: str
    """The fingerprint of all the shards' tasks."""
    shard: tuple[int, int] = (1, 1)

    def key(self, agent: str, task: str, number: int) -> str:
        return f"{self.agents[agent][:16]}{self.tasks[task][:16]}.{number}"

    def has(self, attempt: Attempt) -> bool:
        is_known = attempt.agent in self.agents and attempt.task in self.tasks and attempt.number <= self.attempts
        return is_known and attempt.key == self.key(attempt.agent, attempt.task, attempt.number)


_ATTEMPT = TypeAdapter(Attempt)
_INTERNED = ("agent", "task", "outcome", "reason")


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def all_in(cls, path: Path) -> list["ResultsFolder"]:
        """The folder itself if it has a plan, or else its shards."""
        plans = sorted(path.glob(f"shard-*/{PLAN}"))
        if (path / PLAN).is_file():
            if plans:
                raise ConfigError(f"{path} has shards and also a whole evaluation; move the shards to a new folder")
            plans = [path / PLAN]
        if not plans:
            raise ConfigError(f"{path} has no results of `augments eval`")
        return [cls(plan.parent) for plan in plans]

    def lock(self) -> AbstractContextManager[None]:
        """Create the folder, and lock it."""
        try:
            if self.path.is_dir() and not (self.path / RUNS).is_dir() and any(self.path.iterdir()):
                raise ConfigError(f"{self.path} has other files, so it cannot take results; name a new folder")
            (self.path / RUNS).mkdir(parents=True, exist_ok=True)
            # The folder holds the checks' output, which must not be copied into a later attempt's workspace.
            (self.path / ".gitignore").write_text("*\n")
        except OSError as error:
            raise ConfigError(f"cannot keep results in {self.path}: {error.strerror}") from error
        return locked(self.path / "lock", 0, f"another evaluation is writing to {self.path}")

    def write(self, name: str, *pieces: Iterable[str]) -> None:
        """Replace a file atomically."""
        draft = self.path / f"{name}.tmp"
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(chain(*pieces))
            draft.replace(self.path / name)
        except OSError as error:
            raise StateError(f"cannot write {self.path / name}: {error.strerror}") from error

    def plan(self) -> Plan:
        try:
            given = json.loads((self.path / PLAN).read_bytes())
            check_format(given["format"], FORMAT, self.path / PLAN)
            return Plan.model_validate(given)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StateError(f"{self.path / PLAN} is damaged; run the evaluation's command again") from error

    def _lines(self) -> Iterator[tuple[Attempt, dict[str, Any]]]:
        """Yield each line. An attempt has one from when its run started, and one with a `status` from its end."""
        with suppress(FileNotFoundError), (self.path / RESULTS).open("rb") as file:
            for line in file:
                try:
                    given = json.loads(line)
                    check_format(given["format"], FORMAT, self.path / RESULTS)
                    attempt = _ATTEMPT.validate_python(given | {name: sys.intern(given[name]) for name in _INTERNED})
                except (ValueError, KeyError, TypeError):  # a crash left the line incomplete
                    continue
                yield attempt, given.get("metadata", {})

    def latest(self, plan: Plan) -> tuple[dict[str, Attempt], float]:
        """Return the last result of each planned attempt, by key, and the cost of all attempts, planned or not."""
        found, spent = {}, 0.0
        for attempt in (attempt for attempt, _ in self._lines() if attempt.status):
            spent += attempt.cost or 0
            if plan.has(attempt):
                found[attempt.key] = attempt
        return found, spent

    def judged_logs(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield the log and the description of each attempt that passed or failed."""
        latest, _ = self.latest(self.plan())
        for attempt, metadata in self._lines():
            if attempt.run_id and attempt.outcome in ("passed", "failed") and latest.get(attempt.key) == attempt:
                about = {"agent": attempt.agent, "task": attempt.task, "attempt": attempt.number, "metadata": metadata}
                yield self.log_of(attempt.run_id), about

    def discard(self, plan: Plan) -> None:
        """Move the results of the plan's agents and tasks to another file. Other results are kept."""

        def lines(planned: bool) -> Iterator[str]:
            for attempt, metadata in self._lines():
                if (attempt.agent in plan.agents and attempt.task in plan.tasks) == planned:
                    yield _line(attempt, metadata)

        if (self.path / RESULTS).exists():
            self.write(f"discarded-{time.time_ns()}.jsonl", lines(planned=True))
            self.write(RESULTS, lines(planned=False))

    def add(self, attempt: Attempt, metadata: dict[str, Any] | None = None) -> None:
        journal.append(self.path / RESULTS, _line(attempt, metadata).encode(), durable=attempt.status is not None)

    def finish(self, begun: Attempt, error: str | None, metadata: dict[str, Any] | None = None) -> Attempt:
        """Record how an attempt ended, from its run's log. `error` is the exception that ended it, if any."""
        attempt = replace(begun, status="failed", outcome="error" if error else "unfinished", reason=error or "")
        if begun.run_id:
            with suppress(ConfigError, StateError):  # the run was removed, or it is on another machine
                attempt = _with_metrics(attempt, log := RunLog.find(begun.run_id))
                self._copy_run(log)
        self.add(attempt, metadata)
        return attempt

    def close_open_attempts(self) -> None:
        """Record the attempts that were interrupted. They have a cost, and a result if their check had finished."""
        begun: dict[str | None, tuple[Attempt, dict[str, Any]]] = {}
        for attempt, metadata in self._lines():
            if attempt.status:
                begun.pop(attempt.run_id, None)
            else:
                begun[attempt.run_id] = attempt, metadata
        for attempt, metadata in begun.values():
            self.finish(attempt, None, metadata)

    def _copy_run(self, log: RunLog) -> None:
        """Copy the run's log and timeline, so that the results stay complete after `gc` and on another machine."""
        with suppress(OSError):
            shutil.copy(log.file, self.log_of(log.run_id))
        self.write(f"{RUNS}/{log.run_id}.html", [page(timeline(log, diffs=True, sizes=False))])

    def log_of(self, run_id: str) -> Path:
        return self.path / RUNS / f"{run_id}.jsonl"


def _line(attempt: Attempt, metadata: dict[str, Any] | None) -> str:
    """The newline comes first, so that an incomplete line before it does not damage this one."""
    return "\n" + json.dumps({"format": FORMAT, **asdict(attempt), **({"metadata": metadata} if metadata else {})})


def _with_metrics(attempt: Attempt, log: RunLog) -> Attempt:
    logged = [*log.events()]
    saved = LogState.of(logged)
    ending, checked = saved.ending, saved.checked
    if checked:
        stop = f"; {ending.reason}" if ending and ending.status == "stopped" else ""
        attempt = replace(attempt, outcome=checked.outcome, reward=checked.reward, reason=checked.reason + stop)
    elif ending and ending.status in ("failed", "paused"):
        attempt = replace(attempt, outcome="error", reason=ending.reason or "")
    failed = (event for event in logged if isinstance(event, events.ToolFinished) and not event.success)
    had_tools = any(isinstance(event, events.TurnStarted) and event.tools for event in logged)
    return replace(
        attempt,
        reason=attempt.reason[:2000],
        status=ending.status if ending else "interrupted",
        tokens=saved.usage.total_tokens,
        cost=saved.usage.cost,
        turns=saved.turns,
        seconds=round(logged[-1].time - logged[0].time, 3),
        tool_errors=sum("interrupted" not in event.metadata for event in failed) if had_tools else None,
    )
