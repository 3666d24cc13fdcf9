"""What changes imply but do not say: the folders to create and remove, and each path's mode, owner and attributes.

Changes list only files, and say only whether each is executable.
"""

import os

from augments.sandbox.workspace.applying.entries import Entry, Metadata, read_entry, same_content, try_stat
from augments.sandbox.workspace.applying.writes import Writes, above, folders_to, is_real_folder
from augments.sandbox.workspace.store import Node, Store

_NEW = Entry(Node("dir", 0o777))


def with_executable(mode: int, wanted: bool) -> int:
    return mode | (mode & 0o444) >> 2 if wanted else mode & ~0o111


def _reader_mask(mode: int) -> int:
    """Return a mask with all permissions for the owner, and for the group and others if they may read."""
    return 0o700 | (0o070 if mode & 0o040 else 0) | (0o007 if mode & 0o004 else 0)


def new_entry(node: Node, old: Entry | None, restored: Metadata | None) -> Entry:
    """A file keeps the metadata of the one it replaces. A new one gets no wider permissions than in the sandbox."""
    if old and old.metadata and old.node.kind == node.kind:
        return Entry(node, old.metadata if same_content(old.node, node) else old.metadata.for_new_content())
    if restored or node.kind == "link":
        return Entry(node, restored)
    return Entry(node._replace(mode=_reader_mask(node.mode) & (0o777 if node.mode & 0o100 else 0o666)))


def follow_renames(writes: Writes) -> None:
    """A new file with the content of a removed one takes its mode and metadata.

    Its new parent folders take those of the removed folders. For folders, a matching file name is enough.
    """
    removed = [(s.path, s.old) for s in writes.steps if s.old and not s.new and s.old.node.kind == "file"]
    by_name = {os.path.basename(path): path for path, _ in removed}
    by_both = {(old.node.content, os.path.basename(path)): (path, old) for path, old in removed}
    by_content = {old.node.content: (path, old) for path, old in removed if old.node.size}
    for index, step in enumerate(writes.steps):
        if step.old or not step.new or step.new.metadata or (node := step.new.node).kind != "file":
            continue
        path = by_name.get(name := os.path.basename(step.path), "")
        if source := by_both.get((node.content, name)) or by_content.get(node.content):
            path, (old, metadata) = source
            mode = with_executable(old.mode, not old.mode & 0o100) if (old.mode ^ node.mode) & 0o100 else old.mode
            mode &= _reader_mask(node.mode)
            writes.steps[index] = step._replace(new=Entry(node._replace(mode=mode), metadata))
        for folder, former in zip(above(step.path), above(path), strict=False):
            if folder in writes.made and former in writes.removed:
                writes.made[folder] = writes.removed[former]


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
        fits = parent in writes.made or (is_real_folder(parent) and (folder in gone or not try_stat(folder)))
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
