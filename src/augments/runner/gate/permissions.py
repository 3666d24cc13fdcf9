"""What a run's mode and leases let its tools do."""

from functools import cached_property
from typing import NoReturn

from augments.agent.authority import declared_leases, launch_leases
from augments.agent.definition import SandboxAgent
from augments.core.errors import ToolError
from augments.core.events import Denied
from augments.core.tools import MODES
from augments.policy.broker import CapabilityBroker, RunBroker
from augments.policy.decisions import ActionIntent, Decision
from augments.runner.storage.event_log import EventLog


class Permissions:
    """A refusal is logged, and raised as a `ToolError` for the model."""

    def __init__(self, agent: SandboxAgent, log: EventLog, delegated: list[RunBroker]) -> None:
        self._agent, self._log, self._delegated = agent, log, delegated
        self._declared = CapabilityBroker(declared_leases(agent))
        self.restricted = agent.policy.leases is not None or bool(self._delegated)
        """Whether the leases may be narrower than what the capabilities declare."""

    @cached_property
    def broker(self) -> RunBroker:
        """Made once the sandbox is ready, so that setup time does not count against a lease's lifetime."""
        return RunBroker(launch_leases(self._agent))

    @property
    def brokers(self) -> list[RunBroker]:
        """This run's broker, followed by the brokers of its ancestor runs."""
        return [self.broker, *self._delegated]

    def check(self, intent: ActionIntent) -> None:
        if intent.effect not in MODES[self._agent.mode]:
            message = f"{intent.tool} is not allowed in {self._agent.mode} mode: its effect is {intent.effect}"
            self.deny(intent, "mode", message)
        advice = f"The capability {intent.subject!r} does not declare that in its `effects` or resources."
        self._require(self._declared.check(intent), advice)
        for broker in self.brokers:
            self._require(broker.check(intent))

    def spend(self, intent: ActionIntent) -> str | None:
        """Count one use in every broker, or in none if any refuses. Return the id of the run's own lease."""
        self.check(intent)
        own, *_ = [self._require(broker.authorize(intent)) for broker in self.brokers]
        return own

    def _require(self, decision: Decision, advice: str = "Only the user can change that.") -> str | None:
        if not decision:
            self.deny(decision.intent, decision.reason, f"denied: no lease allows {decision}. {advice}", decision)
        return decision.lease

    def deny(self, intent: ActionIntent, reason: str, message: str, decision: Decision | None = None) -> NoReturn:
        self._log.emit(
            Denied(
                call_id=intent.action_id,
                tool=intent.tool,
                subject=intent.subject,
                effect=str(intent.effect),
                resources=list(intent.resources),
                reason=reason,
                trace=[] if decision is None else [vars(step) for step in decision.trace],
            )
        )
        raise ToolError(message)
