"""Ask the user when a command wants a host that is not listed, and store the hosts that they allow permanently."""

import asyncio
import hashlib
import json
import os
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path

from augments.agent.definition import SandboxAgent
from augments.core.state_dir import state_folder, write_whole
from augments.core.tasks import cancel_and_wait
from augments.core.tools import HOST_CALL, HOST_TOOL, ApprovalPending, ApprovalRequest, Effect, FatalError
from augments.runner.gate.approvals import Approvals
from augments.runner.storage.log_state import WITHDRAWN, LogState
from augments.sandbox.network.dialing import host_and_port
from augments.sandbox.network.rules import HostRequest
from augments.sandbox.workspace.manifest import LocalDir, Mount

FORMAT = 1
MAX_HOSTS = 50
"""How many hosts one run may ask about."""
_WAITING = "it waits for the user's approval"


def _key(request: HostRequest) -> tuple[str, int, bool]:
    """Identify a request. The exact address is left out, because a name may resolve to a different one each time."""
    return request.host, request.port, request.address is not None


class HostApprovals:
    """An answer holds for the rest of the run. A question stays open even if its connection closes."""

    def __init__(self, agent: SandboxAgent, approvals: Approvals, state: LogState) -> None:
        self._agent, self._approvals, self._state = agent, approvals, state
        self._earlier = {_key(HostRequest(**wanted)): answer for wanted, answer in state.hosts}
        self._questions: dict[tuple[str, int, bool], asyncio.Task[bool | str]] = {}

    async def ask(self, request: HostRequest) -> bool | str:
        if (key := _key(request)) in self._earlier:
            return self._earlier[key]
        if key not in self._questions:
            if os.path.isfile(_file(self._agent, request)):
                return True
            if len(self._questions) >= MAX_HOSTS:
                return f"this run has asked for {MAX_HOSTS} hosts already"
            self._questions[key] = asyncio.create_task(self._ask_user(request, HOST_CALL + secrets.token_hex(6)))
        try:
            return await asyncio.shield(self._questions[key])
        except FatalError:  # `wait_for_answers` raises it, which ends the run
            return "the user could not be asked"

    async def _ask_user(self, request: HostRequest, call_id: str) -> bool | str:
        place = host_and_port(request.host, request.port)
        private = f", at the private address {request.address}" if request.address else ""
        question = ApprovalRequest(
            id=call_id,
            tool=HOST_TOOL,
            arguments={key: value for key, value in request._asdict().items() if value},
            effect=Effect.EXTERNAL,
            resources=(f"network:{place}",),
            reason=f"a command wants to reach {place}{private}",
        )
        try:
            return await self._approvals.ask(question, partial(_allow_permanently, self._agent, request))
        except ApprovalPending:
            return _WAITING
        except asyncio.CancelledError:
            if _key(request) in self._questions:
                raise
            self._approvals.withdraw(call_id)
            return WITHDRAWN

    async def withdraw(self) -> None:
        """Refuse the connections that wait for the user. A later connection to the same host asks again."""
        waiting = [key for key, question in self._questions.items() if not question.done()]
        await cancel_and_wait([self._questions.pop(key) for key in waiting])

    async def resume(self, tell: Callable[[str], None]) -> None:
        """Ask again about the hosts that the run paused for, and tell the model the answers."""
        for call_id, asked in [*self._state.asked.items()]:
            if call_id.startswith(HOST_CALL):
                request = HostRequest(**asked.arguments)
                if not (question := self._questions.get(_key(request))) or question.done():
                    self._questions[_key(request)] = question = asyncio.create_task(self._ask_user(request, call_id))
                try:
                    answer = await asyncio.shield(question)
                except FatalError as fatal:
                    raise fatal.error from fatal.error.__cause__
                place = host_and_port(request.host, request.port)
                if answer is True:
                    tell(f"The user has allowed {place}. Run again what needed it.")
                elif answer != _WAITING:
                    tell(f"The user has refused {place}" + (f": {answer}" if answer else "."))

    async def wait_for_answers(self) -> None:
        for question in [*self._questions.values()]:
            await asyncio.shield(question)

    async def aclose(self) -> None:
        await cancel_and_wait(self._questions.values())


def _owner(agent: SandboxAgent) -> dict[str, str]:
    entry = agent.workspace.entries.get(".")
    project = os.path.realpath(entry.path) if isinstance(entry, LocalDir | Mount) else ""
    return {"agent": str(next(iter(agent._files), agent.name)), "project": project}


def _file(agent: SandboxAgent, request: HostRequest) -> Path:
    """Each agent and project has a folder, with a file for each allowed host."""
    folder = state_folder("hosts") / hashlib.sha256(json.dumps(_owner(agent)).encode()).hexdigest()[:16]
    return folder / f"{request.host}:{request.port}{':private' if request.address else ''}"


def _allow_permanently(agent: SandboxAgent, request: HostRequest) -> str:
    place, file = f"{request.host}:{request.port}", _file(agent, request)
    try:
        file.parent.mkdir(exist_ok=True)
        write_whole(file, json.dumps({"format": FORMAT, **_owner(agent)}).encode())
    except OSError as error:
        return f"{place} is allowed for this run only, because the approval could not be stored: {error.strerror}"
    return f"{place} is allowed permanently; to undo that, remove {file}"
