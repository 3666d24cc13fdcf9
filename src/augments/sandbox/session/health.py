"""The results of a backend's health check."""

from collections.abc import Iterator
from dataclasses import dataclass

from augments.sandbox.session.session import SandboxSession


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    message: str
    required: bool = True
    fix: str = ""
    """What to do about a failure."""

    @classmethod
    def failure(cls, name: str, error: Exception) -> "Check":
        return cls(name, False, getattr(error, "cause", str(error)), fix=getattr(error, "fix", ""))


@dataclass(frozen=True)
class Health:
    """Each check has a `name`, `passed`, a `message`, whether it is `required`, and a `fix` for a failure."""

    checks: tuple[Check, ...]

    @property
    def healthy(self) -> bool:
        """Whether every required check passed."""
        return all(check.passed for check in self.checks if check.required)


async def examine(session: SandboxSession) -> list[Check]:
    await session.write("probe", b"written")
    result = await session.exec('read -r line <probe; echo "$line"')
    works = result.stdout == "written\n"
    execution = Check("test execution", works, f"{session.shell} as {session.user}" if works else result.stderr)
    return [execution, *_enforcement(session)]


def _enforcement(session: SandboxSession) -> Iterator[Check]:
    enforcement = session.enforcement
    yield Check("confinement", enforcement.level != "none", str(enforcement))
    for gap in enforcement.gaps:
        yield Check("gap", False, gap, required=False)
    for name, means in enforcement.limits.items():
        yield Check(f"{name} limit", bool(means), means or "not enforced here", required=False)
    yield Check("terminals", session.supports_pty(), "available" if session.supports_pty() else "none", required=False)
