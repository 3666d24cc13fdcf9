"""Patterns over resources such as `workspace:file:src/main.py`.

`*` matches within one part of a path, and `**` across parts. A `*` that is all of a pattern, or all that follows
its last colon, matches everything there. A resource that ends in `**` stands for all that is under a folder.
"""

import posixpath
import re

_ANY = "**"
_FOLDERS = "**/"


def _tokens(pattern: str) -> list[str]:
    whole = re.sub(r"(^|:)\*\Z", r"\1**", pattern)
    return re.findall(r"(?s)(?<![^:/])\*\*/|\*\*|.", whole)


def matches(pattern: str, resource: str) -> bool:
    """Track all possible positions in the pattern at once, so that no pattern can cause backtracking."""
    kind, found, path = resource.partition(":file:")
    resource = kind + found + (path and posixpath.normpath(path))
    tokens = _tokens(pattern)
    if found and posixpath.normpath(path).split("/")[0] in ("..", ""):  # outside, which only a catch-all covers
        return tokens[-1:] == [_ANY] and f"{kind}{found}".startswith("".join(tokens[:-1]))
    states = _closure(tokens, {0})
    inside: set[int] = set()
    for letter in re.findall(r"(?s)\*\*\Z|.", resource):
        waiting = {at for at in states if at < len(tokens)}
        inside = {at for at in inside | waiting if tokens[at] == _FOLDERS}
        after = {at + 1 for at in waiting if tokens[at] == letter != _ANY} | {at + 1 for at in inside if letter == "/"}
        after |= {at for at in waiting if tokens[at] == _ANY or (tokens[at] == "*" and letter not in ("/", _ANY))}
        states = _closure(tokens, after)
    return len(tokens) in states


def _closure(tokens: list[str], states: set[int]) -> set[int]:
    for at in sorted(states):
        while at < len(tokens) and tokens[at] in ("*", _ANY, _FOLDERS):
            states.add(at := at + 1)
    return states


def contains(outer: str, inner: str) -> bool:
    """Whether everything that `inner` matches is certain to match `outer`."""
    tokens = _tokens(outer)
    if "*" not in inner:
        return matches(outer, inner)
    stem = "".join(tokens[:-1])
    return outer == inner or (
        tokens[-1:] == [_ANY] and "*" not in stem and inner.startswith(stem) and ".." not in inner
    )


def intersection(asked: tuple[str, ...], held: tuple[str, ...]) -> tuple[list[str], bool]:
    """Return patterns that cover the intersection of both lists, and whether they cover exactly that."""
    found, exact = [], True
    for pattern in asked:
        if any(contains(outer, pattern) for outer in held):
            found.append(pattern)
        elif "*" in pattern:
            inner = [other for other in held if contains(pattern, other)]
            overlaps = any("*" in other and other not in inner for other in held)
            found += [pattern] if overlaps else inner
            exact &= not overlaps
    return list(dict.fromkeys(found)), exact
