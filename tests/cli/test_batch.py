import asyncio
import json
import os

import pytest
from agents import function_tool
from support.agents import agent, call, say, shell
from support.folders import fill

from augments import FileFormatError, Runner
from augments.runner.batch.task_file import TaskFile


async def test_map_keeps_to_its_concurrency_and_one_failure_stops_no_other():
    inside, peak, full = set(), [], asyncio.Event()

    def prepare(number):
        @function_tool
        async def meet() -> str:
            inside.add(number)
            peak.append(len(inside))
            if len(inside) == 3:
                full.set()
            await full.wait()
            inside.remove(number)
            return f"met {number}"

        return agent(call("meet"), say(str(number), expect="met 4" if number == 1 else "met"), tools=[meet]), "go"

    outcomes = await Runner.map(prepare, range(6), concurrency=3)
    assert [o.result.final_output if o.result else type(o.error).__name__ for o in outcomes] == [
        "0",
        "ModelError",
        *"2345",
    ]
    assert max(peak) == 3


async def test_leaving_early_ends_what_still_runs(state):
    async with Runner.map(lambda wait: (agent(shell(f"sleep {wait}"), say()), "go"), [600, 0, 600]) as batch:
        async for outcome in batch:
            assert outcome.index == 1
            break
    assert os.listdir(state / "sandboxes") == []


def test_a_rerun_does_only_what_is_not_done(cli, tmp_path):
    lines = [{"id": name, "task": "go", "workspace": name} for name in ("a", "b")]
    fill(tmp_path, {"a/in": "good", "b/in": "bad", "tasks.jsonl": "\n".join(map(json.dumps, lines))})
    agent(shell("cat in | tee out"), say(expect="good")).to_file(tmp_path / "agent.yaml")

    def batch(*flags):
        done = cli("batch", "agent.yaml", "tasks.jsonl", "--concurrency", 2, *flags, cwd=tmp_path)
        return done.returncode, {line["id"]: line for line in map(json.loads, done.stdout.splitlines())}

    code, first = batch()
    assert (code, first["a"]["status"], first["b"]["status"]) == (1, "completed", "failed")
    assert first["b"]["changes"] == [{"path": "out", "kind": "added"}]
    (tmp_path / "b/in").write_text("good")
    code, second = batch()
    assert (code, second["a"], second["b"]["status"]) == (0, first["a"] | {"skipped": True}, "completed")
    assert [line["skipped"] for line in batch("--again")[1].values()] == [False, False]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_task_file_is_read_as_people_save_it(tmp_path, encoding):
    (tmp_path / "t").write_bytes('"é\u2028"\r\n\r\n{"id": 7, "task": "b"}'.encode(encoding))
    assert [(task.id, task.task) for task in TaskFile(tmp_path / "t", False)] == [("1", "é\u2028"), ("7", "b")]


def test_each_bad_line_is_named_before_anything_runs(tmp_path):
    lines = [
        '"a"',
        "plain",
        '{"id": 1, "task": "b"}',
        '{"task": "c", "workspce": "."}',
        '{"task": "d", "workspace": ".."}',
    ]
    (tmp_path / "t").write_text("\n".join(lines))
    with pytest.raises(
        FileFormatError, match=r"t:2: .*not JSON.*\n.*t:3: .*id '1'\n.*t:4: .*'workspace'.*\n.*t:5: .*--trust"
    ):
        TaskFile(tmp_path / "t", False)
