"""Verify that a pod's deny-all policy is enforced, before any command runs there.

A cluster accepts a NetworkPolicy whether or not it enforces it. So we start a test server, the canary. The pod must
reach it while a second policy allows that, and must fail to reach it once that policy is deleted.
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

_WAIVE = "To run anyway, and let commands use the network, set sandbox.waive_network_isolation: true."
# Policies take a moment to apply, so the probe waits until it sees the expected result three times in a row.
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


async def verify(
    cluster: Cluster, sandbox: PodSettings, job: Object, pod: Object, report: Report, bundled: bool
) -> None:
    await on_thread(_refuse_other_egress, cluster, job)
    labels = {key: job["metadata"]["labels"][key] for key in (SESSION, OWNER)}
    canary = await on_thread(cluster.create, "job", manifests.canary_job(sandbox, labels, bundled))
    ingress = manifests.policy("in", canary, ingress=[{"from": [{"podSelector": manifests.selector(job)}]}])
    egress = manifests.policy("out", job, egress=[{"to": [{"podSelector": manifests.selector(canary)}]}])
    for policy in (ingress, egress):
        await on_thread(cluster.create, "network_policy", policy)
    address = (await running_pod(cluster, canary, sandbox, report, bundled))["status"]["podIP"]

    async def is_seen(state: str, seconds: int) -> bool:
        probe = manifests.python(_PROBE, address, str(manifests.CANARY_PORT), state, str(seconds), bundled=bundled)
        async with execute(cluster, pod, probe) as streams, active_timeout(seconds + 30):
            return await streams.reader.readline() == f"{state}\n".encode()

    try:
        if not await is_seen("open", 20):
            raise _unverified("the pod could not reach our canary even while a policy allowed it")
        await on_thread(cluster.delete, "network_policy", egress["metadata"]["name"])
        if not await is_seen("closed", 5):
            raise SandboxUnavailableError(
                "the cluster does not enforce NetworkPolicy: the pod reached our canary despite a deny-all policy",
                f"Use a network plugin that enforces it, such as Calico or Cilium. {_WAIVE}",
            )
    except TimeoutError:
        raise _unverified("the probe did not answer") from None
    if ((await find_pod(cluster, canary)) or {}).get("status", {}).get("phase") != "Running":
        raise _unverified("our canary ended during the test")
    await on_thread(cluster.delete, "job", canary["metadata"]["name"])


def _unverified(why: str) -> SandboxUnavailableError:
    return SandboxUnavailableError(f"network isolation cannot be verified: {why}", _WAIVE)


def _refuse_other_egress(cluster: Cluster, job: Object) -> None:
    """Refuse any other policy that allows egress. Policies are additive, and the canary tests only one address."""
    for policy in cluster.find("network_policy", f"!{SESSION}"):
        spec = policy["spec"]
        if not (spec.get("egress") and "Egress" in spec["policyTypes"]):
            continue
        if cluster.find("pod", ",".join([label_query(job), *_terms(spec.get("podSelector", {}))])):
            raise SandboxUnavailableError(
                f"the NetworkPolicy {policy['metadata']['name']!r} allows egress from the sandbox's pod",
                f"Use a namespace without it, or make it exclude pods with the label {SESSION}. {_WAIVE}",
            )


def _terms(selector: Object) -> list[str]:
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    rules = selector.get("matchExpressions", ())
    return [
        *(f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()),
        *(forms[rule["operator"]].format(rule["key"], ",".join(rule.get("values", ()))) for rule in rules),
    ]
