"""The Kubernetes capability."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from augments.core.errors import ConfigError
from augments.core.tasks import to_thread
from augments.sandbox.capabilities.api_tools import ApiCapability, ToolTypes
from augments.sandbox.capabilities.kubernetes.api import KubernetesApi
from augments.sandbox.capabilities.kubernetes.tools import TOOLS
from augments.sandbox.workspace.manifest import Manifest


class KubernetesCapability(KubernetesApi, ApiCapability):
    """Read pods, deployments, services, events and logs in named namespaces of a cluster.

    It runs on the host and needs the `kubernetes` extra. Its id is the prefix of its tools' names. Its methods also
    work unbound, and raise `ToolError` when they fail.
    """

    type: Literal["kubernetes"] = "kubernetes"

    def _tool_types(self) -> ToolTypes:
        return TOOLS

    def resources(self) -> Sequence[str]:
        return [f"kubernetes:{namespace}:*" for namespace in self.namespaces]

    async def initialize(self) -> None:
        # A missing extra or kubeconfig ends the run before a model is asked.
        try:
            await asyncio.wait_for(to_thread(self._connect), max(self.timeout, 30))
        except TimeoutError:
            raise ConfigError("the kubeconfig's login command did not finish; log in to the cluster first") from None

    async def dispose(self) -> None:
        if self._reader:
            self._reader.close()

    async def instructions(self, manifest: Manifest) -> str:
        return (
            f"{', '.join(self.known_tools())} read these Kubernetes namespaces, the first by default: "
            f"{', '.join(self.namespaces)}. They change nothing. Literal env values are hidden from you."
        )
