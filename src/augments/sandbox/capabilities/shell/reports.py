"""Report a command's output to the model. Output that is too long goes to a file."""

import re
import secrets
import signal
from collections import deque
from typing import Any

from augments.core.tasks import to_thread
from augments.core.text import clip
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.session.process import Capture, ExecResult
from augments.sandbox.session.session import SandboxSession

MAX_SHOWN = 30_000
"""Characters, which is about 10,000 tokens."""
_KEPT_FILES = 16
_BACK_TO_START = re.compile(r"\x1b\[[01]?G")
_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]{0,4096}(\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Overflow:
    def __init__(self, context: CapabilityContext) -> None:
        self._session, self._services = context.session, context.services
        self._files: deque[str] = deque()

    async def shown(self, output: Capture) -> tuple[str, dict[str, Any]]:
        """Return the text for the model, and the result's metadata."""
        data, room = bytes(output), max(min(MAX_SHOWN, self._services.max_result - 600), 200)
        if len(data) > room:  # mask before cutting, since half a secret would not be recognised
            text = await to_thread(lambda: self._services.redact(plain(data)))
        else:
            text = plain(data)
        if len(text) <= room:
            return text, {"truncated": output.dropped > 0}
        note = f"The output had {output.total:,} bytes."
        if file := await self._keep(text):
            note += f" {'Its start and end are' if output.dropped else 'All of it is'} in {file}"
        return f"{clip(text, room)}\n[{note}]", {"truncated": True, "output_file": file}

    async def _keep(self, text: str) -> str | None:
        """Save the text in a new file, and return its path. The oldest file is deleted if there are too many."""
        file = f"{self._session.scratch}/output-{secrets.token_hex(3)}.txt"
        try:
            await self._session.write(file, text + "\n")
            self._files.append(file)
            if len(self._files) > _KEPT_FILES:
                await self._session.write_all({self._files.popleft(): None})
        except OSError:
            pass  # on a full disk, the model still gets the truncated output
        return file if file in self._files else None


def plain(output: bytes) -> str:
    """Return what a terminal would show: no colours, and only the last state of a line that was redrawn."""
    text = output.decode(errors="replace")
    if not _CONTROL.search(text):
        return text.removesuffix("\n")
    lines: list[str] = []
    for line in _BACK_TO_START.sub("\r", text).split("\n"):
        if climb := sum(int(rows or 1) for rows in _UP.findall(line)):
            del lines[-climb:]
        drawn = _ESCAPE.sub("", line).rstrip("\r").rpartition("\r")[2]
        lines.append(_CONTROL.sub("", _without_erased(drawn) if "\b" in drawn else drawn))
    return "\n".join(lines).removesuffix("\n")


def _without_erased(line: str) -> str:
    kept: list[str] = []
    for character in line:
        if character == "\b":
            del kept[-1:]
        else:
            kept.append(character)
    return "".join(kept)


def ending(result: ExecResult, timeout: float, session: SandboxSession, background: bool) -> str:
    return "; ".join([*_outcome(result, timeout, session, background), *_denials(result, session)])


def _outcome(result: ExecResult, timeout: float, session: SandboxSession, background: bool) -> list[str]:
    if result.signal is None:
        status = f"exit code {result.exit_code}"
    else:
        name = next((known.name for known in signal.Signals if known == result.signal), result.signal)
        status = f"killed by signal {name}"
    if result.timed_out:
        facts = [f"timed out after {timeout:g} s", status]
        if background and timeout >= session.limits.background_timeout:
            facts.append("the user can raise sandbox.limits.background_timeout")
        elif not background and timeout >= session.limits.timeout:
            facts.append("the user can raise sandbox.limits.timeout, or you can use `background`")
        return facts
    if result.aborted:
        return ["ended on request", status]
    if result.out_of_memory:
        memory = (session.enforcement.limits.get("memory") or "unknown").split()[0]
        return [status, f"it ran out of memory: sandbox.limits.memory is {memory}"]
    if result.out_of_disk:
        return [status, "it wrote more than sandbox.limits.disk allows; delete what it made"]
    return [status]


def _denials(result: ExecResult, session: SandboxSession) -> list[str]:
    """Describe the proxy's refusals since the last report, or else a denial that the command's output suggests."""
    if refused := {f"{connection.host}:{connection.port}": connection.reason for connection in session.refusals}:
        session.refusals.clear()
        return [f"the sandbox denied {place}: {why}. Only the user can change that" for place, why in refused.items()]
    return [_denial(result, session)] if result.denied else []


def _denial(result: ExecResult, session: SandboxSession) -> str:
    if result.denial == "network":
        fact, setting = "denied this: it has no network", "sandbox.network.allow"
        fact += " but its HTTP proxy" * bool(session.enforcement.hosts or session.enforcement.asks)
    elif session.enforcement.mode == "read-only":
        fact, setting = "denied this: it is read-only", "sandbox.mode: workspace-write"
    elif session.enforcement.writable_system and session.enforcement.as_root:
        return "the sandbox may have denied this: root can change files and users here, but not mounts or the kernel"
    elif session.enforcement.writable_system:
        fact, setting = f"may have denied this: commands run as {session.user}", "sandbox.user: root"
    else:
        fact = "may have denied this: only the workspace, $HOME and $TMPDIR are writable"
        settings = {"local": "sandbox.read_paths or a writable mount", "ssh": "sandbox.read_paths"}
        setting = settings.get(session.enforcement.backend, "the image")
    return f"the sandbox {fact}. Only the user can allow it, with {setting}"
