"""One open sandbox. Commands and files all go through here, whatever the backend."""

import asyncio
import os
import posixpath
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from augments.core.errors import SandboxLostError, SandboxUnavailableError, WorkspaceError
from augments.core.events import Connection
from augments.core.text import clip
from augments.sandbox.session.channel import Call, Channel
from augments.sandbox.session.files import AnyPath, Files
from augments.sandbox.session.history import History
from augments.sandbox.session.ports import Endpoint, forward
from augments.sandbox.session.process import ExecResult, Process, missing_program, terminal_size
from augments.sandbox.session.site import Enforcement, Limits, Site
from augments.sandbox.workspace.applying.receipts import Receipts
from augments.sandbox.workspace.changes import Changes
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import Entry, Manifest
from augments.sandbox.workspace.saved import SavedWorkspace
from augments.sandbox.workspace.store import Snapshot

if TYPE_CHECKING:
    from augments.sandbox.workspace.syncing import Synced

MAX_OUTPUT = 2 * 1024 * 1024
_SLACK = 15.0
"""Seconds past a command's deadline after which the worker itself counts as lost."""

NON_INTERACTIVE = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    "PYTHON_BASIC_REPL": "1",
}

Command = str | Sequence[str | os.PathLike[str]]


class SandboxSession(Files):
    """Get one from `Sandbox.open`.

    Paths are relative to `root`. File operations raise `PermissionError` for one that leads outside it.
    """

    id: str
    root: str
    """Where the workspace is, as commands see it."""
    cwd: str
    """Where commands start: `root`, or the manifest's `workdir` in it."""
    files: Files
    """File operations with the same view as commands: paths are relative to `cwd`, anything that commands can read is
    readable, and `$TMPDIR` is writable too. With a writable system, any path that commands can write is writable.
    """
    scratch: str
    """A folder that is writable in every mode, and in no snapshot or diff."""
    enforcement: Enforcement
    limits: Limits
    manifest: Manifest
    notices: list[str]
    """Messages for the user about how the workspace was copied or mounted."""
    refusals: deque[Connection]
    """The last few connections that the proxy refused."""
    user: str
    """The user that commands run as."""
    shell: str
    """The shell for a command that is given as one string: bash if available, otherwise sh."""
    environment: dict[str, str]
    """The variables that every command gets."""
    python: str
    """An interpreter of version 3.8 or later, which every sandbox has."""

    site: Site
    """Where the backend has put the workspace."""
    inventory: Inventory
    """The files that were copied or mounted from the host."""

    def __init__(self, site: Site, inventory: Inventory, limits: Limits) -> None:
        super().__init__(self._send)
        self.id = secrets.token_hex(8)
        self.root, self.enforcement, self.limits = site.root, site.enforcement, limits
        self.cwd = posixpath.normpath(posixpath.join(site.root, inventory.manifest.workdir))
        self.scratch, self.files = site.files, Files(partial(self._send, as_commands=True))
        self.manifest = inventory.manifest
        self.notices = [*inventory.notices, *site.notices]
        self.site, self.inventory, self._history = site, inventory, History(site, inventory)
        self._memory_kills = 0
        self.refusals = deque(maxlen=5)

    @asynccontextmanager
    async def _attach(self, read_only: bool) -> AsyncIterator[None]:
        async with (
            self.site.launch(read_only) as connection,
            Channel(connection, [self.root, self.scratch]) as channel,
        ):
            self._channel = self._history.channel = channel
            self._read_only = read_only
            self.environment = {"LANG": "C.UTF-8"} | NON_INTERACTIVE | self.site.environment | self.manifest.environment
            home, temporary = map(self.site.environment.get, ("HOME", "TMPDIR"))
            private, excluded = self.site._disk_use()
            written = self.site._overlay.uppers.values() if self.site._overlay else [self.root]
            places: dict[str, Any] = {"folders": [self.scratch, *written, *private], "excluded": excluded}
            places |= {"cwd": self.cwd, "home": home, "temporary": temporary, "memory": self.site._watched_memory}
            places |= {"system": True} if self.enforcement.writable_system else {}
            if self.site._files_on_host:
                await channel.pair(self.site._files_on_host, self.scratch)
            hello = await channel.ask("hello", reply_timeout=60, limit=self.limits.disk, **places)
            self.user, self.shell, self.python = (str(hello.get(key)) for key in ("user", "shell", "python"))
            self._pty = hello.get("pty") is True
            if self.site._overlay and not read_only:
                await self._allow_renames(self.site._overlay.uppers[""])
            yield

    async def _allow_renames(self, upper: str) -> None:
        try:
            await self._channel.ask("allow_renames", root=self.root, upper=upper)
        except OSError as error:
            problem = f"folders could not be renamed in this sandbox's overlay: {error.strerror}"
            raise SandboxUnavailableError(problem, "Run `augments gc --older-than 0`, to free the bases.") from error

    def _send(self, operation: str, /, **arguments: Any) -> Call:
        return self._channel.call(operation, **arguments)

    async def _prepare(self, placed: Mapping[str, Entry], saved: SavedWorkspace | None) -> None:
        """Setup runs again for a saved workspace, since what it did outside the workspace was not kept."""
        await self._history.fill()
        await self.place({} if saved else placed)
        if self.cwd != self.root and not (saved or await self._is_folder(self.cwd)):
            raise WorkspaceError(f"workspace.workdir: the workspace has no folder {self.manifest.workdir!r}")
        for command in (setup := self._setup_commands()):
            await self._set_up(command)
        if setup:
            await self._history.mark_start()
        if saved:
            await self._history.resume_from(saved)
            await self.place(placed)

    def _setup_commands(self) -> tuple[str, ...]:
        return *self.site._setup, *self.manifest.setup

    async def _is_folder(self, path: str) -> bool:
        with suppress(OSError):
            return (await self.stat(path)).kind == "dir"
        return False

    async def _set_up(self, command: str) -> None:
        async with self.start(command, merge_stderr=True) as process:
            process.close_stdin()
            result = await process.wait()
        if result.exit_code == 0 and not result.timed_out:
            return
        ending = "timed out" if result.timed_out else f"failed with {result.exit_code or f'signal {result.signal}'}"
        if result.denial == "network":
            ending += " (to let it reach a host, list that in sandbox.network.setup)"
        elif missing := await self.explain_missing(result):
            ending += f" ({missing})"
        raise WorkspaceError(f"the setup command {command!r} {ending}\n{clip(result.stdout, 2000)}".strip())

    async def explain_missing(self, result: ExecResult) -> str | None:
        """If a command could not find a program that the host has, say where it is and which setting adds it."""
        if not (found := await missing_program(result)):
            return None
        name, on_host = found
        if (await self.exec(["/bin/sh", "-c", 'command -v "$1"', "sh", name], self.root)).exit_code == 0:
            return None
        return f"{name} is not in the sandbox, but the host has {on_host}; {self.site._setting_for(on_host)}"

    def supports_pty(self) -> bool:
        """Whether `start` can give a command a terminal."""
        return self._pty

    def start(
        self,
        command: Command,
        *,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        tty: bool = False,
        merge_stderr: bool = False,
        max_output: int = MAX_OUTPUT,
        stdin: bool = True,
        size: tuple[int, int] | None = None,
    ) -> Process:
        """Start a command. Its stdin is open by default. The default deadline is `limits.background_timeout`.

        With `tty`, `size` is the terminal's rows and columns. The default is 50 by 160.
        """
        argv = [self.shell, "-c", command] if isinstance(command, str) else [os.fspath(word) for word in command]
        timeout = self.limits.background_timeout if timeout is None else timeout
        if not argv or not timeout > 0:
            raise ValueError("a command needs a program to run, and a timeout above zero")
        if tty and not self._pty:
            raise PermissionError(f"the {self.enforcement.runner} runner has no terminals")
        sized: dict[str, Any] = {"size": terminal_size(*size)} if size else {}
        call = self._channel.call(
            "exec",
            reply_timeout=timeout + _SLACK,
            argv=argv,
            cwd=posixpath.join(self.root, cwd) if cwd else self.cwd,
            env=self.environment | dict(env or {}),
            timeout=timeout,
            stdin=stdin,
            tty=tty,
            merged=merge_stderr,
            **sized,
        )
        confined, before = self.enforcement.level != "none", [*self.refusals]
        return Process(call, max_output, confined, self._was_out_of_memory, lambda: [*self.refusals] != before)

    def _was_out_of_memory(self, seen_inside: object) -> bool:
        """True if there is a new out-of-memory kill."""
        kills = seen_inside if (known := self.site.memory_kills()) is None else known
        if type(kills) is not int or kills <= self._memory_kills:
            return False
        self._memory_kills += 1
        return True

    async def exec(
        self,
        command: Command,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        *,
        abort: asyncio.Event | None = None,
        max_output: int = MAX_OUTPUT,
    ) -> ExecResult:
        """Run a shell command or an argv, and wait for it. The default deadline is `limits.timeout`.

        The deadline, setting `abort` and cancellation each end the command and all its descendants.
        """
        timeout = self.limits.timeout if timeout is None else timeout
        process = self.start(command, cwd=cwd, env=env, timeout=timeout, max_output=max_output, stdin=stdin is not None)

        async def feed(data: str | bytes) -> None:
            with suppress(SandboxLostError):
                await process.write(data)
                process.close_stdin()

        async def watch(event: asyncio.Event) -> None:
            await event.wait()
            process.abort()

        tasks = [] if stdin is None else [asyncio.create_task(feed(stdin))]
        tasks += [asyncio.create_task(watch(abort))] if abort else []
        try:
            async with process:
                return await process.wait()
        finally:
            for task in tasks:
                task.cancel()

    async def end_commands(self) -> None:
        """Kill every process in the sandbox, also those that have detached, and wait until they are gone."""
        await self._channel.ask("end_commands")

    async def clear(self, path: str) -> None:
        """Remove a file or a whole folder if it is there, so that the path can be written. It is relative to `cwd`.

        Mounts, and the host's files when there is no confinement, are never removed.
        """
        full = posixpath.normpath(posixpath.join(self.cwd, path))
        mounts = [posixpath.normpath(posixpath.join(self.root, name)) for name in self.inventory.mounts]
        inside = full.startswith(f"{self.root}/")
        if any(posixpath.commonpath([full, kept]) == full for kept in [self.root, self.scratch, *mounts]):
            raise PermissionError(f"{path} holds the workspace or a mount")
        if any(full.startswith(f"{mount}/") for mount in mounts) or (self.enforcement.level == "none" and not inside):
            raise PermissionError(f"{path} is one of the host's files")
        root = self.root if inside else ""
        await self._channel.ask("clear", root=root, path=full.removeprefix(root).lstrip("/"))

    def expose(self, port: int, host_port: int = 0) -> AbstractAsyncContextManager[Endpoint]:
        """While entered, connections to the host's loopback reach `port` on the sandbox's.

        Entering it returns the `host`, `port` and `url` to connect to.
        """
        if not 0 < port < 65536:
            raise ValueError(f"{port} is not a port")
        if why := self.site._why_no_server(port):
            raise PermissionError(f"the {self.enforcement.runner} runner {why}")
        if self.site._shares_ports and host_port == port:  # a relay would take the server's own port
            return nullcontext(Endpoint("127.0.0.1", port))
        return forward(self._channel, port, host_port)

    async def snapshot(self) -> Snapshot:
        """Store the whole workspace, except mounts, dependencies and unchanged build outputs from the host.

        Only changed files are read.
        """
        return await self._history.snapshot()

    async def restore(self, snapshot: Snapshot) -> None:
        """Make the workspace as it was at a snapshot. Only what differs is written."""
        await self._history.restore(snapshot)

    async def changes(self, since: Snapshot | None = None) -> Changes:
        """Return the changes since the session opened, or since a snapshot. This is always a full scan."""
        return await self._history.changes(since, full=True)

    async def save(
        self, since: Snapshot | None = None, *, only_with_commits: bool = False, full_scan: bool = False
    ) -> tuple[SavedWorkspace | None, Changes, dict[str, str]]:
        """Return a checkpoint: the workspace for `Sandbox.open`, its changes, and why any path was left out.

        With `only_with_commits`, the workspace is None unless a git branch has moved. Without `full_scan`, only the
        paths that the kernel has reported are looked at.
        """
        if only_with_commits:
            changes = await self._history.changes(since, full_scan)
            if not self._history.refs_moved:
                return None, changes, {}
        return await self._history.save(since, full_scan)

    async def sync(self, *, _receipts: Receipts | None = None) -> "Synced":
        """Bring in what has changed on the host since the files were copied. `changes` does not include it.

        If writing fails or is cancelled half way, the sandbox counts as lost.
        """
        if self._read_only:
            raise WorkspaceError("cannot sync: the sandbox is read-only; start a new run to see your edits")
        synced, self.inventory = await self._history.sync(_receipts)
        self.notices += [notice for notice in self.inventory.notices if notice not in self.notices]
        return synced

    def check(self) -> None:
        """Raise `SandboxLostError` if the sandbox is lost or closed."""
        self._channel.check()

    async def place(self, entries: Mapping[str, Entry]) -> None:
        """Add entries that belong to the session: they are in neither the diff nor `git status`.

        An entry goes to `scratch` if its path is taken or is in a mount. In a read-only workspace every entry goes
        there, with a link to it at its own path. `locate` returns where an entry is.
        """
        if entries:
            for file, lines in (await self._history.place(entries, writable=not self._read_only)).items():
                await self.append(file, lines)

    def locate(self, path: str) -> str:
        """Return the real location of a placed entry, or of a path inside one."""
        return self._history.placement.locate(path)


@asynccontextmanager
async def start_worker(
    session: SandboxSession,
    placed: Mapping[str, Entry],
    saved: SavedWorkspace | None,
    read_only: bool,
    serve_network: Callable[[SandboxSession, Channel, bool], AbstractAsyncContextManager[None]] | None,
) -> AsyncIterator[None]:
    """Fill the workspace and run its setup. A read-only sandbox is then started again, without write access."""
    setup = session._setup_commands()
    needs_filling = session.inventory.tree or placed or setup or session.site.lent or saved
    async with AsyncExitStack() as worker:
        await worker.enter_async_context(session._attach(read_only and not needs_filling))
        async with serve_network(session, session._channel, True) if serve_network and setup else nullcontext():
            await session._prepare(placed, saved)
        if read_only and needs_filling:
            await worker.aclose()
            await worker.enter_async_context(session._attach(read_only=True))
        async with serve_network(session, session._channel, False) if serve_network else nullcontext():
            yield
