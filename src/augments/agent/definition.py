"""The agent."""

import os
from pathlib import Path
from typing import Any, Self

from augments.agent.authority import launch_leases
from augments.agent.files import AgentFile
from augments.agent.settings import OWN, AgentSettings
from augments.agent.writing import write
from augments.core.errors import ConfigError
from augments.core.tools import Effect
from augments.policy.redaction import redact_value
from augments.sandbox.capabilities.base import SandboxCapability


class SandboxAgent(AgentSettings):
    """A model, a workspace and the model's capabilities. One object can serve many runs at once."""

    def use(self, *capabilities: SandboxCapability | str) -> Self:
        """Return a copy with these capabilities too. Each replaces any with the same id."""
        added = self.replace(capabilities=capabilities).capabilities
        return self.replace(capabilities=[*{c.id: c for c in (*self.capabilities, *added)}.values()])

    def catalog(self) -> dict[str, Any]:
        """Describe the agent's capabilities and leases as JSON, without starting or importing anything."""
        rows = [_row(self, capability) for capability in self._all_capabilities]
        leases = [lease.model_dump(mode="json", exclude_defaults=True) for lease in launch_leases(self)]
        return dict(redact_value({"name": self.name, "capabilities": rows, "leases": leases}).value)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, trust: bool = False) -> Self:
        """Read YAML or JSON. Without `trust`, refuse a file that needs access outside its folder and the sandbox."""
        file = AgentFile(Path(path), cls)
        if not trust:
            file.require_safe()
        return file.agent

    def to_file(self, path: str | os.PathLike[str]) -> None:
        """Write JSON for a `.json` path, and else YAML. `from_file` reads it back as an equal agent."""
        try:
            write(self, Path(path))
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}") from error

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        """The JSON Schema of agent files, with every capability type that is registered or installed."""
        schema = cls.model_json_schema()
        schema["properties"]["$schema"] = {"type": "string"}
        local = schema["properties"]["sandbox"]["oneOf"]
        next(choice for choice in local if choice.get("title") == "LocalSandbox").pop("required")
        return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _row(agent: AgentSettings, capability: SandboxCapability) -> dict[str, Any]:
    effects = sorted(map(str, capability.effects()))
    uses_sandbox = (
        capability.id == OWN
        or Effect.EXECUTE in effects
        or any(pattern.startswith(("sandbox:", "workspace:")) for pattern in capability.resources())
    )
    return {
        "id": capability.id,
        "type": "agent",
        "kind": capability.type,
        "effects": effects,
        "instructions": "",
        **{key: [] for key in ("tools", "skills", "mcp_servers", "hooks")},
        "sandbox": {"type": agent.sandbox.type, "mode": agent.sandbox.mode} if uses_sandbox else None,
        **capability.describe(),
    }
