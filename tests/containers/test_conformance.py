import pytest
from support.kubectl import kubectl, ours

from augments.sandbox.backends.sweeping import OWNER, owner
from augments.testing import SandboxConformance


class TestDocker(SandboxConformance):
    @pytest.fixture(params=["runc", "runsc"])
    def sandbox(self, container, engine, request):
        self.engine = engine
        return container.replace(runtime=request.param)

    @property
    def label(self):
        return {"label": f"{OWNER}={owner()}"}

    def running(self, command):
        return bool(self.engine.containers(filters=self.label))

    def stored(self):
        volumes = self.engine.volumes(filters=self.label)["Volumes"] or []
        return [c["Id"] for c in self.engine.containers(all=True, filters=self.label)] + [v["Name"] for v in volumes]

    def stop(self, session):
        [found] = self.engine.containers(filters=self.label)
        self.engine.stop(found, timeout=0)


class TestKubernetes(SandboxConformance):
    @pytest.fixture
    def sandbox(self, pod):
        return pod

    def running(self, command):
        return any(pod["status"]["phase"] in ("Pending", "Running") for pod in ours("pods"))

    def stored(self):
        return [job["metadata"]["name"] for job in ours("jobs")]

    def stop(self, session):
        kubectl("delete", "pod", ours("pods")[0]["metadata"]["name"])
