"""A task with all that it needs: its files, its setup, its check and its solution."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from augments.agent.definition import SandboxAgent
from augments.agent.overrides import choose_workspace
from augments.core.spec import HostPath, Safe, Spec
from augments.runner.checks.spec import Check, Script
from augments.runner.context import Options
from augments.sandbox.session.site import Seconds
from augments.sandbox.workspace.manifest import Text


def _is_folder(path: Path) -> Path:
    if not os.path.isdir(path):
        raise ValueError(f"{path} is not a folder")
    return path


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class EvalTask(Spec):
    """One task of an evaluation or a batch. A line of a task file has the same keys."""

    id: Annotated[str, BeforeValidator(lambda id: str(id) if type(id) is int else id), Safe(), Field(min_length=1)]
    task: Annotated[str, Safe(), Field(pattern=r"\S")]
    """What the agent is asked to do."""
    workspace: Annotated[Annotated[HostPath, AfterValidator(_is_folder)] | None, Safe()] = None
    """A folder to copy in, in place of the agent's own entry at `.`."""
    setup: Annotated[tuple[Text, ...], BeforeValidator(_as_list), Safe()] = ()
    """Commands that run after the agent's own `workspace.setup`. What they change is not in the diff."""
    check: Annotated[Check | None, Safe()] = None
    """What judges the work."""
    solution: Annotated[Script | None, Safe()] = None
    """The reference solution, which the oracle runs instead of an agent: a command, files, or both."""
    timeout: Annotated[Seconds | None, Safe()] = None
    """Seconds for which the agent may work. Then what it has done is checked."""
    metadata: Annotated[dict[str, JsonValue], Safe()] = {}
    """Your own data. It is passed to the check's function, the results and the exports, but never the agent."""

    @model_validator(mode="after")
    def _has_a_real_solution(self) -> Self:
        if self.solution and not (self.solution.command or self.solution.files):
            raise ValueError("a solution needs a command or files")
        return self

    def _agent(self, agent: SandboxAgent) -> SandboxAgent:
        """The agent, in this task's workspace."""
        if not (self.workspace or self.setup):
            return agent
        manifest = choose_workspace(agent.workspace, self.workspace) if self.workspace else agent.workspace
        return agent.replace(workspace=manifest.replace(setup=(*manifest.setup, *self.setup)))

    def _options(self, options: Options) -> Options:
        return replace(options, check=self.check, metadata=self.metadata, timeout=self.timeout)
