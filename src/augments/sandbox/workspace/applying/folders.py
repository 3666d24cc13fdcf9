"""The folders that an apply creates and removes. Changes list only files, so the folders are derived from them."""

import os

from augments.sandbox.workspace.applying.entries import Entry, read_entry, status
from augments.sandbox.workspace.applying.writes import Writes, folders_to, is_real_folder
from augments.sandbox.workspace.store import Node, Store

_NEW = Entry(Node("dir", 0o777))


def plan_folders(writes: Writes, undoing: Writes | None) -> None:
    """As git does, remove the folders that end up empty. An undo puts the folders back as they were instead."""
    needed = {folder for step in writes.steps if step.new for folder in folders_to(step.folder, step.path)}
    if undoing is None:
        emptied = {folder for step in writes.steps if not step.new for folder in folders_to(step.folder, step.path)}
    else:
        emptied = set(undoing.made)
    gone = _remove_empty(writes, emptied - needed)
    restored = {} if undoing is None else undoing.removed
    for folder in sorted(needed | restored.keys()):
        parent = os.path.dirname(folder)
        fits = parent in writes.made or (is_real_folder(parent) and (folder in gone or not status(folder)))
        if not is_real_folder(folder) and (folder in needed or fits):
            writes.made[folder] = restored.get(folder, _NEW)


def _remove_empty(writes: Writes, folders: set[str]) -> set[str]:
    """Plan to remove empty folders, and folders that a file replaces. Return every path that is removed."""
    gone = {step.path for step in writes.steps if not step.new}
    replaced = (step.path for step in writes.steps if step.new and not step.old and is_real_folder(step.path))
    for folder in sorted(folders.union(inner for top in replaced for inner, _, _ in os.walk(top)), reverse=True):
        if is_real_folder(folder) and all(f"{folder}/{name}" in gone for name in os.listdir(folder)):
            gone.add(folder)
            writes.removed[folder] = read_entry(folder, Store()) or _NEW
    return gone
