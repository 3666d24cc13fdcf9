"""Kill the host process at seeded moments of a 30-turn run, resume it, and check that nothing was lost.

Usage: python benchmarks/crashes.py [KILLS]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from augments import Mount, SandboxAgent
from augments.runner.storage.log import RunLog

TURNS = 30
AUGMENTS = [sys.executable, "-m", "augments"]


def declare(folder, nap):
    """Each command leaves a mark in the workspace, and one on the host that no restore can take back."""
    turns = [{"call": {"run_command": {"command": f"setsid {nap} &"}}}]
    for turn in range(2, TURNS):
        command = {"run_command": {"command": f"echo {turn} >> host/ran; sleep 0.01; echo {turn} >> kept"}}
        turns.append({"call": [command, {"write_file": {"path": f"file-{turn}", "content": "x"}}]})
    (folder / "host").mkdir()
    SandboxAgent(
        name="crash",
        model={"script": [*turns, {"say": "done"}]},
        workspace={"entries": {"host": Mount(path=folder / "host", writable=True)}},
        capabilities=["shell", "filesystem"],
    ).to_file(folder / "agent.yaml")


def is_running(command):
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if command in file.read_text().replace("\0", " "):
                return True
    return False


def kill_once(folder, chance):
    """Give what the log ended with at the kill. Any loss is an `AssertionError`."""
    declare(folder, nap := f"sleep 600.{os.getpid()}{chance.randrange(10**6)}")
    variables = os.environ | {"AUGMENTS_HOME": str(folder / "state")}
    lines, delay = chance.randrange(1, 8 * (TURNS - 2)), chance.uniform(0, 0.02)
    command = [*AUGMENTS, "run", "agent.yaml", "go", "--trust"]
    with subprocess.Popen(
        command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as host:
        while not (logs := list(folder.glob("state/runs/*/log.jsonl"))) or logs[0].read_bytes().count(b"\n") < lines:
            assert host.poll() is None, "the run ended before it could be killed"
            time.sleep(0.002)
        time.sleep(delay)
        host.kill()
    log = RunLog(logs[0].parent)
    before = list(log.events())
    resumed = subprocess.run([*AUGMENTS, "resume", "last", "--json"], env=variables, capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    result, after = json.loads(resumed.stdout), list(log.events())
    assert (result["final_output"], after[: len(before)]) == ("done", before)
    assert sum(event.type == "model_replied" for event in after) == TURNS
    assert set(Counter(event.call_id for event in after if event.type == "tool_started").values()) == {1}
    ran = (folder / "host/ran").read_text().split()
    assert len(ran) == len(set(ran)), "a command ran twice"
    subprocess.run([*AUGMENTS, "apply", "last", "--to", folder / "out"], env=variables, check=True, capture_output=True)
    kept, finished = (folder / "out/kept").read_text().split(), [e for e in after if e.type == "tool_finished"]
    assert len(finished) == 2 * TURNS - 3 and sum(not event.success for event in finished) <= 1
    for event in (event for event in finished[1:] if event.success):
        turn = event.call_id.split("_")[1]
        assert turn in kept if event.tool == "run_command" else (folder / f"out/file-{turn}").exists()
    assert not is_running(nap) and not os.listdir(folder / "state/sandboxes")
    return before[-1].type


if __name__ == "__main__":
    endings = Counter()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 100):
        with tempfile.TemporaryDirectory() as folder:
            endings[kill_once(Path(folder), random.Random(seed))] += 1
    print(f"{endings.total()} kills, nothing lost. The log ended with: {dict(endings)}")
