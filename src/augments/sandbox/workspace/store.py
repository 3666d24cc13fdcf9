"""File contents on the host, by their SHA-256. An object is a file of its own, or is in a pack.

Storing does not wait for the disk. `sync` does, and then makes the file read-only, so that no later run waits for it.

A file that was written or checked here gets a *seal*: the last six digits of its modification time, in nanoseconds, are
set to `_PUT_ONCE` or `_SHARED`. Any other write breaks the seal, so a sealed file need not be stored again. A read
still checks the digest, and breaks the seal if the disk has changed the bytes. `_SHARED` means that more than one
caller may need the file.
"""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import stat
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple

from augments.core import durable
from augments.core.errors import StateError
from augments.core.state_dir import state_folder
from augments.sandbox.workspace.packs import Pack

MAX_FILES = 500_000
MAX_FILE_BYTES = 2 * 1024**3
MAX_TOTAL_BYTES = 8 * 1024**3
BLOCK = 1024 * 1024
_ON_DISK = 0o400
_PUT_ONCE, _SHARED = 314_159, 271_828
_MILLISECOND = 1_000_000
PACK = ".pack"
_NODE = re.compile(rb'\d, ?"([0-9a-f]{64})"')


class Node(NamedTuple):
    kind: Literal["file", "dir", "link"]
    mode: int
    size: int = 0
    content: str = ""
    """A file's digest, or a link's target."""


FOLDER = Node("dir", 0o755)


@dataclass(frozen=True)
class Snapshot:
    """A workspace at one moment. Any session of the same state folder can be restored to it."""

    nodes: Mapping[str, Node]
    """By path. The values are opaque, and equal where two files are."""

    @classmethod
    def _of(cls, tree: Mapping[str, Node]) -> "Snapshot":
        """Wrap a tree. `nodes` is built on first use, since that is slow for a large workspace."""
        vars(snapshot := cls.__new__(cls))["_tree"] = tree
        return snapshot

    @property
    def _mapping(self) -> Mapping[str, Node]:
        return self.nodes if "nodes" in vars(self) else vars(self)["_tree"]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Mapping[str, Node]:
            if name != "nodes":
                raise AttributeError(f"'Snapshot' object has no attribute {name!r}")
            return vars(self).setdefault(name, dict(self._mapping.items()))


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
            size = BLOCK if len(block) == size else size
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        if descriptor is None:
            os.close(opened)


def head_of(pieces: Iterator[bytes]) -> bytes:
    """Read a small file whole, or else more than `BLOCK` bytes of a large one."""
    head, size = [], 0
    for piece in pieces:
        head.append(piece)
        if (size := size + len(piece)) > BLOCK:
            break
    return b"".join(head)


def _seal(descriptor: int, number: int) -> None:
    """Seal a file. This also marks it as just used, so that `collect` keeps it for a live session."""
    now = time.time_ns() // _MILLISECOND * _MILLISECOND + number
    os.utime(descriptor, ns=(now, now))


def _seal_of(info: os.stat_result) -> int | None:
    """Return a file's seal, or None. An unsynced file from before the last boot has none: it may have lost data."""
    booted = time.time() - time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    number, lasted = info.st_mtime_ns % _MILLISECOND, stat.S_IMODE(info.st_mode) == _ON_DISK or info.st_mtime > booted
    return number if lasted and number in (_PUT_ONCE, _SHARED) else None


@contextmanager
def _locked(path: str) -> Iterator[tuple[int, os.stat_result]]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if not (info := os.fstat(descriptor)).st_nlink:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        yield descriptor, info
    finally:
        os.close(descriptor)


