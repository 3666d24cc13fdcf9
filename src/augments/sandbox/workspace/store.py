"""File contents on the host, each kept once under its SHA-256.

Storing does not wait for the disk. `sync` does, and then makes the object read-only, so that no later run waits for it.
"""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

from augments.core import durable
from augments.core.errors import StateError
from augments.core.state_dir import state_folder

MAX_FILES = 500_000
MAX_FILE_BYTES = 2 * 1024**3
MAX_TOTAL_BYTES = 8 * 1024**3
_BLOCK = 1024 * 1024
_ON_DISK = 0o400
_NODE = re.compile(rb'\d, ?"([0-9a-f]{64})"')


class Node(NamedTuple):
    kind: Literal["file", "dir", "link"]
    mode: int
    size: int = 0
    content: str = ""
    """A file's digest, or a link's target."""


FOLDER = Node("dir", 0o755)
Tree = dict[str, Node]


@dataclass(frozen=True)
class Snapshot:
    """A workspace at one moment. Any session of the same state folder can be restored to it."""

    nodes: Mapping[str, Node]
    """By path. The values are opaque, and equal where two files are."""


def link(target: str) -> Node:
    return Node("link", 0o777, 0, target)


def digests_in(data: bytes) -> set[str]:
    """Return the digests that some JSON names. It is not parsed, so a damaged or newer file still keeps its objects."""
    return {found[1].decode() for found in _NODE.finditer(data)}


def digest_of(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def blocks(path: str | os.PathLike[str], descriptor: int | None = None) -> Iterator[bytes]:
    """A file's bytes. A `descriptor` that is open on it already is read in its place, and left open."""
    opened = os.open(path, os.O_RDONLY) if descriptor is None else descriptor
    try:
        size = 64 * 1024  # most files are small, and a large buffer is slow to get
        while block := os.read(opened, size):
            yield block
            size = _BLOCK if len(block) == size else size
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        if descriptor is None:
            os.close(opened)


class Store:
    @cached_property
    def _folder(self) -> str:
        return str(state_folder("objects-v1"))

    def path(self, digest: str) -> str:
        return f"{self._folder}/{digest[:2]}/{digest[2:]}"

    def put(self, pieces: Iterable[bytes], mode: int = 0o644) -> Node:
        """Store a file. A small one that is here already costs no write. A damaged copy is replaced."""
        rest, head = iter(pieces), bytearray()
        for piece in rest:
            head += piece
            if len(head) > _BLOCK:
                return self._write(chain([bytes(head)], rest), mode)
        node = Node("file", mode, len(head), hashlib.sha256(head).hexdigest())
        return node if self._create(node, head) or self._renew(node, head) else self._write([bytes(head)], mode)

    def _create(self, node: Node, data: bytearray) -> bool:
        """A new object needs no temporary file: if it is truncated, the next `put` replaces it."""
        with suppress(OSError):
            descriptor = os.open(self.path(node.content), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                return os.write(descriptor, data) == node.size
            finally:
                os.close(descriptor)
        return False

    def _renew(self, node: Node, data: bytearray | None = None) -> bool:
        """Whether the object exists undamaged. Update its time, so that `collect` keeps it for a live session."""
        with suppress(OSError), open(self.path(node.content), "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            os.utime(file.fileno())
            found = os.fstat(file.fileno())
            if found.st_nlink > 0 and found.st_size == node.size:
                held = blocks(file.name, file.fileno())
                return digest_of(held) == node.content if data is None else file.read(node.size) == data
        return False

    def sync(self, digests: Iterable[str]) -> None:
        """Wait until these objects are on disk. Call it before writing anything that names them."""
        new = []
        try:
            for path in map(self.path, digests):
                with suppress(FileNotFoundError):  # a later read reports the missing object
                    new += [path] * (stat.S_IMODE(os.stat(path).st_mode) != _ON_DISK)
            durable.sync([*new, *map(os.path.dirname, new), *[self._folder] * bool(new)])
        except OSError as error:
            raise StateError(f"cannot store files in {self._folder}: {error.strerror}") from error
        for path in new:
            with suppress(OSError):
                os.chmod(path, _ON_DISK)

    def is_whole(self, digest: str) -> bool:
        with suppress(OSError):
            return digest_of(blocks(self.path(digest))) == digest
        return False

    def objects(self) -> Iterator[tuple[str, os.stat_result]]:
        """Each digest, and each draft that a write left."""
        for folder, _, names in os.walk(self._folder):
            for name in names:
                with suppress(FileNotFoundError):
                    yield (
                        os.path.relpath(f"{folder}/{name}", self._folder).replace("/", ""),
                        os.stat(f"{folder}/{name}"),
                    )

    def collect(self, name: str, unused_since: float) -> bool:
        """Remove an object unless it has been stored again since then."""
        path = f"{self._folder}/{name}" if name.endswith(".tmp") else self.path(name)
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_mtime < unused_since:
                os.unlink(path)
                return True
        return False

    def _write(self, pieces: Iterable[bytes], mode: int) -> Node:
        digest, draft = hashlib.sha256(), f"{self._folder}/{secrets.token_hex(8)}.tmp"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                for piece in pieces:
                    digest.update(piece)
                    file.write(piece)
                node = Node("file", mode, file.tell(), digest.hexdigest())
            if self._renew(node):
                os.unlink(draft)
                return node
            os.makedirs(os.path.dirname(self.path(node.content)), 0o700, exist_ok=True)
            if os.path.exists(self.path(node.content)):  # another process may rely on the existing object
                durable.sync([draft])
            os.replace(draft, self.path(node.content))
            return node
        except BaseException as error:
            if os.path.exists(draft):
                os.unlink(draft)
            if isinstance(error, OSError) and (error.filename in (None, draft) or error.errno == errno.ENOSPC):
                raise StateError(f"cannot store files in {self._folder}: {error.strerror}") from error
            raise

    def stream(self, node: Node) -> Iterator[bytes]:
        """A file's bytes, or a link's target. Damage is an error, never other bytes."""
        if node.kind == "link":
            yield os.fsencode(node.content)
            return
        digest, path = hashlib.sha256(), self.path(node.content)
        left = node.size
        with suppress(FileNotFoundError):
            for block in blocks(path):
                digest.update(block)
                if (left := left - len(block)) < 0:
                    break
                yield block
        if digest.hexdigest() != node.content:
            advice = "a new run that has this content stores it again, and `augments doctor --store` checks all files"
            raise StateError(f"the stored file {path} is missing or damaged; {advice}")

    def read(self, node: Node) -> bytes:
        return b"".join(self.stream(node))
