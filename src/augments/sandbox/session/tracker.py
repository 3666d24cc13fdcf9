"""Copy trees between the store and a sandbox. Only the files that differ are transferred."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from augments.core.errors import WorkspaceError
from augments.core.tasks import by_size
from augments.sandbox.session.channel import Channel
from augments.sandbox.worker.frames import CHUNK, ProtocolError, StreamReader, parse_record, record
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.paths import in_git, is_plain, parent, parents
from augments.sandbox.workspace.store import MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, Node, Store, Tree, link

_MAX_LISTING = 256 * 1024 * 1024
_SECOND = 10**9
# Times are in nanoseconds. A positive one is since the epoch, and any other is relative to the worker's clock.
_NOW, _JUST_BEFORE, _LONG_AGO = 0, -2 * _SECOND, 946_684_800 * _SECOND


class Listed(NamedTuple):
    kind: str
    mode: int
    size: int
    detail: str
    """A file's stamp, a link's target, or why it is unreadable."""


Listing = dict[str, Listed]


class Tracker:
    """Caches each file's content by its stamp (inode, size and ctime), so that only changed files are read."""

    def __init__(self, root: str, skip: Iterable[str], builds: Iterable[str] = (), built: int = 0) -> None:
        """The files at or under `builds` were put there at the time `built`, and count only once they change."""
        self._root, self._skip, self._builds, self._built = root, list(skip), set(builds), built
        self._store = Store()
        self._parts: dict[bytes, Listing] = {}
        self._known: dict[str, tuple[str, Node]] = {}

    async def scan(self, channel: Channel) -> Listing:
        if "." in self._skip:
            return {}
        async with channel.call("scan", root=self._root, skip=self._skip, built=self._built) as call:
            if self._built:
                await call.send_all(map(record, self._builds))
            listing, self._parts = await call.parse(lambda data: _read_listing(data, self._parts))
        return listing

    def _node(self, path: str, entry: Listed) -> Node | None:
        """What is at a path, if that is known without reading it."""
        if entry.kind == "file":
            stamp, node = self._known.get(path, ("", None))
            return node if stamp and stamp == entry.detail else None
        return link(entry.detail) if entry.kind == "link" else Node("dir", entry.mode) if entry.kind == "dir" else None

    async def capture(
        self, channel: Channel, listing: Listing, wanted: Callable[[str], bool]
    ) -> tuple[Tree, dict[str, str]]:
        """Return a tree of the cached and wanted paths, and the reason for each wanted path that could not be read."""
        tree, missed, fetching = await by_size(len(listing), self._classify, listing, wanted)
        if fetching:
            async with channel.call("fetch", root=self._root) as call:
                await call.send_all(map(record, fetching))
                await call.parse(lambda data: self._read_files(data, fetching, tree, missed))
                await call.result()
        return tree, missed

    def _classify(self, listing: Listing, wanted: Callable[[str], bool]) -> tuple[Tree, dict[str, str], Listing]:
        """Split a listing into cached nodes, paths that cannot be read, and files to fetch."""
        tree, stale = {}, {}
        for path, entry in listing.items():
            if node := self._node(path, entry):
                tree[path] = node
            elif entry.kind != "special" and wanted(path):
                stale[path] = entry
        missed = {path: entry.detail for path, entry in stale.items() if entry.kind == "unreadable"}
        fetching, room = {}, MAX_TOTAL_BYTES
        for path in sorted(stale.keys() - missed.keys(), key=lambda path: stale[path].size):
            if stale[path].size > min(MAX_FILE_BYTES, room):
                missed[path] = (
                    f"over the limit of {MAX_FILE_BYTES >> 30} GiB a file, or {MAX_TOTAL_BYTES >> 30} GiB in all"
                )
            else:
                room -= stale[path].size
                fetching[path] = stale[path]
        return tree, missed, fetching

    def _read_files(self, data: StreamReader, files: Listing, tree: Tree, missed: dict[str, str]) -> None:
        records, room = data.records(), MAX_TOTAL_BYTES + MAX_FILE_BYTES

        def content(ending: list[str]) -> Iterator[bytes]:
            nonlocal room
            for size, stamp, problem in records:
                if size == 0:
                    ending += [str(stamp)[:100], str(problem)[:200]]
                    return
                room -= size
                if not 0 < size <= CHUNK or room < 0:
                    raise ProtocolError("files larger than it listed")
                yield from data.take(size)
            raise ProtocolError("fewer files than were asked for")

        for path, entry in files.items():
            ending: list[str] = []
            node = self._store.put(content(ending), entry.mode)
            if not ending[1]:
                tree[path], self._known[path] = node, (ending[0], node)
            elif ending[1] != os.strerror(errno.ENOENT):
                missed[path] = ending[1]

    async def restore(
        self, channel: Channel, tree: Mapping[str, Node], listing: Listing, is_source: Callable[[str], bool]
    ) -> None:
        """Change the workspace, which now holds `listing`, to match `tree`.

        Files that are not sources are dated in the year 2000, so that a build never treats an old output as up to date.
        """

        def plan() -> tuple[Tree, dict[str, str]]:
            differing = {p: node for p, node in tree.items() if p not in listing or node != self._node(p, listing[p])}
            gone = {
                path: "gone"
                for path, entry in listing.items()
                if path not in tree or (path in differing and not entry.kind == tree[path].kind == "dir")
            }
            return differing, gone | self._unlisted_in_the_way([*gone, *(differing.keys() - listing.keys())])

        def when(path: str) -> int:
            return _NOW if is_source(path) or in_git(path) else _LONG_AGO

        differing, gone = await by_size(len(tree) + len(listing), plan)
        new = await self._unpack(channel, self._root, differing, gone, when, None)
        self._known.update(new)

    def _unlisted_in_the_way(self, paths: list[str]) -> dict[str, str]:
        """Return the paths that may hold a build output from the host, which listings leave out."""
        if not self._builds:
            return {}
        holding = {folder for path in self._builds for folder in parents(path)}
        spared = {folder for path in self._skip for folder in parents(path)}
        found = (p for p in paths if p in holding or not self._builds.isdisjoint([p, *parents(p)]))
        return {path: "gone whole" for path in found if path not in spared}

    async def fill(self, channel: Channel, inventory: Inventory) -> None:
        self._known.update(await self.bring(channel, self._root, inventory.tree, (), inventory))

    async def bring(
        self, channel: Channel, root: str, nodes: Mapping[str, Node], replaced: Iterable[str], new: Inventory
    ) -> dict[str, tuple[str, Node]]:
        """Write an inventory's nodes under `root`, with their modification times from the host."""
        recent = time.time_ns() - 2 * _SECOND

        def when(path: str) -> int:
            # Python's bytecode cache counts in whole seconds, and would miss an edit that follows at once.
            modified = new.times.get(path)
            return _JUST_BEFORE if modified is None or (modified > recent and path[-3:] == ".py") else max(modified, 1)

        return await self._unpack(channel, root, nodes, dict.fromkeys(replaced, "gone"), when, new)

    async def _unpack(
        self,
        channel: Channel,
        root: str,
        nodes: Mapping[str, Node],
        gone: Mapping[str, str],
        when: Callable[[str], int],
        new: Inventory | None,
    ) -> dict[str, tuple[str, Node]]:
        """Remove `gone` and write `nodes` under `root`. Return each new file with its stamp."""
        if not nodes and not gone:
            return {}

        def pieces() -> Iterator[bytes]:
            yield from (record([path, gone[path], 0, 0, "", 0]) for path in sorted(gone, reverse=True))
            for path in sorted(nodes):
                data: Iterable[bytes] | None = ()
                if (node := nodes[path]).kind == "file":
                    data = new.bring(path, self._store) if new else self._store.stream(node)
                if data is not None:
                    node = new.tree[path] if new and node.kind == "file" else node
                    target = node.content if node.kind == "link" else ""
                    yield record([path, node.kind, node.mode, node.size, target, when(path)])
                    yield from data

        def stamps(data: StreamReader) -> dict[str, tuple[str, Node]]:
            pairs = islice(chain.from_iterable(data.records()), len(nodes) + 1)
            return {path: (str(stamp)[:100], nodes[path]) for path, stamp in pairs if path in nodes}

        async with channel.call("unpack", root=root) as call:
            await call.send_all(pieces())
            return await call.parse(stamps)


