"""Run each agent on each task, continuing where an earlier process stopped."""

import asyncio
import json
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from augments.agent.definition import SandboxAgent
from augments.core import events
from augments.core.errors import ConfigError, StateError
from augments.core.state_dir import state_folder
from augments.core.tasks import Stopper, cancel_and_wait, on_thread
from augments.evals.report import Report
from augments.evals.results import PLAN, Attempt, Plan, ResultsFolder
from augments.evals.solvers import Solver, solve
from augments.evals.task_set import TaskSet, fingerprint, shard_of, source_of
from augments.runner.batch.eval_task import EvalTask
from augments.runner.batch.task_file import digest
from augments.runner.checks.spec import Script
from augments.runner.context import Options
from augments.runner.lifecycle import agent_run

Contender = SandboxAgent | Solver
MAX_ATTEMPTS = 10_000
_ERRORS_IN_A_ROW = 20
"""Stop after this many, since the cause probably affects every attempt, as a wrong key does."""


async def evaluate(
    agents: Contender | Sequence[Contender] | Mapping[str, Contender],
    tasks: str | os.PathLike[str] | TaskSet | Iterable[EvalTask],
    *,
    attempts: int = 1,
    concurrency: int = 4,
    max_cost: float | None = None,
    shard: tuple[int, int] = (1, 1),
    out: str | os.PathLike[str] | None = None,
    again: bool = False,
    on_attempt: Callable[[Attempt], None] | None = None,
) -> Report:
    """Run each agent on each task, `attempts` times, each time in a new sandbox. A mapping gives the agents names.

    The results go to the folder `out`, by default a new one. An attempt that has passed or failed there is not run
    again, unless `again` is set. No request is sent once the folder's attempts have cost `max_cost` dollars.
    `shard=(2, 4)` runs the second quarter of the tasks. A call that needs approval is refused.
    """
    evaluation = Evaluation(agents, tasks, attempts, shard, out)
    return await evaluation.run(concurrency, max_cost, again, on_attempt or (lambda attempt: None))


