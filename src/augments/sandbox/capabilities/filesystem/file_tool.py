"""What the file tools share."""

import posixpath
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import Field

from augments.core.errors import PatchError
from augments.core.spec import Spec
from augments.core.tasks import to_thread
from augments.core.tools import Tool
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.workspace.paths import within

T = TypeVar("T")

MAX_TEXT_FILE = 16 * 1024 * 1024


class AtPath(Spec):
    path: str = Field(min_length=1, max_length=4096)


class FileTool(Tool[Any]):
    def __init__(self, context: CapabilityContext) -> None:
        self._session, self._services = context.session, context.services
        self._files = context.session.files

    def resources(self, arguments: Any) -> tuple[str, ...]:
        return (self._resource(arguments.path or "."),)

    async def real_resources(self, arguments: Any) -> tuple[str, ...]:
        return (self._resource(await self._files.resolve(arguments.path)),)

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._session.cwd, path))

    def _relative(self, path: str) -> str:
        """Return the path relative to the working directory."""
        return posixpath.relpath(self._absolute(path), self._session.cwd)

    def _resource(self, path: str) -> str:
        absolute = self._absolute(path)
        if absolute.startswith(scratch := f"{self._session.scratch}/"):
            return f"workspace:file:.session/{absolute.removeprefix(scratch)}"
        inner = within(absolute, self._session.root)
        return f"workspace:file:{inner}" if inner else f"sandbox:file:{absolute}"

    async def _read(self, path: str) -> bytes:
        return await self._files.read(path, limit=MAX_TEXT_FILE)

    @staticmethod
    async def _with_text(path: str, work: Callable[..., T], *arguments: Any) -> T:
        """Work on a file's text off the event loop, and name the file if that fails."""
        try:
            return await to_thread(work, *arguments)
        except PatchError as error:
            raise PatchError(f"{path}: {error}") from None
