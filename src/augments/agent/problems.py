"""Mistakes that only show when an agent's settings are seen together. Each is reported with its location."""

import posixpath
from collections.abc import Iterator

from augments.agent.settings import OWN, AgentSettings
from augments.core.errors import unknown
from augments.core.spec import Loc
from augments.core.tools import Effect
from augments.policy.credentials import SANDBOX
from augments.sandbox.session.egress import unreachable

Problems = Iterator[tuple[Loc, str]]


def conflicts(agent: AgentSettings) -> Problems:
    """What keeps the capabilities from working together."""
    types = {capability.type for capability in agent.capabilities}
    types |= {"shell", "filesystem"} if "sandbox_tools" in types else set()
    owners = dict.fromkeys(agent._all_capabilities[0].known_tools(), OWN)
    for index, capability in enumerate(agent.capabilities):
        loc = ("capabilities", index)
        if missing := sorted(capability.required_capability_types() - types):
            yield loc, f"the capability {capability.id!r} needs {', '.join(missing)}; add it to `capabilities`"
        for tool in capability.known_tools():
            if (owner := owners.setdefault(tool, capability.id)) != capability.id:
                yield loc, f"{owner!r} and {capability.id!r} both have a tool named {tool!r}"


def ineffective_rules(agent: AgentSettings) -> Problems:
    """The leases, credentials and approval rules that would quietly do nothing, as with a misspelt name."""
    subjects = {OWN, *(capability.id for capability in agent.capabilities)}
    yield from _in_leases(agent, subjects)
    yield from _in_credentials(agent, {SANDBOX, *subjects})
    yield from _in_approvals(agent)


def _in_leases(agent: AgentSettings, subjects: set[str]) -> Problems:
    leases = agent.policy.leases or ()
    for index, lease in enumerate(leases):
        loc = ("policy", "leases", index)
        if lease.subject not in {"*", *subjects}:
            yield (*loc, "subject"), unknown("subject", lease.subject, subjects)
        if lease.id and lease.id in [other.id for other in leases[:index]]:
            yield (*loc, "id"), f"two leases have the id {lease.id!r}"
        for pattern in lease.resources:
            path = pattern.partition(":file:")[2]
            if (":" not in pattern and pattern.strip("*")) or (path and posixpath.normpath(path) != path):
                yield (*loc, "resources"), f"{pattern!r} can match nothing; write it as in workspace:file:docs/**"


def _in_credentials(agent: AgentSettings, subjects: set[str]) -> Problems:
    for index, handle in enumerate(agent.credentials):
        if handle.subject not in subjects:
            yield ("credentials", index, "subject"), unknown("subject", handle.subject, subjects)
    for index, problem in unreachable(agent.sandbox.network, agent.credentials):
        yield ("credentials", index), problem


def _in_approvals(agent: AgentSettings) -> Problems:
    imports_tools = any(isinstance(tool, str) for tool in agent.tools)
    finds_tools = not all(capability.known_tools() for capability in agent.capabilities)
    if imports_tools or finds_tools or agent.handoffs or agent.hooks:  # any name may turn up in the run
        return
    known = {*map(str, Effect), *(name for capability in agent._all_capabilities for name in capability.known_tools())}
    for index, name in enumerate(agent.policy.ask):
        if name not in known:
            yield ("policy", "ask", index), unknown("effect or tool", name, known)
