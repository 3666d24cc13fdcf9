"""Read an agent file: what it declares, what it refers to, and what is wrong with it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from augments.agent import trust
from augments.agent.problems import conflicts, ineffective_rules
from augments.agent.settings import AgentSettings
from augments.agent.walk import walk
from augments.core.documents import SourceFile
from augments.core.errors import FileFormatError, TrustError
from augments.core.spec import Loc
from augments.models.script import ScriptedModel
from augments.sandbox.capabilities.authoring.parts import Subagent
from augments.sandbox.capabilities.authoring.references import local_module
from augments.sandbox.workspace.inventory import check_sources

A = TypeVar("A", bound=AgentSettings)


class AgentFile(Generic[A]):
    """An agent as its file declares it. Nothing that the file refers to has been opened yet."""

    def __init__(self, path: Path, kind: type[A]) -> None:
        self._source = SourceFile(path, ignoring="$schema")
        self.agent = self._declared = self._source.load(TypeAdapter(kind))
        code = list(code_files(self.agent, path.absolute().parent))
        self._referred = [*(file for _, file in _inputs(self.agent)), *code]
        scripts = [model.script for model in _scripted(self.agent) if isinstance(model.script, Path)]
        self.agent._files = tuple(Path(os.path.realpath(file)) for file in (path, *scripts, *code))

    def lies_in(self, places: Iterable[Path]) -> bool:
        """True if the agent file, or a file that it refers to, is inside one of `places`."""
        files = [Path(os.path.realpath(file)) for file in (self._source.path, *self._referred)]
        return any(file.is_relative_to(os.path.realpath(place)) for place in places for file in files)

    def override(self, change: Callable[[A], A]) -> None:
        """Apply command-line overrides. Overridden settings need no trust."""
        self.agent = change(self.agent)

    def asks(self) -> list[trust.Ask]:
        folder = Path(os.path.realpath(self._source.path.absolute().parent))
        in_effect = set(trust.asks(self.agent, folder))
        return [ask for ask in trust.asks(self._declared, folder) if ask in in_effect]

    def listed_asks(self) -> str:
        return "\n".join(f"  {self._source.where(ask.loc)}: {ask}" for ask in self.asks())

    def _fingerprint(self) -> str:
        return trust.fingerprint(self._source.path, self._source.text, self.asks(), self._referred)

    def is_trusted(self) -> bool:
        """True if the file needs no trust, or the user has already trusted exactly this version of it."""
        return not self.asks() or trust.is_remembered(self._fingerprint())

    def remember(self) -> None:
        trust.remember(self._fingerprint(), self._source.path)

    def require_safe(self) -> None:
        if not self.is_trusted():
            raise TrustError(
                f"{self._source.path} asks for more than an untrusted file may:\n{self.listed_asks()}\n"
                "If you trust it, pass --trust, or trust=True in Python."
            )

    def check(self) -> None:
        """Raise `FileFormatError` for whatever would stop a run: missing paths or dependencies, a broken script."""
        if problems := list(self._problems()):
            raise FileFormatError("\n".join(problems))

    def _problems(self) -> Iterator[str]:
        where = self._source.where
        for name, problem in check_sources(self.agent.workspace):
            yield f"{where(('workspace', 'entries', name, 'path'))}: {problem}"
        for loc, problem in (*conflicts(self.agent), *ineffective_rules(self.agent)):
            yield f"{where(loc)}: {problem}"
        for loc, path in _inputs(self.agent):
            if not os.path.exists(path) and loc[0] != "workspace":
                yield f"{where(loc)}: {path} does not exist"
        for model in _scripted(self.agent):
            if not isinstance(model.script, Path) or model.script.exists():
                from augments.models.recording import load_script

                try:
                    load_script(model)
                except FileFormatError as error:
                    yield str(error)


def _scripted(agent: AgentSettings) -> list[ScriptedModel]:
    return [value for _, value in walk(agent) if isinstance(value, ScriptedModel)]


def _inputs(agent: AgentSettings) -> list[tuple[Loc, Path]]:
    """Return the host paths that an agent reads, except a store's: it is made on first use, and each run changes it."""
    return [(loc, value) for loc, value in walk(agent) if isinstance(value, Path) and loc[-2:] != ("store", "path")]


def code_files(agent: AgentSettings, folder: Path, depth: int = 0) -> Iterator[Path]:
    """Yield the local modules that the agent imports, and its subagents' files and modules, without running any."""
    for loc, value in walk(agent):
        if isinstance(value, str) and loc[-2:-1] in [("tools",), ("hooks",), ("own_tools",), ("own_hooks",)]:
            yield from local_module(value, folder)
        elif isinstance(value, Path) and loc[-1] == "checks":
            yield from sorted(value.rglob("*.py"))
        elif isinstance(value, Subagent) and isinstance(value.agent, Path) and depth < 3:
            yield value.agent
            with suppress(FileFormatError):
                inner = SourceFile(value.agent, ignoring="$schema").load(TypeAdapter(type(agent)))
                yield from code_files(inner, value.agent.parent, depth + 1)
