"""Follow a sandbox's workspace, and copy trees between it and the store. Only what differs is transferred."""

import errno
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from augments.core.errors import WorkspaceError
from augments.core.tasks import by_size
from augments.sandbox.session.channel import Call, Channel
from augments.sandbox.session.site import Overlay, Site
from augments.sandbox.worker.frames import CHUNK, ProtocolError, StreamReader, parse_record, record
from augments.sandbox.workspace.paths import in_git, is_plain, parents
from augments.sandbox.workspace.store import MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, Node, Store, link
from augments.sandbox.workspace.tree import EMPTY, Editor, Row, Tree

_MAX_LISTING = 256 * 1024 * 1024
_SECOND = 10**9
# Times are in nanoseconds. A positive time is since the epoch. Zero or less is relative to the worker's clock.
_NOW, _JUST_BEFORE, _LONG_AGO = 0, -2 * _SECOND, 946_684_800 * _SECOND
_KINDS = ("file", "dir", "link", "special", "unreadable", "gone")

_Differences = Iterable[tuple[str, Row | None, Row | None]]


class Tracker:
    """Knows each file's content by its stamp (inode, size and ctime), so that only changed files are read."""

    def __init__(
        self, root: str, skip: Iterable[str], builds: Iterable[str] = (), built: int = 0, overlay: Overlay | None = None
    ) -> None:
        """The files at or under `builds` were there from the start, and count only once they change."""
        self._root, self._skip, self._builds, self._built = root, list(skip), set(builds), built
        self._base, self._uppers, self._unwanted = overlay or Overlay(EMPTY, {})
        self.store = Store()
        self.listing = self._base
        """The workspace's entries. Unread files have no content. Entries may also be `special` or `unreadable`."""
        self._stamps: dict[str, str] = {}
        self._unread: set[str] = set()
        """Listed paths that cannot be stored yet (unread, special or unreadable). Some may since have been deleted."""
        self._scanned: Channel | None = None
        self.is_behind = False
        """Whether the last capture found that a listed file had gone. It may have been moved."""
        self._listed = 0
        """The bytes listed since the last full scan, which bound the size of `listing`."""

    async def scan(self, channel: Channel, full: bool = False) -> None:
        """Bring `listing` up to date. Unless the scan is `full`, the worker may rely on the kernel's events."""
        if "." in self._skip:
            return
        if full := full or self._scanned is not channel or self._listed > _MAX_LISTING:
            self._listed = 0
        self._scanned = None  # a scan that fails loses those events
        places: dict[str, Any] = {"root": self._root, "skip": self._skip, "uppers": self._uppers}
        async with channel.call("scan", full=full, built=self._built, **places) as call:
            if full and self._built:
                await _send_paths(call, self._builds)
            self.listing = await call.parse(self._read_listing)
        self._scanned = channel

    def _read_listing(self, data: StreamReader) -> Tree:
        editor, names, size_so_far = Editor(self.listing), set[str](), 0
        for line in data.lines():
            folder, extent, entries = parse_record(line)
            if folder != "" and not (is_plain(folder) and editor.tree.get(folder, link("")).kind == "dir"):
                raise ProtocolError(f"a listing of {str(folder)[:200]!r}, which is not a folder")
            prefix, rows = folder and f"{folder}/", editor.tree.folder(folder).level()[0]
            for name, kind, mode, size, detail in entries:
                if name in names:
                    raise ProtocolError(f"a listing that has {name[:200]!r} twice")
                names.add(name)
                if not (detail and self._stamps.get(prefix + name) == detail and _is_read(rows.get(name))):
                    self._note(editor, prefix + name, _checked(name, kind, mode, size, detail))
            if extent in ("all", "over"):
                kept = self._base.folder(folder).level()[0] if extent == "over" else ()
                for name in [name for name in rows if name not in names and name not in kept]:
                    editor.set(prefix + name, None)
            names = names if extent == "more" else set()
            if (size_so_far := size_so_far + len(line) + len(prefix) * len(entries)) > _MAX_LISTING:
                break
        self._listed += size_so_far
        if len(listing := editor.finish()) > 2 * MAX_FILES or size_so_far > _MAX_LISTING:
            raise WorkspaceError(f"the workspace has grown past the limit of {2 * MAX_FILES:,} files")
        return listing

    def _note(self, editor: Editor, path: str, node: Node | None) -> None:
        if node != editor.tree.get(path):
            editor.set(path, node)
        if node and node.kind not in ("dir", "link"):
            self._unread.add(path)

    async def capture(self, channel: Channel, wanted: Callable[[str], bool]) -> tuple[Tree, dict[str, str]]:
        """Return a tree of the known and wanted paths, and the reason for each wanted path that could not be read."""
        fetching, missed = await by_size(len(self._unread), self._choose, wanted)
        self.is_behind = False
        if fetching:
            async with channel.call("fetch", root=self._root) as call:
                await _send_paths(call, fetching)
                self.listing, stamps = await call.parse(lambda data: self._read_files(data, fetching, missed))
                self._stamps |= stamps
                self._unread -= stamps.keys()
                self.is_behind = bool(fetching.keys() - stamps.keys() - missed.keys())
                await call.result()
        return await by_size(len(self._unread), self.listing.updated, dict.fromkeys(self._unread)), missed

    def _choose(self, wanted: Callable[[str], bool]) -> tuple[dict[str, Node], dict[str, str]]:
        """Return the files to fetch, and the paths that cannot be read."""
        nodes = ((path, self.listing.get(path)) for path in self._unread)
        unread = {path: n for path, n in nodes if n and n.kind not in ("dir", "link") and not _is_read(n)}
        self._unread = set(unread)
        fetching, missed, room = {}, {}, MAX_TOTAL_BYTES
        for path, node in sorted(unread.items(), key=lambda item: item[1].size):
            if node.kind == "special" or not wanted(path):
                continue
            if node.kind == "unreadable":
                missed[path] = node.content
            elif node.size > min(MAX_FILE_BYTES, room):
                limits = f"{MAX_FILE_BYTES >> 30} GiB a file, or {MAX_TOTAL_BYTES >> 30} GiB in all"
                missed[path] = f"over the limit of {limits}"
            else:
                fetching[path], room = node, room - node.size
        return fetching, missed

    def _read_files(
        self, data: StreamReader, files: dict[str, Node], missed: dict[str, str]
    ) -> tuple[Tree, dict[str, str]]:
        """Return the listing with these files' contents, and their stamps."""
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

        editor, stamps = Editor(self.listing), {}
        for path, listed in files.items():
            ending: list[str] = []
            node = self.store.put(content(ending), listed.mode)
            if not ending[1]:
                editor.set(path, node)
                stamps[path] = ending[0]
            elif ending[1] != os.strerror(errno.ENOENT):
                missed[path] = ending[1]
        return editor.finish(), stamps

    async def fill(self, channel: Channel, tree: Tree, host_times: bool, site: Site | None = None) -> None:
        """Write a tree into the new workspace. With an overlay, write only how it differs from the base."""

        def plan() -> tuple[dict[str, Row], dict[str, str]]:
            found = self._base.row_differences(tree)
            return self._plan(found if host_times else _in_content(found), builds_in_the_way=bool(self._uppers))

        rows, gone = await by_size(len(tree), plan)
        gone = dict.fromkeys(self._unwanted, "gone whole") | gone
        when = _host_time if host_times else lambda path, row: _JUST_BEFORE
        stamps = await site._write_files(rows, when) if site and rows else None
        self._stamps |= await self._unpack(channel, self._root, rows, gone, when) if stamps is None else stamps
        self.listing = tree

    async def restore(
        self, channel: Channel, tree: Tree, is_source: Callable[[str], bool], spared: Iterable[str] = ()
    ) -> None:
        """Change the workspace, which has just been scanned, to match `tree`. The `spared` paths are left alone.

        Files that are not sources are dated in the year 2000, so that a build never treats an old output as up to date.
        """

        def plan() -> tuple[dict[str, Row], dict[str, str], Tree]:
            found = [*_in_content(self.listing.updated(dict.fromkeys(spared)).row_differences(tree))]
            edits = {path: after and Node(*after[:4]) for path, _, after in found}
            return *self._plan(found, builds_in_the_way=True), self.listing.updated(edits)

        def when(path: str, row: Row) -> int:
            return _NOW if is_source(path) or in_git(path) else _LONG_AGO

        rows, gone, listing = await by_size(len(tree) + len(self.listing), plan)
        self._stamps |= await self._unpack(channel, self._root, rows, gone, when)
        self.listing = listing

    def _plan(self, found: _Differences, builds_in_the_way: bool) -> tuple[dict[str, Row], dict[str, str]]:
        """Return what to write, and what to remove first."""
        rows, gone, new = {}, {}, []
        for path, before, after in found:
            if after:
                rows[path] = after
            if not before:
                new.append(path)
            elif not (after and before[0] == after[0] == "dir"):
                gone[path] = "gone"
        return rows, gone | (self._unlisted_in_the_way([*gone, *new]) if builds_in_the_way else {})

    def _unlisted_in_the_way(self, paths: list[str]) -> dict[str, str]:
        """Return the paths that may hold a build output from the host, which listings leave out."""
        if not self._builds:
            return {}
        holding = {folder for path in self._builds for folder in parents(path)}
        spared = {folder for path in self._skip for folder in parents(path)}
        found = (p for p in paths if p in holding or not self._builds.isdisjoint([p, *parents(p)]))
        return {path: "gone whole" for path in found if path not in spared}

    async def bring(self, channel: Channel, root: str, rows: dict[str, Row]) -> None:
        """Write more entries under `root`, in place of any files that are there."""
        replaced = {path: "gone" for path, row in rows.items() if row[0] != "dir"}
        await self._unpack(channel, root, dict(sorted(rows.items())), replaced, _host_time)

    async def _unpack(
        self, channel: Channel, root: str, rows: dict[str, Row], gone: dict[str, str], when: Callable[[str, Row], int]
    ) -> dict[str, str]:
        """Remove `gone` and write `rows` under `root`, each folder before its entries. Return the new files' stamps."""
        if not rows and not gone:
            return {}

        def pieces() -> Iterator[bytes]:
            yield from (record([path, gone[path], 0, 0, "", 0]) for path in sorted(gone, reverse=True))
            for path, row in rows.items():
                kind, mode, size, content, _ = row
                yield record([path, kind, mode, size, content if kind == "link" else "", when(path, row)])
                yield from self.store.stream(Node(*row[:4])) if kind == "file" else ()

        def stamps(data: StreamReader) -> dict[str, str]:
            pairs = islice(chain.from_iterable(data.records()), len(rows) + 1)
            return {path: str(stamp)[:100] for path, stamp in pairs if path in rows}

        async with channel.call("unpack", root=root) as call:
            await call.send_all(pieces())
            return await call.parse(stamps)


