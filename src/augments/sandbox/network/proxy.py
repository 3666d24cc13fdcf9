"""Serve one sandbox's connections.

A CONNECT is a plain tunnel, unless its host has a credential. In that case the proxy terminates TLS with its own
certificate for that host, so that it can read the requests, and opens its own verified connection to the host.
"""

import asyncio
import ssl
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from urllib.parse import urlsplit

import h11

from augments.core.events import Connection
from augments.policy.hosts import covers, normal_host
from augments.sandbox.network import clients
from augments.sandbox.network.dialing import Route, host_and_port, trusted_certificates
from augments.sandbox.network.http import Peer, end_to_end, exchange
from augments.sandbox.network.injection import InjectedCredential, Mask, git_helper, inject, only_fetches
from augments.sandbox.network.rules import LOOPBACK, AskHost, Network, Refused, Rules

_CONNECTION_ERRORS = (OSError, h11.ProtocolError, EOFError, asyncio.LimitOverrunError, zlib.error, IndexError)


class Proxy:
    def __init__(
        self,
        network: Network,
        credentials: Sequence[InjectedCredential],
        record: Callable[[Connection], None],
        ask: AskHost | None,
    ) -> None:
        self._network, self._credentials, self._record = network, credentials, record
        self._ask = ask if network.ask else None
        self._trusted = trusted_certificates()
        certificates = self._trusted
        if credentials:
            from augments.sandbox.network.certificates import Authority

            authority = Authority()
            certificates += authority.pem
            self._server_context = lru_cache(maxsize=100)(authority.server_context)
        self._trust_files = clients.trust_files(certificates, bool(credentials))
        self.enter_phase(setup=True)

    def enter_phase(self, setup: bool) -> None:
        network = self._network
        self._rules = Rules([*network.allow, *(network.setup if setup else ())], network.deny, network.private)

    def loopback_servers(self) -> dict[int, str]:
        """Return the host's loopback ports that are allowed individually, each with the host name in its rule."""
        listed = ((port, host) for host in LOOPBACK[:2] for port in self._rules.ports(host))
        return {int(port): host for port, host in listed if port and port.isdecimal()}

    @cached_property
    def _client_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self._trusted)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many companies' private CAs fail the strict check
        return context

    def settings(self, port: int, folder: str, given: Mapping[str, str]) -> tuple[dict[str, str], dict[str, bytes]]:
        """Return the proxy variables, which override those `given`, and the files to write in `folder`."""
        variables, files = clients.settings(port, folder, self._trust_files, self._rules, given)
        variables |= {
            credential.handle.variable or credential.handle.name: credential.placeholder
            for credential in self._credentials
        }
        if self._credentials:
            number = int(count) if (count := given.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
            variables |= {f"GIT_CONFIG_KEY_{number}": "credential.helper", "GIT_CONFIG_COUNT": str(number + 1)}
            variables[f"GIT_CONFIG_VALUE_{number}"] = git_helper(self._credentials)
        return variables, files

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(*_CONNECTION_ERRORS):
            await self._requests(Peer(h11.SERVER, reader, writer), None)

    async def serve_directly(
        self, host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Forward a connection made to the sandbox's own loopback. Go never uses a proxy for such an address."""
        try:
            theirs, onward = await (await self._route(host, port, secure=False)).open(tunnel=True)
        except (Refused, OSError) as error:
            allowed = not isinstance(error, Refused)
            return self._record(Connection(host=host, port=port, allowed=allowed, reason=str(error) or "it timed out"))
        try:
            self._record(Connection(host=host, port=port, allowed=True))
            await asyncio.gather(_copy(reader, onward), _copy(theirs, writer))
        finally:
            onward.close()

    async def _route(self, host: str, port: int, secure: bool) -> Route:
        """A name is approved before it is resolved, so one with a private address needs a second approval."""
        for _ in range(2):
            try:
                return await Route.find(self._rules, host, port, secure)
            except Refused as refusal:
                if not (self._ask and refusal.request):
                    raise
                if (answer := await self._ask(refusal.request)) is not True:
                    raise Refused(answer or "the user refused it") from None
                self._rules.grant(refusal.request)
        return await Route.find(self._rules, host, port, secure)

    async def _requests(self, client: Peer, intercepted: Route | None) -> None:
        while isinstance(request := await client.receive(), h11.Request):
            try:
                host, port, path = (
                    (intercepted.host, intercepted.port, request.target) if intercepted else _destination(request)
                )
            except ValueError:
                why = "it is not a request for a host's http:// URL, or a CONNECT"
                self._record(
                    Connection(host=request.target[:100].decode(errors="replace"), port=0, allowed=False, reason=why)
                )
                return await client.refuse(400, why)
            try:
                if request.method == b"CONNECT" and not intercepted:
                    return await self._connect(client, await self._route(host, port, secure=True))
                route = intercepted or await self._route(host, port, secure=False)
                await self._forward(client, request, route, path, secure=intercepted is not None)
            except Refused as refusal:
                self._record(Connection(host=host, port=port, allowed=False, reason=str(refusal)))
                return await client.refuse(403, f"the sandbox denied {host_and_port(host, port)}: {refusal}")
            except _CONNECTION_ERRORS as error:
                # A parser's message would quote what the server sent, which may be the secret.
                why = "the HTTP was malformed" if isinstance(error, h11.ProtocolError) else str(error) or "it timed out"
                self._record(Connection(host=host, port=port, allowed=True, reason=why))
                return await client.refuse(502, f"{host_and_port(host, port)} failed: {why}")
            if not client.state.our_state is client.state.their_state is h11.DONE:
                return None
            client.state.start_next_cycle()
        return None

    def _credentials_for(self, route: Route) -> list[InjectedCredential]:
        return [each for each in self._credentials if covers(each.handle.hosts, route.host, route.port)]

    async def _connect(self, client: Peer, route: Route) -> None:
        await client.receive()
        established = h11.Response(status_code=200, headers=[], reason=b"Connection established")
        if self._credentials_for(route):
            context = self._server_context(route.host)
            await client.send(established)
            inner = Peer(h11.SERVER, client.reader, client.writer)
            try:
                await client.writer.start_tls(context)
                return await self._requests(inner, route)
            finally:
                if inner.state.their_http_version is None:
                    why = "the program sent no request; it may not trust the authority in SSL_CERT_FILE"
                    self._record(Connection(host=route.host, port=route.port, allowed=True, reason=why))
        reader, writer = await route.open(tunnel=True)
        try:
            self._record(Connection(host=route.host, port=route.port, allowed=True))
            await client.send(established)
            writer.write(client.state.trailing_data[0])
            await asyncio.gather(_copy(client.reader, writer), _copy(reader, client.writer))
        finally:
            writer.close()

    async def _forward(self, client: Peer, request: h11.Request, route: Route, path: bytes, secure: bool) -> None:
        if not path.startswith(b"/") or request.method == b"CONNECT":
            raise Refused("a request in a tunnel must be for that tunnel's own host")
        credentials = self._credentials_for(route)
        # A compressed or partial (range) response could hide the secret from the mask.
        given = end_to_end(request.headers, *(b"accept-encoding", b"range", b"if-range") * bool(credentials))
        headers, used = inject(given, credentials)
        for credential in used:
            credential.check(route.host, route.port, secure, only_fetches(request.method, path))
        swapped = {
            new.split()[-1]: old.split()[-1] for (_, new), (_, old) in zip(headers, given, strict=True) if new != old
        }
        # Set the Host header ourselves, so that the server sees the name that was checked.
        name = host_and_port(route.host, route.port).removesuffix(":443" if secure else ":80").encode()
        headers = [
            (b"host", name),
            *headers,
            (b"connection", b"close"),
            *[(b"accept-encoding", b"identity")] * bool(credentials),
        ]
        if route.proxy and not secure:
            path, headers = b"http://" + name + path, headers + route.proxy_headers
        server = Peer(h11.CLIENT, *await route.open(tunnel=secure, tls=self._client_context if secure else None))
        try:
            names = [credential.handle.name for credential in used]
            self._record(Connection(host=route.host, port=route.port, allowed=True, credentials=names))
            onward = h11.Request(method=request.method, target=path, headers=headers)
            await exchange(client, server, onward, Mask(credentials, swapped) if credentials else None)
        finally:
            server.writer.transport.abort()


def _destination(request: h11.Request) -> tuple[str, int, bytes]:
    url = urlsplit(("//" if request.method == b"CONNECT" else "") + request.target.decode("ascii"))
    if not url.hostname or (request.method != b"CONNECT" and url.scheme != "http"):
        raise ValueError
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return normal_host(url.hostname), url.port or (80 if url.scheme else 443), path.encode()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()
        if sink.can_write_eof():
            sink.write_eof()
        else:
            sink.close()
    except OSError:
        sink.transport.abort()
