"""The tables and statements that SQLite and PostgreSQL have in common."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any

from augments.core.errors import StateError
from augments.memory.notes import Hit, MemoryType, Note, ScopeInfo, StaleSummaryError, Summary
from augments.memory.records import Embedded, Records

FORMAT = 1
NOTE = "n.id, n.content, n.type, n.metadata, n.created"
Row = tuple[Any, ...]
_IDS_AT_ONCE = 500


def tables(serial: str, blob: str) -> list[str]:
    """The statements that make an empty store. `serial` declares a key that grows and is never reused."""
    return [
        f"""CREATE TABLE augments_scopes (
            number {serial},
            name TEXT NOT NULL UNIQUE,
            summary TEXT NOT NULL DEFAULT '',
            revision BIGINT NOT NULL DEFAULT 0)""",
        f"""CREATE TABLE augments_notes (
            seq {serial},
            scope BIGINT NOT NULL REFERENCES augments_scopes,
            id TEXT NOT NULL,
            type TEXT NOT NULL,
            content TEXT NOT NULL,
            metadata TEXT NOT NULL,
            created TEXT NOT NULL,
            covered_by BIGINT,
            UNIQUE (scope, id))""",
        "CREATE INDEX augments_notes_in_order ON augments_notes (scope, seq)",
        f"""CREATE TABLE augments_vectors (
            seq BIGINT NOT NULL REFERENCES augments_notes ON DELETE CASCADE,
            model TEXT NOT NULL,
            vector {blob} NOT NULL,
            PRIMARY KEY (seq, model))""",
    ]


class SqlRecords(Records):
    """A subclass adds transactions and the keyword index. Statements use `?` as the placeholder."""

    where: str
    """How errors name the store."""

    @abstractmethod
    def _transaction(self, write: bool = False) -> AbstractContextManager[None]:
        """Commit on success, roll back otherwise, and turn the driver's errors into `StateError`."""

    @abstractmethod
    def _run(self, statement: str, *values: object) -> list[Row]: ...

    @abstractmethod
    def _run_many(self, statement: str, rows: Iterable[Row]) -> None: ...

    @abstractmethod
    def _lock(self, scope: str) -> int:
        """Return the scope's number, creating it if needed. Lock it against writers until the transaction ends."""

    @abstractmethod
    def _index(self, number: int, contents: Iterable[tuple[int, str]]) -> None: ...

    @abstractmethod
    def _unindex(self, number: int, seq: int | None) -> None:
        """Remove one note from the keyword index, or all of the scope's notes if `seq` is None."""

    @abstractmethod
    def _match(self, number: int, terms: Sequence[str], type: MemoryType | None, limit: int) -> list[Row]:
        """Rows of `NOTE` and a score."""

    def _number(self, scope: str) -> int:
        """Return the scope's number. An unknown scope is 0, which matches no note."""
        rows = self._run("SELECT number FROM augments_scopes WHERE name = ?", scope)
        return int(rows[0][0]) if rows else 0

    def _fields(self, row: Row) -> tuple[str, str, MemoryType, dict[str, Any], datetime]:
        try:
            return row[0], row[1], row[2], json.loads(row[3]), datetime.fromisoformat(row[4])
        except (TypeError, ValueError) as error:
            raise StateError(f"{self.where}: note {row[0]!r} is damaged ({error}); `forget` deletes it") from error

    def _notes(self, scope: str, rest: str, *values: object) -> list[Note]:
        statement = f"SELECT {NOTE} FROM augments_notes n WHERE scope = ? {rest}"
        return [Note(*self._fields(row)) for row in self._run(statement, self._number(scope), *values)]

    def _by_id(self, number: int, columns: str, ids: Sequence[str]) -> list[Row]:
        rows = []
        for start in range(0, len(ids), _IDS_AT_ONCE):
            some = ids[start : start + _IDS_AT_ONCE]
            statement = (
                f"SELECT {columns} FROM augments_notes n WHERE scope = ? AND id IN ({','.join('?' * len(some))})"
            )
            rows += self._run(statement, number, *some)
        return rows

    def add(self, scope: str, notes: Sequence[Note]) -> None:
        with self._transaction(write=True):
            number = self._lock(scope)
            self._run_many(
                "INSERT INTO augments_notes (scope, id, type, content, metadata, created) VALUES (?, ?, ?, ?, ?, ?)",
                ((number, n.id, n.type, n.content, json.dumps(n.metadata), n.created.isoformat()) for n in notes),
            )
            added = self._run(
                "SELECT seq FROM augments_notes WHERE scope = ? ORDER BY seq DESC LIMIT ?", number, len(notes)
            )
            self._index(number, ((seq, note.content) for (seq,), note in zip(reversed(added), notes, strict=True)))

    def get(self, scope: str, ids: Sequence[str]) -> list[Note]:
        with self._transaction():
            return [Note(*self._fields(row)) for row in self._by_id(self._number(scope), NOTE, ids)]

    def newest(self, scope: str, type: MemoryType | None, limit: int) -> list[Note]:
        with self._transaction():
            return self._notes(scope, "AND type = coalesce(?, type) ORDER BY seq DESC LIMIT ?", type, limit)

    def match(self, scope: str, terms: Sequence[str], type: MemoryType | None, limit: int) -> list[Hit]:
        with self._transaction():
            rows = self._match(number, terms, type, limit) if (number := self._number(scope)) else []
        return [Hit(*self._fields(row), row[5]) for row in rows]

    def remove(self, scope: str, id: str) -> bool:
        with self._transaction(write=True):
            if not self._number(scope):
                return False
            number = self._lock(scope)
            found = self._by_id(number, "seq", [id])
            for (seq,) in found:
                self._unindex(number, seq)
                self._run("DELETE FROM augments_notes WHERE seq = ?", seq)
            return bool(found)

    def clear(self, scope: str) -> int:
        with self._transaction(write=True):
            number = self._lock(scope)
            [(count,)] = self._run("SELECT count(*) FROM augments_notes WHERE scope = ?", number)
            self._unindex(number, None)
            self._run("DELETE FROM augments_notes WHERE scope = ?", number)
            self._run("UPDATE augments_scopes SET summary = '', revision = revision + 1 WHERE number = ?", number)
            return int(count)

    def summary(self, scope: str) -> Summary:
        with self._transaction():
            rows = self._run("SELECT summary, revision FROM augments_scopes WHERE name = ?", scope)
        return Summary(*rows[0]) if rows else Summary()

    def uncovered(self, scope: str, limit: int) -> list[Note]:
        with self._transaction():
            return self._notes(scope, "AND covered_by IS NULL ORDER BY seq LIMIT ?", limit)

    def cover(self, scope: str, text: str, ids: Sequence[str], revision: int) -> None:
        again = "nothing was saved; read the summary and the notes again, and retry"
        with self._transaction(write=True):
            number = self._lock(scope)
            [(current,)] = self._run("SELECT revision FROM augments_scopes WHERE number = ?", number)
            if current != revision:
                raise StaleSummaryError(f"the summary of {scope!r} is at revision {current}, not {revision}: {again}")
            found: dict[str, int] = dict(self._by_id(number, "id, seq", ids))
            if gone := [id for id in ids if id not in found]:
                raise StaleSummaryError(f"{scope!r} has no note {gone[0]!r}, which may have been forgotten: {again}")
            self._run(
                "UPDATE augments_scopes SET summary = ?, revision = ? WHERE number = ?", text, current + 1, number
            )
            self._run_many(
                "UPDATE augments_notes SET covered_by = ? WHERE seq = ?", ((current + 1, seq) for seq in found.values())
            )

    def embedded(self, scope: str, model: str, after: int, limit: int) -> list[Embedded]:
        statement = """
            SELECT seq, id, type, content, (SELECT vector FROM augments_vectors v WHERE v.seq = n.seq AND model = ?)
            FROM augments_notes n WHERE scope = ? AND seq > ? ORDER BY seq LIMIT ?"""
        with self._transaction():
            return [Embedded(*row) for row in self._run(statement, model, self._number(scope), after, limit)]

    def keep_vectors(self, scope: str, model: str, vectors: Mapping[str, bytes]) -> None:
        with self._transaction(write=True):
            self._run_many(
                "INSERT INTO augments_vectors (seq, model, vector) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                ((seq, model, vectors[id]) for id, seq in self._by_id(self._lock(scope), "id, seq", list(vectors))),
            )

    def scopes(self) -> list[ScopeInfo]:
        statement = """
            SELECT name, count(seq), count(seq) - count(covered_by)
            FROM augments_scopes LEFT JOIN augments_notes ON scope = number
            GROUP BY number HAVING count(seq) > 0 OR summary <> ''"""
        with self._transaction():
            return [ScopeInfo(*row) for row in self._run(statement)]
