"""Connect a session to the hosts that it is allowed to reach."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from augments.core.errors import ConfigError, SandboxUnavailableError
from augments.core.events import Connection
from augments.policy.credentials import SANDBOX, CredentialHandle
from augments.policy.hosts import parse
from augments.policy.stores import Secret
from augments.sandbox.network.rules import AskHost, Network
from augments.sandbox.session.channel import Channel
from augments.sandbox.session.ports import Tunnel, accept_from_sandbox
from augments.sandbox.session.session import SandboxSession

Credentials = Sequence[tuple[CredentialHandle, Secret]]
Audit = Callable[[Connection], None]


class Egress:
    def __init__(self, network: Network, credentials: Credentials, audit: Audit, ask: AskHost | None) -> None:
        from augments.sandbox.network.injection import InjectedCredential
        from augments.sandbox.network.proxy import Proxy

        self._network, self._audit = network, audit
        self._proxy = Proxy(network, [InjectedCredential(*pair) for pair in credentials], self._record, ask)

    def _record(self, connection: Connection) -> None:
        if not connection.allowed:
            self._session.refusals.append(connection)
        self._audit(connection)

    @asynccontextmanager
    async def serving(self, session: SandboxSession, channel: Channel, setup: bool) -> AsyncIterator[None]:
        """Run the proxy. Connections close when the block exits, so none keeps the setup phase's access."""
        listener = session.site._proxy_listener
        if session.enforcement.level == "none" or not (listener or session.site.loopback):
            raise SandboxUnavailableError(
                f"sandbox.network cannot be enforced by the runner {session.enforcement.runner!r} here",
                session.site._network_needs,
            )
        network, hosts = self._network, (*self._network.allow, *self._network.private)
        if not (setup or hosts or network.ask):
            yield
            return
        self._session = session
        self._proxy.enter_phase(setup)
        before = session.environment
        async with AsyncExitStack() as stack:
            stack.callback(setattr, session, "environment", before)
            serve = self._proxy.serve
            entrance = accept_from_sandbox(channel, listener, serve) if listener else Tunnel(channel, serve)
            port = await stack.enter_async_context(entrance)
            for number, host in () if listener else self._proxy.loopback_servers().items():
                direct = Tunnel(channel, partial(self._proxy.serve_directly, host, number), number)
                with suppress(OSError):  # the port is privileged, or a setup command is using it
                    await stack.enter_async_context(direct)
            variables, files = self._proxy.settings(port, session.scratch, before)
            await session.write_all(files)
            session.environment = before | variables
            session.enforcement = replace(session.enforcement, hosts=hosts, asks=network.ask)
            yield


def unreachable(network: Network | None, credentials: Sequence[CredentialHandle]) -> Iterator[tuple[int, str]]:
    """Yield the index and an error message for each sandbox credential whose hosts the network never allows."""
    allowed = [parse(host) for host in (*network.allow, *network.private, *network.setup)] if network else []
    for index, handle in enumerate(credentials):
        pairs = ((rule, parse(host)) for rule in allowed for host in handle.hosts)
        if handle.subject == SANDBOX and not any(a.overlaps(b) for a, b in pairs):
            hosts = ", ".join(handle.hosts)
            yield index, f"the credential {handle.name} is for {hosts}; add that to sandbox.network.allow"


def plan_egress(
    network: Network | None, credentials: Sequence[CredentialHandle], audit: Audit, ask: AskHost | None
) -> Egress | None:
    if problems := [problem for _, problem in unreachable(network, credentials)]:
        raise ConfigError(problems[0])
    if not (network and (network.allow or network.private or network.setup or network.ask)):
        return None
    return Egress(network, [(h, h.store.get(h.name)) for h in credentials if h.subject == SANDBOX], audit, ask)
