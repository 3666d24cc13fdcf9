"""What a store holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from augments.core.errors import StateError

MemoryType = Literal["episodic", "semantic", "procedural", "working"]


@dataclass(frozen=True)
class NewNote:
    """One item for `Memory.store_many`. Its fields are as the arguments of `Memory.store`."""

    content: str
    type: MemoryType = "semantic"
    metadata: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Note:
    """A note as it is kept. It never changes."""

    id: str
    """Unique in its scope."""
    content: str
    type: MemoryType
    metadata: dict[str, Any]
    created: datetime
    """In UTC."""


@dataclass(frozen=True)
class Hit(Note):
    """A note that a search has found."""

    score: float
    """Higher is better. Scores are comparable only within one search."""


@dataclass(frozen=True)
class Summary:
    """A scope's summary. It is empty until the first consolidation."""

    text: str = ""
    revision: int = 0
    """It increases with each `consolidate` and `clear`."""


@dataclass(frozen=True)
class ScopeInfo:
    """How much a scope holds."""

    name: str
    notes: int
    """How many it has."""
    unconsolidated: int
    """How many of them no summary covers."""


class StaleSummaryError(StateError):
    """The scope changed while a summary of it was being written. Nothing was saved."""
