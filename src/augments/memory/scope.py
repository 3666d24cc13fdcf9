"""The notes of one scope, as a caller sees them."""

import builtins
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from augments.core.errors import ConfigError
from augments.memory.connection import Connection
from augments.memory.limits import (
    MAX_BULK_NOTES,
    MAX_QUESTION_CHARS,
    MAX_SUMMARY_CHARS,
    checked_limit,
    checked_text,
    checked_type,
    is_id,
    make_note,
)
from augments.memory.notes import Hit, MemoryType, NewNote, Note, Summary
from augments.memory.records import Records
from augments.memory.terms import question_terms

if TYPE_CHECKING:  # it needs the extra
    from augments.memory.hybrid import HybridSearch

_ALL = 2**62


class Memory:
    """Returned by `MemoryStore.open`. Bad input raises `ConfigError`, and a store failure raises `StateError`."""

    def __init__(self, connection: Connection, scope: str, hybrid: "HybridSearch | None") -> None:
        self._run, self._scope, self._hybrid = connection.run, scope, hybrid

    @property
    def scope(self) -> str:
        """The name of its scope."""
        return self._scope

    async def store(
        self, content: str, *, type: MemoryType = "semantic", metadata: Mapping[str, Any] | None = None
    ) -> Note:
        """Store a note of up to 16,000 characters, with JSON metadata. Once this returns, the note survives a crash."""
        return (await self.store_many([NewNote(content, type, metadata)]))[0]

    async def store_many(self, notes: Iterable[NewNote | str]) -> builtins.list[Note]:
        """Store up to 10,000 notes atomically."""
        given = builtins.list(islice(_checked_list(notes, "notes"), MAX_BULK_NOTES + 1))
        if len(given) > MAX_BULK_NOTES:
            raise ConfigError(f"at most {MAX_BULK_NOTES:,} notes can be stored at once")

        def add(records: Records) -> builtins.list[Note]:
            made = [make_note(new if isinstance(new, NewNote) else NewNote(new)) for new in given]
            records.add(self._scope, made)
            return made

        return await self._run(add) if given else []

    async def search(self, question: str, *, type: MemoryType | None = None, limit: int = 10) -> builtins.list[Hit]:
        """The notes that best answer a plain question, best first. No character in it is an operator."""
        question = checked_text(question, "a question", MAX_QUESTION_CHARS)
        limit, type = checked_limit(limit), _filter(type)
        if not (terms := question_terms(question)) or not limit:
            return []
        if not (hybrid := self._hybrid):
            return await self._run(lambda records: records.match(self._scope, terms, type, limit))
        while True:
            # Use many short calls, so that embedding a backlog of notes delays no write or cancellation.
            hits = await self._run(lambda _: hybrid.search(question, terms, type, limit) if hybrid.catch_up() else None)
            if hits is not None:
                return hits

    async def get(self, id: str) -> Note | None:
        """The note, or None if this scope has none with that id."""
        found = await self._run(lambda records: records.get(self._scope, [id])) if is_id(id) else []
        return found[0] if found else None

    async def list(self, *, type: MemoryType | None = None, limit: int | None = None) -> builtins.list[Note]:
        """The notes, newest first."""
        type, most = _filter(type), checked_limit(_ALL if limit is None else limit)
        return await self._run(lambda records: records.newest(self._scope, type, most))

    async def forget(self, id: str) -> bool:
        """Delete a note, and return whether this scope had it. The summary is not changed."""
        return is_id(id) and await self._run(lambda records: records.remove(self._scope, id))

    async def clear(self) -> int:
        """Remove this scope's summary and notes, and return how many notes there were."""
        return await self._run(lambda records: records.clear(self._scope))

    async def summary(self) -> Summary:
        """What the last `consolidate` saved."""
        return await self._run(lambda records: records.summary(self._scope))

    async def unconsolidated(self, *, limit: int | None = None) -> builtins.list[Note]:
        """The notes that no summary covers yet, oldest first."""
        most = checked_limit(_ALL if limit is None else limit)
        return await self._run(lambda records: records.uncovered(self._scope, most))

    async def consolidate(self, text: str, *, covers: Iterable[str], revision: int) -> Summary:
        """Replace the summary that has this revision, and mark the notes whose ids are in `covers`.

        Raises `StaleSummaryError`, and changes nothing, if the summary has another revision by now or
        one of the notes is gone: the text would undo a consolidation, a `clear` or a `forget`.
        """
        text, ids = checked_text(text, "a summary", MAX_SUMMARY_CHARS), builtins.list(_checked_list(covers, "covers"))
        if not isinstance(revision, int) or isinstance(revision, bool):
            raise ConfigError(f"revision must be the number that summary() returned, not {revision!r:.100}")
        if ids and not text.strip():
            raise ConfigError("an empty summary cannot cover any note")

        def cover(records: Records) -> None:
            if invalid := [id for id in ids if not is_id(id)]:
                raise ConfigError(f"covers has {invalid[0][:100]!r}, which is not the id of a note")
            records.cover(self._scope, text, ids, revision)

        await self._run(cover)
        return Summary(text, revision + 1)


def _filter(type: MemoryType | None) -> MemoryType | None:
    return None if type is None else checked_type(type)


def _checked_list(items: Iterable[Any], name: str) -> Iterable[Any]:
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise ConfigError(f"{name} must be a list, not {type(items).__name__}")
    return items
