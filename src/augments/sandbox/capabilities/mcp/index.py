"""Name the tools of a run's servers, choose which to offer, and search the rest."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field

from augments.core.spec import Spec
from augments.core.tools import Effect, Tool, ToolCall
from augments.sandbox.capabilities.mcp.schemas import tool_name
from augments.sandbox.capabilities.mcp.tools import PromptsTool, RemoteTool, ResourcesTool, ServerTool
from augments.sandbox.capabilities.results import best_matches

if TYPE_CHECKING:
    from augments.sandbox.capabilities.mcp.link import Link

BUDGET = 30
_FOUND_AT_ONCE = 5
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


class ToolIndex:
    """The tools of all of a run's servers. Over the budget, only the most recent search results are offered."""

    def __init__(self) -> None:
        self.links: list[Link] = []
        self.budget = BUDGET
        self.found: list[str] = []
        self._names: dict[tuple[Link, str, bool], str] = {}
        self._taken: set[str] = set()

    def _name(self, link: "Link", tool: str, ours: bool = False) -> str:
        """A tool keeps its name when the server's list changes, and when the server is reconnected."""
        if (key := (link, tool, ours)) not in self._names:
            self._names[key] = tool_name(link.name, tool, self._taken)
            self._taken.add(self._names[key])
        return self._names[key]

    def _tools(self, links: Sequence["Link"]) -> dict[str, ServerTool]:
        tools: list[ServerTool] = [
            RemoteTool(self._name(link, listed.name), link, listed)
            for link in links
            for listed in link.connection.tools
        ]
        for link in links:  # these are named last, so that they never take the name of a server's own tool
            if link.connection.has_resources:
                tools.append(ResourcesTool(self._name(link, "resources", ours=True), link))
            if link.connection.has_prompts:
                tools.append(PromptsTool(self._name(link, "prompts", ours=True), link))
        return {tool.name: tool for tool in tools}

    def offered(self, links: Sequence["Link"]) -> list[Tool[Any]]:
        """The tools of one capability's servers. The capability with the run's first server also offers the search."""
        tools = self._tools(links)
        if sum(len(link.connection.tools) for link in self.links) <= self.budget:
            return list(tools.values())
        search = [SearchToolsTool(self)] if self.links[0] in links else []
        return [*search, *(tools[name] for name in self.found if name in tools)]

    async def search(self, query: str) -> list[ServerTool]:
        tools = self._tools(self.links)
        texts = {name: f"{name} {_HUMP.sub(' ', name)} {tool.description}" for name, tool in tools.items()}
        names = await best_matches(texts, query, _FOUND_AT_ONCE)
        self.found = [*(name for name in self.found if name not in names), *names][-max(self.budget, _FOUND_AT_ONCE) :]
        return [tools[name] for name in names]


class _Query(Spec):
    query: str = Field(max_length=1000)
    """What you want to do, in a few words."""


class SearchToolsTool(Tool[_Query]):
    name = "search_tools"
    description = "Find more tools. Those that it finds can be called on your next turn."
    parameters = _Query
    effect = Effect.READ

    def __init__(self, index: ToolIndex) -> None:
        self._index = index

    def resources(self, arguments: _Query) -> tuple[str, ...]:
        return ("mcp:search",)

    async def run(self, arguments: _Query, call: ToolCall) -> str:
        lines = (f"- {tool.name}: {tool.description[:300]}" for tool in await self._index.search(arguments.query))
        return "\n".join(lines) or "No tool matches; try other words."
