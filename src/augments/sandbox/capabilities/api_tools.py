"""Bases for a capability whose tools call its own Python API.

A large one has three files: `api.py` with its settings and methods, `tools.py`, and `capability.py`, which joins them.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from augments.core.services import RunServices
from augments.core.tools import Effect, Tool
from augments.sandbox.capabilities.base import SandboxCapability, plain_name

Api = TypeVar("Api", bound=SandboxCapability)


def tool_name(capability: SandboxCapability, verb: str) -> str:
    """The id comes first, so that an agent can have two capabilities of one type."""
    return f"{plain_name(capability.id)[:44]}_{verb}"


class ApiTool(Tool[Any], Generic[Api]):
    verb: str
    """What follows the capability's id in the tool's name."""
    touches: str
    """The resource that it touches. `{name}` is replaced by the argument of that name."""
    effect = Effect.READ

    def __init__(self, api: Api) -> None:
        self.name, self.api = tool_name(api, self.verb), api

    @property
    def services(self) -> RunServices:
        return self.api.context.services

    def resources(self, arguments: Any) -> tuple[str, ...]:
        return (self.touches.format_map(dict(arguments)),)


ToolTypes = Sequence[type[ApiTool[Any]]]


def only_reading(tools: ToolTypes) -> ToolTypes:
    return [tool for tool in tools if tool.effect == Effect.READ]


class ApiCapability(SandboxCapability):
    @abstractmethod
    def _tool_types(self) -> ToolTypes: ...

    def effects(self) -> set[Effect]:
        return {tool.effect for tool in self._tool_types()}

    def known_tools(self) -> Sequence[str]:
        return [tool_name(self, tool.verb) for tool in self._tool_types()]

    def tools(self) -> Sequence[Any]:
        return [tool(self) for tool in self._tool_types()]
