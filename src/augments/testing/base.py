"""The methods that a backend implements for the suite, and the functions that the tests share."""

import asyncio
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager

import pytest
import pytest_asyncio

from augments.core.errors import SandboxUnavailableError
from augments.core.tasks import maybe_await
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.session.session import SandboxSession


class Backend(ABC):
    """Each test has its own state folder. The three methods must consider only the sessions that use that folder."""

    pytestmark = pytest.mark.asyncio

    @abstractmethod
    def running(self, command: str) -> bool:
        """True if a sandbox is still running, seen from outside. A backend that sees processes looks for `command`."""

    @abstractmethod
    def stored(self) -> list[str]:
        """List all the backend's resources, running or not: folders, containers, volumes."""

    @abstractmethod
    def stop(self, session: SandboxSession) -> None:
        """End the sandbox from outside, as an operator would."""

    @pytest.fixture(autouse=True)
    def _own_state(self, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("AUGMENTS_HOME", str(tmp_path_factory.mktemp("state")))

    @pytest_asyncio.fixture
    async def session(self, sandbox: Sandbox) -> AsyncIterator[SandboxSession]:
        async with sandbox.open() as session:
            yield session


@contextmanager
def unless_refused(name: str) -> Iterator[None]:
    """Let the block pass if the backend refuses the feature with an error that contains `name`."""
    try:
        yield
    except (SandboxUnavailableError, PermissionError) as error:
        assert name in str(error), f"the refusal does not name {name!r}"


def unique_sleep() -> str:
    """Return a `sleep` command line that no other process has."""
    return f"sleep 600.{secrets.randbelow(10**9)}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


async def count(session: SandboxSession, command: str) -> int:
    """How many processes with this command line the sandbox sees."""
    lines = (await session.exec("cat /proc/[0-9]*/cmdline 2>/dev/null")).stdout
    return lines.count(command.replace(" ", "\0") + "\0")


async def output(session: SandboxSession, command: str) -> str:
    result = await session.exec(command)
    assert result.exit_code == 0, result.stderr
    return result.stdout


async def eventually(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(90):
        while not await maybe_await(condition()):
            await asyncio.sleep(0.03)
