"""Store many files at once, and free the parts of a pack that nothing needs."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from itertools import chain
from typing import Self

from augments.core.errors import StateError
from augments.sandbox.workspace.packs import Pack, PackWriter
from augments.sandbox.workspace.store import BLOCK, PACK, Node, Store, head_of

LOOSE = 256
"""How many small files of one batch get a file of their own. The rest go to a pack."""
_OBJECTS_COMPARED = 1_000_000
"""How many packed objects a new one is compared with. A duplicate of an older one only costs its space."""


class Batch:
    """Stores many files, most of them in one pack. Packed files can be read only after the `with` block."""

    def __init__(self, store: Store) -> None:
        self.store, self._loose = store, LOOSE
        self.keep = cache(store.keep)
        self._stack, self._name = ExitStack(), secrets.token_hex(16) + PACK
        self._writer: tuple[PackWriter, Callable[[str], None]] | None = None
        self._packed: dict[str, str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        with self._stack:
            if error and self._writer:
                raise error  # the draft reports a full disk
            if self._writer:
                self._writer[0].finish()
                self._writer[1](self._name)

    def put(self, pieces: Iterable[bytes], mode: int = 0o644) -> tuple[Node, str]:
        """Return the node, and the name of the store's file that holds it."""
        head = head_of(rest := iter(pieces))
        if len(head) > BLOCK or self._loose > 0:
            self._loose -= 1
            node = self.store.put(chain([head], rest), mode)
            return node, node.content
        node = Node("file", mode, len(head), hashlib.sha256(head).hexdigest())
        if (holder := self._earlier().get(node.content)) and self.keep(holder):
            return node, holder
        self.pack(node.content, head)
        return node, self._name

    def pack(self, digest: str, data: bytes) -> None:
        if not self._writer:
            file, rename = self._stack.enter_context(self.store.draft())
            self._writer = PackWriter(file), rename
        try:
            self._writer[0].add(digest, data)
        except OSError as error:
            raise StateError(f"cannot store files in {self.store.path(self._name)}: {error.strerror}") from error

    def _earlier(self) -> dict[str, str]:
        if self._packed is None:
            self._packed = {}
            for pack in self.store.packs():
                for digest, _, _ in pack if len(self._packed) < _OBJECTS_COMPARED else ():
                    self._packed.setdefault(digest, pack.name)
        return self._packed


def shrink(store: Store, pack: Pack, unneeded: Collection[str], unused_since: float) -> bool:
    """Replace a pack with one that lacks some objects, unless it has been used since then or cannot be read."""
    with suppress(StateError):
        with Batch(store) as batch:
            for digest, _, size in sorted(pack, key=lambda entry: entry[1]):
                if digest not in unneeded:
                    batch.pack(digest, store.read(Node("file", 0, size, digest)))
        store.sync([batch._name])
        if store.collect(pack.name, unused_since):
            return True
        store.collect(batch._name, float("inf"))
    return False
