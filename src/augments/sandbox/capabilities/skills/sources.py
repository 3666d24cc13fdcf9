"""Where skills come from."""

import json
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from augments.core.registry import Registry
from augments.core.spec import HostPath, Safe, Spec
from augments.sandbox.capabilities.skills.cache import REFRESH, cached_folder, shown_as
from augments.sandbox.capabilities.skills.discovery import Skill, discover
from augments.sandbox.capabilities.skills.front_matter import SkillText, Warn
from augments.sandbox.workspace.manifest import Content, Entry, File, GitSource, WorkspacePath


class SkillSource(Spec):
    type: Annotated[str, Safe()]
    """Which kind of source this is."""


class InlineSkill(SkillSource):
    """One skill, written out here."""

    type: Literal["inline"] = "inline"
    name: Annotated[str, Safe(), Field(min_length=1)]
    """The name that the model passes to `load_skill`."""
    description: Annotated[str, Safe(), Field(min_length=1)]
    """When to use it. The prompt has only this and the name."""
    content: Annotated[str, Safe()] = ""
    """Its instructions."""
    files: Annotated[dict[WorkspacePath, Content], Safe()] = {}
    """Scripts and references. One that starts with `#!` is executable."""


class _FromFolder(SkillSource):
    path: Annotated[HostPath, Safe()]
    """It is searched for SKILL.md at any depth."""


class LocalDirSkillSource(_FromFolder):
    """The skills in a folder of the host, copied in before the first turn."""

    type: Literal["local_dir"] = "local_dir"


class LocalDirLazySkillSource(_FromFolder):
    """The skills in a folder of the host, each copied in when the model loads it."""

    type: Literal["local_dir_lazy"] = "local_dir_lazy"


class _FromGit(GitSource, SkillSource):
    refresh: Annotated[float, Safe(), Field(ge=0)] = REFRESH
    """Seconds for which a clone is reused. A clone of a full commit id never expires."""


class GitRepoSkillSource(_FromGit):
    """The skills in a git repository, copied in before the first turn."""

    type: Literal["git_repo"] = "git_repo"


class GitRepoLazySkillSource(_FromGit):
    """The skills in a git repository, each copied in when the model loads it."""

    type: Literal["git_repo_lazy"] = "git_repo_lazy"


_KINDS = (InlineSkill, LocalDirSkillSource, LocalDirLazySkillSource, GitRepoSkillSource, GitRepoLazySkillSource)
SOURCES = Registry(
    SkillSource,
    "skills source",
    {kind.model_fields["type"].default: f"{__name__}:{kind.__name__}" for kind in _KINDS},
)


def skills_of(source: SkillSource, warn: Warn) -> Iterable[Skill]:
    """Return the skills of a source. This blocks."""
    lazy = isinstance(source, LocalDirLazySkillSource | GitRepoLazySkillSource)
    if isinstance(source, _FromFolder):
        return discover(source.path, str(source.path), lazy, warn)
    if isinstance(source, _FromGit):
        return discover(cached_folder(source, source.refresh, warn), shown_as(source), lazy, warn)
    assert isinstance(source, InlineSkill)
    return [_inline_skill(source)]


def _inline_skill(skill: InlineSkill) -> Skill:
    text = SkillText(" ".join(skill.name.split()), " ".join(skill.description.split()), skill.content)
    name, description = (json.dumps(value, ensure_ascii=False) for value in (text.name, text.description))
    files = {**skill.files, "SKILL.md": f"---\nname: {name}\ndescription: {description}\n---\n{skill.content}"}
    entries: dict[str, Entry] = {
        path: File(content=content, executable=content[:2] in ("#!", b"#!")) for path, content in files.items()
    }
    return Skill(text, f"the inline skill {skill.name!r}", lambda hidden: entries)
