"""The Kubernetes backend's settings. Importing this module does not import the Kubernetes client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Literal

from augments.core.errors import AugmentsError, SandboxUnavailableError, needing_extra
from augments.core.tasks import despite_cancellation, on_thread
from augments.sandbox.backends.kubernetes.settings import PodSettings
from augments.sandbox.backends.sweeping import claim_for
from augments.sandbox.session.health import Check, Health, examine
from augments.sandbox.session.sandbox import Report
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.session.site import Site
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import Manifest, Mount

if TYPE_CHECKING:
    from augments.sandbox.backends.kubernetes.cluster import Cluster

_without_python: set[tuple[str, str]] = set()
"""The clusters and images that are known to need the host's Python."""


class KubernetesSandbox(PodSettings):
    """Confines commands in a pod that passes PodSecurity `restricted`. It needs the `kubernetes` extra."""

    type: Literal["kubernetes"] = "kubernetes"

    async def check(self, manifest: Manifest) -> None:
        await super().check(manifest)
        for path, entry in manifest.entries.items():
            if isinstance(entry, Mount):
                raise SandboxUnavailableError(
                    f"the workspace entry {path!r} is a mount, and a cluster cannot mount a path of this host",
                    "Use local_dir or local_file to copy it in.",
                )
        if self.limits.pids is not None:
            raise SandboxUnavailableError(
                "limits.pids cannot be enforced: Kubernetes has no such limit for one pod",
                "Leave it out, and set podPidsLimit on the nodes.",
            )
        if self.gpus and self.gpus.count == "all":
            raise SandboxUnavailableError("sandbox.gpus: a pod cannot ask for all GPUs", "Give a number, such as 1.")
        if self.user.startswith("0:"):
            raise SandboxUnavailableError("sandbox.user cannot be root: PodSecurity `restricted` forbids it")

    def _connect(self) -> "Cluster":
        with needing_extra("kubernetes", "the kubernetes sandbox"):
            from augments.sandbox.backends.kubernetes.cluster import Cluster
        return Cluster(self.kubeconfig, self.kube_context, self.namespace)

    @asynccontextmanager
    async def provision(self, inventory: Inventory, report: Report) -> AsyncIterator[Site]:
        with await on_thread(self._connect) as cluster:
            from augments.sandbox.backends.kubernetes.pods import NoPythonError
            from augments.sandbox.backends.kubernetes.site import KubernetesSite

            await on_thread(cluster.sweep)
            key = cluster.url, self.image
            for bundled in (True,) if key in _without_python else (False, True):
                site = KubernetesSite(self, cluster, claim_for(self), inventory, bundled)
                try:
                    await site.prepare(report)
                except NoPythonError:
                    if bundled:
                        _without_python.discard(key)
                        raise
                else:
                    if bundled:
                        _without_python.add(key)
                    yield site
                    return
                finally:
                    await despite_cancellation(site.remove())

    async def sweep(self) -> list[str]:
        with await on_thread(self._connect) as cluster:
            return await on_thread(cluster.sweep)

    async def health_check(self) -> Health:
        found, step = [], "client installed"
        try:
            with needing_extra("kubernetes", "the kubernetes sandbox"):
                import kubernetes
            found.append(Check(step, True, f"kubernetes {kubernetes.__version__} for Python"))
            step = "daemon answering"
            with await on_thread(self._connect) as cluster:
                found.append(Check(step, True, await on_thread(cluster.describe)))
        except AugmentsError as error:
            return Health((*found, Check.failure(step, error)))
        found += await self.replace(waive_network_isolation=True)._try_out(self._inside)
        if found[-1].name != "test execution":
            [isolation] = await self.replace(waive_network_isolation=False)._try_out(_isolated)
            required = not self.waive_network_isolation
            found.append(Check("network isolation", isolation.passed, isolation.message, required, isolation.fix))
        return Health(tuple(found))

    async def _inside(self, session: SandboxSession) -> list[Check]:
        runtime = Check("runtime registered", True, session.enforcement.runner)
        return [runtime, *(check for check in await examine(session) if check.name not in ("confinement", "gap"))]


async def _isolated(session: SandboxSession) -> list[Check]:
    return [Check("network isolation", session.enforcement.isolated, "the canary was reached only while allowed")]
