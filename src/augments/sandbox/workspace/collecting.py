"""Walk what a manifest names, to make its inventory. Nothing here touches a sandbox."""

import errno
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from augments.core.errors import ConfigError, WorkspaceError
from augments.core.state_dir import state_root
from augments.core.tasks import SingleFlight, on_own_thread
from augments.sandbox.workspace import batch, builds
from augments.sandbox.workspace.applying.journal import recover
from augments.sandbox.workspace.building import Stamp, TreeBuilder, check_stop
from augments.sandbox.workspace.checkout import Checkout, still_in_history
from augments.sandbox.workspace.gitdir import GitDir, small_file
from augments.sandbox.workspace.gitobjects import GitObjects
from augments.sandbox.workspace.hostgit import clone
from augments.sandbox.workspace.ignore import CACHES, Patterns, lines_of
from augments.sandbox.workspace.inventory import Inventory, require_sources
from augments.sandbox.workspace.manifest import Dir, Entry, File, GitRepo, LocalDir, LocalFile, Manifest, Mount
from augments.sandbox.workspace.monorepo import partial_projects
from augments.sandbox.workspace.paths import join, parent, parents, within
from augments.sandbox.workspace.statcache import StatCache, stat_cache
from augments.sandbox.workspace.store import Store, digest_of

_Children = dict[str, os.DirEntry[str]]
_scans = SingleFlight[Inventory]()


async def take_inventory(manifest: Manifest) -> Inventory:
    """List and store what the manifest names."""
    require_sources(manifest)
    if not manifest.entries:
        return Inventory(manifest, Patterns(manifest.hidden))
    if any(isinstance(entry, LocalDir) for entry in manifest.entries.values()):
        return await _scans.run((manifest, state_root()), partial(_scan, manifest))
    return await _scan(manifest)


async def _scan(manifest: Manifest) -> Inventory:
    stop = threading.Event()
    try:
        return await on_own_thread(partial(_collect, manifest, stop))
    finally:
        stop.set()


def _collect(manifest: Manifest, stop: threading.Event) -> Inventory:
    sources = (entry.path for entry in manifest.entries.values() if isinstance(entry, LocalDir | LocalFile | Mount))
    recovered = recover(map(os.path.realpath, sources))
    with tempfile.TemporaryDirectory(prefix="augments-") as scratch, stat_cache(manifest) as cache:
        try:
            with batch.Batch(Store()) as into:
                inventory = _Collector(manifest, Path(scratch), TreeBuilder(cache, into, stop), cache).collect()
        except OSError as error:
            problem = f"cannot bring {error.filename} into the workspace: {error.strerror}"
            raise WorkspaceError(f"{problem}; list it under `hide` to skip it") from error
        if len(inventory.tree) > batch.LOOSE:
            cache.save()
    inventory.notices += recovered
    inventory.written = into.store.created
    return inventory


@dataclass
class _Source:
    """A folder that is being walked, and which of its ignored paths are copied anyway."""

    top: Path
    at: str
    include: Patterns
    tracked: set[str] = field(default_factory=set)
    behind_links: dict[str, str] = field(default_factory=dict)
    made: set[str] = field(default_factory=set)
    """The folders at or below a Makefile."""
    generated: set[str] = field(default_factory=set)
    """The sources that those Makefiles make."""
    built: set[str] = field(default_factory=set)
    """Build folders that are not ignored whole, such as one with a .gitignore of its own."""


