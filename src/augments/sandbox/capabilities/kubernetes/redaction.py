"""Hide a Secret's values where they appear in other objects and in logs."""

from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Any

from augments.policy.redaction import MAX_SECRET, MIN_SECRET, Redactor

HIDDEN = "(hidden)"


def without_literals(value: Any, key: str = "") -> Any:
    """Hide literal env and header values, which may be secrets, and annotations that may hold a copy of the object."""
    if isinstance(value, list):
        return [without_literals(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    if key == "annotations":
        return {name: HIDDEN if len(text) > 200 or set(text) & set("{\n") else text for name, text in value.items()}
    if key in ("env", "httpHeaders") and "value" in value:
        return value | {"value": HIDDEN}
    return {name: without_literals(held, name) for name, held in value.items() if name != "managedFields"}


def secrets_named(value: Any, key: str = "") -> Iterator[str]:
    """Yield the names of the Secrets that a container uses, as variables or as files."""
    if isinstance(value, list):
        for item in value:
            yield from secrets_named(item)
    elif isinstance(value, dict):
        if key in ("secretKeyRef", "secretRef", "secret") and (name := value.get("secretName") or value.get("name")):
            yield name
        for name, held in value.items():
            yield from secrets_named(held, name)


def masking(secrets: Iterable[dict[str, Any]]) -> Redactor:
    values = (b64decode(data or "") for secret in secrets for data in secret.get("data", {}).values())
    texts = (value.decode(errors="replace").strip() for value in values)
    parts = (text[at : at + MAX_SECRET] for text in texts for at in range(0, len(text), MAX_SECRET))
    return Redactor((part for part in parts if len(part.strip()) >= MIN_SECRET), guess=False)
