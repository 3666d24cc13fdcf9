"""Create a git branch from a stored run: with the run's commits, or if it made none, one commit of its changes."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import shorten
from typing import Any

from augments.core.errors import ConfigError, WorkspaceError
from augments.core.tasks import on_thread
from augments.runner.storage.checkpoints import NAME, Checkpoints
from augments.runner.storage.log import RunLog
from augments.sandbox.workspace.applying.operations import note_branch
from augments.sandbox.workspace.changes import Changes
from augments.sandbox.workspace.commits import Bundle, branch_problem, checked, copied_head, stored_bundle
from augments.sandbox.workspace.committing import commit_changes
from augments.sandbox.workspace.gitdir import GitDir
from augments.sandbox.workspace.paths import is_ref, within
from augments.sandbox.workspace.saved import SavedWorkspace
from augments.sandbox.workspace.store import Node


@dataclass(frozen=True)
class Branched:
    folder: Path
    titles: Sequence[str]
    risky: Sequence[str]
    uncommitted: Sequence[str] = ()
    """Files whose final content differs from the run's last commit."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Files that could not go into the one commit, with the reason."""
    with_yours: Sequence[str] = ()
    warnings: Sequence[str] = ()


def _kept(checkpoints: Checkpoints) -> list[Any]:
    """What each git capability saved, whatever its id."""
    states = (state for state in checkpoints.state.values() if isinstance(state, dict))
    return [state["git_commits"] for state in states if "git_commits" in state]


def has_commits(log: RunLog) -> bool:
    """Quickly check whether the run made commits. `git commit` writes COMMIT_EDITMSG, which is never copied in."""
    file = log.folder / NAME
    data = file.read_bytes() if file.exists() else b""
    if b'"git_commits"' in data and any(kept.get("bundle") for kept in _kept(log.checkpoints())):
        return True
    saved = log.checkpoints().workspace() if b'.git/COMMIT_EDITMSG"' in data else None
    return bool(saved and any(f"{path}/.git/HEAD".removeprefix("./") in saved.original for path in _moved(saved)))


def _moved(saved: SavedWorkspace) -> list[str]:
    """The repositories in which a branch or HEAD has changed."""
    refs = (path for path, _, node in saved.original.differences(saved.current) if node and is_ref(path))
    return sorted({f"/{path}".rpartition("/.git/")[0][1:] or "." for path in refs})


async def _bundles(
    run_id: str, checkpoints: Checkpoints, saved: SavedWorkspace, named: str | None
) -> dict[str, Bundle]:
    """Return the bundles that a git capability made. If there are none, build them from the stored repositories."""
    kept = _kept(checkpoints)
    made = [each["bundle"] for each in kept if each.get("bundle")]
    if bundles := {posixpath.normpath(path): Bundle(path, commit, Node(*file)) for path, commit, file in made}:
        return bundles
    if problems := [each["problem"] for each in kept if "problem" in each]:
        problem = problems[0]
        raise WorkspaceError(
            f"the run {run_id} could not keep its commits: {problem}; without --branch, its changed files are applied"
        )
    for path in _moved(saved):
        # A repository that the agent created inside a user's folder, as a test might, has no checkout on the host.
        is_own = path in (*saved.facts["origins"], ".") or f"{path}/.git/HEAD" in saved.original
        if path == named or (is_own and not any(within(path, outer) for outer in bundles)):
            bundle = await stored_bundle(saved.original, saved.current, path)
            if bundle:
                bundles[path] = bundle
    return bundles


async def make_branch(log: RunLog, name: str, to: Path | None, repository: str | None = None) -> Branched:
    """Make a new branch in the checkout that the run's files came from, or in `to`.

    `repository` is a path in the workspace. It is needed only if there are commits, or changes, in several.
    """
    if problem := branch_problem(name):
        raise ConfigError(problem)
    checkpoints, named = log.checkpoints(), repository and posixpath.normpath(repository)
    saved, changes = checkpoints.workspace(), checkpoints.changes()
    if saved and (bundles := await _bundles(log.run_id, checkpoints, saved, named)):
        if (named or next(iter(bundles))) not in bundles or (len(bundles) > 1 and not named):
            names = " or ".join(map(repr, bundles))
            raise ConfigError(f"--branch brings all the commits of one repository; as the PATH, give {names}")
        async with checked(bundles[named or next(iter(bundles))], saved.original, changes.hidden) as commits:
            folder = await commits.make_branch(name, changes.origins, to)
            made = Branched(folder, commits.titles, commits.risky, await commits.lacking(changes))
    else:
        made = await _as_one_commit(log, changes, saved, name, to, named)
    lacking = {*made.uncommitted, *made.left_out}
    files = {change.path: change.after for change in changes if change.path not in lacking}
    return replace(made, warnings=await on_thread(note_branch, changes._receipts, changes._destination, name, files))


async def _as_one_commit(
    log: RunLog, changes: Changes, saved: SavedWorkspace | None, name: str, to: Path | None, under: str | None
) -> Branched:
    if not changes:
        raise WorkspaceError(f"the run {log.run_id} made no commits and changed no files")
    chosen = changes._chosen([under] if under else None)
    targets = [t for c in chosen if (t := changes._destination.target(c.path, c.before, c.after, to))]
    homes = {folder: _checkout_of(Path(folder)) for folder in {os.path.dirname(target.full) for target in targets}}
    checkouts = sorted({git for git in homes.values() if git}, key=lambda git: len(git.work.parts))
    if not checkouts:
        raise ConfigError(f"the changes of run {log.run_id} go to no git checkout; name one with --to DIR")
    git = checkouts[0]
    if other := next((other for other in checkouts if not other.work.is_relative_to(git.work)), None):
        raise ConfigError(f"the changes go to both {git.work} and {other.work}; give a PATH to choose one checkout")
    targets = [target for target in targets if homes[os.path.dirname(target.full)] == git]
    start = await copied_head(saved.original, _top_in_workspace(changes, git)) if saved else None
    made = await commit_changes(git, targets, start, name, _message(log), log.start["time"])
    elsewhere = {change.path for change in changes} - {target.name for target in targets}
    left_out = dict.fromkeys(sorted(elsewhere), f"it is not {f'under {under}' if under else f'part of {git.work}'}")
    left_out |= made.left_out
    risky = [path for path in changes.risky if path not in left_out]
    return Branched(git.work, [made.title], risky, left_out=left_out, with_yours=made.with_yours)


def _checkout_of(folder: Path) -> GitDir | None:
    return next(filter(None, map(GitDir.of, [folder, *folder.parents])), None)


def _top_in_workspace(changes: Changes, git: GitDir) -> str:
    origins = ((entry, origin) for entry, origin in changes.origins.items() if origin)
    inside = (posixpath.join(entry, inner) for entry, origin in origins if (inner := within(str(git.work), origin)))
    return posixpath.normpath(next(inside, "."))


def _message(log: RunLog) -> str:
    """The task's first line is the subject."""
    task = log.task.strip() or f"Changes of run {log.run_id}"
    subject = shorten(task.partition("\n")[0], 72, placeholder="...")
    body = "" if task == subject else f"{task}\n\n"
    return f"{subject}\n\n{body}Augments-Run: {log.run_id}\n"
