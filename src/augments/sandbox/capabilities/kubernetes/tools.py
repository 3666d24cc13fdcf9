"""The model's three tools. Each cuts its own pages, so that the gate's cap loses nothing."""

from typing import Any, Literal

from pydantic import Field

from augments.core.tasks import to_thread
from augments.core.text import printable
from augments.sandbox.capabilities.actions import Action
from augments.sandbox.capabilities.kubernetes.api import KubernetesApi
from augments.sandbox.capabilities.paging import PageNumber, page_size, paged

_Kind = Literal["pods", "deployments", "services", "events"]


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={held}" for key, held in value.items()]
    text = ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return printable(" ".join(text.split())) or "-"


def _table(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)] if rows else []
    return "\n".join("\t".join(map(_cell, line)) for line in lines)


class _InNamespace(Action):
    namespace: str | None = None

    def resources(self, cluster: KubernetesApi) -> tuple[str, ...]:
        return (f"kubernetes:{self.namespace or cluster.namespaces[0]}:{super().resources(cluster)[0]}",)


class _List(_InNamespace):
    """List Kubernetes objects of one kind, by name."""

    verb, touches = "list", "{kind}/**"
    kind: _Kind
    labels: str | None = Field(default=None, max_length=2000)
    """A selector, such as app=web."""
    fields: str | None = Field(default=None, max_length=2000)
    """A selector, such as involvedObject.name=POD or type=Warning for events."""
    limit: int = 50
    cursor: str | None = Field(default=None, max_length=2000)

    async def run(self, cluster: KubernetesApi) -> str:
        query, room = self.model_dump(exclude={"kind"}), page_size(cluster.context.services)
        unshown = {"namespace", "manifest", *(("labels", "created") if self.kind == "events" else ())}
        while True:
            page = await getattr(cluster, self.kind).list(**query)
            rows = [item.model_dump(mode="json", exclude=unshown) for item in page.items]
            text = _table(rows)
            if len(text) <= room or len(rows) <= 1 or len(rows) > query["limit"]:
                more = f"\n[For more, repeat the call with cursor {page.cursor}]" if page.cursor else ""
                return (text or f"No {self.kind} found.") + more
            # Only the server can say where a shorter page ends.
            query["limit"] = max(len(rows) * room // len(text), 1)


class _Get(_InNamespace):
    """Show one Kubernetes object as YAML, with its status."""

    verb, touches = "get", "{kind}/{name}"
    kind: _Kind
    name: str = Field(max_length=253)
    page: PageNumber = 1

    async def run(self, cluster: KubernetesApi) -> str:
        import yaml  # it comes with the extra

        found = await getattr(cluster, self.kind).get(self.name, namespace=self.namespace)
        text = await to_thread(lambda: yaml.safe_dump(found.manifest, sort_keys=False, allow_unicode=True, width=2**30))
        return await paged(text, self.page, cluster.context.services)


class _Logs(_InNamespace):
    """Read the last lines of a Kubernetes pod's log."""

    verb, touches = "logs", "logs/{pod}"
    pod: str = Field(max_length=253)
    container: str | None = Field(default=None, max_length=253)
    tail: int = 100
    skip: int = 0
    """Leave out this many of the newest lines."""
    previous: bool = False
    """The log from before the last restart."""

    async def run(self, cluster: KubernetesApi) -> str:
        if not (text := await cluster.logs(**dict(self))):
            return "There are no earlier lines." if self.skip else "The log is empty."
        lines, shown, room = text.removesuffix("\n").split("\n"), list[str](), page_size(cluster.context.services)
        for line in map(printable, (line.removesuffix("\r") for line in reversed(lines))):
            if (room := room - len(line) - 1) < 0 and shown:
                break
            shown.append(line)
        if len(shown) < len(lines) or len(lines) == self.tail:
            shown.append(f"[For earlier lines, repeat the call with skip {self.skip + len(shown)}]")
        return "\n".join(reversed(shown))


ACTIONS = (_List, _Get, _Logs)
