"""The SSH backend."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.ssh.link import attempting, connect
from augments.sandbox.backends.ssh.settings import SshSettings
from augments.sandbox.backends.ssh.site import SshSite
from augments.sandbox.session.health import Check, Health, examine
from augments.sandbox.session.sandbox import Report
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.session.site import Site
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import Manifest, Mount


class SshSandbox(SshSettings):
    """Confines commands on a Linux machine that your own `ssh` reaches. That machine needs only Python."""

    type: Literal["ssh"] = "ssh"

    async def check(self, manifest: Manifest) -> None:
        if self.mode == "danger-full-access":
            raise SandboxUnavailableError(
                "the ssh sandbox always confines, so it has no mode danger-full-access", "Use workspace-write."
            )
        for path in (path for path, entry in manifest.entries.items() if isinstance(entry, Mount)):
            raise SandboxUnavailableError(
                f"the workspace entry {path!r} is a mount, and {self.host} cannot mount a path of this machine",
                "Use local_dir or local_file to copy it in, or sandbox.read_paths for what is there already.",
            )

    @asynccontextmanager
    async def provision(self, inventory: Inventory, report: Report) -> AsyncIterator[Site]:
        async with connect(self) as link:
            await (site := SshSite(self, link, inventory, report)).prepare()
            yield site

    async def sweep(self) -> list[str]:
        """This also empties the remote machine's cache."""
        async with connect(self) as link, attempting(f"sweep {self.host}"):
            swept = await link.ask("sweep", parent=self.folder)
        removed = [f"sandbox {name}" for name in swept["sandboxes"]]
        removed += [f"{swept['freed']:,} bytes of cached files"] * bool(swept["freed"])
        return [f"{what} on {self.host}" for what in removed]

    async def health_check(self) -> Health:
        return Health(tuple(await self._try_out(self._examine)))

    async def _examine(self, session: SandboxSession) -> list[Check]:
        assert isinstance(session.site, SshSite)
        machine = session.site.machine
        found = f"{self.host}, with a known host key: Linux {machine.kernel}, Python {machine.version}"
        return [Check("link", True, found), *await examine(session)]
