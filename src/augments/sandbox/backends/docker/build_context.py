"""Hash a build's inputs: its settings, its Dockerfile, and the files of its context that are not ignored."""

import hashlib
import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from docker.utils.build import Pattern
from docker.utils.fnmatch import fnmatchcase

from augments.core.errors import SandboxUnavailableError
from augments.sandbox.backends.docker.settings import ImageBuild
from augments.sandbox.workspace.building import SETTLED
from augments.sandbox.workspace.ignore import lines_of
from augments.sandbox.workspace.paths import parents
from augments.sandbox.workspace.store import blocks, digest_of


def paths_of(build: ImageBuild) -> tuple[Path, Path]:
    """Return the context's folder and the Dockerfile."""
    if build.context.is_file():
        return build.context.parent, build.context
    return build.context, build.context / build.dockerfile


class _Ignored:
    """The rules of one .dockerignore. The client's own matcher ignores case, which Docker does not."""

    def __init__(self, file: Path) -> None:
        lines = lines_of(file.read_bytes()) if file.is_file() else []
        patterns = (Pattern(line.strip().replace("[^", "[!")) for line in lines if not line.startswith("#"))
        self._rules = [(pattern.cleaned_pattern, pattern.exclusion) for pattern in patterns if pattern.dirs][::-1]

    def match(self, path: str) -> bool:
        names = [path, *parents(path)[1:]]
        return next((not kept for rule, kept in self._rules if any(fnmatchcase(name, rule) for name in names)), False)

    def may_keep_inside(self, folder: str) -> bool:
        starts = (re.split(r"[*?\[]", rule)[0] for rule, kept in self._rules if kept)
        return any(start.startswith(f"{folder}/") or f"{folder}/".startswith(start) for start in starts)


def content_hash(build: ImageBuild, stop: threading.Event) -> str:
    """The hash leaves out file times and the context's path, so a fresh checkout has the same one."""
    context, dockerfile = paths_of(build)
    try:
        if not dockerfile.is_file():
            raise SandboxUnavailableError(f"sandbox.build: there is no Dockerfile at {dockerfile}")
        settings = (digest_of(blocks(dockerfile)), sorted(build.args.items()), build.target, build.network)
        digest = hashlib.sha256(ascii(settings).encode())
        # Only BuildKit reads `<Dockerfile>.dockerignore`, so a file is hashed unless both ignore files exclude it.
        own = Path(f"{dockerfile}.dockerignore")
        for facts in _walk(context, [*map(_Ignored, [context / ".dockerignore", *[own] * own.is_file()])]):
            if stop.is_set():
                raise SandboxUnavailableError("cancelled")
            digest.update(ascii(facts).encode())
        digest.update(own.read_bytes() if own.is_file() else b"")
    except OSError as error:
        fix = "If the build does not need it, list it in .dockerignore."
        raise SandboxUnavailableError(f"sandbox.build: cannot read {error.filename}: {error.strerror}", fix) from error
    return digest.hexdigest()


def _walk(context: Path, lists: list[_Ignored]) -> Iterator[tuple[str, int, str]]:
    pending, recent = [""], time.time_ns() - SETTLED
    while pending:
        for name in sorted(os.listdir(context / (prefix := pending.pop()))):
            info = os.lstat(full := os.path.join(context, path := prefix + name))
            is_wanted = path == ".dockerignore" or not all(rules.match(path) for rules in lists)
            if stat.S_ISDIR(info.st_mode) and (is_wanted or any(rules.may_keep_inside(path) for rules in lists)):
                pending.append(f"{path}/")
            if is_wanted and stat.S_ISREG(info.st_mode):
                read = _digest if info.st_ctime_ns < recent else _digest.__wrapped__
                yield path, info.st_mode, read(full, info.st_ino, info.st_ctime_ns)
            elif is_wanted:
                yield path, info.st_mode, os.readlink(full) if stat.S_ISLNK(info.st_mode) else ""


@lru_cache(maxsize=20_000)
def _digest(path: str, inode: int, changed: int) -> str:
    return digest_of(blocks(path))
