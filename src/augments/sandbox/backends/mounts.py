"""Mount a host folder, with its hidden files masked and its git directories read-only."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

from augments.sandbox.workspace.checkout import Checkout, still_in_history
from augments.sandbox.workspace.gitdir import GitDir
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.paths import join


class Bind(NamedTuple):
    """A path of the host, and where the sandbox sees it."""

    source: str
    target: str
    writable: bool = False
    layers: str | None = None
    """A folder for an overlay's own files. Writes then go there, and leave the source as it is."""
    optional: bool = False
    """If true, an empty folder is used when the overlay cannot be mounted."""


class MountedFolder:
    """`scratch` is a private folder for the replacement files that are mounted over hidden ones."""

    def __init__(self, path: str, source: Path, target: str, hidden: Patterns, scratch: Path) -> None:
        self._source, self._target, self._scratch = source, target, scratch
        self._guards: dict[Path, Path] = {}
        self.notices: list[str] = []
        self._masked: list[Path] = []
        self._links: dict[Path, str] = {}
        for folder, folders, files in os.walk(source):
            at = join(path, Path(folder).relative_to(source).as_posix())
            if ".git" in folders + files:
                self._protect(Path(folder), at, hidden)
            masked = [name for name in folders + files if hidden.match(join(at, name), name in folders)]
            for name in masked:
                self._mask(Path(folder, name))
            folders[:] = set(folders) - {".git", *masked}

    def binds(self, writable: bool) -> Iterator[Bind]:
        yield Bind(str(self._source), self._target, writable)
        guards = {p: s for p, s in self._guards.items() if not any(m in p.parents for m in self._masked)}
        # Mount each parent of a protected path too. Otherwise a command could rename the parent and replace it.
        for parent in {parent for path in guards for parent in path.parents if self._source in parent.parents}:
            if writable and not any(parent.is_relative_to(path) for path in guards):
                yield Bind(str(parent), self._seen_at(parent), writable=True)
        for path, shown in guards.items():
            yield Bind(str(shown), self._seen_at(path))

    def _seen_at(self, path: Path) -> str:
        return os.path.normpath(os.path.join(self._target, path.relative_to(self._source)))

    def _guard(self, path: Path, shown: Path | None = None) -> None:
        real = Path(os.path.realpath(path))
        if self._source in real.parents and real.exists():
            self._guards[real] = shown or self._guards.get(real, real)
        if path.is_symlink():
            self._links[path] = os.readlink(path)

    def _mask(self, path: Path) -> None:
        if path.is_dir() and (path / "pyvenv.cfg").exists():
            return
        blank = Path(tempfile.mkdtemp(dir=self._scratch))
        blank.chmod(0o755)
        if not path.is_dir():
            (blank := blank / "empty").touch()
        self._masked.append(Path(os.path.realpath(path)))
        self._guard(path, blank)

    def _protect(self, folder: Path, at: str, hidden: Patterns) -> None:
        self._guard(folder / ".git")
        git = GitDir.of(folder)
        if git is None or not git.common.is_relative_to(self._source):
            return
        self._guard(git.own)
        self._guard(git.common)
        self._guard(git.common / "hooks")
        if shutil.which("git"):
            scratch = Path(tempfile.mkdtemp(dir=self._scratch))
            (scratch / "config").write_bytes((checkout := Checkout(git, scratch)).config())
            self._guard(git.common / "config", scratch / "config")
            if masked := checkout.hidden(at, hidden):
                self.notices.append(still_in_history(at, masked))
                index = next(file for name, file in checkout.own_files(absent=masked) if name == "index")
                self._guard(git.own / "index", cast(Path, index))

    def restore_links(self) -> None:
        """Restore links that commands replaced, since a mount cannot protect a link. The replacement is renamed."""
        for path, target in self._links.items():
            if Path(os.path.realpath(path.parent)) != path.parent or not path.parent.is_dir():
                continue
            if not path.is_symlink() or os.readlink(path) != target:
                if os.path.lexists(path):
                    path.rename(path.with_name(f"replaced-{secrets.token_hex(3)}{path.name}"))
                path.symlink_to(target)
