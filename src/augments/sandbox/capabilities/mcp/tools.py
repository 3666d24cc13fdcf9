"""The servers' tools as ours, and the search over them."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field

from augments.core.errors import ToolError
from augments.core.spec import Spec
from augments.core.text import clip, encodable
from augments.core.tools import CapabilityResult, Effect, Tool, ToolCall
from augments.sandbox.capabilities.mcp.schemas import tool_name
from augments.sandbox.capabilities.mcp.servers import effect_of
from augments.sandbox.capabilities.ranking import best_matches
from augments.sandbox.capabilities.results import MAX_IMAGE, SIGNATURES, attachment

if TYPE_CHECKING:
    from augments.sandbox.capabilities.mcp.link import Link

BUDGET = 30
_FOUND_AT_ONCE = 5
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


class RemoteTool(Tool[dict[str, Any]]):
    def __init__(self, name: str, link: "Link", listed: Any) -> None:
        self.name, self.description, self.effect = name, clip(listed.description or "", 2000), effect_of(link.server)
        self._link, self._listed = link, listed

    def schema(self) -> dict[str, Any]:
        return dict(self._listed.input_schema)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The server has the whole schema, and checks."""
        if encodable(text := json.dumps(arguments, ensure_ascii=False)) != text:
            raise ToolError(f"the arguments for {self.name} hold half of a surrogate pair")
        return arguments

    def resources(self, arguments: dict[str, Any]) -> tuple[str, ...]:
        return (f"mcp:{self._link.name}:{self._listed.name}",)

    async def run(self, arguments: dict[str, Any], call: ToolCall) -> CapabilityResult:
        result = await self._link.call(self._listed.name, arguments)
        parts = [part.model_dump(exclude_none=True) for part in result.content]
        text = "\n".join(map(_text, parts)) or json.dumps(result.structured_content or "")
        if result.is_error:
            return CapabilityResult(False, error=text)
        images = tuple(attachment(part["mime_type"], part["data"]) for part in parts if _is_image(part))
        return CapabilityResult(True, text, attachments=images)


def _is_image(part: dict[str, Any]) -> bool:
    return part["type"] == "image" and part["mime_type"] in SIGNATURES and len(part["data"]) <= MAX_IMAGE * 4 // 3


def _text(part: dict[str, Any]) -> str:
    inner = part.get("resource", part)
    about = " ".join(str(inner[key]) for key in ("uri", "mime_type") if key in inner)
    return str(inner.get("text", f"[{part['type']} {about}{'' if _is_image(part) else ', not shown'}]"))


class ToolIndex:
    """The tools of all of a run's servers. Past the budget, only those that were found last are offered."""

    def __init__(self) -> None:
        self.links: list[Link] = []
        self.budget = BUDGET
        self.found: list[str] = []
        self._names: dict[tuple[Link, str], str] = {}

    def _tools(self, links: Iterable["Link"]) -> dict[str, RemoteTool]:
        tools, taken = {}, set(self._names.values())
        for link in links:
            for listed in link.tools:
                if (key := (link, listed.name)) not in self._names:  # a name stays with its tool as lists change
                    self._names[key] = tool_name(link.name, listed.name, taken)
                    taken.add(self._names[key])
                tools[self._names[key]] = RemoteTool(self._names[key], link, listed)
        return tools

    def offered(self, links: Sequence["Link"]) -> list[Tool[Any]]:
        """One capability's share. The search goes with the first server."""
        tools = self._tools(links)
        if sum(len(link.tools) for link in self.links) <= self.budget:
            return list(tools.values())
        search = [SearchToolsTool(self)] if self.links[0] in links else []
        return [*search, *(tools[name] for name in self.found if name in tools)]

    async def search(self, query: str) -> list[RemoteTool]:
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
