"""Fill a workspace from a cache of file contents, keyed by SHA-256, so that each content is uploaded only once.

No sandbox sees the cache, and a workspace gets copies. Only what the host sends goes in, and it is checked at each use.
"""

from __future__ import annotations

import errno
import hashlib
import os
import time
from contextlib import suppress
from typing import Any, Iterator

from augments.sandbox.worker import frames, trees


class Upload:
    """Fills one workspace. Each needed content gets a hard link in `held`, so trimming the cache cannot lose it."""

    def __init__(self, cache: str, held: str, rows: list[list[Any]]) -> None:
        """A row is `[path, kind, mode, size, content, time]`. A folder comes before what is in it."""
        self._cache, self._held, self._rows = cache, held, rows
        os.mkdir(held)
        first = {row[4]: index for index, row in enumerate(rows) if row[1] == "file" and row[3]}
        self.missing = [index for digest, index in first.items() if not self._hold(digest)]
        """The rows whose contents the host must send, one after another."""
        self._coming = [(rows[index][4], rows[index][3]) for index in reversed(self.missing)]

    def _hold(self, digest: str) -> bool:
        cached, held = f"{self._cache}/{digest}", f"{self._held}/{digest}"
        try:
            os.link(cached, held)
        except FileNotFoundError:
            return False
        if _digest(held) == digest:
            os.utime(held)
            return True
        os.unlink(held)
        with suppress(FileNotFoundError):
            os.unlink(cached)
        return False

    def store(self, data: bytes) -> None:
        """Take the next bytes of the missing contents."""
        rest = memoryview(data)
        while rest:
            digest, size = self._coming.pop()
            with open(held := f"{self._held}/{digest}", "ab") as file:
                taken = file.write(rest[:size])
            rest = rest[taken:]
            if taken < size:
                self._coming.append((digest, size - taken))
            elif _digest(held) != digest:
                raise OSError(errno.EIO, "a file arrived damaged")
            else:
                with suppress(FileExistsError):
                    os.link(held, f"{self._cache}/{digest}")

    def unpack(self, root: str) -> list[str]:
        """Write the rows, and return the stamp of each file."""
        pieces = self._pieces()
        trees.write_records(frames.StreamReader(lambda: next(pieces, b"")), root)
        time.sleep(0.025)  # a newer file would have no stamp, and would be downloaded again
        now = time.time_ns()
        return [trees.stamp(os.lstat(f"{root}/{row[0]}"), now) for row in self._rows if row[1] == "file"]

    def _pieces(self) -> Iterator[bytes]:
        for row in self._rows:
            yield frames.record(row)
            _, kind, _, size, content, _ = row
            if kind == "file" and size:
                yield from _blocks(f"{self._held}/{content}")


def trim(cache: str, limit: int) -> int:
    """Remove the contents that were used least recently, down to `limit` bytes of disk. Return the bytes freed."""
    found = []
    for name in os.listdir(cache):
        with suppress(FileNotFoundError):
            info = os.lstat(f"{cache}/{name}")
            found.append((info.st_mtime_ns, max(info.st_size, info.st_blocks * 512), name))
    used = freed = 0
    for _, size, name in sorted(found, reverse=True):
        if used + size <= limit:
            used += size
            continue
        with suppress(FileNotFoundError):
            os.unlink(f"{cache}/{name}")
            freed += size
    return freed


def _blocks(path: str) -> Iterator[bytes]:
    with open(path, "rb", 0) as file:
        yield from iter(lambda: file.read(frames.CHUNK), b"")


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    for block in _blocks(path):
        digest.update(block)
    return digest.hexdigest()
