"""Sandboxes that are forked from one server share nothing, and the server follows its host."""

import asyncio
import os
import resource
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.folders import fill
from support.processes import children, fork_server_id, nap, running, wait_until

from augments import LocalSandbox, SandboxUnavailableError
from augments.sandbox.backends.local import fork_server, runners, self_test
from augments.sandbox.backends.mounts import Bind

SANDBOX = LocalSandbox(runner="namespaces")
HOST = """
import asyncio, os, sys, time
from augments import LocalSandbox
def run(command):
    return asyncio.run(LocalSandbox(runner="namespaces").run(command)).stdout.strip()
"""


@pytest.fixture(autouse=True)
def namespaces():
    if failure := self_test.try_runner(runners.RUNNERS["namespaces"]):
        pytest.skip(failure)


def host(program):
    return subprocess.Popen([sys.executable, "-c", HOST + program], stdin=-1, stdout=-1, text=True)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def test_auto_forks_and_says_which_runner_that_is():
    async with LocalSandbox().open() as session:
        assert session.enforcement.runner == "namespaces"
        assert "launcher.server" in (await session.exec("cat /proc/1/cmdline")).stdout


async def test_where_the_server_cannot_start_auto_takes_bubblewrap_and_stops_trying(monkeypatch, tmp_path):
    if failure := self_test.try_runner(runners.RUNNERS["bubblewrap"]):
        pytest.skip(failure)
    fork_server.stop()
    monkeypatch.setattr(fork_server, "_SERVE", f"open({str(tmp_path / 'tries')!r}, 'a').write('x'); 1 / 0")
    monkeypatch.setattr(self_test, "_passed", {})
    monkeypatch.setattr(self_test, "_failed", set())
    with pytest.raises(SandboxUnavailableError, match="namespaces: ZeroDivisionError"):
        await SANDBOX.run("true")
    tries = (tmp_path / "tries").read_text()
    async with LocalSandbox().open() as session:
        assert session.enforcement.runner == "bubblewrap"
    assert ((tmp_path / "tries").read_text(), fork_server_id()) == (tries, None)


async def test_where_apparmor_leaves_namespaces_to_bubblewrap_no_server_is_started(monkeypatch):
    if failure := self_test.try_runner(runners.RUNNERS["bubblewrap"]):
        pytest.skip(failure)
    fork_server.stop()
    monkeypatch.setattr(self_test, "only_bubblewrap_may_mount", lambda: True)
    async with LocalSandbox().open() as session:
        assert (session.enforcement.runner, fork_server_id()) == ("bubblewrap", None)


async def test_two_sandboxes_share_no_namespace_and_no_file():
    listing = "for n in cgroup ipc mnt net pid user uts; do readlink /proc/self/ns/$n; done"
    async with SANDBOX.open() as one, SANDBOX.open() as two:
        await one.exec("touch /tmp/mark /dev/shm/mark ~/mark mark")
        assert (await two.exec("ls /tmp/mark /dev/shm/mark ~/mark mark")).stdout == ""
        names = [name for session in (one, two) for name in (await session.exec(listing)).stdout.split()]
    assert len({*names, *subprocess.check_output(listing, shell=True, text=True).split()}) == 21


def inside(program):
    """What a program prints when it runs as process 1, in the worker's place."""
    return self_test._run(runners.RUNNERS["namespaces"], [], program)


async def test_a_forked_program_has_only_its_streams_and_nothing_of_the_host(monkeypatch):
    fork_server.stop()
    monkeypatch.setenv("HOST_TOKEN", "hunter2")
    program = "import os; print(sorted(os.listdir('/proc/self/fd')), 'HOST_TOKEN' in os.environ, os.getsid(0))"
    async with SANDBOX.open():
        assert inside(program) == ["['0', '1', '2', '3'] False 1"]  # 3 is the listing's own


def test_a_forked_program_cannot_change_the_hosts_interpreter():
    program = """
import os
try:
    os.chmod("/proc/self/exe", os.stat("/proc/self/exe").st_mode)
except OSError as error:
    print(error.strerror)
"""
    assert inside(program) in (["Read-only file system"], ["Operation not permitted"])


def test_a_folder_that_is_mounted_over_the_systems_files_hides_none_of_them(tmp_path):
    binds = [Bind(str(fill(tmp_path, {"own": "own"})), "/etc", writable=True)]
    program = "print(open('/etc/own').read()); print(open('/etc/os-release').read(), end='')"
    said = self_test._run(runners.RUNNERS["namespaces"], binds, program)
    assert said == ["own", *Path("/etc/os-release").read_text().splitlines()]


async def test_a_server_that_dies_is_replaced_and_its_sandboxes_go_on():
    async with SANDBOX.open() as session:
        os.kill(dead := fork_server_id(), signal.SIGKILL)
        assert (await SANDBOX.run("echo new")).stdout == "new\n"
        assert (await session.exec("echo old")).stdout == "old\n"
    assert fork_server_id() not in (dead, None)


async def test_a_sandbox_inherits_what_the_host_has_now():
    await SANDBOX.run("true")
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (777, before[1]))
    socket.setdefaulttimeout(5)
    try:
        assert (await SANDBOX.run("ulimit -Sn")).stdout == "777\n"
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
        socket.setdefaulttimeout(None)


def test_threads_with_their_own_loops_use_one_server():
    fork_server.stop()
    of_other_tests = set(children())
    with ThreadPoolExecutor(6) as pool:
        said = pool.map(lambda number: asyncio.run(SANDBOX.run(f"echo {number}")).stdout, range(12))
        assert list(said) == [f"{number}\n" for number in range(12)]
        assert set(children()) - of_other_tests == {fork_server_id()}
    wait_until(lambda: not children(fork_server_id()))


@pytest.mark.parametrize("killed", [False, True])
def test_the_server_ends_with_its_host_even_if_a_fork_of_the_host_goes_on(killed):
    program = """
run("true")
if os.fork() == 0:
    print(run("echo child"), flush=True)
    sys.stdin.read()
    os._exit(0)
import signal
signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
print(run("echo parent"), flush=True)
time.sleep(60)
"""
    with host(program) as process:
        assert {process.stdout.readline(), process.stdout.readline()} == {"child\n", "parent\n"}
        server = fork_server_id(process.pid)
        [fork] = set(children(process.pid)) - {server}
        forks_server = fork_server_id(fork)
        process.send_signal(signal.SIGKILL if killed else signal.SIGUSR1)
        wait_until(lambda: not is_alive(server))
        assert is_alive(forks_server)
    wait_until(lambda: not is_alive(forks_server))


def test_a_killed_host_ends_a_sandbox_whose_worker_is_stuck():
    with host(f"run({(command := nap())!r})") as process:
        wait_until(lambda: running(command))
        wait_until(lambda: len(children(fork_server_id(process.pid))) == 1)
        [worker] = children(*children(fork_server_id(process.pid)))
        os.kill(worker, signal.SIGSTOP)
        process.kill()
    wait_until(lambda: not running(command) and not is_alive(worker))


if os.geteuid() == 0:

    def test_a_server_refuses_a_host_that_has_changed_user():
        program = """
from augments.sandbox.backends.local import fork_server
run("true")
server, inheritance = fork_server._server, fork_server._inherited_state()
fork_server._inherited_state = lambda: inheritance
os.setuid(54321)
print(fork_server.ForkedProcess([], False)._failure() is not None, server.process.returncode)
"""
        with host(program) as process:
            assert process.stdout.read() == "True 0\n"