class Store:
    """The content store. A *name* identifies one of its files: an object's digest, a pack's name, or a draft's."""

    def __init__(self) -> None:
        self.created: set[str] = set()
        """The files that this instance has written."""
        self._packs: list[Pack] = []

    @cached_property
    def _folder(self) -> str:
        return str(state_folder("objects-v1"))

    def path(self, name: str) -> str:
        return f"{self._folder}/{name}" if "." in name else f"{self._folder}/{name[:2]}/{name[2:]}"

    def put(self, pieces: Iterable[bytes], mode: int = 0o644) -> Node:
        """Store a file. A small one that is here already costs no write. A damaged copy is replaced."""
        head = head_of(rest := iter(pieces))
        if len(head) > BLOCK:
            return self._write(chain([head], rest), mode)
        node = Node("file", mode, len(head), hashlib.sha256(head).hexdigest())
        return node if self._create(node.content, head) or self.keep(node.content) else self._write([head], mode)

    def _create(self, digest: str, data: bytes) -> bool:
        """A new object needs no temporary file: if it is truncated, the next `put` replaces it."""
        with suppress(OSError):
            if not os.path.isdir(folder := os.path.dirname(self.path(digest))):
                os.makedirs(folder, 0o700, exist_ok=True)
            descriptor = os.open(self.path(digest), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                durable.write_all(descriptor, [data])
                _seal(descriptor, _PUT_ONCE if data else _SHARED)
                self.created.add(digest)
                return True
            finally:
                os.close(descriptor)
        return False

    def _write(self, pieces: Iterable[bytes], mode: int) -> Node:
        digest = hashlib.sha256()
        with self.draft() as (file, rename):
            for piece in pieces:
                digest.update(piece)
                file.write(piece)
            node = Node("file", mode, file.tell(), digest.hexdigest())
            if not self.keep(node.content):
                rename(node.content)
        return node

    @contextmanager
    def draft(self) -> Iterator[tuple[BinaryIO, Callable[[str], None]]]:
        """Yield a new file, and a function that gives it its name. Without a name it is removed."""
        draft = self.path(f"{secrets.token_hex(8)}.tmp")

        def rename(name: str) -> None:
            file.flush()
            os.makedirs(os.path.dirname(path := self.path(name)), 0o700, exist_ok=True)
            with _locked(os.path.dirname(path)):
                replaces = os.path.exists(path)
                durable.sync([draft] * replaces)  # another process may rely on the existing object
                _seal(file.fileno(), _SHARED if replaces else _PUT_ONCE)
                os.replace(draft, path)
            self.created.add(name)

        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", BLOCK) as file:
                yield file, rename
        except OSError as error:
            if error.filename in (None, draft) or error.errno == errno.ENOSPC:
                raise StateError(f"cannot store files in {self._folder}: {error.strerror}") from error
            raise
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def keep(self, name: str) -> bool:
        """Whether this file exists undamaged. If so, it is marked as in use."""
        with suppress(OSError), _locked(self.path(name)) as (descriptor, info):
            if (seal := _seal_of(info)) or not any(self.damaged_in(name)):
                _seal(descriptor, seal if seal and name in self.created else _SHARED)
                return True
        return False

    def distrust(self, path: str) -> None:
        """Break a file's seal, so that it is checked, and replaced, when its content is next stored."""
        with suppress(OSError):
            os.utime(path, ns=(modified := os.stat(path).st_mtime_ns // _MILLISECOND * _MILLISECOND, modified))

    def damaged_in(self, name: str) -> Iterator[str]:
        """Read a file, and yield each digest whose bytes are wrong. For a pack without an index, yield its name."""
        if not name.endswith(PACK):
            yield from [name] * (digest_of(blocks(self.path(name))) != name)
            return
        yield from [name] * (not (pack := Pack(self.path(name))))
        with open(pack.path, "rb", buffering=0) as file:
            for digest, offset, size in pack:
                if digest_of([_read_packed(file.fileno(), offset, size)]) != digest:
                    yield digest

    def share(self, digests: Iterable[str]) -> None:
        """Keep `release` from removing these objects."""
        for digest in digests:
            with suppress(OSError), _locked(self.path(digest)) as (descriptor, info):
                if _seal_of(info) == _PUT_ONCE:
                    _seal(descriptor, _SHARED)

    def release(self, digest: str) -> None:
        """Remove an object that the caller stored and no longer needs, unless someone else may need it."""
        with suppress(OSError), _locked(self.path(digest)) as (_, info):
            if _seal_of(info) == _PUT_ONCE:
                os.unlink(self.path(digest))

    def collect(self, name: str, unused_since: float) -> bool:
        """Remove a file unless it has been used since then."""
        with suppress(FileNotFoundError), _locked(self.path(name)) as (_, info):
            if info.st_mtime < unused_since:
                os.unlink(self.path(name))
                return True
        return False

    def sync(self, names: Iterable[str]) -> None:
        """Wait until these are on disk. Call it before writing anything that names them.

        If an object is already on disk, someone else refers to it, so it is marked as shared.
        """
        new, old = set[str](), []
        try:
            for name in names:
                for path, _, _ in self.places(name):
                    with suppress(FileNotFoundError):  # a later read reports the missing object
                        if stat.S_IMODE((info := os.stat(path)).st_mode) != _ON_DISK:
                            new.add(path)
                        elif _seal_of(info) == _PUT_ONCE:
                            old.append(name)
                        break
            durable.sync([*new, *map(os.path.dirname, new), *[self._folder] * bool(new)])
        except OSError as error:
            raise StateError(f"cannot store files in {self._folder}: {error.strerror}") from error
        for path in new:
            with suppress(OSError):
                os.chmod(path, _ON_DISK)
        self.share(old)

    def packs(self) -> list[Pack]:
        """List the packs again. The one that was used last comes first."""
        known, used = {pack.path: pack for pack in self._packs}, dict[str, float]()
        for name in os.listdir(self._folder):
            with suppress(FileNotFoundError):
                used |= {self.path(name): os.stat(self.path(name)).st_mtime} if name.endswith(PACK) else {}
        self._packs = [known.get(path, Pack(path)) for path in sorted(used, key=used.__getitem__, reverse=True)]
        return self._packs

    def places(self, name: str) -> Iterator[tuple[str, int, int | None]]:
        """Yield where an object may be: a path and, in a pack, an offset and a size."""
        if os.path.exists(path := self.path(name)):
            yield path, 0, None
        for again in () if "." in name else (False, True):
            packs = self.packs() if again else self._packs
            yield from ((pack.path, *found) for pack in packs if (found := pack.find(name)))

    def is_whole(self, digest: str) -> bool:
        with suppress(StateError):
            return digest_of(self.stream(Node("file", 0, MAX_FILE_BYTES, digest))) == digest
        return False

    def objects(self) -> Iterator[tuple[str, os.stat_result]]:
        """The name of each file."""
        for folder, _, names in os.walk(self._folder):
            for name in names:
                with suppress(FileNotFoundError):
                    yield folder[len(self._folder) + 1 :] + name, os.stat(f"{folder}/{name}")

    def stream(self, node: Node) -> Iterator[bytes]:
        """A file's bytes, or a link's target. Damage is an error, never other bytes."""
        if node.kind == "link":
            yield os.fsencode(node.content)
            return
        path = self.path(node.content)
        for path, offset, size in self.places(node.content):
            with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                if size is None and os.fstat(file.fileno()).st_size > BLOCK:
                    if (yield from _checked(blocks(path, file.fileno()), node)):
                        return
                    self.distrust(path)
                    break
                data = file.readall() if size is None else _read_packed(file.fileno(), offset, size)
                if digest_of([data]) == node.content:
                    yield data
                    return
                self.distrust(path)
        advice = "a new run that has this content stores it again, and `augments doctor --store` checks all files"
        raise StateError(f"the stored file {path} is missing or damaged; {advice}")

    def read(self, node: Node) -> bytes:
        return b"".join(self.stream(node))


def _read_packed(descriptor: int, offset: int, size: int) -> bytes:
    """The offset and size may be damaged too."""
    return os.pread(descriptor, min(size, BLOCK), min(offset, 1 << 62))


def _checked(pieces: Iterable[bytes], node: Node) -> Generator[bytes, None, bool]:
    """Yield no more than the node's size, and return whether the pieces had its digest."""
    digest, left = hashlib.sha256(), node.size
    for piece in pieces:
        digest.update(piece)
        if (left := left - len(piece)) < 0:
            break
        yield piece
    return digest.hexdigest() == node.content
