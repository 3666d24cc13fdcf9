"""Find the larger project that a folder is one package of."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from augments.core.text import decode
from augments.sandbox.workspace.gitdir import GitDir, small_file
from augments.sandbox.workspace.ignore import Patterns, lines_of
from augments.sandbox.workspace.manifest import LocalDir, Manifest
from augments.sandbox.workspace.paths import parents

# The file that a package has, the file above it that declares a workspace, and the text that shows it does.
_WORKSPACES = (
    ("package.json", "pnpm-workspace.yaml", r"packages"),
    ("package.json", "package.json", r'"workspaces"\s*:'),
    ("package.json", "lerna.json", r"\{"),
    ("Cargo.toml", "Cargo.toml", r"(?m)^\s*\[workspace[].]"),
    ("pyproject.toml", "pyproject.toml", r"(?m)^\s*\[tool\.uv\.workspace]"),
    ("go.mod", "go.work", r"\buse\b"),
    ("pom.xml", "pom.xml", r"<modules>"),
    *((f"build.gradle{a}", f"settings.gradle{b}", r"\binclude") for a in ("", ".kts") for b in ("", ".kts")),
)


def _above(folder: Path) -> Iterator[Path]:
    """Yield the folders above this one, up to the top of its checkout. Always stop below the home folder."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    while not os.path.lexists(folder / ".git") and not home.is_relative_to(folder.parent):
        yield (folder := folder.parent)


def _declaration(folder: Path) -> Path | None:
    """The outermost file above a package that declares a workspace of its kind."""
    kinds = [(name, text) for own, name, text in _WORKSPACES if os.path.exists(folder / own)]
    for above in reversed([*_above(folder)] if kinds else []):
        for name, text in kinds:
            if re.search(text, decode(small_file(above / name), "replace")):
                return above / name
    return None


def project_top(folder: Path) -> Path:
    """The top of the checkout that a folder is part of, or else of its workspace, or else the folder itself."""
    top = [folder, *_above(folder)][-1]
    if not (git := GitDir.of(top)):
        return declared.parent if (declared := _declaration(folder)) else folder
    inner, ignored = folder.relative_to(top).as_posix(), Patterns(lines_of(small_file(git.common / "info/exclude")))
    for above in parents(inner):
        ignored.add(above, lines_of(small_file(top / above / ".gitignore")))
    return folder if ignored.match(inner, is_dir=True) else top


def partial_projects(manifest: Manifest) -> Iterator[str]:
    """A warning if the workspace is one package of a larger one."""
    if isinstance(entry := manifest.entries.get("."), LocalDir):
        folder = Path(os.path.realpath(entry.path))
        if (declared := _declaration(folder)) and (top := project_top(folder)) != folder:
            yield (
                f"{folder} is one package of the workspace in {declared}, so its siblings, hoisted dependencies and "
                f"history stay out; to bring them, set the entry's path to {top} and workspace.workdir to "
                f"{folder.relative_to(top)}"
            )
