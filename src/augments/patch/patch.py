"""A whole patch: detect its format, list the files that it names, and apply it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from augments.core.errors import PatchError
from augments.patch.envelope import FILE_MARKER, read_envelope, unindent_markers
from augments.patch.extent import starts_file
from augments.patch.sections import Hunk, Names, Section
from augments.patch.tree import FileState, Tree
from augments.patch.unified import read_unified

MAX_PATCH_CHARS = 4_000_000
MAX_PATCH_LINES = 200_000
MAX_PATH_CHARS = 4096


@dataclass(frozen=True)
class Patch:
    """Made by `parse_patch`. It can be applied any number of times."""

    _sections: tuple[Section, ...]

    @property
    def paths(self) -> tuple[str, ...]:
        """Every path whose state `apply` may need, as written: the caller confines them."""
        return tuple(dict.fromkeys(p for section in self._sections for names in section.readings for p in names))

    def touched(self, existing: Iterable[str]) -> tuple[str, ...]:
        """Return the `paths` that it reads or changes. `existing` decides if `a/` is a prefix or a folder."""
        there, found = set(existing), []
        removed: set[str] = set()
        for section in self._sections:
            names = next((names for names in section.readings if names.source in there), section.readings[0])
            # An earlier section can change which path a later one means. If in doubt, include every candidate.
            doubtful = names.source in removed or any(
                other.source in found for other in section.readings if other != names
            )
            found += [path for other in section.readings if other == names or doubtful for path in other]
            if section.action in ("delete", "rename"):
                removed.add(names.source)
        return tuple(dict.fromkeys(found))

    @property
    def origins(self) -> dict[str, str]:
        """For each path that a file is moved or copied to, where it comes from."""
        return {
            names.target: names.source for s in self._sections for names in s.readings if names.target != names.source
        }

    def apply(self, files: Mapping[str, FileState]) -> dict[str, FileState | None]:
        """Return the new state of each path that changes, None if it is deleted, or raise `PatchError`.

        `files` holds those of `paths` that exist.
        """
        with _printable_errors():
            return Tree(files).apply(self._sections)


def parse_patch(text: str) -> Patch:
    """Read a unified diff or an envelope. Bytes that are not UTF-8 are given as surrogate escapes."""
    sizes = ("characters", len(text), MAX_PATCH_CHARS), ("lines", text.count("\n"), MAX_PATCH_LINES)
    for unit, size, limit in sizes:
        if size > limit:
            raise PatchError(f"the patch has {size:,} {unit} and the limit is {limit:,}. Send it in parts.")
    if broken := re.search("[\ud800-\udc7f\udd00-\udfff]", text):
        number = text.count("\n", 0, broken.start()) + 1
        raise PatchError(f"line {number} of the patch holds {broken[0]!r}, half a character. Write it whole.")
    spellings: dict[PurePosixPath, str] = {}
    with _printable_errors():
        return Patch(tuple(_checked(section, spellings) for section in _read(_lines(text))))


def _lines(text: str) -> list[str]:
    """Remove formatting that affects the whole patch: a BOM, CRLF on every line, or a code block's indent."""
    text = text.removeprefix("\ufeff")
    if text.count("\n") == text.count("\r\n"):
        text = text.replace("\r\n", "\n")
    margins = re.findall(r"^( *)(?:diff --git |--- .*\n *\+\+\+ |\*\*\* (?:Add|Update|Delete) File:)", text, re.M)
    only_markers = re.search(r"^ +\*\*\* \w+ File:.*\n(?: *\*\*\* Move to:.*\n)?[-+@]", text, re.M)
    margin = "" if only_markers else min(margins, default="")
    return unindent_markers([line.removeprefix(margin) for line in text.removesuffix("\n").split("\n")])


def _read(lines: list[str]) -> Iterator[Section]:
    for i, line in enumerate(lines):
        if FILE_MARKER.match(line):
            return read_envelope(lines)
        if starts_file(lines, i):
            return read_unified(lines)
        if line.startswith("@@"):
            break
    raise PatchError(
        "the patch does not begin with a file's name. Put '--- a/path' and '+++ b/path' above each file's "
        "hunks, or put '*** Update File: path' there, between '*** Begin Patch' and '*** End Patch'."
    )


def _checked(section: Section, spellings: dict[PurePosixPath, str]) -> Section:
    readings = tuple(Names(*(_spelling(path, spellings) for path in names)) for names in section.readings)
    source, target = readings[0]
    if section.action == "add":
        return replace(section, readings=readings, hunks=tuple(_additions(target, h) for h in section.hunks))
    changes = any(line.sign != " " for hunk in section.hunks for line in hunk.lines)
    if not changes and section.action == "update" and source == target and section.executable is None:
        raise PatchError(f"{source}: the patch changes nothing. Start removed lines with '-', added ones with '+'.")
    return replace(section, readings=readings)


def _spelling(path: str, spellings: dict[PurePosixPath, str]) -> str:
    """Use one spelling for `x` and `./x`. Otherwise an edit to one would hide an edit to the other."""
    if len(path) > MAX_PATH_CHARS or "\0" in path or path.rpartition("/")[2] in ("", ".", ".."):
        raise PatchError(f"{path[:200]!r} cannot be the path of a file. Name the file itself.")
    return spellings.setdefault(PurePosixPath(path), path)


def _additions(path: str, hunk: Hunk) -> Hunk:
    for line in hunk.old:
        if line.sign == "-" or line.text.strip():
            raise PatchError(f"{path}: every line of a new file must start with '+', unlike {line.text[:80]!r}.")
    return replace(hunk, lines=tuple(line._replace(sign="+") for line in hunk.lines))


@contextmanager
def _printable_errors() -> Iterator[None]:
    """A message goes to a model as UTF-8, so it cannot hold the raw bytes of a name."""
    try:
        yield
    except PatchError as error:
        raise PatchError(str(error).encode(errors="backslashreplace").decode()) from None
