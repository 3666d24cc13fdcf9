"""What a session changed, to read as a diff or to apply to the host."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from augments.core.errors import ConfigError, unknown
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.applying.merging import records_for
from augments.sandbox.workspace.applying.receipts import Receipt, Receipts
from augments.sandbox.workspace.diff import differ, git_mode, line_counts, patch
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.lines import MAX_MERGE, Conflict, merge
from augments.sandbox.workspace.paths import in_git, within
from augments.sandbox.workspace.store import Node, Store

if TYPE_CHECKING:
    from augments.sandbox.workspace.applying.choosing import Hunk
    from augments.sandbox.workspace.applying.operations import Applied

IGNORED = "git ignores it"
"""The start of the reason for a skipped path that git ignores. Saved runs contain this text, so do not change it."""


@dataclass(frozen=True)
class Change:
    """One changed file. `before` and `after` are None where it does not exist, and are otherwise opaque."""

    path: str
    """Relative to the workspace."""
    before: Node | None = field(repr=False)
    after: Node | None = field(repr=False)

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        """A rename is one deleted file and one added."""
        return "added" if self.before is None else "deleted" if self.after is None else "modified"


def compare(before: Mapping[str, Node], after: Mapping[str, Node]) -> Iterator[Change]:
    """The differences that git would see: folders and most mode bits do not count."""
    paths = [*(p for p, node in after.items() if before.get(p) != node), *(p for p in before if p not in after)]
    for path in sorted(paths):
        if change := change_at(path, before.get(path), after.get(path)):
            yield change


def change_at(path: str, before: Node | None, after: Node | None) -> Change | None:
    old, new = (node if node and node.kind != "dir" else None for node in (before, after))
    return Change(path, old, new) if _as_git_sees(old) != _as_git_sees(new) else None


def _as_git_sees(node: Node | None) -> tuple[str, str] | None:
    return (node.content, git_mode(node)) if node else None


def rebase(change: Change, original: Node | None) -> Change | None:
    """Turn a change to a file that setup modified into a change to the user's original file.

    Setup's own edit is removed, unless it conflicts with the agent's.
    """
    after, store = change.after, Store()
    versions = [node for node in (change.before, original, after) if node and node.kind == "file"]
    if after and len(versions) == 3 and all(node.size <= MAX_MERGE for node in versions):
        with suppress(Conflict):
            base, ours, theirs = map(store.read, versions)
            after = store.put([merge(base, ours, theirs)], after.mode)
    return change_at(change.path, original, after)


@dataclass(frozen=True)
class Changes:
    """The changed files, in order of path. It stays usable after the sandbox has closed."""

    files: tuple[Change, ...] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Paths that may have changed but are not here, each with the reason."""
    _destination: Destination = field(default_factory=Destination, repr=False)
    _receipts: Receipts = field(default_factory=Receipts, repr=False, compare=False)
    _by_name: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The files that git ignores, and which are here because the user named them."""

    def __iter__(self) -> Iterator[Change]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    @property
    def origins(self) -> Mapping[str, str | None]:
        """For each entry of the workspace, the host path that its changes go back to, if it has one."""
        return self._destination.origins

    @property
    def hidden(self) -> Sequence[str]:
        """The patterns of paths that `apply` refuses to write."""
        return self._destination.hide

    def diff(self, paths: Iterable[str] | None = None, *, for_reading: bool = False) -> str:
        """A patch that `git apply` accepts. `for_reading` only names the binary files."""
        chosen = self._chosen(paths)
        if self.origins.get(".") and not for_reading:  # to the user's folder, a file from elsewhere is new
            chosen = [c if self._destination.home(c.path) else Change(c.path, None, c.after) for c in chosen]
        return patch(((change.path, change.before, change.after) for change in chosen), for_reading)

    @cached_property
    def risky(self) -> tuple[str, ...]:
        """Changed files that the host may run by itself, such as `.envrc` or a CI workflow."""
        return tuple(change.path for change in self if self._destination.is_risky(change.path, change.after))

    def apply(
        self,
        paths: Iterable[str] | None = None,
        *,
        to: str | os.PathLike[str] | None = None,
        merge: bool = False,
        dry_run: bool = False,
        again: bool = False,
    ) -> "Applied":
        """Write the changes, or those under `paths`, to where each file came from, or else under `to`.

        It is all or nothing: `ApplyError` names each conflict, and then nothing was written. With `merge`, a conflict
        is written between markers. A later apply writes only what has changed since this one, unless `again` is set.
        """
        return apply_hunks(self, None, paths, to=to, merge=merge, dry_run=dry_run, again=again)

    def undo(self, *, merge: bool = False, dry_run: bool = False) -> "Applied":
        """Reverse the last apply, and keep what the user has changed since. A second undo reverses the first.

        A file whose later edits conflict with the undo is left as it is or, with `merge`, gets conflict markers.
        """
        from augments.sandbox.workspace.applying import operations

        return operations.undo(self._receipts, lambda: self._destination, merge, dry_run)

    def _chosen(self, paths: Iterable[str] | None) -> list[Change]:
        if paths is None:
            return list(self)
        wanted = [os.path.normpath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        for path in wanted:
            if not any(within(change.path, path) for change in self):
                raise ConfigError(unknown("changed path", path, [change.path for change in self][:1000]))
        return [change for change in self if any(within(change.path, path) for path in wanted)]


def apply_hunks(
    changes: Changes, wanted: Callable[["Hunk"], bool] | None, paths: Iterable[str] | None, **options: Any
) -> "Applied":
    """`Changes.apply`, which asks about each hunk if `wanted` is given."""
    from augments.sandbox.workspace.applying import operations
    from augments.sandbox.workspace.applying.choosing import choose_hunks

    request = operations.Request(
        files={change.path: (change.before, change.after) for change in changes._chosen(paths)},
        whole=paths is None,
        skipped=changes.skipped,
        destination=changes._destination,
        receipts=changes._receipts,
        by_name=changes._by_name,
        choose=wanted and partial(choose_hunks, wanted),
        **options,
    )
    return operations.apply(request)


def with_ignored(changes: Changes, files: Mapping[str, Node], paths: Iterable[str]) -> Changes:
    """Add the new files that were left out for being ignored, where `paths` name them. `files` is the workspace."""
    left_out = [top.removesuffix("/") for top, why in changes.skipped.items() if why.startswith(IGNORED)]
    named = [path for path in map(os.path.normpath, paths) if any(within(path, top) for top in left_out)]
    known, hidden = {change.path for change in changes}, Patterns(changes.hidden)
    found = {path: node for path, node in files.items() if any(within(path, name) for name in named)}
    more = [c for c in compare({}, found) if not (c.path in known or hidden.match(c.path) or in_git(c.path))]
    if not more:
        return changes
    skipped = {top: why for top, why in changes.skipped.items() if top.removesuffix("/") not in named}
    return replace(
        changes,
        files=tuple(sorted([*changes, *more], key=lambda change: change.path)),
        skipped=skipped,
        _by_name=frozenset(c.path for c in more),
    )


def has_work(changes: Changes) -> bool:
    """Whether `apply` has anything to do: there are changes, or it applied some that have since been undone."""
    return bool(changes or _receipt(changes).files)


def how_applied(changes: Changes) -> Literal["yes", "partly", "no"] | None:
    """Whether the changes have reached any folder or branch. None if there are none, and nothing was applied."""
    receipt = _receipt(changes)
    folders, names = set(filter(os.path.isdir, {r.folder for r in receipt.files.values()})), {c.path for c in changes}
    records = [record for record in receipt.files.values() if record.folder in folders]
    reached = {*((record.name, record.applied) for record in records), *receipt.branched.items()}
    arrived = {(name, _as_git_sees(node)) for name, node in reached}
    if any(not record.stays and record.name not in names for record in records):  # the agent has reverted it since
        return "partly"
    if all((change.path, _as_git_sees(change.after)) in arrived for change in changes):
        return "yes" if changes or receipt.branches else None
    return "partly" if reached else "no"


def _receipt(changes: Changes) -> Receipt:
    """Return the receipt, adjusted for syncs, without the records that no longer change anything."""
    receipt = changes._receipts.load(lambda: changes._destination)
    seen = records_for(receipt, changes._destination, {change.path: change.before for change in changes})
    return replace(receipt, files={path: r for path, r in seen.items() if differ(r.original, r.applied)})


def diff_stat(changes: Changes, paths: Iterable[str] | None) -> dict[str, tuple[int, int] | None]:
    """The lines that each file gains and loses, or None if it is binary."""
    store = Store()
    return {change.path: line_counts(change.before, change.after, store) for change in changes._chosen(paths)}


def watching(changes: Changes, paths: Iterable[str]) -> Changes:
    """The same changes, with more host paths that count as risky."""
    destination = changes._destination
    return replace(changes, _destination=replace(destination, watched=[*destination.watched, *paths]))


def changes_as_data(changes: Changes) -> dict[str, Any]:
    """Each file's two states by its path, and the rest under the empty name."""
    rest = {"skipped": changes.skipped, **asdict(changes._destination)}
    return {"": rest} | {change.path: (change.before, change.after) for change in changes}


def changes_from_data(data: Mapping[str, Any], receipts: Receipts) -> Changes:
    rest = dict(data.get("", {}))
    files = tuple(Change(path, *(node and Node(*node) for node in data[path])) for path in sorted(data) if path)
    return Changes(files, rest.pop("skipped", {}), Destination(**rest), receipts)
