"""A `Chat` at the terminal or on a pipe, and the commands that the user can type in it."""

import asyncio
import re
import shlex
import signal
import sys
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from difflib import get_close_matches
from io import TextIOWrapper
from typing import Any

from augments.agent.definition import SandboxAgent
from augments.cli.display.changes import show_applied, show_diff, show_next_steps, show_warnings
from augments.cli.display.terminal import can_ask, console, headline, one_line, report, say, warn
from augments.cli.ports import check_ports, publish
from augments.cli.running.line_editor import LineEditor
from augments.cli.running.outcome import show_answer
from augments.cli.running.progress import Progress
from augments.core import events
from augments.core.errors import AugmentsError, ConfigError, unknown
from augments.core.events import cost
from augments.core.tasks import cancel_and_wait, on_daemon_thread, on_thread
from augments.core.text import counted
from augments.runner.chat import Chat
from augments.runner.runner import Runner
from augments.runner.storage.log import RunLog
from augments.runner.stored_runs.fork import fork, turn_before_last_message
from augments.sandbox.workspace.changes import Changes, with_ignored

_COMMANDS = {
    "/diff": ("[PATH...]", "Show the changes"),
    "/apply": ("[PATH...]", "Write them to your folder"),
    "/sync": ("", "Bring in what you have changed there"),
    "/undo": ("", "Take back your last message, and what the agent did about it"),
    "/expose": ("PORT...", "Open a server in the sandbox on your loopback"),
    "/compact": ("", "Replace the older part of the conversation with a summary"),
    "/cost": ("", "Show the tokens and the cost so far"),
    "/help": ("", "Show this"),
    "/exit": ("", "Leave, as Ctrl-D does"),
}
"""Each command's arguments and help. The method with the same name implements it."""
_SENT = ("run_resumed", "message_queued")
_KEYS = "Type while the agent works to steer it. Ctrl-C interrupts it, and Alt-Enter starts a new line."


