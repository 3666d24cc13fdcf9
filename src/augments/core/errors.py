"""The error tree.

    AugmentsError
    ├── ConfigError               what the user declared or typed is wrong
    │   ├── FileFormatError       an agent file or a script, with each problem's line
    │   ├── CredentialError       a secret is missing, cannot be unlocked, or is not for this use
    │   ├── TrustError            a file asks for more than an untrusted one may
    │   ├── UnknownRunError       no stored run has this id
    │   └── RunFinishedError      the operation needs a run that has not ended
    ├── CapabilityError           a capability is unbound or broke, or two tools share a name
    ├── ToolError                 a tool refuses a call; the model reads the message
    │   └── PatchError
    ├── ModelError                the model could not be reached, or its reply is unusable
    │   └── ContextError          the request does not fit the model, and cannot be shortened
    ├── SandboxError
    │   ├── SandboxUnavailableError   the confinement asked for cannot be enforced here
    │   └── SandboxLostError          the sandbox is gone, or broke its protocol
    ├── WorkspaceError            files could not be brought in or out
    │   └── ApplyError            changes were refused, and nothing was written
    └── StateError                the state folder cannot be read or written
        └── RunBusyError          another process or task is working on the run

File operations in a session raise the built-in errors, and a command that fails is a result.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class AugmentsError(Exception):
    """The root of the tree. `run_id` names the run that the error ended, if there was one."""

    run_id: str | None = None


class ConfigError(AugmentsError):
    """What the user declared or typed is wrong. The command line exits with 2."""


class FileFormatError(ConfigError):
    """An agent file or a script is wrong. The message has one `file:line: problem` on each line."""


class CredentialError(ConfigError):
    """A secret is missing, cannot be unlocked, or is not for this use."""


class TrustError(ConfigError):
    """An agent file asks for more than an untrusted one may. The message lists what."""


class UnknownRunError(ConfigError):
    """No stored run has this id."""


class RunFinishedError(ConfigError):
    """The run has ended, so it cannot be cancelled, approved or continued without a message."""


class CapabilityError(AugmentsError):
    """A capability is unbound or broke, a hook failed, or two tools share a name."""


class ToolError(AugmentsError):
    """Raise it in a tool to fail the call. The model reads the message, and the run goes on."""


class PatchError(ToolError):
    """A patch is malformed or does not fit. No file was changed."""


class ModelError(AugmentsError):
    """The model could not be reached, or its reply is unusable."""


class ContextError(ModelError):
    """The request does not fit the model, and compaction cannot make it fit."""


class SandboxError(AugmentsError):
    """The sandbox itself failed, as opposed to a command in it."""


class SandboxUnavailableError(SandboxError):
    """The confinement asked for cannot be enforced here. `cause` says why, and `fix` what to do, if that is known."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n{fix}".strip())
        self.cause, self.fix = cause, fix


class SandboxLostError(SandboxError):
    """The sandbox is gone, or broke its protocol. The session can no longer be used."""


class WorkspaceError(AugmentsError):
    """Files could not be brought in or out."""


class ApplyError(WorkspaceError):
    """Changes were refused, and nothing was written. `problems` gives the reason for each path."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "nothing was applied:" + "".join(f"\n  {path}: {why}" for path, why in self.problems.items())


class StateError(AugmentsError):
    """The state folder cannot be read or written, or what it holds is damaged, newer or in use."""


class RunBusyError(StateError):
    """Another process or task is working on the run. Try again later, or cancel it."""


def install_command(requirement: str) -> str:
    """Return the pip command that installs into this interpreter's environment, which may not be the active one."""
    is_ours = os.path.dirname(shutil.which("pip") or "") == os.path.dirname(sys.executable)
    return f'{"" if is_ours else f"{shlex.quote(sys.executable)} -m "}pip install "{requirement}"'


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    """Turn a failed import into an error that names the install command."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(f"{what} needs an extra: {install_command(f'augments[{extra}]')} ({error})") from error


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is unknown, with the nearest known one, or else a list of them."""
    names = sorted(known)
    if nearest := get_close_matches(str(name)[:100], names, n=3):
        nearest.sort(key=lambda known: sorted(known) != sorted(str(name)))  # swapped letters first
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    choices = ", ".join(names[:50]) + (", ..." if len(names) > 50 else "")
    return f"unknown {what} {name!r}; " + (f"choose from {choices}" if names else "there are none")
