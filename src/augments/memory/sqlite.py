"""The embedded store: one SQLite file, with an FTS5 index for each scope."""

import os
import sqlite3
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from augments.core.errors import StateError
from augments.core.spec import HostPath, Safe
from augments.core.state_dir import check_format, state_folder
from augments.memory.notes import MemoryType
from augments.memory.records import Records
from augments.memory.sql import FORMAT, NOTE, Row, SqlRecords, tables
from augments.memory.store import MemoryStore
from augments.memory.terms import note_terms

_APPLICATION_ID = int.from_bytes(b"AugM")
_TIMEOUT = 60
"""Seconds to wait for another writer."""
# Closing any descriptor of a file drops the process's locks on it, so no thread may connect to a file
# while another thread still has the descriptor that created it open.
_CREATING = threading.Lock()


class SqliteMemoryStore(MemoryStore):
    """Notes in a file on this host, which any number of processes can share."""

    type: Annotated[Literal["sqlite"], Safe()] = "sqlite"
    path: Literal[":memory:"] | HostPath | None = None
    """The default is a file in the state folder. With `:memory:`, each `open` gets an empty store of its own."""

    def __init__(self, path: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        if path is not None:
            settings["path"] = path
        super().__init__(**settings)

    # Otherwise Pydantic would validate through `__init__`, and lose the folder that paths are relative to.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def connect(self) -> Records:
        if self.path == ":memory:":
            return _SqliteRecords(":memory:")
        path = Path(os.path.realpath(self.path or state_folder("memory") / "memory.sqlite"))
        try:
            _prepare(path)
        except OSError as error:
            raise StateError(f"cannot open the memory store {path}: {error.strerror}") from error
        return _SqliteRecords(str(path))


def _prepare(path: Path) -> None:
    """Create a missing file with private permissions. Refuse a truncated file, which SQLite would treat as empty."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    wal_size = 0
    with suppress(FileNotFoundError):
        wal_size = os.stat(f"{path}-wal").st_size
    with _CREATING, suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise StateError(f"cannot open the memory store {path}: it is not a file")
    if found.st_size == 1 or (found.st_size == 0 and wal_size):
        raise _damaged(f"the memory store {path}", "it is truncated")


def _damaged(where: str, why: object) -> StateError:
    return StateError(
        f"{where} is damaged ({why}). It was left as it is: restore it from a backup, "
        "or move it and its -wal file away to start with an empty store"
    )


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class _SqliteRecords(SqlRecords):
    def __init__(self, path: str) -> None:
        self.where = f"the memory store {path}"
        with self._reporting():
            self._db = sqlite3.connect(path, timeout=_TIMEOUT, isolation_level=None)
            try:
                self._set_up()
            except BaseException:
                self._db.close()
                raise

    def _set_up(self) -> None:
        # Write nothing until we know that the file is our database and is not damaged.
        with self._transaction():
            blank = self._is_blank()
            if (verdict := self._run("PRAGMA quick_check(1)")[0][0]) != "ok":
                raise _damaged(self.where, verdict.splitlines()[-1])
        self._enable_wal()
        self._run("PRAGMA foreign_keys = ON")
        self._run("PRAGMA synchronous = FULL")
        if blank:
            with self._transaction(write=True):
                if self._is_blank():
                    for statement in tables("INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB"):
                        self._run(statement)
                    self._run(f"PRAGMA application_id = {_APPLICATION_ID}")
                    self._run(f"PRAGMA user_version = {FORMAT}")

    def _is_blank(self) -> bool:
        """Raise unless the file is blank, or a store in a format that we read."""
        [(owner,)], [(version,)] = self._run("PRAGMA application_id"), self._run("PRAGMA user_version")
        if not (owner or version or self._run("SELECT 1 FROM sqlite_master LIMIT 1")):
            return True
        if owner != _APPLICATION_ID:
            raise StateError(f"{self.where} is another program's database, and was left as it is; name another file")
        check_format(version, FORMAT, self.where)
        return False

    def _enable_wal(self) -> None:
        # SQLite's busy timeout does not apply when two connections both change the journal mode.
        deadline = time.monotonic() + _TIMEOUT
        while True:
            try:
                self._run("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite quotes damaged bytes in its messages
            if not isinstance(error, sqlite3.Error) or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise _damaged(self.where, error) from error
            raise StateError(f"cannot use {self.where}: {error}") from error

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[None]:
        with self._reporting(), self._db:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def _run(self, statement: str, *values: object) -> list[Row]:
        return self._db.execute(statement, values).fetchall()

    def _run_many(self, statement: str, rows: Iterable[Row]) -> None:
        self._db.executemany(statement, rows)

    def _lock(self, scope: str) -> int:
        if not (number := self._number(scope)):
            self._run("INSERT INTO augments_scopes (name) VALUES (?)", scope)
            self._make_index(number := self._number(scope))
        return number

    def _make_index(self, number: int) -> None:
        # BM25 weights a word by its rarity in the table. With a shared table, scopes would affect each other's scores.
        self._run(f"CREATE VIRTUAL TABLE augments_terms_{number} USING fts5(terms, tokenize = 'porter ascii')")

    def _index(self, number: int, contents: Iterable[tuple[int, str]]) -> None:
        self._run_many(
            f"INSERT INTO augments_terms_{number} (rowid, terms) VALUES (?, ?)",
            ((seq, " ".join(note_terms(content))) for seq, content in contents),
        )

    def _unindex(self, number: int, seq: int | None) -> None:
        if seq is None:
            self._run(f"DROP TABLE augments_terms_{number}")
            self._make_index(number)
        else:
            self._run(f"DELETE FROM augments_terms_{number} WHERE rowid = ?", seq)

    def _match(self, number: int, terms: Sequence[str], type: MemoryType | None, limit: int) -> list[Row]:
        index = f"augments_terms_{number}"
        typed = "AND (SELECT type FROM augments_notes WHERE seq = t.rowid) = ?" if type else ""
        statement = f"""
            SELECT {NOTE}, -cost FROM (
                SELECT rowid AS found, bm25({index}) AS cost FROM {index} t WHERE {index} MATCH ? {typed}
                ORDER BY cost, found DESC LIMIT ?
            ) JOIN augments_notes n ON seq = found ORDER BY cost, found DESC"""
        return self._run(statement, " OR ".join(f'"{term}"' for term in terms), *([type] if type else []), limit)

    def close(self) -> None:
        self._db.close()
