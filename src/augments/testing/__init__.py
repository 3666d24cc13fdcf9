"""The tests that every backend passes. They need `augments[test]`."""

from augments.core.errors import needing_extra

with needing_extra("test", "the conformance suite"):
    import pytest
    import pytest_asyncio  # noqa: F401

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("base", "commands", "files", "lifetime", "workspaces"))
)

from augments.testing.commands import Commands  # noqa: E402
from augments.testing.files import Files  # noqa: E402
from augments.testing.lifetime import Lifetime  # noqa: E402
from augments.testing.workspaces import Workspaces  # noqa: E402

__all__ = ["SandboxConformance"]


class SandboxConformance(Commands, Files, Workspaces, Lifetime):
    """Subclass it with a name that starts with `Test`. Define a `sandbox` fixture, `running`, `stored` and `stop`.

    The sandbox needs bash, git, Python and the usual utilities. Each feature must either work, or raise an error that
    names the feature.
    """
