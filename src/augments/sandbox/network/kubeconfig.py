"""The host's connection to a cluster's API, used by both the backend and the capability. All calls block."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import urllib3
import yaml
from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from augments.core.errors import AugmentsError
from augments.core.text import decode

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def _loader(files: str, context: str | None) -> Any:
    try:
        found, folder = KubeConfigMerger(files).config, None
    except UnicodeDecodeError:  # PowerShell saves UTF-16, which the client does not read
        if os.pathsep in files:
            raise ValueError("files that are merged must be UTF-8") from None
        file = Path(files).expanduser().absolute()
        found, folder = yaml.safe_load(decode(file.read_bytes())), str(file.parent)
    if found is None:
        raise FileNotFoundError("there is no such file")
    return KubeConfigLoader(found, context, config_base_path=folder)


class ClusterAccess(ABC):
    """A subclass chooses the error type to raise, and the advice to give in it."""

    setting: ClassVar[str]
    """The name of the setting that selects a kubeconfig."""
    grant: ClassVar[str]
    """Advice on how to get the required permissions."""

    def __init__(self, kubeconfig: Path | None, context: str | None, namespace: str | None = None) -> None:
        self._settings: Any = client.Configuration()
        self._settings.retries = urllib3.Retry(2, backoff_factor=0.2)
        files = str(kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config"))
        named = kubeconfig or context or os.environ.get("KUBECONFIG") or os.path.exists(files)
        try:
            if not named and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(self._settings)
                usual = _OWN_NAMESPACE.read_text().strip()
            else:
                (loader := _loader(files, context)).load_and_set(self._settings)
                usual = loader.current_context["context"].get("namespace")
        except (config.ConfigException, OSError, yaml.YAMLError, TypeError, KeyError, ValueError) as error:
            # A parser's message would quote the file, which holds keys.
            why = "it is not YAML" if isinstance(error, yaml.YAMLError | UnicodeError) else error
            fix = f"Set KUBECONFIG, or {self.setting}."
            raise self.failure(f"cannot use the kubeconfig {files}: {why}", fix) from None
        self.namespace: str = namespace or usual or "default"
        self.url: str = self._settings.host
        self._client: Any = client.ApiClient(self._settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()
        self._client.rest_client.pool_manager.clear()

    @abstractmethod
    def failure(self, cause: str, fix: str = "") -> AugmentsError: ...

    def refusal(self, status: int | None, body: Any) -> AugmentsError:
        message = str(body)[:1000]
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(body)["message"]
        fix = self.grant if status == 403 and " cannot " in message else ""
        if status == 401 or '"system:anonymous"' in message:  # as it is when a login command has failed
            fix = "Log in to the cluster again."
        return self.failure(f"the cluster refused: {message}", fix)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except client.ApiException as error:
            raise self.refusal(error.status, error.body or error.reason) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            why = getattr(error, "reason", error)
            raise self.failure(f"cannot reach the cluster at {self.url}: {why}") from error

    def _login(self) -> dict[str, str]:
        """Return the authentication headers. An expired token is renewed."""
        return {auth["key"]: auth["value"] for auth in self._settings.auth_settings().values() if auth["value"]}
