"""Notes in PostgreSQL, with a GIN index over their stems."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from augments.core.errors import ConfigError, StateError
from augments.core.state_dir import check_format
from augments.memory.notes import MemoryType
from augments.memory.sql import FORMAT, NOTE, Row, SqlRecords, tables
from augments.memory.terms import note_terms

_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000, "application_name": "augments"}
_SET_UP_LOCK = int.from_bytes(b"AugM")
# Settings are local to the transaction, so that they hold behind a pooler too.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '60s'; SET LOCAL jit = off"
_TABLES = [
    *tables("BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "BYTEA"),
    """CREATE TABLE augments_terms (
        seq BIGINT PRIMARY KEY REFERENCES augments_notes ON DELETE CASCADE,
        scope BIGINT NOT NULL,
        length INTEGER NOT NULL,
        terms TEXT[] COLLATE "C" NOT NULL)""",
    "CREATE INDEX augments_terms_by_term ON augments_terms USING gin (terms)",
    "CREATE INDEX augments_terms_by_scope ON augments_terms (scope, length)",
    "CREATE TABLE augments_format (version INTEGER NOT NULL)",
    f"INSERT INTO augments_format VALUES ({FORMAT})",
]
# The stemmer returns nothing for its own stop words, so those are kept unchanged.
_STEMS = """ARRAY(
    SELECT coalesce((ts_lexize('pg_catalog.english_stem', term))[1], term) FROM unnest(string_to_array(?, ' ')) term)"""
# BM25 with FTS5's constants, over one scope. PostgreSQL's own ts_rank does not know which words are rare.
_MATCH = f"""
    WITH whole AS (
        SELECT count(*)::float8 AS notes, avg(length)::float8 AS usual FROM augments_terms WHERE scope = ?
    ), found AS (
        SELECT seq, length, count(*)::float8 AS times, count(*) OVER (PARTITION BY term)::float8 AS holders
        FROM augments_terms, unnest(terms) term
        WHERE scope = ? AND terms && ?::text[] AND term = ANY(?::text[]) GROUP BY seq, term
    ), scored AS (
        SELECT seq, sum((
            greatest(ln((notes - holders + 0.5) / (holders + 0.5)), 1e-6)
            * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * length / usual))
        )::numeric) AS score
        FROM found, whole GROUP BY seq
    ), best AS (
        SELECT seq, score FROM scored
        WHERE ?::text IS NULL OR (SELECT type FROM augments_notes n WHERE n.seq = scored.seq) = ?
        ORDER BY score DESC, seq DESC LIMIT ?
    )
    SELECT {NOTE}, score::float8 FROM best JOIN augments_notes n USING (seq) ORDER BY score DESC, seq DESC"""


def _parse(url: str, source: str) -> dict[str, Any]:
    # An unescaped @, / or ? in a password makes the rest parse as a host or database, which errors would quote.
    ambiguous = re.match(r"postgres(ql)?://[^@/?]*[@/?].*@", url, re.DOTALL)
    # The parser's own error quotes the password too, so it must not be chained.
    with suppress(psycopg.Error, UnicodeError):
        if not ambiguous:
            return conninfo_to_dict(url)
    raise ConfigError(
        f"{source} is not a connection string such as postgresql://agent@db.example.com/team; "
        "percent-encode any @, /, ?, % or space in a name or a password"
    )


class PostgresRecords(SqlRecords):
    def __init__(self, url: str, source: str) -> None:
        self._settings = {**_DEFAULTS, **_parse(url, source), "client_encoding": "UTF8"}
        self.where = f"the PostgreSQL memory store named by {source}"
        with self._reporting():
            self._db = self._connect()
        try:
            self._set_up()
        except BaseException:
            self._db.close()
            raise

    def _connect(self) -> psycopg.Connection[Row]:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)

    def _set_up(self) -> None:
        if (encoding := self._db.info.parameter_status("server_encoding")) != "UTF8":
            raise StateError(f"{self.where} has the encoding {encoding}; create its database with ENCODING 'UTF8'")
        with self._transaction():
            self._run("SELECT pg_advisory_xact_lock(?)", _SET_UP_LOCK)
            # Not to_regclass, whose cache can miss a table that was made while we waited for the lock.
            made = "SELECT 1 FROM pg_tables WHERE tablename = 'augments_format' AND schemaname = current_schema()"
            if not self._run(made):
                for statement in _TABLES:
                    self._run(statement)
            [(version,)] = self._run("SELECT max(version) FROM augments_format")
            check_format(version, FORMAT, self.where)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
            return
        except psycopg.Error as error:
            why = " ".join((error.diag.message_primary or str(error)).split())
        if password := self._settings.get("password"):
            why = why.replace(str(password), "***")
        # Not chained, because the driver's error contains the connection settings.
        raise StateError(f"cannot use {self.where}: {why}") from None

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[None]:
        with self._reporting():
            try:
                self._db.execute(_BEGIN)
            except psycopg.Error:
                # The connection may have dropped during a long run. Nothing was sent yet, so a retry is safe.
                self._db.close()
                self._db = self._connect()
                self._db.execute(_BEGIN)
            try:
                yield
            except BaseException:
                with suppress(psycopg.Error):
                    self._db.rollback()
                raise
            self._db.commit()

    def _run(self, statement: str, *values: object) -> list[Row]:
        cursor = self._db.execute(statement.replace("?", "%s"), values)
        return cursor.fetchall() if cursor.description else []

    def _run_many(self, statement: str, rows: Iterable[Row]) -> None:
        self._db.cursor().executemany(statement.replace("?", "%s"), rows)

    def _lock(self, scope: str) -> int:
        # The lock also makes a scope's notes commit in the order of their `seq`.
        while not (rows := self._run("SELECT number FROM augments_scopes WHERE name = ? FOR UPDATE", scope)):
            self._run("INSERT INTO augments_scopes (name) VALUES (?) ON CONFLICT DO NOTHING", scope)
        return int(rows[0][0])

    def _index(self, number: int, contents: Iterable[tuple[int, str]]) -> None:
        self._run_many(
            f"INSERT INTO augments_terms (seq, scope, length, terms) VALUES (?, ?, ?, {_STEMS})",
            ((seq, number, len(terms := note_terms(content)), " ".join(terms)) for seq, content in contents),
        )

    def _unindex(self, number: int, seq: int | None) -> None:
        """Nothing to do: ON DELETE CASCADE removes a note's terms."""

    def _match(self, number: int, terms: Sequence[str], type: MemoryType | None, limit: int) -> list[Row]:
        [(stems,)] = self._run(f"SELECT {_STEMS}", " ".join(terms))
        return self._run(_MATCH, number, number, stems, stems, type, type, limit)

    def close(self) -> None:
        self._db.close()
