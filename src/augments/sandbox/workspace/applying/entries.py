"""Read a host path with its owner and attributes, and create a path with the same ones."""

import errno
import os
import stat
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from augments.core.durable import write_new
from augments.sandbox.workspace.store import Node, Store, blocks, digest_of, link

if sys.platform == "darwin":
    from xattr import getxattr, listxattr, removexattr, setxattr
else:
    from os import getxattr, listxattr, removexattr, setxattr

_NOT_ALLOWED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
"""Errors for a missing file system feature or a missing permission. Any other error is a failure."""
_ABOUT_CONTENT = ("security.capability", "security.ima", "security.evm")


class Metadata(NamedTuple):
    owner: int
    group: int
    attributes: dict[str, str]
    """Extended attributes, which hold access control lists too, in base64."""

    def for_new_content(self) -> "Metadata":
        """Drop the attributes that are tied to the old content. The kernel drops or renews them on a write too."""
        return self._replace(attributes={k: v for k, v in self.attributes.items() if k not in _ABOUT_CONTENT})


class Entry(NamedTuple):
    node: Node
    metadata: Metadata | None = None
    """None for a new path, which belongs to the user and follows their umask."""


def same_content(one: Node | None, other: Node | None) -> bool:
    """Whether kind and content are equal. Modes are ignored."""
    return (one and (one.kind, one.content)) == (other and (other.kind, other.content))


def try_stat(path: str) -> os.stat_result | None:
    """Unlike `os.path.lexists`, this does not treat an I/O error as a missing file."""
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(path: str) -> bool:
    """False for a link to a folder."""
    return bool((found := try_stat(path)) and stat.S_ISDIR(found.st_mode))


def read_entry(path: str, store: Store) -> Entry | None:
    """Store a file's content, and return its entry. Anything but a file or a link is returned as a folder."""
    if (found := try_stat(path)) is None:
        return None
    mode = stat.S_IMODE(found.st_mode)
    if stat.S_ISLNK(found.st_mode):
        return Entry(link(os.readlink(path)), Metadata(found.st_uid, found.st_gid, {}))
    node = store.put(blocks(path), mode) if stat.S_ISREG(found.st_mode) else Node("dir", mode)
    return Entry(node, Metadata(found.st_uid, found.st_gid, _attributes(path)))


def has_content(path: str, node: Node | None) -> bool:
    """True if the path has this content right now. If `node` is None, the path must be missing or a folder."""
    before = try_stat(path)
    if before is None or stat.S_ISDIR(before.st_mode):
        return node is None
    if node is None or node.kind == "link":
        return node is not None and stat.S_ISLNK(before.st_mode) and os.readlink(path) == node.content
    if not stat.S_ISREG(before.st_mode) or before.st_size != node.size or digest_of(blocks(path)) != node.content:
        return False
    after = try_stat(path)  # it may have been saved while it was read
    return after is not None and (before.st_size, before.st_ctime_ns) == (after.st_size, after.st_ctime_ns)


def _attributes(path: str) -> dict[str, str]:
    try:
        return {name: b64encode(getxattr(path, name)).decode() for name in listxattr(path)}
    except OSError as error:
        if error.errno not in _NOT_ALLOWED:
            raise
        return {}


def create(path: str, entry: Entry, store: Store) -> list[str]:
    """Create a file, link or folder. Return the metadata that the user was not allowed to set, such as "owner"."""
    node, metadata = entry
    if node.kind == "link":
        os.symlink(node.content, path)
    elif node.kind == "dir":
        os.mkdir(path, 0o700 if metadata else node.mode)
    else:
        write_new(path, store.stream(node), 0o600 if metadata else node.mode)
    return list(_set_metadata(path, node, metadata)) if metadata else []


def _set_metadata(path: str, node: Node, metadata: Metadata) -> Iterator[str]:
    made, mode = os.lstat(path), node.mode
    if made.st_gid != metadata.group and not _allowed(os.lchown, path, -1, metadata.group):
        mode &= ~0o2070 | (mode & 0o007) << 3  # the new group gets no more than everybody had
        yield "group"
    if made.st_uid != metadata.owner and not _allowed(os.lchown, path, metadata.owner, -1):
        mode &= ~0o4000
        yield "owner"
    if node.kind == "link":
        return
    inherited = _attributes(path)
    for name in inherited.keys() - metadata.attributes.keys():
        _allowed(removexattr, path, name)
    for name, value in metadata.attributes.items():
        if inherited.get(name) != value and not _allowed(setxattr, path, name, b64decode(value)):
            yield f"attribute {name}"
    if stat.S_IMODE(os.lstat(path).st_mode) != mode and not _allowed(os.chmod, path, mode):
        yield "mode"


def _allowed(change: Any, *arguments: object) -> bool:
    try:
        change(*arguments)
    except OSError as error:
        if error.errno not in _NOT_ALLOWED:
            raise
        return False
    return True


def remove(path: str) -> None:
    """Remove a file or link, if it exists."""
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)
