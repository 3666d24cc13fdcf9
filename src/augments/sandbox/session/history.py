"""A session's workspace over time: where it started, its snapshots, its changes, and what was placed in it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from augments.core.errors import WorkspaceError
from augments.core.tasks import on_thread
from augments.sandbox.session.channel import Channel
from augments.sandbox.session.placement import Placement, git_excludes
from augments.sandbox.session.site import Site
from augments.sandbox.session.tracker import Tracker
from augments.sandbox.workspace.applying.receipts import Receipts
from augments.sandbox.workspace.changes import Change, Changes, change_at, rebase
from augments.sandbox.workspace.collecting import take_inventory
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import Entry, Manifest
from augments.sandbox.workspace.paths import is_ref, parent, parents
from augments.sandbox.workspace.saved import SavedWorkspace, facts_of
from augments.sandbox.workspace.selection import Selection
from augments.sandbox.workspace.store import Snapshot
from augments.sandbox.workspace.tree import Tree

if TYPE_CHECKING:
    from augments.sandbox.workspace.syncing import Synced

_SCANS = 3
"""The most scans in one capture. A scan is repeated if a running command has moved files."""


def _is_in_any(path: str, folders: Container[str]) -> bool:
    while folders and path not in folders and path != ".":
        path = parent(path)
    return path in folders


@dataclass
class _Comparison:
    """How the workspace last differed from `start`. The next comparison looks only at what has changed since."""

    start: Tree
    rules: object
    tree: Tree
    listing: Tree
    changes: dict[str, Change] = field(default_factory=dict)
    reasons: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each new file that is left out, what the user is told."""
    skipped: Counter[tuple[str, str]] = field(default_factory=Counter)


