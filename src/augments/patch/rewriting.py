"""Read, edit and overwrite a file as text, in the encoding and line endings that it has."""

from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate

from augments.core.errors import PatchError
from augments.patch.document import BOM, Document, read_document
from augments.patch.mismatch import nearest_lines


def text_lines(content: bytes) -> list[str]:
    """The lines as a reader sees them, without their endings."""
    document = read_document(content)
    return [document.show(line) for line in document.lines]


def overwrite(content: bytes, text: str) -> bytes:
    """New text for a file. It keeps its BOM and encoding, and its CRLF if the text has no CR of its own."""
    try:
        document = read_document(content)
    except PatchError:
        document = Document()
    if document.bom:
        text = text.removeprefix(BOM)
    if document.newline == "\r\n" and "\r" not in text:
        text = text.replace("\n", "\r\n")
    with suppress(PatchError):  # text that Latin-1 cannot encode turns the file into UTF-8
        text = document.to_own_encoding(text)
    return document.encode_text(text)


def replace_once(content: bytes, old: str, new: str) -> bytes:
    """Replace the one occurrence of `old`. Line endings and the BOM do not count when matching."""
    document = read_document(content)
    old, new = (text.replace("\r\n", "\n").removeprefix(BOM) for text in (old, new))
    pairs = list(zip(document.lines, document.endings, strict=True))
    seen = "".join(document.show(line) + "\n" * bool(ending) for line, ending in pairs)
    starts = [0, *accumulate(len(line) + bool(ending) for line, ending in pairs)]
    start = _only_place(seen, old, starts)

    def real(offset: int) -> int:
        """The same place in the text that still has its CRs."""
        return offset + sum(ending == "\r\n" for ending in document.endings[: bisect_right(starts, offset) - 1])

    whole = "".join(line + ending for line, ending in pairs)
    ending = next(iter(document.endings[bisect_right(starts, start) - 1 :]), "") or document.newline
    text = whole[: real(start)] + document.to_own_encoding(new).replace("\n", ending) + whole[real(start + len(old)) :]
    return document.encode_text(text)


def _only_place(text: str, old: str, starts: list[int]) -> int:
    if not old and text:
        raise PatchError("`old` is empty. Give the text to replace, or write the whole file.")
    places = [text.find(old)]
    while places[-1] >= 0 and len(places) <= 8:
        places.append(text.find(old, places[-1] + 1))
    places = [place for place in places if place >= 0]
    if not places:
        wanted, lines = (part.removesuffix("\n").split("\n") for part in (old, text))
        raise PatchError(f"`old` is not in the file. {nearest_lines(wanted, lines)}")
    if len(places) > 1:
        numbers = ", ".join(str(bisect_right(starts, place)) for place in places)
        raise PatchError(f"`old` occurs more than once, at lines {numbers}. Include more of the text around it.")
    return places[0]
