"""Add a checkout's repository to a tree, consistently even while git changes it.

Refs are read first, since git writes an object before a ref to it. It also writes a pack before it removes what that
replaces, so an object that one listing misses is found by the next.
"""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial

from augments.core.errors import WorkspaceError
from augments.sandbox.workspace.building import Stamp, TreeBuilder
from augments.sandbox.workspace.checkout import PASSES, Checkout


class GitObjects:
    def __init__(self, checkout: Checkout, at: str, tree: TreeBuilder, hidden: list[str]) -> None:
        """List the repository as the folder `at`. `hidden` are the tracked files that the sandbox does not get."""
        self._checkout, self._at, self._tree = checkout, at, tree
        for name in ("objects", "refs"):
            tree.add_folder(f"{at}/{name}")
        for name, content in checkout.own_files(absent=hidden):
            size = len(content) if isinstance(content, bytes) else content.stat().st_size
            tree.add_file(f"{at}/{name}", content, 0o644, size, checkout.index_time * (name == "index"))
        for name, (data, modified) in checkout.refs().items():
            tree.add_file(f"{at}/{name}", data, 0o644, len(data), modified)
        self._listed = checkout.objects()
        for folder, files in self._listed.items():
            tree.add_folder(path := f"{at}/objects/{folder}")
            # An object never changes, so its name and inode are enough of a stamp.
            tree.add_files(path, [(name, file.inode()) for name, file in files.items()], "", partial(_find, files))

    def complete(self, gone: Container[str]) -> None:
        """Add what git has written since the listing. `gone` are the listed paths that could not be read."""
        for _ in range(PASSES):
            self._listed = {folder: self._without(folder, gone) for folder in self._listed} if gone else self._listed
            new = [*self._add_new()]
            if not (gone := self._tree.read()) and "pack" not in new:
                break
        else:
            work = self._checkout.git.work
            raise WorkspaceError(f"git keeps repacking the repository of {work}; try again once it has ended")
        for name in (packs := self._listed.get("pack", {})):
            stem = name.rpartition(".")[0]
            if not (f"{stem}.pack" in packs and f"{stem}.idx" in packs):  # a pack and its index are useless apart
                self._tree.remove(f"{self._at}/objects/pack/{name}")

    def _without(self, folder: str, gone: Container[str]) -> dict[str, os.DirEntry[str]]:
        return {n: file for n, file in self._listed[folder].items() if f"{self._at}/objects/{folder}/{n}" not in gone}

    def _add_new(self) -> Iterator[str]:
        """Yield the folder of each new file."""
        for folder, files in self._checkout.objects().items():
            listed = self._listed.setdefault(folder, {})
            for name in files.keys() - listed.keys():
                listed[name] = files[name]
                if not self._tree.kind(path := f"{self._at}/objects/{folder}/{name}"):
                    self._tree.add_file(path, *_find(files, (name,))[:3])
                    yield folder


def _find(files: dict[str, os.DirEntry[str]], stamp: Stamp) -> tuple[str, int, int, int]:
    file, size = files[stamp[0]], 0
    with suppress(FileNotFoundError):  # reading it will show that it has gone
        size = file.stat().st_size
    return file.path, 0o644, size, 0
