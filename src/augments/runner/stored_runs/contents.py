"""Which stored objects each run needs, and the disk that they take."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from augments.core.errors import StateError
from augments.runner.storage import checkpoints
from augments.runner.storage.log import RunLog
from augments.sandbox.workspace.applying import receipts
from augments.sandbox.workspace.store import PACK, Node, Store, digests_in

_TREE = re.compile(rb'\["dir", ?\d+, ?\d+, ?"([0-9a-f]{64})"')


def named_in(files: Iterable[Path]) -> set[str]:
    return {digest for file in files for digest in digests_in(_read(file))}


def _read(file: Path) -> bytes:
    with suppress(FileNotFoundError):
        return file.read_bytes()
    return b""


class Contents:
    """Reads each stored tree once, however many runs have it."""

    def __init__(self) -> None:
        self.store, self._inside = Store(), cache(self._read_tree)

    def _read_tree(self, digest: str) -> tuple[list[str], list[str]]:
        """Return the digests of its files, and those of its folders."""
        with suppress(StateError):  # `doctor --store` reports it
            rows = json.loads(self.store.read(Node("file", 0, 1 << 31, digest))).values()
            return [row[3] for row in rows if row[0] == "file"], [row[3] for row in rows if row[0] == "dir" and row[3]]
        return [], []

    def of(self, log: RunLog) -> set[str]:
        named = digests_in(data := _read(log.folder / checkpoints.NAME))
        if b'"dropped"' in data:
            with suppress(StateError):
                if not (held := log.checkpoints()).torn and held.size == len(data):
                    named.difference_update(held.dropped)
        trees = [found[1].decode() for found in _TREE.finditer(data)]
        for digest in trees:
            files, folders = self._inside(digest)
            named.update(files, folders)
            trees += folders
        return named | named_in([log.folder / receipts.NAME])

    @cached_property
    def files(self) -> dict[str, os.stat_result]:
        """Each file of the store, by its name."""
        return dict(self.store.objects())

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The disk that each object takes. An object in its own file takes whole blocks, as in `du`."""
        packed = {digest: size for pack in self.store.packs() for digest, _, size in pack}
        return packed | {name: found.st_blocks * 512 for name, found in self.files.items() if not name.endswith(PACK)}

    def size_of(self, digests: Iterable[str]) -> int:
        return sum(filter(None, map(self.sizes.get, digests)))
