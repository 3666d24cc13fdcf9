"""The union of capability types, and the ones that an agent has unless it says otherwise."""

from typing import TypeVar

from augments.core.registry import Registry
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.compaction.capability import CompactionCapability

C = TypeVar("C", bound=SandboxCapability)

_BUILT_IN = {
    "ask_user": "ask_user:AskUserCapability",
    "compaction": "compaction.capability:CompactionCapability",
    "custom": "authoring.custom:CustomCapability",
    "filesystem": "filesystem.capability:FilesystemCapability",
    "git": "git.capability:GitCapability",
    "github": "github.capability:GitHubCapability",
    "kubernetes": "kubernetes.capability:KubernetesCapability",
    "mcp": "mcp.capability:McpCapability",
    "memory": "memory.capability:MemoryCapability",
    "plugin": "plugin.capability:PluginCapability",
    "review": "review:ReviewCapability",
    "sandbox_tools": "shell_and_files:SandboxToolsCapability",
    "shell": "shell.capability:ShellCapability",
    "skills": "skills.capability:SkillsCapability",
}
CAPABILITIES = Registry(
    SandboxCapability,
    "capability",
    {name: f"{__package__}.{target}" for name, target in _BUILT_IN.items()},
    entry_points="augments.capabilities",
)


def register_capability(capability: type[C]) -> type[C]:
    """Let agent files and the JSON Schema name this type. It can be used as a decorator."""
    CAPABILITIES.add(capability)
    return capability


class Capabilities:
    """Ready-made lists of capabilities."""

    @staticmethod
    def default() -> list[SandboxCapability]:
        """Compaction only. Capabilities that can act must be added explicitly."""
        return [CompactionCapability()]
