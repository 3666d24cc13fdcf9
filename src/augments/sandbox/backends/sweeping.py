"""Find every backend on which a crash may have left something."""

from contextlib import suppress

from pydantic import ValidationError

from augments.core.errors import ConfigError
from augments.core.locks import abandoned
from augments.sandbox.backends import SANDBOXES
from augments.sandbox.backends.containers.labels import CLAIMS, declaration
from augments.sandbox.session.sandbox import Sandbox


def crashed() -> list[Sandbox]:
    """The container sandboxes whose sessions did not close."""
    found: list[Sandbox] = []
    for declared in map(declaration, abandoned(CLAIMS)):
        with suppress(ConfigError, ValidationError):
            if (sandbox := SANDBOXES.named(declared.get("type", "")).model_validate(declared)) not in found:
                found.append(sandbox)
    return found
