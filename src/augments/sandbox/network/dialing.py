"""Connect to an allowed host with this machine's settings: through its proxy, and trusting its CAs."""

import asyncio
import base64
import os
import re
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import certifi

from augments.policy.hosts import as_address
from augments.sandbox.network.rules import Rules

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
AUTHORITY_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_TIMEOUT = 30


def trusted_certificates() -> str:
    """Return the host's trusted CAs as PEM. Only certificates are copied, since the files may hold keys too."""
    system = ssl.get_default_verify_paths().cafile or certifi.where()
    found: list[bytes] = []
    for file in dict.fromkeys(filter(None, [system, *map(os.environ.get, AUTHORITY_VARIABLES)])):
        with suppress(OSError):
            found += _CERTIFICATE.findall(Path(file).read_bytes())
    return "".join(f"{certificate.decode()}\n" for certificate in dict.fromkeys(found))


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def resolve(host: str, port: int) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def _host_proxy(host: str, port: int, secure: bool) -> str | None:
    proxies = getproxies_environment()
    local = host == "localhost" or bool((address := as_address(host)) and address.is_loopback)
    if local or proxy_bypass_environment(f"{host}:{port}", proxies):
        return None
    return proxies.get("https" if secure else "http") or proxies.get("all")


class Route:
    """A route to one host. It connects only to the checked addresses, so a second DNS answer cannot redirect it."""

    def __init__(self, host: str, port: int, addresses: list[str], proxy: str | None) -> None:
        self.host, self.port, self._addresses = host, port, addresses
        self.proxy = urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None

    @classmethod
    async def find(cls, rules: Rules, host: str, port: int, secure: bool) -> "Route":
        rules.check_name(host, port)
        proxy = _host_proxy(host, port, secure)
        try:
            async with asyncio.timeout(_TIMEOUT):
                addresses = [host] if as_address(host) else await resolve(host, port)
        except OSError:
            if not proxy:
                raise
            return cls(host, port, [], proxy)  # the host's proxy may be the only one that can resolve names
        return cls(host, port, rules.choose(addresses, port, host), proxy)

    @property
    def proxy_headers(self) -> list[tuple[bytes, bytes]]:
        if not (self.proxy and self.proxy.username):
            return []
        account = f"{unquote(self.proxy.username)}:{unquote(self.proxy.password or '')}"
        return [(b"proxy-authorization", b"Basic " + base64.b64encode(account.encode()))]

    async def open(self, tunnel: bool, tls: ssl.SSLContext | None = None) -> Streams:
        """Connect. If the host uses a proxy, `tunnel` sends CONNECT; without it, the streams lead to the proxy."""
        reader, writer = await (self._to_proxy() if self.proxy else self._direct())
        try:
            async with asyncio.timeout(_TIMEOUT):
                if self.proxy and tunnel:
                    await self._tunnel(reader, writer)
                if tls:
                    await writer.start_tls(tls, server_hostname=self.host)
        except BaseException:
            writer.transport.abort()
            raise
        return reader, writer

    async def _direct(self) -> Streams:
        for address in self._addresses[:-1]:
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, self.port), 3)
        return await asyncio.wait_for(asyncio.open_connection(self._addresses[-1], self.port), _TIMEOUT)

    async def _to_proxy(self) -> Streams:
        assert self.proxy
        if self.proxy.scheme not in ("http", "https"):
            raise ConnectionError(f"the host's proxy speaks {self.proxy.scheme}, and only http and https are supported")
        tls = ssl.create_default_context(cadata=trusted_certificates()) if self.proxy.scheme == "https" else None
        port = self.proxy.port or (443 if tls else 80)
        return await asyncio.wait_for(asyncio.open_connection(self.proxy.hostname, port, ssl=tls), _TIMEOUT)

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        target = host_and_port(self.host, self.port).encode()
        headers = [b"%s: %s\r\n" % header for header in [(b"host", target), *self.proxy_headers]]
        writer.write(b"CONNECT %s HTTP/1.1\r\n%s\r\n" % (target, b"".join(headers)))
        status = (await reader.readuntil(b"\r\n\r\n")).split(maxsplit=2)[1]
        if not status.startswith(b"2"):
            raise ConnectionError(f"the host's proxy answered {status[:3].decode(errors='replace')}")
