"""Compare and merge files line by line."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from io import BytesIO
from typing import NamedTuple

MAX_MERGE = 16 * 1024 * 1024
# difflib is quadratic at best, so it only gets gaps of up to this many pairs of lines.
_SMALL = 40_000
_MAX_DEPTH = 20
CONTEXT = 3


class Edit(NamedTuple):
    """Lines `start:end` of the old text become `lines`."""

    start: int
    end: int
    lines: list[bytes]


def split(data: bytes) -> list[bytes]:
    """Lines with their endings. As in git, only LF ends one."""
    return BytesIO(data).readlines()


def edits(old: list[bytes], new: list[bytes], offset: int = 0, depth: int = 0) -> Iterator[Edit]:
    """A patience diff: lines that occur once on each side are anchors, and the gaps between them are compared."""
    head, tail = _shared_ends(old, new)
    old, new, offset = old[head : len(old) - tail], new[head : len(new) - tail], offset + head
    if old and new and depth < _MAX_DEPTH and (anchors := _anchors(old, new)):
        i = j = 0
        for next_i, next_j in [*anchors, (len(old), len(new))]:
            if next_i > i or next_j > j:
                yield from edits(old[i:next_i], new[j:next_j], offset + i, depth + 1)
            i, j = next_i + 1, next_j + 1
    elif 0 < len(old) * len(new) <= _SMALL:
        for tag, i, next_i, j, next_j in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            if tag != "equal":
                yield Edit(offset + i, offset + next_i, new[j:next_j])
    elif old or new:
        yield Edit(offset, offset + len(old), new)


def _shared_ends(old: list[bytes], new: list[bytes]) -> tuple[int, int]:
    """How many lines are the same at the start, and how many at the end."""
    head, tail, most = 0, 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    while tail < most - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    return head, tail


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The longest run of unique lines that keep their order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(i, places[line]) for i, line in enumerate(old) if line in places]
    ends: list[int] = []
    lengths = []
    for _, j in pairs:
        lengths.append(length := bisect_left(ends, j))
        ends[length : length + 1] = [j]
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(run) - 1:
            run.append(pair)
    return run[::-1]


def hunks(old: list[bytes], new: list[bytes]) -> list[list[Edit]]:
    """The edits, in the groups that a diff shows together."""
    groups: list[list[Edit]] = []
    for edit in edits(old, new):
        if not groups or edit.start - groups[-1][-1].end > 2 * CONTEXT:
            groups.append([])
        groups[-1].append(edit)
    return groups


def edited(lines: list[bytes], chosen: Iterable[Edit], start: int = 0, end: int | None = None) -> list[bytes]:
    """Lines `start:end`, with these edits made."""
    result: list[bytes] = []
    for edit in chosen:
        result += lines[start : edit.start] + edit.lines
        start = edit.end
    return result + lines[start:end]


class Conflict(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def merge(base: bytes, ours: bytes, theirs: bytes, labels: tuple[str, str] | None = None) -> bytes:
    """Merge both sides' edits. As in git, edits that overlap or touch conflict, unless their results are equal.

    A conflict is raised or, given `labels` for the two sides, written out between markers.
    """
    lines = split(base)
    resolved = []
    for start, end, sides in _regions(lines, split(ours), split(theirs)):
        versions = [edited(lines, side, start, end) for side in sides if side]
        if versions[0] == versions[-1]:
            resolved.append(Edit(start, end, versions[0]))
        elif labels:
            resolved.append(Edit(start, end, _marked(versions[0], versions[1], labels, _ending(ours or theirs))))
        else:
            raise Conflict(max(side[0].start for side in sides) + 1)
    return b"".join(edited(lines, resolved))


def side_by_side(ours: bytes, theirs: bytes, labels: tuple[str, str]) -> bytes:
    """Two versions that have no base, as one conflict."""
    return b"".join(_marked(split(ours), split(theirs), labels, _ending(ours or theirs)))


def _ending(text: bytes) -> bytes:
    return b"\r\n" if BytesIO(text).readline().endswith(b"\r\n") else b"\n"


def _regions(base: list[bytes], *sides: list[bytes]) -> Iterator[tuple[int, int, list[list[Edit]]]]:
    """Each stretch of `base` whose edits overlap or touch, with the edits of each side."""
    start, end = 0, -1
    found: list[list[Edit]] = []
    for edit, side in sorted((edit, side) for side, lines in enumerate(sides) for edit in edits(base, lines)):
        if edit.start > end:
            if found:
                yield start, end, found
            start, found = edit.start, [[] for _ in sides]
        end = max(end, edit.end)
        found[side].append(edit)
    if found:
        yield start, end, found


def _marked(ours: list[bytes], theirs: list[bytes], labels: tuple[str, str], ending: bytes) -> list[bytes]:
    """The lines that both sides start or end with stay outside the markers."""
    head, tail = _shared_ends(ours, theirs)
    inner = [f"<<<<<<< {labels[0]}".encode(), *ours[head : len(ours) - tail], b"======="]
    inner += [*theirs[head : len(theirs) - tail], f">>>>>>> {labels[1]}".encode()]
    whole = [line if line.endswith(b"\n") else line + ending for line in inner]
    return ours[:head] + whole + ours[len(ours) - tail :]
