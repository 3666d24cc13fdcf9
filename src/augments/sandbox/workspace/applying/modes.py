"""The mode, owner and attributes that a written file gets. A change itself says only whether it is executable."""

import os

from augments.sandbox.workspace.applying.entries import Entry, Metadata, same
from augments.sandbox.workspace.applying.writes import Writes, above
from augments.sandbox.workspace.store import Node


def with_executable(mode: int, wanted: bool) -> int:
    return mode | (mode & 0o444) >> 2 if wanted else mode & ~0o111


def _readers(mode: int) -> int:
    """All permissions, for the owner and for whoever else may read it."""
    return 0o700 | (0o070 if mode & 0o040 else 0) | (0o007 if mode & 0o004 else 0)


def new_entry(node: Node, old: Entry | None, restored: Metadata | None) -> Entry:
    """A file keeps the metadata of the one it replaces. A new one gets no wider permissions than in the sandbox."""
    if old and old.metadata and old.node.kind == node.kind:
        return Entry(node, old.metadata if same(old.node, node) else old.metadata.for_new_content())
    if restored or node.kind == "link":
        return Entry(node, restored)
    return Entry(node._replace(mode=_readers(node.mode) & (0o777 if node.mode & 0o100 else 0o666)))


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
            writes.steps[index] = step._replace(new=Entry(node._replace(mode=mode & _readers(node.mode)), metadata))
        for folder, former in zip(above(step.path), above(path), strict=False):
            if folder in writes.made and former in writes.removed:
                writes.made[folder] = writes.removed[former]
