"""The tools of one turn, by name."""

import re
from collections.abc import Iterable
from typing import Any

from augments.agent.definition import SandboxAgent
from augments.agent.settings import OWN
from augments.core.errors import CapabilityError, ConfigError
from augments.core.tools import MODES, Effect, Tool
from augments.models.spec import is_from_agents


class Delegating(Tool[Any]):
    """A tool that runs another agent, whose calls pass a gate of their own."""

    shares_workspace: bool


def check_gateable(tools: Iterable[Any], agent: SandboxAgent) -> None:
    for tool in tools:
        if isinstance(tool, Tool) or is_from_agents(tool, "FunctionTool"):
            continue
        if not hasattr(tool, "name"):
            raise CapabilityError(f"{tool!r:.60} is neither a Tool nor an openai-agents FunctionTool")
        if tool.name not in agent.allow_ungated or agent.mode != "agent":
            raise ConfigError(
                f"the tool {tool.name!r} is a {type(tool).__name__}, which cannot pass the gate: it would not be "
                f"confined or checked. To accept that, in agent mode, pass allow_ungated=[{tool.name!r}]."
            )


class Toolset:
    """openai-agents' function tools get `sdk_context` and `sdk_agent`. If not given, they are created here."""

    def __init__(self, agent: SandboxAgent, info: Any = None, sdk_context: Any = None, sdk_agent: Any = None) -> None:
        self._agent, self._info, self._sdk_context, self._sdk_agent = agent, info, sdk_context, sdk_agent
        self._owners: dict[str, str] = {}
        self.gated: dict[str, Tool[Any]] = {}
        self.subjects: dict[str, str] = {}
        self.ungated: list[Any] = []

    def offered(self) -> list[Tool[Any]]:
        """The gated tools that the run's mode allows."""
        return [tool for tool in self.gated.values() if tool.effect in MODES[self._agent.mode]]

    def claim(self, name: str, owner: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise CapabilityError(
                f"{owner!r} has a tool named {name!r}; providers take up to 64 letters, digits, _ and -"
            )
        if name in self._owners:
            raise CapabilityError(f"{self._owners[name]!r} and {owner!r} both have a tool named {name!r}")
        self._owners[name] = owner

    async def add(
        self, tools: Iterable[Any], owner: str, *, subject: str = OWN, effect: Effect = Effect.EXTERNAL
    ) -> None:
        """`subject` holds the leases for these tools. `effect` is used for a tool that cannot declare its own."""
        tools = list(tools)
        check_gateable(tools, self._agent)
        for tool in tools:
            if is_from_agents(tool, "FunctionTool") and (tool := await self._adapt(tool, effect)) is None:
                continue
            self.claim(tool.name, owner)
            if isinstance(tool, Tool):
                self.gated[tool.name], self.subjects[tool.name] = tool, subject
            else:
                self.ungated.append(tool)

    async def _adapt(self, function: Any, effect: Effect) -> Tool[Any] | None:
        import agents

        from augments.runner.agents_sdk.tools import GatedFunction

        self._sdk_context = self._sdk_context or agents.RunContextWrapper(self._info)
        self._sdk_agent = self._sdk_agent or agents.Agent(name=self._agent.name)
        tool = GatedFunction(function, effect, self._sdk_context, self._sdk_agent, self._agent.tracing)
        return tool if await tool.is_enabled() else None
