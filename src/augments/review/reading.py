"""Find a project's files and settings, and read each once."""

import asyncio
import re
import tomllib
from functools import cached_property
from posixpath import basename, dirname, join
from typing import Any

from pathspec import GitIgnoreSpec
from pydantic import ValidationError

from augments.core.documents import dotted, explain
from augments.core.errors import ConfigError
from augments.core.spec import Spec
from augments.core.text import decode
from augments.review.project import MARKERS, Project

MAX_FILE, MAX_TOTAL, MAX_ENTRIES = 2_000_000, 50_000_000, 200_000
_READ_AT_ONCE = 64
_WANTED = re.compile(
    r"(?s).*\.pyi?|(.*/)?(pyproject\.toml|setup\.cfg)|\.?(mypy\.ini|ruff\.toml)|requirements[^/]*\.(txt|in)"
)
_ALWAYS_EXCLUDED = [".*/", "__pycache__/", "node_modules/", "site-packages/", "*.egg-info/"]
_GENERATED_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


class Settings(Spec):
    """The table `tool.augments.review` of pyproject.toml."""

    checks: str | None = None
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(cls, pyproject: dict[str, Any]) -> "Settings":
        try:
            return cls.model_validate(table(pyproject, "tool", "augments", "review"))
        except ValidationError as error:
            problem = error.errors()[0]
            where = dotted(("tool", "augments", "review", *problem["loc"]))
            raise ConfigError(f"pyproject.toml: {where}: {explain(problem)}") from None


def table(data: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


class ProjectFiles:
    """A project's files and settings. The walk is breadth-first, and never enters an ignored folder."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.found: dict[str, bytes | OSError] = {}
        """Python files, and packaging and mypy settings: the content of each, or why it could not be read."""
        self.pyproject: dict[str, Any] = {}
        self.pyproject_problem: str | None = None
        self.settings = Settings()
        self._seen: set[str] = set()
        self._size = 0
        self._excluded = {"": _patterns(_ALWAYS_EXCLUDED)}
        self._gitignores: dict[str, GitIgnoreSpec] = {}

    @cached_property
    def data(self) -> dict[str, bytes]:
        """The files in `found` that could be read."""
        return {path: data for path, data in self.found.items() if isinstance(data, bytes)}

    @cached_property
    def stems(self) -> set[str]:
        """Every path that was seen, read or not, without its suffixes."""
        return {join(dirname(path), basename(path).partition(".")[0]) for path in self._seen}

    async def walk(self) -> None:
        level = [""]
        while level:
            entries = await self._list(level)
            await self._load_gitignores(entries)
            if entries.pop("pyproject.toml", None) == "file":
                await self._load_settings()
            files = [path for path, kind in entries.items() if kind == "file" and _WANTED.fullmatch(path)]
            await self._load_files([path for path in files if not self._is_left_out(path)])
            level = [path for path, kind in entries.items() if kind == "dir" and not self._is_left_out(f"{path}/")]
        self.found = dict(sorted(self.found.items()))

    async def _list(self, folders: list[str]) -> dict[str, str]:
        """List these folders, except those that are a virtual environment, a cache or build output."""
        entries = await self.project.list([folder or "." for folder in folders])
        self._seen.update(entries)
        if len(self._seen) > MAX_ENTRIES:
            raise ConfigError(f"the project has over {MAX_ENTRIES:,} files; leave some out with `exclude`")
        skipped = {dirname(path) for path in entries if basename(path) in _GENERATED_MARKERS} - {""}
        skipped |= {folder for folder in folders if self._is_output(folder) and f"{folder}/__init__.py" not in entries}
        return {path: kind for path, kind in entries.items() if dirname(path) not in skipped}

    def _is_output(self, folder: str) -> bool:
        beside_a_marker = any(join(dirname(folder), marker) in self.found for marker in MARKERS)
        return basename(folder) in ("build", "dist") and beside_a_marker

    def _is_left_out(self, name: str) -> bool:
        return _ignored(name, self._excluded) or _ignored(name, self._gitignores)

    async def _load_gitignores(self, entries: dict[str, str]) -> None:
        paths = [path for path, kind in entries.items() if kind == "file" and basename(path) == ".gitignore"]
        for path, data in zip(paths, await asyncio.gather(*map(self._read, paths)), strict=True):
            if isinstance(data, bytes):
                self._gitignores[dirname(path)] = _patterns(decode(data, "replace").splitlines())

    async def _load_settings(self) -> None:
        self.found["pyproject.toml"] = data = await self._read("pyproject.toml")
        if isinstance(data, bytes):
            try:
                self.pyproject = tomllib.loads(decode(data))
            except (ValueError, RecursionError) as error:
                self.pyproject_problem = str(error)
            self.settings = Settings.of(self.pyproject)
            self._excluded[""] = _patterns([*_ALWAYS_EXCLUDED, *self.settings.exclude])

    async def _load_files(self, paths: list[str]) -> None:
        for start in range(0, len(paths), _READ_AT_ONCE):
            some = paths[start : start + _READ_AT_ONCE]
            contents = await asyncio.gather(*map(self._read, some))
            self.found.update(zip(some, contents, strict=True))
            self._size += sum(len(data) for data in contents if isinstance(data, bytes))
            if self._size > MAX_TOTAL:
                raise ConfigError("the project has over 50 MB of Python; leave some out with `exclude`")

    async def _read(self, path: str) -> bytes | OSError:
        try:
            return await self.project.read(path, MAX_FILE + 1)
        except OSError as error:
            return error


def _patterns(lines: list[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error):  # git ignores an invalid pattern
        return GitIgnoreSpec([p for line in lines if len(lines) > 1 for p in _patterns([line]).patterns])


def _ignored(name: str, lists: dict[str, GitIgnoreSpec]) -> bool:
    """The deepest list with a matching pattern decides."""
    folder = name.rstrip("/")
    while folder:
        folder = dirname(folder)
        inside = name[len(folder) :].lstrip("/")
        if folder in lists and (verdict := lists[folder].check_file(inside).include) is not None:
            return verdict
    return False
