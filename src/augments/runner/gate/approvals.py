"""Decide which calls need approval, and ask for it."""

import asyncio
import copy
from collections.abc import Callable, Sequence

from augments.agent.definition import SandboxAgent
from augments.core.events import ApprovalDecided, ApprovalRequested, Notice
from augments.core.hooks import Verdict
from augments.core.tasks import maybe_await
from augments.core.tools import Answer, Approval, ApprovalPending, ApprovalRequest, Approver, FatalError, ToolCall
from augments.runner.storage.event_log import EventLog
from augments.runner.storage.log_state import WITHDRAWN


async def ask_approver(approve: Approver | None, request: ApprovalRequest) -> Answer:
    """Without an approver, raise `ApprovalPending`, which pauses the run."""
    if approve is None:
        raise ApprovalPending(request.reason)
    answer: Answer = await maybe_await(approve(request))
    return answer


class Approvals:
    """`agents` lists this run's agent, followed by the agents of its ancestor runs."""

    def __init__(self, agents: Sequence[SandboxAgent], log: EventLog, approve: Approver | None) -> None:
        self._agents, self._log, self._approve = agents, log, approve
        self._one_question = asyncio.Lock()
        self.pending: list[ApprovalRequest] = []
        """The calls that wait, because nobody could be asked."""

    def reason_to_ask(self, call: ToolCall, screened: str | None, verdicts: list[Verdict]) -> str | None:
        """Combine the tool's own reason, `policy.ask` and the hooks. None if none of them asks, or a hook approves."""
        rules = [
            (depth, name)
            for depth, agent in enumerate(self._agents)
            for name in agent.policy.ask
            if name in (call.tool, call.effect)
        ]
        by_policy = f"policy.ask has {rules[0][1]}" if rules else None
        by_hooks = [verdict.reason or "a hook asks for it" for verdict in verdicts if verdict.action == "ask"]
        reason = "; ".join(filter(None, [screened, by_policy, *by_hooks]))
        # A subagent's hook cannot skip an approval that an ancestor agent requires.
        waivable = not by_hooks and all(depth == 0 for depth, _ in rules)
        if reason and waivable and any(verdict.action == "approve" for verdict in verdicts):
            self._log.emit(ApprovalDecided(call_id=call.id, approved=True, reason=f"by a hook, though {reason}"))
            return None
        return reason or None

    def withdraw(self, call_id: str) -> None:
        self._log.emit(ApprovalDecided(call_id=call_id, approved=False, reason=WITHDRAWN))

    async def ask(self, request: ApprovalRequest, remember: Callable[[], str] | None = None) -> bool | str:
        """Return True, False or a reason to refuse. With nobody to ask, raise `ApprovalPending`.

        `remember` stores an approval for later runs, and returns a notice for the user.
        """
        emit = self._log.emit
        fields = vars(request) | {"call_id": request.id, "effect": str(request.effect)}
        emit(ApprovalRequested.model_validate(fields))
        try:
            async with self._one_question:
                answer = await ask_approver(self._approve, copy.deepcopy(request))
        except ApprovalPending:
            self.pending.append(request)
            raise
        except Exception as error:
            raise FatalError(error) from error
        if answer is Approval.FOR_GOOD and remember:
            emit(Notice(text=remember()))
        approved = answer is True or answer is Approval.FOR_GOOD
        reason = answer if isinstance(answer, str) and answer else None
        emit(ApprovalDecided(call_id=request.id, approved=approved, reason=reason))
        return reason or approved
