"""Validate a bundle of a sandbox's commits, and add them to a user's repository or push them to a server.

The check runs in a scratch repository that holds the history as it was copied in, which no sandbox could write.
"""

import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from augments.core.errors import ConfigError, WorkspaceError
from augments.core.git import is_stored_as
from augments.core.tasks import to_thread
from augments.sandbox.workspace.applying.destination import Destination
from augments.sandbox.workspace.changes import Changes
from augments.sandbox.workspace.gitdir import GitDir
from augments.sandbox.workspace.hostgit import run_git
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.paths import in_git, is_plain, join, parent
from augments.sandbox.workspace.store import Node, Store, blocks
from augments.sandbox.workspace.tree import Tree

MAX_BUNDLE = 100 * 1024**2
_OBJECT = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-\w+\.(pack|idx))")
_REFS = re.compile(r"HEAD|packed-refs|shallow|(refs|reftable)/.+")
_NO_BRANCH = re.compile(r"^(-|HEAD\Z|@\Z|refs/|\Z)|(^|/)[./]|\.\.|@\{|\.lock(/|\Z)|[./]\Z|[\0- \x7f~^:?*[\\]")


class Bundle(NamedTuple):
    path: str
    """Where in the workspace its repository is."""
    commit: str
    file: Node


def branch_problem(name: str) -> str | None:
    if not _NO_BRANCH.search(name) and name.isprintable():
        return None
    return f"{name!r} cannot name a branch; use a name such as fix/typo, with no space and no leading dash"


def make_bare(folder: Path, extensions: Mapping[str, str]) -> None:
    settings = "".join(f"{key} = {value}\n" for key, value in extensions.items())
    for name in ("refs/heads", "objects/info"):
        (folder / name).mkdir(parents=True)
    (folder / "config").write_text(f"[core]\nbare = true\nrepositoryformatversion = 1\n[extensions]\n{settings}")
    (folder / "HEAD").write_text("ref: refs/heads/main\n")


def _lay_out(folder: Path, original: Tree, path: str, sha256: bool) -> None:
    store, home = Store(), join(path, ".git")
    files = {name: node for name, node in original.folder(home).items() if node.kind == "file"}
    config = store.read(files["config"]).decode(errors="replace") if "config" in files else ""
    formats = dict(re.findall(r'(objectformat|refstorage) = "?(\w+)', config))
    make_bare(folder, formats | ({"objectformat": "sha256"} if sha256 else {}))
    files = {name: node for name, node in files.items() if _OBJECT.fullmatch(name) or _REFS.fullmatch(name)}
    for name in set(map(parent, files)):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, node in files.items():
        if name.startswith("objects/") and os.path.exists(stored := store.path(node.content)):
            os.symlink(stored, f"{folder}/{name}")  # so that a long history is not copied
        else:
            (folder / name).write_bytes(store.read(node))


@asynccontextmanager
async def _scratch(original: Tree, path: str, sha256: bool = False) -> AsyncIterator[Path]:
    with tempfile.TemporaryDirectory(prefix="augments-") as folder:
        await to_thread(_lay_out, Path(folder), original, path, sha256)
        yield Path(folder)


async def copied_tips(original: Tree, path: str) -> list[str]:
    """The commit of each ref that was copied in."""
    if join(path, ".git/HEAD") not in original:
        return []
    async with _scratch(original, path) as folder:
        return (await run_git(folder, "rev-list", "--no-walk", "--all")).split()


async def stored_bundle(original: Tree, current: Tree, path: str) -> Bundle | None:
    """Bundle a stored workspace's new commits: those on HEAD or, if there are none, those on the latest branch.

    Git reads only the objects and refs of the sandbox's repository. The result must still pass `checked`.
    """
    known = "".join(f"^{tip}\n" for tip in await copied_tips(original, path)).encode()
    async with _scratch(current, path) as folder:
        for start in ("HEAD", "--branches"):
            listing = ("rev-list", "-1", "--date-order", "--ignore-missing", start, "--stdin", "--")
            if commit := (await run_git(folder, *listing, stdin=known)).strip():
                await run_git(folder, "update-ref", "refs/augments/new", commit)
                create = ("bundle", "create", "bundle", "--ignore-missing", "refs/augments/new", "--stdin")
                await run_git(folder, *create, stdin=known)
                return Bundle(path, commit, await to_thread(Store().put, blocks(folder / "bundle")))
    return None


async def copied_head(original: Tree, path: str) -> str | None:
    """The commit that was checked out when the repository was copied in."""
    if join(path, ".git/HEAD") not in original:
        return None
    async with _scratch(original, path) as folder:
        return (await run_git(folder, "rev-list", "-1", "--ignore-missing", "HEAD", "--")).strip() or None


