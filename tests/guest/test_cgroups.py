"""Limits on cgroup v2, from each place where a user's program can find itself."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import nap, running, wait_until

from augments import LocalSandbox

pytestmark = pytest.mark.opt_in

RUNNERS = ["namespaces", "bubblewrap", "landlock", "none"]
TERMINAL = ["systemd-run", "--user", "--scope", "--quiet", "--slice=app.slice"]
SERVICE = ["sudo", "systemd-run", "--quiet", "--wait", "--pipe", "--collect", "--uid=user", "--unit=probe"]
AS_USER = "setpriv --reuid user --regid user --clear-groups env HOME=/home/user"
CONTAINER = "umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run/systemd"
DIVIDED = f"{CONTAINER}; mkdir /sys/fs/cgroup/init; echo 0 >/sys/fs/cgroup/init/cgroup.procs"


def unshared(setup, *flags, user=""):
    scope = ["sudo", "systemd-run", "--quiet", "--scope", "--property=Delegate=yes"]
    return [*scope, "unshare", "--mount", *flags, "sh", "-ec", f'{setup}; exec {user} "$@"', "sh"]


@pytest.fixture(autouse=True)
def runtime_folder(state, monkeypatch):
    """For the tests' own calls of systemd."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")


def ours(pid="*"):
    return set(Path("/sys/fs/cgroup").rglob(f"augments-{pid}-*.scope"))


def probe(place, *runners):
    before = ours()
    command = [*place, sys.executable, "-B", Path(__file__).with_name("probe.py"), *runners]
    results = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL, cwd="/"))
    wait_until(lambda: ours() <= before)
    return results


@pytest.mark.parametrize(
    ("place", "runners", "parent"),
    [
        pytest.param(["env", "-u", "XDG_RUNTIME_DIR"], RUNNERS, "augments-", id="an ssh session"),
        pytest.param(TERMINAL, RUNNERS[:2], "augments-", id="a terminal"),
        pytest.param(["sudo"], RUNNERS[:2], "augments-", id="root"),
        pytest.param([*SERVICE, "-pDelegate=yes", "-pDelegateSubgroup=main"], RUNNERS[:1], "probe.", id="a service"),
        pytest.param(unshared(DIVIDED, "--cgroup"), RUNNERS[:1], "cgroup", id="a container with an empty top cgroup"),
    ],
)
def test_all_limits_hold_and_nothing_is_left(place, runners, parent):
    results = probe(place, *runners)
    [name] = {found.pop("parent", found.get("refusal")) for found in results.values()}
    assert name.startswith(parent)
    assert all(10 < found.pop("forks") < 32 for found in results.values())
    assert all(found.pop("kills") in (1, 2) for found in results.values())  # one may ask for more while the other dies
    held = {"means": ["cgroup"] * 3, "cpu.max": "150000 100000", "hog's signal": 9, "left": False}
    assert results == dict.fromkeys(runners, held)


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        pytest.param(unshared(CONTAINER, "--cgroup"), "cannot get its own from systemd", id="a container"),
        pytest.param(unshared("mount -t tmpfs none /run/user", user=AS_USER), "no systemd runs", id="no systemd"),
        pytest.param(
            unshared("mount --bind /dev/null /run/user/1000/bus", user=AS_USER), "dbus-user-session", id="no user bus"
        ),
        pytest.param(unshared("true", "--pid", "--fork", "--mount-proc"), "PID namespace", id="other process ids"),
        pytest.param(SERVICE, "DelegateSubgroup", id="a service"),
    ],
)
def test_without_a_cgroup_the_defaults_fall_back_and_a_refusal_says_why(place, cause):
    found = probe(place, "namespaces")["namespaces"]
    assert found["means"][:2] == ["watchdog", "pinned"]
    assert "limits.cpus cannot be enforced" in found["refusal"]
    assert cause in found["refusal"]


