"""Find where in a file each hunk applies. The match must be unique."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from augments.core.errors import PatchError
from augments.patch.document import comparable
from augments.patch.mismatch import ambiguous, not_found
from augments.patch.sections import Hunk

MAX_STEPS = 20_000_000


class Budget:
    """Caps the work that grows faster than the input. A step is about one comparison of two lines."""

    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise PatchError(
                f"placing the hunks takes more than the limit of {MAX_STEPS:,} line comparisons. "
                "Give exact line numbers and one section for each file, or send smaller patches."
            )


def _as_displayed(text: str) -> str:
    """What a model sees of a line whose bytes are not UTF-8."""
    return comparable(text.encode(errors="surrogateescape").decode(errors="replace"))


class _Index:
    """A file's lines, compared by `key`."""

    def __init__(self, lines: list[str], key: Callable[[str], str], budget: Budget) -> None:
        self._lines, self._key, self._budget = lines, key, budget

    @cached_property
    def _keys(self) -> list[str]:
        return list(map(self._key, self._lines))

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for i, key in enumerate(self._keys):
            positions[key.lstrip()].append(i)
        return positions

    def fits(self, hunk: Hunk, start: int) -> bool:
        return 0 <= start <= len(self._lines) - len(hunk.old) and all(
            self._key(self._lines[i]) == self._key(line.text) for i, line in enumerate(hunk.old, start)
        )

    def search(self, hunk: Hunk) -> list[int]:
        """Every start at which the hunk fits. Its rarest lines are tried first."""
        wanted = [(i, self._key(line.text)) for i, line in enumerate(hunk.old)]
        wanted.sort(key=lambda pair: len(self._positions.get(pair[1].lstrip(), ())))
        (offset, rarest), keys, last = wanted[0], self._keys, len(self._keys) - len(wanted)
        found = self._positions.get(rarest.lstrip(), [])
        self._budget.spend(len(found))
        starts = [i - offset for i in found if 0 <= i - offset <= last]
        for offset, key in wanted:
            self._budget.spend(len(starts))
            starts = [start for start in starts if keys[start + offset] == key]
        return starts

    def lines_with(self, anchor: str) -> list[int]:
        """The lines that are the anchor, or else those that contain it."""
        anchor = self._key(anchor)
        if whole := self._positions.get(anchor):
            self._budget.spend(4 * len(whole))
            return whole
        self._budget.spend(sum(map(len, self._keys)) // 50 + 2 * len(self._keys))
        return [i for i, key in enumerate(self._keys) if anchor in key]


class Placer:
    """Places one file's hunks, in the patch's order, each against the unchanged file."""

    def __init__(self, lines: list[str], budget: Budget) -> None:
        self._lines, self._budget = lines, budget
        self._plain, self._displayed = _Index(lines, comparable, budget), _Index(lines, _as_displayed, budget)
        self._drift = 0  # the error of the previous hunk's line number
        self._cursor = 0  # the line after the start of the last hunk, or after its last removal

    def place(self, hunk: Hunk) -> tuple[Hunk, int]:
        """Return the hunk, without any blank context at its edges that the file lacks, and its start."""
        starts = self._candidates(hunk) if hunk.old else self._insertion_points(hunk)
        if not starts and (bare := _without_blank_edges(hunk)).old:
            hunk, starts = bare, self._candidates(bare)
        if not starts:
            raise PatchError(not_found(hunk, self._lines))
        if len(starts) > 1:
            raise PatchError(ambiguous(starts))
        if hunk.header.start is not None:
            self._drift = starts[0] - hunk.header.start
        self._cursor = starts[0] + max((i for i, line in enumerate(hunk.old) if line.sign == "-"), default=0) + 1
        return hunk, starts[0]

    def _candidates(self, hunk: Hunk) -> list[int]:
        index = self._displayed if any("\ufffd" in line.text for line in hunk.old) else self._plain
        last = len(self._lines) - len(hunk.old)
        if (hunk.at_end or not all(line.ending for line in hunk.lines)) and index.fits(hunk, last):
            return [last]
        stated = hunk.header.start
        expected = [] if stated is None else sorted({stated, stated + self._drift})
        if starts := [start for start in expected if index.fits(hunk, start)]:
            return starts
        starts = self._under_anchors(hunk, index.search(hunk))
        if len(starts) > 1 and stated is None:
            starts = starts[bisect_left(starts, self._cursor) :] or starts
        if len(starts) > 1:
            texts = [line.text for line in hunk.old]
            starts = [start for start in starts if self._lines[start : start + len(texts)] == texts] or starts
        return starts

    def _insertion_points(self, hunk: Hunk) -> list[int]:
        """Return the possible positions of a hunk that has only added lines."""
        start, counts, _ = hunk.header
        if not self._lines or hunk.at_end:
            return [len(self._lines)]
        if start is not None and counts and not counts[0] and 0 <= start + self._drift <= len(self._lines):
            return [start + self._drift]
        if start is None and (anchors := self._anchor_lines(hunk)):
            return [line + 1 for line in anchors]
        raise PatchError(
            f"nothing says where in the file's {len(self._lines)} lines it goes. "
            "Put a few unchanged lines around the added ones, each starting with a space."
        )

    def _anchor_lines(self, hunk: Hunk) -> list[int]:
        """Return the lines that the last anchor may refer to. Each anchor is searched for below the previous one."""
        lines: list[int] = []
        for anchor in hunk.header.anchors:
            found = self._plain.lines_with(anchor)
            below = {i for line in lines for i in self._first_below(line, found, line + 1)}
            lines = sorted(below) or found or lines
        return lines

    def _under_anchors(self, hunk: Hunk, starts: list[int]) -> list[int]:
        numbered = hunk.header.start is not None
        if not starts or (numbered and len(starts) == 1) or not (anchors := self._anchor_lines(hunk)):
            return starts
        below = {i for line in anchors for i in self._first_below(line, starts, line + 1 - len(hunk.old))}
        if not below and not numbered:
            raise PatchError(
                f"it fits at line {starts[-1] + 1}, but its @@ line names line {anchors[0] + 1}, below. "
                "After @@, name a line above the change, or nothing."
            )
        return sorted(below) or starts

    def _first_below(self, anchor: int, starts: list[int], lowest: int) -> list[int]:
        """Return the first start at or after `lowest`, and the second if both are in the anchor's indented block."""
        first = bisect_left(starts, lowest)
        pair = starts[first : first + 2]
        if len(pair) < 2 or pair[0] <= anchor + 1:
            return pair[:1]
        depth = _depth(self._lines[anchor])
        for i in range(anchor + 1, pair[1] + 1):
            self._budget.spend(5)
            if self._lines[i].strip()[:1] not in ("", "{", ")") and _depth(self._lines[i]) <= depth:
                return pair[:1]
        return pair


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _without_blank_edges(hunk: Hunk) -> Hunk:
    non_blank = [i for i, line in enumerate(hunk.lines) if line.sign != " " or line.text.strip()] or [0]
    start = None if hunk.header.start is None else hunk.header.start + non_blank[0]
    return replace(hunk, header=hunk.header._replace(start=start), lines=hunk.lines[non_blank[0] : non_blank[-1] + 1])
