"""A client for one namespace of a cluster. Objects are plain JSON, and all calls block."""

import ssl
from typing import Any

from kubernetes import client

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.kubernetes.manifests import Object
from augments.sandbox.backends.sweeping import OWNER, forget_abandoned, is_orphan, owner
from augments.sandbox.network.kubeconfig import ClusterAccess

_GROUPS = {"job": "BatchV1Api", "pod": "CoreV1Api", "event": "CoreV1Api", "network_policy": "NetworkingV1Api"}


class Cluster(ClusterAccess):
    setting = "sandbox.kubeconfig"
    grant = "Grant the Role in augments/sandbox/backends/kubernetes/role.yaml, which `augments doctor --role` prints."

    def failure(self, cause: str, fix: str = "") -> SandboxUnavailableError:
        return SandboxUnavailableError(cause, fix)

    def _call(self, verb: str, kind: str, **arguments: Any) -> Object:
        method = getattr(getattr(client, _GROUPS[kind])(self._client), f"{verb}_namespaced_{kind}")
        with self._reporting():
            answer = method(namespace=self.namespace, _request_timeout=(10, 30), **arguments)
        return dict(self._client.sanitize_for_serialization(answer) or {})

    def create(self, kind: str, body: Object) -> Object:
        return self._call("create", kind, body=body)

    def find(self, kind: str, labels: str | None = None, fields: str | None = None) -> list[Object]:
        return list(self._call("list", kind, label_selector=labels, field_selector=fields)["items"])

    def delete(self, kind: str, name: str) -> None:
        try:
            self._call("delete", kind, name=name, propagation_policy="Background")
        except SandboxUnavailableError as error:
            if getattr(error.__context__, "status", None) != 404:
                raise

    def describe(self) -> str:
        with self._reporting():
            found = client.VersionApi(self._client).get_code(_request_timeout=10)
        return f"version {found.git_version} at {self.url}, namespace {self.namespace}"

    def sweep(self) -> list[str]:
        """Delete orphaned Jobs with their pods and policies. Another machine's Jobs end at their own deadlines."""
        jobs = [job["metadata"] for job in self.find("job", f"{OWNER}={owner()}")]
        names = [job["name"] for job in jobs if is_orphan(job["labels"])]
        for name in names:
            self.delete("job", name)
        forget_abandoned("kubernetes")
        return [f"job {name}" for name in names]

    def credentials(self) -> dict[str, Any]:
        """Return the arguments for opening a websocket to the API. The official client's own websocket blocks."""
        settings = self._settings
        options: dict[str, Any] = {"additional_headers": self._login(), "proxy": settings.proxy or None}
        if self.url.startswith("https:"):
            tls = options["ssl"] = ssl.create_default_context(cafile=settings.ssl_ca_cert)
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' private CAs fail the strict check
            if not settings.verify_ssl:
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            if settings.cert_file:
                tls.load_cert_chain(settings.cert_file, settings.key_file)
            options |= {"server_hostname": settings.tls_server_name} if settings.tls_server_name else {}
        return options
