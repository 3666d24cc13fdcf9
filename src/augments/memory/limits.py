"""What a store accepts. Input is checked here, so that no provider has to."""

import json
import re
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, get_args

from augments.core.errors import ConfigError, unknown
from augments.memory.notes import MemoryType, NewNote, Note

MEMORY_TYPES: tuple[MemoryType, ...] = get_args(MemoryType)

MAX_NOTE_CHARS = 16_000
MAX_METADATA_CHARS = 16_000
MAX_QUESTION_CHARS = 4_000
MAX_SUMMARY_CHARS = 100_000
MAX_SCOPE_CHARS = 500
MAX_BULK_NOTES = 10_000
_MAX_METADATA_DEPTH = 32

# No 0, 1, l or o, which are easily misread.
_ID_LETTERS = "23456789abcdefghijkmnpqrstuvwxyz"
_ID_LENGTH = 10
# PostgreSQL's text cannot hold a NUL, and UTF-8 cannot hold a surrogate.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def make_note(new: NewNote) -> Note:
    content = checked_text(new.content, "a note", MAX_NOTE_CHARS)
    if not content.strip():
        raise ConfigError("a note cannot be empty")
    bits = secrets.randbits(5 * _ID_LENGTH)
    id = "".join(_ID_LETTERS[bits >> 5 * place & 31] for place in range(_ID_LENGTH))
    return Note(id, content, checked_type(new.type), _checked_metadata(new.metadata), datetime.now(UTC))


def is_id(id: str) -> bool:
    """Whether a note could have this id."""
    if not isinstance(id, str):
        raise ConfigError(f"the id of a note is text, not {type(id).__name__}")
    return len(id) == _ID_LENGTH and not id.strip(_ID_LETTERS)


def checked_text(text: str, what: str, limit: int) -> str:
    """Validate the text, and replace the characters that some provider cannot store."""
    if not isinstance(text, str):
        raise ConfigError(f"{what} must be text, not {type(text).__name__}")
    if len(text) > limit:
        raise ConfigError(f"{what} has {len(text):,} characters, and the limit is {limit:,}")
    return _UNSTORABLE.sub("\ufffd", text)


def checked_scope(name: str) -> str:
    # Replacing characters, as for other text, could give two different scopes the same name.
    if checked_text(name, "the name of a scope", MAX_SCOPE_CHARS) != name or not name.strip():
        raise ConfigError(f"{name!r} cannot name a scope: it is blank, or holds a NUL or a lone surrogate")
    return name


def checked_type(type: MemoryType) -> MemoryType:
    if type not in MEMORY_TYPES:
        raise ConfigError(unknown("memory type", str(type)[:100], MEMORY_TYPES))
    return type


def checked_limit(limit: int) -> int:
    if not isinstance(limit, int) or isinstance(limit, bool) or limit < 0:
        raise ConfigError(f"limit must be a whole number, 0 or more, and not {limit!r:.100}")
    return min(limit, 2**62)


def _checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a copy that equals what a later read will return."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise ConfigError(f"metadata must be a mapping, not {type(metadata).__name__}")
    metadata = dict(metadata)
    try:
        fits = _room_left(metadata, MAX_METADATA_CHARS, 1) >= 0
        if not fits or len(text := json.dumps(metadata, ensure_ascii=False, allow_nan=False)) > MAX_METADATA_CHARS:
            raise ConfigError(f"metadata is over the limit of {MAX_METADATA_CHARS:,} characters of JSON")
    except (TypeError, ValueError) as error:
        raise ConfigError(f"metadata must be JSON: {error}") from None
    return dict(json.loads(text))


def _room_left(value: object, room: int, depth: int) -> int:
    """Subtract a lower bound of the value's size from `room`. Stop below 0, so a huge value is never encoded."""
    if not isinstance(value, dict | list | tuple):
        return room - (len(value) + 1 if isinstance(value, str) else 1)
    if depth > _MAX_METADATA_DEPTH:
        raise ConfigError(f"metadata is nested more than {_MAX_METADATA_DEPTH} deep")
    for item in value:
        if room < 0:
            break
        if isinstance(value, dict):
            if not isinstance(item, str):
                raise TypeError(f"a key must be text, not {type(item).__name__}")
            room, item = room - len(item), value[item]
        room = _room_left(item, room, depth + 1)
    return room - 1
