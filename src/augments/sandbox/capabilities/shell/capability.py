"""The shell capability."""

import shlex
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, PrivateAttr
from pydantic.json_schema import SkipJsonSchema

from augments.core.hooks import Hook, Moment
from augments.core.spec import Safe
from augments.core.tools import Effect
from augments.policy.detectors import PLACEHOLDER
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.shell.jobs import Jobs
from augments.sandbox.capabilities.shell.rules import Rules
from augments.sandbox.capabilities.shell.tools import RunCommandTool, ShellTools, WriteStdinTool
from augments.sandbox.workspace.manifest import Manifest


def _rule(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("a rule starts with a program's name, as in 'npm publish'")
    return text


_Rules = tuple[Annotated[str, AfterValidator(_rule)], ...]


class ShellCapability(SandboxCapability):
    """Run commands in the sandbox, with terminals and background jobs."""

    type: Literal["shell"] = "shell"
    block: Annotated[_Rules, Safe()] = ()
    """Commands to refuse, besides `rm -rf /`, `mkfs` and `dd`."""
    ask: Annotated[_Rules, Safe()] = ()
    """Commands that need approval, besides `git push` and `kubectl delete`."""
    configure_tools: SkipJsonSchema[Callable[[ShellTools], ShellTools | None] | None] = None
    """Called once in each run, to change or replace the tools."""

    _jobs: Jobs = PrivateAttr()
    _tools: list[Any] = PrivateAttr(default_factory=list)

    def effects(self) -> set[Effect]:
        return {Effect.EXECUTE}

    def resources(self) -> Sequence[str]:
        return ("*",) if self.configure_tools else ("sandbox:*",)

    def known_tools(self) -> Sequence[str]:
        return () if self.configure_tools else (RunCommandTool.name, WriteStdinTool.name)

    async def initialize(self) -> None:
        self._jobs, rules = Jobs(self.context), Rules(self.block, self.ask)
        stdin = WriteStdinTool(self._jobs, rules) if self.session.supports_pty() else None
        tools = ShellTools(RunCommandTool(self._jobs, rules), stdin)
        if self.configure_tools:
            tools = self.configure_tools(tools) or tools
        self._tools = [tool for tool in (tools.run_command, tools.write_stdin) if tool is not None]

    async def dispose(self) -> None:
        await self._jobs.close()

    def tools(self) -> Sequence[Any]:
        return self._tools

    async def instructions(self, manifest: Manifest) -> str:
        session = self.session
        hosts = ", ".join([*session.enforcement.hosts, *["hosts that the user approves"] * session.enforcement.asks])
        text = f"Each command runs in a new {session.shell.rpartition('/')[2]} shell, in the working directory"
        if not session.enforcement.isolated:
            text += "."
        elif hosts:
            text += f", in a sandbox that reaches only {hosts}, through its HTTP proxy."
        else:
            text += ", in a sandbox with no network."
        if names := [f"${name}" for name, value in session.environment.items() if value.startswith(PLACEHOLDER)]:
            text += f" The proxy turns these placeholders into credentials in bearer or basic auth: {' '.join(names)}"
        return text

    async def save_state(self) -> Any:
        return self._jobs.save()

    async def restore_state(self, state: Any) -> None:
        self._jobs.restore(state)

    def hooks(self) -> Sequence[Hook]:
        return [Hook("before", "turn", self._announce)]

    def _announce(self, moment: Moment) -> None:
        for news in self._jobs.news():
            self.context.services.tell(news)
