"""Search by keywords and by meaning together."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from augments.core.errors import StateError
from augments.memory.embedder import Embedder
from augments.memory.notes import Hit, MemoryType
from augments.memory.records import Records

_MEANING = 0.7
"""The share of a score that is cosine similarity. The rest is BM25, as a fraction of the best."""
_UNRELATED = 0.15
"""A note that shares no word with the question needs more similarity than this."""
_KEYWORD_HITS = 200
_READ_AT_ONCE = 2000
_EMBEDDED_AT_ONCE = 32


class HybridSearch:
    """Holds one scope's vectors, and compares a question with them all."""

    def __init__(self, records: Records, scope: str, embedder: Embedder) -> None:
        self._records, self._scope, self._embedder = records, scope, embedder
        self._reset()

    def _reset(self) -> None:
        self._position = 0
        self._rows: dict[str, int] = {}
        self._ids: list[str] = []
        self._of_type: dict[MemoryType, list[int]] = {}
        self._vectors = bytearray()
        self._reading = _EMBEDDED_AT_ONCE

    def catch_up(self) -> bool:
        """Load the next batch of new notes, from any writer. Return True if none are left."""
        asked, size = self._reading, 4 * self._embedder.width
        notes = self._records.embedded(self._scope, self._embedder.key, self._position, asked)
        made: dict[str, bytes] = {}
        taken = 0
        while taken < len(notes) and len(made) < _EMBEDDED_AT_ONCE:
            note, taken = notes[taken], taken + 1
            if (vector := note.vector) is None or len(vector) != size:
                vector = made[note.id] = self._embedder.embed(note.content).tobytes()
            self._position, self._rows[note.id] = note.position, len(self._ids)
            self._of_type.setdefault(note.type, []).append(len(self._ids))
            self._ids.append(note.id)
            self._vectors += vector
        self._reading = _EMBEDDED_AT_ONCE if made else _READ_AT_ONCE
        if made:
            # Stored vectors are only a cache, and this user may not have write access.
            with suppress(StateError):
                self._records.keep_vectors(self._scope, self._embedder.key, made)
        return taken == len(notes) < asked

    def search(self, question: str, terms: Sequence[str], type: MemoryType | None, limit: int) -> list[Hit] | None:
        """Return None if a matching note has been deleted. The caller must then `catch_up` and search again."""
        asked = self._embedder.embed(question)
        # One expression, because the buffer cannot be resized while a NumPy array refers to it.
        similarity = np.frombuffer(self._vectors, "<f4").reshape(-1, len(asked)).dot(asked).astype(float)
        scores = np.where(similarity > _UNRELATED, _MEANING * similarity, 0)
        matches = self._records.match(self._scope, terms, type, max(limit, _KEYWORD_HITS))
        for hit in matches:
            if (row := self._rows.get(hit.id)) is not None:
                scores[row] = _MEANING * max(similarity[row], 0) + (1 - _MEANING) * hit.score / matches[0].score
        rows = np.array(self._of_type.get(type, []), int) if type else np.arange(len(scores))
        rows = rows[scores[rows] > 0]
        best = {self._ids[row]: float(scores[row]) for row in rows[scores[rows].argsort(kind="stable")[::-1][:limit]]}
        notes = {note.id: note for note in self._records.get(self._scope, list(best))}
        if len(notes) < len(best):
            self._reset()
            return None
        return [Hit(**vars(notes[id]), score=score) for id, score in best.items()]
