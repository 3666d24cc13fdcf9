"""Work out how the user's edits on the host change a workspace. Nothing here touches a sandbox, or writes the host."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from augments.core.errors import WorkspaceError
from augments.core.tasks import on_thread
from augments.core.text import first_few
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.applying.entries import is_folder
from augments.sandbox.workspace.applying.merging import Unmergeable, after_syncs, merged, merged_or_users, sync_key
from augments.sandbox.workspace.applying.operations import applied_at_home
from augments.sandbox.workspace.applying.receipts import Receipts, Record
from augments.sandbox.workspace.collecting import take_inventory
from augments.sandbox.workspace.diff import differ
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.inventory import Inventory, check_sources
from augments.sandbox.workspace.manifest import Dir, Entry, File, LocalDir, LocalFile
from augments.sandbox.workspace.paths import is_ref, join, parents, within
from augments.sandbox.workspace.store import FOLDER, Node
from augments.sandbox.workspace.tree import Editor, Tree

_REPOSITORY = re.compile(r"(.*?/)??\.git(?=/|\Z)", re.DOTALL)
_NAMES_SHOWN = 100


@dataclass(frozen=True)
class Synced:
    """What `Chat.sync` brought into the sandbox."""

    paths: tuple[str, ...] = ()
    """The files that were written or removed, apart from those in `.git`."""
    merged: tuple[str, ...] = ()
    """Those of `paths` that were merged with the agent's edits."""
    conflicts: dict[str, str] = field(default_factory=dict, hash=False)
    """Paths that were left as the agent has them, each with the reason. `.git` stands for a whole repository."""
    repositories: tuple[str, ...] = field(default=(), compare=False)
    """The repositories in which HEAD or a branch has moved."""


def for_model(synced: Synced) -> str:
    """Return what the model needs to know, which may be nothing."""
    lists = {
        "The user changed or removed these files, and the workspace now has that. Read them again before you edit "
        "them": synced.paths,
        "These of them were merged with your edits": synced.merged,
        "The user's commits and branches are now in": synced.repositories,
        "The user also changed these, in conflict with your work, so they are still as you left them": [
            *synced.conflicts
        ],
    }
    return "\n".join(f"{what}: {first_few(paths, _NAMES_SHOWN)}" for what, paths in lists.items() if paths)


@dataclass(frozen=True)
class Host:
    """The sources of a workspace, as they are now."""

    inventory: Inventory
    destination: Destination
    applied: Mapping[str, Record]
    """By workspace path, what has been applied to them."""
    paths: Collection[str]
    """The paths that may have changed on the host."""


async def read_host(start: Inventory, receipts: Receipts) -> Host:
    """Only the entries that were copied from the host are read again, so nothing is cloned."""
    entries: dict[str, Entry] = {}
    origins: dict[str, str | None] = dict.fromkeys(start.origins)
    for name, origin in start.origins.items():
        entry = start.manifest.entries.get(name)
        if origin and isinstance(entry, LocalDir | LocalFile):
            entries[name], origins[name] = entry.replace(path=origin), origin
        else:
            entries[name] = entry if isinstance(entry, File) else Dir()
    manifest, destination = start.manifest.replace(entries=entries), Destination(origins)
    for _, problem in check_sources(manifest):
        raise WorkspaceError(f"cannot sync: {problem}")
    before, applied = None, await on_thread(applied_at_home, receipts, destination)
    while before != applied:  # an apply ran meanwhile
        inventory = await take_inventory(manifest)
        before, applied = applied, await on_thread(applied_at_home, receipts, destination)

    def changed() -> set[str]:
        of_image = set(start.image.get("paths", ()))  # the host never had these, so the user has not deleted them
        found = start.tree.differences(inventory.tree)
        paths = (path for path, _, now in found if now or of_image.isdisjoint([path, *parents(path)]))
        return set(filter(destination.home, paths))

    return Host(inventory, destination, applied, await on_thread(changed) | applied.keys())


