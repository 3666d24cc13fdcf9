"""Update the index in a copy of a checkout, so that git still knows which files are clean.

Git recognises a clean file by its inode and ctime, which a copy cannot keep. Without this, the first `git status` in a
sandbox would read every file, and write a new index.
"""

import hashlib
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from augments.sandbox.workspace.gitdir import small_file

_HEADER, _STAT, _FLAGS = struct.Struct("!4sII"), struct.Struct("!10I"), struct.Struct("!H")
_EXTENDED, _WORD = 0x4000, 0xFFFFFFFF


def refresh_index(copy: Path, source: str) -> None:
    """For each file that is clean in `source`, write the stat data of its copy into the index of `copy`."""
    algorithm = _algorithm(small_file(copy / ".git/config"))
    size, tops = hashlib.new(algorithm).digest_size, (os.fsencode(f"{source}/"), os.fsencode(f"{copy}/"))
    with suppress(OSError, ValueError, IndexError, struct.error):  # git then checks the files itself
        modified, data = (file := copy / ".git/index").stat().st_mtime_ns, bytearray(file.read_bytes())
        if data[-size:] not in (bytes(size), hashlib.new(algorithm, memoryview(data)[:-size]).digest()):
            return
        for at, path in _entries(data, size):
            with suppress(OSError):
                listed, theirs, ours = _STAT.unpack_from(data, at), os.lstat(tops[0] + path), os.lstat(tops[1] + path)
                if listed == _fields(theirs, listed) and ours.st_mtime_ns == theirs.st_mtime_ns:
                    _STAT.pack_into(data, at, *_fields(ours, listed)[:9], listed[9])
        data[-size:] = hashlib.new(algorithm, memoryview(data)[:-size]).digest()
        file.write_bytes(data)
        os.utime(file, ns=(modified, modified))


def index_paths(index: bytes, config: bytes) -> Iterator[str]:
    """The files that a repository tracks, given its index and its config file."""
    return (os.fsdecode(path) for _, path in _entries(bytearray(index), hashlib.new(_algorithm(config)).digest_size))


def _algorithm(config: bytes) -> str:
    return "sha256" if re.search(rb'objectformat = "?sha256', config) else "sha1"


def _fields(info: os.stat_result, listed: tuple[int, ...]) -> tuple[int, ...]:
    """Git ignores the device, and has a mode of its own."""
    times = *divmod(info.st_ctime_ns, 10**9), *divmod(info.st_mtime_ns, 10**9)
    return *times, listed[4], info.st_ino & _WORD, listed[6], info.st_uid, info.st_gid, info.st_size & _WORD


def _entries(data: bytearray, hash_size: int) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the path of each plain entry. `git help format-index` has the layout.

    Skip-worktree entries, such as LFS files, are left out. They must look changed, or git would overwrite them with
    their pointers.
    """
    signature, version, count = _HEADER.unpack_from(data)
    start, path = _HEADER.size, b""
    for _ in range(count if signature == b"DIRC" and version in (2, 3, 4) else 0):
        at = start + _STAT.size + hash_size
        is_extended = _FLAGS.unpack_from(data, at)[0] & _EXTENDED
        at += 4 if is_extended else 2
        if version == 4:  # a number says how many bytes of the previous path to drop
            dropped = data[at] & 127
            while data[(at := at + 1) - 1] & 128:
                dropped = (dropped + 1 << 7) | data[at] & 127
            path = path[: len(path) - dropped] + data[at : (end := data.index(0, at))]
        else:
            path = bytes(data[at : (end := data.index(0, at))])
        if not is_extended:
            yield start, path
        start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
