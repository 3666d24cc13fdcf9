"""A workspace, with everything that a session in another process needs to continue from it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.inventory import Inventory, require_sources
from augments.sandbox.workspace.manifest import Manifest, Mount
from augments.sandbox.workspace.tree import Tree


@dataclass(frozen=True)
class SavedWorkspace:
    facts: dict[str, Any]
    """The ignore rules and origins that the workspace started with, as JSON."""
    original: Tree
    """What was brought in."""
    baseline: Tree
    """What the diff starts from, which is after setup."""
    current: Tree
    holders: Collection[str] = ()
    """The store's files that hold `original`, if they may not be on disk yet."""
    is_output: Callable[[str], bool] = lambda path: False
    """Whether a file is left out of the changes for being ignored, as build output is."""

    def inventory(self, manifest: Manifest) -> Inventory:
        """Rebuild the inventory. Only mounts, dependency folders and build outputs are checked on the host again."""
        mounts = {path: entry for path, entry in manifest.entries.items() if isinstance(entry, Mount)}
        require_sources(Manifest(entries=dict(mounts)))
        facts = self.facts
        lent = {path: source for path, source in _still_there(facts["dependencies"]).items() if source.is_dir()}
        ignored = Patterns.of(facts["ignored"])
        return Inventory(
            manifest,
            Patterns(manifest.hidden),
            ignored,
            self.original,
            facts["origins"],
            lent,
            mounts,
            facts["hook_folders"],
            builds={p: source for p, source in _still_there(facts.get("builds", {})).items() if p not in self.original},
            holders=self.holders,
            is_current=False,
            synced=facts.get("synced", {}),
            image=facts.get("image", {}),
        )


def _still_there(sources: dict[str, str]) -> dict[str, Path]:
    """Keep the paths that still exist. Drop any that has become a link, which could lead anywhere on the host."""
    paths = {path: Path(source) for path, source in sources.items()}
    return {path: source for path, source in paths.items() if source.exists() and source.resolve() == source}


def facts_of(inventory: Inventory) -> dict[str, Any]:
    return {
        "ignored": inventory.ignored.history,
        "origins": inventory.origins,
        "dependencies": {path: str(source) for path, source in inventory.dependencies.items()},
        "builds": {path: str(source) for path, source in inventory.builds.items()},
        "hook_folders": inventory.hook_folders,
        "synced": inventory.synced,
        **({"image": inventory.image} if inventory.image else {}),
    }
