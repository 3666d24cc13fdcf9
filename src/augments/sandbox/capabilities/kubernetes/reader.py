"""The only module that sends requests to the cluster. It can only GET, and it blocks."""

import time
from collections.abc import Mapping
from urllib.parse import urlencode

from augments.core.errors import ToolError
from augments.sandbox.network.kubeconfig import ClusterAccess

MAX_REPLY = 16 * 2**20


class Reader(ClusterAccess):
    setting = "the capability's kubeconfig"
    grant = "Grant the read-only Role in docs/kubernetes.md."

    def failure(self, cause: str, fix: str = "") -> ToolError:
        return ToolError(f"{cause}\n{fix}".strip())

    def get(self, path: str, query: Mapping[str, object], accept: str, seconds: float, optional: bool) -> bytes:
        """With `optional`, a forbidden or missing object returns empty bytes. Redirects are not followed."""
        deadline, body = time.monotonic() + seconds, bytearray()
        url = f"{self.url.rstrip('/')}{path}?{urlencode({key: value for key, value in query.items() if value})}"
        with self._reporting():
            headers, pool = {"Accept": accept, **self._login()}, self._client.rest_client.pool_manager
            options = {"timeout": seconds, "retries": False, "redirect": False, "preload_content": False}
            with pool.request("GET", url, headers=headers, **options) as reply:
                while chunk := reply.read1(2**16):
                    body += chunk
                    if len(body) > MAX_REPLY:
                        raise ToolError(f"the cluster's reply is over {MAX_REPLY // 2**20} MiB; ask for less")
                    if time.monotonic() > deadline:
                        raise TimeoutError("its reply is too slow")
        if optional and reply.status in (403, 404):
            return b""
        if reply.status == 410:
            raise ToolError("the cursor has expired; list again without it")
        if reply.status not in (200, 204):
            raise self.refusal(reply.status, body.decode(errors="replace") or f"HTTP {reply.status}")
        return bytes(body)
