"""Apply hunks to one file's content. Lines that a hunk does not add or remove keep their bytes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from augments.core.errors import PatchError
from augments.core.git import blob_id
from augments.patch.document import BOM, RAW_BYTE, Document
from augments.patch.placing import Budget, Placer
from augments.patch.sections import Hunk, Line, Section


class _Splice(NamedTuple):
    start: int
    end: int
    hunk: int
    lines: list[str]
    endings: list[str]


def replay(section: Section, content: bytes) -> bytes | None:
    """If this is git's own diff of exactly this content, apply it byte for byte. Otherwise return None.

    Only the blob ids can tell a deliberate LF in a CRLF file, or UTF-8 in a Latin-1 one, from a mistake.
    """
    if not section.blobs or not is_blob(content, section.blobs[0]):
        return None
    lines = [line + b"\n" for line in content.split(b"\n")]
    lines[-1] = lines[-1][:-1]
    parts: list[bytes] = []
    done = 0
    for hunk in section.hunks:
        if hunk.header.start is None or hunk.header.start < done:
            return None
        parts += lines[done : hunk.header.start]
        parts += [(line.text + line.ending).encode(errors="surrogateescape") for line in hunk.new]
        done = hunk.header.start + len(hunk.old)
    result = b"".join(parts + lines[done:])
    return result if is_blob(result, section.blobs[1]) else None


def is_blob(content: bytes, prefix: str) -> bool:
    return any(blob_id(content, algorithm).startswith(prefix) for algorithm in ("sha1", "sha256"))


def edit(document: Document, hunks: tuple[Hunk, ...], budget: Budget) -> Document:
    placer, splices = Placer(document.lines, budget), list[_Splice]()
    result = replace(document, lines=[], endings=[])
    for number, written in enumerate(hunks, 1):
        try:
            hunk, start = placer.place(written)
            splices += _splices(document, hunk, start, number)
        except PatchError as error:
            raise PatchError(f"hunk {number} of {len(hunks)}: {error}") from None
        _set_edges(result, hunk, start == 0, start + len(hunk.old) == len(document.lines))
    done = 0
    for splice in _in_order(splices):
        result.lines += document.lines[done : splice.start] + splice.lines
        result.endings += document.endings[done : splice.start] + splice.endings
        done = splice.end
    result.lines += document.lines[done:]
    result.endings += document.endings[done:]
    if document.bom and result.lines and result.lines[:1] != document.lines[:1]:
        result.lines[0] = result.lines[0].removeprefix(BOM)
    return result


def _set_edges(result: Document, hunk: Hunk, at_top: bool, at_end: bool) -> None:
    """The BOM and the final newline change only where the two sides of a hunk disagree about them."""
    had, has = (not side or bool(side[-1].ending) for side in (hunk.old, hunk.new))
    if at_end and had != has:
        result.final_newline = has
    had, has = (bool(side) and side[0].text.startswith(BOM) for side in (hunk.old, hunk.new))
    if at_top and had and not has and hunk.old[0].sign == "-" and result.encoding == "utf-8":
        result.bom = False


def _splices(document: Document, hunk: Hunk, start: int, number: int) -> Iterator[_Splice]:
    own_endings = _has_deliberate_endings(hunk, document.endings[start : start + len(hunk.old)])
    own_bytes = document.western and any(RAW_BYTE.search(line.text) for line in hunk.lines)
    for unchanged, group in groupby(hunk.lines, key=lambda line: line.sign == " "):
        run = list(group)
        added = [line for line in run if line.sign == "+"]
        end = start + len(run) - len(added)
        if not unchanged:
            texts = [line.text if own_bytes else document.to_own_encoding(line.text) for line in added]
            _refuse_lost_bytes(document.lines[start:end], [] if own_bytes else added)
            endings = [line.ending for line in added] if own_endings else _endings(document, start, end, len(added))
            yield _Splice(start, end, number, texts, endings)
        start = end


def _has_deliberate_endings(hunk: Hunk, real: list[str]) -> bool:
    """Whether the hunk's line endings look deliberate. If so, they are written unchanged."""
    pairs = [(line.ending, ending) for line, ending in zip(hunk.old, real, strict=True) if line.ending and ending]
    return all(a == b for a, b in pairs) if pairs else any(line.ending == "\r\n" for line in hunk.lines)


def _endings(document: Document, start: int, end: int, count: int) -> list[str]:
    """New lines end like those they replace, or else like the line above."""
    near = document.endings[start:end] or document.endings[max(start - 1, 0) : start or 1] or [document.newline]
    return (near + near[-1:] * count)[:count]


def _refuse_lost_bytes(removed: list[str], added: list[Line]) -> None:
    if any("\ufffd" in line.text for line in added) and any(map(RAW_BYTE.search, removed)):
        raise PatchError("it would write U+FFFD over a byte that is not UTF-8. Write the real character.")


def _in_order(splices: list[_Splice]) -> Iterator[_Splice]:
    last = None
    for splice in sorted(splices):
        if last and (splice.start < last.end or splice._replace(hunk=last.hunk) == last):
            raise PatchError(
                f"hunk {last.hunk} and hunk {splice.hunk} both change line {splice.start + 1}. Merge them."
            )
        yield (last := splice)
