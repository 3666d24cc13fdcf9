"""Build requests to the cluster, and parse the replies."""

import asyncio
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

from augments.core.errors import ToolError
from augments.core.tasks import to_thread
from augments.policy.redaction import Redactor
from augments.sandbox.capabilities.kubernetes.objects import Page, R
from augments.sandbox.capabilities.kubernetes.redaction import masking, secrets_named, without_literals

if TYPE_CHECKING:  # it needs the extra
    from augments.sandbox.capabilities.kubernetes.reader import Reader

MAX_ITEMS = 500
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,252}")
_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"


def _part(name: str) -> str:
    """Validate one path segment. Escaping is not enough: the server decodes a path before it routes it."""
    if not _NAME.fullmatch(name):
        raise ToolError(
            f"{name[:100]!r} is not the name of a Kubernetes object; give only the name, as a list shows it"
        )
    return name


def in_range(name: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise ToolError(f"{name} must be from {least} to {most:,}, not {value}")
    return value


@dataclass(frozen=True)
class Cluster:
    """The namespaces that may be read, and the connection to the cluster."""

    connect: Callable[[], "Reader"]
    namespaces: Sequence[str]
    timeout: float

    def path(self, namespace: str | None, *names: str, group: str = "api/v1") -> str:
        if (namespace := namespace or self.namespaces[0]) not in self.namespaces:
            raise ToolError(f"the namespace {namespace[:100]!r} is not allowed; use {', '.join(self.namespaces)}")
        return "/".join((f"/{group}/namespaces/{namespace}", *map(_part, names)))

    async def read(self, path: str, accept: str = "*/*", optional: bool = False, **query: Any) -> bytes:
        # The thread's own timeout is longer, so that the error message is always the one below.
        work = to_thread(lambda: self.connect().get(path, query, accept, self.timeout + 1, optional))
        try:
            return await asyncio.wait_for(work, self.timeout)
        except TimeoutError:
            raise ToolError(f"the cluster did not answer within {self.timeout:g} seconds") from None

    async def json(self, path: str, kind: str, optional: bool = False, **query: Any) -> dict[str, Any]:
        body = await self.read(path, _TABLE if kind == "Table" else "application/json", optional, **query)
        if optional and not body:
            return {}
        with suppress(ValueError, KeyError, TypeError):
            if (found := await to_thread(json.loads, body))["kind"] == kind:
                return dict(found)
        raise ToolError(f"the reply to {path} is not a Kubernetes {kind}; check the kubeconfig's server")

    async def masks(self, found: dict[str, Any], namespace: str | None) -> Redactor:
        """Return a redactor for the Secrets that an object refers to, if the account may read them."""
        names = filter(_NAME.fullmatch, set(secrets_named(found.get("spec"))))
        paths = [self.path(namespace, "secrets", name) for name in names]
        secrets = await asyncio.gather(*(self.json(path, "Secret", optional=True) for path in paths))
        return await to_thread(masking, secrets)


@dataclass(frozen=True)
class Collection(Generic[R]):
    """The objects of one kind. A namespace that is left out is the capability's first."""

    _cluster: Cluster
    _record: type[R]
    _plural: str
    _group: str = "api/v1"

    async def _rows(self, namespace: str | None, *name: str, **query: Any) -> tuple[list[dict[str, Any]], str | None]:
        path = self._cluster.path(namespace, self._plural, *name, group=self._group)
        table = await self._cluster.json(path, "Table", includeObject="Object", **query)
        columns = [column["name"] for column in table["columnDefinitions"]]
        rows = [
            row["object"] | {"cells": dict(zip(columns, row["cells"], strict=False))} for row in table["rows"] or ()
        ]
        return rows, table["metadata"].get("continue") or None

    async def list(
        self,
        *,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[R]:
        """One page, in order of name. `labels` and `fields` are selectors, as kubectl takes them."""
        query = {"labelSelector": labels, "fieldSelector": fields, "continue": cursor}
        rows, cursor = await self._rows(namespace, limit=in_range("limit", limit, 1, MAX_ITEMS), **query)
        return Page([self._record.model_validate(row) for row in rows], cursor)

    async def get(self, name: str, *, namespace: str | None = None) -> R:
        """One object, with its `manifest`."""
        [row], _ = await self._rows(namespace, name)
        manifest = without_literals({key: value for key, value in row.items() if key != "cells"})
        masks = await self._cluster.masks(row, namespace)
        return self._record.model_validate(row | {"manifest": masks.value(manifest).value})
