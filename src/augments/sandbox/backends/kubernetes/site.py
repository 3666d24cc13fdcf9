"""One Kubernetes sandbox."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from augments.core.errors import SandboxUnavailableError
from augments.core.locks import Claim
from augments.core.tasks import on_thread
from augments.sandbox.backends.containers.handshake import START, names_gvisor, read_handshake
from augments.sandbox.backends.containers.sandbox import FILES, ROOT, dependency_notices
from augments.sandbox.backends.kubernetes import isolation, manifests, pods
from augments.sandbox.backends.kubernetes.cluster import Cluster
from augments.sandbox.backends.kubernetes.settings import PodSettings
from augments.sandbox.backends.kubernetes.streams import Streams, execute
from augments.sandbox.backends.sweeping import SESSION, labels_of
from augments.sandbox.session.bootstrap import WorkerConnection
from augments.sandbox.session.sandbox import Report
from augments.sandbox.session.site import CONTAINER_LIMITS, Enforcement, Gpus, Site, describe_limit
from augments.sandbox.workspace.inventory import Inventory

_GPU_ADVICE = (
    "The node reserved GPUs, but its runtime did not add them. Many clusters need `runtime_class_name: nvidia`. "
    "If only one group may open them, put its gid in sandbox.user."
)


class KubernetesSite(Site):
    root, files = ROOT, FILES

    def __init__(
        self, sandbox: PodSettings, cluster: Cluster, claim: Claim, inventory: Inventory, bundled: bool
    ) -> None:
        """With `bundled`, the worker runs on a copy of the host's Python."""
        self._sandbox, self._cluster, self._claim, self._bundled = sandbox, cluster, claim, bundled
        self._exit = AsyncExitStack()
        self.notices = tuple(dependency_notices(inventory))
        limits = sandbox.limits.resolve(CONTAINER_LIMITS)
        report = {name: None if name == "pids" else describe_limit(name, limits[name], "cgroup") for name in limits}
        isolated = not sandbox.waive_network_isolation
        gap = "a NetworkPolicy never cuts a pod off from its own node" if isolated else "commands may use the network"
        runner = sandbox.runtime_class_name or "default runtime"
        self.enforcement = Enforcement(
            "kubernetes", runner, sandbox.mode, "partial", report, (gap,), isolated, gpus=str(sandbox._gpus or "")
        )

    async def prepare(self, report: Report) -> None:
        sandbox, cluster = self._sandbox, self._cluster
        job = manifests.sandbox_job(sandbox, labels_of(self._claim), self._bundled)
        self._job = await on_thread(cluster.create, "job", job)
        await on_thread(cluster.create, "network_policy", manifests.policy("deny", self._job))
        self._pod = await pods.running_pod(cluster, self._job, sandbox, report, self._bundled)
        # From here on the pod ends when this connection does.
        self._worker = await self._exit.enter_async_context(
            self._start_worker(manifests.hand_over(self._bundled), sandbox._gpus)
        )
        if self.enforcement.isolated:
            await isolation.verify(cluster, sandbox, self._job, self._pod, report, self._bundled)

    @asynccontextmanager
    async def _start_worker(self, argv: list[str], gpus: Gpus | None = None) -> AsyncIterator[WorkerConnection]:
        async with execute(self._cluster, self._pod, argv) as streams:
            if not (handshake := await read_handshake(streams.reader)):
                why = await self._diagnose(streams)
                raise pods.NoPythonError(f"the worker cannot start in {self._sandbox.image}: {why}")
            if names_gvisor(self.enforcement.runner) and not handshake.gvisor:
                raise SandboxUnavailableError(
                    f"the runtime class {self.enforcement.runner!r} is not gVisor, as its kernel log shows"
                )
            handshake.require(gpus, _GPU_ADVICE)
            self.environment = handshake.environment
            yield WorkerConnection(streams.reader, streams.writer, partial(self._diagnose, streams))

    @asynccontextmanager
    async def launch(self, read_only: bool) -> AsyncIterator[WorkerConnection]:
        if read_only or self._sandbox.mode != "read-only":
            yield self._worker
            return
        async with self._start_worker(manifests.python(START, bundled=self._bundled)) as filler:
            yield filler

    async def _diagnose(self, streams: Streams) -> str:
        streams.writer.close()
        stderr = bytes(streams.stderr).decode(errors="replace").strip()
        try:
            return stderr or await pods.exit_reason(self._cluster, self._job)
        except SandboxUnavailableError as error:
            return error.cause

    async def remove(self) -> None:
        await self._exit.aclose()
        try:
            await on_thread(self._delete_jobs)
        except SandboxUnavailableError:
            self._claim.release()  # the cluster is unreachable, so the Jobs' TTL or a later sweep cleans up
        else:
            self._claim.remove()

    def _delete_jobs(self) -> None:
        for job in self._cluster.find("job", f"{SESSION}={self._claim.name}"):
            self._cluster.delete("job", job["metadata"]["name"])
