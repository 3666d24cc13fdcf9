"""Ask the user's package clients which hosts they need, so that we need not maintain a list of hosts.

The clients run in a sandbox, with the user's and the project's settings. Each tries to download one small package. A
host is refused until the user accepts it. It may then redirect the client to another host, so this takes rounds.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from augments.policy.hosts import as_address, is_public, normal_host
from augments.sandbox.backends.local.policy import RunnerName
from augments.sandbox.backends.local.sandbox import LocalSandbox
from augments.sandbox.backends.local.toolchains.table import TOOLCHAINS, Client
from augments.sandbox.network import dialing
from augments.sandbox.network.rules import HostRequest, Network, could_be_a_server
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import LocalFile, Manifest

_ROUNDS, _TIMEOUT = 4, 60
_Place = tuple[str, int]


def clients_for(folders: list[Path]) -> dict[Client, dict[str, Path]]:
    """Return the clients that a project in these folders uses, with their files. A later folder's files win."""

    def files(client: Client) -> Iterator[tuple[str, Path]]:
        for folder in folders:
            found = (file for mark in client.markers.split() for file in folder.glob(mark))
            yield from ((file.relative_to(folder).as_posix(), file) for file in found if _is_own(file))

    return {client: found for row in TOOLCHAINS for client in row.clients if (found := dict(files(client)))}


def _is_own(file: Path) -> bool:
    return file.is_file() and file.resolve() == file


async def find_indexes(
    clients: dict[Client, dict[str, Path]], accept: Callable[[list[str]], Awaitable[bool]], runner: RunnerName
) -> Network | None:
    """`accept` is asked about each new set of hosts."""
    accepted: set[_Place] = set()
    wanted: set[_Place] = set()
    private: set[_Place] = set()

    async def ask_host(request: HostRequest) -> bool:
        wanted.add(request[:2])
        return request[:2] in accepted

    entries = {name: LocalFile(path=file) for files in clients.values() for name, file in files.items()}
    for _ in range(_ROUNDS):
        sandbox = LocalSandbox(runner=runner, network=Network(allow=_entries(sorted(accepted)), ask=True))
        async with sandbox.open(Manifest(entries=dict(entries)), ask_host=ask_host) as session:
            wanted.update(*await asyncio.gather(*(_probe(session, client) for client in clients)))
        known = _entries(list(accepted))
        new = [each for each in sorted(wanted - accepted) if _entries([each])[0] not in known and _is_safe(each[0])]
        if not new or not await accept(_entries(new)):
            break
        # As in the proxy, a name is accepted before it is looked up, since a lookup alone can leak data.
        inner = [place for place in new if await _leads_to_private(*place)]
        if inner and not await accept([f"{entry} at a private address" for entry in _entries(inner)]):
            accepted.update(set(new) - set(inner))
            break
        accepted.update(new)
        private.update(inner)
    if not accepted:
        return None
    return Network(allow=_entries(sorted(accepted - private)), private=_entries(sorted(private)))


def _is_safe(host: str) -> bool:
    """Reject addresses such as a metadata service. An untrusted project's files can name indexes too."""
    return (address := as_address(host)) is None or could_be_a_server(address)


def _entries(places: list[_Place]) -> list[str]:
    named = (dialing.host_and_port(host, port) for host, port in places)
    return list(dict.fromkeys(re.sub(":(80|443)$", "", entry) for entry in named))


async def _probe(session: SandboxSession, client: Client) -> list[_Place]:
    """Return the hosts that a client prints. Loopback goes through the proxy too, since an index may be there."""
    line = f"command -v {client.program} >/dev/null || exit\n{client.probe}"
    result = await session.exec(line, env={"no_proxy": "", "NO_PROXY": ""}, timeout=_TIMEOUT)
    found = []
    for url in map(urlsplit, re.findall(r"""https?://[^\s'",|\[\]]+""", result.stdout)):
        with suppress(ValueError):
            found.append((normal_host(url.hostname or ""), url.port or (443 if url.scheme == "https" else 80)))
    return found


async def _leads_to_private(host: str, port: int) -> bool:
    if as_address(host):
        return False
    with suppress(OSError):
        return not any(is_public(found) for found in map(as_address, await dialing.resolve(host, port)) if found)
    return False
