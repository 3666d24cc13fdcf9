"""The tools that load and search skills."""

from collections.abc import Callable

from pydantic import Field

from augments.core.errors import ToolError, unknown
from augments.core.spec import Spec
from augments.core.tools import Effect, Tool, ToolCall
from augments.sandbox.capabilities.skills.catalog import Catalog


class _Name(Spec):
    name: str = Field(max_length=1000)


class _Query(Spec):
    query: str = Field(max_length=1000)
    """The task, in a few words."""


class LoadSkillTool(Tool[_Name]):
    """`load_skill`: returns a skill's instructions, and copies its files in if they are not there yet."""

    name = "load_skill"
    description = "Get a skill's instructions, and its files."
    parameters = _Name
    whole_result = True
    effect = Effect.READ

    def __init__(self, catalog: Catalog, expand: Callable[[str], str]) -> None:
        self._catalog, self._expand = catalog, expand

    def resources(self, arguments: _Name) -> tuple[str, ...]:
        return (f"skill:{arguments.name}",)

    async def run(self, arguments: _Name, call: ToolCall) -> str:
        catalog = self._catalog
        if (skill := catalog.skills.get(arguments.name)) is None:
            nearest = catalog.lines(await catalog.search(arguments.name, 5))
            raise ToolError("\n".join([unknown("skill", arguments.name, catalog.skills), *nearest]))
        await catalog.place([skill])
        where = (
            f"The skill's own files are in {catalog.locate(skill)}/, SKILL.md too, and its paths are relative to that."
        )
        return f"{where}\n\n{self._expand(skill.text.body or skill.text.description)}"


class SearchSkillsTool(Tool[_Query]):
    name = "search_skills"
    description = "Find the skills that fit a task."
    parameters = _Query
    effect = Effect.READ

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def run(self, arguments: _Query, call: ToolCall) -> str:
        found = self._catalog.lines(await self._catalog.search(arguments.query, 8))
        return "\n".join(found) or "No skill matches; try other words."
