"""Rebuild a checkout's repository for the sandbox, with its history but without its hooks, filters or secrets.

Git never opens the user's repository. It only sees a copy of the index in a folder of ours, so no hook, filter or
fsmonitor of the checkout can run.
"""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from augments.core.errors import WorkspaceError
from augments.sandbox.workspace.gitdir import GitDir, small_file
from augments.sandbox.workspace.hostgit import GitProcess, without_credentials
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.paths import join
from augments.sandbox.workspace.store import MAX_FILE_BYTES

_OWN = re.compile(r"HEAD|ORIG_HEAD|(MERGE|CHERRY_PICK|REVERT|REBASE)_HEAD|MERGE_M(SG|ODE)|rebase-\w+|sequencer")
# `git pack-refs` writes a ref to `packed-refs` before it removes the loose one, so the loose ones are read first.
_COMMON = ("refs", "packed-refs", "reftable", "shallow", "logs/refs/stash")
_OBJECT_FOLDER, _LOOSE = re.compile(r"[0-9a-f]{2}|pack"), re.compile(r"[0-9a-f]+")
_PACK = re.compile(r"pack-\w+\.(pack|idx|promisor)")
PASSES = 20
_IDENTITY = {"user.name": "Agent", "user.email": "agent@sandbox.invalid"}
_FORMAT = re.compile(r"core\.repositoryformatversion|extensions\.(objectformat|refstorage)")
_PERSONAL = re.compile(r"user\.(name|email)|core\.(autocrlf|eol)")
_HARMLESS = re.compile(
    r"core\.(filemode|ignorecase|symlinks|precomposeunicode|sparsecheckout(cone)?)|index\.sparse"
    r"|remote\..+\.(url|fetch|promisor|partialclonefilter)|branch\..+\.(remote|merge)|submodule\.(.+\.)?(url|active)"
)


