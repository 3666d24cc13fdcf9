"""Apply a patch's sections to a set of files, in order, without changing the originals."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from augments.core.errors import PatchError
from augments.patch.document import Document, read_document
from augments.patch.placing import Budget
from augments.patch.sections import Names, Section
from augments.patch.splicing import edit, is_blob, replay


@dataclass(frozen=True)
class FileState:
    content: bytes
    executable: bool = False


class Tree:
    def __init__(self, files: Mapping[str, FileState]) -> None:
        self._before = files
        self._changes: dict[str, FileState | None] = {}
        self._deleted: dict[str, FileState] = {}
        self._budget = Budget()
        # git lists renames as if they were simultaneous, so one may target a path that a later one frees.
        self._leaving: Counter[str] = Counter()
        self._displaced: dict[str, FileState] = {}

    def apply(self, sections: Sequence[Section]) -> dict[str, FileState | None]:
        self._leaving.update(section.readings[0].source for section in sections if section.action == "rename")
        for section in sections:
            names = next((names for names in section.readings if self._get(names.source)), section.readings[0])
            try:
                self._apply_section(section, names)
            except PatchError as error:
                raise PatchError(f"{names.source}: {error}") from None
        _refuse_nesting(path for path, state in {**self._before, **self._changes}.items() if state)
        return {path: state for path, state in self._changes.items() if state != self._before.get(path)}

    def _get(self, path: str) -> FileState | None:
        return self._changes[path] if path in self._changes else self._before.get(path)

    def _apply_section(self, section: Section, names: Names) -> None:
        source, target = names
        # diff -N marks a new file only by a hunk that adds to nothing.
        from_nothing = [(hunk.header.start, hunk.old) for hunk in section.hunks] == [(0, [])]
        if section.action == "add" or (from_nothing and source == target and not self._get(source)):
            self._create(target, self._added(section, target))
        elif section.action == "delete":
            self._delete(section, source)
        elif section.action == "copy":
            # git's hunks are against the source as it was, whatever else the patch does to it.
            self._create(target, self._updated(section, source, self._before.get(source) or self._require(source)))
        else:
            self._update(section, source, target)

    def _update(self, section: Section, source: str, target: str) -> None:
        state = None
        if section.action == "rename":
            self._leaving[source] -= 1
            state = self._displaced.pop(source, None)
        if not state:
            state, self._changes[source] = self._require(source), None
        self._create(target, self._updated(section, source, state))

    def _require(self, path: str) -> FileState:
        if state := self._get(path):
            return state
        if path in self._changes:
            raise PatchError("an earlier section of the patch deletes or moves this file. Use its new name.")
        raise PatchError("no such file. Check the path; to create a file, use '--- /dev/null' or '*** Add File:'.")

    def _create(self, path: str, state: FileState) -> None:
        if occupant := self._get(path):
            if not self._leaving[path] or path in self._changes:
                raise PatchError(f"{path} already exists. Update it, delete it first, or choose another path.")
            self._displaced[path] = occupant
        self._changes[path] = state

    def _delete(self, section: Section, path: str) -> None:
        state = self._require(path)
        if not self._removes_all(section, state.content):
            raise PatchError("the file has lines that the patch does not remove. To delete it, list them all or none.")
        self._deleted[path], self._changes[path] = state, None

    def _removes_all(self, section: Section, content: bytes) -> bool:
        if section.blobs and is_blob(content, section.blobs[0]):
            return True
        if section.hunks:
            return not "".join(self._edit(section, content).lines).strip()
        return not (section.blobs and is_blob(b"", section.blobs[0]))

    def _added(self, section: Section, path: str) -> FileState:
        """A file that is deleted and added again is overwritten: it keeps its encoding, endings and mode."""
        old = self._deleted.pop(path, FileState(b""))
        try:
            blank = replace(read_document(old.content), lines=[], endings=[], final_newline=True)
        except PatchError:
            blank = Document()
        return _with_mode(section, edit(blank, section.hunks, self._budget).encode(), old)

    def _updated(self, section: Section, path: str, state: FileState) -> FileState:
        if not section.hunks:
            return _with_mode(section, state.content, state)
        if state is not self._before.get(path) or section.action == "copy":  # a further pass over the file
            self._budget.spend(len(state.content) // 10 + 10 * state.content.count(b"\n"))
        content = replay(section, state.content)
        if content is None:
            content = self._edit(section, state.content).encode()
        return _with_mode(section, content, state)

    def _edit(self, section: Section, content: bytes) -> Document:
        cr_is_text = any("\r" in line.text for hunk in section.hunks for line in hunk.old)
        return edit(read_document(content, cr_is_text), section.hunks, self._budget)


def _refuse_nesting(paths: Iterable[str]) -> None:
    for outer, inner in pairwise(sorted(paths, key=lambda path: path + "/")):
        if inner.startswith(outer + "/"):
            raise PatchError(f"{outer} would be both a file and the folder of {inner}. Rename one of them.")


def _with_mode(section: Section, content: bytes, old: FileState) -> FileState:
    return FileState(content, old.executable if section.executable is None else section.executable)
