"""The skills capability."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from augments.core.spec import Safe
from augments.core.tools import Effect
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.results import lines_that_fit
from augments.sandbox.capabilities.skills.catalog import FOLDER, Catalog
from augments.sandbox.capabilities.skills.sources import SOURCES, SkillSource, skills_of
from augments.sandbox.capabilities.skills.tools import LoadSkillTool, SearchSkillsTool
from augments.sandbox.session.placement import Reservation
from augments.sandbox.workspace.manifest import GitSource, Manifest

_OPENING = "# Skills\nWhen one of these fits the task, call load_skill with its name first, and follow what it says."


class SkillsCapability(SandboxCapability):
    """Instructions, scripts and references that the model loads when a task calls for them."""

    type: Literal["skills"] = "skills"
    sources: Annotated[tuple[Annotated[SkillSource, SOURCES], ...], Safe()] = ()
    """Where the skills come from. Two skills with one name are an error."""
    budget: Annotated[int, Safe(), Field(ge=0)] = 6000
    """Characters of the prompt for names and descriptions. Past that, the model gets a tool to search them."""

    _catalog: Catalog = PrivateAttr()
    _folder: str = PrivateAttr(default=FOLDER)
    _expand: Callable[[str], str] = PrivateAttr(default=str)
    """Fills in a plugin's variables."""
    _listing: str | None = PrivateAttr(default=None)
    _tools: list[Any] = PrivateAttr(default_factory=list)

    def effects(self) -> set[Effect]:
        return {Effect.READ}

    def resources(self) -> Sequence[str]:
        return ("skill:*", "tool:search_skills")

    def known_tools(self) -> Sequence[str]:
        return (LoadSkillTool.name, SearchSkillsTool.name)

    def describe(self) -> dict[str, Any]:
        # A repository is not fetched for this.
        local = [source for source in self.sources if not isinstance(source, GitSource)]
        found = [skill.text for source in local for skill in skills_of(source, lambda warning: None)]
        return super().describe() | {"skills": [{"name": text.name, "description": text.description} for text in found]}

    def process_manifest(self, manifest: Manifest) -> Manifest:
        return manifest.replace(entries={FOLDER: Reservation(), **manifest.entries})

    async def initialize(self) -> None:
        await self.session.place({self._folder: Reservation()})
        self._catalog = catalog = Catalog(self.context, self._folder)
        await catalog.load(self.sources)
        if not (names := list(catalog.skills)):
            return
        self._tools, lines = [LoadSkillTool(catalog, self._expand)], catalog.lines(names)
        if len(self._fitting(lines)) < len(names):
            self._tools.append(SearchSkillsTool(catalog))
            advice = f"There are {len(names):,} skills, too many to describe: find one with search_skills. Some names:"
            lines = [advice, ", ".join(self._fitting(names))]
        self._listing = "\n".join([_OPENING, *lines])

    async def save_state(self) -> Any:
        skills, placed = self._catalog.skills, self._catalog.placed
        return {"loaded": [name for name, skill in skills.items() if skill.lazy and skill.folder in placed]}

    async def restore_state(self, state: Any) -> None:
        await self._catalog.place([skill for name, skill in self._catalog.skills.items() if name in state["loaded"]])

    def _fitting(self, texts: list[str]) -> list[str]:
        return texts[: lines_that_fit(texts, self.budget, ", ")]

    def tools(self) -> Sequence[Any]:
        return self._tools

    async def instructions(self, manifest: Manifest) -> str | None:
        return self._listing
