"""Solvers replace an agent in an evaluation: with the task's solution, with nothing, or with another program."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from augments.agent.definition import SandboxAgent
from augments.core.errors import ConfigError
from augments.core.events import ModelReplied, Notice, TurnStarted, Usage
from augments.core.text import clip
from augments.runner.batch.eval_task import EvalTask
from augments.runner.checks.files import deliver
from augments.runner.checks.judging import MAX_OUTPUT, ending_of, run_script
from augments.runner.context import RunContext
from augments.runner.result import Ending
from augments.sandbox.session.session import SandboxSession


class SolverContext:
    """What a solver's function gets."""

    task: EvalTask
    session: SandboxSession
    """The task's sandbox. What is done in it is checked when the function returns."""

    def __init__(self, task: EvalTask, run: RunContext) -> None:
        self.task, self.session, self._run = task, run.session, run

    def replied(self, text: str, usage: Usage) -> None:
        """Record one reply of the solver's model. It counts as a turn, and toward the total cost."""
        log, budget = self._run.log, self._run.budget
        log.emit(TurnStarted(turn=budget.start_turn(), agent=self._run.agent.name))
        budget.charge(usage)
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        log.emit(ModelReplied(items=[item], usage=usage, total=budget.usage))

    def note(self, text: str) -> None:
        """Add to the run's timeline, such as what a command printed."""
        self._run.log.emit(Notice(text=clip(text, MAX_OUTPUT)))


@dataclass(frozen=True)
class Solver:
    """A function that takes an agent's place in an evaluation, such as another framework's agent."""

    name: str
    function: Callable[[SolverContext], Awaitable[str | None]]
    """It may return the answer."""
    like: SandboxAgent | None = field(default=None, kw_only=True)
    """The agent whose sandbox and workspace it gets. The default is an empty local sandbox."""

    @classmethod
    def oracle(cls, like: SandboxAgent | None = None) -> "Solver":
        """Runs each task's own solution, so every task should pass."""
        return cls("oracle", solve, like=like)

    @classmethod
    def nop(cls, like: SandboxAgent | None = None) -> "Solver":
        """Does nothing, so no task should pass."""
        return cls("nop", _do_nothing, like=like)

    def _agent(self) -> SandboxAgent:
        like = self.like
        kept = {"sandbox": like.sandbox, "workspace": like.workspace, "credentials": like.credentials} if like else {}
        return SandboxAgent(name=self.name, capabilities=[], **kept)

    async def _work(self, task: EvalTask, run: RunContext) -> Ending:
        return Ending("completed", output=await self.function(SolverContext(task, run)))


async def solve(context: SolverContext) -> str | None:
    """What the solution prints is the answer."""
    if not (solution := context.task.solution):
        raise ConfigError(f"the task {context.task.id!r} has no solution")
    await deliver(context.session, solution)
    if not solution.command:
        return None
    timeout = solution.timeout or context.task.timeout
    result = await run_script(context.session, solution.replace(timeout=timeout), {})
    context.note(f"the solution ended: {ending_of(result)}\n{result.stdout}")
    return clip(result.stdout, MAX_OUTPUT)


async def _do_nothing(context: SolverContext) -> None:
    pass