class TerminalChat:
    """On a pipe, each line is read once the agent has finished with the one before."""

    _chat: Chat

    def __init__(self, agent: SandboxAgent, ports: Sequence[str]) -> None:
        self._agent, self._ports = agent, list(ports)
        is_terminal = can_ask() and sys.stdout.isatty() and not console().is_dumb_terminal
        self._editor = LineEditor([*_COMMANDS], self._status, self._interrupt) if is_terminal else None
        self._progress = Progress(self._editor.ask if self._editor else None, in_chat=True)
        self._open, self._published, self._publishing = AsyncExitStack(), AsyncExitStack(), asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._current_command: str | None = None
        self._empty_run: RunLog | None = None
        """An empty run that keeps the apply history after the first message is undone."""

    @property
    def _log(self) -> RunLog | None:
        return RunLog.find(self._progress.run_id) if self._progress.run_id else None

    async def run(self, resume: RunLog | None) -> None:
        main = asyncio.current_task()
        assert main
        if isinstance(sys.stdin, TextIOWrapper) and not sys.stdin.isatty():
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: self._interrupt() or main.cancel())
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._close)
                await self._open_chat(resume)
                say("/help lists the commands." + f" {_KEYS}" * bool(self._editor), "dim")
                if self._editor:
                    await stack.enter_async_context(self._editor.shown())
                if resume:
                    await self._show_resumed(resume)
                while (line := await self._read()) not in ("/exit", "/quit"):
                    await self._handle(line)
        finally:
            if log := self._log:
                show_next_steps(log.changes(), log.run_id)
                say(f"Go on with: augments chat --resume {log.run_id}")

    async def _open_chat(self, stored: RunLog | None) -> None:
        self._progress.run_id, approve = stored.run_id if stored else None, self._progress.options().approve
        chat = Runner.chat(self._agent, resume=self._progress.run_id, approve=approve, on_event=self._on_event)
        self._chat = await self._open.enter_async_context(chat)

    async def _close(self) -> None:
        async with self._open, self._published:
            await cancel_and_wait(self._tasks)

    async def _show_resumed(self, log: RunLog) -> None:
        """Show the state of a resumed conversation."""
        run = await Runner.load(log.run_id)
        say(f"run {run.run_id}: {cost(run.usage)}, {counted(len(run.changes), 'file')} changed", "dim")
        if run.status == "completed":
            show_answer(run.final_output)
        elif run.pending and can_ask():
            await self._chat.resume()
        else:
            say("it did not complete; type a message to go on", "yellow")

    async def _read(self) -> str:
        if self._editor:
            return await self._editor.read()
        if self._chat.is_working:
            with suppress(Exception):  # the run's last event has already shown the error
                await self._chat.wait()
        try:
            return (await on_daemon_thread(input, "> " if sys.stdin.isatty() else "")).strip()
        except (EOFError, OSError, ValueError):
            return "/exit"

    async def _handle(self, line: str) -> None:
        name = line.partition(" ")[0]
        try:
            if not self._chat.is_open:  # it was cancelled from elsewhere
                await self._close()
                await self._open_chat(self._log)
            if name in _COMMANDS and "\n" not in line:
                self._current_command = name
                await getattr(self, f"_{name[1:]}")(*_arguments(line))
            elif re.fullmatch(r"/[^\W\d]+", name) and (name == line or get_close_matches(name, _COMMANDS, cutoff=0.8)):
                if name in _COMMANDS:  # with more lines after it
                    raise ConfigError(f"{name} must be on a line of its own")
                say(unknown("command", name, _COMMANDS))
            elif line:
                await self._chat.send(line)
        except AugmentsError as error:
            report(error)
        except Exception as error:  # such as a guardrail's; report it, and keep the chat open
            say(f"error: {type(error).__name__}: {error}", "red")
        finally:
            self._current_command = None

    def _on_event(self, event: events.Event) -> None:
        with suppress(OSError):  # the window has been closed
            self._show(event)

    def _show(self, event: events.Event) -> None:
        self._progress.show(event)
        match event:
            case events.SandboxOpened() if self._ports:
                self._in_background(self._publish_again())
            case events.RunFinished(status="completed"):
                show_answer(event.final_output)
                sys.stdout.flush()
            case events.RunFinished(status="failed"):
                say(f"error: {event.reason}", "red")
            case events.RunFinished(status="interrupted"):
                say("interrupted; type a message to go on", "yellow")
            case events.RunFinished():
                say(f"{event.status}: {event.reason}", "yellow")

    def _status(self) -> list[str]:
        return (
            [f"{self._current_command} ..."]
            if self._current_command
            else self._progress.status()
            if self._chat.is_working
            else []
        )

    def _interrupt(self) -> bool:
        if is_busy := hasattr(self, "_chat") and bool(self._chat.is_working or self._current_command):
            self._in_background(self._chat.interrupt())
        return is_busy

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _publish_again(self) -> None:
        """Publish the ports of a new sandbox."""
        async with self._publishing:
            await self._published.aclose()
            for port in [*self._ports]:
                try:
                    await publish(self._published, await self._chat.session(), [port])
                except AugmentsError as error:
                    report(error)

    async def _changes(self, paths: Sequence[str]) -> Changes | None:
        """Return the changes, including any ignored files that `paths` name."""
        if not (log := self._log or self._empty_run):
            return None
        changes = await (self._chat.changes() if self._log else on_thread(log.changes))
        saved = (await on_thread(log.checkpoints)).workspace() if paths and changes.skipped else None
        return with_ignored(changes, saved.current, paths) if saved else changes

    async def _diff(self, *paths: str) -> None:
        if changes := await self._changes(paths):
            show_diff(changes, paths or None)
            show_warnings(changes)
        else:
            say("no files changed")

    async def _apply(self, *paths: str) -> None:
        if (changes := await self._changes(paths)) is None:
            say("no files changed")
            return
        show_warnings(changes)
        show_applied(await on_thread(changes.apply, paths or None))

    async def _sync(self) -> None:
        if not self._log:
            say("nothing to sync: your files are read when you send the first message")
            return
        synced = await self._chat.sync()
        for path, reason in synced.conflicts.items():
            warn(one_line(f"{path} stays as the agent has it: {reason}"))
        merged = f", merging {', '.join(synced.merged)} with the agent's edits" if synced.merged else ""
        commits = " and your commits" * bool(synced.repositories)
        say(one_line(f"brought in {counted(len(synced.paths), 'file')}{commits}{merged}"), "green")

    async def _undo(self) -> None:
        if not (log := self._log):
            say("there is nothing to undo")
            return
        await self._close()
        try:
            earlier = await on_thread(fork, log, turn := turn_before_last_message(log))
            self._progress.run_id, self._empty_run = (earlier.run_id, None) if turn else (None, earlier)
        finally:
            await self._open_chat(self._log)
        for text in _messages(log)[len(_messages(earlier)) if turn else 0 :]:
            say(f"taken back: {headline('you', text)}", "dim")
        say(f"undone; what you took back is still in the run {log.run_id}")

    async def _expose(self, *ports: str) -> None:
        if not ports:
            raise ConfigError("give a port, as in: /expose 3000")
        check_ports(new := [port for port in ports if port not in self._ports])
        if self._log:
            session = await self._chat.session()
            async with self._publishing:
                await publish(self._published, session, new)
        if not (new and self._log):
            say("it opens with the sandbox, after your first message" if new else "that is exposed already")
        self._ports += new

    async def _compact(self) -> None:
        if not await self._chat.compact():
            say("nothing was compacted")

    async def _cost(self) -> None:
        say(f"{counted(self._chat.usage.requests, 'request')}, {cost(self._chat.usage)}")

    async def _help(self) -> None:
        for name, (arguments, purpose) in _COMMANDS.items():
            say(f"{f'{name} {arguments}':<18}{purpose}")
        say(_KEYS)


def _messages(log: RunLog) -> list[str]:
    later = (
        getattr(event, "message", None) or getattr(event, "text", None) for event in log.events() if event.type in _SENT
    )
    return [log.task, *filter(None, later)]


def _arguments(line: str) -> list[str]:
    name, _, rest = line.partition(" ")
    if rest and not _COMMANDS[name][0]:
        raise ConfigError(f"{name} takes no arguments")
    try:
        return shlex.split(rest)
    except ValueError as error:
        raise ConfigError(f"{name}: {str(error).lower()}; quote a path as in a shell") from None
