"""Prove that a pod's deny-all policy holds, before any command runs there.

A cluster accepts a NetworkPolicy whether or not it enforces it. So the pod must first reach a canary of ours
while a second policy allows that, and then fail to once that policy is gone.
"""

from augments.core.errors import SandboxUnavailableError
from augments.core.tasks import active_timeout, on_thread
from augments.sandbox.backends.kubernetes import manifests
from augments.sandbox.backends.kubernetes.cluster import Cluster
from augments.sandbox.backends.kubernetes.manifests import Object
from augments.sandbox.backends.kubernetes.pods import find_pod, label_query, running_pod
from augments.sandbox.backends.kubernetes.settings import PodSettings
from augments.sandbox.backends.kubernetes.streams import execute
from augments.sandbox.backends.sweeping import OWNER, SESSION
from augments.sandbox.session.sandbox import Report

_WAIVE = "To run all the same, with commands able to use the network, set sandbox.waive_network_isolation: true."
# Policies take a moment to act, so it waits for the answer that it is told to expect, three times in a row.
_PROBE = """
import socket, sys, time
address, port, expected, seconds = sys.argv[1:]
streak, end = 0, time.monotonic() + float(seconds)
while streak < 3 and (streak or time.monotonic() < end):
    try:
        socket.create_connection((address, int(port)), 0.5).close()
        seen = "open"
    except OSError:
        seen = "closed"
    streak = streak + 1 if seen == expected else 0
    time.sleep(0.1)
print(seen)
"""


async def verify(cluster: Cluster, sandbox: PodSettings, job: Object, pod: Object, report: Report) -> None:
    await on_thread(_refuse_other_allowances, cluster, job)
    labels = {key: job["metadata"]["labels"][key] for key in (SESSION, OWNER)}
    canary = await on_thread(lambda: cluster.call("create", "job", body=manifests.canary_job(sandbox, labels)))
    way_in = manifests.policy("in", canary, ingress=[{"from": [{"podSelector": manifests.selector(job)}]}])
    way_out = manifests.policy("out", job, egress=[{"to": [{"podSelector": manifests.selector(canary)}]}])
    await on_thread(lambda: [cluster.call("create", "network_policy", body=body) for body in (way_in, way_out)])
    address = (await running_pod(cluster, canary, sandbox, report))["status"]["podIP"]

    async def is_seen(state: str, seconds: int) -> bool:
        probe = manifests.python(_PROBE, address, str(manifests.CANARY_PORT), state, str(seconds))
        async with execute(cluster, pod, probe) as streams, active_timeout(seconds + 30):
            return await streams.reader.readline() == f"{state}\n".encode()

    try:
        if not await is_seen("open", 20):
            raise _unproven("the pod could not reach our canary even while a policy allowed it")
        await on_thread(cluster.delete, "network_policy", way_out["metadata"]["name"])
        if not await is_seen("closed", 5):
            raise SandboxUnavailableError(
                "the cluster does not enforce NetworkPolicy: the pod reached our canary despite a deny-all policy",
                f"Use a network plugin that enforces it, such as Calico or Cilium. {_WAIVE}",
            )
    except TimeoutError:
        raise _unproven("the probe did not answer") from None
    if ((await find_pod(cluster, canary)) or {}).get("status", {}).get("phase") != "Running":
        raise _unproven("our canary ended during the test")
    await on_thread(cluster.delete, "job", canary["metadata"]["name"])


def _unproven(why: str) -> SandboxUnavailableError:
    return SandboxUnavailableError(f"network isolation cannot be verified: {why}", _WAIVE)


def _refuse_other_allowances(cluster: Cluster, job: Object) -> None:
    """Policies add up, and the canary would not show one that opens the way to somewhere else."""
    for policy in cluster.find("network_policy", f"!{SESSION}"):
        spec = policy["spec"]
        if not (spec.get("egress") and "Egress" in spec["policyTypes"]):
            continue
        if cluster.find("pod", ",".join([label_query(job), *_terms(spec.get("podSelector", {}))])):
            raise SandboxUnavailableError(
                f"the NetworkPolicy {policy['metadata']['name']!r} lets the sandbox's pod out",
                f"Use a namespace without it, or make it pass over pods with the label {SESSION}. {_WAIVE}",
            )


def _terms(selector: Object) -> list[str]:
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    rules = selector.get("matchExpressions", ())
    return [
        *(f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()),
        *(forms[rule["operator"]].format(rule["key"], ",".join(rule.get("values", ()))) for rule in rules),
    ]
