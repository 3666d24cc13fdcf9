"""Which of a workspace's files count as the agent's changes."""

import os
from collections.abc import Collection, Iterable

from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.changes import IGNORED, Change, Changes
from augments.sandbox.workspace.ignore import CACHES, Patterns
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.paths import in_git, parent, parents, within

_CACHE_MARKS = ("/pyvenv.cfg", "/CACHEDIR.TAG")


class Selection:
    """Uses the ignore rules from the start of the session, so that editing a .gitignore hides nothing from review."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._outputs = Patterns(inventory.manifest.outputs)
        self._caches = Patterns([*CACHES, "*.egg-info/"])
        self._cache_folders: set[str] = set()
        self._seen_at_start: Collection[str] = ()
        self.known: set[str] = set(inventory.tree)
        """Paths that count whatever the ignore rules say, because they were brought in."""
        self.placed: set[str] = set()
        """Paths that belong to the session."""

    def start(self, counted: Iterable[str], everything: Collection[str]) -> None:
        """Take note of what the setup commands made."""
        self.known.update(counted)
        self._seen_at_start = everything

    def survey(self, paths: Iterable[str]) -> None:
        """Look for folders that declare themselves a cache or a virtual environment."""
        self._cache_folders = {parent(path) for path in paths if path.endswith(_CACHE_MARKS)} - self.known

    def counts(self, path: str) -> bool:
        if self._internal(path):
            return False
        if path in self.known:
            return True
        if self._inventory.hidden.match(path):
            return False
        return self._outputs.match(path) or not (self._cached(path) or self._inventory.ignored.match(path))

    def _internal(self, path: str) -> bool:
        return in_git(path) or (bool(self.placed) and not self.placed.isdisjoint([path, *parents(path)]))

    def _cached(self, path: str) -> bool:
        """A folder that was copied in is never a cache, whatever its name."""
        known = next((folder for folder in reversed(parents(path)) if folder in self.known), ".")
        return self._caches.match(within(path, known) or path) or not self._cache_folders.isdisjoint(parents(path))

    def passed_over(self, files: Iterable[str]) -> dict[str, str]:
        """Return the skipped new files that a user may expect, with reasons. An ignored folder is listed once."""
        reasons = {}
        for path in files:
            if path in self.known or path in self._seen_at_start or self._internal(path):
                continue
            if self._cached(path):
                for folder in self._cache_folders.intersection(parents(path)):
                    if not (self._caches.match(folder, True) or self._inventory.ignored.match(folder, True)):
                        reasons[f"{folder}/"] = "it is marked as a cache or a virtual environment"
            elif self._inventory.hidden.match(path):
                reasons[path] = "it is a hidden path"
            elif not self.counts(path):
                top = next(
                    (f"{folder}/" for folder in parents(path) if self._inventory.ignored.match(folder, True)), path
                )
                reasons[top] = f"{IGNORED}; to include it, pass it to `augments apply RUN` or list it under `outputs`"
        return reasons

    def changes(self, found: Iterable[Change], skipped: dict[str, str]) -> Changes:
        inventory = self._inventory
        hooks = [
            os.path.normpath(os.path.join(origin, inner))
            for folder in inventory.hook_folders
            for entry, origin in inventory.origins.items()
            if origin and (inner := within(folder, entry))
        ]
        files = tuple(change for change in found if self.counts(change.path))
        new = (change.path for change in files if change.before is None)
        artefacts = [path for path in new if self._outputs.match(path) and inventory.ignored.match(path)]
        return Changes(
            files, skipped, Destination(inventory.origins, list(inventory.manifest.hidden), hooks, artefacts)
        )
