"""`Memory`: the async API for the notes of one scope, and the thread that its blocking calls run on."""

import asyncio
import builtins
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

from augments.core.errors import ConfigError, StateError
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


T = TypeVar("T")


class Connection:
    """Runs calls one at a time, in order. A call that is cancelled after it has started still completes."""

    def __init__(self, connect: Callable[[], Records]) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="augments-memory")
        self._connect = connect
        self._open = False

    async def __aenter__(self) -> Self:
        self._records = self._thread.submit(self._connect)
        try:
            await asyncio.wrap_future(self._records)
        except BaseException:
            self._thread.submit(self._close)
            self._thread.shutdown(wait=False)
            raise
        self._open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))

    async def run(self, call: Callable[[Records], T]) -> T:
        if not self._open:
            raise StateError("this memory is closed; use it inside its `async with store.open()` block")
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, self._records.result())

    def _close(self) -> None:
        if not self._records.cancelled() and not self._records.exception():
            self._records.result().close()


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
        limit, type = checked_limit(limit), _optional_type(type)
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
        type, most = _optional_type(type), _optional_limit(limit)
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
        most = _optional_limit(limit)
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


def _optional_type(type: MemoryType | None) -> MemoryType | None:
    return None if type is None else checked_type(type)


def _optional_limit(limit: int | None) -> int:
    return checked_limit(sys.maxsize if limit is None else limit)


def _checked_list(items: Iterable[Any], name: str) -> Iterable[Any]:
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise ConfigError(f"{name} must be a list, not {type(items).__name__}")
    return items
