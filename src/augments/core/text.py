"""Decode text files, and make text safe to display."""

import codecs
import json
import re
from collections.abc import Sequence
from typing import Any

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# C0 and C1 controls except tab and newline, bidirectional controls, and stray surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes, errors: str = "strict") -> str:
    """Read UTF-8, UTF-16 or UTF-32, without the byte-order mark."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, errors)
    if len(data) >= 4 and data[0::2][:2].count(0) + data[1::2][:2].count(0) == 2:
        if data[1] == data[3] == 0:
            return data.decode("utf-16-le", errors)
        if data[0] == data[2] == 0:
            return data.decode("utf-16-be", errors)
    return data.decode("utf-8", errors)


def printable(text: str) -> str:
    """Escape each character that a terminal would treat as a control code."""
    return _UNSAFE.sub(_spell, text.replace("\r\n", "\n"))


def _spell(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:  # a byte that was not UTF-8
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail of a long text, and say how much is missing."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[len(text) - half :]}"


def encodable(text: str) -> str:
    """Replace stray surrogates, which no request or log can carry."""
    return text.encode("utf-8", "replace").decode()


def encodable_json(value: dict[str, Any]) -> dict[str, Any]:
    """Like `encodable`, for each string in a JSON object. A surrogate pair that streaming has split is joined."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    whole = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return value if whole == text else json.loads(whole)


def first_few(names: Sequence[str], limit: int) -> str:
    """Such as `a, b and 3 more`."""
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def counted(count: int, noun: str) -> str:
    """Such as `1 file` and `1,200 files`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