class Evaluation:
    def __init__(self, agents: Any, tasks: Any, attempts: int, shard: tuple[int, int], out: Any) -> None:
        if not 1 <= attempts <= MAX_ATTEMPTS:
            raise ConfigError(f"attempts must be from 1 to {MAX_ATTEMPTS:,}, not {attempts}")
        if not 1 <= shard[0] <= shard[1]:
            raise ConfigError(f"a shard is I/N with I from 1 to N, not {shard[0]}/{shard[1]}")
        tasks = TaskSet(tasks) if isinstance(tasks, str | os.PathLike) else tasks
        self._tasks: Iterable[EvalTask] = tasks if isinstance(tasks, TaskSet) else list(tasks)
        self._source = tasks.path if isinstance(tasks, TaskSet) and tasks.path.is_file() else None
        self._contenders = _named(agents)
        self.plan = self._plan(attempts, shard)
        top = Path(out).absolute() if out else state_folder("evals") / secrets.token_hex(6)
        self.folder = ResultsFolder(top if shard[1] == 1 else top / f"shard-{shard[0]}-of-{shard[1]}")
        self.total = len(self.plan.tasks) * len(self._contenders) * attempts
        self.tally = Counter[str]()
        """The outcomes so far, with those of earlier processes."""
        self.spent, self.waiting, self.stop_reason = 0.0, "", ""
        self.kept = 0
        """How many results were reused from an earlier process."""
        self._done: set[str] = set()
        self._had_errors: set[str] = set()
        self._errors = Counter[str]()

    def _plan(self, attempts: int, shard: tuple[int, int]) -> Plan:
        needs_solutions = any(isinstance(c, Solver) and c.function is solve for c in self._contenders.values())
        tasks: dict[str, str] = {}
        for task in self._tasks:
            if not isinstance(task, EvalTask):
                raise ConfigError(f"each task must be an EvalTask, not {task!r:.60}")
            if task.id in tasks:
                raise ConfigError(f"two tasks have the id {task.id!r}")
            if not task.check:
                raise ConfigError(f"the task {task.id!r} has no check; give it one, or pass --check for all such tasks")
            if needs_solutions and not task.solution:
                raise ConfigError(f"the task {task.id!r} has no solution for the oracle; choose others with --only")
            tasks[task.id] = fingerprint(task)
        if not tasks:
            raise ConfigError("there are no tasks")
        return Plan(
            agents={name: _fingerprint(name, contender) for name, contender in self._contenders.items()},
            tasks={id: mark for id, mark in tasks.items() if shard_of(id, shard[1]) == shard[0]},
            attempts=attempts,
            whole=digest(sorted(tasks.values())),
            shard=shard,
        )

    async def run(
        self, concurrency: int, max_cost: float | None, again: bool, on_attempt: Callable[[Attempt], None]
    ) -> Report:
        """The report is also written if this is cancelled or fails."""
        if concurrency < 1 or not (max_cost is None or max_cost > 0):
            raise ConfigError("concurrency must be at least 1" if concurrency < 1 else "max_cost must be above 0")
        self._max_cost = max_cost
        with self.folder.lock():
            await on_thread(self._start, again)
            waiting = self._pending()
            workers = [asyncio.create_task(self._work(waiting, on_attempt)) for _ in range(concurrency)]
            try:
                await asyncio.gather(*workers)
            finally:
                await cancel_and_wait(workers)
                report = await on_thread(self._write_report)
        return report

    def _start(self, again: bool) -> None:
        self.folder.write(PLAN, [json.dumps(self.plan.model_dump())])
        self.folder.close_open_attempts()
        if again:
            self.folder.discard(self.plan)
        outcomes, self.spent = self.folder.latest(self.plan)
        for key, attempt in outcomes.items():
            if attempt.outcome in ("passed", "failed"):
                self._done.add(key)
                self.tally[attempt.outcome] += 1
            elif attempt.outcome == "error":
                self._had_errors.add(key)
        self.kept = len(self._done)

    def _write_report(self) -> Report:
        self.folder.close_open_attempts()
        return Report._of([self.folder], self.folder.path, self.stop_reason)

    def _pending(self) -> Iterator[tuple[EvalTask, Attempt]]:
        """Every agent does a task before the next task starts, so results that are cut short can still be compared."""
        for number in range(1, self.plan.attempts + 1):
            for task in (task for task in self._tasks if task.id in self.plan.tasks):
                for name in self._contenders:
                    if (key := self.plan.key(name, task.id, number)) not in self._done:
                        yield task, Attempt(agent=name, task=task.id, number=number, key=key)

    def _must_stop(self) -> bool:
        if not self.stop_reason and self._max_cost and self.spent >= self._max_cost:
            self.stop_reason = f"the limit of ${self._max_cost:g} is spent"
        return bool(self.stop_reason)

    async def _work(self, waiting: Iterator[tuple[EvalTask, Attempt]], on_attempt: Callable[[Attempt], None]) -> None:
        for task, planned in waiting:
            if self._must_stop():
                return
            attempt = await self._run_attempt(task, planned)
            if attempt.outcome != "unfinished":
                self.tally[attempt.outcome] += 1
                self._count_errors(attempt)
                on_attempt(attempt)

    def _count_errors(self, attempt: Attempt) -> None:
        """An attempt that had an error before does not count, so that broken tasks cannot block a rerun."""
        if attempt.outcome != "error":
            self._errors[attempt.agent] = 0
        elif attempt.key not in self._had_errors:
            self._errors[attempt.agent] += 1
            if self._errors[attempt.agent] == _ERRORS_IN_A_ROW:
                self.stop_reason = f"{attempt.agent} had {_ERRORS_IN_A_ROW} errors in a row"

    async def _run_attempt(self, task: EvalTask, attempt: Attempt) -> Attempt:
        contender, stopper, charged, problem = self._contenders[attempt.agent], Stopper(), 0.0, None

        def follow(event: events.Event) -> None:
            nonlocal attempt, charged
            if isinstance(event, events.RunStarted):
                self.folder.add(attempt := replace(attempt, run_id=event.run_id), task.metadata)
            self.waiting = event.text if isinstance(event, events.Waiting) else ""
            if total := getattr(event, "total", None):
                self.spent, charged = self.spent + (total.cost or 0) - charged, total.cost or 0
                if total.cost is None and self._max_cost:
                    self.stop_reason = f"the cost cannot be limited: set the `price` of {attempt.agent}'s model"
            inner = event.event["type"] if isinstance(event, events.SubagentEvent) else event.type
            if inner == "turn_started" and self._must_stop():
                stopper.stop()

        options = task._options(Options(approve=lambda _: "nobody can approve this in an evaluation", listener=follow))
        if not (isinstance(contender, Solver) and contender.function is solve):
            options = replace(options, hidden=self._files_to_hide(task))
        if isinstance(contender, Solver):
            agent, options = contender._agent(), replace(options, solver=partial(contender._work, task))
        else:
            agent = contender
        try:
            async with stopper.block():
                await agent_run.start(task._agent(agent), task.task, options)
        except Exception as error:
            if isinstance(error, ConfigError | StateError) and not attempt.run_id:  # such as a missing key
                raise
            problem = str(error) or repr(error)
        return await on_thread(self.folder.finish, attempt, problem, task.metadata)

    def _files_to_hide(self, task: EvalTask) -> Script | None:
        """Return the solution's files. Add the task file if it holds the solution, or metadata that the check reads."""
        solution = task.solution or Script()
        if self._source and (solution.command or (task.metadata and task.check and task.check.function)):
            return solution.model_copy(update={"files": {**solution.files, str(self._source): self._source}})
        return task.solution


def _named(agents: Any) -> dict[str, Contender]:
    listed = [agents] if isinstance(agents, Contender) else agents
    values = listed.values() if isinstance(listed, Mapping) else listed
    if not (values and all(isinstance(agent, Contender) for agent in values)):
        raise ConfigError("give at least one agent, and only agents and solvers")
    named = dict(listed) if isinstance(listed, Mapping) else {agent.name: agent for agent in listed}
    if len(named) < len(listed):
        raise ConfigError("two agents have the same name; rename one, or pass a mapping of names to agents")
    return named


def _fingerprint(name: str, contender: Contender) -> str:
    """Paths are made relative to the agent's file, so that all machines agree. The sandbox is left out."""
    agent = contender._agent() if isinstance(contender, Solver) else contender
    where = {"folder": agent._files[0].parent} if agent._files else {}
    options: dict[str, Any] = {"exclude_defaults": True, "context": where, "fallback": lambda v: type(v).__name__}
    declared = agent.model_dump(mode="json", exclude={"sandbox"}, **options)
    referred = []
    for file in agent._files[1:]:
        with suppress(OSError):
            referred.append(file.read_bytes().hex())
    return digest(name, declared, referred, *[source_of(contender.function)] if isinstance(contender, Solver) else ())
