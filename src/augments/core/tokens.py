"""Count tokens without blocking: with tiktoken once its vocabulary has loaded, and with an estimate until then."""

import re
import threading
from contextlib import suppress
from functools import cache
from typing import Any

# Common words are one token, but capitals, digits and punctuation, as in JSON and base64, split finely.
_PIECE = re.compile(r" ?[a-z]{4,6}| ?[A-Za-z][a-z]?|\d\d?|\s{1,8}|.", re.DOTALL)
_OPAQUE = ("encrypted_content", "signature", "thought_signature")
_PER_ITEM = 4
_PER_ATTACHMENT = 1600
_SLICE = 2000
"""tiktoken is slow on one long run of a character, so it gets text in pieces."""

_vocabularies: list[Any] = []


@cache
def fetch_vocabulary() -> threading.Thread:
    """Start the download, once. It has no time-out and holds a lock, so it gets a thread that nobody waits for."""

    def fetch() -> None:
        with suppress(Exception):
            import tiktoken

            _vocabularies.append(tiktoken.get_encoding("o200k_base"))

    thread = threading.Thread(target=fetch, name="augments-vocabulary", daemon=True)
    thread.start()
    return thread


def estimate(text: str) -> int:
    """An overestimate: at least one token for every three characters."""
    beyond_ascii = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text)
    return max(_PIECE.subn("", text)[1], len(text) // 3) + beyond_ascii // 2


def count(value: Any) -> int:
    """The size of a text, or of the texts in a JSON value such as a conversation item."""
    if isinstance(value, str):
        if not _vocabularies:
            return estimate(value)
        return sum(
            len(_vocabularies[0].encode_ordinary(value[at : at + _SLICE])) for at in range(0, len(value), _SLICE)
        )
    if isinstance(value, dict):
        if value.get("type") in ("input_image", "input_file"):
            return _PER_ATTACHMENT
        return _PER_ITEM + sum(count(part) for key, part in value.items() if key not in _OPAQUE)
    return sum(map(count, value)) if isinstance(value, list | tuple) else 1
