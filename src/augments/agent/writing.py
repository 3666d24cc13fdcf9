"""Write an agent to a file, so that reading the file returns an equal agent."""

import io
import json
import os
import re
from datetime import datetime
from enum import Enum
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from augments.agent.settings import AgentSettings
from augments.agent.walk import walk
from augments.core.documents import MAX_BYTES, dotted
from augments.core.errors import ConfigError
from augments.core.hooks import Hook
from augments.core.state_dir import write_whole
from augments.policy.stores import InMemoryCredentialStore
from augments.sandbox.capabilities.authoring.parts import Subagent
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.registry import CAPABILITIES

_PLAIN = (str, bytes, int, float, datetime, Path, Enum, BaseModel, dict, list, tuple)


def write(agent: AgentSettings, path: Path) -> None:
    check_writable(agent)
    data = agent.model_dump(mode="json", exclude_defaults=True, context={"folder": Path(os.path.abspath(path)).parent})
    if "capabilities" in data:
        data["capabilities"] = [_shortest(capability) for capability in data["capabilities"]]
    if path.suffix.lower() == ".json":
        text = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    else:
        from ruamel.yaml import YAML

        yaml, buffer = YAML(), io.StringIO()
        yaml.width = 1_000_000
        yaml.indent(mapping=2, sequence=4, offset=2)
        yaml.dump(_styled(data), buffer)
        text = buffer.getvalue()
    content = text.encode(errors="backslashreplace")
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} would be over the limit of 1 MB; bring big files in with local_file")
    real = Path(os.path.realpath(path))
    write_whole(real, content, real.stat().st_mode & 0o777 if real.exists() else 0o666)


def check_writable(agent: AgentSettings) -> None:
    """Raise `ConfigError` for the first setting that cannot be written to a file."""
    for loc, value in walk(agent):
        if obstacle := _obstacle(value):
            raise ConfigError(f"{dotted(loc)} {obstacle}")


def _obstacle(value: Any) -> str | None:
    if isinstance(value, SandboxCapability) and not CAPABILITIES.knows(type(value)):
        return f"could not be read back: call register_capability({type(value).__name__})"
    if isinstance(value, Subagent) and not isinstance(value.agent, Path):
        return "is an agent object; write it to a file of its own, and name that"
    if isinstance(value, InMemoryCredentialStore):
        return "holds secrets in memory, which a file cannot; use the store `env` or `file`"
    return None if _is_data(value) else f"is a Python object ({type(value).__name__}), which a file cannot hold"


def _is_data(value: Any) -> bool:
    if value is None or isinstance(value, _PLAIN):
        return True
    if callable(value) or isinstance(value, Hook) or type(value).__module__.startswith("agents"):
        return False
    try:
        to_jsonable_python(value)
    except PydanticSerializationError:
        return False
    return True


def _shortest(capability: dict[str, Any]) -> Any:
    rest = {key: value for key, value in capability.items() if (key, value) != ("id", capability["type"])}
    return rest if len(rest) > 1 else rest["type"]


def _styled(value: Any) -> Any:
    """Write multi-line strings as YAML blocks. Quote text that a block could not hold exactly."""
    if isinstance(value, dict):
        return {_styled(key): _styled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_styled(item) for item in value]
    if not isinstance(value, str) or re.fullmatch(r"[A-Za-z_/][\w./ ,-]*", value) or value == ".":
        return value
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

    blocky = "\n" in value and value.removesuffix("\n") == value.strip() != "" and value.replace("\n", "").isprintable()
    return LiteralScalarString(value) if blocky else DoubleQuotedScalarString(value)
