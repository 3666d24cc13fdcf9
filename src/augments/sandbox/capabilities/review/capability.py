"""The review capability."""

from collections.abc import Sequence
from typing import Literal

from augments.core.errors import ConfigError
from augments.sandbox.capabilities.api_tools import ApiCapability, ToolTypes
from augments.sandbox.capabilities.review.api import ReviewApi
from augments.sandbox.capabilities.review.tools import RESOURCE, TOOLS
from augments.sandbox.workspace.manifest import Manifest, Mount


class ReviewCapability(ReviewApi, ApiCapability):
    """Find the hot spots in the workspace's Python code.

    Its id starts the names of its tools. The programs that its checks call run in the sandbox.
    """

    type: Literal["review"] = "review"

    def _tool_types(self) -> ToolTypes:
        return TOOLS

    def resources(self) -> Sequence[str]:
        return (RESOURCE,)

    def process_manifest(self, manifest: Manifest) -> Manifest:
        for mount in manifest.entries.values():
            if self.checks and isinstance(mount, Mount) and mount.writable:
                ours, theirs = self.checks.resolve(), mount.path.resolve()
                if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
                    raise ConfigError(f"the checks in {ours} run on the host, so no writable mount may hold them")
        return manifest
