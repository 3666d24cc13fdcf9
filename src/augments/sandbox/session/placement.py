"""Decide where the files that belong to a session go, so that they never disturb the user's."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping

from augments.sandbox.session.site import Site
from augments.sandbox.workspace.manifest import Dir, Entry
from augments.sandbox.workspace.paths import join, parents, within
from augments.sandbox.workspace.store import FOLDER, Node, link
from augments.sandbox.workspace.tree import Row, Tree


class Reservation(Dir):
    """Reserves a folder's location for entries placed later. Files that the agent adds there count as changes."""


class Placement:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._roots: dict[str, str] = {}
        self._links: dict[str, Node] = {}
        self.claimed: set[str] = set()
        """The workspace paths that belong to the session."""

    def _root_of(self, path: str) -> str | None:
        return next((self._roots[known] for known in [path, *reversed(parents(path))] if known in self._roots), None)

    def locate(self, path: str) -> str:
        return posixpath.join(self._root_of(path) or self._site.root, path)

    def assign(self, entries: Mapping[str, Entry], listing: Tree, writable: bool) -> list[str]:
        """Assign each new entry to the workspace or the scratch folder. Return the workspace paths that they use."""
        site, before = self._site, set(self.claimed)
        self._links = {}
        for path in sorted(entries):
            if path in self._roots or self._root_of(path) == site.files or not self.claimed.isdisjoint(parents(path)):
                continue
            free = writable and self._is_free(path, listing)
            linked = free and site.enforcement.mode == "read-only"
            self._roots[path] = site.root if free and not linked else site.files
            if linked:
                self._links |= dict.fromkeys(parents(path)[1:], FOLDER) | {path: link(self.locate(path))}
            if linked or (free and not isinstance(entries[path], Reservation)):
                self.claimed.add(path)
        return sorted(self.claimed - before)

    def _is_free(self, path: str, listing: Tree) -> bool:
        if path in listing or any(within(path, lent) or within(lent, path) for lent in self._site.lent):
            return False
        return all(listing[folder].kind == "dir" for folder in parents(path) if folder in listing)

    def split(self, tree: Tree, listing: Tree) -> dict[str, dict[str, Row]]:
        """Split a tree into what to write in the workspace and what to write in the scratch folder."""

        def part(root: str) -> dict[str, Row]:
            own = [path for path in tree if self._root_of(path) == root]
            paths = {*own, *(folder for path in own for folder in parents(path)[1:])}
            return {path: row for path in paths if (row := tree.row(path))}

        inside = part(self._site.root) | {path: (*node, 0) for path, node in self._links.items()}
        missing = {path: row for path, row in inside.items() if row[0] != "dir" or path not in listing}
        return {self._site.files: part(self._site.files), self._site.root: missing}


def git_excludes(paths: Iterable[str], listing: Tree) -> dict[str, bytes]:
    """For each exclude file, the lines that keep paths out of `git status`."""
    lines: dict[str, bytes] = {}
    for path in paths:
        for folder in parents(path):
            if (file := join(folder, ".git/info/exclude")) in listing:
                pattern = re.sub(r"[\\*?\[ ]", r"\\\g<0>", within(path, folder) or path)
                lines[file] = lines.get(file, b"\n") + os.fsencode(f"/{pattern}\n")
    return lines
