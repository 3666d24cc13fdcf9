"""Apply some hunks of a file and not others."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from augments.sandbox.workspace.applying.entries import read_entry
from augments.sandbox.workspace.applying.plan import Target
from augments.sandbox.workspace.diff import git_mode, hunk_lines, patch, texts
from augments.sandbox.workspace.lines import Conflict, Edit, edited, hunks, merge, split
from augments.sandbox.workspace.store import Node, Store


@dataclass(frozen=True)
class Hunk:
    """One part of a change that can be chosen: some lines, a mode, or a whole file that is new, gone or binary."""

    path: str
    diff: str
    number: int = 1
    count: int = 1
    conflicts: bool = False
    """Whether the user has changed the same lines."""


def choose_hunks(wanted: Callable[[Hunk], bool], target: Target) -> Node | None:
    """Return the file with only the wanted hunks. `wanted` is not called for hunks that the user's file has already."""
    store, before, after = Store(), target.before, target.after
    both = texts(store, before, after) if before and after and before.kind == after.kind == "file" else None
    if not (before and after and both):
        return after if wanted(Hunk(target.name, patch([(target.name, before, after)], for_reading=True))) else before
    old, mine = split(both[0]), _users_text(target.full, store)

    def merged(group: list[Edit]) -> bytes | None:
        with suppress(Conflict):
            return None if mine is None else merge(both[0], mine, b"".join(edited(old, group)))
        return None

    groups = [(group, merged(group)) for group in hunks(old, split(both[1]))]
    chosen = [group for group, result in groups if result is not None and result == mine]
    open_ones = [(group, result) for group, result in groups if result is None or result != mine]
    new_mode = git_mode(before) != git_mode(after)
    count = len(open_ones) + new_mode
    for number, (group, result) in enumerate(open_ones, start=1):
        diff = b"".join(hunk_lines(old, group)).decode(errors="surrogateescape")
        chosen += [group] * wanted(Hunk(target.name, diff, number, count, conflicts=result is None))
    modes = f"old mode {git_mode(before)}\nnew mode {git_mode(after)}\n"
    mode = before.mode if new_mode and not wanted(Hunk(target.name, modes, count, count)) else after.mode
    return store.put(edited(old, sorted(chain.from_iterable(chosen))), mode)


def _users_text(path: str, store: Store) -> bytes | None:
    entry = read_entry(path, store) if os.path.isfile(path) else None
    return found[0] if entry and entry.node.kind == "file" and (found := texts(store, entry.node)) else None
