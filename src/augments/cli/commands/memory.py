"""augments memory"""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from augments.cli import options
from augments.cli.display.terminal import say, show
from augments.cli.process import interruptible
from augments.core.errors import ConfigError, unknown
from augments.core.text import counted

if TYPE_CHECKING:
    from augments.memory import Memory, MemoryStore, Note

T = TypeVar("T")

app = typer.Typer(help="List, search and delete what agents remember.", no_args_is_help=True)

_STORE_FLAGS = {
    "agent": Annotated[Path | None, typer.Option(metavar="FILE", help="Use this agent's store and scope.")],
    "store": Annotated[Path | None, typer.Option(metavar="FILE", help="Use this SQLite file.", exists=True)],
    "scope": Annotated[str | None, typer.Option(metavar="NAME", help="Only this scope.")],
    "trust": options.Trust,
}
Question = Annotated[str, typer.Argument(metavar="QUESTION")]
Type = Annotated[Literal["episodic", "semantic", "procedural"] | None, typer.Option(help="Only notes of this type.")]
Limit = Annotated[int, typer.Option(metavar="N", min=1, help="How many notes for each scope.")]


@app.command("list")
@options.shared(_STORE_FLAGS)
def list_notes(flags: options.Flags, type: Type = None, limit: Limit = 50, as_json: options.Json = False) -> None:
    """Print the newest notes of each scope."""
    _show(_in_each_scope(flags, lambda memory: memory.list(type=type, limit=limit)), as_json)


@app.command()
@options.shared(_STORE_FLAGS)
def search(
    question: Question, flags: options.Flags, type: Type = None, limit: Limit = 10, as_json: options.Json = False
) -> None:
    """Print the notes that best answer a plain question."""
    _show(_in_each_scope(flags, lambda memory: memory.search(question, limit=limit, type=type)), as_json)


@app.command()
@options.shared(_STORE_FLAGS)
def summary(flags: options.Flags) -> None:
    """Print the consolidated summary of each scope."""
    for scope, found in _in_each_scope(flags, lambda memory: memory.summary()).items():
        show(scope, "bold")
        show(found.text or "(none)")


@app.command()
@options.shared(_STORE_FLAGS)
def delete(
    flags: options.Flags,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete one scope's summary and all its notes.")] = False,
) -> None:
    """Delete notes by id, or a whole scope."""
    if ids and not everything:
        deleted = _forget(flags, ids)
    elif everything and not ids and flags.keys() & {"scope", "agent"}:
        deleted = _in_each_scope(flags, lambda memory: memory.clear())
    else:
        raise ConfigError("give the ids of notes, or --all with --scope or --agent")
    say(f"deleted {counted(sum(deleted.values()), 'note')}")


def _forget(flags: options.Flags, ids: list[str]) -> dict[str, int]:
    async def existing(memory: "Memory") -> list[str]:
        return [id for id in ids if await memory.get(id)]

    async def forget(memory: "Memory") -> int:
        return sum([await memory.forget(id) for id in ids])

    if missing := set(ids).difference(*_in_each_scope(flags, existing).values()):
        raise ConfigError(f"nothing was deleted: there is no note {', '.join(sorted(missing))}")
    return _in_each_scope(flags, forget)


def _in_each_scope(flags: options.Flags, work: Callable[["Memory"], Awaitable[T]]) -> dict[str, T]:
    """Run `work` on each scope that the flags select, and return the results by scope."""
    store, own_scope = _store(flags)

    async def visit() -> dict[str, T]:
        names, found = [known.name for known in await store.scopes()], {}
        if "scope" in flags and flags["scope"] not in names:
            raise ConfigError(unknown("scope", flags["scope"], names))
        for name in names:
            if flags.get("scope", own_scope) in (None, name):
                async with store.open(scope=name) as memory:
                    found[name] = await work(memory)
        return found

    return interruptible(visit())


def _store(flags: options.Flags) -> tuple["MemoryStore", str | None]:
    """Return the store, and the agent's scope if the flags name an agent."""
    from augments.memory import SqliteMemoryStore

    if not (path := flags.get("agent")):
        return SqliteMemoryStore(flags.get("store")), None
    if "store" in flags:
        raise ConfigError("give one of --agent and --store")
    from augments.agent.definition import SandboxAgent
    from augments.sandbox.capabilities.memory.capability import MemoryCapability, default_scope

    agent = SandboxAgent.from_file(path, trust=bool(flags.get("trust")))
    for capability in agent.capabilities:
        if isinstance(capability, MemoryCapability):
            return capability.store, capability.scope or default_scope(agent.name, agent.workspace, path.resolve())
    raise ConfigError(f"{path} has no memory capability")


def _show(found: Mapping[str, Sequence["Note"]], as_json: bool) -> None:
    from augments.sandbox.capabilities.memory.views import note_line

    if as_json:
        print(json.dumps([{"scope": scope, **asdict(note)} for scope in found for note in found[scope]], default=str))
        return
    for scope in filter(found.get, found):
        show(scope, "bold")
        show("\n".join(map(note_line, found[scope])))
    if not any(found.values()):
        say("no notes")
