"""The protocol's methods and errors, on stdio."""

import asyncio
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.connection import StreamDirection, StreamEvent

from augments.cli.acp import commands
from augments.cli.acp.content import Block, headline
from augments.cli.acp.session import Session
from augments.cli.options import Flags
from augments.cli.prompts import load_agent
from augments.core.errors import AugmentsError, ConfigError, RunBusyError, RunFinishedError, UnknownRunError
from augments.core.tasks import despite_cancellation, to_thread
from augments.core.text import printable
from augments.runner.runner import Runner
from augments.runner.storage import agent_record
from augments.runner.storage.log import RunLog
from augments.sandbox.workspace.manifest import LocalDir

_PAGE = 50
_CODES = {UnknownRunError: -32002, RunBusyError: -32600, RunFinishedError: -32600, ConfigError: -32602}
_INTERNAL_ERROR = -32603


async def take_stdio() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Reserve stdin and stdout for the protocol. Other code then prints to stderr, and reads an empty stdin."""
    if not all(stat.S_ISFIFO(mode := os.fstat(number).st_mode) or stat.S_ISSOCK(mode) for number in (0, 1)):
        raise ConfigError("augments acp is for an editor to start: its stdin and stdout must be pipes or sockets")
    streams = await acp.stdio_streams()
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    return streams


@contextmanager
def _as_request_errors(mask: Callable[[str], str] = str) -> Iterator[None]:
    """Convert an exception to a protocol error. The cause goes in the message, since editors show only that."""
    try:
        yield
    except Exception as error:
        code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), _INTERNAL_ERROR)
        public = (each for each in type(error).__mro__ if each.__module__ == AugmentsError.__module__)
        kind = next(public, type(error)).__name__
        message = str(error) if isinstance(error, AugmentsError) else f"{kind}: {error}"
        raise acp.RequestError(code, printable(mask(message)), {"type": kind}) from error


class Server:
    """The agent's side of the protocol. It never calls the client's file and terminal methods, which are unconfined."""

    def __init__(self, file: Path, flags: Flags, trust: bool) -> None:
        self._file, self._flags, self._trust = file, flags, trust
        self._sessions: dict[str, Session] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve until the input ends or the task is cancelled. Then close every session."""
        try:
            await acp.run_agent(cast(acp.Agent, self), writer, reader, observers=[self._observe])
        finally:
            await despite_cancellation(self._close_all())

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    def _observe(self, event: StreamEvent) -> None:
        """A client knows a new session only from the response, so its commands are advertised after that."""
        result = event.message.get("result") if event.direction is StreamDirection.OUTGOING else None
        if result and (session := self._sessions.get(result.get("sessionId"))):
            session.editor.show(commands.available_commands())

    async def _close_all(self) -> None:
        closing = (session.aclose() for session in self._sessions.values())
        for outcome in await asyncio.gather(*closing, return_exceptions=True):
            if outcome:
                raise outcome

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="augments", version=version("augments")),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[Any] = (), **_: Any) -> schema.NewSessionResponse:
        with _as_request_errors():
            session = await self._open(_folder(cwd), None, mcp_servers)
        return schema.NewSessionResponse(session_id=session.chat.run_id)

    async def load_session(self, cwd: str, session_id: str, mcp_servers: Sequence[Any] = (), **_: Any) -> None:
        with _as_request_errors():
            folder, session = _folder(cwd), self._sessions.get(session_id)
            if session and session.chat.is_open:
                _check_folder(session_id, session.path_map.folder, folder)
            else:
                stored = await Runner.load(session_id)
                if stored.run_id != session_id:
                    raise UnknownRunError(f"there is no session {session_id!r}; give a run's whole id")
                _check_folder(session_id, stored.changes.origins.get("."), folder)
                if session:
                    await session.aclose()
                session = await self._open(folder, session_id, mcp_servers)
            session.editor.show(commands.available_commands())
            await session.replay()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _as_request_errors():
            if cursor is not None and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
                raise ConfigError(f"{cursor!r:.40} is not a cursor that session/list gave")
            start = int(cursor or 0)
            found = await to_thread(lambda: list(islice(self._stored(cwd), start, start + _PAGE + 1)))
        return schema.ListSessionsResponse(
            sessions=found[:_PAGE], next_cursor=str(start + _PAGE) if found[_PAGE:] else None
        )

    async def close_session(self, session_id: str, **_: Any) -> None:
        with _as_request_errors():
            await self._find(session_id).aclose()

    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        with _as_request_errors():
            session = self._find(session_id)
        with _as_request_errors(session.mask):
            reason = await session.turn(lambda: commands.handle_prompt(session, prompt))
        return schema.PromptResponse(stop_reason=reason)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    def _find(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            raise UnknownRunError(f"there is no open session {session_id!r:.80}; start one, or load it")
        return self._sessions[session_id]

    async def _open(self, folder: Path, resume: str | None, offered: Sequence[Any]) -> Session:
        """The file is read for each session, so an edit to it needs no restart, and is checked for trust."""
        agent = await to_thread(load_agent, self._file, self._flags | {"workspace": folder}, self._trust)
        session = Session(self._client, agent, folder, resume)
        await session.open()
        self._sessions[session.chat.run_id] = session
        if names := ", ".join(server.name for server in offered or ()):
            session.notices.append(
                f"The editor's MCP servers were not started: {names}. To use one, declare it in {self._file.name}."
            )
        return session

    def _stored(self, cwd: str | None) -> Iterator[schema.SessionInfo]:
        """Yield the runs of this agent file that work on a host folder, most recently updated first."""
        file = Path(os.path.realpath(self._file))
        for log in (log for log in RunLog.all() if log.start.get("input")):
            with suppress(AugmentsError):  # such as a subagent's run, whose agent is not stored
                agent = agent_record.load(log.folder)
                top = agent.workspace.entries.get(".")
                if (
                    agent._files[:1] == (file,)
                    and isinstance(top, LocalDir)
                    and _is_same_path(cwd or top.path, top.path)
                ):
                    yield schema.SessionInfo(
                        session_id=log.run_id,
                        cwd=cwd or str(top.path),
                        title=headline(log.task),
                        updated_at=datetime.fromtimestamp(log.last_written(), UTC).isoformat(),
                    )


def _folder(cwd: str) -> Path:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise ConfigError(f"cwd must be the absolute path of a folder, not {cwd!r:.200}")
    return Path(cwd)


def _is_same_path(one: str | Path, other: str | Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _check_folder(session_id: str, own: str | Path | None, folder: Path) -> None:
    """Refuse a session of another folder, since /apply would write to files that the editor does not show."""
    if own and not _is_same_path(own, folder):
        raise ConfigError(f"the session {session_id} works on {own}, not on {folder}")
