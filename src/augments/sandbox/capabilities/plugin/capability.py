"""The plugin capability."""

import copy
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import PrivateAttr, model_validator

from augments.core.errors import ConfigError
from augments.core.events import Notice
from augments.core.spec import HostPath, Safe
from augments.core.tasks import to_thread
from augments.core.tools import Effect
from augments.sandbox.capabilities.base import plain_name
from augments.sandbox.capabilities.composite import Composite
from augments.sandbox.capabilities.mcp.capability import McpCapability
from augments.sandbox.capabilities.mcp.servers import McpServer, effect_of
from augments.sandbox.capabilities.plugin.layout import ROOT, Layout, read_layout
from augments.sandbox.capabilities.skills.cache import REFRESH, cached_folder
from augments.sandbox.capabilities.skills.capability import SkillsCapability
from augments.sandbox.capabilities.skills.sources import LocalDirLazySkillSource
from augments.sandbox.workspace.gitdir import reaches_outside
from augments.sandbox.workspace.manifest import GitSource, LocalDir, Manifest

_SKILL_TOOLS = re.compile(r"\b(load_skill|search_skills)\b")


def _needs_trust(path: Path | None) -> bool:
    try:
        return path is not None and (
            bool(reaches_outside(path)) or any(s.url for s in read_layout(path).servers.values())
        )
    except ConfigError:
        return False  # the run reports this error later, and stops


def _with_root(root: str, text: str) -> str:
    return ROOT.sub(lambda _: root, text)


def _rooted(server: McpServer, root: str) -> McpServer:
    """The server, with the plugin's folder in the sandbox filled in."""
    put = partial(_with_root, root)
    if server.url:
        return server
    program, *rest = map(put, server.command)
    return server.replace(
        command=[f"{root}/{program}" if program.startswith("./") else program, *rest],
        args=list(map(put, server.args)),
        env={"PLUGIN_ROOT": root, "CLAUDE_PLUGIN_ROOT": root}
        | {name: put(value) for name, value in server.env.items()},
        cwd=f"{root}/{server.cwd}" if (server.cwd or "").startswith("./") else put(server.cwd or root),
    )


class PluginCapability(Composite):
    """A folder or a git repository that bundles instructions, skills and MCP servers."""

    type: Literal["plugin"] = "plugin"
    path: Annotated[HostPath | None, Safe(unless=_needs_trust)] = None
    """Its folder on the host."""
    git: GitSource | None = None
    """Its repository, in place of `path`. A clone is reused for an hour."""

    _instructions: str = PrivateAttr(default="")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.git is None):
            raise ValueError("a plugin needs either `path` or `git`")
        return self

    def effects(self) -> set[Effect]:
        # A repository is not fetched before the run, so it may have anything.
        if self.path is None:
            return {Effect.EXTERNAL}
        return {Effect.READ, *(effect_of(server) for server in read_layout(self.path).servers.values())}

    def resources(self) -> Sequence[str]:
        return ("skill:*", "mcp:*", f"tool:{self._prefixed('search_skills')}")

    def describe(self) -> dict[str, Any]:
        layout = read_layout(self.path) if self.path else Layout()
        skills, servers = (part.describe() for part in self._make_parts(layout, "."))
        found = {"instructions": layout.instructions, "skills": skills["skills"], "mcp_servers": servers["mcp_servers"]}
        return {"type": "agent-plugin", "tools": [self._prefixed("load_skill")] * bool(layout.skills), **found}

    def _prefixed(self, name: str) -> str:
        """The agent's own skills, and other plugins', may have the same names."""
        return f"{plain_name(self.id)[:48]}__{name}"

    def _make_parts(self, layout: Layout, root: str) -> tuple[SkillsCapability, McpCapability]:
        skills = SkillsCapability(sources=tuple(LocalDirLazySkillSource(path=path) for path in layout.skills))
        skills._folder, skills._expand = f".agents/plugins/{self._prefixed('skills')}", partial(_with_root, root)
        servers = {self._prefixed(name): _rooted(server, root) for name, server in layout.servers.items()}
        return skills, McpCapability(id=self.id, servers=servers)

    async def initialize(self) -> None:
        warnings: list[str] = []
        if self.git:
            folder = await to_thread(cached_folder, self.git, REFRESH, warnings.append)
        else:
            folder = Path(self.path or "")
        layout, place = read_layout(folder), f".agents/plugins/{self._prefixed('files')}"
        if layout.unsupported:
            warnings.append(f"the plugin {self.id!r} has parts that are not supported: {', '.join(layout.unsupported)}")
        for text in warnings:
            self.context.services.emit(Notice(text=text))
        await self.session.place({place: LocalDir(path=folder)})
        root = self.session.locate(place)
        self._instructions = _with_root(root, layout.instructions)
        await self._add(*self._make_parts(layout, root))

    def tools(self) -> Sequence[Any]:
        tools = [copy.copy(tool) for tool in super().tools()]
        for tool in tools:
            tool.name = self._prefixed(tool.name) if _SKILL_TOOLS.fullmatch(tool.name) else tool.name
        return tools

    async def instructions(self, manifest: Manifest) -> str:
        parts = _SKILL_TOOLS.sub(lambda found: self._prefixed(found[0]), await super().instructions(manifest))
        return f"{self._instructions}\n\n{parts}"
