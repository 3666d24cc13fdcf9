"""Which calls need a yes, and getting it."""

import asyncio
import copy

from augments.core.events import ApprovalDecided, ApprovalRequested, Notice
from augments.core.hooks import Verdict
from augments.core.tools import HOST_TOOL, Approval, ApprovalRequest, Approver, ToolCall, settle
from augments.runner import allowed_hosts
from augments.runner.control import Fatal, Unanswered
from augments.runner.state import RunState
from augments.sandbox.network.rules import HostRequest


class Approvals:
    def __init__(self, state: RunState, approve: Approver | None) -> None:
        self._state, self._approve = state, approve
        self._one_question = asyncio.Lock()
        self.pending: list[ApprovalRequest] = []
        """Calls that wait for an approval which there was nobody to give."""

    def reason_to_ask(self, call: ToolCall, screened: str | None, verdicts: list[Verdict]) -> str | None:
        """Weigh the tool's own reason, `policy.ask` and the hooks. None if nobody asks, or a hook has approved."""
        rules = [
            (state, name)
            for state in self._state.lineage()
            for name in state.agent.policy.ask
            if name in (call.tool, call.effect)
        ]
        by_policy = f"policy.ask has {rules[0][1]}" if rules else None
        by_hooks = [verdict.reason or "a hook asks for it" for verdict in verdicts if verdict.action == "ask"]
        reason = "; ".join(filter(None, [screened, by_policy, *by_hooks]))
        # A subagent's hook cannot waive what an agent above it asks.
        waivable = not by_hooks and all(state is self._state for state, _ in rules)
        if reason and waivable and any(verdict.action == "approve" for verdict in verdicts):
            self._state.emit(ApprovalDecided(call_id=call.id, approved=True, reason=f"by a hook, though {reason}"))
            return None
        return reason or None

    async def ask(self, request: ApprovalRequest) -> bool | str:
        """True, False, or a reason to refuse. With nobody to ask, it raises `Unanswered`."""
        emit = self._state.emit
        emit(
            ApprovalRequested(call_id=request.id, tool=request.tool, arguments=request.arguments, reason=request.reason)
        )
        try:
            if self._approve is None:
                raise Unanswered(request.reason)
            async with self._one_question:
                answer = await settle(self._approve(copy.deepcopy(request)))
        except Unanswered:
            self.pending.append(request)
            raise
        except Exception as error:
            raise Fatal(error) from error
        if answer is Approval.FOR_GOOD:
            answer = True
            if request.tool == HOST_TOOL:
                emit(Notice(text=self._allow_for_good(HostRequest(**request.arguments))))
        reason = answer if isinstance(answer, str) and answer else None
        emit(ApprovalDecided(call_id=request.id, approved=answer is True, reason=reason))
        return reason or answer is True

    def _allow_for_good(self, request: HostRequest) -> str:
        place = f"{request.host}:{request.port}"
        try:
            file = allowed_hosts.allow(self._state.agent, request)
        except OSError as error:
            return f"{place} is allowed for this run alone, since that could not be stored: {error.strerror}"
        return f"{place} is allowed for good; to take that back, remove {file}"
