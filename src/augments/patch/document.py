"""Decode a file into lines of text, and encode it back to the same bytes."""

import codecs
import re
from dataclasses import dataclass, field

from augments.core.errors import PatchError

BOM = "\ufeff"
RAW_BYTE = re.compile("[\udc80-\udcff]")  # how surrogateescape holds a byte that is not UTF-8
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16, whose mark it begins with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_WESTERN = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}
_TO_WESTERN = {ord(char): raw for raw, char in _WESTERN.items()}


@dataclass
class Document:
    lines: list[str] = field(default_factory=list)
    endings: list[str] = field(default_factory=list)
    newline: str = "\n"  # the commonest ending
    final_newline: bool = True
    encoding: str = "utf-8"
    bom: bool = False
    western: bool = False  # Latin-1 or similar: non-ASCII bytes are kept as surrogate escapes

    def encode(self) -> bytes:
        endings = [ending or self.newline for ending in self.endings]
        if endings and not self.final_newline:
            endings[-1] = ""
        return self.encode_text("".join(map(str.__add__, self.lines, endings)))

    def encode_text(self, text: str) -> bytes:
        """Any text, with this file's encoding and BOM."""
        try:
            return (BOM * self.bom + text).encode(self.encoding, _errors(self.encoding))
        except UnicodeError:
            raise PatchError(f"the file is {self.encoding}, and the patch adds bytes that are not text.") from None

    def show(self, text: str) -> str:
        """Return a line as readable text, with the same number of characters."""
        return text.translate(_WESTERN) if self.western else RAW_BYTE.sub("\ufffd", text)

    def to_own_encoding(self, text: str) -> str:
        """Convert new text to the file's own encoding."""
        if not self.western or text.isascii():
            return text
        text = text.translate(_TO_WESTERN)
        if foreign := re.search("[^\0-\x7f\udc80-\udcff]", text):
            raise PatchError(
                f"the file is not UTF-8, and {foreign[0]!r} cannot be written in Latin-1. Write the real "
                "character or an escape, or convert the file to UTF-8 first."
            )
        return text


def read_document(content: bytes, cr_is_text: bool = False) -> Document:
    """As in git, only LF ends a line. If the file has no LF, a lone CR does, unless `cr_is_text` is set."""
    mark = next((mark for mark in _MARKS if content.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "utf-8")
    try:
        text = content[len(mark) :].decode(encoding, _errors(encoding))
    except UnicodeError:
        raise PatchError(f"the file begins like {encoding} but is not. Change it with a command.") from None
    if "\0" in text[:8000]:
        raise PatchError("the file is binary, or UTF-16 without a BOM. Change it with a command.")
    lines, endings = _split(text, "(\r?\n)" if cr_is_text or "\n" in text else "(\r)")
    newline = max(("\n", "\r\n", "\r"), key=endings.count)
    return Document(lines, endings, newline, endings[-1:] != [""], encoding, bool(mark), _is_western(text))


def comparable(text: str) -> str:
    """A line without BOM or trailing whitespace, its raw bytes read as Latin-1 (strictly, Windows-1252)."""
    return (text if text.isascii() else text.translate(_WESTERN).removeprefix(BOM)).rstrip()


def _split(text: str, ending: str) -> tuple[list[str], list[str]]:
    parts = re.split(ending, text)
    parts = [*parts, ""] if parts[-1] else parts[:-1]
    return parts[::2], parts[1::2]


def _is_western(text: str) -> bool:
    """A stray byte in a file that is mostly UTF-8 does not make it Latin-1."""
    raw = RAW_BYTE.subn("", text)[1] if not text.isascii() else 0
    return raw > 0 and 2 * raw > len(text) - len(text.encode("ascii", "ignore"))


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "strict"
