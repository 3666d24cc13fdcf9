"""augments validate"""

import json

from augments.cli import options
from augments.cli.terminal import show


def command(file: options.File, as_json: options.Json = False) -> None:
    """Check an agent file, and list what it can do and what it asks for."""
    from augments.agent.authority import launch_leases
    from augments.agent.definition import SandboxAgent
    from augments.agent.files import AgentFile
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
    if asks := loaded.listed_asks():
        standing = "and you have agreed" if loaded.is_trusted() else "so it needs --trust"
        show(f"It asks for these, {standing}:\n{asks}", "yellow")
