"""Which hosts a sandbox may reach."""

from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from augments.core.spec import Spec
from augments.policy.hosts import Address, Hosts, as_address, is_public, parse

LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Network(Spec):
    """Each entry is a host, `*.domain`, `*`, an address or a range, with an optional `:port` or `:*`."""

    allow: Hosts = ()
    """An entry without a port allows 80 and 443."""
    private: Hosts = ()
    """Also allowed, even if the name resolves to a private address, as a company's mirror may."""
    deny: Hosts = ()
    """Overrides the other lists. An entry without a port denies all ports."""
    setup: Hosts = ()
    """Also allowed while `workspace.setup` runs."""
    ask: bool = False
    """If true, a host that is not listed needs approval, instead of being refused."""


class HostRequest(NamedTuple):
    host: str
    port: int
    address: str | None = None
    """The host's private address, if it is one or resolves to one."""


AskHost = Callable[[HostRequest], Awaitable[bool | str]]
"""Returns True, False, or a reason to refuse."""


class Refused(Exception):
    """The message goes to the log and to the command. If `request` is set, the user can still approve it."""

    def __init__(self, why: str, request: HostRequest | None = None) -> None:
        super().__init__(why)
        self.request = request


def could_be_a_server(address: Address) -> bool:
    """False for link-local, multicast and unspecified addresses, and for the cloud metadata services listed here."""
    metadata = str(address) in ("100.100.100.200", "fd00:ec2::254")
    return not (metadata or address.is_link_local or address.is_multicast or address.is_unspecified)


class Rules:
    def __init__(self, allow: Iterable[str], deny: Iterable[str], private: Iterable[str] = ()) -> None:
        self._private, self._deny = [*map(parse, private)], [*map(parse, deny)]
        self._allow = [*map(parse, allow), *self._private]

    def grant(self, request: HostRequest) -> None:
        self._allow.append(rule := parse(f"[{request.host}]:{request.port}"))
        self._private += [rule] if request.address else []

    def _denies(self, host: str, port: int) -> bool:
        return any(rule.has_host(host) and rule.has_port(port, True) for rule in self._deny)

    def ports(self, host: str) -> set[str | None]:
        """Return the ports of the allow entries that name this host, as they are written."""
        return {rule.port for rule in self._allow if rule.name != "*" and rule.has_host(host)}

    def check_name(self, host: str, port: int) -> None:
        """Call this before any DNS lookup, since a lookup alone can leak data."""
        if self._denies(host, port):
            raise Refused("it is in sandbox.network.deny")
        if not any(rule.matches(host, port) for rule in self._allow):
            address = as_address(host)
            request = HostRequest(host, port, host if address and not is_public(address) else None)
            askable = not address or could_be_a_server(address)
            raise Refused("it is not in sandbox.network.allow", request if askable else None)

    def choose(self, addresses: list[str], port: int, host: str = "") -> list[str]:
        """Return the addresses of a name that the sandbox may connect to."""
        chosen, refusal = [], Refused("it has no address")
        may_be_private = any(rule.name != "*" and rule.matches(host, port) for rule in self._private)
        for text in addresses:
            address = as_address(text)
            listed = any(r.network and r.has_host(str(address)) and r.has_port(port, True) for r in self._allow)
            if self._denies(str(address), port):
                raise Refused(f"its address {address} is in sandbox.network.deny")
            server = address is not None and could_be_a_server(address)
            if address and (listed or is_public(address) or (may_be_private and server)):
                chosen.append(text)
                continue
            why = f"its address {text} is private, and is not itself in sandbox.network.allow"
            if server:
                refusal = Refused(f"{why}, nor its name in sandbox.network.private", HostRequest(host, port, text))
            elif not refusal.request:
                refusal = Refused(why)
        if not chosen:
            raise refusal
        return chosen
