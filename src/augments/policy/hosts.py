"""Patterns over the hosts and ports that a connection goes to."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

Address = IPv4Address | IPv6Address
_NAME = re.compile(r"([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z_][a-z0-9_-]{0,62}")
_PATTERN = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>\*|\d{1,5}))?")
_NAT64 = ip_network("64:ff9b::/96")


def as_address(host: str) -> Address | None:
    """Parse an IP address. An IPv4 address embedded in IPv6 (mapped, NAT64 or 6to4) is returned as IPv4."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[12:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    return address.is_global and not (address.is_multicast or getattr(address, "is_site_local", False))


def is_loopback(url: str) -> bool:
    """Whether a URL points to this machine, so that it needs no TLS and no proxy."""
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def normal_host(host: str) -> str:
    """Return the canonical spelling of a host. Raise `ValueError` if it is neither a name nor an address."""
    if address := as_address(host):
        return str(address)
    name = host.removesuffix(".").encode("idna").decode().lower()
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError(f"{host[:100]!r} is not a host")
    return name


@dataclass(frozen=True)
class HostPattern:
    name: str | None
    network: IPv4Network | IPv6Network | None
    port: str | None

    @property
    def sample(self) -> str:
        """One host that it matches."""
        return self.name.replace("*", "any") if self.name else str(self.network and self.network[0])

    def overlaps(self, other: "HostPattern") -> bool:
        ports = [int(port) for port in (self.port, other.port) if port and port != "*"] or [443]
        same_host = self.has_host(other.sample) or other.has_host(self.sample)
        return same_host and all(each.has_port(ports[0], ports[0] in (80, 443)) for each in (self, other))

    def has_host(self, host: str) -> bool:
        """`host` must be a result of `normal_host`."""
        if self.name is None:
            address = as_address(host)
            return bool(address and self.network and address in self.network)
        return self.name in (host, "*") or (self.name.startswith("*.") and host.endswith(self.name[1:]))

    def has_port(self, port: int, default: bool) -> bool:
        """Return `default` if the pattern names no port."""
        return default if self.port is None else self.port == "*" or int(self.port) == port

    def matches(self, host: str, port: int) -> bool:
        return self.has_host(host) and self.has_port(port, port in (80, 443))


@lru_cache(maxsize=1024)
def parse(pattern: str) -> HostPattern:
    found = _PATTERN.fullmatch(pattern) or _PATTERN.fullmatch(f"[{pattern}]")
    if found and (found["port"] in (None, "*") or 0 < int(found["port"]) < 65536):
        host, port = found["six"] or found["host"], found["port"]
        with suppress(ValueError):
            return HostPattern(None, ip_network(as_address(host) or host), port)
        with suppress(ValueError):
            wild = "*." * host.startswith("*.")
            return HostPattern("*" if host == "*" else wild + normal_host(host.removeprefix(wild)), None, port)
    raise ValueError(
        "this must be a host such as example.com, *.example.com, example.com:8443 or 10.0.0.0/24; not a URL"
    )


def covers(patterns: Iterable[str], host: str, port: int) -> bool:
    return any(parse(pattern).matches(host, port) for pattern in patterns)


def _checked(pattern: str) -> str:
    parse(pattern)
    return pattern


Hosts = tuple[Annotated[str, AfterValidator(_checked)], ...]
