from .ask_user import AskUserCapability
from .base import CapabilityContext, CapabilityDefinition, SandboxCapability
from .compaction.capability import CompactionCapability, DynamicCompactionPolicy, StaticCompactionPolicy
from .filesystem.capability import FilesystemCapability
from .filesystem.patching import SandboxApplyPatchTool
from .filesystem.reading import ViewImageTool
from .git.capability import GitCapability
from .github.capability import GitHubCapability
from .kubernetes.capability import KubernetesCapability
from .mcp.capability import McpCapability
from .mcp.servers import McpServer
from .memory.capability import MemoryCapability
from .plugin.capability import PluginCapability
from .registry import Capabilities, register_capability
from .review import ReviewCapability
from .shell.capability import ShellCapability
from .shell.tools import RunCommandTool, ShellTools, WriteStdinTool
from .skills.capability import SkillsCapability
from .skills.sources import (
    GitRepoLazySkillSource,
    GitRepoSkillSource,
    InlineSkill,
    LocalDirLazySkillSource,
    LocalDirSkillSource,
)
from .skills.tools import LoadSkillTool

__all__ = [
    "AskUserCapability",
    "Capabilities",
    "CapabilityContext",
    "CapabilityDefinition",
    "CompactionCapability",
    "DynamicCompactionPolicy",
    "FilesystemCapability",
    "GitCapability",
    "GitHubCapability",
    "GitRepoLazySkillSource",
    "GitRepoSkillSource",
    "InlineSkill",
    "KubernetesCapability",
    "LoadSkillTool",
    "LocalDirLazySkillSource",
    "LocalDirSkillSource",
    "McpCapability",
    "McpServer",
    "MemoryCapability",
    "PluginCapability",
    "ReviewCapability",
    "RunCommandTool",
    "SandboxApplyPatchTool",
    "SandboxCapability",
    "ShellCapability",
    "ShellTools",
    "SkillsCapability",
    "StaticCompactionPolicy",
    "ViewImageTool",
    "WriteStdinTool",
    "register_capability",
]
