"""The Python API of the Kubernetes capability. Importing this does not import the client."""

import re
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PrivateAttr

from augments.core.errors import ConfigError, ToolError, needing_extra
from augments.core.spec import HostPath
from augments.core.tasks import to_thread
from augments.sandbox.capabilities.base import SandboxCapability
from augments.sandbox.capabilities.kubernetes.cluster import Cluster, Collection, in_range
from augments.sandbox.capabilities.kubernetes.objects import Deployment, Event, Pod, Service

if TYPE_CHECKING:
    from augments.sandbox.capabilities.kubernetes.reader import Reader

MAX_LINES = 100_000
_Namespace = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$", max_length=63)]


class KubernetesApi(SandboxCapability):
    """The settings and the methods of `KubernetesCapability`."""

    # Required and not `Safe`, so that no untrusted file reaches a cluster.
    namespaces: tuple[_Namespace, ...] = Field(min_length=1)
    """The only namespaces that it may read. The first is the default."""
    kubeconfig: HostPath | None = None
    """The default is KUBECONFIG or ~/.kube/config, and inside a cluster the pod's own account."""
    kube_context: str | None = None
    """The default is the kubeconfig's current one."""
    timeout: float = Field(default=30, gt=0, le=3600)
    """Seconds for each request."""

    _reader: "Reader | None" = PrivateAttr(default=None)

    def _connect(self) -> "Reader":
        with needing_extra("kubernetes", "the kubernetes capability"):
            from augments.sandbox.capabilities.kubernetes.reader import Reader
        try:
            self._reader = self._reader or Reader(self.kubeconfig, self.kube_context)
        except ToolError as error:
            raise ConfigError(str(error)) from None
        return self._reader

    @property
    def _cluster(self) -> Cluster:
        return Cluster(self._connect, self.namespaces, self.timeout)

    @property
    def pods(self) -> Collection[Pod]:
        """To `list` and `get` pods."""
        return Collection(self._cluster, Pod, "pods")

    @property
    def deployments(self) -> Collection[Deployment]:
        """To `list` and `get` deployments."""
        return Collection(self._cluster, Deployment, "deployments", "apis/apps/v1")

    @property
    def services(self) -> Collection[Service]:
        """To `list` and `get` services."""
        return Collection(self._cluster, Service, "services")

    @property
    def events(self) -> Collection[Event]:
        """To `list` and `get` events."""
        return Collection(self._cluster, Event, "events")

    async def logs(
        self,
        pod: str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        tail: int = 100,
        skip: int = 0,
        previous: bool = False,
    ) -> str:
        """The `tail` lines before the newest `skip`. With `previous`, from before the container's last restart."""
        lines = in_range("tail", tail, 1, MAX_LINES) + in_range("skip", skip, 0, MAX_LINES)
        cluster = self._cluster
        found = await cluster.json(path := cluster.path(namespace, "pods", pod), "Pod")
        if not found["spec"].get("nodeName"):
            raise ToolError(f"the pod {pod} has no log, since it is not on a node yet; its events say why")
        usual = found["metadata"].get("annotations", {}).get("kubectl.kubernetes.io/default-container")
        masks = await cluster.masks(found, namespace)
        body = await cluster.read(f"{path}/log", container=container or usual, tailLines=lines, previous=previous)

        def cut() -> str:
            whole = re.findall(r"[^\n]*\n|[^\n]+", body.decode(errors="replace"))
            return masks.text("".join(whole[: -skip or None])).value

        return await to_thread(cut)
