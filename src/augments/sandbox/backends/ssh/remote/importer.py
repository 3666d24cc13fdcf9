"""Import our modules from sources in memory, on a machine where nothing is installed."""

from __future__ import annotations
import __future__

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class Importer:
    def __init__(self, sources: dict[str, str]) -> None:
        """A package that has no entry in `sources` is empty."""
        self._sources = sources

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_package = any(other.startswith(f"{name}.") for other in self._sources)
        if not (is_package or name in self._sources):
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Annotations are not evaluated, so they may use the syntax of a later Python."""
        source = self._sources.get(module.__name__, "")
        exec(compile(source, module.__name__, "exec", __future__.annotations.compiler_flag), vars(module))


def install(sources: dict[str, str]) -> None:
    sys.meta_path.insert(0, Importer(sources))


def program(sources: dict[str, str], module: str, call: str) -> str:
    """Return a Python program that holds `sources`, imports everything from one of them, and evaluates `call`."""
    lines = [f"sources = {sources!a}", f"exec(sources[{__name__!a}])", "install(sources)"]
    return "\n".join([*lines, f"from {module} import *", call])
