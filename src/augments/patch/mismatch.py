"""Explain to the model why a hunk matches nowhere or in several places, and show the file's actual lines."""

import re
from collections import Counter, defaultdict

from augments.patch.document import comparable
from augments.patch.sections import Hunk

_WIDTH = 200


def ambiguous(starts: list[int]) -> str:
    places = [f"line {start + 1}" for start in starts[:8]] + [f"{len(starts) - 8} more"] * (len(starts) > 8)
    return (
        f"it fits at {', '.join(places[:-1])} and {places[-1]}. "
        "Add unchanged lines around the change until only one place fits."
    )


def not_found(hunk: Hunk, lines: list[str]) -> str:
    if not lines:
        return "it expects lines, but the file is empty. Send only added lines."
    advice = (
        "Its new lines are already there, so it may have been applied before."
        if _is_applied(hunk, [comparable(line) for line in lines])
        else "Copy unchanged and removed lines exactly from the file, and send the patch again."
    )
    nearest = nearest_lines([line.text for line in hunk.old], lines, hunk.header.start or 0)
    return f"it does not match the file. {nearest}\n{advice}"


def nearest_lines(wanted: list[str], lines: list[str], stated: int = 0) -> str:
    """Describe the first difference at the closest match, and show the file's lines around it."""
    old, real = [comparable(line) for line in wanted], [comparable(line) for line in lines]
    start = _nearest(old, real, stated)
    at = next((i for i, text in enumerate(old, start) if real[i : i + 1] != [text]), start)
    shown = (
        f"{i + 1:>6}|{real[i][:_WIDTH]}" for i in range(max(min(at, len(real) - 1) - 4, 0), min(at + 7, len(real)))
    )
    return "\n".join([_difference(old[at - start], real, at), "The nearest lines are:", *shown])


def _difference(wanted: str, real: list[str], at: int) -> str:
    if at >= len(real):
        return f"The file ends at line {len(real)}, where the patch goes on with {wanted[:_WIDTH]!r}."
    found = real[at]
    column = next((i for i, (a, b) in enumerate(zip(wanted, found, strict=False)) if a != b), None)
    skip = max((min(len(wanted), len(found)) if column is None else column) - _WIDTH // 2, 0)
    said = f"Line {at + 1} is {found[skip:][:_WIDTH]!r}, but the patch has {wanted[skip:][:_WIDTH]!r}."
    if wanted == found:
        return f"Near line {at + 1}, it differs only in whitespace at the end of a line."
    if wanted.split() != found.split():
        return said
    if ("\t" in found) != ("\t" in wanted):
        file, patch = ("tabs", "spaces") if "\t" in found else ("spaces", "tabs")
        return f"{said} The file uses {file} where the patch uses {patch}."
    return f"{said} They differ only in whitespace (in a hunk, the first column is for ' ', '-' or '+')."


def _nearest(old: list[str], real: list[str], stated: int) -> int:
    """Return the start that matches most of the hunk's lines, or else the one with the most words in common."""
    positions = defaultdict(list)
    for i, text in enumerate(real):
        positions["".join(text.split())].append(i)
    votes: Counter[int] = Counter()
    for offset, text in enumerate(old[:200]):
        if text:
            votes.update(i - offset for i in positions["".join(text.split())][:2000] if i >= offset)
    if not votes:
        offset, text = max(enumerate(old), key=lambda pair: len(pair[1]))
        words = set(re.findall(r"\w+", text))
        for i, line in enumerate(real):
            votes[max(i - offset, 0)] += len(words.intersection(re.findall(r"\w+", line)))
    return max(votes, key=lambda start: (votes[start], -abs(start - stated)))


def _is_applied(hunk: Hunk, real: list[str]) -> bool:
    new = "\n".join(comparable(line.text) for line in hunk.new)
    adds = any(line.sign == "+" and line.text.strip() for line in hunk.lines)
    return adds and f"\n{new}\n" in "\n".join(["", *real, ""])
