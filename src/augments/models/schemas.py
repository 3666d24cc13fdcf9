"""Turn a tool's JSON Schema into one that every server accepts. The tool still checks its arguments in full."""

from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]

_MAX_NODES = 5000
"""Beyond this many, references are not expanded: a few nested ones can expand to gigabytes."""
_LEFT_OUT = {"maxLength", "minLength", "maxItems", "minItems", "maxProperties", "minProperties", "pattern"}
"""A server that builds a grammar, such as llama.cpp, fails on large limits and on most patterns."""
_DEFINITIONS = ("$defs", "definitions")
_NOT_NEEDED = {*_DEFINITIONS, "$schema", "$id", "$comment", "discriminator"}
_ONE = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_CHOICES = ("anyOf", "oneOf", "allOf")


def portable(schema: Json, *, strict: bool = False) -> Json:
    """Return an object schema with `properties` at the top. References are inlined, unless it is `strict`."""
    top = _Simplifier(schema, inline=not strict).simplify(schema, ())
    properties, required = dict(top.get("properties") or {}), list(top.get("required") or ())
    own = set(properties)
    for keyword in _CHOICES:  # OpenAI and Anthropic refuse these at the top
        for choice in top.pop(keyword, ()):
            for name, about in choice.get("properties", {}).items():
                if keyword != "allOf" and name not in own and properties.get(name, about) != about:
                    before = properties[name]
                    properties[name] = {"anyOf": [*(before["anyOf"] if set(before) == {"anyOf"} else [before]), about]}
                properties.setdefault(name, about)
            required += choice.get("required", []) if keyword == "allOf" else []
    top = {key: value for key, value in top.items() if key not in ("enum", "not", "required")}
    needed = [name for name in dict.fromkeys(required) if name in properties]
    return top | {"type": "object", "properties": properties} | ({"required": needed} if needed or strict else {})


def without_limits(schema: Json) -> Json:
    """Remove the limits from an output schema. It may be of any type, and keeps its references."""
    return _Simplifier(schema, inline=False).simplify(schema, ())


class _Simplifier:
    def __init__(self, root: Json, inline: bool) -> None:
        self._root, self._inline, self._nodes = root, inline, 0

    def simplify(self, schema: Any, open_references: tuple[str, ...]) -> Json:
        if not isinstance(schema, dict):  # `true` allows anything
            return {}
        self._nodes += 1
        if self._inline and isinstance(reference := schema.get("$ref"), str):
            siblings = {key: value for key, value in schema.items() if key != "$ref"}
            target = self._resolve(reference)
            if reference in open_references or self._nodes > _MAX_NODES or len(open_references) > 30:
                target = {key: target[key] for key in ("type", "description") if key in target}
            return self.simplify(target | siblings, (*open_references, reference))
        result: Json = {}
        for key, value in schema.items():
            if key in _LEFT_OUT or (key in _NOT_NEEDED and (self._inline or key not in _DEFINITIONS)):
                continue
            if key in ("properties", "patternProperties", *_DEFINITIONS) and isinstance(value, dict):
                value = {name: self.simplify(inner, open_references) for name, inner in value.items()}
            elif key in (*_CHOICES, "prefixItems", "items") and isinstance(value, list):
                value = [self.simplify(inner, open_references) for inner in value]
                key = "prefixItems" if key == "items" else key  # a tuple, as draft 7 writes it
            elif key in _ONE and value is not False:
                value = self.simplify(value, open_references)
            result[key] = value
        kind = result.get("type")
        return {"items": {}} | result if "array" in (kind if isinstance(kind, list) else [kind]) else result

    def _resolve(self, reference: str) -> Json:
        """Resolve a reference within the schema. Nothing is fetched."""
        found: Any = self._root if reference.startswith("#") else {}
        for step in unquote(reference).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            listed = {str(index): each for index, each in enumerate(found)} if isinstance(found, list) else found
            found = listed.get(name) if isinstance(listed, dict) else None
        return found if isinstance(found, dict) else {}
