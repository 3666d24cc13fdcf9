"""Stop `augments apply` at seeded moments, run the next command, and check that nothing was lost.

Usage: python benchmarks/applying.py [KILLS] [--changes N] [--power-cuts]

Each time, the signal is KILL, TERM, HUP or INT. Half the time the user edits a file before the next command.
With --power-cuts, which needs root, the project and the state are each on an ext4 image. Both are shut down without
flushing the journal, as xfstests does, and mounted again.
"""

import argparse
import fcntl
import os
import random
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from augments import Runner, SandboxAgent
from augments.cli import main

SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGHUP, signal.SIGINT]
SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)
LINES = "".join(f"line {number}\n" for number in range(10))
SCRIPT = "sed -i 's/line 2/agent/' edit/*/*; rm -r remove; cp -r edit add; rm -r add/1?"


def files(folder):
    return {f"{top}/{name}": Path(top, name).read_text() for top, _, names in os.walk(folder) for name in names}


def start(output, *arguments):
    """The command line, in a fork of this process, so that the moments are spent on applying and not on imports."""
    if child := os.fork():
        return child
    try:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        sys.argv[1:] = arguments
        main()
    except SystemExit as ended:
        os._exit(ended.code or 0)
    finally:
        os._exit(130)


def finish(*arguments):
    with tempfile.TemporaryFile("w+") as output:
        code = os.waitstatus_to_exitcode(os.waitpid(start(output, *arguments), 0)[1])
        output.seek(0)
        said = output.read()
    assert code == 0, said
    return said


def wait_for_journal(child):
    journals = Path(os.environ["AUGMENTS_HOME"], "applying")
    while not (any(journals.glob("*.*")) or os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        time.sleep(0.001)


class Trial:
    """Half the changes are edits, a quarter are removals and a quarter are new files."""

    def __init__(self, project, count, disks):
        self.project, self.disks = project, disks
        for kind, share in (("edit", 2), ("remove", 4)):
            for number in range(count // share):
                (folder := project / kind / str(number % 20)).mkdir(parents=True, exist_ok=True)
                (folder / str(number)).write_text(f"{kind} {number}\n{LINES}")
        turns = [{"call": {"run_command": {"command": SCRIPT}}}, {"say": "done"}]
        workspace = {"entries": {".": {"type": "local_dir", "path": project}}}
        agent = SandboxAgent(name="applying", capabilities=["shell"], model={"script": turns}, workspace=workspace)
        run = Runner.run_sync(agent, "go")
        self.run_id, self.count = run.run_id, len(run.changes)
        self.edited = sorted(map(str, project.glob("edit/*/*")))
        for path in self.edited[::10]:  # the user's own work, which is nowhere else
            Path(path).write_text(Path(path).read_text().replace("line 6", "mine"))
        self.before, began = files(project), time.monotonic()
        with open(os.devnull, "w") as output:
            wait_for_journal(child := start(output, "apply", self.run_id))
            self.planning = time.monotonic() - began
            assert os.waitpid(child, 0)[1] == 0
        self.seconds, self.after = time.monotonic() - began, files(project)
        self.reset()

    def reset(self):
        now = files(self.project)
        shutil.rmtree(self.project / "add", ignore_errors=True)
        for path, text in self.before.items():
            if now.get(path) != text:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_text(text)
        Path(os.environ["AUGMENTS_HOME"], "runs", self.run_id, "applied.json").unlink(missing_ok=True)
        if self.disks:
            os.sync()

    def once(self, chance):
        """Give how it ended. Any loss is an `AssertionError`."""
        with tempfile.TemporaryFile("w+") as output:
            child = start(output, "apply", self.run_id)
            seconds = self.planning
            if chance.random() < 0.9:  # most moments go to the part that writes
                wait_for_journal(child)
                seconds = self.seconds - self.planning
            time.sleep(chance.uniform(0, seconds))
            cut_power(self.disks)
            os.kill(child, signal.SIGKILL if self.disks else chance.choice(SIGNALS))
            os.waitpid(child, 0)
            output.seek(0)
            said = output.read()
        remount(self.disks)
        found = files(self.project)
        assert all(found.get(path) in (self.before[path], self.after[path]) for path in self.edited), "a file is torn"
        expected = [dict(self.before), dict(self.after)]
        if chance.random() < 0.5:
            with open(path := chance.choice(self.edited), "a") as file:
                file.write("in between\n")
            for state in expected:
                state[path] += "in between\n"
        said += finish("runs")
        assert files(self.project) in expected, said
        is_applied = files(self.project) == expected[1]
        word = "finished" if is_applied else "rolled back"
        assert word in said or found in (self.before, self.after), said
        if chance.random() < 0.2:
            finish("apply", self.run_id)
            assert files(self.project) == expected[1]
            finish("undo", self.run_id)
            assert files(self.project) == expected[0]
        self.reset()
        return word if word in said else "had ended" if is_applied else "had not begun"


def mount(folder):
    subprocess.run(["mount", "-o", "loop,commit=1", folder.with_suffix(".img"), folder], check=True)


def cut_power(disks):
    for folder in disks:
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.ioctl(descriptor, SHUTDOWN, WITHOUT_FLUSHING)
        os.close(descriptor)


def remount(disks):
    for folder in disks:
        subprocess.run(["umount", folder], check=True)
        mount(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("kills", type=int, nargs="?", default=1000)
    parser.add_argument("--changes", type=int, default=2000)
    parser.add_argument("--power-cuts", action="store_true")
    given = parser.parse_args()
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        disks = [top / "home", top / "work"] * given.power_cuts
        for folder in disks:
            folder.mkdir()
            subprocess.run(["mkfs.ext4", "-q", folder.with_suffix(".img"), "4G"], check=True, capture_output=True)
            mount(folder)
            stack.callback(subprocess.run, ["umount", folder])
        os.environ["AUGMENTS_HOME"] = str(top / "home/state")
        trial = Trial(top / "work/project", given.changes, disks)
        print(f"One apply of {trial.count:,} changes takes {trial.seconds:.2f} s.", flush=True)
        endings = Counter(trial.once(random.Random(seed)) for seed in range(given.kills))
    print(f"{endings.total():,} {'power cuts' if disks else 'kills'}, nothing lost: {dict(endings)}")
