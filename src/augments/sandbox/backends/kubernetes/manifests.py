"""The Kubernetes objects of one session.

The pod has two containers. `sandbox` runs the worker as process 1, which no command can signal. That container's own
streams would go to the node's log, so the worker uses the streams of an exec instead. The exec runs in the second
container, `door`, where no command can reach it, and passes its streams to the worker over a socket. When the host
disconnects, the worker's input ends, both containers exit, and the Job expires.

For an image without Python, each container waits in a shell until the host has sent its own interpreter into a volume.
Only `door` can write to that volume.
"""

from collections.abc import Mapping
from typing import Any

from augments.sandbox.backends.containers.handshake import PYTHON_OPTIONS, START
from augments.sandbox.backends.containers.python import PLACE
from augments.sandbox.backends.containers.sandbox import FILES, HOME, ROOT
from augments.sandbox.backends.gpus.drivers import HIDE_NVIDIA
from augments.sandbox.backends.kubernetes.settings import PodSettings
from augments.sandbox.backends.sweeping import SESSION
from augments.sandbox.session.site import CONTAINER_LIMITS

Object = dict[str, Any]
ROLE = "augments.role"
CANARY_PORT = 8080
_TTL = 30
"""Seconds that a finished pod is kept, so that we can read why it ended."""

_AWAIT_STREAMS = """
import array, os, socket
with socket.socket(socket.AF_UNIX) as server:
    server.settimeout(120)
    server.bind("\\0augments")
    server.listen()
    callers = [server.accept()[0] for _ in ("the door's process 1", "the exec")]
for caller in callers:
    for _, _, passed in caller.recvmsg(1, 64)[1]:
        for number, descriptor in enumerate(array.array("i", passed)):
            os.dup2(descriptor, number)
            os.close(descriptor)
"""
_CALL = """
import array, socket, sys, time
for _ in range(2400):
    caller = socket.socket(socket.AF_UNIX)
    if not caller.connect_ex("\\0augments"):
        streams = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [0, 1, 2]))]
        caller.sendmsg([b"!"], streams if sys.argv[1:] else [])
        sys.exit(len(caller.recv(1)))
    time.sleep(0.05)
"""
_CANARY = f"""
import socket, time
server = socket.create_server(("", {CANARY_PORT}), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1000) \\
    if socket.has_dualstack_ipv6() else socket.create_server(("", {CANARY_PORT}), backlog=1000)
time.sleep(90)
"""


_AWAIT_PYTHON = f"""
waited=0
until [ -e {PLACE}/ready ]; do
  [ $((waited += 1)) -lt 1200 ] || exit 1
  sleep 0.1
done
export AUGMENTS_PYTHON={PLACE}/run; exec $AUGMENTS_PYTHON "$@"
"""
# The size is given because an exec's stdin cannot be closed on its own.
_UNPACK = f"""
head -c "$1" | tar -x -f - -C {PLACE} && {PLACE}/run -I -S -c pass && : > {PLACE}/ready && echo ready
"""


def python(program: str, *arguments: str, bundled: bool) -> list[str]:
    """Return the command that runs a Python program. With `bundled`, it uses the host's interpreter."""
    return [*(["/bin/sh", "-c", _AWAIT_PYTHON, "sh"] if bundled else ["python3"]), *PYTHON_OPTIONS, program, *arguments]


def hand_over(bundled: bool) -> list[str]:
    return python(_CALL, "with streams", bundled=bundled)


def unpack_python(size: int) -> list[str]:
    return ["/bin/sh", "-c", _UNPACK, "sh", str(size)]


