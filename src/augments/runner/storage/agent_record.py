"""Store a run's agent, so that a resume does not need the agent file and cannot gain more access."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from augments.agent import files, trust
from augments.agent.definition import SandboxAgent
from augments.agent.walk import walk
from augments.agent.writing import check_writable
from augments.core.errors import AugmentsError, ConfigError, StateError, TrustError
from augments.core.state_dir import check_format, write_whole
from augments.policy.redaction import Redactor
from augments.runner.storage.event_log import mask_key
from augments.sandbox.workspace.manifest import File

FORMAT = 1
NAME = "agent.json"
_GIVE = "give it again: Runner.resume(run_id, agent=agent)"


def _asks(agent: SandboxAgent) -> dict[str, str]:
    """Return the settings that need trust, keyed by hash because they may hold secrets.

    A changed link or file can add entries.
    """
    if not agent._files:
        return {}
    folder = agent._files[0].parent
    asks = {hashlib.sha256(ascii(ask).encode()).hexdigest(): ask for ask in map(str, trust.asks(agent, folder))}
    for file in files.code_files(agent, folder):
        if file.suffix != ".py" and file.is_file():  # a subagent's file is read again when it is called
            asks[hashlib.sha256(file.read_bytes()).hexdigest()] = f"{file} has been edited"
    return asks


def _obstacle(agent: SandboxAgent, is_nested: bool) -> str | None:
    """Return why the agent cannot be stored, or None. If it is not stored, the caller must pass it to `resume`."""
    if is_nested:
        return "it ran in a session of the caller's, or as a subagent, and so may have been more confined"
    try:
        check_writable(agent)
    except ConfigError as error:
        return str(error)
    return None


def save(agent: SandboxAgent, folder: Path, redactor: Redactor, is_nested: bool, with_files: bool) -> None:
    """Store the agent, with secrets masked. Inline files are needed only until a checkpoint has them."""
    record: dict[str, Any] = {"format": FORMAT, "files": list(map(str, agent._files)), "outside": list(_asks(agent))}
    if not with_files:
        emptied = {path: File() for path, entry in agent.workspace.entries.items() if isinstance(entry, File)}
        agent = agent.replace(workspace=agent.workspace.with_entries(dict(emptied)))
    if obstacle := _obstacle(agent, is_nested):
        record["obstacle"] = obstacle
    else:
        record["agent"], found = redactor.value(agent.model_dump(mode="json", exclude_defaults=True))
        record["masked"] = bool(found)
    try:
        write_whole(folder / NAME, json.dumps(record).encode(), durable=True)
    except OSError as error:
        raise StateError(f"cannot write {folder / NAME}: {error.strerror}") from error


def load(folder: Path) -> SandboxAgent:
    try:
        record = json.loads((folder / NAME).read_bytes())
        check_format(record["format"], FORMAT, folder / NAME)
        if "obstacle" in record:
            raise ConfigError(f"the agent of the run {folder.name} was not stored ({record['obstacle']}); {_GIVE}")
        paths = tuple(map(Path, record["files"]))
        agent = SandboxAgent.model_validate(_unmasked(record["agent"], paths) if record["masked"] else record["agent"])
    except ValidationError as error:
        raise ConfigError(
            f"the agent of the run {folder.name} does not load ({error.errors()[0]['msg']}); {_GIVE}"
        ) from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StateError(f"{folder / NAME} is missing or damaged; {_GIVE}") from error
    agent._files = paths
    for digest, ask in _asks(agent).items():
        if digest not in record["outside"]:
            raise TrustError(
                f"cannot resume {folder.name}: the agent needs access that it did not have at the start: {ask}"
            )
    return agent


def _unmasked(data: Any, paths: tuple[Path, ...]) -> Any:
    """Restore the masked secrets from the agent's file. Nothing else is taken from it, as it may have been edited."""
    redactor, source = Redactor(key=mask_key), ""
    try:
        for path in paths[:1]:
            declared = files.AgentFile(path, SandboxAgent).agent.model_dump(mode="json", exclude_defaults=True)
            redactor.value(declared)
            source = "\n".join(value for _, value in walk(declared) if isinstance(value, str))

        def restore(value: Any) -> Any:
            if isinstance(value, dict):
                return {restore(key): restore(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(restore, value))
            return redactor.restore(value, source) if isinstance(value, str) else value

        return restore(data)
    except AugmentsError:
        raise ConfigError(
            f"the run's agent holds a secret, which was not stored and is not in its file; {_GIVE}"
        ) from None
