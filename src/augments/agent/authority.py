"""The leases that follow from an agent's declaration."""

from collections.abc import Iterable

from augments.agent.settings import AgentSettings
from augments.core.tools import MODES, Effect
from augments.policy.leases import CapabilityLease


def _lease(subject: str, effects: Iterable[Effect], resources: Iterable[str]) -> CapabilityLease:
    """The external effect includes all weaker effects."""
    held = [effect for effect in Effect if {effect, Effect.EXTERNAL} & set(effects)]
    return CapabilityLease(id=f"declared:{subject}", subject=subject, effects=tuple(held), resources=tuple(resources))


def declared_leases(agent: AgentSettings) -> list[CapabilityLease]:
    """The most that each capability's tools may do, whatever the policy."""
    declared = ((c, set(map(Effect, c.effects()))) for c in agent._all_capabilities)
    return [_lease(capability.id, effects, capability.resources()) for capability, effects in declared if effects]


def launch_leases(agent: AgentSettings) -> list[CapabilityLease]:
    """What a run starts with: the policy's leases or else the declared ones, narrowed by the mode."""
    leases = declared_leases(agent) if agent.policy.leases is None else agent.policy.leases
    return [lease.replace(effects=[e for e in lease.effects if e in MODES[agent.mode]]) for lease in leases]
