"""Rank tools or skills by relevance to a task, for when there are too many for the prompt."""

from collections.abc import Mapping

from augments import memory  # its names load on first use


async def best_matches(texts: Mapping[str, str], query: str, limit: int) -> list[str]:
    """The keys of the texts that fit best, best first."""
    keys = list(texts)
    notes = [memory.NewNote(text, metadata={"at": at}) for at, text in enumerate(texts.values())]
    async with memory.SqliteMemoryStore(":memory:").open() as index:
        await index.store_many(notes)
        return [keys[hit.metadata["at"]] for hit in await index.search(query, limit=limit)]
