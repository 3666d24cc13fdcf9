"""Read the `*** Begin Patch` format."""

import re
from collections.abc import Iterator

from augments.core.errors import PatchError
from augments.patch.extent import is_name_pair, starts_file
from augments.patch.names import NO_FILE, unquote
from augments.patch.sections import Header, Hunk, Names, Section, read_header, read_lines, with_signs, without_gap

FILE_MARKER = re.compile(r"\*\*\* (Add|Delete|Update) File:(.*)", re.IGNORECASE)
_EDGE = re.compile(r"\*\*\* (Begin|End) Patch[\s*]*$", re.IGNORECASE)
_MOVE = re.compile(r"\*\*\* Move to:(.*)", re.IGNORECASE)
_END_OF_FILE = re.compile(r"\*\*\* End of File[\s*]*$", re.IGNORECASE)
_MARKERS = (
    "Begin each file with '*** Add File: path', '*** Delete File: path' or '*** Update File: path'; "
    "'*** Move to: path' may come right after the last."
)


def unindent_markers(lines: list[str]) -> list[str]:
    """Remove the spaces before markers, unless they may be context lines of a file that quotes a patch.

    So within an update, a marker counts only if it ends the patch, or the first file's marker is indented too.
    """
    bare = [line.lstrip(" \t") for line in lines]
    marks = [i for i, line in enumerate(bare) if any(m.match(line) for m in (FILE_MARKER, _EDGE, _MOVE, _END_OF_FILE))]
    first = next((i for i in marks if FILE_MARKER.match(bare[i])), None)
    if first is None or any(starts_file(lines, i) for i in range(first)):
        return lines
    result, in_update = list(lines), False
    for i in marks:
        is_certain = i == marks[-1] or (_MOVE.match(bare[i]) and FILE_MARKER.match(result[i - 1]))
        if is_certain or not in_update or lines[first] != bare[first]:
            result[i] = bare[i]
        if marker := FILE_MARKER.match(result[i]):
            in_update = marker[1].lower() == "update"
    return result


def read_envelope(lines: list[str]) -> Iterator[Section]:
    marks = [i for i, line in enumerate(lines) if FILE_MARKER.match(line) or _EDGE.match(line)]
    if not lines[marks[-1]].lower().startswith("*** end patch"):
        raise PatchError("the patch may be cut off: it must close with '*** End Patch' on a line of its own.")
    for start, end in zip(marks, [*marks[1:], len(lines)], strict=True):
        body = without_gap(lines[start + 1 : end])
        if marker := FILE_MARKER.match(lines[start]):
            yield _section(marker[1].lower(), unquote(marker[2].strip()), body, start + 2)
        elif "begin" in lines[start].lower():
            _refuse_orphans(body, start + 2)
        elif any(starts_file(body, i) or body[i].startswith("@@") for i in range(len(body))):
            raise PatchError(f"more changes follow '*** End Patch' on line {start + 1}. Move them inside it.")


def _refuse_orphans(body: list[str], first: int) -> None:
    for number, line in enumerate(body, first):
        if line.startswith(("@@", "+", "-", "***")):
            raise PatchError(f"line {number} of the patch, {line[:80]!r}, belongs to no file. {_MARKERS}")


def _refuse_other_files(body: list[str], first: int) -> None:
    for i, line in enumerate(body):
        where = f"line {first + i} of the patch, {line[:80]!r},"
        if line.startswith("*** ") and not _END_OF_FILE.match(line):
            raise PatchError(f"{where} is a misplaced or unknown marker. {_MARKERS}")
        if starts_file(body, i) and "".join(body[i + 2 : i + 3]).startswith("@@"):
            raise PatchError(f"{where} begins a unified diff. Use one format.")


def _section(action: str, path: str, body: list[str], first: int) -> Section:
    target, skip = path, 0
    top = next((i for i, line in enumerate(body) if line.strip()), 0)
    if action == "update" and body and (move := _MOVE.match(body[top])):
        target, skip = unquote(move[1].strip()), top + 1
    if is_name_pair(body, skip) and body[skip + 1].rstrip().endswith((target, NO_FILE)):
        skip += 2
    _refuse_other_files(body[skip:], first + skip)
    return Section((Names(path, target),), action, tuple(_hunks(body[skip:])))


def _hunks(body: list[str]) -> Iterator[Hunk]:
    header, anchors, pending = Header(), list[str](), list[str]()
    for line in [*body, "@@"]:
        at_end = bool(_END_OF_FILE.match(line))
        if not at_end and not line.startswith("@@"):
            pending.append(line)
            continue
        if pending := without_gap(pending):
            yield _hunk(header._replace(anchors=tuple(anchors)), pending, at_end)
            anchors, pending = [], []
        header = Header() if at_end else read_header(line)
        anchors += header.anchors


def _hunk(header: Header, body: list[str], at_end: bool) -> Hunk:
    lines = read_lines((line[0], line[1:]) for line in with_signs(body))
    # In this format, added lines with no context or anchor go to the end of the file.
    appends = header == Header() and all(line.sign == "+" for line in lines)
    return Hunk(header, lines, at_end or appends)
