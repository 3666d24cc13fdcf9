"""The filesystem capability."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from augments.core.spec import Safe
from augments.core.tools import Effect
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.filesystem.patching import SandboxApplyPatchTool
from augments.sandbox.capabilities.filesystem.reading import ReadFileTool, ViewImageTool
from augments.sandbox.capabilities.filesystem.searching import SearchFilesTool
from augments.sandbox.capabilities.filesystem.writing import EditFileTool, WriteFileTool
from augments.sandbox.workspace.manifest import Manifest

ToolName = Literal["apply_patch", "read_file", "write_file", "edit_file", "search_files", "view_image"]
_TOOLS = (SandboxApplyPatchTool, ReadFileTool, WriteFileTool, EditFileTool, SearchFilesTool, ViewImageTool)


class FilesystemCapability(SandboxCapability):
    """Read, search and change the workspace's files."""

    type: Literal["filesystem"] = "filesystem"
    offer: Annotated[tuple[ToolName, ...], Safe()] = get_args(ToolName)
    """Which tools the model gets."""

    def effects(self) -> set[Effect]:
        return {tool.effect for tool in _TOOLS if tool.name in self.offer}

    def resources(self) -> Sequence[str]:
        return ("workspace:file:*", "sandbox:file:*")

    def known_tools(self) -> Sequence[str]:
        return self.offer

    def tools(self) -> Sequence[Any]:
        return [tool(self.context) for tool in _TOOLS if tool.name in self.offer]

    async def instructions(self, manifest: Manifest) -> str:
        return (
            "File paths are relative to the working directory. File tools can read all that commands can, "
            f"and write in the workspace and in {self.session.environment.get('TMPDIR', self.session.scratch)}."
        )