def _file(tree: Tree, path: str) -> Node | None:
    node: Node | None = tree.get(path)
    return node if node and node.kind != "dir" else None


def _is_empty_folder(tree: Tree, path: str) -> bool:
    return path in tree and not _file(tree, path) and not tree.folder(path).level()[0]


def _ref_changes(one: Tree, other: Tree, repository: str) -> bool:
    found = one.folder(repository).differences(other.folder(repository))
    return any(is_ref(f".git/{path}") and _is_file(before, after) for path, before, after in found)


def _is_file(*nodes: Node | None) -> bool:
    return any(node and node.kind != "dir" for node in nodes)


class SyncPlan:
    """Applies each edit of the user's to all three trees or to none: the original, the baseline and the sandbox's.

    `listing` must have the content of the host's `paths`, and of the refs. `reserved` are the mounts, dependency
    folders and placed entries.
    """

    def __init__(self, host: Host, start: Inventory, baseline: Tree, listing: Tree, reserved: Collection[str]) -> None:
        self._host, self._theirs, self._start, self._listing = host, host.inventory.tree, start, listing
        self._reserved, self._synced = set(reserved), dict(start.synced)
        self._original, self._baseline, self._current = self._editors = [*map(Editor, (start.tree, baseline, listing))]
        self._written: list[str] = []
        self._merged: list[str] = []
        self._moved: list[str] = []
        self._conflicts: dict[str, str] = {}
        self._bring_all()
        original, self.baseline, self.listing = (editor.finish() for editor in self._editors)
        self.inventory = self._inventory(original)
        self.outcome = Synced(
            tuple(sorted(self._written)),
            tuple(sorted(self._merged)),
            dict(sorted(self._conflicts.items())),
            tuple(self._moved),
        )

    def _bring_all(self) -> None:
        """Removals go first, since a file may replace a folder, or a folder a file."""
        paths, repositories = list[str](), defaultdict[str, list[str]](list)
        for path in sorted(self._host.paths):
            (repositories[found[0]] if (found := _REPOSITORY.match(path)) else paths).append(path)
        gone = [path for path in paths if not _file(self._theirs, path)]
        for path in gone:
            self._bring_or_note_conflict(path)
        for repository, inside in repositories.items():
            self._bring_repository(repository, inside)
        self._remove_folders(gone)
        for path in paths:
            if _file(self._theirs, path):
                self._bring_or_note_conflict(path)
            elif path not in self._start.tree and _is_empty_folder(self._theirs, path) and not self._obstacle(path):
                self._add_folders([*parents(path), path], self._editors)

    def _bring_or_note_conflict(self, path: str) -> None:
        try:
            self._bring(path)
        except Unmergeable as error:
            self._conflicts[path] = str(error)

    def _bring(self, path: str) -> None:
        original, baseline, current = (_file(editor.tree, path) for editor in self._editors)
        users, record = _file(self._theirs, path), self._host.applied.get(path)
        base = after_syncs(record, self._synced, {path: original}).applied if record else original
        if not (differ(base, users) if record else base != users):
            return
        is_untouched = not (record or differ(baseline, current))
        if users is None and not is_untouched and self._is_left_out(path):
            return
        if current and (current.kind not in ("file", "link") or not current.content):
            raise Unmergeable("it cannot be read in the sandbox")
        if users and (obstacle := self._obstacle(path)):
            raise Unmergeable(obstacle)
        # The user's edit wins only over setup's.
        result = (merged_or_users if is_untouched else merged)(base, current, users)
        # What was applied stays in the diff, so that it can be applied again after an undo.
        own = merged_or_users(base, original, users)
        if record:
            self._synced[sync_key(record)] = (own, users)
        prepared = result if is_untouched else own if baseline == original else merged_or_users(original, baseline, own)
        changes = zip((original, baseline, current), (own, prepared, result), strict=True)
        for editor, (before, after) in zip(self._editors, changes, strict=True):
            if after != before:
                self._set(editor, path, after)
        if result != current:
            self._written.append(path)
            self._merged += [path] * (not is_untouched and differ(base, current))

    def _is_left_out(self, path: str) -> bool:
        """Whether the user still has a file that was not read, as when git has come to ignore it."""
        full = os.path.join(*self._host.destination.home(path) or ("",))
        return os.path.lexists(full) and not is_folder(full)

    def _obstacle(self, path: str) -> str | None:
        if taken := self._reserved.intersection([*parents(path), path]):
            return f"the sandbox has its own {min(taken)}"
        for tree in (editor.tree for editor in self._editors):
            if found := next((folder for folder in parents(path)[1:] if _file(tree, folder)), None):
                return f"{found} is a folder for you, and a file or a link for the agent"
            if tree.folder(path).level()[0] or any(within(other, path) for other in self._reserved):
                return "it is a file for you, and a folder for the agent"
        return None

    def _set(self, editor: Editor, path: str, node: Node | None) -> None:
        self._add_folders(parents(path) if node else [], [editor])
        editor.set(path, node)

    def _add_folders(self, folders: list[str], editors: list[Editor]) -> None:
        for editor in editors:
            for folder in (folder for folder in folders[1:] if folder not in editor.tree):
                node = self._theirs.get(folder)
                editor.set(folder, node if node and node.kind == "dir" else FOLDER)

    def _remove_folders(self, gone: list[str]) -> None:
        """Remove the empty folders that the host no longer has."""
        holding = {folder for path in self._reserved for folder in (*parents(path), path)}
        removed = {*self._written}
        emptied = (path for path in gone if path in removed or path in self._start.tree)
        for folder in sorted({f for path in emptied for f in (*parents(path)[1:], path)} - holding, reverse=True):
            if (folder not in self._theirs or _file(self._theirs, folder)) and self._host.destination.home(folder):
                for editor in self._editors:
                    if _is_empty_folder(editor.tree, folder):
                        editor.set(folder, None)

    def _bring_repository(self, repository: str, paths: list[str]) -> None:
        """Objects are only added, since the agent's stash or tags may need those that the user has pruned."""
        start, has_moved = self._start.tree, _ref_changes(self._start.tree, self._theirs, repository)
        if _ref_changes(start, self._listing, repository) or self._obstacle(join(repository, "HEAD")):
            if has_moved:
                reason = "the agent has committed or switched branch, so your commits and branches were not brought in"
                self._conflicts[repository] = reason
            return
        self._moved += [repository] * has_moved
        for path in sorted(paths, key=lambda path: (path in self._theirs, -len(path))):
            users, current = self._theirs.get(path), self._current.tree.get(path)
            inner = within(path, repository) or ""
            if inner.startswith("objects/") and (current if users else repository in self._theirs):
                if users:
                    self._set(self._original, path, users)
            elif _is_file(current) and differ(start.get(path), current) and not (inner == "index" and has_moved):
                if inner.startswith("refs/") and differ(users, current):
                    self._conflicts[path] = "you and the agent both changed this ref"
            elif users and users.kind == "dir":
                self._add_folders([*parents(path), path], self._editors)
            elif not self._obstacle(path):
                for editor in self._editors:
                    self._set(editor, path, users)

    def _inventory(self, original: Tree) -> Inventory:
        start, now, home = self._start, self._host.inventory, self._host.destination.home
        rules = [rule for rule in start.ignored.history if not home(rule[0]) or rule in start.image.get("ignored", ())]
        rules += [rule for rule in now.ignored.history if home(rule[0])]
        return replace(
            start,
            tree=original,
            ignored=Patterns.of(rules),
            hook_folders=list(dict.fromkeys([*start.hook_folders, *now.hook_folders])),
            holders={*start.holders, *now.holders},
            synced=self._synced,
        )
