"""The Kubernetes capability where there is no cluster, or the server misbehaves."""

import json
import subprocess
import sys
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from augments import ConfigError, KubernetesCapability, Runner, SandboxAgent, ToolError, TrustError
from augments.sandbox.capabilities.kubernetes import redaction


class Odd(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        self.server.asked.append(name)
        self.send_response({"moved": 302, "pods": 410}.get(name, 200))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"<html>" * (name == "portal"))
            while name in ("flood", "drip") and not self.server.over.wait(0.05 * (name == "drip")):
                self.wfile.write(b" " * (2**20 if name == "flood" else 1))

    def log_message(self, *_):
        pass


async def test_a_server_that_misbehaves_fails_the_call(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Odd) as server:
        server.asked, server.over = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        settings = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (tmp_path / "config").write_text(json.dumps(settings), encoding="utf-16")
        cluster = KubernetesCapability(namespaces=["a"], kubeconfig=tmp_path / "config")
        try:
            for name, cause in {"moved": "HTTP 302", "portal": "not a Kubernetes", "flood": "over 16 MiB"}.items():
                with pytest.raises(ToolError, match=cause):
                    await cluster.pods.get(name)
            with pytest.raises(ToolError, match="cursor has expired"):
                await cluster.pods.list(cursor="old")
            assert server.asked == ["moved", "portal", "flood", "pods"]
            with pytest.raises(ToolError, match=r"did not answer within 0\.3 seconds"):
                await cluster.replace(timeout=0.3).pods.get("drip")
        finally:
            server.over.set()
            server.shutdown()
    with pytest.raises(ToolError, match=r"cannot reach the cluster at http://127\.0\.0\.1"):
        await cluster.pods.list()


def test_literals_are_hidden_and_named_secrets_are_masked():
    env = [{"name": "A", "value": "literal"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "one"}}}]
    spec = {"containers": [{"env": env}], "volumes": [{"secret": {"secretName": "two"}}]}
    pod = {"metadata": {"annotations": {"copy": "{}", "team": "web"}, "managedFields": []}, "spec": spec}
    assert redaction.without_literals(pod) == {
        "metadata": {"annotations": {"copy": "(hidden)", "team": "web"}},
        "spec": spec | {"containers": [{"env": [{"name": "A", "value": "(hidden)"}, env[1]]}]},
    }
    assert list(redaction.secrets_named(spec)) == ["one", "two"]
    masks = redaction.masking([{"data": {"long": b64encode(b"plain words\n"), "short": b64encode(b"x"), "none": None}}])
    assert masks.text("x has plain words").value == "x has [REDACTED:known]"


async def test_a_missing_kubeconfig_or_extra_ends_the_run(tmp_path, monkeypatch):
    cluster = KubernetesCapability(namespaces=["a"], kubeconfig=tmp_path / "absent")
    agent = SandboxAgent(name="a", model={"script": [{"say": "."}]}).use(cluster)
    with pytest.raises(ConfigError, match="absent: there is no such file\nSet KUBECONFIG"):
        await Runner.run(agent, "go")
    monkeypatch.setitem(sys.modules, "augments.sandbox.capabilities.kubernetes.reader", None)
    with pytest.raises(ConfigError, match=r'pip install "augments\[kubernetes\]"'):
        await Runner.run(agent, "go")


def test_a_file_needs_trust_and_loads_without_the_client(tmp_path):
    (file := tmp_path / "agent.yaml").write_text("name: a\ncapabilities: [{type: kubernetes, namespaces: [shop]}]")
    with pytest.raises(TrustError, match="namespaces"):
        SandboxAgent.from_file(file)
    load = "import augments, sys; augments.SandboxAgent.from_file(sys.argv[1], trust=True); print(*sys.modules)"
    assert "kubernetes" not in subprocess.check_output([sys.executable, "-c", load, file], text=True).split()
