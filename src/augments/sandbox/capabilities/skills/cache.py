"""Cached clones for skills and plugins. A clone becomes visible only when complete, and then never changes."""

import hashlib
import re
import shutil
import time
from itertools import pairwise
from pathlib import Path

from filelock import FileLock

from augments.core.errors import ConfigError, WorkspaceError
from augments.core.state_dir import state_folder
from augments.sandbox.capabilities.skills.front_matter import Warn
from augments.sandbox.workspace.hostgit import clone, without_credentials
from augments.sandbox.workspace.manifest import GitSource
from augments.sandbox.workspace.paths import join

REFRESH = 3600
"""The default number of seconds for which a clone is reused."""
_GRACE = 7 * 24 * 3600
"""Seconds for which a replaced clone stays, for runs that still read from it."""


def shown_as(source: GitSource) -> str:
    return join(without_credentials(source.url).rstrip("/"), source.subdir)


def cached_folder(source: GitSource, refresh: float, warn: Warn) -> Path:
    """The source's `subdir` in a clone. This blocks."""
    top = cached_clone(source.url, source.ref, refresh, warn)
    if not (folder := (top / source.subdir).resolve()).is_relative_to(top):
        raise ConfigError(f"{shown_as(source)} is a link that leaves the repository")
    return folder


def cached_clone(url: str, ref: str | None, refresh: float, warn: Warn) -> Path:
    home = state_folder("skills-v1") / hashlib.sha256(repr((url, ref)).encode()).hexdigest()[:32]
    home.mkdir(exist_ok=True)
    with FileLock(home / "lock"):
        made = sorted(int(clone.name) for clone in home.glob("[0-9]*"))
        pinned = re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", ref or "")
        if made and (pinned or _age(made[-1]) < refresh):
            return home / str(made[-1])
        for old, successor in pairwise(made):
            if _age(successor) > _GRACE:
                shutil.rmtree(home / str(old))
        shutil.rmtree(draft := home / "draft", ignore_errors=True)
        draft.mkdir()
        try:
            clone(url, ref, draft)
        except WorkspaceError as error:
            if not made:
                raise
            warn(f"an earlier clone is used: {error}")
            return home / str(made[-1])
        shutil.rmtree(draft / ".git")
        return draft.rename(home / str(time.time_ns()))


def _age(made: int) -> float:
    return (time.time_ns() - made) / 1e9