@dataclass(frozen=True)
class Commits:
    """A bundle's commits, once they have passed the check."""

    folder: Path
    bundle: Bundle
    titles: list[str]
    """The short hash and subject of each, oldest first."""
    paths: list[str]
    """The files that they change."""

    @property
    def risky(self) -> tuple[str, ...]:
        return tuple(filter(partial(Destination().is_risky, after=None), self.paths))

    async def patch(self) -> str:
        new = (self.bundle.commit, "--not", "--all")
        try:
            return await run_git(self.folder, "log", "--reverse", "--cc", "--patch", *new)
        except WorkspaceError as error:
            return f"[no diff can be shown: {error}]"

    async def unpushed(self) -> int:
        """Count the user's own commits that these build on, and that are on no known remote branch."""
        count = await run_git(self.folder, "rev-list", "--count", self.bundle.commit, "--not", "--remotes")
        return int(count) - len(self.titles)

    async def lacking(self, changes: Changes) -> list[str]:
        """Return the changed files whose content differs from the last commit."""
        entries = (await run_git(self.folder, "ls-tree", "-r", "-z", self.bundle.commit)).split("\0")[:-1]
        blobs = {join(self.bundle.path, entry.partition("\t")[2]): entry.split(None, 3)[2] for entry in entries}

        def committed(path: str, node: Node | None) -> bool:
            if node is None or path not in blobs:
                return node is None and path not in blobs
            return is_stored_as(Store().read(node), blobs[path])

        return [change.path for change in changes if not committed(change.path, change.after)]

    async def push(self, url: str, branch: str, authorization: str, direct: bool) -> None:
        """Never forces, and follows no redirect. `direct` bypasses any proxy."""
        settings = {"http.extraHeader": f"Authorization: {authorization}", "http.followRedirects": "false"}
        settings |= {f"protocol.{url.partition(':')[0]}.allow": "always"} | ({"http.proxy": ""} if direct else {})
        settings |= {"http.sslCAInfo": file} if (file := os.environ.get("SSL_CERT_FILE")) else {}
        await run_git(self.folder, "push", "--", url, f"{self.bundle.commit}:refs/heads/{branch}", settings=settings)

    async def make_branch(
        self, name: str, origins: Mapping[str, str | None], to: str | os.PathLike[str] | None
    ) -> Path:
        """Add objects and one new ref to the checkout that the repository came from, or to `to`. Return its folder."""
        origin = Destination(origins).home(self.bundle.path)
        if not (home := to or (origin and Path(*origin))):
            raise ConfigError("these commits came from no folder of yours; name a checkout with --to DIR")
        if (git := GitDir.of(Path(home))) is None:
            raise ConfigError(f"{home} is not the top of a git checkout; name one with --to DIR")
        await add_branch(self.folder, self.bundle.commit, git, name)
        return git.work


async def add_branch(scratch: Path, commit: str, git: GitDir, name: str) -> None:
    """Give a checkout one new ref, and the objects of a commit that the refs of `scratch` do not have."""
    if problem := branch_problem(name):
        raise ConfigError(problem)
    ref = f"refs/heads/{name}"
    listed = await run_git(git.own, "for-each-ref", "--format=%(objectname) %(refname)", ref)
    if listed == f"{commit} {ref}\n":
        return
    if listed or await run_git(git.own, "branch", "--show-current") == f"{name}\n":
        taken = listed.split()[1].removeprefix("refs/heads/") if listed else name  # or one beneath it
        raise WorkspaceError(f"{git.work} has a branch {taken} already, and it is left alone; choose another name")
    # Make a new pack, so that it has only the objects that the checked commits need.
    tips = (await run_git(scratch, "rev-list", "--no-walk", "--all")).split()
    revisions = "".join(f"{line}\n" for line in (commit, *(f"^{tip}" for tip in tips))).encode()
    pack = (await run_git(scratch, "pack-objects", "-q", "--revs", "new", stdin=revisions)).strip()
    try:
        await run_git(git.own, "index-pack", "--stdin", "--strict", stdin=(scratch / f"new-{pack}.pack").read_bytes())
    except WorkspaceError as error:
        raise WorkspaceError(f"{git.work} may lack the history that these commits build on: {error}") from None
    await run_git(git.own, "update-ref", "-m", "augments apply", ref, commit, "")


@asynccontextmanager
async def checked(bundle: Bundle, original: Tree, hide: Iterable[str]) -> AsyncIterator[Commits]:
    """`original` is the workspace as it was copied in. A bundle that fails the check is a `WorkspaceError`."""
    async with _scratch(original, bundle.path, len(bundle.commit) == 64) as folder:
        try:
            commits = await _check(folder, bundle, Patterns(pattern.lower() for pattern in hide))
        except WorkspaceError as error:
            raise WorkspaceError(f"the commits were refused: {error}") from None
        yield commits


async def _check(folder: Path, bundle: Bundle, hidden: Patterns) -> Commits:
    if bundle.file.size > MAX_BUNDLE or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", bundle.commit):
        raise WorkspaceError("their bundle is too large, or names no commit")
    (folder / "bundle").write_bytes(data := Store().read(bundle.file))
    await run_git(folder, "bundle", "verify", "bundle")
    heads = (await run_git(folder, "bundle", "list-heads", "bundle")).splitlines()
    if [head.partition(" ")[0] for head in heads] != [bundle.commit]:
        raise WorkspaceError(f"their bundle must hold one ref, at {bundle.commit}")
    # Fetching from a bundle checks no objects before git 2.46.
    await run_git(folder, "index-pack", "--stdin", "--fix-thin", "--strict", stdin=data.partition(b"\n\n")[2])
    new = (bundle.commit, "--not", "--all")
    await run_git(folder, "rev-list", "--objects", "--quiet", *new)
    if await run_git(folder, "cat-file", "-t", bundle.commit) != "commit\n":
        raise WorkspaceError(f"{bundle.commit} is not a commit")
    if await run_git(folder, "rev-list", "--max-parents=0", *new) and await run_git(folder, "rev-list", "-1", "--all"):
        raise WorkspaceError("they do not descend from the history that was copied in")
    names = await run_git(folder, "log", "--format=", "--name-only", "--no-renames", "-c", "-z", *new)
    paths = sorted(set(names.split("\0")) - {""})
    for path in paths:
        if in_git(path) or not is_plain(path) or hidden.match(join(bundle.path, path).lower()):
            raise WorkspaceError(f"they touch {path!r}, which is hidden or in .git")
    titles = await run_git(folder, "log", "--reverse", "--topo-order", "-z", "--format=%h %s", *new)
    return Commits(folder, bundle, titles.split("\0")[:-1], paths)
