"""What the last scan of a project found, so that the next one reads only the files whose stamps have changed."""

import hashlib
import marshal
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock

from augments.core.state_dir import state_folder, write_whole
from augments.sandbox.workspace.manifest import LocalDir, Manifest

T = TypeVar("T")

SCANS = "scans-v1"
_KEPT = 100


class Record(NamedTuple):
    """One folder."""

    rules: str
    """A digest of the ignore rules that applied."""
    stamps: bytes
    """The name and stamp of each regular file, marshalled."""
    unwanted: list[str]
    """The regular files that were left out."""
    files: int
    size: int
    """The number of regular files that were kept, and their total size."""
    rest: bytes
    """All its other entries, marshalled. If these and the stamps are unchanged, so is its tree."""
    digest: str
    paths: int
    """The digest and the length of its tree."""
    holders: list[str]
    """The store's files that hold its files and its tree."""


def project_key(manifest: Manifest) -> str | None:
    """A name for the folders that a manifest copies, with its rules for them. None if it copies no folder."""
    entries = sorted(manifest.entries.items())
    folders = [(at, os.path.realpath(e.path), e.include) for at, e in entries if isinstance(e, LocalDir)]
    return hashlib.sha256(ascii((folders, manifest.hidden)).encode()).hexdigest()[:32] if folders else None


class StatCache:
    """It is never synced. One that is missing or damaged counts as empty."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self._old: dict[Any, Any] = {}
        self._new: dict[Any, Any] = {}
        if file:
            with suppress(OSError, ValueError, EOFError):
                self._old = _load(file)

    def record(self, folder: str) -> Record | None:
        return Record(*found) if (found := self._old.get(folder)) else None

    def add(self, folder: str, record: Record) -> None:
        self._new[folder] = tuple(record)

    def remember(self, given: str, compute: Callable[[], T]) -> T:
        """Return a result that depends only on `given` and on the project's key."""
        key = hashlib.sha256(os.fsencode(given)).digest()
        result: T = self._old[key] if key in self._old else compute()
        self._new[key] = result
        return result

    def save(self) -> None:
        if self.file and self._new != self._old:
            items = [*self._new.items()]
            parts = marshal.dumps([marshal.dumps(items[at : at + 1000]) for at in range(0, len(items), 1000)])
            with suppress(OSError):
                write_whole(self.file, zlib.crc32(parts).to_bytes(4) + parts)
                for file in sorted(self.file.parent.glob("*.scan"), key=os.path.getmtime)[:-_KEPT]:
                    file.unlink()


def _load(file: Path) -> dict[Any, Any]:
    """The cache is loaded in parts, since one large `marshal.loads` would block all other threads."""
    data = memoryview(file.read_bytes())
    if zlib.crc32(data[4:]) != int.from_bytes(data[:4]):
        return {}
    return {key: value for part in marshal.loads(data[4:]) for key, value in marshal.loads(part)}


@contextmanager
def stat_cache(manifest: Manifest) -> Iterator[StatCache]:
    """Yield a project's cache. Until it exists, scans run one at a time, so that files are stored only once."""
    file = state_folder(SCANS) / f"{key}.scan" if (key := project_key(manifest)) else None
    with FileLock(file.with_name(f"{file.name[:2]}.lock")) if file and not file.exists() else nullcontext():
        yield StatCache(file)