class History:
    channel: Channel

    def __init__(self, site: Site, inventory: Inventory) -> None:
        self._site, self._inventory = site, inventory
        self._baseline = self._surveyed = self._shared = self._with_refs = inventory.tree
        self._tracker = Tracker(site.root, site.lent, site._builds, site._built, site._overlay)
        self._selection, self._tracking = Selection(inventory), asyncio.Lock()
        self.placement = Placement(site)
        self.refs_moved = False
        """Whether `changes` has seen a branch or a HEAD differ from what was brought in."""
        self._receipts = Receipts()
        self._compared: _Comparison | None = None
        self._facts = facts_of(inventory)

    async def fill(self) -> None:
        try:
            await self._tracker.fill(self.channel, self._inventory.tree, self._inventory.is_current, self._site)
            await self._site._filled()
        except OSError as error:
            raise WorkspaceError(f"cannot fill the workspace: {error}") from error

    async def mark_start(self) -> None:
        """Use the workspace after setup as the baseline for diffs."""
        original, counts = self._inventory.tree, self._selection.counts

        def mark(tree: Tree) -> None:
            made = {path: node for path, _, node in original.differences(tree) if counts(path)}
            self._baseline = original.updated(made)
            self._selection.start((path for path, node in made.items() if node), self._tracker.listing)

        async with self._tracking:
            await on_thread(mark, (await self._capture(counts, full=True))[0])

    async def resume_from(self, saved: SavedWorkspace) -> None:
        """Restore a saved workspace. Dependency folders are left alone, since backends differ in which they supply."""

        def prepare() -> tuple[Tree, list[str]]:
            made = ((path, node) for path, _, node in saved.original.differences(saved.baseline) if node)
            self._selection.start([path for path, node in made if node.kind != "dir" or self._selection.counts(path)])
            tree = saved.current.updated(dict.fromkeys(self._site.lent))
            return tree, [path for path in self._inventory.dependencies if path not in tree]

        self._baseline = saved.baseline
        await self._tracker.scan(self.channel)
        tree, spared = await on_thread(prepare)
        if "." not in self._site.lent:
            await self._tracker.restore(self.channel, tree, self._selection.counts, spared)

    async def _capture(self, wanted: Callable[[str], bool], full: bool) -> tuple[Tree, dict[str, str]]:
        for _ in range(_SCANS):
            await self._tracker.scan(self.channel, full)
            await on_thread(self._selection.survey, self._surveyed.differences(self._tracker.listing))
            self._surveyed = self._tracker.listing
            captured = await self._tracker.capture(self.channel, wanted)
            if not self._tracker.is_behind:
                break
        return captured

    async def snapshot(self) -> Snapshot:
        async with self._tracking:
            tree, missed = await self._capture(lambda path: True, full=False)
            if missed:
                path, reason = next(iter(missed.items()))
                raise WorkspaceError(f"cannot take a snapshot of {path}: {reason}")
            new = (node.content for _, _, node in self._shared.differences(tree) if node and node.kind == "file")
            await on_thread(self._tracker.store.share, new)  # so that a run's budget for old outputs spares them
            self._shared = tree
        return Snapshot._of(tree)

    async def restore(self, snapshot: Snapshot) -> None:
        if "." in self._site.lent:
            raise WorkspaceError("the workspace is a mount, so it has no snapshots")
        async with self._tracking:
            await self._tracker.scan(self.channel, full=True)
            await self._tracker.restore(
                self.channel, await on_thread(Tree.of, snapshot._mapping), self._selection.counts
            )
        self._receipts = Receipts()  # this is a new attempt, so applying it must not undo the previous apply

    async def changes(self, since: Snapshot | None, full: bool) -> Changes:
        self._receipts = receipts = replace(self._receipts, version=self._receipts.version + 1)

        def summarize() -> Changes:
            refs = ((path, node) for path, _, node in self._with_refs.differences(tree) if node and is_ref(path))
            self.refs_moved |= any(self._inventory.tree.get(path) != node for path, node in refs)
            self._with_refs, changes = tree, self._compare(tree, missed, since)
            return replace(changes, _receipts=receipts) if since is None else changes

        async with self._tracking:
            tree, missed = await self._capture(lambda path: self._selection.counts(path) or is_ref(path), full)
            return await on_thread(summarize)

    async def save(self, since: Snapshot | None, full: bool) -> tuple[SavedWorkspace, Changes, dict[str, str]]:
        """Return the workspace without placed entries, its changes, and the reason for each path that was not saved."""

        def summarize() -> tuple[SavedWorkspace, Changes, dict[str, str]]:
            original, baseline = self._inventory.tree, self._baseline
            if since is not None:
                original = baseline = self._without_placed(Tree.of(since._mapping))
            holders, is_output = self._inventory.holders, self._selection.is_output
            saved = SavedWorkspace(self._facts, original, baseline, self._without_placed(tree), holders, is_output)
            return saved, self._compare(tree, missed, since), missed

        async with self._tracking:
            tree, missed = await self._capture(lambda path: not _is_in_any(path, self._selection.placed), full)
            return await on_thread(summarize)

    def _without_placed(self, tree: Tree) -> Tree:
        """Drop placed entries and their empty parent folders, which would block placing them again."""
        tree = tree.updated(dict.fromkeys(self._selection.placed))
        for folder in sorted({f for path in self._selection.placed for f in parents(path)[1:]}, reverse=True):
            if folder not in self._inventory.tree and not tree.folder(folder):
                tree = tree.updated({folder: None})
        return tree

    def _compare(self, tree: Tree, missed: dict[str, str], since: Snapshot | None) -> Changes:
        start, selection = self._baseline if since is None else Tree.of(since._mapping), self._selection
        if not ((last := self._compared) and last.start is start and last.rules == selection.state):
            last = _Comparison(start, selection.state, start, start)
        self._compared = None  # invalid until this comparison finishes
        for path, _, node in last.tree.differences(tree):
            last.changes.pop(path, None)
            if selection.counts(path) and (change := self._rebased(change_at(path, start.get(path), node), since)):
                last.changes[path] = change
        for path, _, node in last.listing.differences(self._tracker.listing):
            last.skipped.subtract(last.reasons.pop(path, {}).items())
            if node and node.kind == "file" and path not in start and (reasons := selection.passed_over(path)):
                last.reasons[path] = reasons
                last.skipped.update(reasons.items())
        last.tree, last.listing, self._compared = tree, self._tracker.listing, last
        missed = {path: why for path, why in missed.items() if selection.counts(path)}
        files = tuple(change for path, change in sorted(last.changes.items()) if not _is_in_any(path, missed))
        return selection.changes(files, missed | dict(sorted(+last.skipped)))

    def _rebased(self, change: Change | None, since: Snapshot | None) -> Change | None:
        if change is None or since is not None or (original := self._inventory.tree.get(change.path)) == change.before:
            return change
        return rebase(change, original)

    async def sync(self, receipts: Receipts | None) -> tuple["Synced", Inventory]:
        """Bring in the host's edits. Return the outcome, and what the workspace now starts from."""
        from augments.sandbox.workspace.syncing import SyncPlan, read_host

        host = await read_host(self._inventory, receipts or self._receipts)

        def plan() -> SyncPlan:
            reserved = [*self._site.lent, *self._selection.placed]
            made = SyncPlan(host, self._inventory, self._baseline, self._tracker.listing, reserved)
            new = (node for _, _, node in self._inventory.tree.differences(made.inventory.tree))
            self._tracker.store.share(node.content for node in new if node and node.kind == "file")
            return made

        async with self._tracking:
            await self._capture(lambda path: path in host.paths or is_ref(path), full=False)
            made = await on_thread(plan)
            try:
                await self._tracker.restore(self.channel, made.listing, lambda path: True)
            except BaseException as error:  # no checkpoint may store a half-written file as the agent's work
                lost = await self.channel.abandon(f"did not finish writing a sync: {str(error) or 'cancelled'}")
                if isinstance(error, OSError):
                    raise lost from error
                raise
            self._inventory = replace(made.inventory, notices=host.inventory.notices)
            self._baseline, self._facts, self._compared = made.baseline, facts_of(self._inventory), None
            self._selection.follow(self._inventory)
            return made.outcome, self._inventory

    async def place(self, entries: Mapping[str, Entry], writable: bool) -> dict[str, bytes]:
        """Add entries to the sandbox, and return the lines to add to each of git's exclude files."""
        manifest = Manifest(entries=dict(entries), hide=self._inventory.manifest.hide)
        new = await take_inventory(manifest)
        async with self._tracking:
            await self._tracker.scan(self.channel)
            listing = self._tracker.listing
            claimed = self.placement.assign(manifest.entries, listing, writable)
            self._selection.placed.update(claimed)
            for root, rows in self.placement.split(new.tree, listing).items():
                await self._tracker.bring(self.channel, root, rows)
            return git_excludes(claimed, listing)
