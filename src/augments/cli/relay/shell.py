"""Open the run of `augments shell`, and connect its command to the terminal or to pipes."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from augments.agent.definition import SandboxAgent
from augments.cli.display.terminal import can_ask, say, warn
from augments.cli.prompts import TerminalApprover
from augments.cli.relay.command import through_pipes
from augments.cli.relay.terminal import Terminal
from augments.core.errors import SandboxUnavailableError
from augments.core.tools import Answer, ApprovalRequest
from augments.runner.lifecycle.shell_run import open_shell
from augments.runner.storage.checkpointer import Checkpointer
from augments.runner.storage.checkpoints import Checkpoints
from augments.sandbox.session.process import ExecResult
from augments.sandbox.session.session import SandboxSession


class Shell:
    """With a terminal on stdin and stdout, the command gets one too. Otherwise it gets pipes."""

    def __init__(self, command: list[str], timeout: float) -> None:
        self._command, self._timeout = command, timeout
        self._terminal, self._has_terminal = Terminal(), sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()

    @asynccontextmanager
    async def open(self, agent: SandboxAgent, earlier: Checkpoints | None) -> AsyncIterator[Checkpointer]:
        async with open_shell(agent, self._command, earlier, self._approve, self._warn) as run:
            if self._has_terminal:
                say(f"run {run.log.run_id} in {run.session.enforcement}", "dim")
            yield run
        if self._has_terminal and not run.checkpoints.changes():
            say("the sandbox is closed; no files changed", "dim")

    async def relay(self, session: SandboxSession) -> ExecResult:
        argv = self._command or [session.shell]
        if not self._has_terminal:
            return await through_pipes(session, argv, self._timeout, typing=True)
        if not session.supports_pty():
            problem = f"the {session.enforcement.runner} runner has no terminals"
            raise SandboxUnavailableError(problem, "Choose another with --runner or --sandbox, or use `augments exec`.")
        return await self._terminal.run(session, argv, self._timeout)

    async def _approve(self, request: ApprovalRequest) -> Answer:
        if not (self._has_terminal and can_ask()):
            return "there is no terminal to ask on; add it with --allow"
        async with self._terminal.detached():
            return await TerminalApprover().ask(request)
        return False  # the user pressed Ctrl-C

    async def _warn(self, text: str) -> None:
        async with self._terminal.detached():
            warn(text)
