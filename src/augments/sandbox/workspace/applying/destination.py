"""Where on the host a workspace's changes are written, and which of those paths are risky."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from augments.sandbox.workspace.applying.plan import Target
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.paths import join, parents, within
from augments.sandbox.workspace.store import Node

# Files that a shell, an editor, git or CI runs or loads automatically.
_AUTO_RUN = """
.envrc .direnv/ .mise.toml mise.toml .mise/ .tool-versions
**/.github/workflows/ **/.github/actions/ **/.gitea/workflows/ **/.forgejo/workflows/ .gitlab-ci.yml .gitlab/
.circleci/ .buildkite/ .ci/ .travis.yml .drone.yml .woodpecker* jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml
.husky/ .githooks/ .git-hooks/ githooks/ .hooks/ .pre-commit-config.y*ml lefthook.y*ml .lefthook* .gitmodules .lfsconfig
.vscode/ .idea/ .devcontainer/ .devcontainer.json .dir-locals.el .exrc .nvim.lua .claude/ .cursor/ .mcp.json
.npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs sitecustomize.py usercustomize.py
.bashrc .bash_profile .profile .zshrc .zshenv .zprofile .gitconfig
"""


@dataclass(frozen=True)
class Destination:
    origins: Mapping[str, str | None] = field(default_factory=dict)
    hide: Sequence[str] = ()
    watched: Sequence[str] = ()
    """Host paths that count as risky besides the usual names: the agent file, hook folders."""
    artefacts: Sequence[str] = ()
    """Ignored files that `outputs` names. They replace an older copy, which the agent never saw."""
    synced: Mapping[str, Sequence[Node | None]] = field(default_factory=dict)
    """By `sync_key`: a record's original and applied files, merged with the user's edits that a sync brought in."""

    @cached_property
    def _hidden(self) -> Patterns:
        return Patterns(pattern.lower() for pattern in self.hide)

    @cached_property
    def _auto_run(self) -> Patterns:
        return Patterns(_AUTO_RUN.split())

    def _entry(self, path: str) -> str:
        return next((entry for entry in [path, *reversed(parents(path))] if entry in self.origins), ".")

    def home(self, path: str) -> tuple[str, str] | None:
        """Return the host folder that a workspace path came from, and the path relative to it."""
        entry = self._entry(path)
        if (origin := self.origins.get(entry)) is None:
            return None
        return os.path.split(origin) if entry == path else (origin, within(path, entry) or path)

    def is_risky(self, path: str, after: Node | None) -> bool:
        """True if the host may run this file automatically."""
        full = Path(*home).as_posix().lower() if (home := self.home(path)) else ""
        # The entry's source folder can itself be risky, and a link can replace a risky folder.
        names = [path.lower(), "/".join(full.split("/")[-path.count("/") - 3 :]).lstrip("/")]
        if after and after.kind == "link":
            names.append(f"{path.lower()}/workflows/x")
        if any(name and self._auto_run.match(name) for name in names):
            return True
        return any(within(full, watched.lower()) for watched in self.watched)

    def target(
        self, path: str, before: Node | None, after: Node | None, to: str | os.PathLike[str] | None
    ) -> Target | None:
        """Return where a change is written, which is under `to` if that is given. None if it has no host folder."""
        home, entry = self.home(path), self._entry(path)
        if to is not None:
            if home is None and not os.path.lexists(Path(to, path)):
                before = None  # the user never had it, so it is new to them
            home, entry = (os.fspath(to), path), "."
        elif home is None or (entry == path and after and after.kind == "link"):
            return None
        base = "." if entry == path else entry

        def is_hidden(inner: str) -> bool:
            return self._hidden.match(join(base, inner).lower())

        return Target(path, os.path.realpath(home[0]), home[1], before, after, is_hidden, path in self.artefacts)
