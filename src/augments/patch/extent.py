"""Find where a hunk of a unified diff ends, when its counts may be wrong and prose may follow it."""

import re

from augments.core.errors import PatchError
from augments.patch.sections import SIGNS, Header, is_empty, without_gap

_FENCES = ("```", "~~~")
_CHANGE = re.compile(r"[-+]")
_CHANGE_AMONG_PROSE = re.compile(r"\+|-(?!-+\s*$| \S)")  # not a Markdown rule or bullet


def starts_file(lines: list[str], i: int) -> bool:
    return lines[i].startswith(("diff --git ", "diff --cc ")) or is_name_pair(lines, i)


def is_name_pair(lines: list[str], i: int) -> bool:
    return i + 1 < len(lines) and lines[i].startswith("--- ") and lines[i + 1].startswith("+++ ")


def take_body(lines: list[str], start: int, header: Header, from_git: bool) -> tuple[list[str], int]:
    """Return the lines of the hunk that begins at `start`, and where the next hunk or file begins."""
    counted = _counted(lines, start, header)
    if counted and _includes_next_header(lines[start : start + counted + 1], from_git):
        counted = None
    end = start + (counted or 0)
    while end < len(lines) and not lines[end].startswith("@@") and not starts_file(lines, end):
        end += 1
    chunk = lines[start:end]
    if counted is None or not _is_prose(chunk[counted:]):
        if chunk and chunk[-1].startswith("+++ ") and end < len(lines) and lines[end].startswith("@@"):
            raise PatchError(f"line {end} of the patch is half a header. Write both '--- ' and '+++ ' lines.")
        return without_gap(chunk[: _uncounted(chunk, header)]), end
    body = chunk[:counted]
    # Keep trailing empty lines if they are the hunk's only context.
    return body if _only_adds(body) else without_gap(body), end


def _counted(lines: list[str], start: int, header: Header) -> int | None:
    """Return the length of the body according to the header's counts, or None if the lines do not fit them."""
    old, new = header.counts or (-1, -1)
    end = start
    while (old > 0 or new > 0) and end < len(lines) and _is_signed(lines[end]):
        old -= not lines[end].startswith(("+", "\\"))
        new -= not lines[end].startswith(("-", "\\"))
        end += 1
    return None if old or new else end - start + (end < len(lines) and lines[end].startswith("\\ "))


def _includes_next_header(span: list[str], from_git: bool) -> bool:
    """Whether the counts are too high, so that they include the next file's `---` and `+++` lines.

    A real hunk ends with such lines, directly above another `@@`, only if git printed it without context.
    """
    if len(span) < 3 or not span[-1].startswith("@@") or not is_name_pair(span, len(span) - 3):
        return False
    return not from_git or any(line.startswith(" ") for line in span)


def _is_prose(rest: list[str]) -> bool:
    """Whether what follows the counted lines is surely no part of the hunk."""
    first = next((line for line in rest if not is_empty(line)), None)
    if first is None or first.startswith(_FENCES):
        return True
    signature = rest[0] == "-- " and len(rest) > 1 and rest[1][:1].isdigit()  # of git format-patch
    set_off = is_empty(rest[0]) or not _is_signed(rest[0])
    return signature or (set_off and not any(map(_CHANGE_AMONG_PROSE.match, rest)))


def _uncounted(chunk: list[str], header: Header) -> int:
    """Guess the length of the body from its content. Include any later change, so that none is silently lost."""
    end = _next_unsigned(chunk, 0)
    if end == len(chunk):
        return end
    closed = chunk[end].startswith((*_FENCES, "*** End"))
    set_off = closed or (end > 0 and is_empty(chunk[end - 1]))
    if not closed and _only_adds(chunk[:end]) and (header.counts[1] > end if header.counts else not set_off):
        return len(chunk)  # more likely lines that lack their "+" than prose
    change = _CHANGE_AMONG_PROSE if set_off else _CHANGE
    later = (i for i in range(end, len(chunk)) if change.match(chunk[i]))
    return _next_unsigned(chunk, max(later, default=end))


def _only_adds(body: list[str]) -> bool:
    return all(line[:1] in ("", "+") for line in body)


def _next_unsigned(chunk: list[str], start: int) -> int:
    return next((i for i in range(start, len(chunk)) if not _is_signed(chunk[i])), len(chunk))


def _is_signed(line: str) -> bool:
    return line.startswith(SIGNS) or is_empty(line)
