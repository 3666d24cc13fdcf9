"""What a workspace holds when a session opens."""

import base64
import posixpath
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
    WithJsonSchema,
    field_serializer,
    field_validator,
    model_validator,
)

from augments.core.registry import Registry
from augments.core.spec import HostPath, Safe, Spec, anchor, relate
from augments.sandbox.workspace.gitdir import reaches_outside
from augments.sandbox.workspace.paths import parents

_ENV_FILES = (".env", ".env.*", "!.env*.example", "!.env*.sample", "!.env*.template", "!.env*.dist")


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("this cannot hold a NUL character")
    return value


def _inside(path: str) -> str:
    normal = posixpath.normpath(_text(path))
    if not path or normal.startswith("/") or normal.split("/")[0] == "..":
        raise ValueError(f"{path!r} must be a path inside the workspace, such as 'src' or '.'")
    return normal


def _variable(name: str) -> str:
    if not name or "=" in _text(name):
        raise ValueError(f"{name!r} cannot be the name of a variable")
    return name


def _from_base64(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if list(value) != ["base64"] or not isinstance(value["base64"], str):
        raise ValueError("content is text, or {base64: ...} for bytes")
    return base64.b64decode("".join(value["base64"].split()), validate=True)


def _to_base64(value: str | bytes) -> Any:
    return value if isinstance(value, str) else {"base64": base64.b64encode(value).decode()}


Text = Annotated[str, AfterValidator(_text)]
_Value = Annotated[Text, WithJsonSchema({"type": ["string", "number", "boolean"]})]
WorkspacePath = Annotated[str, AfterValidator(_inside)]
_BINARY = {"type": "object", "properties": {"base64": {"type": "string"}}, "required": ["base64"]}
Content = Annotated[
    str | bytes,
    BeforeValidator(_from_base64),
    PlainSerializer(_to_base64, when_used="json"),
    WithJsonSchema({"anyOf": [{"type": "string"}, _BINARY]}),
]


class Entry(Spec):
    type: Annotated[str, Safe()]


class File(Entry):
    """A file with the given content."""

    type: Literal["file"] = "file"
    content: Annotated[Content, Safe()] = ""
    """Text, or `{base64: ...}` for bytes."""
    executable: Annotated[bool, Safe()] = False


class Dir(Entry):
    """An empty folder."""

    type: Literal["dir"] = "dir"


class LocalFile(Entry):
    """A copy of a file on the host."""

    type: Literal["local_file"] = "local_file"
    path: Annotated[HostPath, Safe()]


class LocalDir(Entry):
    """A copy of a folder on the host, without what git ignores. A checkout brings its history."""

    type: Literal["local_dir"] = "local_dir"
    path: Annotated[HostPath, Safe(unless=reaches_outside)]
    include: Annotated[tuple[str, ...], Safe()] = ()
    """Patterns of ignored files to copy anyway, such as generated code."""


class GitSource(Spec):
    url: Text = Field(min_length=1)
    """A URL, or the path of a repository on the host."""
    ref: Annotated[Text | None, Safe()] = None
    """A branch, a tag or a commit."""
    subdir: Annotated[WorkspacePath, Safe()] = "."
    """Bring this folder alone, without history."""

    @field_validator("url", mode="before")
    @classmethod
    def _anchor(cls, url: Any, info: ValidationInfo) -> Any:
        """As in git, a colon before the first slash makes it a URL. Anything else is a host path."""
        if isinstance(url, PurePath) or (url and isinstance(url, str) and ":" not in url.partition("/")[0]):
            return str(anchor(Path(url), info))
        return url

    @field_serializer("url", when_used="json")
    def _relate(self, url: str, info: SerializationInfo) -> str:
        path = relate(Path(url), info) if url.startswith("/") else url
        return f"./{path}" if path != url and not path.startswith(".") else path


class GitRepo(GitSource, Entry):
    """A fresh clone."""

    type: Literal["git_repo"] = "git_repo"


class Mount(Entry):
    """A file or folder of the host, in place. Writes to it are immediate, and not in the diff."""

    type: Literal["mount"] = "mount"
    path: Annotated[HostPath, Safe()]
    writable: bool = False


_KINDS = {"file": File, "dir": Dir, "local_file": LocalFile, "local_dir": LocalDir, "git_repo": GitRepo, "mount": Mount}
ENTRIES = Registry(Entry, "entry", {name: f"{__name__}:{kind.__name__}" for name, kind in _KINDS.items()})


def _unhides(patterns: tuple[str, ...]) -> bool:
    return any(pattern.lstrip().startswith("!") for pattern in patterns)


class Manifest(Spec):
    """What a workspace holds when a session opens."""

    entries: Annotated[dict[WorkspacePath, Annotated[Entry, ENTRIES]], Safe()] = {}
    """What to put at each path. Deeper entries go on top of shallower ones."""
    workdir: Annotated[WorkspacePath, Safe()] = "."
    """The folder that commands start in, and that the model's paths are relative to."""
    environment: Annotated[dict[Annotated[str, AfterValidator(_variable)], _Value], Safe()] = {}
    """Variables for every command. Of the host's, only those that choose a toolchain get in."""
    setup: Annotated[tuple[Text, ...], Safe()] = ()
    """Commands that run in the sandbox before the first turn. What they change is not in the diff."""
    hide: Annotated[tuple[str, ...], Safe(unless=_unhides)] = ()
    """Patterns of files to keep out, besides `.env` files. `!.env` lets those in."""
    outputs: Annotated[tuple[str, ...], Safe()] = ()
    """Patterns of files to include in the changes even though they are ignored."""

    @field_validator("entries", mode="before")
    @classmethod
    def _distinct(cls, entries: Any) -> Any:
        seen: dict[str, Any] = {}
        for path in entries if isinstance(entries, dict) else ():
            if (first := seen.setdefault(posixpath.normpath(str(path)), path)) != path:
                raise ValueError(f"{first!r} and {path!r} are the same path")
        return entries

    @model_validator(mode="after")
    def _nested(self) -> Self:
        for path, entry in self.entries.items():
            if isinstance(entry, File | LocalFile) and path == ".":
                raise ValueError("the entry '.' is the workspace itself, so it cannot be a file")
            for parent in parents(path):
                if isinstance(outer := self.entries.get(parent), File | LocalFile):
                    raise ValueError(f"the entry {path!r} cannot be inside {parent!r}, which is a {outer.type}")
        return self

    @property
    def hidden(self) -> tuple[str, ...]:
        """`hide`, after the default patterns."""
        return (*_ENV_FILES, *self.hide)

    def with_entries(self, entries: dict[str, Entry]) -> Self:
        """A copy with more entries. One at a path that is taken replaces what was there."""
        return self.replace(entries={**self.entries, **entries})
