"""The skills of one run, and which of them are in the sandbox."""

import asyncio
from collections.abc import Iterable

from augments.core.errors import ConfigError
from augments.core.events import Notice
from augments.core.tasks import to_thread
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.capabilities.results import best_matches
from augments.sandbox.capabilities.skills.discovery import Skill
from augments.sandbox.capabilities.skills.front_matter import MAX_DESCRIPTION
from augments.sandbox.capabilities.skills.sources import SkillSource, skills_of
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.manifest import Dir, Entry

FOLDER = ".agents/skills"


class Catalog:
    def __init__(self, context: CapabilityContext, folder: str) -> None:
        self._session, self._services, self._folder = context.session, context.services, folder
        self._warnings: list[str] = []
        self.placed: set[str] = set()
        self._placing = asyncio.Lock()
        self.skills: dict[str, Skill] = {}

    async def load(self, sources: Iterable[SkillSource]) -> None:
        warn = self._warnings.append
        found = await to_thread(lambda: [skill for source in sources for skill in skills_of(source, warn)])
        folders: dict[str, Skill] = {}
        for skill in found:
            if (other := folders.setdefault(skill.folder.casefold(), skill)) is not skill:
                raise ConfigError(f"two skills are named {skill.folder!r}: {other.origin} and {skill.origin}")
        self.skills = {skill.text.name: skill for skill in found}
        await self.place([skill for skill in found if not skill.lazy])

    async def place(self, skills: list[Skill]) -> None:
        def entries() -> dict[str, Entry]:
            hidden = Patterns(self._session.manifest.hidden)
            return {
                f"{self._folder}/{skill.folder}/{path}": entry
                for skill in skills
                if skill.folder not in self.placed
                for path, entry in {**skill.files(hidden), ".": Dir()}.items()
            }

        async with self._placing:
            await self._session.place(await to_thread(entries))
            self.placed.update(skill.folder for skill in skills)
        while self._warnings:
            self._services.emit(Notice(text=self._warnings.pop(0)))

    def locate(self, skill: Skill) -> str:
        return self._session.locate(f"{self._folder}/{skill.folder}")

    def lines(self, names: Iterable[str]) -> list[str]:
        return [f"- {name}: {self.skills[name].text.description[:MAX_DESCRIPTION]}" for name in names]

    async def search(self, query: str, limit: int) -> list[str]:
        """The names of the skills that fit best."""
        texts = {name: f"{name[:200]} {skill.text.description[:10_000]}" for name, skill in self.skills.items()}
        return await best_matches(texts, query, limit)
