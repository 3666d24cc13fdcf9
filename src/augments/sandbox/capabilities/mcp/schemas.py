"""Make a server's tool names and schemas into ones that every provider takes."""

import hashlib
from collections.abc import Container
from typing import Any

from augments.sandbox.capabilities.base import plain_name

_MAX_DEPTH = 40
_CHOICES = ("oneOf", "anyOf", "allOf")


def tool_name(server: str, tool: str, taken: Container[str]) -> str:
    name = plain_name(f"{server}__{tool}")
    name = name if name[0].isalpha() else f"mcp_{name}"
    if len(name) > 64 or name in taken:
        name = f"{name[:55]}_{hashlib.sha256(ascii((server, tool)).encode()).hexdigest()[:8]}"
    return name


def _follow(reference: Any, root: Any) -> Any:
    if not (isinstance(reference, str) and (reference == "#" or reference.startswith("#/"))):
        return None
    for part in reference.split("/")[1:]:
        root = root.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(root, dict) else None
    return root if isinstance(root, dict) else None


def _without_broken_references(value: Any, root: Any, depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        return {}
    if isinstance(value, list):
        return [_without_broken_references(item, root, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    broken = isinstance(value.get("$ref"), str) and _follow(value["$ref"], root) is None
    kept = {key: item for key, item in value.items() if not (broken and key == "$ref")}
    if kept.get("type") == "array":
        kept.setdefault("items", {})
    return {key: _without_broken_references(item, root, depth + 1) for key, item in kept.items()}


def _properties(schema: Any, root: Any, seen: set[int]) -> dict[str, Any]:
    if not isinstance(schema, dict) or id(schema) in seen:
        return {}
    seen.add(id(schema))
    branches = [branch for key in _CHOICES if isinstance(schema.get(key), list) for branch in schema[key]]
    found: dict[str, Any] = {}
    for branch in [_follow(schema.get("$ref"), root), *branches]:
        for name, shape in _properties(branch, root, seen).items():
            found[name] = shape if found.get(name, shape) == shape else {"anyOf": [found[name], shape]}
    own = schema.get("properties")
    return found | (own if isinstance(own, dict) else {})


def plain_schema(given: dict[str, Any]) -> dict[str, Any]:
    """Flatten a schema to an object with `properties`. The result may allow more, but the server checks each call."""
    schema = _without_broken_references(given, given)
    required = schema.get("required") or (_follow(schema.get("$ref"), schema) or {}).get("required")
    properties = _properties(schema, schema, set())
    kept = {key: schema[key] for key in ("$defs", "definitions", "additionalProperties") if key in schema}
    if isinstance(required, list):
        kept["required"] = [name for name in required if isinstance(name, str) and name in properties]
    return {"type": "object", "properties": properties, **kept}
