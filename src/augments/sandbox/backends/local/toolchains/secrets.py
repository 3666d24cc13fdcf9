"""Find the credential files in shared folders, and make safe replacements for them."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from augments.core.text import decode
from augments.sandbox.backends.local.toolchains.links import is_file, is_folder, is_runnable, real_path
from augments.sandbox.backends.local.toolchains.settings import Filter
from augments.sandbox.backends.local.toolchains.table import REPLACEMENTS, SECRET_NAMES, SETTINGS_FOLDERS, TOOLCHAINS
from augments.sandbox.backends.local.toolchains.tracking import names_in
from augments.sandbox.workspace.gitdir import small_file

_NAME = re.compile(SECRET_NAMES)
_PATHS = [path for row in TOOLCHAINS for path in row.secrets.split()]


def is_secret(path: str) -> bool:
    """`path` is relative to the top of an installation or a cache."""
    folder, _, name = path.rpartition("/")
    return path in _PATHS or (folder in SETTINGS_FOLDERS and bool(_NAME.fullmatch(name)))


def secrets_in(top: str) -> Iterator[tuple[str, str | None]]:
    """Yield each secret of an installation or a cache, with its replacement text, or None for a folder."""
    names = set(names_in(top))
    folders = (folder for folder in SETTINGS_FOLDERS if folder.partition("/")[0] in names)
    listed = [*names, *(f"{folder}/{name}" for folder in folders for name in names_in(f"{top}/{folder}"))]
    for path in {*filter(is_secret, listed), *(path for path in _PATHS if path.partition("/")[0] in names)}:
        if is_folder(file := f"{top}/{path}"):
            yield real_path(file), None
        elif is_file(file) and not is_runnable(file):
            yield real_path(file), replacement(file)


def replacement(path: str) -> str:
    keep, blank = REPLACEMENTS.get(os.path.basename(path), (None, ""))
    return (keep and filtered(path, keep)) or blank


def filtered(path: str, keep: Filter) -> str | None:
    """What a filter keeps of a file, or None if that cannot be parsed."""
    return _kept(small_file(Path(real_path(path))), keep)


@lru_cache(maxsize=64)
def _kept(data: bytes, keep: Filter) -> str | None:
    try:
        return keep(decode(data, "replace"))
    except Exception:  # each parser has errors of its own
        return None
