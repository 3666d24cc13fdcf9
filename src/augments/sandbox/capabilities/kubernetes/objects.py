"""Typed Kubernetes objects. Each is built from the raw object and the `cells` of its row in the server's table."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, ConfigDict, Field


def _at(*paths: str, **options: Any) -> Any:
    return Field(validation_alias=AliasChoices(*(AliasPath(*path.split(".")) for path in paths)), **options)


def _each(key: str) -> BeforeValidator:
    return BeforeValidator(lambda items: [item[key] for item in items])


def _is_ready(conditions: list[dict[str, str]]) -> bool:
    return any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)


class Resource(BaseModel):
    """What every object has."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str = _at("metadata.name")
    namespace: str = _at("metadata.namespace")
    created: datetime = _at("metadata.creationTimestamp")
    labels: dict[str, str] = _at("metadata.labels", default={})
    manifest: dict[str, Any] | None = Field(default=None, repr=False)
    """The whole object, without hidden values. Only `get` sets it."""


class Pod(Resource):
    """A pod. `node` and `ip` are None until it has them."""

    status: str = _at("cells.Status")
    """As kubectl shows it, such as CrashLoopBackOff."""
    ready: Annotated[bool, BeforeValidator(_is_ready)] = _at("status.conditions", default=False)
    restarts: Annotated[int, BeforeValidator(lambda cell: str(cell).split()[0])] = _at("cells.Restarts")
    containers: Annotated[tuple[str, ...], _each("name")] = _at("spec.containers")
    node: str | None = _at("spec.nodeName", default=None)
    ip: str | None = _at("status.podIP", default=None)


class Deployment(Resource):
    """A deployment. `replicas` is the desired number of pods, and the other counts are of existing pods."""

    replicas: int = _at("spec.replicas")
    ready: int = _at("status.readyReplicas", default=0)
    updated: int = _at("status.updatedReplicas", default=0)
    available: int = _at("status.availableReplicas", default=0)
    images: Annotated[tuple[str, ...], _each("image")] = _at("spec.template.spec.containers")


class Service(Resource):
    """A service. `type` is one such as ClusterIP."""

    type: str = _at("spec.type")
    cluster_ip: str | None = _at("spec.clusterIP", default=None)
    ports: Annotated[tuple[int, ...], _each("port")] = _at("spec.ports", default=())
    selector: dict[str, str] = _at("spec.selector", default={})


class Event(Resource):
    """An event. `type` is Normal or Warning."""

    type: str = ""
    reason: str = ""
    about: str = _at("cells.Object")
    """Such as pod/web."""
    count: int = _at("series.count", "count", default=1)
    last_seen: str = _at("cells.Last Seen")
    """How long ago, such as 5m."""
    message: str = ""


R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class Page(Generic[R]):
    """One page of a list."""

    items: list[R]
    cursor: str | None
    """Pass it to get the next page. It is None on the last page."""
