"""The Runner."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from augments.agent.definition import SandboxAgent
from augments.core.errors import ConfigError
from augments.core.events import Event
from augments.core.tasks import to_thread
from augments.core.tools import Approver
from augments.runner.batch.eval_task import EvalTask
from augments.runner.batch.scheduling import Batch, WarmSandboxes
from augments.runner.chat import Chat
from augments.runner.checks.spec import CheckLike, as_check
from augments.runner.context import Options
from augments.runner.lifecycle import agent_run, stopping
from augments.runner.lifecycle.agent_run import Task
from augments.runner.lifecycle.binding import BoundAgent
from augments.runner.lifecycle.checking import best_of
from augments.runner.lifecycle.resume import Answers
from augments.runner.result import RunResult, RunStream
from augments.runner.storage import agent_record
from augments.runner.storage.event_log import Listener
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs import stored_run
from augments.runner.stored_runs.fork import fork
from augments.runner.stored_runs.nearby import last_applied_here
from augments.runner.stored_runs.stored_run import StoredRun
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.applying.journal import finished_undo, recover_all
from augments.sandbox.workspace.applying.operations import Applied


class Runner:
    """Runs agents. Its methods are static, and share these arguments:

    - `task` is text, or a list of items in the input format of OpenAI's Responses API.
    - `info` reaches tools and hooks, but never the model.
    - `approve` takes an `ApprovalRequest`, is sync or async, and returns True, False or a reason to refuse.
      Without it, a call that needs approval pauses the run.
    - `check` judges the work in the sandbox: a command, a function or a `Check`. The result has its verdict.
    - A `session` is used in place of the agent's sandbox and workspace, and stays open.

    An error that ends a run has that run's `run_id`, and the changes made until then are kept.
    """

    @staticmethod
    async def run(
        agent: SandboxAgent,
        task: Task,
        *,
        info: Any = None,
        approve: Approver | None = None,
        session: SandboxSession | None = None,
        check: CheckLike | None = None,
        attempts: int = 1,
    ) -> RunResult:
        """Let the agent work on the task until it answers, waits for an approval, or has spent its budget.

        With a check, make up to `attempts` independent runs, and return the best.
        """
        if session and attempts > 1:
            raise ConfigError("each attempt needs a new sandbox, so several cannot share a session")
        options = Options(info=info, approve=approve, session=session, check=as_check(check))
        return await best_of(attempts, options.check, partial(agent_run.start, agent, task, options))

    @staticmethod
    def run_sync(
        agent: SandboxAgent,
        task: Task,
        *,
        info: Any = None,
        approve: Approver | None = None,
        check: CheckLike | None = None,
        attempts: int = 1,
    ) -> RunResult:
        """`run`, for code that has no event loop."""
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise ConfigError("run_sync cannot be called while an event loop runs; use `await Runner.run(...)`")
        return asyncio.run(Runner.run(agent, task, info=info, approve=approve, check=check, attempts=attempts))

    @staticmethod
    def run_streamed(
        agent: SandboxAgent,
        task: Task,
        *,
        info: Any = None,
        approve: Approver | None = None,
        session: SandboxSession | None = None,
        check: CheckLike | None = None,
    ) -> RunStream:
        """`run`, with its events and the model's text as they come. It starts when the stream is first read."""
        options = partial(Options, info=info, approve=approve, session=session, check=as_check(check))
        return RunStream(lambda listener: agent_run.start(agent, task, options(listener=listener)))

    @staticmethod
    async def resume(
        run_id: str,
        message: str | None = None,
        *,
        agent: SandboxAgent | None = None,
        sandbox: Sandbox | None = None,
        approve: Approver | Answers | None = None,
        info: Any = None,
        check: CheckLike | None = None,
    ) -> RunResult:
        """Continue a stored run, under the same id. `run_id` may be a prefix, or `last`.

        `message` is sent to the model, and a completed run needs one. `agent` is needed only if it holds Python
        objects. `sandbox` moves the run to another backend. The run keeps its check, unless that is a function.

        `approve` is a callback, or the answer to the pending calls: True or False for all, or a mapping by call id.
        Text answers a question from `ask_user`.
        """
        return await _resume(run_id, message, agent, sandbox, approve, info, check, None)

    @staticmethod
    def resume_streamed(
        run_id: str,
        message: str | None = None,
        *,
        agent: SandboxAgent | None = None,
        sandbox: Sandbox | None = None,
        approve: Approver | Answers | None = None,
        info: Any = None,
        check: CheckLike | None = None,
    ) -> RunStream:
        """`resume`, with its events and the model's text as they come. It starts when the stream is first read."""
        return RunStream(partial(_resume, run_id, message, agent, sandbox, approve, info, check))

    @staticmethod
    def chat(
        agent: SandboxAgent | None = None,
        *,
        resume: str | None = None,
        info: Any = None,
        approve: Approver | None = None,
        on_event: Callable[[Event], None] | None = None,
    ) -> Chat:
        """A conversation that keeps its sandbox between messages. Use it with `async with`.

        `resume` is the id of a stored run to continue. `on_event` gets every event, and its errors are only logged.
        """
        log = None if resume is None else RunLog.find(resume)
        if not (agent := agent or (agent_record.load(log.folder) if log else None)):
            raise ConfigError("a chat needs an agent, or a run to resume")
        return Chat(agent, log, Options(info=info, approve=approve, listener=on_event))

    @staticmethod
    async def load(run_id: str) -> StoredRun:
        """Read a run, even while another process works on it. `run_id` may be a prefix, or `last`."""
        return await to_thread(lambda: stored_run.load(RunLog.find(run_id)))

    @staticmethod
    async def cancel(run_id: str) -> None:
        """End a run that is working or paused, in any process, and wait until its sandbox has closed.

        Its changes are kept, and it can be resumed. Raises `RunFinishedError` if the run has already ended.
        """
        await stopping.cancel(RunLog.find(run_id))

    @staticmethod
    async def fork(run_id: str, *, turn: int | None = None) -> str:
        """Copy a run's files and conversation at the end of a turn (by default the last). Return the new run's id."""
        return (await to_thread(fork, RunLog.find(run_id), turn)).run_id

    @staticmethod
    def undo(run_id: str | None = None, *, merge: bool = False, dry_run: bool = False) -> Applied:
        """`Changes.undo` for a stored run. With no id, it is the run that was last applied to the current folder."""
        for outcome in (outcomes := recover_all()):
            logging.getLogger("augments").warning(outcome)
        log = last_applied_here() if run_id is None else RunLog.find(run_id)
        if finished_undo(outcomes, log.run_id):
            return Applied((), (), (), warnings=tuple(outcomes))
        return log.undo(merge=merge, dry_run=dry_run)

    @staticmethod
    def map(
        agent: SandboxAgent | Callable[[Any], tuple[SandboxAgent, Task | EvalTask]],
        tasks: Iterable[Any],
        *,
        concurrency: int = 4,
        info: Any = None,
        approve: Approver | None = None,
    ) -> Batch:
        """Run each task in a sandbox of its own. A failed task does not stop the others.

        `agent` may be a function that returns the agent and the task for each item. An `EvalTask` has its own
        workspace, setup and check.
        """

        async def run(item: Any, spares: WarmSandboxes) -> RunResult:
            chosen, task = (agent, item) if isinstance(agent, SandboxAgent) else agent(item)
            options = Options(info=info, approve=approve)
            if isinstance(task, EvalTask):
                chosen, options, task = task._agent(chosen), task._options(options), task.task
            options = replace(options, opener=partial(spares.open, chosen))
            return await agent_run.start(chosen, task, options)

        return Batch(run, tasks, concurrency)

    @staticmethod
    @asynccontextmanager
    async def bind(
        agent: SandboxAgent, *, info: Any = None, approve: Approver | None = None, session: SandboxSession | None = None
    ) -> AsyncIterator[BoundAgent]:
        """Open the sandbox and initialize the capabilities, with no model. Tool calls are logged as a run."""
        async with agent_run.without_model(agent, Options(info=info, approve=approve, session=session)) as run:
            yield BoundAgent(run)


async def _resume(
    run_id: str,
    message: str | None,
    agent: SandboxAgent | None,
    sandbox: Sandbox | None,
    approve: Approver | Answers | None,
    info: Any,
    check: CheckLike | None,
    listener: Listener | None,
) -> RunResult:
    log = RunLog.find(run_id)
    agent = agent or agent_record.load(log.folder)
    agent = agent.replace(sandbox=sandbox) if sandbox else agent
    callback, answers = (approve, None) if callable(approve) else (None, approve)
    options = Options(info=info, approve=callback, listener=listener, check=as_check(check))
    return await agent_run.resume(agent, log, options, message, answers)
