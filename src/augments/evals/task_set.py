"""Load, filter, shard and fingerprint the tasks of an evaluation."""

import hashlib
import inspect
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from augments.core.errors import ConfigError, FileFormatError, TrustError
from augments.evals import harbor
from augments.runner.batch.eval_task import EvalTask
from augments.runner.batch.task_file import TaskFile, digest
from augments.runner.checks.files import files_under
from augments.runner.checks.spec import CheckLike, as_check


class TaskSet:
    """Tasks from a JSONL file, a Harbor task folder, or a folder of those. They are read again for each pass.

    `only` keeps the ids that match one of these patterns. `check` is for the tasks that have none. `build` builds a
    Harbor task's Dockerfile even if it names a ready image. With `skip_unsupported`, an unsupported Harbor task is
    skipped with a warning instead of raising an error. `keep_jobs` is set on every check.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        trust: bool = False,
        only: Sequence[str] = (),
        check: CheckLike | None = None,
        build: bool = False,
        skip_unsupported: bool = False,
        keep_jobs: bool = False,
    ) -> None:
        self.path = Path(os.path.abspath(path))
        self._only, self._check, self._build = only, as_check(check), build
        self._keep_jobs = keep_jobs
        self._file = None if self.path.is_dir() else TaskFile(Path(path), trust)
        self._folders = [] if self._file else self._find_folders(skip_unsupported)
        if self._folders and not trust:
            raise TrustError(
                f"{path} has Harbor tasks. Their Dockerfiles are built with the engine's network, and they run as root "
                "in a container. To allow that, pass --trust"
            )
        for pattern in only or ["*"]:
            if not any(fnmatchcase(task.id, pattern) for task in self):
                raise ConfigError(f"no task of {path} matches {pattern}" if only else f"{path} has no task to run")

    def _id(self, folder: Path) -> str:
        return folder.name if folder == self.path else folder.relative_to(self.path).as_posix()

    def _is_wanted(self, id: str) -> bool:
        return not self._only or any(fnmatchcase(id, pattern) for pattern in self._only)

    def _find_folders(self, skip_unsupported: bool) -> list[str]:
        folders, problems, hint = [], [], []
        if not (found := [*harbor.task_folders(self.path)]):
            raise ConfigError(f"{self.path} has no folder with a task.toml; for a file of tasks, name the file")
        for folder in (folder for folder in found if self._is_wanted(self._id(folder))):
            try:
                harbor.read_task(folder, self._id(folder), self._build)
                folders.append(str(folder))
            except FileFormatError as error:
                if isinstance(error, harbor.Unsupported) and skip_unsupported:
                    logging.getLogger("augments").warning("left out %s", error)
                    continue
                problems.append(str(error))
                hint += ["--skip-unsupported runs the other tasks"] * isinstance(error, harbor.Unsupported)
        if problems:
            more = [f"and {len(problems) - 20} more"] * (len(problems) > 20)
            raise FileFormatError("\n".join([*problems[:20], *more, *hint[:1]]))
        return folders

    def __iter__(self) -> Iterator[EvalTask]:
        folders = (harbor.read_task(folder, self._id(folder), self._build) for folder in map(Path, self._folders))
        for task in self._file or folders:
            if self._is_wanted(task.id):
                check = task.check or self._check
                check = check.replace(keep_jobs=True) if check and self._keep_jobs else check
                yield task if check is task.check else task.replace(check=check)


def shard_of(id: str, count: int) -> int:
    """Return the shard's number, from 1. It depends only on the id, so adding a task moves no other."""
    return int.from_bytes(hashlib.sha256(id.encode(errors="backslashreplace")).digest()[:8]) % count + 1


def fingerprint(task: EvalTask) -> str:
    """Hash the task and the files of its check, solution and Dockerfile. Host paths are not included."""
    unread = set() if task.check and task.check.function else {"metadata"}
    declared = task.model_dump(exclude={"workspace", *unread}, exclude_defaults=True)
    return digest(_portable(declared), task.workspace and task.workspace.name)


def _portable(value: Any) -> Any:
    if isinstance(value, Path):
        return [(name, _hash(file)) for name, file in files_under(value, strict=False)]
    if isinstance(value, dict):
        return {key: _portable(inner) for key, inner in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [*map(_portable, value)]
    return source_of(value) if callable(value) else value


def source_of(value: Any) -> str:
    """A function's own source. For anything else, its name or that of its type."""
    if isinstance(value, partial):
        return source_of(value.func)
    try:
        return inspect.getsource(value)
    except (OSError, TypeError):
        return getattr(value, "__qualname__", type(value).__name__)


def _hash(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