class _Collector:
    """Lists everything first, so that a folder past the limits is refused before any of it is read."""

    def __init__(self, manifest: Manifest, scratch: Path, tree: TreeBuilder, cache: StatCache) -> None:
        self._result = Inventory(manifest, Patterns(manifest.hidden))
        self._scratch, self._tree, self._cache = scratch.resolve(), tree, cache
        self._state, self._home = str(state_root()), os.path.realpath(os.path.expanduser("~"))
        self._caches = Patterns(CACHES)
        self._histories: dict[str, GitObjects] = {}

    def collect(self) -> Inventory:
        result, entries = self._result, self._result.manifest.entries
        for path in sorted(entries, key=lambda path: len(parents(path))):
            self._make_room(path, entries[path])
            self._add_entry(path, entries[path])
        gone = self._tree.read()
        for history in self._histories.values():
            history.complete(gone)
        result.tree, result.holders = self._tree.finish(store=self._cache.file is not None)
        result.notices += partial_projects(result.manifest)
        return result

    def _make_room(self, path: str, entry: Entry) -> None:
        for folder in [*parents(path)[1:], path]:
            self._result.builds.pop(folder, None)
        for folder in parents(path)[1:]:
            if (kind := self._tree.kind(folder) or "dir") != "dir":
                raise ConfigError(f"the workspace entry {path!r} cannot be inside {folder!r}, which is a {kind}")
            self._tree.add_folder(folder)
        found = self._tree.kind(path)
        holds_anything = found or any(within(built, path) for built in self._result.builds)
        if path != "." and holds_anything and not (isinstance(entry, Dir) and found in ("dir", None)):
            self._drop(path)

    def _add_entry(self, path: str, entry: Entry) -> None:
        result = self._result
        if isinstance(entry, Dir):
            self._tree.add_folder(path)
            return
        result.origins[path] = os.path.realpath(entry.path) if isinstance(entry, LocalDir | LocalFile) else None
        if isinstance(entry, LocalFile | Mount) and entry.path.is_file():
            self._refuse_hidden(path, entry.path)
        if isinstance(entry, File):
            data = entry.content if isinstance(entry.content, bytes) else entry.content.encode(errors="replace")
            self._tree.add_file(path, data, 0o755 if entry.executable else 0o644, len(data))
            if os.path.basename(path) == ".gitignore":
                result.ignored.add(parents(path)[-1], lines_of(data))
        elif isinstance(entry, LocalFile):
            info = entry.path.stat()
            self._tree.add_file(path, entry.path, info.st_mode & 0o777, info.st_size, info.st_mtime_ns)
        elif isinstance(entry, LocalDir):
            self._add_source(path, entry.path.resolve(), entry.include)
        elif isinstance(entry, GitRepo):
            self._add_clone(path, entry)
        elif isinstance(entry, Mount):
            result.mounts[path] = entry

    def _refuse_hidden(self, path: str, source: Path) -> None:
        if any(self._result.hidden.match(name) for name in (path, source.name, source.resolve().name)):
            raise ConfigError(f"the workspace entry {path!r} names a hidden file; add '!{source.name}' to `hide`")

    def _add_clone(self, path: str, entry: GitRepo) -> None:
        folder = Path(tempfile.mkdtemp(dir=self._scratch)).resolve()
        clone(entry.url, entry.ref, folder)
        top = (folder / entry.subdir).resolve()
        if not (top.is_dir() and top.is_relative_to(folder)):
            raise ConfigError(f"the workspace entry {path!r}: the repository has no folder {entry.subdir!r}")
        self._add_source(path, top, ())

    def _add_source(self, at: str, top: Path, include: Iterable[str]) -> None:
        source = _Source(top, at, Patterns(include))
        self._tree.add_folder(at)
        first_rule = len(self._result.ignored.history)
        self._result.ignored.restart(at)
        if GitDir.of(top) is None:
            self._inherit_rules(source)
        pending = [(at, str(top), self._rules("", first_rule))]
        while pending:
            check_stop(self._tree.stop)
            pending += self._add_children(source, *pending.pop())
        for hidden, target in source.behind_links.items():
            if target in source.tracked:
                self._result.notices.append(f"{hidden} is hidden, but it links to {target}, which git tracks")
            else:
                self._drop(target)

    def _rules(self, inherited: str, first: int) -> str:
        """Return a digest of a folder's ignore rules: those from above it, and those added since number `first`."""
        added = self._result.ignored.history[first:]
        return digest_of([ascii((inherited, added)).encode()]) if added else inherited

    def _drop(self, path: str) -> None:
        self._tree.remove(path)
        for held in (self._result.dependencies, self._result.builds, self._result.checkouts, self._histories):
            for covered in [other for other in held if within(other, path)]:
                del held[covered]

    def _follow(self, source: _Source, path: str, child: os.DirEntry[str]) -> None:
        """Handle a link. If it is hidden, hide its target too. If it leads to outside dependencies, add a notice."""
        real = Path(os.path.realpath(child.path))
        if (real / "pyvenv.cfg").is_file() or child.name == "node_modules":
            if not real.is_relative_to(source.top):
                self._result.notices.append(f"{path} links to {real}, which is not brought in; see sandbox.read_paths")
        elif self._result.hidden.match(path) and source.top in real.parents and not real.name.startswith(".env"):
            source.behind_links[path] = join(source.at, real.relative_to(source.top).as_posix())

    def _add_children(self, source: _Source, at: str, folder: str, rules: str) -> Iterator[tuple[str, str, str]]:
        first_rule = len(self._result.ignored.history)
        try:
            with os.scandir(folder) as listing:
                children = {child.name: child for child in listing}
        except (FileNotFoundError, NotADirectoryError):  # it has gone since the folder above was listed
            self._tree.remove(at)
            return
        if children.pop(".git", None):
            self._add_repository(source, at, Path(folder))
        if ".gitignore" in children:
            self._result.ignored.add(at, lines_of(small_file(Path(folder, ".gitignore"))))
        if folder == self._home:
            children = self._without_dotfiles(source, at, children)
        makefiles = [Path(folder, name) for name in builds.MAKEFILES if name in children]
        if makefiles or parent(at) in source.made:
            source.made.add(at)
            source.generated.update(
                join(at, name) for file in makefiles for name in builds.generated_sources(small_file(file))
            )
        if at != source.at and builds.is_build_folder(children):
            marks = (join(at, mark) for mark in builds.BUILD_MARKS if mark in children)
            source.built.update(at for mark in marks if not self._wanted(source, mark, is_dir=False))
        rules, others = self._rules(rules, first_rule), list[os.DirEntry[str]]()
        stamps = _stamps(children.values(), "" if at == "." else f"{at}/", source.tracked, others)
        for name in self._tree.add_files(at, stamps, rules, partial(self._find, source, at, folder)):
            self._add_builds(source, join(at, name), children[name])
        for child in others:
            try:
                if self._add_child(source, path := join(at, child.name), child):
                    yield path, child.path, rules
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):  # else it has just been replaced
                    raise

    def _find(self, source: _Source, at: str, folder: str, stamp: Stamp) -> tuple[str, int, int, int] | None:
        name, mode, size, changed = stamp[:4]
        if not self._wanted(source, join(at, name), is_dir=False):
            return None
        return f"{folder}/{name}", mode & 0o777, size, changed

    def _add_child(self, source: _Source, path: str, child: os.DirEntry[str]) -> bool:
        """Add an entry that is not a regular file. Return whether it is a folder to walk."""
        result, is_dir = self._result, child.is_dir(follow_symlinks=False)
        if child.is_symlink():
            self._follow(source, path, child)
        if child.path == self._state:
            return False
        if is_dir and self._is_dependency(source, path, child):
            result.dependencies[path] = Path(child.path)
            return False
        if not self._wanted(source, path, is_dir):
            self._add_builds(source, path, child)
            return False
        info = child.stat(follow_symlinks=False)
        if stat.S_ISLNK(info.st_mode):
            self._tree.add_link(path, os.readlink(child.path), info.st_mtime_ns)
        elif stat.S_ISDIR(info.st_mode):
            self._tree.add_folder(path, info.st_mode & 0o777, info.st_mtime_ns)
        return stat.S_ISDIR(info.st_mode)

    def _add_builds(self, source: _Source, path: str, ignored: os.DirEntry[str]) -> None:
        if self._caches.match(path, ignored.is_dir(follow_symlinks=False)):
            return
        folder = parent(path)
        whole = folder in source.built or path in source.generated
        for output in [ignored.path] if whole else builds.outputs_in(ignored, folder in source.made):
            inner = path + output.removeprefix(ignored.path)
            if not (self._result.hidden.match(inner, os.path.isdir(output)) or output.startswith(str(self._scratch))):
                self._result.builds[inner] = Path(output)

    def _without_dotfiles(self, source: _Source, at: str, children: _Children) -> _Children:
        """Drop the dotfiles of a user's home, which hold keys and tokens, unless they are tracked or included."""

        def is_asked_for(path: str, is_dir: bool) -> bool:
            return path in source.tracked or source.include.match(within(path, source.at) or path, is_dir)

        kept = {n: c for n, c in children.items() if not n.startswith(".") or is_asked_for(join(at, n), c.is_dir())}
        if len(kept) < len(children):
            notice = f"{self._home} is your home, so its dotfiles are not copied, unless `include` lists them"
            self._result.notices.append(notice)
        return kept

    def _is_dependency(self, source: _Source, path: str, child: os.DirEntry[str]) -> bool:
        if path in source.tracked:
            return False
        if not (child.name == "node_modules" or os.path.isfile(f"{child.path}/pyvenv.cfg")):
            ignored = self._result.ignored.match(path, is_dir=True) and not self._result.hidden.match(path, is_dir=True)
            return (
                ignored and os.path.isfile(f"{child.path}/conda-meta/history") and not self._wanted(source, path, True)
            )
        return child.name == ".env" or not self._result.hidden.match(path, is_dir=True)

    def _wanted(self, source: _Source, path: str, is_dir: bool) -> bool:
        result = self._result
        if result.hidden.match(path, is_dir):
            return False
        if path in source.tracked or not (self._caches.match(path, is_dir) or result.ignored.match(path, is_dir)):
            return True
        is_version_pin = not is_dir and path.rpartition("/")[2] in builds.VERSION_PINS
        if is_version_pin and not result.ignored.match(parent(path), True):
            return True
        inner = within(path, source.at) or path
        return source.include.match(inner, is_dir) or (is_dir and _has_included_file(source, inner))

    def _open(self, git: GitDir) -> Checkout | None:
        if shutil.which("git") is None:
            self._result.notices.append(f"git is not installed, so {git.work} comes without its history")
            return None
        try:
            return Checkout(git, Path(tempfile.mkdtemp(dir=self._scratch)))
        except WorkspaceError as error:
            raise WorkspaceError(f"cannot read the repository of {git.work}: {error}") from None

    def _track(self, source: _Source, at: str, paths: Iterable[str]) -> None:
        prefix, folders = "" if at == "." else f"{at}/", set()
        for path in paths:
            source.tracked.add(prefix + path)
            folders.add(path.rpartition("/")[0])
        for folder in (join(at, folder or ".") for folder in folders):
            while folder not in source.tracked:
                source.tracked.add(folder)
                folder = parent(folder)

    def _add_repository(self, source: _Source, at: str, folder: Path) -> None:
        """Give the copy a complete repository of its own, whether the source is a clone, a worktree or a submodule."""
        result, git = self._result, GitDir.of(folder)
        if git and folder != source.top and not git.belongs_to(source.top):
            result.notices.append(f"{folder} comes without its history, which is kept outside {source.top}")
        elif git and (checkout := self._open(git)):
            result.ignored.restart(at)
            result.ignored.add(at, lines_of(checkout.excludes))
            self._track(source, at, checkout.tracked)
            if checkout.hooks_path:
                result.hook_folders.append(join(at, os.path.relpath(folder / checkout.hooks_path, folder)))
            listed = "\0".join([at, *checkout.tracked])
            if hidden := self._cache.remember(listed, partial(checkout.hidden, at, result.hidden)):
                result.notices.append(still_in_history(at, hidden))
            self._histories[join(at, ".git")] = GitObjects(checkout, join(at, ".git"), self._tree, hidden)
            result.checkouts[at] = str(folder)

    def _inherit_rules(self, source: _Source) -> None:
        """A folder inside a checkout follows that checkout's ignore rules, unless they ignore the folder itself."""
        git = next(filter(None, map(GitDir.of, source.top.parents)), None)
        if git is None or not (checkout := self._open(git)):
            return
        inner = source.top.relative_to(git.work).as_posix()
        lists = [(".", checkout.excludes)]
        lists += [(folder, small_file(git.work / folder / ".gitignore")) for folder in parents(inner)]
        outer = Patterns()
        for folder, data in lists:
            outer.add(folder, lines_of(data))
        tracked = [found for path in checkout.tracked if (found := within(path, inner))]
        self._track(source, source.at, tracked)
        if not outer.match(inner, is_dir=True):
            for folder, data in lists:
                self._result.ignored.add(source.at, lines_of(data), seen_as=within(inner, folder) or inner)


def _stamps(
    children: Iterable[os.DirEntry[str]], prefix: str, tracked: set[str], others: list[os.DirEntry[str]]
) -> list[Stamp]:
    """Return the stamps of the regular files, and add the other entries to `others`. This runs for every file."""
    stamps = []
    for child in children:
        try:
            if child.is_file(follow_symlinks=False):
                name, it = child.name, child.stat(follow_symlinks=False)
                is_tracked = prefix + name in tracked
                stamps.append((name, it.st_mode, it.st_size, it.st_ctime_ns, it.st_mtime_ns, it.st_ino, is_tracked))
            else:
                others.append(child)
        except (FileNotFoundError, NotADirectoryError):
            pass
    return stamps


def _has_included_file(source: _Source, inner: str) -> bool:
    """Whether an ignored folder has something in it that `include` names."""
    return bool(source.include) and any(
        source.include.match(Path(folder, name).relative_to(source.top).as_posix())
        for folder, _, names in os.walk(source.top / inner)
        for name in names
    )
