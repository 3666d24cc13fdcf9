"""Find the Docker engine, pull images, and remove our containers and volumes. All calls block."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, Any, Self

import docker
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException, NotFound
from docker.utils import decode_json_header, kwargs_from_env

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.docker.ownership import restore_owners
from augments.sandbox.backends.sweeping import OWNER, SESSION, forget_abandoned, is_orphan, owner

_ABANDONED_AFTER = 24 * 3600
"""Seconds after which another state folder's unused containers and volumes are removed. We cannot see its locks."""


def _address() -> dict[str, Any]:
    if os.environ.get("DOCKER_HOST"):
        return dict(kwargs_from_env())
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if name != "default":
        if not (found := docker.ContextAPI.kwargs_from_context(name)):
            raise DockerException(f"there is no Docker context {name!r}")
        return dict(found)
    own = os.environ.get("XDG_RUNTIME_DIR", "/run")
    sockets = ["/var/run/docker.sock", f"{own}/docker.sock", f"{own}/podman/podman.sock", "/run/podman/podman.sock"]
    return {"base_url": "unix://" + next(filter(os.path.exists, sockets), sockets[0])}


def cause(error: BaseException) -> str:
    """Return the innermost error's message. The client wraps a refused connection four times."""
    if isinstance(error, APIError):
        return str(error.explanation or error)
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def attempting(what: str, fix: str = "") -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        raise SandboxUnavailableError(f"cannot {what}: {cause(error)}", fix) from error


class Engine:
    def __init__(self) -> None:
        fix = "Start Docker or Podman's socket, or name it in DOCKER_HOST. Your user needs access to it."
        with attempting("find the Docker engine", fix):
            address = _address()
        self.url: str = address["base_url"]
        with attempting(f"reach the Docker engine at {self.url}", fix):
            self.api: Any = docker.APIClient(**address, timeout=20, use_ssh_client=self.url.startswith("ssh:"))
            self.api.timeout = 120
            self.info: dict[str, Any] = self.api.info()
            if self.info.get("CgroupVersion") == "2" and "BuildahVersion" in self.info:
                self.info |= self._podman_limits()

    def _podman_limits(self) -> dict[str, bool]:
        """On cgroup v2, Podman's Docker API wrongly reports no CPU quota support. So ask Podman's own API."""
        reply = self.api.get(f"{self.api.base_url}/v4.0.0/libpod/info", timeout=self.api.timeout)
        if not reply.ok:
            return {}
        controllers = reply.json()["host"]["cgroupControllers"] or ()
        names = {"MemoryLimit": "memory", "CpuCfsQuota": "cpu", "PidsLimit": "pids"}
        return {name: controller in controllers for name, controller in names.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.api.close()

    @property
    def is_local(self) -> bool:
        return self.url.startswith(("unix:", "http+unix:"))

    def has_option(self, name: str) -> bool:
        return f"name={name}" in (self.info.get("SecurityOptions") or ())

    def require_runtime(self, runtime: str | None) -> None:
        if runtime and runtime not in (known := sorted(self.info.get("Runtimes") or ())):
            raise SandboxUnavailableError(
                f"the Docker engine has no runtime {runtime!r}, only {', '.join(known)}",
                "For gVisor, install runsc, run `runsc install`, and restart Docker.",
            )

    def image(self, name: str) -> dict[str, Any] | None:
        with attempting(f"look up the image {name}"), suppress(NotFound):
            return dict(self.api.inspect_image(name))
        return None

    def pull(self, name: str, report: Callable[[str], object], stop: threading.Event) -> None:
        layers: dict[str, tuple[int, int]] = {}
        report(f"pulling {name}")
        due = time.monotonic() + 1
        with attempting(f"pull {name}", "Check its name, and `docker login` if it is private."):
            for step in self.api.pull(name, stream=True, decode=True):
                if "error" in step:
                    raise DockerException(step["error"])
                if stop.is_set():
                    return
                if (detail := step.get("progressDetail") or {}).get("total") and step["status"] == "Downloading":
                    layers[step["id"]] = detail.get("current", 0), detail["total"]
                if time.monotonic() > due and layers:
                    done, total = (sum(sizes) / 1e6 for sizes in zip(*layers.values(), strict=True))
                    unpacking = step.get("status") == "Extracting"
                    report(f"pulling {name}: {done:,.0f} of {total:,.0f} MB{', unpacking' * unpacking}")
                    due = time.monotonic() + 1

    def _ask_for_path(self, method: str, container: str, path: str) -> Any:
        """The client's `get_archive` can neither stat a path, nor close a reply that was not read to its end."""
        url = f"{self.api.base_url}/v{self.api.api_version}/containers/{container}/archive"
        options = {"headers": {"Accept-Encoding": "identity"}, "stream": True, "timeout": self.api.timeout}
        reply = self.api.request(method, url, params={"path": path}, **options)
        if not reply.ok:
            raise (NotFound if reply.status_code == 404 else APIError)(reply.reason, reply, reply.text.strip())
        return reply

    def stat(self, container: str, path: str) -> dict[str, Any]:
        with self._ask_for_path("HEAD", container, path) as reply:
            return dict(decode_json_header(reply.headers["X-Docker-Container-Path-Stat"]))

    @contextmanager
    def archive(self, container: str, path: str) -> Iterator[IO[bytes]]:
        """Yield a container's file or folder as a tar stream."""
        with self._ask_for_path("GET", container, path) as reply:
            yield reply.raw

    def remove_container(self, container: str, volumes: bool = True) -> None:
        with suppress(NotFound):
            try:
                self.api.remove_container(container, force=True, v=volumes)
            except APIError as error:
                if error.status_code != 409:  # the engine is removing it already
                    raise
                self.api.wait(container, timeout=60, condition="removed")

    def remove(self, label: str, chosen: Callable[[Mapping[str, str], float], bool] = lambda *_: True) -> list[str]:
        """Remove containers and volumes with a label. `chosen` gets each one's labels and the time of its last use."""
        removed = []
        for found in self.api.containers(all=True, filters={"label": label}):
            if chosen(found["Labels"], found["Created"] if found["State"] in ("created", "exited") else time.time()):
                self.remove_container(found["Id"])
                removed.append(f"container {found['Id'][:12]}")
        for found in self.api.volumes(filters={"label": label})["Volumes"] or ():
            if chosen(found["Labels"], datetime.fromisoformat(found["CreatedAt"]).timestamp()):
                with suppress(APIError):  # it is gone, or in use
                    self.api.remove_volume(found["Name"])
                    removed.append(f"volume {found['Name'][:12]}")
        return removed

    def sweep(self) -> list[str]:
        def is_abandoned(labels: Mapping[str, str], since: float) -> bool:
            if labels.get(OWNER) in (None, owner()):
                return is_orphan(labels)
            return time.time() - since > _ABANDONED_AFTER

        with attempting("remove what earlier sessions left"):
            removed = self.remove(SESSION, is_abandoned)
        restore_owners()
        forget_abandoned("docker")
        return removed

    def exit_status(self, container: str) -> tuple[str | None, bool]:
        """Return the exit code of a removed container, and whether it ran out of memory."""
        now = datetime.fromisoformat(self.api.info()["SystemTime"]).timestamp()
        stream = self.api.events(since=1, until=f"{now:.6f}", filters={"container": container}, decode=True)
        events = {event["Action"]: event["Actor"]["Attributes"] for event in stream}
        return events.get("die", {}).get("exitCode"), "oom" in events
