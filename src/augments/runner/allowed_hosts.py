"""The hosts that the user has allowed for good: a file for each, in a folder for each agent and project."""

import hashlib
import json
import os
from pathlib import Path

from augments.agent.definition import SandboxAgent
from augments.core.home import state_folder, write_whole
from augments.sandbox.network.rules import HostRequest
from augments.sandbox.workspace.manifest import LocalDir, Mount

FORMAT = 1


def _owner(agent: SandboxAgent) -> dict[str, str]:
    entry = agent.workspace.entries.get(".")
    project = os.path.realpath(entry.path) if isinstance(entry, LocalDir | Mount) else ""
    return {"agent": str(next(iter(agent._files), agent.name)), "project": project}


def _file(agent: SandboxAgent, request: HostRequest) -> Path:
    folder = state_folder("hosts") / hashlib.sha256(json.dumps(_owner(agent)).encode()).hexdigest()[:16]
    return folder / f"{request.host}:{request.port}{':private' * bool(request.address)}"


def is_allowed(agent: SandboxAgent, request: HostRequest) -> bool:
    return os.path.isfile(_file(agent, request))


def allow(agent: SandboxAgent, request: HostRequest) -> Path:
    """Give the file, whose removal takes it back."""
    (file := _file(agent, request)).parent.mkdir(exist_ok=True)
    write_whole(file, json.dumps({"format": FORMAT, **_owner(agent)}).encode())
    return file
