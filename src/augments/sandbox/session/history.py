"""A session's workspace over time: where it started, its snapshots, its changes, and what was placed in it."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace

from augments.core.errors import WorkspaceError
from augments.core.tasks import by_size
from augments.sandbox.session.channel import Channel
from augments.sandbox.session.placement import Placement, git_excludes
from augments.sandbox.session.site import Site
from augments.sandbox.session.tracker import Listing, Tracker
from augments.sandbox.workspace.applying.receipts import Receipts
from augments.sandbox.workspace.changes import Change, Changes, compare, rebase
from augments.sandbox.workspace.collecting import take_inventory
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import Entry, Manifest
from augments.sandbox.workspace.paths import is_ref, parent, parents
from augments.sandbox.workspace.saved import SavedWorkspace, facts_of
from augments.sandbox.workspace.selection import Selection
from augments.sandbox.workspace.store import Node, Snapshot, Tree


def _is_in_any(path: str, folders: set[str]) -> bool:
    while folders and path not in folders and path != ".":
        path = parent(path)
    return path in folders


class History:
    channel: Channel

    def __init__(self, site: Site, inventory: Inventory) -> None:
        self._site, self._inventory, self._baseline = site, inventory, inventory.tree
        self._tracker, self._selection = Tracker(site.root, site.lent, site._builds, site._built), Selection(inventory)
        self._tracking = asyncio.Lock()
        self.placement = Placement(site)
        self.refs_moved = False
        """Whether `changes` has seen a branch or a HEAD differ from what was brought in."""
        self._receipts = Receipts()

    async def fill(self) -> None:
        try:
            await self._tracker.fill(self.channel, self._inventory)
            await self._site._filled()
        except OSError as error:
            raise WorkspaceError(f"cannot fill the workspace: {error}") from error

    async def mark_start(self) -> None:
        """Use the workspace after setup as the baseline for diffs."""
        listing, tree, _ = await self._capture(self._selection.counts)
        self._baseline = await by_size(len(tree), lambda: {p: n for p, n in tree.items() if self._selection.counts(p)})
        self._selection.start(self._baseline, listing)

    async def resume_from(self, saved: SavedWorkspace) -> None:
        """Restore a saved workspace. Dependency folders are left alone, since backends differ in which they supply."""
        self._baseline = saved.baseline
        self._selection.known.update(saved.baseline)
        lent, listing = set(self._site.lent), await self._tracker.scan(self.channel)

        def without_spared() -> tuple[Tree, Listing]:
            tree = {path: node for path, node in saved.current.items() if not _is_in_any(path, lent)}
            spared = self._inventory.dependencies.keys() - tree.keys()
            return tree, {path: entry for path, entry in listing.items() if not _is_in_any(path, spared)}

        tree, kept = await by_size(len(saved.current) + len(listing), without_spared)
        await self._tracker.restore(self.channel, tree, kept, self._selection.counts)

    async def _capture(self, wanted: Callable[[str], bool]) -> tuple[Listing, Tree, dict[str, str]]:
        async with self._tracking:
            listing = await self._tracker.scan(self.channel)
            self._selection.survey(listing)
            return listing, *await self._tracker.capture(self.channel, listing, wanted)

    async def snapshot(self) -> Snapshot:
        _, tree, missed = await self._capture(lambda path: True)
        for path, reason in missed.items():
            raise WorkspaceError(f"cannot take a snapshot of {path}: {reason}")
        return Snapshot(tree)

    async def restore(self, snapshot: Snapshot) -> None:
        if "." in self._site.lent:
            raise WorkspaceError("the workspace is a mount, so it has no snapshots")
        async with self._tracking:
            listing = await self._tracker.scan(self.channel)
            await self._tracker.restore(self.channel, snapshot.nodes, listing, self._selection.counts)
        self._receipts = Receipts()  # this is a new attempt, so applying it must not undo the previous apply

    async def changes(self, since: Snapshot | None) -> Changes:
        counts, original = self._selection.counts, self._inventory.tree
        self._receipts = receipts = replace(self._receipts, version=self._receipts.version + 1)
        listing, tree, missed = await self._capture(lambda path: counts(path) or is_ref(path))

        def sum_up() -> Changes:
            self.refs_moved |= any(is_ref(path) and original.get(path) != node for path, node in tree.items())
            changes = self._compare(listing, tree, missed, since)
            return replace(changes, _receipts=receipts) if since is None else changes

        return await by_size(len(listing), sum_up)

    async def save(self, since: Snapshot | None) -> tuple[SavedWorkspace, Changes, dict[str, str]]:
        """Return the workspace without placed entries, its changes, and the reason for each path that was not saved."""
        placed = set(self._selection.placed)
        listing, tree, missed = await self._capture(lambda path: not _is_in_any(path, placed))

        def sum_up() -> tuple[SavedWorkspace, Changes, dict[str, str]]:
            changes = self._compare(listing, tree, missed, since)
            original, baseline = (
                (self._inventory.tree, self._baseline) if since is None else (self._own(since.nodes),) * 2
            )
            return SavedWorkspace(facts_of(self._inventory), original, baseline, self._own(tree)), changes, missed

        return await by_size(len(listing), sum_up)

    def _own(self, nodes: Mapping[str, Node]) -> Tree:
        """Drop placed entries and their empty parent folders, which would block placing them again."""
        placed = set(self._selection.placed)
        tree = {path: node for path, node in nodes.items() if not _is_in_any(path, placed)}
        for folder in sorted({f for path in placed for f in parents(path)} - self._inventory.tree.keys(), reverse=True):
            if folder in tree and not any(parent(path) == folder for path in tree):
                del tree[folder]
        return tree

    def _compare(self, listing: Listing, tree: Tree, missed: dict[str, str], since: Snapshot | None) -> Changes:
        missed = {path: why for path, why in missed.items() if self._selection.counts(path)}
        before, unknown = self._baseline if since is None else since.nodes, set(missed)
        found = (change for change in compare(before, tree) if not _is_in_any(change.path, unknown))
        if since is None and before is not self._inventory.tree:
            counted = (change for change in found if self._selection.counts(change.path))
            found = (rebased for change in counted if (rebased := self._rebased(change)))
        new = (path for path, entry in listing.items() if entry.kind == "file" and path not in before)
        return self._selection.changes(found, missed | self._selection.passed_over(new))

    def _rebased(self, change: Change) -> Change | None:
        original = self._inventory.tree.get(change.path)
        return change if original == change.before else rebase(change, original)

    async def place(self, entries: Mapping[str, Entry], writable: bool) -> dict[str, bytes]:
        """Add entries to the sandbox, and return the lines to add to each of git's exclude files."""
        manifest = Manifest(entries=dict(entries), hide=self._inventory.manifest.hide)
        new = await take_inventory(manifest)
        async with self._tracking:
            listing = await self._tracker.scan(self.channel)
            claimed = self.placement.assign(manifest.entries, listing, writable)
            self._selection.placed.update(claimed)
            for home, nodes in self.placement.split(new.tree, listing).items():
                replaced = [path for path, node in nodes.items() if node.kind != "dir"]
                await self._tracker.bring(self.channel, home, nodes, replaced, new)
            return git_excludes(claimed, listing)
