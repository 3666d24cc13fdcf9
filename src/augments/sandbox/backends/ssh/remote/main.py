"""Serve one link: create a sandbox, start its worker and relay its streams. Remove it all when the link ends."""

from __future__ import annotations

import errno
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, Callable, Iterable, Iterator

from augments.sandbox.backends.gpus import drivers
from augments.sandbox.backends.local import launcher
from augments.sandbox.worker import frames

from . import SUPERVISOR, WORKER, cache, importer, machine, message, pack, parse_message
from .folders import Folders, remove

_EXIT_SIGNALS = (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_EXIT_TIMEOUT, _TRIAL_TIMEOUT = 5, 30
Send = Callable[[Iterable[bytes]], None]


class Worker:
    """A confined program. Two threads copy its streams, so that it can never hold up the supervisor."""

    def __init__(self, process: subprocess.Popen[bytes], send: Send, has_cgroup: bool) -> None:
        self.process, self._send, self._has_cgroup = process, send, has_cgroup
        self.input: SimpleQueue[bytes | None] = SimpleQueue()
        self._is_wanted, self._kills = True, 0
        self.relay = threading.Thread(target=self._relay, daemon=True)
        self.relay.start()
        threading.Thread(target=self._feed, daemon=True).start()

    def _feed(self) -> None:
        assert self.process.stdin
        with suppress(OSError), self.process.stdin as stdin:
            for data in iter(self.input.get, None):
                stdin.write(data)
                stdin.flush()

    def _relay(self) -> None:
        assert self.process.stdout
        with suppress(OSError), self.process.stdout as stdout:
            while (data := os.read(stdout.fileno(), frames.WINDOW)) and self._is_wanted:
                self._send([*self._new_kills(), *pack(WORKER, frames.DATA, data)])
            self._send(pack(WORKER, frames.END, b""))

    def _new_kills(self) -> list[bytes]:
        """The host learns of an out-of-memory kill before it reads that the command has ended."""
        words = machine.read_cgroup(self.process.pid, "memory.events").split() if self._has_cgroup else []
        if "oom_kill" not in words or (kills := int(words[words.index("oom_kill") + 1])) == self._kills:
            return []
        self._kills = kills
        return pack(WORKER, frames.REPLY, frames.COUNT.pack(kills))

    def stop(self) -> int:
        """The worker is process 1 of its namespace, so all its commands end with it."""
        self._is_wanted = False
        self.input.put(None)
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(_EXIT_TIMEOUT)
        return _kill(self.process)


def _kill(process: subprocess.Popen[bytes]) -> int:
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


class Supervisor:
    """Each method named `on_...` answers one request of the host."""

    def __init__(self, sources: dict[str, str], timeout: float) -> None:
        ours = (launcher.__name__, importer.__name__)
        self._sources = {name: source for name, source in sources.items() if name.startswith(ours)}
        self._timeout, self._writing = timeout, threading.Lock()
        self._folders: Folders | None = None
        self._worker: Worker | None = None
        self._scope: list[str] = []

    def serve(self) -> None:
        reader, request = frames.FrameReader(), bytearray()
        while True:
            with self._deadline():
                data = os.read(0, frames.WINDOW)
            if not data:
                return
            for stream_id, kind, payload in reader.feed(data):
                if stream_id == WORKER and self._worker:
                    self._worker.input.put(payload)
                elif stream_id == SUPERVISOR and kind == frames.CANCEL:
                    return
                elif stream_id == SUPERVISOR:
                    request += payload
                    if kind == frames.REQUEST:
                        self._answer(*parse_message(request))
                        request.clear()

    def close(self) -> None:
        if self._worker:
            self._worker.stop()
        if self._folders:
            self._folders.release()

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        """Time out a wait for the link. Otherwise a dead connection would look idle for hours."""
        signal.setitimer(signal.ITIMER_REAL, self._timeout)
        yield
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _send(self, pieces: Iterable[bytes]) -> None:
        with self._writing:
            rest = memoryview(b"".join(pieces))
            while rest:
                rest = rest[os.write(1, rest) :]

    def _answer(self, request: tuple[str, dict[str, Any]], body: bytes) -> None:
        name, arguments = request
        try:
            answer = message(frames.REPLY, getattr(self, f"on_{name}")(*[body] * bool(body), **arguments))
        except OSError as error:
            answer = message(frames.ERROR, [errno.errorcode.get(error.errno or 0), error.strerror, error.filename])
        for piece in answer:
            with self._deadline():
                self._send([piece])

    def on_sweep(self, parent: str) -> dict[str, Any]:
        folders = Folders(parent)
        return {"sandboxes": folders.sweep(), "freed": cache.trim(folders.cache, 0)}

    def on_gpus(self) -> dict[str, Any]:
        return drivers.survey()

    def on_open(self, parent: str, folders: list[str], **wanted: list[str]) -> dict[str, Any]:
        """Create the sandbox's folder, and a server that the self-test must be unable to reach."""
        self._folders = Folders(parent)
        self._folders.sweep()
        self._folder, self._cache = self._folders.claim(), self._folders.cache
        for folder in folders:
            os.makedirs(f"{self._folder}/{folder}")
        self._listener = socket.create_server(("127.0.0.1", 0))
        own = {"top": self._folders.top, "folder": self._folder, "port": self._listener.getsockname()[1]}
        return {**machine.describe(**wanted), **own}

    def on_prepare(self, files: dict[str, str], links: dict[str, str], limits: dict[str, Any]) -> list[str]:
        """Return the limits that a cgroup will enforce."""
        for path, text in files.items():
            with open(f"{self._folder}/{path}", "w") as file:
                file.write(text)
        for path, target in links.items():
            os.symlink(target, f"{self._folder}/{path}")
        self._scope, held = machine.find_scope(**limits)
        return held

    def _start(self, words: list[str], prefix: list[str]) -> subprocess.Popen[bytes]:
        """Run the launcher. Its arguments are in a file, since systemd would expand the variables in them."""
        call = f"os.environ.clear(); sys.argv[1:] = {words!a}; main()"
        with open(f"{self._folder}/launch.py", "w") as file:
            file.write(importer.program(self._sources, f"{launcher.__name__}.main", f"import os, sys; {call}"))
        argv, pipe = [*prefix, machine.PYTHON, "-I", "-S", "-B", "-X", "utf8", "launch.py"], subprocess.PIPE
        with open(f"{self._folder}/stderr", "wb") as stderr:
            return subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=stderr, cwd=self._folder, start_new_session=True
            )

    def _exit_status(self, code: int) -> dict[str, Any]:
        with open(f"{self._folder}/stderr", "rb") as file:
            return {"code": code, "stderr": file.read(4000).decode(errors="replace").strip()}

    def on_try(self, words: list[str]) -> dict[str, Any]:
        process = self._start(words, [])
        try:
            output = process.communicate(timeout=_TRIAL_TIMEOUT)[0]
        except subprocess.TimeoutExpired:
            return {"code": 1, "stderr": "the self-test did not finish", "stdout": ""}
        finally:
            code = _kill(process)
        return {**self._exit_status(code), "stdout": output.decode(errors="replace")}

    def on_launch(self, words: list[str], mount_points: list[str]) -> None:
        """`mount_points` are those that an earlier command could have replaced."""
        self._listener.close()
        for point in mount_points:
            if os.path.realpath(point) != point:
                raise OSError(errno.ELOOP, "this mount point was replaced by a link", point)
        self._worker = Worker(self._start(words, self._scope), self._send, bool(self._scope))

    def on_stop(self) -> dict[str, Any] | None:
        if not self._worker:
            return None
        code = self._worker.stop()
        with self._deadline():
            self._worker.relay.join()
        self._worker = None
        return self._exit_status(code)

    def on_plan(self, rows: list[list[Any]]) -> list[int]:
        self._upload = cache.Upload(self._cache, f"{self._folder}/held", rows)
        return self._upload.missing

    def on_store(self, data: bytes) -> None:
        self._upload.store(data)

    def on_unpack(self, root: str, cache_size: int) -> list[str]:
        """No command has run yet, so the workspace has no link that could lead elsewhere."""
        cache.trim(self._cache, cache_size)
        stamps = self._upload.unpack(root)
        del self._upload
        remove(f"{self._folder}/held")
        return stamps


def _ignore_exit_signals() -> None:
    for number in _EXIT_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _end(*_: object) -> None:
    _ignore_exit_signals()
    sys.exit("augments: the link timed out, or the supervisor got a signal to end")


def main(sources: dict[str, str], greeting: str, timeout: float) -> None:
    os.umask(0o022)
    for number in _EXIT_SIGNALS:
        signal.signal(number, _end)
    supervisor = Supervisor(sources, timeout)
    try:
        os.write(1, greeting.encode())
        supervisor.serve()
    finally:
        _ignore_exit_signals()
        supervisor.close()
