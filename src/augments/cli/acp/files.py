"""Show workspace files to an editor: map them to host paths, and format their diffs."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from acp import schema
from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from augments.cli.acp.content import CallContent, prose, verbatim
from augments.core.errors import AugmentsError
from augments.core.text import counted, encodable
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.changes import Change
from augments.sandbox.workspace.diff import git_mode, texts
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.manifest import LocalDir, LocalFile, Manifest, Mount
from augments.sandbox.workspace.paths import join, within
from augments.sandbox.workspace.store import Store

MAX_DIFFS = 100
MAX_DIFF_BYTES = 1024 * 1024
_FILE = "workspace:file:"


class PathMap:
    """Maps between workspace paths and host paths. `folder` is the session's `cwd`, as the editor gave it."""

    def __init__(self, manifest: Manifest, folder: Path) -> None:
        self.folder, self.workdir = folder, manifest.workdir
        local = {name: e for name, e in manifest.entries.items() if isinstance(e, LocalDir | LocalFile | Mount)}
        self._origins = {name: str(entry.path) for name, entry in local.items()} | {".": str(folder)}
        self._hidden = Patterns(manifest.hidden), Patterns(pattern.lower() for pattern in manifest.hidden)

    def on_host(self, path: str) -> str:
        return encodable(os.path.normpath(os.path.join(*Destination(self._origins).home(path) or ())))

    def in_workspace(self, host_path: str) -> str | None:
        return next(self._names(host_path), None)

    def is_hidden(self, host_path: str) -> bool:
        """True if `hide` matches the path or its link target. Outside the workspace, the absolute path is matched."""
        names = [*self._names(host_path)] or [os.path.normpath(host_path).lstrip("/")]
        names += [*self._names(real := os.path.realpath(host_path))] or [real.lstrip("/")]
        exact, lower = self._hidden
        return any(exact.match(name) or lower.match(name.lower()) for name in names if name not in ("", "."))

    def _names(self, host_path: str) -> Iterator[str]:
        folder, name = os.path.split(path := os.path.normpath(host_path))
        for spelled in (path, os.path.join(os.path.realpath(folder), name)):
            for entry, origin in self._origins.items():
                for top in (os.path.normpath(origin), os.path.realpath(origin)):
                    if inner := within(spelled, top):
                        yield join(entry, inner)


def declared_files(resources: Sequence[str]) -> list[str]:
    """The workspace paths that a call declares."""
    paths = (resource.removeprefix(_FILE) for resource in resources if resource.startswith(_FILE))
    return [path for path in paths if path != "." and not path.startswith(".session/")]


@dataclass(frozen=True)
class FileViews:
    path_map: PathMap
    mask: Callable[[str], str]

    def locations(self, paths: Sequence[str]) -> list[schema.ToolCallLocation]:
        return [schema.ToolCallLocation(path=self.path_map.on_host(path)) for path in paths[:MAX_DIFFS]]

    def diffs(self, changes: Sequence[Change]) -> list[CallContent]:
        shown = [content for change in changes[:MAX_DIFFS] for content in self._diff(change)]
        if rest := len(changes[MAX_DIFFS:]):
            shown.append(prose(f"{counted(rest, 'more file')} changed. See one with /diff PATH."))
        return shown

    def _diff(self, change: Change) -> Iterator[CallContent]:
        """The protocol's diff has only an old and a new text, so links, modes and deletions are described in words."""
        old, new, path = change.before, change.after, self.path_map.on_host(change.path)
        if new and new.kind == "link":
            yield prose(self.mask(f"{path} is now a link to {new.content}"))
            return
        if new is None:
            yield prose(f"{path} is deleted")
        elif git_mode(new) != (git_mode(old) if old else "100644"):
            yield prose(f"{path} now has the mode {git_mode(new)[-3:]}")
        if old and new and old.content == new.content:
            return
        try:
            is_small = all(node.size <= MAX_DIFF_BYTES for node in (old, new) if node)
            both = texts(Store(), old, new) if is_small else None
        except (AugmentsError, OSError) as error:
            yield prose(f"{path} is {change.kind}, and cannot be read: {error}")
            return
        if both:
            before, after = (self.mask(data.decode(errors="replace")) for data in both)
            yield schema.FileEditToolCallContent(path=path, old_text=before if old else None, new_text=after)
        elif new:
            yield prose(f"{path} is {change.kind}, and is {'binary' if is_small else 'too large to show'}")

    def preview(self, diff: str, resources: Sequence[str]) -> list[CallContent]:
        """Convert a call's preview to one diff for each hunk. If that is not possible, show it as text."""
        declared, shown = declared_files(resources), list[CallContent]()
        try:
            files = PatchSet(diff + "\n")
        except UnidiffParseError:
            return [verbatim(diff, "diff")]
        for file in files:
            named = posixpath.normpath(posixpath.join(self.path_map.workdir, file.target_file))
            path = declared[0] if len(files) == len(resources) == len(declared) == 1 else named
            if path not in declared:
                return [verbatim(diff, "diff")]
            for hunk in file:
                old, new = ("".join(line.value for line in side) for side in (hunk.source_lines(), hunk.target_lines()))
                host = self.path_map.on_host(path)
                shown.append(schema.FileEditToolCallContent(path=host, old_text=old or None, new_text=new))
        return shown or [verbatim(diff, "diff")]
