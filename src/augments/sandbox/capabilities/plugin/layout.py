"""Read a plugin in the Agent Plugins layout or in Claude Code's."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from augments.core.documents import SourceFile, explain
from augments.core.errors import ConfigError
from augments.core.text import clip, decode
from augments.sandbox.capabilities.mcp.servers import McpServer, known_keys
from augments.sandbox.workspace.gitdir import small_file

_MANIFESTS = ("plugin.json", ".claude-plugin/plugin.json", ".codex-plugin/plugin.json", ".cursor-plugin/plugin.json")
_INSTRUCTIONS = ("instructions.md", "AGENTS.md", "CLAUDE.md")
_UNSUPPORTED_FILES = ("commands", "agents", "hooks", "hooks.json", "rules", "output-styles", ".lsp.json", ".app.json")
_UNSUPPORTED_KEYS = (
    "commands",
    "agents",
    "hooks",
    "rules",
    "outputStyles",
    "lspServers",
    "apps",
    "userConfig",
    "extensions",
)
ROOT = re.compile(r"\$\{(?:[A-Z]+_)?PLUGIN_ROOT\}")


@dataclass
class Layout:
    instructions: str = ""
    skills: list[Path] = field(default_factory=list)
    servers: dict[str, McpServer] = field(default_factory=dict)
    unsupported: list[str] = field(default_factory=list)


def _inside(top: Path, name: str) -> Path:
    if "\0" in name or not (real := (top / ROOT.sub(".", name)).resolve()).is_relative_to(top):
        raise ConfigError(f"{name!r} leads out of the plugin {top}")
    return real


def _json(file: Path) -> dict[str, Any]:
    return SourceFile(file).load(TypeAdapter(dict[str, Any]))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def read_layout(folder: Path) -> Layout:
    top, layout = folder.resolve(), Layout()

    def present(*names: str) -> list[Path]:
        return list(dict.fromkeys(path for name in names if (path := _inside(top, name)).exists()))

    manifests = present(*_MANIFESTS)
    manifest = {key: value for file in reversed(manifests) for key, value in _json(file).items()}
    for file in present(*_INSTRUCTIONS)[:1]:
        layout.instructions = clip(decode(small_file(file), "replace").replace("\r\n", "\n"), 32_000)
    named = _as_list(manifest.get("mcpServers"))
    for name in (*_as_list(manifest.get("skills")), *(name for name in named if not isinstance(name, dict))):
        if not (isinstance(name, str) and present(name)):
            raise ConfigError(f"{manifests[0]} names {name!r}, which is not in the plugin")
    folders = present("skills", *_as_list(manifest.get("skills")))
    layout.skills = [path for path in folders if set(path.parents).isdisjoint(folders)]
    files = present("mcp.json", ".mcp.json", *(name for name in named if isinstance(name, str)))
    for config in (*map(_json, files), *(inline for inline in named if isinstance(inline, dict))):
        _add_servers(layout, config.get("mcpServers", config))
    others = {*(name for name in _UNSUPPORTED_FILES if (top / name).exists()), *manifest.keys() & _UNSUPPORTED_KEYS}
    layout.unsupported += sorted(others)
    if not (manifests or layout.instructions or layout.skills or layout.servers):
        raise ConfigError(f"{folder} is not a plugin: it has no plugin.json, skills, instructions or MCP servers")
    return layout


def _add_servers(layout: Layout, entries: Any) -> None:
    for name, entry in entries.items() if isinstance(entries, dict) else ():
        try:
            if name != "$schema":
                layout.servers.setdefault(name, McpServer.model_validate(known_keys(entry)))
        except ValidationError as error:
            layout.unsupported.append(f"the MCP server {name!r} ({explain(error.errors()[0])})")
