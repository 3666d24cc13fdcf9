"""A user's conversation with an agent, and the commands that they can type in it."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from augments.agent.definition import SandboxAgent
from augments.cli.display.changes import show_applied, show_diff, show_next_steps, show_warnings
from augments.cli.display.terminal import interruptible, report, say
from augments.cli.outcome import show_answer
from augments.cli.progress import Progress
from augments.core.errors import AugmentsError, ConfigError, unknown
from augments.core.tasks import on_daemon_thread
from augments.runner import lifecycle
from augments.runner.result import RunResult
from augments.runner.storage.fork import fork, turn_before_last_message
from augments.runner.storage.log import RunLog

_HELP = "/diff shows the changes, /apply applies them, /undo takes back your last message, /exit or Ctrl-D leaves."
_COMMANDS = ("/diff", "/apply", "/undo", "/exit", "/quit", "/help")
_CLOSING = ("/undo", "/exit")
"""The commands that end an open sandbox."""


class Conversation:
    """The sandbox stays open between messages. After an undo or an interruption, the next message resumes the run."""

    def __init__(self, agent: SandboxAgent) -> None:
        self._agent, self._progress = agent, Progress()
        self._at_prompt = False
        self._closed_by: str | None = None
        """The command that ended the last sandbox, which is still to be done."""
        self._emptied: RunLog | None = None
        """An empty run that keeps the apply history after the first message is undone."""

    @property
    def _log(self) -> RunLog | None:
        return RunLog.find(self._progress.run_id) if self._progress.run_id else None

    def hold(self) -> None:
        say(_HELP, "dim")
        while (said := self._next()) != "/exit":
            try:
                if said == "/undo":
                    self._undo()
                else:
                    interruptible(partial(self._send, said))
            except KeyboardInterrupt:
                if self._at_prompt:
                    break
                say("interrupted; type a message to go on", "yellow")
            except AugmentsError as error:
                if isinstance(error, ConfigError) and not self._log:
                    raise
                report(error)
        if log := self._log:
            show_next_steps(log.changes(), log.run_id)

    def _next(self) -> str:
        """What the user says while no sandbox is open."""
        said, self._closed_by = self._closed_by, None
        if said:
            return said
        with ExitStack() as held:
            if log := self._log:  # it is still in use, and not for `gc` to take
                held.enter_context(log.lock())
            try:
                return interruptible(self._listen)
            except KeyboardInterrupt:
                return "/exit"

    async def _line(self) -> str:
        self._at_prompt = True  # it stays so if Ctrl-C ends the wait
        try:
            said = (await on_daemon_thread(input, "> " if sys.stdin.isatty() else "")).strip()
        except (EOFError, OSError, ValueError):
            said = "/exit"
        self._at_prompt = False
        return "/exit" if said == "/quit" else said

    async def _listen(self) -> str:
        """The next message, or a closing command. The other commands are done here."""
        while True:
            said = await self._line()
            is_command = said.startswith("/") and (said[1:].isalpha() or said.split()[0] in _COMMANDS)
            if said in _CLOSING or (said and not is_command):
                return said
            try:
                if is_command:
                    self._obey(said)
            except AugmentsError as error:
                report(error)

    def _obey(self, command: str) -> None:
        log = self._log or self._emptied
        if command not in ("/diff", "/apply"):
            say(_HELP if command == "/help" else unknown("command", command, _COMMANDS))
        elif log and command == "/apply":
            show_warnings(changes := log.changes())
            show_applied(changes.apply())
        elif log and (changes := log.changes()):
            show_diff(changes)
            show_warnings(changes)
        else:
            say("no files changed")

    def _undo(self) -> None:
        if not (log := self._log):
            say("there is nothing to undo")
            return
        turn = turn_before_last_message(log)
        earlier = fork(log, turn)
        self._progress.run_id, self._emptied = (earlier.run_id, None) if turn else (None, earlier)
        say(f"undone; what you took back is still in the run {log.run_id}")

    async def _send(self, message: str) -> None:
        options = replace(self._progress.options(), follow_up=self._answered)
        with self._progress:
            if log := self._log:
                result = await lifecycle.resume(self._agent, log, options, message)
            else:
                result = await lifecycle.start(self._agent, message, options)
        if result.status != "completed":
            say(f"{result.status}: {result.reason}", "yellow")

    async def _answered(self, result: RunResult) -> str | None:
        with self._progress.paused():
            show_answer(result.final_output)
            sys.stdout.flush()
            said = await self._listen()
        if said in _CLOSING:
            self._closed_by = said
            return None
        return said
