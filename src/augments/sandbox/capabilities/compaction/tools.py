"""The tool that searches the conversation, including the parts that a compaction removed."""

import heapq
from collections.abc import Iterator

from pydantic import Field

from augments.core.services import RunServices
from augments.core.spec import Spec
from augments.core.tasks import to_thread
from augments.core.tools import Effect, Tool, ToolCall
from augments.sandbox.capabilities.compaction.summary import render

_HITS, _EXCERPT = 8, 600


class _Query(Spec):
    query: str = Field(min_length=1, max_length=1000)
    """Words to look for."""


class SearchHistoryTool(Tool[_Query]):
    name = "search_history"
    description = "Search the whole conversation, including what was summarised."
    parameters = _Query
    effect = Effect.READ

    def __init__(self, services: RunServices) -> None:
        self._services = services

    async def run(self, arguments: _Query, call: ToolCall) -> str:
        hits = await to_thread(heapq.nlargest, _HITS, self._hits(arguments.query.lower().strip()))
        return "\n\n".join(f"[item {number}] {text}" for _, number, text in hits) or "Nothing matches."

    def _hits(self, query: str) -> Iterator[tuple[int, int, str]]:
        """The whole phrase ranks first, then the most words, then the newest."""
        searches = set()
        for number, item in enumerate(self._services.full_history(), start=1):
            if item.get("name") == self.name:
                searches.add(item["call_id"])
            text = "" if item.get("call_id") in searches else render(item)
            lower = text.lower()
            if found := [word for word in [query, *query.split()] if word and word in lower]:
                start = max(lower.find(max(found, key=len)) - _EXCERPT // 2, 0)
                yield len(found), number, text[start : start + _EXCERPT]
