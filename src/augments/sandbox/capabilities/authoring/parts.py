"""What can be listed as a tool or a hook."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, field_serializer, field_validator

from augments.core.hooks import Hook
from augments.core.spec import Spec, anchor, relate
from augments.core.tools import Effect, Tool
from augments.models.spec import is_from_agents
from augments.sandbox.capabilities.base import plain_name

_REFERENCE = r"^\w+(\.\w+)*:\w+(\.\w+)*$"


def is_agent(value: Any) -> bool:
    """Check by attribute, because `SandboxAgent` is in a higher layer and cannot be imported here."""
    return isinstance(value, Spec) and hasattr(value, "_all_capabilities")


class Subagent(Spec):
    """An agent that another calls as a tool."""

    agent: Annotated[Any, WithJsonSchema({"type": "string"})]
    """Its file, or in Python the agent itself."""
    workspace: Literal["shared", "fork"] = "shared"
    """With `fork` it works on a copy, and its diff is in its answer."""
    name: str = Field(default_factory=lambda given: _default_name(given.get("agent")))
    """The name of the tool. The default comes from the agent's name, or from its file's."""
    description: str = ""
    """What the calling model is told of it."""

    @field_validator("agent")
    @classmethod
    def _is_one(cls, agent: Any, info: ValidationInfo) -> Any:
        if not (isinstance(agent, str | Path) or is_agent(agent)):
            raise ValueError("this must be the path of an agent file, or a SandboxAgent")
        return agent if is_agent(agent) else anchor(Path(agent), info)

    @field_serializer("agent", when_used="json")
    def _relate(self, agent: Any, info: Any) -> Any:
        return relate(agent, info) if isinstance(agent, Path) else agent.name


def _default_name(agent: Any) -> str:
    if isinstance(agent, Path):
        return plain_name(agent.parent.name if agent.stem == "agent" else agent.stem)[:64]
    return plain_name(getattr(agent, "name", ""))[:64]


def _as_tool(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict) or is_agent(value):
        return Subagent.model_validate(value if isinstance(value, dict) else {"agent": value}, context=info.context)
    if isinstance(value, Tool | Subagent) or (isinstance(value, str) and re.match(_REFERENCE, value)):
        return value
    if hasattr(value, "name") and not (isinstance(value, Spec) or is_from_agents(value, "Agent")):
        return value
    raise ValueError(f"{value!r:.60} is not a tool; write module:name or {{agent: FILE}}, or in Python use @tool")


def _as_hook(value: Any) -> Any:
    if isinstance(value, Hook) or (isinstance(value, str) and re.match(_REFERENCE, value)):
        return value
    raise ValueError(f"{value!r:.60} is not a hook; write module:name, or in Python use @hook")


_Reference = Annotated[str, Field(pattern=_REFERENCE)]
Tools = tuple[Annotated[Any, PlainValidator(_as_tool, json_schema_input_type=_Reference | Subagent)], ...]
Hooks = tuple[Annotated[Any, PlainValidator(_as_hook, json_schema_input_type=_Reference)], ...]


def effects_of(tool: Any) -> set[Effect]:
    """References and subagent files are not opened before the run, so their effect is assumed to be external."""
    if isinstance(tool, Subagent) and is_agent(tool.agent):
        return {Effect.READ, *(effect for part in tool.agent._all_capabilities for effect in part.effects())}
    return {tool.effect if isinstance(tool, Tool) else Effect.EXTERNAL}
