"""Open ports of a sandbox on the host's loopback."""

import os
import re
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from augments.cli.display.terminal import say
from augments.core.errors import ConfigError

if TYPE_CHECKING:
    from augments.sandbox.session.sandbox import Sandbox
    from augments.sandbox.session.session import SandboxSession


def _parse(text: str) -> tuple[int, int]:
    """Return the host's port and the sandbox's port."""
    if found := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text.strip()):
        host_port, port = int(found[1] or found[2]), int(found[2])
        if host_port < 65536 and 0 < port < 65536:
            return host_port, port
    raise ConfigError(f"cannot publish {text!r:.40}: give PORT or HOSTPORT:PORT, with ports from 1 to 65535")


@contextmanager
def _as_config_error(host_port: int, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:  # the sandbox has refused
            raise ConfigError(f"cannot publish {port}: {error}") from None
        problem = f"cannot publish on 127.0.0.1:{host_port}: {os.strerror(error.errno)}"
        raise ConfigError(f"{problem}; name another as HOSTPORT:{port}, or any free one as 0:{port}") from None


def check_ports(ports: list[str] | None) -> list[str] | None:
    """Refuse a port that is malformed or taken, before any run starts."""
    with ExitStack() as stack:
        for host_port, port in map(_parse, ports or ()):
            with _as_config_error(host_port, port):
                stack.enter_context(socket.create_server(("127.0.0.1", host_port)))
    return ports


Publish = Annotated[
    list[str] | None,
    typer.Option(
        "--publish",
        metavar="[HOSTPORT:]PORT",
        callback=check_ports,
        help="Open this port of the sandbox on the host's loopback. Repeatable.",
    ),
]


async def publish(stack: AsyncExitStack, session: "SandboxSession", ports: Iterable[str]) -> None:
    """Print each URL. The ports stay open until `stack` closes. One that cannot be opened is a `ConfigError`."""
    for host_port, port in [*map(_parse, ports)]:
        with _as_config_error(host_port, port):
            endpoint = await stack.enter_async_context(session.expose(port, host_port))
        say(f"port {port} of the sandbox is at {endpoint.url}")


def publishing(ports: Iterable[str]) -> Callable[..., AbstractAsyncContextManager["SandboxSession"]]:
    """Return an `opener` for a run, which publishes these ports while the sandbox is open."""

    @asynccontextmanager
    async def opener(sandbox: "Sandbox", *arguments: Any, **named: Any) -> AsyncIterator["SandboxSession"]:
        async with sandbox.open(*arguments, **named) as session, AsyncExitStack() as stack:
            await publish(stack, session, ports)
            yield session

    return opener
