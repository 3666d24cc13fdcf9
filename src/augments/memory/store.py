"""The base class for the settings of every memory store."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from augments.core.errors import needing_extra
from augments.core.registry import Registry
from augments.core.spec import Spec, anchor, relate
from augments.memory.limits import checked_scope
from augments.memory.notes import ScopeInfo
from augments.memory.records import Records
from augments.memory.scope import Connection, Memory

if TYPE_CHECKING:  # it needs the extra
    from augments.memory.hybrid import HybridSearch

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


def _read_model(value: object, info: ValidationInfo) -> bool | str | Path:
    if isinstance(value, bool) or (isinstance(value, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", value)):
        return value
    if isinstance(value, Path) or (isinstance(value, str) and value.startswith((".", "/", "~"))):
        return anchor(Path(value), info)
    raise ValueError(f"this must be true, false, a hub name such as {DEFAULT_MODEL}, or a folder such as ./model")


def _write_model(value: bool | str | Path, info: SerializationInfo) -> bool | str:
    # The dot keeps a relative folder from being read back as a hub name.
    return os.path.join(".", relate(value, info)) if isinstance(value, Path) else value


class MemoryStore(Spec, ABC):
    """Where notes are kept. A subclass sets a `Literal` `type`, declares its settings and implements `connect`.

    The `augments.memory_stores` entry point lets agent files name it.
    """

    type: str
    """Which kind of store this is."""
    embeddings: Annotated[
        bool | str | Path,
        PlainValidator(_read_model, json_schema_input_type=bool | str),
        PlainSerializer(_write_model, when_used="json"),
    ] = False
    """Search by meaning too: true for Xenova/all-MiniLM-L6-v2, another hub name, or a folder such as `./model`."""

    @abstractmethod
    def connect(self) -> Records:
        """Connect to the store, and set it up if it is new. This may block."""

    @asynccontextmanager
    async def open(self, scope: str = "default") -> AsyncIterator[Memory]:
        """The notes of one scope, on a connection that lasts as long as the block."""
        checked_scope(scope)
        async with Connection(self.connect) as connection:
            hybrid = await connection.run(lambda records: self._hybrid(records, scope)) if self.embeddings else None
            yield Memory(connection, scope, hybrid)

    async def scopes(self) -> list[ScopeInfo]:
        """Each scope that has a note or a summary, by name."""
        async with Connection(self.connect) as connection:
            return sorted(await connection.run(lambda records: records.scopes()), key=lambda scope: scope.name)

    def _hybrid(self, records: Records, scope: str) -> "HybridSearch":
        with needing_extra("embeddings", "search by meaning"):
            from augments.memory.embedder import load_embedder
            from augments.memory.hybrid import HybridSearch
        model = DEFAULT_MODEL if isinstance(self.embeddings, bool) else self.embeddings
        return HybridSearch(records, scope, load_embedder(model))


MEMORY_STORES = Registry(
    MemoryStore,  # type: ignore[type-abstract]
    "memory store",
    {"sqlite": "augments.memory.sqlite:SqliteMemoryStore", "postgres": "augments.memory.postgres:PostgresMemoryStore"},
    entry_points="augments.memory_stores",
)
