"""The capability that `sandbox_tools()` returns."""

from collections.abc import Sequence
from typing import Literal

from augments.core.tools import Effect
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.composite import Composite
from augments.sandbox.capabilities.filesystem.capability import FilesystemCapability
from augments.sandbox.capabilities.shell.capability import ShellCapability


class SandboxToolsCapability(Composite):
    """The shell and the file tools, in one."""

    type: Literal["sandbox_tools"] = "sandbox_tools"

    def _both(self) -> tuple[SandboxCapability, ...]:
        return ShellCapability(), FilesystemCapability()

    def effects(self) -> set[Effect]:
        return {effect for part in self._both() for effect in part.effects()}

    def resources(self) -> Sequence[str]:
        return [pattern for part in self._both() for pattern in part.resources()]

    def known_tools(self) -> Sequence[str]:
        return [name for part in self._both() for name in part.known_tools()]

    async def initialize(self) -> None:
        await self._add(*self._both())
