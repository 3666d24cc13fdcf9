"""Find the skills in a folder, and the files of each. Links are followed only where they stay in the folder."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from augments.core.errors import ConfigError
from augments.sandbox.capabilities.skills import front_matter
from augments.sandbox.capabilities.skills.front_matter import SkillText, Warn
from augments.sandbox.workspace.ignore import Patterns
from augments.sandbox.workspace.manifest import Dir, Entry, LocalFile

MAX_BYTES = 1_000_000
MAX_FILES = 10_000
_NEVER = (".git", "__pycache__")


@dataclass(frozen=True)
class Skill:
    text: SkillText
    origin: str
    files: Callable[[Patterns], dict[str, Entry]]
    """Takes the hidden patterns, and returns the entries of the skill's folder. This blocks."""
    lazy: bool = False

    @property
    def folder(self) -> str:
        """Its name, with the characters that are unsafe in a folder name replaced."""
        return re.sub(r"[^\w.-]+", "-", self.text.name)[:60].strip(".-") or "skill"


def discover(source: Path, shown: str, lazy: bool, warn: Warn) -> Iterator[Skill]:
    """`shown` is the folder's name in messages to the user."""
    top = Path(os.path.realpath(source))
    if not top.is_dir():
        raise ConfigError(f"the skills source {shown} is not a folder")
    seen = set()
    for folder, folders, files in os.walk(top, onerror=lambda error: warn(f"{error.filename}: {error.strerror}")):
        folders[:] = sorted(set(folders).difference(_NEVER))
        for name in sorted(name for name in files if name.lower() == "skill.md")[:1] + folders:
            path = Path(folder, name)
            real, origin = Path(os.path.realpath(path)), f"{shown}/{path.relative_to(top)}"
            if not real.is_relative_to(top):
                warn(f"{origin} is left out: it is a link that leaves the source")
            elif name in files and real not in seen and (not path.is_symlink() or real.name.lower() != "skill.md"):
                seen.add(real)
                own = shown.rpartition("/")[2].removesuffix(".git") if path.parent == top else path.parent.name
                warn_here = partial(_warn_at, origin, warn)
                if text := _read(real, own, warn_here):
                    yield Skill(text, origin, partial(_files, path.parent, top, warn_here), lazy)
    if not seen:
        warn(f"the skills source {shown} has no SKILL.md")


def _warn_at(origin: str, warn: Warn, problem: str) -> None:
    warn(f"{origin}: {problem}")


def _read(file: Path, folder: str, warn: Warn) -> SkillText | None:
    try:
        if file.is_file() and file.stat().st_size <= MAX_BYTES:
            return front_matter.read(file.read_bytes(), folder, warn)
        warn("it is left out: it must be a regular file of at most 1 MB")
    except OSError as error:
        warn(f"it is left out: {error.strerror}")
    return None


def _files(skill: Path, top: Path, warn: Warn, hidden: Patterns) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    pending: list[tuple[Path, tuple[Path, ...]]] = [(skill, (skill,))]
    while pending:
        folder, above = pending.pop()
        for path in sorted(folder / name for name in os.listdir(folder) if name not in _NEVER):
            name, real = path.relative_to(skill).as_posix(), Path(os.path.realpath(path))
            inside = real.is_relative_to(top) and ".git" not in real.relative_to(top).parts
            if not inside or real in above or not (real.is_dir() or real.is_file()):
                warn(f"{name} is left out: it is a link that leaves the source or loops, or not a regular file")
            elif any(hidden.match(known, real.is_dir()) for known in (name, real.name)):
                warn(f"{name} is left out: it is a hidden path")
            elif real.is_dir():
                entries[name] = Dir()
                pending.append((path, (*above, real)))
            else:
                entries[name] = LocalFile(path=real)
        if len(entries) > MAX_FILES:
            raise ConfigError(f"the skill in {skill} is over the limit of {MAX_FILES:,} files")
    return entries