def _config_text(settings: Iterable[tuple[str, str]]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        lines.append(f"[{section}{' ' + quoted(subsection) if subsection else ''}]\n\t{name} = {quoted(value)}\n")
    return os.fsencode("".join(lines))


class Checkout:
    """`scratch` is an empty folder that outlives this object."""

    def __init__(self, git: GitDir, scratch: Path) -> None:
        self.git, self._scratch = git, scratch
        self._draft = scratch / ".git"
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        personal = self._settings([config_home / "git/config", Path.home() / ".gitconfig"], "--includes")
        self._own = self._settings([git.common / "config", git.own / "config.worktree"], "--no-includes")
        self.personal = _IDENTITY | {key: value for key, value in personal + self._own if _PERSONAL.fullmatch(key)}
        """The settings for the committer's identity and for line endings."""
        # The checkout's own core.excludesFile could name any file of the host, so only the user's counts.
        excludes = Path(dict(personal).get("core.excludesfile") or config_home / "git/ignore").expanduser()
        self.excludes = small_file(excludes.resolve()) + b"\n" + small_file(self._inside(git.common, "info/exclude"))
        self.hooks_path = dict(personal + self._own).get("core.hookspath")
        self.index_time = time.time_ns()
        """Git assumes that a file is unchanged if it is older than the index and has the time that the index lists."""
        self._prepare_draft()
        self.tracked = self._index("ls-files", "-z")

    @staticmethod
    def _inside(folder: Path, name: str) -> Path:
        """Return a path in the repository. If links lead outside it, return a path that does not exist."""
        real = Path(os.path.realpath(folder / name))
        return real if real.is_relative_to(folder) else Path(os.devnull, "absent")

    def _git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> list[str]:
        """Run git, and return its output split at NULs."""
        return GitProcess(self._draft, arguments, stdin, {}, variables, self._scratch).output().split("\0")[:-1]

    def _settings(self, files: list[Path], includes: str) -> list[tuple[str, str]]:
        lines = [
            line
            for file in files
            if os.path.isfile(file)
            for line in self._git("config", "--file", str(file), includes, "--list", "-z")
        ]
        return [(line.partition("\n")[0], line.partition("\n")[2] if "\n" in line else "true") for line in lines]

    def _prepare_draft(self) -> None:
        for folder in ("refs", "objects"):
            (self._draft / folder).mkdir(parents=True)
        (self._draft / "HEAD").write_text("ref: refs/heads/main\n")
        layout = [(key, value) for key, value in self._own if _FORMAT.fullmatch(key) and "refstorage" not in key]
        (self._draft / "config").write_bytes(_config_text(layout))
        for file in [self.git.own / "index", *self.git.own.glob("sharedindex.*")]:
            with suppress(FileNotFoundError):
                if file.is_file() and not file.is_symlink():
                    self.index_time = min(self.index_time, file.stat().st_mtime_ns)
                    shutil.copyfile(file, self._draft / file.name)

    def _index(self, *arguments: str, paths: Iterable[str] = ()) -> list[str]:
        stdin = b"".join(os.fsencode(path) + b"\0" for path in paths)
        return self._git(*arguments, stdin=stdin, GIT_OBJECT_DIRECTORY=str(self.git.object_folders()[0]))

    def _skip_worktree(self, paths: list[str]) -> None:
        """Mark these files skip-worktree. Git cannot do that for a file that has a merge conflict."""
        try:
            self._index("update-index", "--skip-worktree", "-z", "--stdin", paths=paths)
        except WorkspaceError:
            unmerged = {line.partition("\t")[2] for line in self._index("ls-files", "-z", "--unmerged")}
            if names := ", ".join(sorted(unmerged.intersection(paths))):
                raise WorkspaceError(
                    f"{names}: a merge conflict in a hidden or Git LFS file; resolve it in your checkout first"
                ) from None
            raise

    def config(self) -> bytes:
        kept = [(key, value) for key, value in self._own if _FORMAT.fullmatch(key) or _HARMLESS.fullmatch(key)]
        clean = [(without_credentials(key), without_credentials(value)) for key, value in kept]
        return _config_text([*self.personal.items(), ("core.untrackedcache", "false"), *clean])

    def hidden(self, at: str, patterns: Patterns) -> list[str]:
        """The tracked files that the patterns hide, when the checkout is at this path of the workspace."""
        return [path for path in dict.fromkeys(self.tracked) if patterns.match(join(at, path))]

    def own_files(self, absent: list[str]) -> Iterator[tuple[str, Path | bytes]]:
        """The settings and index of the sandbox's `.git`. Tracked files that are `absent` will not look deleted."""
        skipped = list(absent)
        if any(path.endswith(".gitattributes") for path in self.tracked):
            # The sandbox has no LFS filter, so these files differ from their pointers. `--assume-unchanged` would
            # hide that too, but lets `git stash` and `git reset --hard` write the pointers over them.
            skipped += self._index("ls-files", "-z", "--", ":(attr:filter=lfs)")
        if skipped:
            self._skip_worktree(skipped)
        yield from (("config", self.config()), ("info/exclude", self.excludes))
        yield from ((file.name, file) for file in self._draft.glob("*index*"))

    def objects(self) -> dict[str, dict[str, os.DirEntry[str]]]:
        """The files that hold objects, by their folder in `objects` and their name. Packs are listed last."""
        found: dict[str, dict[str, os.DirEntry[str]]] = {}
        for top in reversed(self.git.object_folders()):
            for folder in _entries(str(top)):
                if _OBJECT_FOLDER.fullmatch(folder.name) and folder.is_dir(follow_symlinks=False):
                    is_object = (_PACK if folder.name == "pack" else _LOOSE).fullmatch
                    files = (file for file in _entries(folder.path) if file.is_file(follow_symlinks=False))
                    found.setdefault(folder.name, {}).update((f.name, f) for f in files if is_object(f.name))
        return found

    def _refs(self) -> Iterator[tuple[str, str]]:
        own = [name for name in os.listdir(self.git.own) if _OWN.fullmatch(name)]
        for folder, names in ((self.git.common, _COMMON), (self.git.own, [*own, "info/sparse-checkout"])):
            for name in names:
                if self._inside(folder, name) == folder / name:
                    yield from (found for found in _files(folder, name) if not found[0].endswith(".lock"))

    def refs(self) -> dict[str, tuple[bytes, int]]:
        """The content and time of each ref. They are read again if git packs them meanwhile."""
        for _ in range(PASSES):
            refs = {name: _read(file) for name, file in self._refs()}
            if None not in refs.values():
                break
        return {name: found for name, found in refs.items() if found}


def still_in_history(at: str, hidden: list[str]) -> str:
    names = ", ".join(join(at, path) for path in hidden[:5]) + (" and more" if hidden[5:] else "")
    return f"{names}: hidden, but tracked, so the agent can still read it in git's history"


def _read(path: str) -> tuple[bytes, int] | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return file.read(min((info := os.fstat(file.fileno())).st_size, MAX_FILE_BYTES + 1)), info.st_mtime_ns
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as listing:
        return sorted(listing, key=attrgetter("name"))
    return []


def _files(base: Path, name: str) -> Iterator[tuple[str, str]]:
    """The regular files at or under `base/name`, named from `base`."""
    if os.path.isfile(path := f"{base}/{name}") and not os.path.islink(path):
        yield name, path
    for child in _entries(path):
        if child.is_dir(follow_symlinks=False):
            yield from _files(base, join(name, child.name))
        elif child.is_file(follow_symlinks=False):
            yield join(name, child.name), child.path
