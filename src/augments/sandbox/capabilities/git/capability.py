"""The git capability."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic import PrivateAttr

from augments.core.errors import ToolError, WorkspaceError
from augments.core.events import Notice
from augments.sandbox.capabilities.api_tools import ApiCapability, ToolTypes, only_reading, tool_name
from augments.sandbox.capabilities.git.api import GitApi
from augments.sandbox.capabilities.git.tools import TOOLS
from augments.sandbox.workspace.manifest import Manifest


class GitCapability(GitApi, ApiCapability):
    """Work with the workspace's git repository, and keep its commits with the run.

    Its id is the prefix of its tools' names. A git failure raises `ToolError`, and a refused bundle `WorkspaceError`.
    """

    type: Literal["git"] = "git"

    _saved: dict[str, Any] = PrivateAttr(default_factory=dict)

    def _tool_types(self) -> ToolTypes:
        return only_reading(TOOLS) if self.read_only else TOOLS

    def resources(self) -> Sequence[str]:
        return ("git:*", "workspace:file:*")

    async def instructions(self, manifest: Manifest) -> str | None:
        if self.path == ".":
            return None
        return f"The {tool_name(self, '*')} tools work on the repository in {self.path}, and their paths start there."

    async def initialize(self) -> None:
        self._repository = None
        self._saved = {"heads": await self._heads()}

    async def _heads(self) -> str:
        with suppress(ToolError):  # the model may yet make a repository
            return hashlib.sha256(ascii(await self._git.heads()).encode()).hexdigest()
        return ""

    async def save_state(self) -> Any:
        # Bundle the commits whenever a branch has moved, whichever tool or command moved it.
        if (heads := await self._heads()) != self._saved["heads"]:
            services = self.context.services
            try:
                self._saved = {"heads": heads, "bundle": await self._git.bundle(any_branch=True)}
            except (ToolError, WorkspaceError) as error:
                self._saved = {"heads": heads, "problem": services.redact(str(error))}
                services.emit(Notice(text=f"the commits cannot be kept: {self._saved['problem']}"))
        return {"git_commits": self._saved}

    async def restore_state(self, state: Any) -> None:
        self._saved = state["git_commits"]
