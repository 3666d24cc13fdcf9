"""The settings of a check, and the context that its function gets."""

import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from augments.core.documents import described
from augments.core.errors import ConfigError
from augments.core.spec import HostPath, Safe, Spec
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.session.site import Seconds
from augments.sandbox.workspace.changes import Changes
from augments.sandbox.workspace.manifest import Text


def _place(path: str) -> str:
    normal = posixpath.normpath(path)
    if not path or not normal.strip("/") or normal.split("/")[0] == "..":
        raise ValueError(f"{path!r} must be a path such as 'tests', '.' or '/tests'")
    return normal


def _exists(path: os.PathLike[str]) -> os.PathLike[str]:
    if not os.path.exists(path):
        raise ValueError(f"{path} does not exist")
    return path


Place = Annotated[Text, AfterValidator(_place)]


class Script(Spec):
    """A shell command, with files that are copied in just before it runs. A plain string means just the command."""

    command: Annotated[Annotated[Text, Field(pattern=r"\S")] | None, Safe()] = None
    files: Annotated[dict[Place, Annotated[HostPath, AfterValidator(_exists)]], Safe()] = {}
    """Maps a sandbox path to the host file or folder that replaces it. For `.`, the workspace's other files stay."""
    environment: Annotated[dict[Text, Text], Safe()] = {}
    """More variables for the command."""
    timeout: Annotated[Seconds | None, Safe()] = None
    """Seconds. The default is the sandbox's `limits.timeout`."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"command": given} if isinstance(given, str) else {"function": given} if callable(given) else given


@dataclass(frozen=True, kw_only=True)
class CheckContext:
    """What a check's function gets."""

    session: SandboxSession
    """The run's sandbox, with the check's files in it."""
    final_output: Any
    """The agent's answer, or None if it was stopped before it gave one."""
    changes: Changes
    """What the agent did to the workspace."""
    metadata: Mapping[str, Any]
    """The task's metadata."""


class Check(Script):
    """Judges a run's work in its sandbox, with a `command` or a `function`. A plain string or function also works.

    A command passes with exit code 0. If it writes a number to the file `$AUGMENTS_REWARD`, that decides instead, and
    1 or more passes. The file `$AUGMENTS_ANSWER` has the agent's answer.
    """

    function: Callable[[CheckContext], Any] | None = None
    """Sync or async. It returns True, False or a reward. A failed `assert` is a failure too."""
    retries: Annotated[int, Safe(), Field(ge=0)] = 0
    """How many times a failure is sent back to the agent."""
    keep_jobs: Annotated[bool, Safe()] = False
    """Leave the agent's processes running, to check a server that it started. They can then read the check's files."""
    reward_folder: Annotated[Place | None, Safe()] = None
    """Where the command must write `reward.json` or `reward.txt`. Its exit code is then ignored."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.command is None) == (self.function is None):
            raise ValueError("a check needs a command or a function, and not both")
        if self.files and self.retries:
            raise ValueError("a check with files cannot have retries: the agent's code could keep a copy of them")
        return self


CheckLike = Check | str | Callable[[CheckContext], Any]


def as_check(given: CheckLike | None) -> Check | None:
    try:
        return None if given is None else Check.model_validate(given)
    except ValidationError as error:
        if isinstance(given, Mapping):
            raise ConfigError(f"check: {'; '.join(described(error))}") from None
        raise ConfigError(f"a check is a command that is not blank, a function or a Check; not {given!r:.60}") from None
