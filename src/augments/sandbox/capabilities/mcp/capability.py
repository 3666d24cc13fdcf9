"""The MCP capability. Importing this does not import the client."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from augments.core.spec import HostPath, Safe
from augments.core.text import clip
from augments.core.tools import MODES, Effect
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.mcp.index import BUDGET, ToolIndex
from augments.sandbox.capabilities.mcp.servers import McpServer, effect_of, leaves_the_sandbox, read_config
from augments.sandbox.workspace.manifest import Manifest


class McpCapability(SandboxCapability):
    """The tools, resources and prompts of MCP servers. By default a server runs inside the sandbox."""

    type: Literal["mcp"] = "mcp"
    servers: Annotated[dict[str, McpServer], Safe()] = {}
    """The servers by name. A server's name is the prefix of its tools' names."""
    config: Annotated[HostPath | None, Safe(unless=leaves_the_sandbox)] = None
    """A JSON file with `mcpServers`. An entry in `servers` replaces the one with the same name there."""
    tool_budget: Annotated[int, Safe(), Field(ge=0)] = BUDGET
    """How many tools all of the agent's servers offer at once. Past that, the model gets a tool to search them."""

    _links: list[Any] = PrivateAttr(default_factory=list)
    _index: ToolIndex = PrivateAttr()
    """Shared by all MCP capabilities of the run."""

    def _servers(self) -> dict[str, McpServer]:
        listed = (read_config(self.config) if self.config else {}) | self.servers
        return {name: server for name, server in listed.items() if not server.disabled}

    def effects(self) -> set[Effect]:
        return {Effect.READ, *(effect_of(server) for server in self._servers().values())}

    def resources(self) -> Sequence[str]:
        return ("mcp:*",)

    def describe(self) -> dict[str, Any]:
        places = {name: "http" if s.url else "host" if s.host else "sandbox" for name, s in self._servers().items()}
        return {"mcp_servers": [{"name": name, "runs": place} for name, place in places.items()]}

    async def initialize(self) -> None:
        from augments.sandbox.capabilities.mcp.link import Link

        # A server is not started if the mode forbids its tools.
        allowed = MODES[self.context.services.mode]
        usable = {name: server for name, server in self._servers().items() if effect_of(server) in allowed}
        self._links = [Link(name, server, self.context, self.id) for name, server in usable.items()]
        for link in self._links:
            await link.ready()
        self._index = self.context.services.shared.setdefault(ToolIndex, ToolIndex())
        self._index.links += self._links
        if self.tool_budget != BUDGET:
            self._index.budget = self.tool_budget

    async def dispose(self) -> None:
        await asyncio.gather(*(link.connection.close() for link in self._links))

    def tools(self) -> Sequence[Any]:
        return self._index.offered(self._links)

    async def instructions(self, manifest: Manifest) -> str:
        room = 4000 // max(len(self._index.links), 1)
        return "\n\n".join(
            f"# The MCP server {link.name}\n{clip(link.connection.instructions, room)}".strip() for link in self._links
        )

    async def save_state(self) -> Any:
        return self._index.found or None

    async def restore_state(self, state: Any) -> None:
        self._index.found = list(state)
