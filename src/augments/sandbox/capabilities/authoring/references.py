"""Import what an agent file names as `module:name`."""

import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from augments.core.errors import ConfigError


def local_module(reference: str, folder: Path) -> Iterator[Path]:
    """The file beside an agent's that a reference names, if there is one."""
    base = folder.joinpath(*reference.partition(":")[0].split("."))
    return filter(Path.is_file, (base.with_suffix(".py"), base / "__init__.py"))


_FOLDERS: set[str] = set()
"""The folders that were added to `sys.path` for an agent."""


def _package_of(folder: str, module: str) -> str:
    """Return a package prefix for the module. It is empty unless another agent's folder has a module of that name."""
    if folder not in sys.path:
        sys.path.append(folder)
        _FOLDERS.add(folder)
    found = find_spec(module)
    places = [*(found.submodule_search_locations or [found.origin or ""])] if found else []
    if not places or os.path.dirname(places[0]) not in _FOLDERS - {folder}:
        return ""
    package = ModuleType(f"_agent_folder_{abs(hash(folder))}")
    package.__path__ = [folder]
    return f"{sys.modules.setdefault(package.__name__, package).__name__}."


def import_reference(reference: str, folder: Path | None) -> object:
    """A module beside the agent's file is found after the installed ones."""
    try:
        if folder and any(local_module(reference, folder)):
            return pkgutil.resolve_name(_package_of(str(folder), re.split("[.:]", reference)[0]) + reference)
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise ConfigError(f"cannot import {reference}: {type(error).__name__}: {error}") from error
