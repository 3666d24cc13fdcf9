"""Names on file systems that ignore case or normalise Unicode, where one file has several names."""

import os
import unicodedata
from contextlib import suppress
from functools import cache

from augments.sandbox.workspace.applying.entries import is_folder, try_stat


def folded(name: str) -> str:
    """Return a key that is equal for any two names that some file system treats as the same."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())


class Spelling:
    """Looks up how names are spelled on disk. It checks each folder, since only some may ignore case."""

    def __init__(self) -> None:
        self._names = cache(_names)
        self._by_fold = cache(lambda folder: {folded(name): name for name in self._names(folder)})

    def listed(self, folder: str, path: str) -> str:
        """A path from `folder`, with each part that exists spelled as its folder lists it."""
        parts = []
        for name in path.split("/"):
            if name not in self._names(folder) and self._names(folder) and try_stat(f"{folder}/{name}"):
                name = self._by_fold(folder).get(folded(name), name)
            parts.append(name)
            folder = f"{folder}/{name}"
        return "/".join(parts)

    def ignores_case(self, folder: str) -> bool:
        """True if the folder ignores case. False if it has no name to test that with."""
        names = self._names(folder)
        other = next((n.swapcase() for n in names if n.isascii() and n.swapcase() not in names), None)
        return other is not None and try_stat(f"{folder}/{other}") is not None


def _names(folder: str) -> frozenset[str]:
    with suppress(PermissionError):
        return frozenset(os.listdir(folder) if is_folder(folder) else ())
    return frozenset()


def respell(path: str, name: str, spare: str) -> None:
    """Rename a file or folder to another spelling of its name. The temporary name `spare` is used only if needed."""
    folder, old = os.path.split(path)
    if name in _names(folder) or try_stat(path) is None:
        return
    os.rename(f"{folder}/{Spelling().listed(folder, old)}", f"{folder}/{name}")
    if name not in _names(folder):  # on Linux, a rename onto the same file does nothing
        os.rename(f"{folder}/{name}", spare)
        os.rename(spare, f"{folder}/{name}")
