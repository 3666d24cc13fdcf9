"""A file of tasks for a batch, and the record of which of them are done."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from augments.agent.definition import SandboxAgent
from augments.agent.trust import asks
from augments.core import journal
from augments.core.documents import described, read_text
from augments.core.errors import FileFormatError
from augments.core.locks import locked
from augments.core.state_dir import check_format, state_folder
from augments.runner.batch.eval_task import EvalTask
from augments.runner.storage.log import RunLog
from augments.sandbox.workspace.manifest import LocalDir

FORMAT = 1
MAX_BYTES = 100_000_000


class TaskFile:
    """Each line is a JSON string, or an object with `task`. The default id is the line's number.

    All lines are validated when the file is opened. Only the text is kept, so that a large file takes little memory.
    """

    def __init__(self, path: Path, trust: bool) -> None:
        self._folder, self._trust = path.absolute().parent, trust
        self._text = read_text(path, MAX_BYTES).replace("\r\n", "\n").replace("\r", "\n")
        ids: set[str] = set()
        problems: list[str] = []
        for number, line in self._lines():
            if len(problems) >= 20:
                break
            try:
                if (id := _parse(line, number, self._folder, trust).id) in ids:
                    raise ValueError(f"an earlier task has the id {id!r}")
                ids.add(id)
            except ValidationError as error:
                problems += [f"{path}:{number}: {problem}" for problem in described(error)]
            except (ValueError, RecursionError) as error:
                why = f"this is not JSON: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
                problems.append(f"{path}:{number}: {why}")
        if problems or not ids:
            raise FileFormatError("\n".join(problems) or f"{path} has no tasks")

    def _lines(self) -> Iterator[tuple[int, str]]:
        numbered = enumerate(re.finditer(r"(?m)^.*$", self._text), start=1)
        return ((number, line[0]) for number, line in numbered if line[0].strip())

    def __iter__(self) -> Iterator[EvalTask]:
        for number, line in self._lines():
            try:
                yield _parse(line, number, self._folder, self._trust)
            except ValidationError as error:  # one of its files has been removed since
                raise FileFormatError(f"task {number}: {described(error)[0]}") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _parse(line: str, number: int, folder: Path, trust: bool) -> EvalTask:
    given = json.loads(line, object_pairs_hook=_once_each)
    if not isinstance(given, str | dict):
        raise ValueError('a line must be a quoted string, or an object such as {"task": "..."}')
    fields = given if isinstance(given, dict) else {"task": given}
    fields = {key: value for key, value in fields.items() if value is not None}  # a table's export has empty cells
    task = EvalTask.model_validate({"id": number, **fields}, context={"folder": folder})
    if task.workspace and not trust and any(asks(LocalDir(path=task.workspace), folder.resolve())):
        raise ValueError(f"{task.workspace} reaches outside this file's folder, so it needs --trust")
    if not trust and (ask := next(asks(task, folder.resolve()), None)):
        raise ValueError(f"{ask}, so it needs --trust")
    return task


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class CompletedTasks:
    """A task is done if it completed with the same text, workspace path and agent. The sandbox may differ."""

    def __init__(self, agent: SandboxAgent, tasks: Path) -> None:
        declared = agent.model_dump(mode="json", exclude={"sandbox", "budget"}, exclude_defaults=True)
        self._agent = digest(declared, [script.read_bytes().hex() for script in agent._files[1:] if script.is_file()])
        self._file = state_folder("batches") / f"{digest(os.path.realpath(tasks))}.jsonl"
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
            with suppress(ValueError):  # a crash left the line incomplete, so that task runs again
                entry = json.loads(line)
                check_format(entry["format"], FORMAT, self._file)
                self._done[entry["key"]] = entry["result"]

    def _key(self, task: EvalTask) -> str:
        first = task.model_dump(mode="json", include={"id", "task", "workspace"})
        return digest(self._agent, first | task.model_dump(mode="json", exclude_defaults=True))

    def result(self, task: EvalTask) -> dict[str, Any] | None:
        return self._done.get(self._key(task))

    def add(self, task: EvalTask, result: dict[str, Any]) -> None:
        """Record a task as done. The answer is taken from the run's log, so its secrets are masked."""
        *_, ending = RunLog.find(result["run_id"]).events()
        result = result | {"final_output": getattr(ending, "final_output", None)}
        line = json.dumps({"format": FORMAT, "key": self._key(task), "result": result})
        journal.append(self._file, f"\n{line}".encode(), durable=True)  # the last line may be incomplete
