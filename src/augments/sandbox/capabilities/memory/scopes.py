"""The memory scope that a run uses when none is named."""

import hashlib
import os
from pathlib import Path

from augments.memory.limits import MAX_SCOPE_CHARS
from augments.sandbox.workspace.hostgit import without_credentials
from augments.sandbox.workspace.manifest import GitRepo, LocalDir, Manifest, Mount


def default_scope(agent: str, workspace: Manifest, agent_file: Path | None) -> str:
    """The agent and its project: what the workspace was made from, or else the folder of the agent's file."""
    sources = {
        path: without_credentials(entry.url) if isinstance(entry, GitRepo) else os.path.realpath(entry.path)
        for path, entry in workspace.entries.items()
        if isinstance(entry, LocalDir | Mount | GitRepo)
    }
    project = sources.get(".") or ",".join(sorted(sources.values())) or str(agent_file.parent if agent_file else "")
    # Escape @ in the agent's name, so that no name can produce another project's scope.
    name = f"{agent.replace('%', '%25').replace('@', '%40')}@{project}"
    plain = name.isprintable() and len(name) <= MAX_SCOPE_CHARS
    return name if plain else hashlib.sha256(ascii(name).encode()).hexdigest()
