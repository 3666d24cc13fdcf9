"""The interface that a memory provider implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from augments.memory.notes import Hit, MemoryType, Note, ScopeInfo, Summary


class Embedded(NamedTuple):
    """A note as `Records.embedded` returns it."""

    position: int
    """Positive, and greater than the position of every earlier note in the scope."""
    id: str
    type: MemoryType
    content: str
    vector: bytes | None
    """The vector that `keep_vectors` stored for this note and model, if any."""


class Records(ABC):
    """One connection to the storage that holds the notes.

    Its methods may block: all are called on the one thread that made it, with checked arguments. Each is
    atomic, sees only the scope that it is given, and raises `StateError` when the storage fails. A scope
    that was never written is an empty one.
    """

    @abstractmethod
    def add(self, scope: str, notes: Sequence[Note]) -> None:
        """Store the notes. The last one is the newest."""

    @abstractmethod
    def get(self, scope: str, ids: Sequence[str]) -> list[Note]:
        """Return the notes that exist, in any order."""

    @abstractmethod
    def newest(self, scope: str, type: MemoryType | None, limit: int) -> list[Note]:
        """Newest first."""

    @abstractmethod
    def match(self, scope: str, terms: Sequence[str], type: MemoryType | None, limit: int) -> list[Hit]:
        """Return the notes with any of the terms, scored above 0. Best first; among equal scores, newest first."""

    @abstractmethod
    def remove(self, scope: str, id: str) -> bool:
        """Delete the note. Return whether it existed."""

    @abstractmethod
    def clear(self, scope: str) -> int:
        """Delete the notes and the summary's text, and increase the revision. Return the number of notes deleted."""

    @abstractmethod
    def summary(self, scope: str) -> Summary:
        """Return the current summary."""

    @abstractmethod
    def uncovered(self, scope: str, limit: int) -> list[Note]:
        """Notes that no summary covers, oldest first."""

    @abstractmethod
    def cover(self, scope: str, text: str, ids: Sequence[str], revision: int) -> None:
        """Save the summary as `revision` + 1. Raise `StaleSummaryError` if that exists, or if a note is gone."""

    @abstractmethod
    def embedded(self, scope: str, model: str, after: int, limit: int) -> list[Embedded]:
        """The notes after a position, oldest first, each with the model's vector if one was kept."""

    @abstractmethod
    def keep_vectors(self, scope: str, model: str, vectors: Mapping[str, bytes]) -> None:
        """Store vectors by note id. Skip a note that is deleted or already has a vector."""

    @abstractmethod
    def scopes(self) -> list[ScopeInfo]:
        """Each scope that has a note or a summary, in any order."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection."""
