"""Find where a checkout keeps its repository, by reading files alone.

A folder's `.git` can point anywhere on the host. A pointer is trusted only if it stays in the folder, or if its target
points back to the folder, which an untrusted project cannot fake.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path


def small_file(path: Path) -> bytes:
    """Return the start of a regular file, or empty bytes for a link, a FIFO or a missing file."""
    try:
        if path.is_symlink() or not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(1024 * 1024)
    except OSError:
        return b""


def _read_pointer(file: Path, prefix: str = "") -> Path | None:
    text = os.fsdecode(small_file(file)).rstrip("\r\n")
    if not text.startswith(prefix) or text == prefix or "\0" in text:
        return None
    return Path(os.path.realpath(file.parent / text.removeprefix(prefix)))


@dataclass(frozen=True)
class GitDir:
    work: Path
    own: Path
    """Holds HEAD and the index."""
    common: Path
    """Holds objects, refs and config. It differs from `own` in a linked worktree."""

    @classmethod
    def of(cls, folder: Path) -> "GitDir | None":
        folder = Path(os.path.realpath(folder))
        marker = folder / ".git"
        own = Path(os.path.realpath(marker)) if os.path.isdir(marker) else _read_pointer(marker, "gitdir: ")
        if own is None or not os.path.lexists(own / "HEAD"):
            return None
        return cls(folder, own, _read_pointer(own / "commondir") or own)

    def object_folders(self) -> list[Path]:
        """Return its own object folder and its alternates."""
        folders = [Path(os.path.realpath(self.common / "objects"))]
        for folder in folders:
            for line in os.fsdecode(small_file(folder / "info/alternates")).replace("\0", "").splitlines():
                other = Path(os.path.realpath(folder / line))
                if line and not line.startswith("#") and other not in folders and len(folders) < 8:
                    folders.append(other)
        return folders

    def belongs_to(self, folder: Path) -> bool:
        """Whether all of the repository is in `folder`, or is known to be this checkout's own."""
        homes = [Path(os.path.realpath(folder))]
        if not self.own.is_relative_to(homes[0]) and self._points_back():
            homes.append(self.common)
        places = [self.own, self.common, *self.object_folders()]
        return all(any(place.is_relative_to(home) for home in homes) for place in places)

    def _points_back(self) -> bool:
        if self.own != self.common:
            return self.own.parent.parent == self.common and _read_pointer(self.own / "gitdir") == self.work / ".git"
        setting = re.search(r'^\s*worktree = "?(.+?)"?$', os.fsdecode(small_file(self.own / "config")), re.MULTILINE)
        return setting is not None and Path(os.path.realpath(self.own / setting[1])) == self.work


def reaches_outside(folder: Path) -> bool:
    git = GitDir.of(folder)
    return git is not None and not git.belongs_to(folder)
