"""Turn a command's wish for a host that is not listed into an approval."""

import asyncio
import secrets
from typing import Any

from augments.core.tools import HOST_CALL, HOST_TOOL, ApprovalRequest, Effect
from augments.runner import allowed_hosts
from augments.runner.approvals import Approvals
from augments.runner.control import Fatal, Unanswered
from augments.runner.state import RunState
from augments.sandbox.network.dialing import host_and_port
from augments.sandbox.network.rules import HostRequest

MAX_HOSTS = 50
"""How many questions one run may put."""
_WAITING = "it waits for the user's approval"


def _key(request: HostRequest) -> tuple[str, int, bool]:
    """A name may lead to another of its addresses each time."""
    return request.host, request.port, request.address is not None


class HostApprovals:
    """An answer holds for the rest of the run. A question outlasts the connection that raised it."""

    def __init__(self, state: RunState, approvals: Approvals) -> None:
        self._state, self._approvals = state, approvals
        self._earlier = {_key(HostRequest(**wanted)): answer for wanted, answer in state.past.hosts}
        self._questions: dict[tuple[str, int, bool], asyncio.Task[bool | str]] = {}

    async def ask(self, request: HostRequest) -> bool | str:
        if (key := _key(request)) in self._earlier:
            return self._earlier[key]
        if key not in self._questions:
            if allowed_hosts.is_allowed(self._state.agent, request):
                return True
            if len(self._questions) >= MAX_HOSTS:
                return f"this run has asked for {MAX_HOSTS} hosts already"
            self._put(request, HOST_CALL + secrets.token_hex(6))
        try:
            return await asyncio.shield(self._questions[key])
        except Fatal:  # `settle` ends the run with it
            return "the user could not be asked"

    def _put(self, request: HostRequest, call_id: str) -> asyncio.Task[bool | str]:
        async def answer() -> bool | str:
            place = host_and_port(request.host, request.port)
            arguments: dict[str, Any] = {key: value for key, value in request._asdict().items() if value}
            reason = f"a command wants to reach {place}"
            reason += f", at the private address {request.address}" if request.address else ""
            try:
                return await self._approvals.ask(
                    ApprovalRequest(
                        id=call_id,
                        tool=HOST_TOOL,
                        arguments=arguments,
                        effect=Effect.EXTERNAL,
                        resources=(f"network:{place}",),
                        reason=reason,
                    )
                )
            except Unanswered:
                return _WAITING

        self._questions[_key(request)] = question = asyncio.create_task(answer())
        return question

    async def resume(self) -> None:
        """Put again the questions at which the run paused, and tell the model the answers."""
        for call_id, asked in [*self._state.past.asked.items()]:
            if call_id.startswith(HOST_CALL):
                question = self._put(request := HostRequest(**asked.arguments), call_id)
                try:
                    answer = await question
                except Fatal as fatal:
                    raise fatal.error from fatal.error.__cause__
                place = host_and_port(request.host, request.port)
                if answer is True:
                    self._state.tell(f"The user has allowed {place}. Run again what needed it.")
                elif answer != _WAITING:
                    self._state.tell(f"The user has refused {place}" + (f": {answer}" if answer else "."))

    async def settle(self) -> None:
        """Wait for the open questions, so that the run does not go on under one."""
        for question in [*self._questions.values()]:
            await asyncio.shield(question)

    async def aclose(self) -> None:
        for question in self._questions.values():
            question.cancel()
        await asyncio.gather(*self._questions.values(), return_exceptions=True)