def test_a_systemd_that_does_not_delegate_cpu_gives_the_other_two():
    setup = """
    id other || useradd --create-home --uid 2000 other; chmod 755 /home/user
    mkdir -p /run/systemd/system/user@2000.service.d; cd /run/systemd/system/user@2000.service.d
    printf '[Service]\\nDelegate=\\nDelegate=memory pids\\n' >old.conf; systemctl start user@2000.service"""
    subprocess.run(["sudo", "sh", "-ec", setup], check=True)
    try:
        found = probe(["sudo", "--user=other"], "namespaces")["namespaces"]
    finally:
        subprocess.run(["sudo", "systemctl", "stop", "user@2000.service"], check=True)
    assert found["means"] == ["cgroup", "pinned", "cgroup"]
    assert "does not delegate the cpu controller" in found["refusal"]


@pytest.mark.parametrize("runner", RUNNERS[:3])
async def test_busy_commands_get_their_share_of_the_processors_and_cannot_raise_it(runner):
    def counters():
        return {name: int(value) for name, value in map(str.split, (cgroup / "cpu.stat").read_text().splitlines())}

    async with LocalSandbox(runner=runner, limits={"cpus": 1.5}).open() as session:
        cgroup = session.site._cgroups["cpus"]
        assert (await session.exec(f"echo max > {cgroup}/cpu.max")).exit_code == 1
        before = counters()
        await session.exec("for i in 1 2 3 4; do timeout 10 sh -c 'while :; do :; done' & done; wait")
        used = {name: value - before[name] for name, value in counters().items()}
    print(f"{used['usage_usec'] / used['nr_periods'] / 100_000:.2f} processors", used)
    assert used["nr_throttled"] > 0
    assert used["usage_usec"] <= 150_000 * (used["nr_periods"] + 2)


@pytest.mark.parametrize("runner", RUNNERS[:3])
async def test_a_sanitizer_runs_under_a_memory_limit(runner):
    async with LocalSandbox(runner=runner, limits={"memory": "512m"}).open() as session:
        await session.write("a.c", b"void *malloc(unsigned long); int main() { return ((char *)malloc(1))[1]; }")
        assert "heap-buffer-overflow" in (await session.exec("gcc -fsanitize=address a.c && ./a.out")).stderr


HOST = """
import asyncio, sys
from augments import LocalSandbox
async def main():
    async with LocalSandbox(runner=sys.argv[1], mode=sys.argv[2]).open() as session:
        await session.exec(f"setsid {sys.argv[3]} &")
        print(session.site._cgroups["pids"], flush=True)
        await session.exec(sys.argv[3])
asyncio.run(main())
"""


@pytest.mark.parametrize(("runner", "mode"), [("namespaces", "read-only"), ("landlock", "workspace-write")])
def test_the_scope_has_the_callers_limits_and_ends_with_a_killed_host_even_if_the_worker_is_stuck(runner, mode):
    limits = ["-pMemoryMax=1G", "-pCPUQuota=150%", "-pTasksMax=200"]
    command = [*TERMINAL, *limits, sys.executable, "-c", HOST, runner, mode, sleep := nap()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        try:
            cgroup = Path(host.stdout.readline().strip())
            assert ours(host.pid) == {cgroup.parent}
            found = [(cgroup.parent / f"{name}.max").read_text().strip() for name in ("memory", "cpu", "pids")]
            assert found == [str(1 << 30), "150000 100000", "200"]
            wait_until(lambda: running(sleep) == 2)
            for pid in (cgroup / "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGSTOP)
        finally:
            host.kill()
    wait_until(lambda: not ours(host.pid) and not running(sleep))
    units = ["systemctl", "--user", "list-units", "--all", "--no-legend", f"augments-{host.pid}-*"]
    wait_until(lambda: not subprocess.check_output(units))


@pytest.mark.parametrize("runner", RUNNERS[:2])
async def test_limits_outlast_a_reload_of_systemd_and_a_stopped_scope_is_replaced(runner):
    sandbox = LocalSandbox(runner=runner, limits={"cpus": 1.5})
    async with sandbox.open() as session:
        cgroup = session.site._cgroups["cpus"]
        subprocess.run(["systemctl", "--user", "daemon-reload"], check=True)
        assert (cgroup / "cpu.max").read_text() == "150000 100000\n"
    subprocess.run(["systemctl", "--user", "stop", cgroup.parent.name], check=True)
    assert (await sandbox.run("echo again")).stdout == "again\n"
    assert len(ours(os.getpid()) - {cgroup.parent}) == 1
