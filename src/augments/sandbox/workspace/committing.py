"""Make one commit of some changes, for a run that made none. The user's files, index and HEAD are not touched."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from augments.core.errors import WorkspaceError
from augments.core.tasks import to_thread
from augments.sandbox.workspace.applying.entries import Entry, create, has_content
from augments.sandbox.workspace.applying.plan import Target
from augments.sandbox.workspace.checkout import Checkout
from augments.sandbox.workspace.commits import add_branch, make_bare
from augments.sandbox.workspace.gitdir import GitDir, small_file
from augments.sandbox.workspace.hostgit import run_git
from augments.sandbox.workspace.lines import MAX_MERGE, Conflict, merge
from augments.sandbox.workspace.paths import in_git, is_plain, parents
from augments.sandbox.workspace.store import Node, Store

_NO_FILTER = ("unspecified", "unset")
_Blobs = dict[str, tuple[str, str]]
"""By path, a mode and an object id."""


@dataclass
class OneCommit:
    title: str = ""
    left_out: dict[str, str] = field(default_factory=dict)
    """By workspace path, the reason."""
    with_yours: list[str] = field(default_factory=list)
    """Files that include the user's uncommitted edits, because the agent's edit builds on them."""


async def commit_changes(
    git: GitDir, targets: Iterable[Target], start: str | None, branch: str, message: str, time: float
) -> OneCommit:
    """The parent is `start` if the checkout has that commit, or else its HEAD. The same input gives the same commit."""
    found = await run_git(git.own, "rev-list", "-1", "--ignore-missing", start, "--") if start else ""
    parent = (found or await run_git(git.own, "rev-list", "-1", "--ignore-missing", "HEAD", "--")).strip()
    with tempfile.TemporaryDirectory(prefix="augments-") as folder:
        checkout = await to_thread(Checkout, git, Path(folder))
        scratch = _Scratch(Path(folder), checkout.personal, parent)
        await scratch.borrow_from(git)
        made = await scratch.stage({os.path.relpath(t.full, git.work): t for t in targets}, from_start=bool(found))
        commit = await scratch.commit(message, time)
        await add_branch(scratch.folder, commit, git, branch)
        made.title = (await scratch.git("log", "-1", "--format=%h %s", commit)).strip()
    return made


class _Scratch:
    """A repository that reads the user's objects, and has none of their filters or hooks."""

    def __init__(self, top: Path, settings: Mapping[str, str], parent: str) -> None:
        self._top, self.folder, self._settings, self._parent = top, top / "scratch.git", settings, parent

    async def git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> str:
        return await run_git(self.folder, *arguments, stdin=stdin, settings=self._settings, **variables)

    async def borrow_from(self, git: GitDir) -> None:
        make_bare(self.folder, {"objectformat": (await run_git(git.own, "rev-parse", "--show-object-format")).strip()})
        (self.folder / "objects/info/alternates").write_bytes(os.fsencode(git.object_folders()[0]))
        if shallow := small_file(git.common / "shallow"):
            (self.folder / "shallow").write_bytes(shallow)
        if self._parent:
            await self.git("update-ref", "HEAD", self._parent)

    async def _read_parent(self) -> None:
        await self.git("read-tree", self._parent or "--empty")

    async def _blobs(self) -> _Blobs:
        lines = (await self.git("ls-files", "--stage", "-z")).split("\0")[:-1]
        return {line.partition("\t")[2]: (line.split(" ", 2)[0], line.split(" ", 2)[1]) for line in lines}

    async def _as_git_stores(self, files: Mapping[str, Node | None]) -> _Blobs:
        """Return the blobs that git would store for these files. Git converts line endings as the attributes say."""
        work = tempfile.mkdtemp(dir=self._top)
        present = {path: node for path, node in files.items() if node}
        await to_thread(_write_out, work, present)
        await self._read_parent()
        update = ("-C", work, "update-index", "--add", "--replace", "-z", "--stdin")
        await self.git(*update, stdin=_listed(present), GIT_WORK_TREE=work)
        return {path: blob for path, blob in (await self._blobs()).items() if path in present}

    async def stage(self, targets: Mapping[str, Target], from_start: bool) -> OneCommit:
        """Fill the index with the parent commit plus the agent's edits, without the user's uncommitted edits.

        If not `from_start`, the parent may have later commits of the user's, which must not be reverted.
        """
        await self._read_parent()
        made, committed = OneCommit(), await self._blobs()
        listed = await self.git("check-attr", "--cached", "-z", "--stdin", "filter", stdin=_listed(targets))
        words = listed.split("\0")  # for each file: its path, the attribute's name, and its value
        filters = {path: name for path, name in zip(words[::3], words[2::3], strict=False) if name not in _NO_FILTER}
        for path, target in targets.items():
            if reason := _reason_to_leave_out(path, target, committed, filters.get(path)):
                made.left_out[target.name] = reason
        targets = {path: target for path, target in targets.items() if target.name not in made.left_out}
        before = await self._as_git_stores({path: target.before for path, target in targets.items()})
        after = await self._as_git_stores({path: target.after for path, target in targets.items()})
        for path, target in sorted(targets.items()):
            if (ours := committed.get(path)) in (base := before.get(path), theirs := after.get(path)):
                continue
            if base and ours and theirs and (merged := await self._merged(base, ours, theirs, target)):
                after[path] = merged
            elif not (from_start or has_content(target.full, target.before)):
                made.left_out[target.name] = "you have changed the same lines since; without --branch, use --merge"
                after.pop(path, None)
                committed.pop(path, None)
            elif theirs:
                made.with_yours.append(target.name)
        await self._read_parent()
        lines = [f"0 {committed[path][1]}\t{path}" for path in targets if path in committed and path not in after]
        lines += [f"{mode} {blob}\t{path}" for path, (mode, blob) in after.items()]
        await self.git("update-index", "-z", "--index-info", stdin=_listed(lines))
        return made

    async def _merged(
        self, base: tuple[str, str], ours: tuple[str, str], theirs: tuple[str, str], target: Target
    ) -> tuple[str, str] | None:
        mode = ours[0] if base[0] == theirs[0] else theirs[0]
        if base[1] == ours[1] or base[1] == theirs[1]:
            return mode, theirs[1] if base[1] == ours[1] else ours[1]
        if all(node and node.kind == "file" and node.size <= MAX_MERGE for node in (target.before, target.after)):
            texts = [os.fsencode(await self.git("cat-file", "blob", blob)) for _, blob in (base, ours, theirs)]
            with suppress(Conflict):
                if not any(b"\0" in text for text in texts):
                    merged = merge(texts[0], texts[1], texts[2])
                    return mode, (await self.git("hash-object", "-w", "--stdin", stdin=merged)).strip()
        return None

    async def commit(self, message: str, time: float) -> str:
        tree = (await self.git("write-tree", "--missing-ok")).strip()
        date = f"@{int(time)} {datetime.fromtimestamp(time).astimezone():%z}"
        parent = ["-p", self._parent] if self._parent else []
        if parent and tree == (await self.git("rev-parse", "HEAD^{tree}")).strip():
            raise WorkspaceError("none of its changes can go into a commit; without --branch, its files are applied")
        text = message.replace("\0", "").encode(errors="replace")
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        return (await self.git("commit-tree", tree, *parent, stdin=text, **dates)).strip()


def _reason_to_leave_out(path: str, target: Target, committed: _Blobs, filter: str | None) -> str | None:
    if not is_plain(path) or in_git(path) or (target.hidden and target.hidden(target.path)):
        return "it is a hidden path"
    if target.replaces:
        return "git ignores it"
    if any(committed.get(folder, ("",))[0] == "160000" for folder in parents(path)):
        return "it is in a submodule"
    if filter and target.after:  # without it, a file would go in unencrypted, or whole in place of a pointer
        return f"git stores it through the {filter} filter, which is not run"
    return None


def _write_out(folder: str, files: Mapping[str, Node]) -> None:
    """Folders come first, so that nothing is written through a link."""
    store = Store()
    for path in files:
        os.makedirs(os.path.dirname(f"{folder}/{path}"), exist_ok=True)
    for path, node in files.items():
        create(f"{folder}/{path}", Entry(node._replace(mode=node.mode | 0o600)), store)


def _listed(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)
