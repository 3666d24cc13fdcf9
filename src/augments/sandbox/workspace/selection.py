"""Which of a workspace's files count as the agent's changes."""

import os
from collections.abc import Container, Iterable

from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.changes import IGNORED, Change, Changes
from augments.sandbox.workspace.ignore import CACHE_MARKS, CACHES, Patterns
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.paths import in_git, parent, parents, within
from augments.sandbox.workspace.tree import Difference


class Selection:
    """Uses the ignore rules that came from the host, so that editing a .gitignore hides nothing from review."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._outputs = Patterns(inventory.manifest.outputs)
        self._caches = Patterns([*CACHES, "*.egg-info/"])
        self._cache_folders: set[str] = set()
        self._generated = set(inventory.image.get("generated", ()))
        marks = (folder + mark for folder in self._generated for mark in CACHE_MARKS)
        self._marks = {path for path in marks if path in inventory.tree}
        self._seen_at_start: Container[str] = ()
        self._made_by_setup: set[str] = set()
        self.placed: set[str] = set()
        """Paths that belong to the session."""

    @property
    def state(self) -> object:
        """A cache key: as long as it stays equal, each path gets the same answers."""
        return self._cache_folders, len(self._made_by_setup), len(self.placed), id(self._seen_at_start)

    def start(self, counted: Iterable[str], everything: Container[str] | None = None) -> None:
        """Record the paths that the setup commands created."""
        self._made_by_setup.update(counted)
        self._seen_at_start = self._seen_at_start if everything is None else everything

    def follow(self, inventory: Inventory) -> None:
        """Use the files and the ignore rules that a sync has brought in."""
        self._inventory = inventory

    def survey(self, differences: Iterable[Difference]) -> None:
        """Look for folders that declare themselves a cache or a virtual environment."""
        for path, _, node in differences:
            if path.endswith(CACHE_MARKS):
                self._marks.add(path) if node else self._marks.discard(path)
        self._cache_folders = {folder for folder in map(parent, self._marks) if not self._is_known(folder)}

    def _is_known(self, path: str) -> bool:
        """Whether a path counts whatever the ignore rules say, because it was there at the start."""
        if self._generated and not self._generated.isdisjoint([path, *parents(path)]):
            return False
        return path in self._made_by_setup or path in self._inventory.tree

    def is_output(self, path: str) -> bool:
        return not (self.counts(path) or self._internal(path) or self._inventory.hidden.match(path))

    def counts(self, path: str) -> bool:
        if self._internal(path):
            return False
        if self._is_known(path):
            return True
        if self._inventory.hidden.match(path):
            return False
        return self._outputs.match(path) or not (self._cached(path) or self._inventory.ignored.match(path))

    def _internal(self, path: str) -> bool:
        return in_git(path) or (bool(self.placed) and not self.placed.isdisjoint([path, *parents(path)]))

    def _cached(self, path: str) -> bool:
        """A folder that was copied in is never a cache, whatever its name."""
        known = next((folder for folder in reversed(parents(path)) if self._is_known(folder)), ".")
        return self._caches.match(within(path, known) or path) or not self._cache_folders.isdisjoint(parents(path))

    def passed_over(self, path: str) -> dict[str, str]:
        """Say why a new file is not in the changes, if a user may expect it there. The key may be a parent folder."""
        inventory = self._inventory
        if self._is_known(path) or path in self._seen_at_start or self._internal(path):
            return {}
        if self._cached(path):
            marked = self._cache_folders.intersection(parents(path))
            unusual = (f for f in marked if not (self._caches.match(f, True) or inventory.ignored.match(f, True)))
            return {f"{folder}/": "it is marked as a cache or a virtual environment" for folder in unusual}
        if inventory.hidden.match(path):
            return {path: "it is a hidden path"}
        if self.counts(path):
            return {}
        top = next((f"{folder}/" for folder in parents(path) if inventory.ignored.match(folder, True)), path)
        return {top: f"{IGNORED}; to include it, pass it to `augments apply RUN` or list it under `outputs`"}

    def changes(self, files: tuple[Change, ...], skipped: dict[str, str]) -> Changes:
        inventory = self._inventory
        hooks = [
            os.path.normpath(os.path.join(origin, inner))
            for folder in inventory.hook_folders
            for entry, origin in inventory.origins.items()
            if origin and (inner := within(folder, entry))
        ]
        new = (change.path for change in files if change.before is None)
        artefacts = [path for path in new if self._outputs.match(path) and inventory.ignored.match(path)]
        hidden = list(inventory.manifest.hidden)
        return Changes(files, skipped, Destination(inventory.origins, hidden, hooks, artefacts, inventory.synced))
