from .agent.definition import SandboxAgent
from .agent.settings import Budget
from .core import events
from .core.errors import (
    ApplyError,
    AugmentsError,
    CapabilityError,
    ConfigError,
    ContextError,
    CredentialError,
    FileFormatError,
    ModelError,
    RunBusyError,
    RunFinishedError,
    SandboxError,
    SandboxLostError,
    SandboxUnavailableError,
    StateError,
    ToolError,
    TrustError,
    UnknownRunError,
    WorkspaceError,
)
from .core.events import CheckResult, Event, Usage
from .core.hooks import Addition, Hook, Moment, Verdict, hook
from .core.services import RunServices
from .core.spec import HostPath, Safe
from .core.tools import Approval, ApprovalRequest, CapabilityResult, Effect, Tool, ToolCall
from .evals.report import Report
from .evals.results import Attempt
from .evals.running import evaluate
from .evals.scores import Comparison, Score
from .evals.solvers import Solver, SolverContext
from .evals.task_set import TaskSet
from .memory import MemoryStore, PostgresMemoryStore, SqliteMemoryStore, StaleSummaryError
from .models.script import ScriptedModel, Turn
from .models.spec import ModelSettings, ModelSpec, Price
from .policy.broker import CapabilityBroker
from .policy.credentials import CredentialHandle, with_credential
from .policy.decisions import ActionIntent
from .policy.encrypted import EncryptedFileCredentialStore
from .policy.leases import CapabilityLease, Policy
from .policy.redaction import redact_text, redact_value
from .policy.stores import CredentialStore, EnvironmentCredentialStore, InMemoryCredentialStore, Secret
from .review.context import ReviewCheck, ReviewContext
from .review.pipeline import review_project
from .review.report import Finding, ReviewReport
from .runner.batch.eval_task import EvalTask
from .runner.batch.scheduling import Batch, TaskOutcome
from .runner.chat import Chat
from .runner.checks.spec import Check, CheckContext, Script
from .runner.lifecycle.binding import BoundAgent
from .runner.mcp_server import serve_mcp
from .runner.result import RunResult, RunStream
from .runner.runner import Runner
from .runner.stored_runs.stored_run import StoredRun
from .sandbox.backends.docker.sandbox import DockerSandbox
from .sandbox.backends.kubernetes.sandbox import KubernetesSandbox
from .sandbox.backends.local.policy import SandboxPolicy
from .sandbox.backends.local.sandbox import LocalSandbox
from .sandbox.backends.local.self_test import confine
from .sandbox.backends.ssh.sandbox import SshSandbox
from .sandbox.capabilities.ask_user import AskUserCapability
from .sandbox.capabilities.authoring.functions import ToolContext, tool
from .sandbox.capabilities.authoring.parts import Subagent
from .sandbox.capabilities.base import CapabilityContext, CapabilityDefinition, SandboxCapability
from .sandbox.capabilities.compaction.capability import (
    CompactionCapability,
    DynamicCompactionPolicy,
    StaticCompactionPolicy,
)
from .sandbox.capabilities.filesystem.capability import FilesystemCapability
from .sandbox.capabilities.filesystem.patching import SandboxApplyPatchTool
from .sandbox.capabilities.filesystem.reading import ViewImageTool
from .sandbox.capabilities.git.capability import GitCapability
from .sandbox.capabilities.github.capability import GitHubCapability
from .sandbox.capabilities.kubernetes.capability import KubernetesCapability
from .sandbox.capabilities.mcp.capability import McpCapability
from .sandbox.capabilities.mcp.servers import McpServer
from .sandbox.capabilities.memory.capability import MemoryCapability
from .sandbox.capabilities.plugin.capability import PluginCapability
from .sandbox.capabilities.registry import Capabilities, register_capability
from .sandbox.capabilities.review import ReviewCapability
from .sandbox.capabilities.shell.capability import ShellCapability
from .sandbox.capabilities.shell.tools import RunCommandTool, ShellTools, WriteStdinTool
from .sandbox.capabilities.shorthands import capability, mcp, plugin, sandbox_tools, skills
from .sandbox.capabilities.skills.capability import SkillsCapability
from .sandbox.capabilities.skills.sources import (
    GitRepoLazySkillSource,
    GitRepoSkillSource,
    InlineSkill,
    LocalDirLazySkillSource,
    LocalDirSkillSource,
)
from .sandbox.capabilities.skills.tools import LoadSkillTool
from .sandbox.network.rules import Network
from .sandbox.session.health import Health
from .sandbox.session.pool import SandboxPool
from .sandbox.session.process import ExecResult, Process
from .sandbox.session.sandbox import Sandbox
from .sandbox.session.session import SandboxSession
from .sandbox.session.site import Enforcement, Gpus, Limits
from .sandbox.workspace.applying.operations import Applied
from .sandbox.workspace.changes import Change, Changes
from .sandbox.workspace.manifest import Dir, File, GitRepo, LocalDir, LocalFile, Manifest, Mount
from .sandbox.workspace.store import Snapshot
from .sandbox.workspace.syncing import Synced

