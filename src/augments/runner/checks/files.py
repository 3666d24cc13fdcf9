"""Hide a script's files from the agent, and copy them into the sandbox just before the script runs."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from augments.core.errors import ConfigError, WorkspaceError
from augments.core.tasks import to_thread
from augments.runner.checks.spec import Script
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.hostgit import GitProcess
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.paths import within

MAX_BYTES = 1 << 30
_BATCH = 200
"""The most files in one write. A write keeps a descriptor open for every parent folder of every file."""


def files_under(source: Path, strict: bool = True) -> Iterator[tuple[str, Path]]:
    """Each file with its path below `source`, in order. A link counts as its target, which must be inside.

    Any other link raises `WorkspaceError`, or is skipped if `strict` is False.
    """
    top = source.resolve()

    def walk(path: Path, name: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        if not (real := path.resolve()).is_relative_to(top) or real in above:
            if strict:
                raise WorkspaceError(f"{path} is a link that leads out of {source}, or in a circle")
        elif real.is_dir():
            for child in sorted(os.listdir(real)):
                yield from walk(real / child, posixpath.join(name, child), (*above, real))
        elif real.is_file():
            yield name, real

    return walk(top, "", ())


def _read(script: Script) -> dict[str, tuple[bytes, bool]]:
    """The content of each file by its path in the sandbox, and whether it is executable."""
    found = {
        posixpath.normpath(posixpath.join(place, name)): file
        for place, source in script.files.items()
        for name, file in files_under(source)
    }
    if sum(file.stat().st_size for file in found.values()) > MAX_BYTES:
        raise WorkspaceError(f"the files of {script.command or 'the check'} are over the limit of 1 GiB")
    return {path: (file.read_bytes(), os.access(file, os.X_OK)) for path, file in found.items()}


async def deliver(session: SandboxSession, script: Script) -> None:
    """Copy in the script's files. Their paths are cleared first, so that the agent cannot redirect or add to them."""
    if not script.files:
        return
    files = await to_thread(_read, script)
    for path in [*(place for place in script.files if place != "."), *(files if "." in script.files else ())]:
        await session.clear(path)
    paths = list(files)
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        await session.files.write_all({p: files[p][0] for p in batch}, {p: files[p][1] for p in batch})


async def require_hidden(session: SandboxSession, script: Script, what: str, build_context: Path | None) -> None:
    """Raise `ConfigError` if the agent could read one of the files now, or find it in git's history."""
    for source in script.files.values():
        how = "the sandbox does not confine it" if session.enforcement.level == "none" else None
        how = how or await to_thread(_brought_in, session.inventory, source) or await _seen_inside(session, source)
        how = how or (await _built_in(session, source, build_context) if build_context else None)
        if how:
            raise ConfigError(f"the agent could read {source}, which is {what}: {how}. Keep it in another folder")


def _brought_in(inventory: Inventory, source: Path) -> str | None:
    real = os.path.realpath(source)
    for name, mount in inventory.mounts.items():
        if _overlap(real, os.path.realpath(mount.path)):
            return f"it is in the mount {name!r}"
    for name, origin in inventory.origins.items():
        if origin and _overlap(real, origin):
            below = (os.path.relpath(file, origin) for _, file in files_under(source))
            if any(posixpath.normpath(posixpath.join(name, path)) in inventory.tree for path in below):
                return "it is copied into the workspace"
    for folder in map(os.path.realpath, inventory.checkouts.values()):
        path, git = within(real, folder), Path(folder, ".git")
        if path and GitProcess(git, ["log", "--all", "-1", "--", f":(top,literal){path}"], cwd=git.parent).output():
            return f"it is in the git history of {folder}"
    return None


def _overlap(one: str, other: str) -> bool:
    return os.path.commonpath([one, other]) in (one, other)


async def _seen_inside(session: SandboxSession, source: Path) -> str | None:
    """Detect a host folder that the sandbox can read at the same path, for example through `read_paths`."""
    first = await _first_file(source)
    return "commands can see that folder" if first and await _has_copy(session, str(first), first) else None


async def _built_in(session: SandboxSession, source: Path, context: Path) -> str | None:
    """Detect files that `COPY . .` has put in the workspace. Copies elsewhere in the image are not detected."""
    folder = os.path.realpath(context.parent if context.is_file() else context)
    if (first := await _first_file(source)) and (path := within(str(first), folder)):
        return "the build copies it into the image" if await _has_copy(session, path, first) else None
    return None


async def _first_file(source: Path) -> Path | None:
    return await to_thread(next, (file for _, file in files_under(source) if file.stat().st_size), None)


async def _has_copy(session: SandboxSession, path: str, original: Path) -> bool:
    with suppress(OSError), original.open("rb") as file:
        return await session.files.read(path, length=4096) == file.read(4096)
    return False
