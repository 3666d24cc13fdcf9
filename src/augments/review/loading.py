"""Discover the checks in folders. They need no registration."""

import secrets
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from augments.core.errors import ConfigError
from augments.review.context import ReviewCheck, ReviewContext
from augments.review.report import Finding


class _Broken(ReviewCheck):
    """Replaces a file that failed to load, so that the error is reported and the other checks still run."""

    def __init__(self, file: Path, error: BaseException) -> None:
        self.name, self.description, self._error = file.name, "It does not load.", error

    def run(self, context: ReviewContext) -> Iterable[Finding]:
        raise self._error


def load_checks(folders: Iterable[Path]) -> dict[str, ReviewCheck]:
    """Load the built-in checks and delegates, and those in these folders. This runs their code."""
    here = Path(__file__).parent
    checks: dict[str, ReviewCheck] = {}
    for folder in (here / "checks", here / "delegates", *folders):
        if not folder.is_dir():
            raise ConfigError(f"{folder} is not a folder of checks")
        for file in sorted(folder.rglob("[!_.]*.py")):
            try:
                ours = file.parent.parent == here
                found = _checks_in(
                    import_module(f"{__package__}.{folder.name}.{file.stem}") if ours else _execute(file)
                )
            except (Exception, SystemExit) as error:
                found = [_Broken(file, error)]
            for check in found:
                if checks.setdefault(check.name, check) is not check:
                    raise ConfigError(f"{file}: there is already a check named {check.name!r}")
    return checks


def _execute(file: Path) -> ModuleType:
    """Load a module from its source, without reading or writing bytecode."""
    module = ModuleType(f"augments_check_{secrets.token_hex(6)}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def _checks_in(module: ModuleType) -> list[ReviewCheck]:
    """A class with subclasses and no name of its own is only a base."""
    kinds = [kind for kind in vars(module).values() if isinstance(kind, type) and kind.__module__ == module.__name__]
    kinds = [k for k in kinds if issubclass(k, ReviewCheck) and ("name" in vars(k) or not k.__subclasses__())]
    for kind in kinds:
        if not all(isinstance(getattr(kind, key, None), str) for key in ("name", "description")):
            raise TypeError(f"{kind.__name__} needs a `name` and a `description`")
    return [kind() for kind in dict.fromkeys(kinds)]
