"""Merge versions of a file, and find the merge bases of a run that has brought in the user's own edits."""

from collections.abc import Mapping, Sequence
from typing import Any

from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.applying.entries import same_content
from augments.sandbox.workspace.applying.implied import with_executable
from augments.sandbox.workspace.applying.receipts import Receipt, Record
from augments.sandbox.workspace.diff import differ, texts
from augments.sandbox.workspace.lines import Conflict, merge
from augments.sandbox.workspace.store import Node, Store


class Unmergeable(Exception):
    """Its text says what the user and the agent each did."""


def merged(base: Node | None, agents: Node | None, users: Node | None) -> Node | None:
    """Return the file with both sides' changes to `base`, or raise `Unmergeable`."""
    if base and agents and users and base.kind == agents.kind == users.kind == "file":
        return _merged_file(base, agents, users)
    if same_content(users, agents) or not differ(base, users):
        return agents
    if not differ(base, agents):
        return users
    theirs = "deleted" if agents is None else "changed" if base else "added"
    yours = "deleted it" if users is None else "changed it" if base else "have your own"
    raise Unmergeable(f"the agent {theirs} it, and you {yours}")


def _merged_file(base: Node, agents: Node, users: Node) -> Node:
    mode, store = users.mode if agents.mode == base.mode else agents.mode, Store()
    if (base.mode ^ users.mode) & ~(mode ^ base.mode) & 0o100:
        mode = with_executable(mode, bool(users.mode & 0o100))
    if users.content in (base.content, agents.content):
        return agents._replace(mode=mode)
    if agents.content == base.content:
        return users._replace(mode=mode)
    if (versions := texts(store, base, agents, users)) is None:
        raise Unmergeable("you and the agent both changed this binary file")
    try:
        return store.put([merge(versions[0], versions[1], versions[2])], mode)
    except Conflict as conflict:
        raise Unmergeable(f"you and the agent both changed it near line {conflict.line}") from None


def merged_or_users(base: Node | None, agents: Node | None, users: Node | None) -> Node | None:
    try:
        return merged(base, agents, users)
    except Unmergeable:
        return users


def sync_key(record: Record) -> str:
    return f"{record.apply_id}:{record.name}"


def after_syncs(record: Record, synced: Mapping[str, Sequence[Any]], originals: Mapping[str, Node | None]) -> Record:
    """Return a record, adjusted for syncs. `originals` has the files that the current changes start from.

    A sync does not change the receipt, because a fork from before the sync shares it. Instead it stores the record's
    two new files in `synced`, which is part of the checkpoint. If the record's original still differs, because of a
    sync that only one side has had, its change is rebased onto the current original.
    """
    if (nodes := synced.get(sync_key(record))) is not None:
        original, applied = (node and Node(*node) for node in nodes)
        record = record._replace(original=original, applied=applied)
    if differ(record.original, original := originals.get(record.name, record.original)):
        return record._replace(original=original, applied=merged_or_users(record.original, record.applied, original))
    return record


def records_for(receipt: Receipt, destination: Destination, originals: Mapping[str, Node | None]) -> dict[str, Record]:
    """`after_syncs` for a whole receipt. A file that came from no host folder is never synced."""
    return {
        path: after_syncs(record, destination.synced, originals) if destination.home(record.name) else record
        for path, record in receipt.files.items()
    }
