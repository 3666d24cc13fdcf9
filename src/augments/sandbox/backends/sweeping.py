"""Label our containers, so that a sweep (a cleanup after a crash) finds only those whose host process is gone."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from filelock import Timeout
from pydantic import ValidationError

from augments.core.errors import ConfigError
from augments.core.locks import Claim, abandoned
from augments.core.state_dir import identity
from augments.sandbox.backends import SANDBOXES
from augments.sandbox.session.sandbox import Sandbox

SESSION, OWNER = "augments.session", "augments.owner"
CLAIMS = "containers"


def claim_for(sandbox: Sandbox) -> Claim:
    """The claim records the declaration, so that `gc` knows where to look after a crash."""
    claim = Claim(CLAIMS)
    (claim.path / "sandbox.json").write_text(json.dumps({"format": 1, "sandbox": sandbox.model_dump(mode="json")}))
    return claim


def owner() -> str:
    """Return the id of this state folder. Its locks show which of its sessions are alive."""
    return identity("owner-v1")


def labels_of(claim: Claim) -> dict[str, str]:
    return {SESSION: claim.name, OWNER: owner()}


def is_orphan(found: Mapping[str, str]) -> bool:
    """Whether something with these labels is ours, and its process is gone."""
    if found.get(OWNER) != owner() or not found.get(SESSION, "").isalnum():
        return False
    try:
        Claim(CLAIMS, found[SESSION]).remove()
    except Timeout:
        return False
    return True


def declaration(claim: Claim) -> dict[str, Any]:
    """Return the sandbox settings stored in a claim, or {} if its process ended before storing them."""
    try:
        return dict(json.loads((claim.path / "sandbox.json").read_bytes())["sandbox"])
    except (OSError, ValueError, KeyError):
        return {}


def forget_abandoned(type: str) -> None:
    for claim in abandoned(CLAIMS):
        if declaration(claim).get("type", type) == type:
            claim.remove()


def crashed() -> list[Sandbox]:
    """The container sandboxes whose sessions did not close."""
    found: list[Sandbox] = []
    for declared in map(declaration, abandoned(CLAIMS)):
        with suppress(ConfigError, ValidationError):
            if (sandbox := SANDBOXES.named(declared.get("type", "")).model_validate(declared)) not in found:
                found.append(sandbox)
    return found
