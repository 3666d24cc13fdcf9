"""GPUs in the local and ssh sandboxes."""

import json
import os
import re
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from support.processes import AUGMENTS
from support.sshd import SSHD, Remote, Sshd

from augments import Gpus, LocalSandbox, SandboxUnavailableError, SshSandbox
from augments.sandbox.backends.local import runners

# It does what the vendors' libraries do as they start, and then looks for what else it was given.
PROBE = """
import ctypes, glob, json, os, shutil, stat, sys

def works(action, *arguments):
    try:
        return action(*arguments) or True
    except OSError:
        return False

def writable(path):
    return works(lambda: os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK)))

nodes = sorted(glob.glob("/dev/nvidia*") + glob.glob("/dev/kfd") + glob.glob("/dev/dri/*"))
tops = [*glob.glob("/sys/module"), *(path for path in glob.glob("/proc/[!0-9]*") if not os.path.islink(path))]
kernel = tops + [f"{top}/{name}" for path in tops for top, _, names in os.walk(path) for name in names]
print(json.dumps({
    "nodes": [node[5:] for node in nodes if os.read(os.open(node, os.O_RDWR), 1) == bytes(1)],
    "libraries": [works(lambda: ctypes.CDLL(name).version()) for name in ("libcuda.so.1", "libhsa-runtime64.so.1")],
    "rocminfo": shutil.which("rocminfo"),
    "names threads": writable(f"/proc/self/task/{os.getpid()}/comm"),
    "sees the bus": os.path.exists("/sys/class/drm/renderD129/device/vendor"),
    "more": [
        *(path for path in filter(os.path.exists, kernel) if not os.statvfs(path).f_flag & os.ST_RDONLY),
        *(node for node in nodes if works(os.chmod, node, stat.S_IMODE(os.stat(node).st_mode))),
        *filter(writable, ["/proc/1/mem", "/proc/1/fd/0", "/proc/1/fd/1"]),
        *glob.glob("/var/tmp/gpus-*/nvidia/notes"),
    ],
}))
"""
NONE = {"nodes": [], "libraries": [False, False], "rocminfo": None, "more": []}
NONE |= {"names threads": False, "sees the bus": False}
SOME = NONE | {"names threads": True, "sees the bus": True}
NVIDIA = SOME | {"nodes": ["nvidia-uvm", "nvidia-uvm-tools", "nvidia0", "nvidia2", "nvidiactl"]}
NVIDIA["libraries"] = [570, False]
AMD = SOME | {"nodes": ["dri/renderD129", "dri/renderD130", "kfd"], "libraries": [False, 7]}
AMD["rocminfo"] = "/opt/rocm/bin/rocminfo"
CASES = [(None, NONE), (2, NVIDIA), ({"vendor": "amd"}, AMD)]
RUN = """
import asyncio, json, sys
from augments import LocalSandbox

async def main(settings, command):
    async with LocalSandbox(**json.loads(settings)).open() as session:
        result = await session.exec([session.python, "-c", command])
        print(result.stdout + result.stderr, end="")

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("given", [0, -1, 1.5, True, "", "some", "1,2", 10**9, {"count": 0}, {"vendor": "intel"}])
def test_a_bad_value_is_refused_by_name(given):
    with pytest.raises(ValueError, match="gpus"):
        LocalSandbox(gpus=given)


def test_each_form_is_stored_whole():
    forms = {"all": Gpus(), "2": Gpus(count=2), 2: Gpus(count=2), Gpus(vendor="amd"): Gpus(count="all", vendor="amd")}
    for given, meant in forms.items():
        assert LocalSandbox.model_validate_json(LocalSandbox(gpus=given).model_dump_json()).gpus == meant


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["namespaces", "bubblewrap"])
def test_commands_get_the_chosen_gpus_and_nothing_more(machine, runner):
    for gpus, expected in CASES:
        settings = json.dumps({"runner": runner, "gpus": gpus, "toolchains": False})
        assert json.loads(subprocess.check_output([*machine, "python", "-c", RUN, settings, PROBE])) == expected


@pytest.mark.slow
def test_what_is_missing_is_named_and_nothing_runs(machine):
    refusals = [
        (":", ["--gpus", "4"], "asks for 4, and this machine has 3 that you can use"),
        (":", ["--gpus", "1", "--runner", "landlock"], "the landlock runner cannot pass GPUs"),
        ("rm /dev/nvidia-uvm", ["--gpus", "1"], "has no /dev/nvidia-uvm\nRun there: nvidia-modprobe"),
        ("rm /dev/nvidia* /dev/dri/renderD1[23][90]", ["--gpus", "all"], "has no nvidia GPU .* or amd GPU"),
    ]
    for change, flags, cause in refusals:
        subprocess.run([*machine, "sh", "-ec", change], check=True)
        done = subprocess.run([*machine, *AUGMENTS, "exec", *flags, "echo", "ran"], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (125, "")
        assert re.search(f"sandbox.gpus.*{cause}", done.stderr), done.stderr


@pytest.fixture
def remote_gpus(machine, tmp_path):
    if not os.path.exists(SSHD):
        pytest.skip("it needs openssh-server")
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sshd-") as folder,
        closing(Sshd(Path(folder), machine)) as sshd,
        closing((remote := Remote(sshd, tmp_path)).relay),
    ):
        yield SshSandbox(host="guest", ssh_config=remote.config, python="/usr/bin/python3")


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["namespaces", "bubblewrap"])
async def test_an_ordinary_user_gets_those_of_a_remote_machine(remote_gpus, runner, monkeypatch):
    mounts, broken = runners.mount_options, []
    monkeypatch.setattr(runners, "mount_options", lambda plan: [*(broken.pop() if broken else []), *mounts(plan)])
    for (gpus, expected), shown in zip(CASES, ["", "2 nvidia GPUs", "2 amd GPUs"], strict=True):
        broken += [["--ro-bind", "/nowhere", "/nowhere"]] * (runner == "bubblewrap")  # the first self-test fails
        async with remote_gpus.replace(gpus=gpus).open() as session:
            result = await session.exec(["python3", "-c", PROBE])
            assert (session.enforcement.runner, session.enforcement.gpus) == (f"{runner} on guest", shown)
            assert json.loads(result.stdout + result.stderr) == expected


@pytest.mark.slow
async def test_only_the_gpus_that_the_user_can_open_count(machine, remote_gpus):
    subprocess.run([*machine, "chmod", "600", "/dev/nvidia0", "/dev/kfd"], check=True)
    assert (await remote_gpus.replace(gpus=1).run("echo /dev/nvidia[0-9]*")).stdout == "/dev/nvidia2\n"
    with pytest.raises(SandboxUnavailableError, match="asks for 3, and guest has 2"):
        await remote_gpus.replace(gpus=3).run("true")
    with pytest.raises(SandboxUnavailableError, match="on guest, you cannot open /dev/kfd"):
        await remote_gpus.replace(gpus={"vendor": "amd"}).run("true")
