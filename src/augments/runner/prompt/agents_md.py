"""Load a project's AGENTS.md files.

Those from the workspace root down to the working directory go in the system prompt. Any other is sent when a call first
touches its folder.
"""

import posixpath
import re

from augments.core.events import Notice, text_of
from augments.core.services import RunServices
from augments.core.text import clip, decode
from augments.core.tools import ToolCall
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.paths import join, parents, within

_MAX_AGENTS_MD = 32_000
_NAMES = ("AGENTS.md", "CLAUDE.md")
_WORD = re.compile(r"""[^\s'"`;|&<>()=:,$*?]+""")
_QUOTED = re.compile(r"""'([^'\n]+)'|"([^"\n]+)\"""")
_CHANGED_TO = re.compile(r"""(?:^|[\s;&|(])cd +['"]?([^\s'";&|)]+)""")
_MOST_WORDS = 100


class AgentsMd:
    def __init__(self, session: SandboxSession, services: RunServices) -> None:
        self._session, self._services = session, services
        self._found: dict[str, str] = {}
        """For each folder that has been looked at, its instructions with their heading, if it has any."""
        self._told: dict[str, int] = {}
        """For each folder, the turn in which its instructions were last sent."""

    def _for_the_prompt(self) -> list[str]:
        workdir = self._session.manifest.workdir
        return [*parents(workdir), workdir]

    async def read(self) -> str:
        return "\n\n".join(filter(None, [await self._in(folder) for folder in self._for_the_prompt()]))

    async def follow(self, call: ToolCall, turn: int) -> None:
        """Tell the model the instructions of the folders that a call has touched, unless its conversation has them."""
        touched = {folder for path in self._paths(call) for folder in [*parents(path), path]}
        folders = sorted(touched.difference(self._for_the_prompt()))
        if new := [folder for folder in folders if folder not in self._found and "node_modules" not in folder]:
            present = await self._session.list(new)
            self._found |= {f: "" for f in new if not any(join(f, name) in present for name in _NAMES)}
        for folder in folders:
            if folder not in self._found and folder not in new:
                continue
            if (text := await self._in(folder)) and self._told.get(folder) != turn:
                heading = text.partition("\n")[0] + "\n"
                if not any(item.get("role") == "user" and heading in text_of(item) for item in self._services.history):
                    self._told[folder] = turn
                    self._services.tell(text)

    def _paths(self, call: ToolCall) -> set[str]:
        """Return the paths that a call touches, from the workspace root. Each word of a command counts as a path."""
        session = self._session
        named = [r.removeprefix("workspace:file:") for r in call.resources if r.startswith("workspace:file:")]
        paths = [posixpath.join(session.root, path.removesuffix("/**")) for path in named]
        if "sandbox:shell" in call.resources:
            command = str(call.arguments.get("command"))
            start = posixpath.join(session.cwd, str(call.arguments.get("cwd") or "."))
            starts = [start, *(posixpath.join(start, folder) for folder in _CHANGED_TO.findall(command)[:3])]
            words = [*_WORD.findall(command), *map("".join, _QUOTED.findall(command))][:_MOST_WORDS]
            paths += [posixpath.join(start, word[:1000]) for start in starts for word in [".", *words]]
        inside = (within(posixpath.normpath(path), session.root) for path in paths if "\0" not in path)
        return set(filter(None, inside))

    async def _in(self, folder: str) -> str:
        if folder not in self._found:
            self._found[folder] = await self._read(folder)
        return self._found[folder]

    async def _read(self, folder: str) -> str:
        for name in _NAMES:
            path = join(folder, name)
            try:
                data = await self._session.read(path, length=4 * _MAX_AGENTS_MD)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self._services.emit(Notice(text=f"{path} was not read: {error.strerror}"))
                return ""
            text = decode(data, "replace").replace("\r\n", "\n").strip()
            if len(text) > _MAX_AGENTS_MD:
                self._services.emit(Notice(text=f"{path} was cut to {_MAX_AGENTS_MD:,} characters"))
            return text and f"# The project's {path}\n\n{clip(text, _MAX_AGENTS_MD)}"
        return ""
