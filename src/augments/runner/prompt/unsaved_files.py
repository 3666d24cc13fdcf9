"""Keep track of what commands leave outside the workspace's tree, to tell the model what a resume has lost."""

import posixpath
from collections.abc import Iterable
from contextlib import suppress

from augments.core.text import first_few
from augments.sandbox.session.session import SandboxSession

_MOST_KEPT, _MOST_TOLD = 500, 40
_SYSTEM = "/"
"""A marker in `paths`: commands could write anywhere in the system, so anything there may have changed."""
_SYSTEM_LOST = "all changes outside the workspace are gone, such as installed packages, users and settings"
_LIST = """
for folder in "${TMPDIR:-/tmp}" "$HOME"; do printf '%s\\0' "$folder"/* "$folder"/.[!.]*; done
for folder in "$HOME"/.local "$@"; do printf '%s\\0' "$folder"/lib/*/site-packages/*.dist-info; done
for folder; do printf '%s\\0' "$folder"/[!@]* "$folder"/@*/*; done
"""


class UnsavedFiles:
    """Tracks what was added since the sandbox opened: top-level names in /tmp and $HOME, and installed packages."""

    def __init__(self, session: SandboxSession) -> None:
        self._session, self._writes = session, 0
        self._at_start: set[str] | None = None
        self.paths: list[str] = []

    async def start(self, earlier: Iterable[str]) -> str | None:
        """Return a notice about the paths that the run's last sandbox had, and that this one lacks."""
        self._at_start = await self._list()
        if not (lost := sorted(set(earlier) - self._at_start)):
            return None
        if _SYSTEM in lost:
            return f"The run was resumed in a new sandbox, so {_SYSTEM_LOST}"
        names = first_few(lost, _MOST_TOLD)
        return f"The run was resumed in a new sandbox, so these files and installed packages are gone: {names}"

    async def update(self, writes: int) -> None:
        """List the paths again if `writes`, the number of calls that may have written files, has changed."""
        if self._at_start is not None and writes != self._writes:
            self._writes, self.paths = writes, sorted(await self._list() - self._at_start)[:_MOST_KEPT]
            if self._session.enforcement.writable_system:
                self.paths.append(_SYSTEM)

    async def _list(self) -> set[str]:
        session = self._session
        folders = [posixpath.join(session.root, path) for path in session.inventory.dependencies]
        with suppress(OSError):  # a command may have removed the workspace's top folder
            listed = await session.exec(["/bin/sh", "-c", _LIST, "sh", *folders], "/", timeout=10, max_output=1 << 22)
            return {path[:300] for path in listed.stdout.split("\0") if path and "*" not in path}
        return set()