def _read_listing(data: StreamReader, earlier: dict[bytes, Listing]) -> tuple[Listing, dict[bytes, Listing]]:
    """Return the listing, and the entries of each line. A line that is in `earlier` is not parsed again."""
    listing: Listing = {}
    parts: dict[bytes, Listing] = {}
    count = size = 0
    for line in data.lines():
        part = parts[line] = earlier.get(line) or _read_part(line)
        if (folder := parent(next(iter(part)))) != "." and listing[folder].kind != "dir":
            raise ProtocolError(f"a listing of {folder[:200]!r}, which is not a folder")
        for path in part.keys() & listing.keys():
            if part[path].kind != "unreadable":
                raise ProtocolError(f"a listing that has {path[:200]!r} twice")
        count, size = count + len(part), size + len(line)
        if count > 2 * MAX_FILES or size > _MAX_LISTING:
            raise WorkspaceError(f"the workspace has grown past the limit of {2 * MAX_FILES:,} files")
        listing.update(part)
    return listing, parts


def _read_part(line: bytes) -> Listing:
    entries = parse_record(line)
    part = {path: _checked(path, *facts) for path, *facts in entries}
    if len(part) != len(entries):
        raise ProtocolError("a list that has a path twice")
    if len(set(map(parent, part))) != 1:
        raise ProtocolError("a list of entries that are not those of one folder")
    return part


def _checked(path: Any, kind: Any, mode: Any, size: Any, detail: Any) -> Listed:
    if path == "" and kind == "unreadable":
        raise WorkspaceError(f"the workspace cannot be read: {str(detail)[:200]}")
    sound = is_plain(path) and isinstance(detail, str) and "\0" not in detail and type(mode) is type(size) is int
    if not sound or size < 0 or kind not in ("file", "dir", "link", "special", "unreadable"):
        raise ProtocolError(f"a listing with the entry {str(path)[:200]!r}")
    os.fsencode(path + detail)  # a name that no file can have raises here
    return Listed(kind, mode & 0o777, size, detail)
