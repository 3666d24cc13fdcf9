"""What a broker is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal

from augments.core.tools import Effect
from augments.policy.leases import CapabilityLease

Reason = Literal["granted", "missing", "expired", "exhausted", "revoked", "mismatched"]


@dataclass(frozen=True)
class ActionIntent:
    """What a subject is about to do."""

    action_id: str
    """Names this one action, such as by the id of a tool call."""
    subject: str
    """Who acts."""
    tool: str
    """For the trace. It plays no part in the decision."""
    effect: Effect | Literal["read", "execute", "write", "external"] = Effect.EXTERNAL
    """The default is the strongest."""
    resources: tuple[str, ...] = ()
    """What it touches, such as `workspace:file:README.md`. With none, only a lease on everything covers it."""


@dataclass(frozen=True)
class Step:
    """The result of checking an intent against one lease."""

    lease: str | None
    """Its id, or None if the subject has no lease."""
    reason: Reason
    """Why it covers the intent, or does not."""
    detail: str
    """The reason as readable text."""


@dataclass(frozen=True)
class Decision:
    """A broker's answer. It is true only if the action is allowed."""

    intent: ActionIntent
    """What was asked."""
    reason: Reason
    """`granted`, or why not. `missing` means that the subject has no lease."""
    lease: str | None
    """The lease that covers it, or else the closest match."""
    trace: tuple[Step, ...]
    """A step for each of the subject's leases."""

    @property
    def allowed(self) -> bool:
        """Whether a lease covers the whole intent."""
        return self.reason == "granted"

    def __bool__(self) -> bool:
        return self.allowed

    def __str__(self) -> str:
        intent = self.intent
        steps = "; ".join(step.detail for step in self.trace if step.reason == self.reason)
        return f"{intent.effect} on {', '.join(intent.resources) or 'anything'} ({self.reason}): {steps}"


@dataclass(frozen=True)
class Delegation:
    """What `CapabilityBroker.delegate` granted."""

    lease: CapabilityLease
    """The new lease, with its id."""
    trace: tuple[str, ...]
    """Each way in which the lease is narrower than the request."""
