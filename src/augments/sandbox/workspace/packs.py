"""Many small objects in one file, so that storing a large project costs one write and one sync.

A pack is the objects' bytes, then an index sorted by digest, then the number of index entries.
"""

import os
import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

_ENTRY, _COUNT = struct.Struct("!32sQI"), struct.Struct("!Q")


class Pack:
    """A pack that has gone, or whose end is damaged, reads as empty."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)

    @cached_property
    def _index(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                end = file.seek(-_COUNT.size, os.SEEK_END)
                size = _COUNT.unpack(file.read())[0] * _ENTRY.size
                file.seek(max(end - size, 0))
                return file.read(size) if size <= end else b""
        except OSError:
            return b""

    def __len__(self) -> int:
        return len(self._index) // _ENTRY.size

    def __iter__(self) -> Iterator[tuple[str, int, int]]:
        """The digest, offset and size of each object."""
        return ((digest.hex(), offset, size) for digest, offset, size in _ENTRY.iter_unpack(self._index))

    def find(self, digest: str) -> tuple[int, int] | None:
        """Return an object's offset and size."""
        index, wanted, starts = self._index, bytes.fromhex(digest), range(0, len(self._index), _ENTRY.size)
        at = bisect_left(starts, wanted, key=lambda start: index[start : start + 32]) * _ENTRY.size
        return _ENTRY.unpack_from(index, at)[1:] if index.startswith(wanted, at) else None


class PackWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, 0
        self._entries: list[dict[str, bytes]] = [{} for _ in range(256)]
        """Grouped by the digest's first byte, since one large sort would block all other threads."""

    def add(self, digest: str, data: bytes) -> None:
        raw = bytes.fromhex(digest)
        if digest not in self._entries[raw[0]]:
            self._entries[raw[0]][digest] = _ENTRY.pack(raw, self._size, len(data))
            self._size += self._file.write(data)

    def finish(self) -> None:
        self._file.writelines(b"".join(sorted(entries.values())) for entries in self._entries)
        self._file.write(_COUNT.pack(sum(map(len, self._entries))))
        self._file.flush()
