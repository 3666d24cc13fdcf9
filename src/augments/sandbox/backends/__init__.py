"""The backends that `sandbox.type` can name, and the names besides `Sandbox` needed to write a new backend."""

from augments.core.registry import Registry
from augments.sandbox.session.bootstrap import BOOTSTRAP, WorkerConnection
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.session.site import Site
from augments.sandbox.workspace.inventory import Inventory

__all__ = ["BOOTSTRAP", "Inventory", "Site", "WorkerConnection"]

SANDBOXES = Registry(
    Sandbox,  # type: ignore[type-abstract]
    "sandbox",
    {name: f"{__name__}.{name}.sandbox:{name.capitalize()}Sandbox" for name in ("local", "docker", "kubernetes")},
    entry_points="augments.sandboxes",
)
