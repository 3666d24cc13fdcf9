"""The commands for agent files: init, validate and schema."""

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from augments.cli import options
from augments.cli.display.terminal import can_ask, say, show, warn
from augments.cli.process import interruptible
from augments.cli.prompts import confirm
from augments.core.errors import AugmentsError, ConfigError, SandboxUnavailableError

if TYPE_CHECKING:
    from augments.sandbox.backends.local.policy import RunnerName
    from augments.sandbox.network.rules import Network


@options.shared(options.MODEL)
def init_command(
    flags: options.Flags,
    file: Annotated[Path, typer.Argument(metavar="FILE")] = Path("agent.yaml"),
    indexes: Annotated[
        bool | None,
        typer.Option("--indexes/--no-indexes", help="Allow the indexes that your package clients use. Default: ask."),
    ] = None,
    landlock: Annotated[
        bool | None,
        typer.Option("--landlock/--no-landlock", help="Accept Landlock if no stronger runner works. Default: ask."),
    ] = None,
) -> None:
    """Write an agent file for the current folder. The agent gets the whole checkout."""
    from augments.agent.definition import SandboxAgent
    from augments.agent.files import AgentFile
    from augments.models.endpoint import what_is_missing
    from augments.sandbox.workspace.monorepo import project_top

    if os.path.lexists(file):
        raise ConfigError(f"{file} exists already; give another name")
    if Path.home().resolve().is_relative_to(Path.cwd()):
        raise ConfigError(
            f"an agent for {Path.cwd()} would get a copy of your whole home; run this in a project's folder"
        )
    if ".git" in Path.cwd().parts:
        raise ConfigError(f"{Path.cwd()} is part of git's own files; run this in a project's folder")
    if "base_url" in flags and "model" not in flags:
        raise ConfigError("--base-url needs a model's name; pass --model")
    name = flags.pop("model", "openai/gpt-5.5")
    top = project_top(Path.cwd())
    workdir = Path.cwd().relative_to(top).as_posix()
    declaration: dict[str, Any] = {
        "name": Path.cwd().name or "agent",
        "model": {"name": name, **flags} if flags else name,
        "instructions": "Read before you edit, keep each change small, and run the tests before you finish.",
        "agents_md": True,
        "workspace": {"entries": {".": {"type": "local_dir", "path": top}}, "workdir": workdir},
        "capabilities": ["compaction", "shell", "filesystem"],
    }
    with options.as_flag_errors():
        agent = SandboxAgent.model_validate(declaration)
    if workdir != ".":
        say(f"The agent gets all of {top}, and works in {workdir}.")
    runner: RunnerName = "landlock" if _offer_landlock(landlock) else "auto"
    sandbox: dict[str, Any] = {} if runner == "auto" else {"runner": runner}
    if indexes is not False and (network := _offer_indexes([top, Path.cwd()], runner, indexes)):
        sandbox["network"] = network
    if sandbox:
        agent = agent.replace(sandbox=sandbox)
    agent.to_file(file)
    AgentFile(file, SandboxAgent).remember()  # all that it asks for was typed or accepted by the user
    if missing := what_is_missing(agent.model):
        warn(missing)
    say(f'wrote {file}. Next: augments run {shlex.quote(str(file))} "fix the failing test"')


def _offer_landlock(agreed: bool | None) -> bool:
    """True if commands cannot be fully confined here, and the user accepts Landlock."""
    from augments.sandbox.backends.local.runners import RUNNERS, native_runners
    from augments.sandbox.backends.local.self_test import choose, lacks, try_runner

    try:
        choose("auto")
    except SandboxUnavailableError as error:
        warn(str(error).replace(", so nothing was run", ""))
    else:
        if agreed:
            say("Landlock is not needed: a stronger runner works here.")
        return False
    if agreed is False or "landlock" not in native_runners():
        return False
    if failure := try_runner(runner := RUNNERS["landlock"]):
        warn(f"Landlock does not work here either: {failure}")
        return False
    say("Landlock needs no root. It keeps commands from your files' contents and from the network, but it is weaker:")
    gaps = (*runner.gaps(), *lacks(runner).values(), "a workspace can have no mounts")
    say("\n".join(f"  - {gap}" for gap in gaps))
    if not (agreed or can_ask()):
        say("To accept it, remove the new file and run `augments init --landlock`.")
        return False
    return agreed or interruptible(confirm("Use Landlock for this agent?"))


def _offer_indexes(folders: list[Path], runner: "RunnerName", agreed: bool | None) -> "Network | None":
    from augments.sandbox.backends.local.indexes import clients_for, find_indexes

    async def accept(hosts: list[str]) -> bool:
        say(f"To install dependencies, your package clients use {', '.join(hosts)}.")
        if agreed or can_ask():
            return agreed or await confirm("Let the agent's commands reach these?")
        say("The agent gets no network. To allow these, remove the new file and run `augments init --indexes`.")
        return False

    if not (clients := clients_for(folders)):
        if agreed:
            warn("no index is allowed: the folder has no file of a known package client, such as package.json")
        return None
    try:
        return interruptible(find_indexes(clients, accept, runner))
    except AugmentsError as error:
        warn(f"your package clients could not be asked for their indexes: {error}")
        return None


def validate_command(file: options.File, as_json: options.Json = False) -> None:
    """Check an agent file, and list what it can do and what needs your trust."""
    from augments.agent.authority import launch_leases
    from augments.agent.definition import SandboxAgent
    from augments.agent.files import AgentFile
    from augments.models.endpoint import what_is_missing
    from augments.sandbox.workspace.monorepo import partial_projects

    loaded = AgentFile(file, SandboxAgent)
    loaded.check()
    agent = loaded.agent
    if as_json:
        print(json.dumps(agent.catalog() | {"asks": list(map(str, loaded.asks()))}))
        return
    show(f"{file}: valid", "green")
    for capability in agent.capabilities:
        effects = ", ".join(sorted(capability.effects()))
        about = ", ".join(capability.known_tools()) or capability.definition.description
        show(f"  {capability.id} ({effects}): {about}")
    show("It is launched with these leases:" if (leases := launch_leases(agent)) else "It has no lease.")
    for lease in leases:
        show(f"  {lease}")
    if not any(capability.type == "compaction" for capability in agent.capabilities):
        show("note: `capabilities` replaces the default, and has no compaction: a long run will overflow", "yellow")
    for warning in partial_projects(agent.workspace):
        show(f"note: {warning}", "yellow")
    if agent.model is None:
        show("note: there is no `model`, so a run needs --model", "yellow")
    elif missing := what_is_missing(agent.model):
        show(f"note: {missing}", "yellow")
    if asks := loaded.listed_asks():
        standing = "and you have agreed" if loaded.is_trusted() else "so it needs --trust"
        show(f"It asks for these, {standing}:\n{asks}", "yellow")


def schema_command() -> None:
    """Print the JSON Schema of agent files, for editors."""
    from augments.agent.definition import SandboxAgent

    print(json.dumps(SandboxAgent.json_schema(), indent=2))
