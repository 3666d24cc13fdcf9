"""Read unified diffs: cut the text into files, repair each, and hand it to unidiff."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from unidiff.patch import PatchedFile, PatchSet

from augments.core.errors import PatchError
from augments.patch.extent import is_name_pair, starts_file, take_body
from augments.patch.names import NO_FILE, git_names, marked_name, readings, unquote
from augments.patch.sections import Header, Hunk, Names, Section, read_header, read_lines, with_signs

_FIELD = re.compile(
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)|(?:dis)?similarity|index) (.*)"
)
_BLOBS = re.compile(r"([0-9a-f]{4,64})\.\.([0-9a-f]{4,64})")
_BINARY = re.compile(r"GIT binary patch\s*$|Binary files .* differ\s*$")


@dataclass
class _Draft:
    """One file's part of the text."""

    line: int
    git_line: str = ""
    git: Names | None = None
    marked: Names | None = None
    fields: dict[str, str] = field(default_factory=dict)
    bodies: list[tuple[Header, list[str]]] = field(default_factory=list)


def read_unified(lines: list[str]) -> Iterator[Section]:
    _refuse_other_formats(lines)
    i = next(i for i in range(len(lines)) if starts_file(lines, i))
    while i < len(lines):
        draft = _Draft(i + 1)
        i = _take_hunks(draft, lines, _take_head(draft, lines, i))
        yield _section(draft)


def _refuse_other_formats(lines: list[str]) -> None:
    head = ""
    for i, line in enumerate(lines):
        head = line[:200] if line.startswith("diff ") else head
        if _BINARY.match(line):
            raise PatchError(
                f"{head if line.startswith('GIT') else line[:200]}: binary patches are not supported. "
                "Leave this file out, and write it with a command."
            )
        if line.startswith("diff --cc "):
            raise PatchError(f"{head}: a combined diff of a merge cannot be applied. Diff against one parent.")
        if line.startswith(("*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:")):
            raise PatchError(f"line {i + 1} of the patch, {line[:80]!r}, is not unified diff. Use one format.")


def _take_head(draft: _Draft, lines: list[str], i: int) -> int:
    if lines[i].startswith("diff --git "):
        draft.git_line = lines[i].removeprefix("diff --git ").removesuffix("\r")
        draft.git = git_names(draft.git_line)
        i += 1
    while i < len(lines) and (found := _FIELD.match(lines[i])):
        draft.fields[found[1]] = found[2].removesuffix("\r")
        i += 1
    below = next((j for j in range(i, len(lines)) if lines[j].strip()), i)
    if is_name_pair(lines, below):
        marked = Names(marked_name(lines[below][4:]), marked_name(lines[below + 1][4:]))
        if not _is_another_file(draft, marked):
            draft.marked, i = marked, below + 2
    return i


def _is_another_file(draft: _Draft, marked: Names) -> bool:
    """A rename, a change of mode or an empty file needs no hunks, so the names below may not be its own."""
    if not draft.git or not draft.fields.keys() - {"index"}:
        return False
    return {name.rpartition("/")[2] for name in marked}.isdisjoint(n.rpartition("/")[2] for n in draft.git)


def _take_hunks(draft: _Draft, lines: list[str], i: int) -> int:
    anchors: list[str] = []
    while i < len(lines) and not starts_file(lines, i):
        if lines[i].startswith("@@"):
            header, i = read_header(lines[i]), i + 1
        else:  # directly after the names, this is a hunk with no @@ line; elsewhere it is probably prose
            header = Header(counts=None if draft.marked and lines[i] else (0, 0))
        anchors += header.anchors
        body, i = take_body(lines, i, header, from_git="index" in draft.fields)
        if body:
            draft.bodies.append((header._replace(anchors=tuple(anchors)), with_signs(body)))
            anchors = []
    return i


def _repaired(draft: _Draft) -> Iterator[str]:
    """The draft with corrected line counts. Its names are left out, as unidiff misreads some that git prints."""
    yield "diff --git a/file b/file\n"
    for key, value in draft.fields.items():
        if key.endswith("mode") or key == "index":
            yield f"{key} {value.strip()}\n"
    for _, body in draft.bodies:
        old, new = (sum(line[0] in signs for line in body) for signs in (" -", " +"))
        yield f"@@ -1,{old} +1,{new} @@\n"
        signed = max((i for i, line in enumerate(body) if line[0] != "\\"), default=-1)
        yield from (line + "\n" for line in body[: signed + 1])
        if signed + 1 < len(body):
            yield "\\ No newline at end of file\n"


def _section(draft: _Draft) -> Section:
    (file,) = PatchSet(_repaired(draft))
    action, names = _action_and_names(draft, file)
    hunks = tuple(
        Hunk(header, read_lines((line.line_type, line.value[:-1]) for line in hunk))
        for (header, _), hunk in zip(draft.bodies, file, strict=True)
    )
    blobs = _BLOBS.match(draft.fields.get("index", ""))
    executable = _executable(draft, file, names[0].target)
    return Section(names, action, hunks, executable, (blobs[1], blobs[2]) if blobs else None)


def _action_and_names(draft: _Draft, file: PatchedFile) -> tuple[str, tuple[Names, ...]]:
    for action in ("rename", "copy"):
        source, target = draft.fields.get(f"{action} from"), draft.fields.get(f"{action} to")
        if source and target:
            return action, (Names(_field_name(source, draft), _field_name(target, draft)),)
    names = draft.marked or draft.git
    if not names or names == (NO_FILE, NO_FILE):
        raise PatchError(f"line {draft.line} of the patch names no file. Write '--- a/path' and '+++ b/path'.")
    if NO_FILE in (names.source, file.source_file):
        return "add", readings(names, draft.git)[:1]
    return "delete" if NO_FILE in (names.target, file.target_file) else "update", readings(names, draft.git)


def _field_name(text: str, draft: _Draft) -> str:
    """Trailing spaces are part of a name only if the `diff --git` line has them too."""
    return unquote(text if f"{text} " in f"{draft.git_line} " else text.strip())


def _executable(draft: _Draft, file: PatchedFile, path: str) -> bool | None:
    """The new mode, if the patch sets one. unidiff ignores a mode that is not a number."""
    written = (value.strip() for key, value in draft.fields.items() if key.endswith("mode"))
    for mode in (file.source_mode, file.target_mode, *written):
        if mode and not re.fullmatch("(100|0)?[0-7]{3}", mode):
            kind = {"120000": "a symlink", "160000": "a submodule"}.get(mode, "neither 100644 nor 100755")
            raise PatchError(f"{path}: mode {mode[:10]} is {kind}. A patch cannot change that; use a command.")
    if not file.target_mode or file.target_mode == file.source_mode:
        return None
    return bool(int(file.target_mode, 8) & 0o100)
