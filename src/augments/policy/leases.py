"""Leases, and the policy of an agent, as they are declared."""

from typing import Annotated

from pydantic import AwareDatetime, Field

from augments.core.spec import Safe, Spec
from augments.core.text import counted
from augments.core.tools import Effect

_Patterns = tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...]


class CapabilityLease(Spec):
    """Permission for a subject to have certain effects on certain resources."""

    id: Annotated[str | None, Safe(), Field(min_length=1)] = None
    """The broker assigns one if the lease has none."""
    subject: Annotated[str, Safe(), Field(min_length=1)] = "*"
    """In a run: a capability's id, `agent` for the agent's own tools, or `*` for all."""
    effects: Annotated[tuple[Effect, ...], Safe()]
    """What it may do. No effect implies another."""
    resources: Annotated[_Patterns, Safe()]
    """Patterns, such as `workspace:file:docs/**`."""
    lifetime: Annotated[float | None, Safe(), Field(gt=0, le=1e10)] = None
    """Seconds from when it is granted."""
    expires_at: Annotated[AwareDatetime | None, Safe()] = None
    """When it ends, with a time zone."""
    max_uses: Annotated[int | None, Safe(), Field(ge=0)] = None
    """How many calls it covers, those of its delegates included."""
    within: Annotated[tuple[_Patterns, ...], Safe()] = ()
    """More lists of patterns that a resource must also match. Delegation adds the parent's."""

    def __str__(self) -> str:
        effects, resources = ", ".join(self.effects) or "do nothing", ", ".join(self.resources) or "nothing"
        terms = [f"{self.subject} may {effects} on {resources}"]
        terms += [f"within {', '.join(patterns)}" for patterns in self.within]
        terms += [f"for {self.lifetime:g} s"] if self.lifetime else []
        terms += [f"until {self.expires_at.isoformat(timespec='seconds')}"] if self.expires_at else []
        terms += [counted(self.max_uses, "time")] if self.max_uses is not None else []
        return "; ".join(terms)


class Policy(Spec):
    """What an agent's tools may do, and which calls need approval."""

    leases: Annotated[tuple[CapabilityLease, ...] | None, Safe()] = None
    """They replace the leases that follow from the agent's capabilities."""
    ask: Annotated[tuple[str, ...], Safe()] = ()
    """Effects, and names of tools, whose every call needs approval."""
    redact: bool = True
    """Whether what looks like a secret is masked. Known secrets always are."""