def _container(
    sandbox: PodSettings, name: str, program: str, full_limits: bool, mounts: list[Object], bundled: bool
) -> Object:
    interpreter = {"name": "python", "mountPath": PLACE, "readOnly": name == "sandbox"}
    limits = sandbox.limits.resolve(CONTAINER_LIMITS) if full_limits else {"memory": 64 << 20, "cpus": 0.5}
    memory, cpu = int(limits["memory"]), int(limits["cpus"] * 1000)
    may_get_gpus = name == "sandbox" and (sandbox.gpus or sandbox.runtime_class_name)
    return {
        "name": name,
        "image": sandbox.image,
        "imagePullPolicy": {"missing": "IfNotPresent", "never": "Never", "always": "Always"}[sandbox.pull],
        "command": python(program, bundled=bundled),
        "workingDir": "/",
        "env": [] if may_get_gpus else [dict(zip(("name", "value"), HIDE_NVIDIA, strict=True))],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        # A sandbox mostly waits for its model, so it requests only a fraction of its limits.
        "resources": {
            "limits": {"memory": str(memory), "cpu": f"{cpu}m"},
            "requests": {"memory": str(memory // 4), "cpu": f"{max(cpu // 20, 1) if full_limits else 5}m"},
        },
        "securityContext": {
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts + [interpreter] * bundled,
    }


def _job(sandbox: PodSettings, labels: Mapping[str, str], role: str, deadline: float, **pod: Any) -> Object:
    user, group = map(int, sandbox.user.split(":"))
    account = {"runAsNonRoot": True, "runAsUser": user, "runAsGroup": group}
    pod |= {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {**account, "seccompProfile": {"type": "RuntimeDefault"}},
        "nodeSelector": sandbox.node_selector,
        "imagePullSecrets": [{"name": name} for name in sandbox.image_pull_secrets],
        **({"runtimeClassName": sandbox.runtime_class_name} if sandbox.runtime_class_name else {}),
    }
    if sandbox.gpus:  # GPU nodes are often tainted, and `node_selector` may send the canary to one too
        pod["tolerations"] = [{"key": sandbox._gpu_resource, "operator": "Exists", "effect": "NoSchedule"}]
    labelled = {"labels": {**labels, ROLE: role}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": f"augments-{labels[SESSION]}-{role}", **labelled},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": int(deadline),
            "ttlSecondsAfterFinished": _TTL,
            "template": {"metadata": labelled, "spec": pod},
        },
    }


def sandbox_job(sandbox: PodSettings, labels: Mapping[str, str], bundled: bool = False) -> Object:
    """A read-only workspace is filled from `door`, which then gets write access and the sandbox's limits."""
    folders = {"workspace": ROOT, "home": HOME, "files": FILES, "tmp": "/tmp"}
    read_only = sandbox.mode == "read-only"
    writable = [{"name": name, "mountPath": path} for name, path in folders.items()]
    mounts = [{**mount, "readOnly": read_only and mount["name"] == "workspace"} for mount in writable]
    containers = [
        _container(sandbox, "sandbox", _AWAIT_STREAMS + START, True, mounts, bundled),
        _container(sandbox, "door", _CALL, read_only, writable * read_only, bundled),
    ]
    volumes = [{"name": name, "emptyDir": {}} for name in [*folders, *["python"] * bundled]]
    if sandbox.gpus:
        containers[0]["resources"]["limits"][sandbox._gpu_resource] = str(sandbox.gpus.count)
    return _job(sandbox, labels, "sandbox", sandbox.lifetime, containers=containers, volumes=volumes)


def canary_job(sandbox: PodSettings, labels: Mapping[str, str], bundled: bool = False) -> Object:
    containers = [_container(sandbox, "canary", _CANARY, False, [], bundled)]
    volumes = [{"name": "python", "emptyDir": {}}] * bundled
    return _job(sandbox, labels, "canary", sandbox.start_timeout + 90, containers=containers, volumes=volumes)


def policy(name: str, job: Object, **rules: Any) -> Object:
    """Return a policy for a Job's pod, deleted with that Job. It denies all traffic that `rules` do not allow."""
    own = job["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": own["name"], "uid": own["uid"]}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": f"{own['name']}-{name}", "labels": own["labels"], "ownerReferences": [owner]},
        "spec": {"podSelector": selector(job), "policyTypes": ["Ingress", "Egress"], **rules},
    }


def selector(job: Object) -> Object:
    return {"matchLabels": {key: job["metadata"]["labels"][key] for key in (SESSION, ROLE)}}