__all__ = [
    "ActionIntent",
    "Addition",
    "Applied",
    "ApplyError",
    "Approval",
    "ApprovalRequest",
    "AskUserCapability",
    "Attempt",
    "AugmentsError",
    "Batch",
    "BoundAgent",
    "Budget",
    "Capabilities",
    "CapabilityBroker",
    "CapabilityContext",
    "CapabilityDefinition",
    "CapabilityError",
    "CapabilityLease",
    "CapabilityResult",
    "Change",
    "Changes",
    "Chat",
    "Check",
    "CheckContext",
    "CheckResult",
    "CompactionCapability",
    "Comparison",
    "ConfigError",
    "ContextError",
    "CredentialError",
    "CredentialHandle",
    "CredentialStore",
    "Dir",
    "DockerSandbox",
    "DynamicCompactionPolicy",
    "Effect",
    "EncryptedFileCredentialStore",
    "Enforcement",
    "EnvironmentCredentialStore",
    "EvalTask",
    "Event",
    "ExecResult",
    "File",
    "FileFormatError",
    "FilesystemCapability",
    "Finding",
    "GitCapability",
    "GitHubCapability",
    "GitRepo",
    "GitRepoLazySkillSource",
    "GitRepoSkillSource",
    "Gpus",
    "Health",
    "Hook",
    "HostPath",
    "InMemoryCredentialStore",
    "InlineSkill",
    "KubernetesCapability",
    "KubernetesSandbox",
    "Limits",
    "LoadSkillTool",
    "LocalDir",
    "LocalDirLazySkillSource",
    "LocalDirSkillSource",
    "LocalFile",
    "LocalSandbox",
    "Manifest",
    "McpCapability",
    "McpServer",
    "MemoryCapability",
    "MemoryStore",
    "ModelError",
    "ModelSettings",
    "ModelSpec",
    "Moment",
    "Mount",
    "Network",
    "PluginCapability",
    "Policy",
    "PostgresMemoryStore",
    "Price",
    "Process",
    "Report",
    "ReviewCapability",
    "ReviewCheck",
    "ReviewContext",
    "ReviewReport",
    "RunBusyError",
    "RunCommandTool",
    "RunFinishedError",
    "RunResult",
    "RunServices",
    "RunStream",
    "Runner",
    "Safe",
    "Sandbox",
    "SandboxAgent",
    "SandboxApplyPatchTool",
    "SandboxCapability",
    "SandboxError",
    "SandboxLostError",
    "SandboxPolicy",
    "SandboxPool",
    "SandboxSession",
    "SandboxUnavailableError",
    "Score",
    "Script",
    "ScriptedModel",
    "Secret",
    "ShellCapability",
    "ShellTools",
    "SkillsCapability",
    "Snapshot",
    "Solver",
    "SolverContext",
    "SqliteMemoryStore",
    "SshSandbox",
    "StaleSummaryError",
    "StateError",
    "StaticCompactionPolicy",
    "StoredRun",
    "Subagent",
    "Synced",
    "TaskOutcome",
    "TaskSet",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "TrustError",
    "Turn",
    "UnknownRunError",
    "Usage",
    "Verdict",
    "ViewImageTool",
    "WorkspaceError",
    "WriteStdinTool",
    "capability",
    "confine",
    "evaluate",
    "events",
    "hook",
    "mcp",
    "plugin",
    "redact_text",
    "redact_value",
    "register_capability",
    "review_project",
    "sandbox_tools",
    "serve_mcp",
    "skills",
    "tool",
    "with_credential",
]
