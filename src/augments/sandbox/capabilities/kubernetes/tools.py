"""The model's three tools. Each paginates its own result, so that the gate's size limit truncates nothing."""

from typing import Any, Literal

from pydantic import Field

from augments.core.spec import Spec
from augments.core.tasks import to_thread
from augments.core.text import printable
from augments.core.tools import ToolCall
from augments.sandbox.capabilities.api_tools import ApiTool
from augments.sandbox.capabilities.kubernetes.api import KubernetesApi
from augments.sandbox.capabilities.results import PageNumber, page_size, paged

_Kind = Literal["pods", "deployments", "services", "events"]


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={held}" for key, held in value.items()]
    text = ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return printable(" ".join(text.split())) or "-"


def _table(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)] if rows else []
    return "\n".join("\t".join(map(_cell, line)) for line in lines)


class _InNamespace(Spec):
    namespace: str | None = None


class _KubernetesTool(ApiTool[KubernetesApi]):
    def resources(self, arguments: _InNamespace) -> tuple[str, ...]:
        return (f"kubernetes:{arguments.namespace or self.api.namespaces[0]}:{super().resources(arguments)[0]}",)


class _List(_InNamespace):
    kind: _Kind
    labels: str | None = Field(default=None, max_length=2000)
    """A selector, such as app=web."""
    fields: str | None = Field(default=None, max_length=2000)
    """A selector, such as involvedObject.name=POD or type=Warning for events."""
    limit: int = 50
    cursor: str | None = Field(default=None, max_length=2000)


class ListTool(_KubernetesTool):
    verb, touches = "list", "{kind}/**"
    description = "List Kubernetes objects of one kind, by name."
    parameters = _List

    async def run(self, arguments: _List, call: ToolCall) -> str:
        query, room = arguments.model_dump(exclude={"kind"}), page_size(self.services)
        unshown = {"namespace", "manifest", *(("labels", "created") if arguments.kind == "events" else ())}
        while True:
            page = await getattr(self.api, arguments.kind).list(**query)
            rows = [item.model_dump(mode="json", exclude=unshown) for item in page.items]
            text = _table(rows)
            if len(text) <= room or len(rows) <= 1 or len(rows) > query["limit"]:
                more = f"\n[For more, repeat the call with cursor {page.cursor}]" if page.cursor else ""
                return (text or f"No {arguments.kind} found.") + more
            # Only the server can say where a shorter page ends.
            query["limit"] = max(len(rows) * room // len(text), 1)


class _Get(_InNamespace):
    kind: _Kind
    name: str = Field(max_length=253)
    page: PageNumber = 1


class GetTool(_KubernetesTool):
    verb, touches = "get", "{kind}/{name}"
    description = "Show one Kubernetes object as YAML, with its status."
    parameters = _Get

    async def run(self, arguments: _Get, call: ToolCall) -> str:
        import yaml  # it comes with the extra

        found = await getattr(self.api, arguments.kind).get(arguments.name, namespace=arguments.namespace)
        text = await to_thread(lambda: yaml.safe_dump(found.manifest, sort_keys=False, allow_unicode=True, width=2**30))
        return await paged(text, arguments.page, self.services)


class _Logs(_InNamespace):
    pod: str = Field(max_length=253)
    container: str | None = Field(default=None, max_length=253)
    tail: int = 100
    skip: int = 0
    """Leave out this many of the newest lines."""
    previous: bool = False
    """The log from before the last restart."""


class LogsTool(_KubernetesTool):
    verb, touches = "logs", "logs/{pod}"
    description = "Read the last lines of a Kubernetes pod's log."
    parameters = _Logs

    async def run(self, arguments: _Logs, call: ToolCall) -> str:
        if not (text := await self.api.logs(**dict(arguments))):
            return "There are no earlier lines." if arguments.skip else "The log is empty."
        lines, shown, room = text.removesuffix("\n").split("\n"), list[str](), page_size(self.services)
        for line in map(printable, (line.removesuffix("\r") for line in reversed(lines))):
            if (room := room - len(line) - 1) < 0 and shown:
                break
            shown.append(line)
        if len(shown) < len(lines) or len(lines) == arguments.tail:
            shown.append(f"[For earlier lines, repeat the call with skip {arguments.skip + len(shown)}]")
        return "\n".join(reversed(shown))


TOOLS = (ListTool, GetTool, LogsTool)
