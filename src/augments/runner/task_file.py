"""A file of tasks for a batch, and the record of which of them are done."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from augments.agent.definition import SandboxAgent
from augments.agent.trust import asks
from augments.core import journal
from augments.core.documents import explain, read_text
from augments.core.errors import FileFormatError
from augments.core.locks import locked
from augments.core.spec import HostPath, Spec
from augments.core.state_dir import check_format, state_folder
from augments.runner.storage.log import RunLog
from augments.sandbox.workspace.manifest import LocalDir

FORMAT = 1
MAX_BYTES = 100_000_000


class BatchTask(Spec):
    id: Annotated[str, BeforeValidator(lambda id: str(id) if type(id) is int else id), Field(min_length=1)]
    task: str = Field(pattern=r"\S")
    workspace: HostPath | None = None
    """A folder to copy in, in place of the agent's own entry at `.`."""


def read_tasks(path: Path, trust: bool) -> list[BatchTask]:
    """Each line is a JSON text, or an object with `task`. The default id is the line's number."""
    text = read_text(path, MAX_BYTES)
    tasks: dict[str, BatchTask] = {}
    problems: list[str] = []
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), start=1):
        try:
            if line.strip() and len(problems) < 20:
                task = _parse(line, number, path.absolute().parent, trust)
                if tasks.setdefault(task.id, task) is not task:
                    raise ValueError(f"an earlier task has the id {task.id!r}")
        except ValidationError as error:
            problems += [f"{path}:{number}: {problem['loc'][0]}: {explain(problem)}" for problem in error.errors()]
        except (ValueError, RecursionError) as error:
            why = f"this is not JSON: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
            problems.append(f"{path}:{number}: {why}")
    if problems or not tasks:
        raise FileFormatError("\n".join(problems) or f"{path} has no tasks")
    return list(tasks.values())


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _parse(line: str, number: int, folder: Path, trust: bool) -> BatchTask:
    given = json.loads(line, object_pairs_hook=_once_each)
    if not isinstance(given, str | dict):
        raise ValueError('a line is a text in quotes, or an object such as {"task": "..."}')
    fields = given if isinstance(given, dict) else {"task": given}
    task = BatchTask.model_validate({"id": number, **fields}, context={"folder": folder})
    if task.workspace and not os.path.isdir(task.workspace):
        raise ValueError(f"{task.workspace} is not a folder")
    if task.workspace and not trust and any(asks(LocalDir(path=task.workspace), folder.resolve())):
        raise ValueError(f"{task.workspace} reaches outside this file's folder, so it needs --trust")
    return task


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class CompletedTasks:
    """A task is done if it completed with the same text, workspace path and agent. Where it ran does not count."""

    def __init__(self, agent: SandboxAgent, tasks: Path) -> None:
        declared = agent.model_dump(mode="json", exclude={"sandbox", "budget"}, exclude_defaults=True)
        self._agent = _digest(declared, [script.read_bytes().hex() for script in agent._files[1:] if script.is_file()])
        self._file = state_folder("batches") / f"{_digest(os.path.realpath(tasks))}.jsonl"
        self._tasks = tasks
        self._done: dict[str, dict[str, Any]] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        busy = f"another batch is running {self._tasks} with this agent"
        with locked(Path(f"{self._file}.{self._agent}.lock"), 0, busy):
            self._load()
            yield

    def _load(self) -> None:
        for line in self._file.read_bytes().splitlines() if self._file.exists() else ():
            with suppress(ValueError):  # a crash tore it, so that task runs again
                entry = json.loads(line)
                check_format(entry["format"], FORMAT, self._file)
                self._done[entry["key"]] = entry["result"]

    def _key(self, task: BatchTask) -> str:
        return _digest(self._agent, task.model_dump(mode="json"))

    def result(self, task: BatchTask) -> dict[str, Any] | None:
        return self._done.get(self._key(task))

    def add(self, task: BatchTask, result: dict[str, Any]) -> None:
        """The answer is kept as the run's log has it, with secrets masked."""
        *_, ending = RunLog.find(result["run_id"]).events()
        result = result | {"final_output": getattr(ending, "final_output", None)}
        line = json.dumps({"format": FORMAT, "key": self._key(task), "result": result})
        journal.append(self._file, f"\n{line}".encode(), durable=True)  # on a line of its own, even after a torn one
