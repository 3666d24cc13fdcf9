"""The parsed form of both patch formats: one section for each file, made of hunks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_NUMBERS = re.compile(r"@@+ *-(\d{1,15})(?:,(\d{0,15}))?(?: +\+\d{1,15}(?:,(\d{0,15}))?)? *(?:@@+|$)")
SIGNS = (" ", "+", "-", "\\ ")


class Line(NamedTuple):
    sign: str
    text: str
    ending: str  # empty where the patch says "No newline at end of file"


class Header(NamedTuple):
    """What an `@@` line claims. Any of it may be wrong."""

    start: int | None = None  # counted from 0
    counts: tuple[int, int] | None = None
    anchors: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hunk:
    header: Header
    lines: tuple[Line, ...]
    at_end: bool = False

    @cached_property
    def old(self) -> list[Line]:
        return [line for line in self.lines if line.sign != "+"]

    @cached_property
    def new(self) -> list[Line]:
        return [line for line in self.lines if line.sign != "-"]


class Names(NamedTuple):
    """A file's path before and after. They are equal unless it is moved or copied."""

    source: str
    target: str


@dataclass(frozen=True)
class Section:
    readings: tuple[Names, ...]  # the likeliest first
    action: str  # add, delete, update, copy, or rename (git's; two files may swap names)
    hunks: tuple[Hunk, ...] = ()
    executable: bool | None = None
    blobs: tuple[str, str] | None = None  # git's abbreviated ids of the content before and after


def read_header(line: str) -> Header:
    numbers = _NUMBERS.match(line.rstrip())
    anchor = line[numbers.end() :].strip() if numbers else line.lstrip("@").strip().removesuffix("@@").strip()
    anchors = (anchor,) if anchor.strip(". ") else ()
    if not numbers:
        return Header(anchors=anchors)
    old, new = int(numbers[2] or 1), int(numbers[3] or 1)
    # An empty range is numbered by the line before it.
    return Header(max(int(numbers[1]) - bool(old), 0), (old, new), anchors)


def read_lines(signed: Iterable[tuple[str, str]]) -> tuple[Line, ...]:
    """Turn pairs of a sign and a text without its LF into lines."""
    lines: list[Line] = []
    for sign, text in signed:
        if sign != "\\":
            lines.append(Line(sign, text[:-1], "\r\n") if text.endswith("\r") else Line(sign, text, "\n"))
        elif lines:
            last = lines.pop()
            lines.append(Line(last.sign, last.text + last.ending[:-1], ""))
    return tuple(lines)


def with_signs(body: list[str]) -> list[str]:
    """Read a line without a sign as context. That is safe, since context has to match the file."""
    return [line if line.startswith(SIGNS) else " " + line for line in body]


def is_empty(line: str) -> bool:
    return line in ("", "\r")


def without_gap(body: list[str]) -> list[str]:
    """Drop the empty lines that separate a hunk from whatever follows it."""
    end = len(body)
    while end and is_empty(body[end - 1]):
        end -= 1
    return body[:end]
