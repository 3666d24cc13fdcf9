"""Where a project's files are read and its programs run."""

import hashlib
import os
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from posixpath import join, normpath
from subprocess import CompletedProcess

import anyio

from augments.core.state_dir import state_folder

MARKERS = ("pyproject.toml", "setup.py", "setup.cfg")
"""Files that mark the top of a project."""
_DEADLINE = 600


class Skipped(Exception):
    """A check cannot apply here. The message becomes a note."""


class Project(ABC):
    """Paths are relative to `root`, with `/`."""

    root: str
    trusted: bool
    """Whether a delegate may run code that the project names."""

    @abstractmethod
    def cache(self) -> str:
        """A folder outside the project that lasts from one review to the next."""

    @abstractmethod
    async def list(self, folders: Sequence[str]) -> dict[str, str]:
        """Return the kind of each direct child of these folders, by path. Only `file` and `dir` are used."""

    @abstractmethod
    async def read(self, path: str, length: int) -> bytes:
        """Return the first `length` bytes of a file."""

    @abstractmethod
    async def run(self, argv: Sequence[str], env: Mapping[str, str]) -> CompletedProcess[bytes]:
        """Run a program in `root`. One that is not installed raises `Skipped`."""


class HostProject(Project):
    def __init__(self, root: Path, trusted: bool) -> None:
        self.root, self.trusted = str(root), trusted

    def cache(self) -> str:
        """Only the five most recently reviewed projects keep their cache."""
        folder = state_folder("review") / hashlib.sha256(os.fsencode(self.root)).hexdigest()[:16]
        folder.mkdir(exist_ok=True)
        os.utime(folder)
        for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-5]:
            shutil.rmtree(old, ignore_errors=True)
        return str(folder)

    async def list(self, folders: Sequence[str]) -> dict[str, str]:
        found = {}
        for folder in folders:
            with os.scandir(join(self.root, folder)) as entries:
                for entry in entries:
                    if not entry.is_symlink() and (entry.is_dir() or entry.is_file()):
                        found[normpath(join(folder, entry.name))] = "dir" if entry.is_dir() else "file"
        return found

    async def read(self, path: str, length: int) -> bytes:
        with open(join(self.root, path), "rb") as file:
            return file.read(length)

    async def run(self, argv: Sequence[str], env: Mapping[str, str]) -> CompletedProcess[bytes]:
        # A relative folder in PATH or PYTHONPATH would run code from the project.
        search = os.pathsep.join(filter(os.path.isabs, [*os.get_exec_path(), os.path.dirname(sys.executable)]))
        if (program := shutil.which(argv[0], path=search)) is None:
            raise Skipped(f"{argv[0]} is not installed")
        env = {**os.environ, "PATH": search, "PYTHONPATH": "", **env}
        with anyio.move_on_after(_DEADLINE):
            command = [program, *argv[1:]]
            return await anyio.run_process(command, stdin=subprocess.DEVNULL, cwd=self.root, env=env, check=False)
        raise TimeoutError(f"{argv[0]} took over {_DEADLINE} s")


def top_of(path: Path) -> Path:
    """Return the root of the project that contains a path, or else the nearest folder that is not a package."""
    folders = [folder for folder in (path, *path.parents) if folder.is_dir()]
    near = takewhile(lambda folder: folder != Path.home(), folders)  # a home can be a repository of dotfiles
    marked = (folder for folder in near if any(os.path.exists(folder / name) for name in (*MARKERS, ".git")))
    return next(marked, None) or next(folder for folder in folders if not os.path.exists(folder / "__init__.py"))
