"""Write changes in the format of `git diff --binary`."""

import base64
import os
import zlib
from collections.abc import Iterable, Iterator

from augments.core.git import blob_id
from augments.sandbox.workspace.lines import CONTEXT, MAX_MERGE, Edit, edits, hunks, split
from augments.sandbox.workspace.store import Node, Store


def texts(store: Store, *nodes: Node | None) -> list[bytes] | None:
    """Return their contents, empty for a missing node. Return None if any is binary or too large to diff."""
    if any(node and node.size > MAX_MERGE for node in nodes):
        return None
    contents = [store.read(node) if node else b"" for node in nodes]
    return None if any(b"\0" in content for content in contents) else contents


def line_counts(before: Node | None, after: Node | None, store: Store) -> tuple[int, int] | None:
    """How many lines are added, and how many removed. None for a binary file."""
    if (both := texts(store, before, after)) is None:
        return None
    found = list(edits(split(both[0]), split(both[1])))
    return sum(len(edit.lines) for edit in found), sum(edit.end - edit.start for edit in found)


def patch(files: Iterable[tuple[str, Node | None, Node | None]], for_reading: bool) -> str:
    store = Store()
    pieces = (
        piece for path, old, new in files if old or new for piece in file_diff(path, old, new, store, for_reading)
    )
    return b"".join(pieces).decode(errors="surrogateescape")


def file_diff(path: str, before: Node | None, after: Node | None, store: Store, for_reading: bool) -> Iterator[bytes]:
    """The patch is always UTF-8, so lines in another encoding go in as binary, unless it is `for_reading`."""
    if before and after and before.kind != after.kind:
        yield from file_diff(path, before, None, store, for_reading)
        before = None
    yield f"diff --git {_quoted('a/' + path)} {_quoted('b/' + path)}\n{_modes(before, after)}".encode()
    if before and after and before.content == after.content:
        return
    names = [_quoted(f"{side}/{path}") if node else "/dev/null" for side, node in (("a", before), ("b", after))]
    if both := texts(store, before, after):
        body = b"".join(_hunks(split(both[0]), split(both[1])))
        if for_reading or _is_utf8(body):
            tabs = ["\t" if " " in name else "" for name in names]
            yield f"--- {names[0]}{tabs[0]}\n+++ {names[1]}{tabs[1]}\n".encode() + body if body else b""
            return
    if for_reading:
        yield f"Binary files {names[0]} and {names[1]} differ\n".encode()
    else:
        old, new = (store.read(node) if node else b"" for node in (before, after))
        yield f"index {_blob_id(before, old)}..{_blob_id(after, new)}\nGIT binary patch\n".encode()
        yield from _literal(new)


def git_mode(node: Node) -> str:
    return "120000" if node.kind == "link" else "100755" if node.mode & 0o100 else "100644"


def differ(one: Node | None, other: Node | None) -> bool:
    """True if git would see a change."""
    if not (one and other):
        return one != other
    return (one.kind, one.content, git_mode(one)) != (other.kind, other.content, git_mode(other))


def _modes(before: Node | None, after: Node | None) -> str:
    if before and after:
        old, new = git_mode(before), git_mode(after)
        return "" if old == new else f"old mode {old}\nnew mode {new}\n"
    return "".join(
        f"{word} file mode {git_mode(node)}\n" for word, node in (("deleted", before), ("new", after)) if node
    )


def _quoted(name: str) -> str:
    if name.isprintable() and '"' not in name and "\\" not in name and not name.endswith(" "):
        return name
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(name)) + '"'


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    shift = 0
    for group in hunks(old, new):
        yield from hunk_lines(old, group, shift)
        shift += _growth(group)


def _growth(group: list[Edit]) -> int:
    return sum(len(edit.lines) - (edit.end - edit.start) for edit in group)


def hunk_lines(old: list[bytes], group: list[Edit], shift: int = 0) -> Iterator[bytes]:
    """`shift` is how many lines the hunks before it have added."""
    start, end = max(group[0].start - CONTEXT, 0), min(group[-1].end + CONTEXT, len(old))
    yield f"@@ -{_range(start, end - start)} +{_range(start + shift, end - start + _growth(group))} @@\n".encode()
    for edit in group:
        yield from _marked(b" ", old[start : edit.start])
        yield from _marked(b"-", old[edit.start : edit.end])
        yield from _marked(b"+", edit.lines)
        start = edit.end
    yield from _marked(b" ", old[start:end])


def _range(start: int, count: int) -> str:
    return f"{start + 1}" if count == 1 else f"{start + 1 if count else start},{count}"


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _blob_id(node: Node | None, data: bytes) -> str:
    return blob_id(data) if node else "0" * 40


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for start in range(0, len(packed), 52):
        piece = packed[start : start + 52]
        length = len(piece) + (ord("A") - 1 if len(piece) <= 26 else ord("a") - 27)
        yield bytes([length]) + base64.b85encode(piece, pad=True) + b"\n"
    yield b"\n"
