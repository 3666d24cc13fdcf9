"""The arguments that several commands take."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from augments.core.errors import ConfigError

Command = Callable[..., None]
Flags = dict[str, Any]
"""The shared flags that the user gave, by name."""

File = Annotated[Path, typer.Argument(metavar="FILE", help="An agent file, in YAML or JSON.", readable=False)]
Run = Annotated[
    str | None,
    typer.Argument(metavar="RUN", help="An id, the start of one, or `last`. Default: this folder's last run."),
]
Paths = Annotated[list[str] | None, typer.Argument(metavar="PATH", help="Only the changes under these paths.")]
Sandbox = Annotated[str | None, typer.Option(metavar="TYPE", help="local, docker, kubernetes or ssh.")]
Host = Annotated[str | None, typer.Option("--host", metavar="NAME", help="The machine, for the ssh sandbox.")]
Trust = Annotated[bool, typer.Option("--trust", help="Allow all that the agent file asks for.")]
Apply = Annotated[bool, typer.Option("--apply", help="Apply the changes if the run completes.")]
Merge = Annotated[bool, typer.Option("--merge", help="Write conflict markers where your edits conflict.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print what would be written now, and write nothing.")]
Mode = Annotated[
    str | None, typer.Option("--mode", metavar="MODE", help="read-only, workspace-write or danger-full-access.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Concurrency = Annotated[int, typer.Option(metavar="N", min=1, help="How many run at once.")]
Allow = Annotated[list[str] | None, typer.Option(metavar="HOST", help="Let commands reach this host. Repeatable.")]

MODEL = {
    "model": Annotated[str | None, typer.Option(metavar="NAME", help="Such as openai/gpt-5.5.")],
    "base_url": Annotated[str | None, typer.Option(metavar="URL", help="A Chat Completions server.")],
    "api_key_env": Annotated[str | None, typer.Option(metavar="NAME", help="The variable that holds the key.")],
}
WORKSPACE = {
    "workspace": Annotated[Path | None, typer.Option(metavar="DIR", help="Copy this folder in as the workspace.")]
}
SANDBOX = {
    "sandbox": Sandbox,
    "host": Host,
    "runner": Annotated[str | None, typer.Option(metavar="NAME", help="bubblewrap, namespaces, landlock or seatbelt.")],
    "image": Annotated[str | None, typer.Option(metavar="NAME", help="The container's image.")],
    "runtime": Annotated[str | None, typer.Option(metavar="NAME", help="Such as runsc, for gVisor.")],
    "gpus": Annotated[str | None, typer.Option(metavar="COUNT", help="Let commands use GPUs: a number, or all.")],
}
NETWORK = {
    "allow": Allow,
    "allow_private": Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Like --allow, for a name with a private address.")
    ],
    "deny": Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Refuse this host, even if another rule allows it.")
    ],
    "credential": Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME@HOST",
            help="Allow HOST, and add a secret to requests for it. Commands see a placeholder in $NAME. "
            "After commas come more hosts, and settings such as store=env or header=x-api-key.",
        ),
    ],
}


def shared(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Give a command these groups of flags. It gets them together, as its argument `flags`."""
    kinds = {name: kind for group in groups for name, kind in group.items()}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**arguments: Any) -> None:
            flags = given(**{name: arguments.pop(name) for name in kinds})
            command(flags=flags, **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [p.replace(kind=keyword) for p in inspect.signature(command).parameters.values() if p.name != "flags"]
        added = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in kinds.items()]
        wrapper.__signature__ = inspect.Signature(added + own)  # type: ignore[attr-defined]
        return wrapper

    return decorate


def given(**flags: Any) -> Flags:
    return {name: value for name, value in flags.items() if value is not None}


def take(flags: Flags, group: dict[str, Any]) -> Flags:
    """Remove the flags of a group, and return them."""
    return {name: flags.pop(name) for name in group if name in flags}


@contextmanager
def as_flag_errors() -> Iterator[None]:
    """Report a Pydantic validation error as an error in the flag that has the field's name."""
    from pydantic import ValidationError

    from augments.core.documents import explain

    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        field = str((problem["loc"] or ["?"])[-1])
        flag = "model" if field == "name" else field.replace("_", "-")
        raise ConfigError(f"--{flag}: {explain(problem)}") from None
