"""Wait until a Job's pod runs and has a Python, and say why it did not start or why it ended."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import suppress

from augments.core.errors import SandboxUnavailableError
from augments.core.tasks import active_timeout, to_thread
from augments.sandbox.backends.containers import python
from augments.sandbox.backends.kubernetes.cluster import Cluster
from augments.sandbox.backends.kubernetes.manifests import Object, selector, unpack_python
from augments.sandbox.backends.kubernetes.settings import PodSettings
from augments.sandbox.backends.kubernetes.streams import execute
from augments.sandbox.session.sandbox import Report

_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_SLOW = 3
"""Seconds of waiting after which progress is reported."""
_NEEDS_PYTHON = (
    "The image needs Python 3.8 or later. Without it, it needs sh, head, sleep and tar, and the host must be Linux "
    f"with the node's architecture. {python.INSTALL_ADVICE}"
)


class NoPythonError(SandboxUnavailableError):
    """The pod's interpreter is missing, or cannot run the worker."""

    def __init__(self, cause: str, fix: str = _NEEDS_PYTHON) -> None:
        super().__init__(cause, fix)


def label_query(job: Object) -> str:
    return ",".join(f"{key}={value}" for key, value in selector(job)["matchLabels"].items())


async def find_pod(cluster: Cluster, job: Object) -> Object | None:
    return next(iter(await to_thread(cluster.find, "pod", label_query(job))), None)


async def _events(cluster: Cluster, name: str) -> list[Object]:
    events = await to_thread(cluster.find, "event", None, f"involvedObject.name={name}")
    return sorted(events, key=lambda event: event.get("lastTimestamp") or "")


def _states(pod: Object, kind: str) -> Iterator[Object]:
    return (s["state"][kind] for s in pod["status"].get("containerStatuses", ()) if kind in s.get("state", {}))


def _condition(resource: Object, kind: str, status: str) -> Object | None:
    conditions = resource.get("status", {}).get("conditions", ())
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)


async def running_pod(cluster: Cluster, job: Object, sandbox: PodSettings, report: Report, bundled: bool) -> Object:
    """With `bundled`, the pod is also sent the host's Python."""
    clock = asyncio.get_running_loop().time
    began, reported, latest = clock(), "", "the cluster has reported no events"
    while (waited := clock() - began) < sandbox.start_timeout:
        pod = await find_pod(cluster, job)
        if pod and len([*_states(pod, "running")]) == len(pod["spec"]["containers"]):
            if bundled:
                await _send_python(cluster, pod)
            return pod
        if pod:
            _check_pending(pod, sandbox, waited)
        if waited > (_SLOW if pod else 0.5):
            for event in await _events(cluster, (pod or job)["metadata"]["name"]):
                latest = event.get("message", latest)
                if event.get("reason") == "FailedCreate":
                    raise SandboxUnavailableError(f"the cluster refused the pod: {latest}")
            if latest != reported and waited > _SLOW:
                report(f"waiting for the pod: {(reported := latest)}")
        await asyncio.sleep(min(0.1 + waited / 10, 2))
    raise SandboxUnavailableError(
        f"the pod did not start in {sandbox.start_timeout:g} s: {latest}",
        "Raise sandbox.start_timeout if it is only slow.",
    )


async def _send_python(cluster: Cluster, pod: Object) -> None:
    if sys.platform != "linux":
        raise NoPythonError("the image has no complete Python 3.8+, and the host is not Linux")
    bundle = await to_thread(python.bundle, "")
    async with execute(cluster, pod, unpack_python(len(bundle))) as streams:
        streams.writer.write(bundle)
        with suppress(OSError):  # this includes TimeoutError
            async with active_timeout(100):
                if await streams.reader.readline() == b"ready\n":
                    return
        why = bytes(streams.stderr).decode(errors="replace").strip() or "the copy did not finish"
    raise NoPythonError(f"the image has no complete Python 3.8+, and the host's fails: {why}")


def _check_pending(pod: Object, sandbox: PodSettings, waited: float) -> None:
    if (condition := _condition(pod, "PodScheduled", "False")) and waited > sandbox.schedule_timeout:
        raise _unschedulable(condition.get("message", ""), sandbox)
    for state in _states(pod, "waiting"):
        if state.get("reason") in _NO_IMAGE:
            raise SandboxUnavailableError(
                f"the node cannot pull {sandbox.image}: {state.get('message', state['reason'])}",
                "Check its name, sandbox.pull and sandbox.image_pull_secrets.",
            )
        if state.get("reason", "").endswith("Error"):
            raise SandboxUnavailableError(f"the pod cannot start: {state.get('message', state['reason'])}")
    if why := _exit_reason(pod):
        if any(sign in why.lower() for sign in ("python", "no module named", '"/bin/sh"')):
            raise NoPythonError(f"the pod cannot start: {why}")
        raise SandboxUnavailableError(f"the pod cannot start: {why}")


def _unschedulable(message: str, sandbox: PodSettings) -> SandboxUnavailableError:
    cause, fix = "the pod is unschedulable", "Lower sandbox.limits"
    if f"Insufficient {sandbox._gpu_resource}" in message:
        cause, fix = f"sandbox.gpus: no node can give the pod {sandbox._gpus}", "Check the vendor's device plugin"
    return SandboxUnavailableError(
        f"{cause}: {message}", f"{fix}, or raise sandbox.schedule_timeout if the cluster will make room."
    )


def _exit_reason(pod: Object) -> str | None:
    status = pod["status"]
    if disrupted := _condition(pod, "DisruptionTarget", "True"):
        return f"its pod was evicted: {status.get('message') or disrupted.get('message')}"
    if status.get("phase") == "Failed" and status.get("reason"):
        return f"its pod was {'evicted' if status['reason'] == 'Evicted' else 'ended'}: {status.get('message')}"
    ended = list(_states(pod, "terminated"))
    if any(state.get("reason") == "OOMKilled" for state in ended):
        return "it ran out of memory; raise sandbox.limits.memory"
    if pod["metadata"].get("deletionTimestamp"):
        return "its pod was deleted"
    for state in sorted(ended, key=lambda state: not state["exitCode"]):
        return f"its container ended with code {state['exitCode']}: {state.get('message', '')[-1000:]}".strip(": \n")
    return None


async def exit_reason(cluster: Cluster, job: Object) -> str:
    """Return why the pod ended. This polls, because the cluster notices a little later than we do."""
    for _ in range(25):
        pod = await find_pod(cluster, job)
        if why := _exit_reason(pod) if pod else "its pod was evicted or deleted":
            if "deleted" in why:
                await asyncio.sleep(0.5)  # a Job deletes its pod before it records the reason
                jobs = await to_thread(cluster.find, "job", label_query(job))
                reasons = [c.get("reason") for found in jobs for c in found["status"].get("conditions", ())]
                return "its pod reached sandbox.lifetime" if "DeadlineExceeded" in reasons else why
            return why
        await asyncio.sleep(0.2)
    return "the connection to its pod was cut"