async def _send_paths(call: Call, paths: Collection[str]) -> None:
    if len(paths) > 100:
        await call.send_all(map(record, paths))
    else:
        await call.send(b"".join(map(record, paths)))
        call.end()


def _host_time(path: str, row: Row) -> int:
    return row[4] or _JUST_BEFORE


def _in_content(found: _Differences) -> _Differences:
    return (
        (path, before, after) for path, before, after in found if not (before and after and before[:4] == after[:4])
    )


def _is_read(row: Row | Node | None) -> bool:
    return bool(row and row[0] == "file" and row[3])


def _checked(name: Any, kind: Any, mode: Any, size: Any, detail: Any) -> Node | None:
    """Return an entry of a listing as a node, or None if it has gone."""
    if name == "" and kind == "unreadable":
        raise WorkspaceError(f"the workspace cannot be read: {str(detail)[:200]}")
    sound = is_plain(name) and isinstance(detail, str) and "\0" not in detail and type(mode) is type(size) is int
    if not sound or "/" in name or size < 0 or kind not in _KINDS or len(name) + len(detail) > 8192:
        raise ProtocolError(f"a listing with the entry {str(name)[:200]!r}")
    os.fsencode(name + detail)  # a name that no file can have raises here
    if kind in ("link", "gone"):
        return link(detail) if kind == "link" else None
    return Node(kind, mode & 0o777, size * (kind == "file"), detail * (kind == "unreadable"))
