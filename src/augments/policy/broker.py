"""Decide whether an action is covered by a lease. Nothing here runs a tool."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, product
from typing import Any

from augments.core.errors import ConfigError, unknown
from augments.core.text import counted
from augments.policy.decisions import ActionIntent, Decision, Delegation, Reason, Step
from augments.policy.leases import CapabilityLease
from augments.policy.patterns import intersection, matches

_REASONS_BY_PRIORITY: tuple[Reason, ...] = ("granted", "revoked", "expired", "exhausted", "mismatched", "missing")


@dataclass
class _Grant:
    lease: CapabilityLease
    ends: float | None
    parent: "_Grant | None"
    uses: int = 0
    delegated: int = 0
    """How many of `uses` were spent by delegated leases."""
    revoked: bool = False

    def chain(self) -> Iterator["_Grant"]:
        grant: _Grant | None = self
        while grant:
            yield grant
            grant = grant.parent


class CapabilityBroker:
    """Denies an intent unless one lease covers all of it. It runs no tool, and is thread-safe.

    `clock` returns the time in seconds since 1970. An unknown or duplicate lease id raises `ConfigError`.
    """

    def __init__(self, leases: Iterable[CapabilityLease] = (), *, clock: Callable[[], float] = time.time) -> None:
        self._grants: dict[str, _Grant] = {}
        self._clock, self._lock = clock, threading.RLock()
        for lease in leases:
            self.grant(lease)

    @property
    def leases(self) -> tuple[CapabilityLease, ...]:
        """All granted leases, including those that have ended."""
        return tuple(grant.lease for grant in list(self._grants.values()))

    def uses(self, id: str) -> int:
        """Return how many uses of a lease are spent, including those of its delegates."""
        return self._find(id).uses

    def grant(self, lease: CapabilityLease) -> CapabilityLease:
        """Add a lease, whose lifetime starts now, and return it with its id."""
        return self._add(lease, None)

    def revoke(self, id: str) -> None:
        """End a lease, and all that were delegated from it."""
        with self._lock:
            self._find(id).revoked = True

    def check(self, intent: ActionIntent) -> Decision:
        """Decide without spending a use."""
        with self._lock:
            trace = tuple(self._check_grant(grant, intent) for grant in self._held_by(intent.subject))
        trace = trace or (Step(None, "missing", f"{intent.subject!r} has no lease"),)
        best = min(trace, key=lambda step: _REASONS_BY_PRIORITY.index(step.reason))
        return Decision(intent, best.reason, best.lease, trace)

    def authorize(self, intent: ActionIntent) -> Decision:
        """Decide, and if allowed, spend one use of the lease and of each lease that it was delegated from."""
        with self._lock:
            if decision := self.check(intent):
                for height, grant in enumerate(self._find(decision.lease or "").chain()):
                    grant.uses, grant.delegated = grant.uses + 1, grant.delegated + (height > 0)
            return decision

    def delegate(self, parent: str, request: CapabilityLease) -> Delegation:
        """Grant the part of the request that the lease with the id `parent` covers.

        Its uses also count against the parent, and it ends with the parent. An ended parent raises `ConfigError`.
        """
        with self._lock:
            above = self._find(parent)
            if ended := self._why_ended(above):
                raise ConfigError(f"nothing can be delegated: {ended.detail}")
            child = self._narrowed(request, above)
            terms = ("effects", "resources", "within", "max_uses")
            narrowed = [name for name in terms if getattr(child, name) != getattr(request, name)]
            trace = [f"{name}: narrowed to {child.model_dump(mode='json')[name]}" for name in narrowed]
            if above.ends is not None and above.ends == _earliest(above.ends, self._end(request)):
                trace.append(f"lifetime: ends with {parent}")
            return Delegation(self._add(child, above), tuple(trace))

    def _narrowed(self, request: CapabilityLease, above: _Grant) -> CapabilityLease:
        held = above.lease
        resources, exact = intersection(request.resources, held.resources)
        ends = _earliest(self._end(request), above.ends)
        uses_left = [grant.lease.max_uses - grant.uses for grant in above.chain() if grant.lease.max_uses is not None]
        return request.replace(
            effects=[effect for effect in request.effects if effect in held.effects],
            resources=resources,
            within=(*request.within, *held.within, *([] if exact else [held.resources])),
            lifetime=None,
            expires_at=None if ends is None else datetime.fromtimestamp(ends, UTC),
            max_uses=min([*uses_left, *([] if request.max_uses is None else [request.max_uses])], default=None),
        )

    def _held_by(self, subject: str) -> list[_Grant]:
        return [grant for grant in self._grants.values() if grant.lease.subject in ("*", subject)]

    def _find(self, id: str) -> _Grant:
        if id not in self._grants:
            raise ConfigError(unknown("lease", id, self._grants))
        return self._grants[id]

    def _end(self, lease: CapabilityLease) -> float | None:
        by_lifetime = None if lease.lifetime is None else self._clock() + lease.lifetime
        return _earliest(by_lifetime, lease.expires_at.timestamp() if lease.expires_at else None)

    def _add(self, lease: CapabilityLease, parent: _Grant | None) -> CapabilityLease:
        with self._lock:
            free = (f"lease-{n}" for n in count(len(self._grants) + 1) if f"lease-{n}" not in self._grants)
            if (id := lease.id or next(free)) in self._grants:
                raise ConfigError(f"two leases have the id {id!r}")
            self._grants[id] = _Grant(lease.replace(id=id), self._end(lease), parent)
            return self._grants[id].lease

    def _check_grant(self, grant: _Grant, intent: ActionIntent) -> Step:
        lease = grant.lease
        if intent.effect not in lease.effects:
            return Step(lease.id, "mismatched", f"{lease.id} allows only {', '.join(lease.effects) or 'nothing'}")
        for resource in intent.resources or ("**",):
            for patterns in (lease.resources, *lease.within):
                if not any(matches(pattern, resource) for pattern in patterns):
                    return Step(lease.id, "mismatched", f"{lease.id} covers only {', '.join(patterns) or 'nothing'}")
        return self._why_ended(grant) or Step(lease.id, "granted", f"{lease.id} covers it")

    def _why_ended(self, grant: _Grant) -> Step | None:
        for above in grant.chain():
            name, limit = above.lease.id, above.lease.max_uses
            if above.revoked:
                return Step(grant.lease.id, "revoked", f"{name} was revoked")
            if above.ends is not None and self._clock() >= above.ends:
                return Step(grant.lease.id, "expired", f"{name} has expired")
            if limit is not None and above.uses >= limit:
                return Step(grant.lease.id, "exhausted", f"{name} has had its {counted(limit, 'use')}")
        return None


class RunBroker(CapabilityBroker):
    """A run's broker. Its state can be saved for a resume, and it delegates to subagents."""

    def save(self) -> dict[str, Any]:
        """When each lease ends, whether it was revoked, and the uses that delegates have spent."""
        return {id: [grant.ends, grant.revoked, grant.delegated] for id, grant in list(self._grants.items())}

    def restore(self, saved: Mapping[str, Any], uses: Mapping[str, int]) -> None:
        """Restore the state that a broker with the same leases saved."""
        for id, grant in self._grants.items():
            ends, grant.revoked, grant.delegated = saved.get(id, (grant.ends, False, 0))
            grant.ends, grant.uses = _earliest(ends, grant.ends), uses.get(id, 0) + grant.delegated

    def for_child(self, holder: str, requests: Sequence[CapabilityLease]) -> "RunBroker":
        """Return a broker that has only the parts of these requests that `holder`'s leases cover."""
        child = RunBroker(clock=self._clock)
        child._lock = self._lock
        with self._lock:
            held = [grant for grant in self._held_by(holder) if not self._why_ended(grant)]
            for number, (grant, request) in enumerate(product(held, requests), start=1):
                child._add(self._narrowed(request, grant).replace(id=f"{grant.lease.id}/{number}"), grant)
        return child


def _earliest(*ends: float | None) -> float | None:
    return min((end for end in ends if end is not None), default=None)
