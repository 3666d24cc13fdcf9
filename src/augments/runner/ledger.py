"""The record of which tasks of a file are done."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from augments.agent.definition import SandboxAgent
from augments.core import journal
from augments.core.errors import StateError
from augments.core.home import check_format, state_folder
from augments.runner.log import RunLog
from augments.runner.task_file import BatchTask

FORMAT = 1


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Ledger:
    """A task is done if it completed with the same text, workspace path and agent. Where it ran does not count."""

    def __init__(self, agent: SandboxAgent, tasks: Path) -> None:
        declared = agent.model_dump(mode="json", exclude={"sandbox", "budget"}, exclude_defaults=True)
        self._agent = _digest(declared, [script.read_bytes().hex() for script in agent._files[1:] if script.is_file()])
        self._file = state_folder("batches") / f"{_digest(os.path.realpath(tasks))}.jsonl"
        self._tasks = tasks
        self._done: dict[str, dict[str, Any]] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        lock = FileLock(f"{self._file}.{self._agent}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise StateError(f"another batch is running {self._tasks} with this agent") from None
        try:
            self._load()
            yield
        finally:
            lock.release()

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
