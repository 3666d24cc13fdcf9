"""Search names and contents. The pattern runs in the sandbox, under a deadline."""

import json
import posixpath
import re
from contextlib import suppress
from importlib.resources import files

from pydantic import Field

from augments.core.errors import ToolError
from augments.core.spec import Spec
from augments.core.tools import Effect, ToolCall
from augments.sandbox.capabilities.filesystem.file_tool import FileTool
from augments.sandbox.workspace.ignore import CACHES, Patterns, lines_of
from augments.sandbox.workspace.paths import join, parents, within
from augments.sandbox.workspace.store import MAX_FILES

DEADLINE = 10
_MAX_MATCHES = 200
_MAX_GLOBS = 200
_BRACES = re.compile(r"\{([^{}]*)\}")


class _Search(Spec):
    pattern: str = Field(max_length=10_000)
    """A Python regular expression. Empty: list the files."""
    path: str | None = None
    glob: str | None = Field(default=None, max_length=1000)
    """Such as *.py or src/**/*.ts."""


class SearchFilesTool(FileTool):
    name = "search_files"
    description = "Find a pattern in the names and lines of files that git does not ignore."
    parameters = _Search
    effect = Effect.READ

    async def real_resources(self, arguments: _Search) -> tuple[str, ...]:
        found = await self._files.stat(arguments.path or ".")
        if found.kind != "dir":
            return (self._resource(found.path),)
        inner = (top for top in (self._session.root, self._session.scratch) if within(top, found.path.rstrip("/")))
        return tuple(dict.fromkeys(self._resource(f"{folder}/**") for folder in (found.path.rstrip("/"), *inner)))

    async def run(self, arguments: _Search, call: ToolCall) -> str:
        info = await self._files.stat(arguments.path or ".")
        top = within(info.path, self._session.root) or info.path
        if info.kind == "special":
            raise ToolError(f"{arguments.path} is neither a file nor a folder")
        paths = [top] if info.kind == "file" else await self._walk(top)
        if arguments.glob:
            wanted = Patterns(_alternatives(arguments.glob.removeprefix("./")))
            bases = {".", top.strip("/") or ".", self._session.manifest.workdir}
            seen = ((path, filter(None, (within(path.lstrip("/"), base) for base in bases))) for path in paths)
            paths = [path for path, names in seen if any(map(wanted.match, names))]
        return await self._grep(arguments.pattern, sorted(map(self._from_workdir, paths)))

    def _from_workdir(self, path: str) -> str:
        workdir = self._session.manifest.workdir
        return path if path.startswith("/") else within(path, workdir) or posixpath.relpath(f"/{path}", f"/{workdir}")

    async def _walk(self, top: str) -> list[str]:
        """List the files breadth-first, without entering ignored folders or following links."""
        ignored, found, level = Patterns(CACHES), [], [top]
        for folder in [] if top.startswith("/") else parents(top):
            await self._load_ignore_rules(ignored, folder)
        if top.startswith("/") or ignored.match(top, is_dir=True):  # it was asked for by name
            ignored = Patterns()
        while level:
            entries = await (self._files if top.startswith("/") else self._session).list(level)
            for folder in level:
                if join(folder, ".gitignore") in entries or join(folder, ".git") in entries:
                    await self._load_ignore_rules(ignored, folder)
            kept = {
                path: kind
                for path, kind in entries.items()
                if posixpath.basename(path) != ".git" and not ignored.match(path, is_dir=kind == "dir")
            }
            found += [path for path, kind in kept.items() if kind == "file"]
            level = [path for path, kind in kept.items() if kind == "dir"]
            if len(found) + len(level) > MAX_FILES:
                raise ToolError(f"there are over {MAX_FILES:,} files here; give a narrower `path`")
        return found

    async def _load_ignore_rules(self, ignored: Patterns, folder: str) -> None:
        for name in (".git/info/exclude", ".gitignore"):
            with suppress(OSError):
                ignored.add(folder, lines_of(await self._session.read(join(folder, name), limit=200_000)))

    async def _grep(self, pattern: str, paths: list[str]) -> str:
        program = (files("augments.sandbox.worker") / "grep.py").read_text(encoding="utf-8")
        result = await self._session.exec(
            [self._session.python, "-I", "-S", "-u", "-X", "utf8", "-c", program],
            stdin=json.dumps([pattern, paths, _MAX_MATCHES]),
            timeout=min(DEADLINE, self._session.limits.timeout),
        )
        if result.timed_out:
            found = f"\nFound until then:\n{result.stdout}" if result.stdout else ""
            raise ToolError(f"the search timed out; simplify the pattern, or narrow `path` or `glob`.{found}")
        if result.exit_code != 0:
            raise ToolError(result.stderr.strip().rpartition("\n")[2] or "the search was killed")
        return result.stdout or f"No matches in {len(paths):,} files."


def _alternatives(glob: str) -> list[str]:
    """Expand braces such as `*.{js,ts}`, which gitignore patterns do not support."""
    pending, plain = [glob], []
    while pending:
        if braces := _BRACES.search(glob := pending.pop()):
            pending += [glob.replace(braces[0], choice, 1) for choice in braces[1].split(",")]
        else:
            plain.append(glob)
        if len(pending) + len(plain) > _MAX_GLOBS:
            raise ToolError(f"the braces in `glob` stand for over {_MAX_GLOBS:,} patterns; search in parts")
    return plain
