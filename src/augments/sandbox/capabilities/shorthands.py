"""One call for each common capability."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from augments.core.tools import Effect
from augments.sandbox.capabilities.authoring.custom import CustomCapability
from augments.sandbox.capabilities.mcp.capability import McpCapability
from augments.sandbox.capabilities.plugin.capability import PluginCapability
from augments.sandbox.capabilities.shell_and_files import SandboxToolsCapability
from augments.sandbox.capabilities.skills.capability import SkillsCapability

Source = str | os.PathLike[str]


def _is_url(source: Source) -> bool:
    return isinstance(source, str) and ":" in source.partition("/")[0]


def capability(
    id: str,
    *,
    instructions: str = "",
    tools: Iterable[Any] = (),
    hooks: Iterable[Any] = (),
    effects: Iterable[Effect | str] | None = None,
) -> CustomCapability:
    """A capability with no subclass. Its tools may close over your own clients, which are never copied or closed.

    `effects` limits what its tools may do, including tools that hooks add. It defaults to what `tools` declare.
    """
    parts = {"instructions": instructions, "tools": tools, "hooks": hooks, "effects": effects}
    return CustomCapability.model_validate({"id": id, **parts})


def sandbox_tools() -> SandboxToolsCapability:
    """The shell and the file tools, as one capability."""
    return SandboxToolsCapability()


def mcp(servers: Mapping[str, Any] | Source, **settings: Any) -> McpCapability:
    """The tools of MCP servers, given by name or as a file with `mcpServers`. `settings` are `McpCapability`'s."""
    return McpCapability.model_validate({"servers" if isinstance(servers, Mapping) else "config": servers, **settings})


def skills(*sources: Any, **settings: Any) -> SkillsCapability:
    """Skills from folders, URLs of repositories, or source objects. `settings` are `SkillsCapability`'s."""

    def source(given: Any) -> Any:
        if not isinstance(given, str | os.PathLike):
            return given
        return {"type": "git_repo", "url": given} if _is_url(given) else {"type": "local_dir", "path": given}

    return SkillsCapability.model_validate({"sources": list(map(source, sources)), **settings})


def plugin(source: Source, *, ref: str | None = None, subdir: str = ".", id: str | None = None) -> PluginCapability:
    """The plugin in a folder, or at the URL of a repository. The default id is the last name of its path."""
    folder = Path(source, subdir)
    id = id or re.sub(r"[^\w.-]", "-", Path(os.path.abspath(folder)).name.removesuffix(".git"))
    if _is_url(source) or ref:
        return PluginCapability.model_validate({"id": id, "git": {"url": source, "ref": ref, "subdir": subdir}})
    return PluginCapability(id=id, path=folder)
