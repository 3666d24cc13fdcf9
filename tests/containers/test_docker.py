"""What only the Docker backend promises."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from support.agents import agent, say, shell
from support.folders import contents, fill
from support.processes import AUGMENTS, augments, wait_until

from augments import DockerSandbox, LocalDir, LocalSandbox, Manifest, Mount, Runner, SandboxUnavailableError
from augments.core.errors import SandboxLostError
from augments.sandbox.backends.containers import python
from augments.sandbox.backends.docker import engine as engine_module
from augments.sandbox.backends.docker import health
from augments.sandbox.backends.docker.host_config import plan_limits
from augments.sandbox.backends.sweeping import OWNER, SESSION, owner
from augments.sandbox.session.site import Limits

FLAGS = ["--sandbox", "docker", "--image", "augments-test/debian"]
HOG = "python3 -c \"b'x' * (700 << 20)\""


async def said(session, command):
    result = await session.exec(command)
    return result.stdout + result.stderr


async def test_it_is_hardened_as_seen_from_inside(container):
    async with container.open() as session:
        assert await said(session, "id -u; id -g; ls /sys/class/net; echo $FROM_IMAGE") == "65532\n65532\nlo\nyes\n"
        status = await said(session, "grep -E '^(Cap(Eff|Bnd)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2")
        assert status.split() == ["0" * 16, "0" * 16, "1", "2"]
        assert "Read-only file system" in await said(session, "touch /var/tmp/x")
        files = "pids/pids.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us pids.max memory.max cpu.max"
        limits = await said(session, f"cd /sys/fs/cgroup; cat {files} 2>/dev/null")
        assert limits.split()[:3] == ["128", str(512 << 20), "100000"]


async def test_the_socket_that_the_worker_came_by_is_dead_to_commands(container):
    reach = "import socket; socket.socket(socket.AF_UNIX).connect('/sandbox/channel')"
    assert "ConnectionRefusedError" in (await container.run(["python3", "-c", reach])).stderr


async def test_an_engine_that_cannot_see_our_files_relays_the_streams(container, monkeypatch):
    elsewhere = {"Type": "bind", "Source": "/not/on/the/engine", "Target": "/sandbox/channel"}
    monkeypatch.setattr("augments.sandbox.backends.docker.direct_socket.DirectSocket.mount", elsewhere)
    assert (await container.run("ls /sandbox")).stdout == "files\nhome\n"


async def test_the_workspace_is_not_in_memory_and_the_user_is_a_setting(container):
    script = "id -u; head -c 150M /dev/zero > big && cp big /tmp && wc -c < /tmp/big; rm big"
    result = await container.replace(user=1234).run(script, limits={"memory": "64m"})
    assert result.stdout == f"1234\n{150 << 20}\n"


async def test_the_model_is_told_of_a_kill_for_memory_and_of_no_other(container):
    turns = [shell(HOG), shell("kill -9 $$", expect="ran out of memory: sandbox.limits.memory is 512m")]
    result = await Runner.run(agent(*turns, say(expect="[killed by signal SIGKILL]"), sandbox=container), "go")
    assert result.status == "completed"


async def test_gvisor_says_when_it_died_of_memory(container):
    with pytest.raises(SandboxLostError, match="ran out of memory"):
        await container.replace(runtime="runsc").run(HOG)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"runtime": "runsc-absent"}, "no runtime 'runsc-absent'"),
        ({"runtime": "runsc-impostor"}, "is not gVisor"),
        ({"image": "augments-test/absent"}, "docker pull augments-test/absent"),
        ({"mode": "danger-full-access"}, "no mode danger-full-access"),
    ],
)
async def test_what_cannot_be_given_is_refused_by_name(container, engine, settings, cause):
    with pytest.raises(SandboxUnavailableError, match=cause):
        await container.replace(**settings).run("true")
    assert engine.containers(all=True, filters={"label": f"{OWNER}={owner()}"}) == []


def test_a_limit_that_the_engine_lacks_is_reported_or_refused():
    engine = {"MemoryLimit": True, "PidsLimit": True}
    assert plan_limits(Limits(), engine, False)[1] == {"memory": "512m (cgroup)", "cpus": None, "pids": "128 (cgroup)"}
    with pytest.raises(SandboxUnavailableError, match=r"limits\.cpus"):
        plan_limits(Limits(cpus=1), engine, False)


@pytest.mark.parametrize("runtime", ["runc", "runsc"])
async def test_an_image_with_only_a_shell_serves_commands_and_file_tools(container, runtime):
    bare = container.replace(image="augments-test/busybox", runtime=runtime)
    async with Runner.bind(agent(sandbox=bare, files={"a": "needle\n"})) as bound:
        assert await said(bound.session, "command -v python3; cat a") == "needle\n"
        assert "a:1" in (await bound.call("search_files", {"pattern": "needle"})).data


async def test_an_image_that_cannot_serve_is_told_the_line_to_add(container, engine, monkeypatch):
    engine.import_image_from_data(bytes(1024), repository="augments-test/empty")
    with pytest.raises(SandboxUnavailableError, match=r"has no /bin/sh\n.*COPY"):
        await container.replace(image="augments-test/empty").run("true")
    monkeypatch.setattr("augments.sandbox.backends.docker.site._without_python", set())
    monkeypatch.setattr(python.platform, "machine", lambda: "riscv64")
    with pytest.raises(SandboxUnavailableError, match=r"the host is riscv64.*\n.*RUN apt-get"):
        await container.replace(image="augments-test/busybox").run("true")


async def test_dependencies_built_for_the_host_are_named_and_left(container, tmp_path):
    project = fill(tmp_path, {"node_modules/a": "", "b": ""})
    async with container.open(Manifest(entries={".": LocalDir(path=project)})) as session:
        assert (await said(session, "ls"), "node_modules" in session.notices[0]) == ("b\n", True)


async def test_sessions_share_an_output_mount_and_the_last_gives_it_back(container, tmp_path):
    mounts = {"out": Mount(path=tmp_path, writable=True)}
    async with container.open(Manifest(entries=mounts)) as first:
        await container.run("echo 1 > out/a; chmod 4755 out/a; ln -s /etc/passwd out/link", mounts=mounts)
        assert await said(first, "echo 2 >> out/a; id -u") == "65532\n"
    assert (contents(tmp_path)["a"], (tmp_path / "a").stat().st_mode & 0o7777) == ("1\n2\n", 0o755)
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in (tmp_path, *tmp_path.iterdir())} == {(0, 0)}


def test_gc_ends_what_a_crash_left_and_spares_the_rest(container, engine, tmp_path, state, monkeypatch):
    out = fill(tmp_path / "out", {})
    entries = {"out": Mount(path=out, writable=True)}
    turns = [shell("touch out/made; sleep 600"), say()]
    agent(*turns, sandbox=container, workspace={"entries": entries}).to_file(tmp_path / "agent.yaml")
    with subprocess.Popen(
        [*AUGMENTS, "run", tmp_path / "agent.yaml", "go", "--trust"], stderr=subprocess.DEVNULL
    ) as host:
        wait_until((out / "made").exists)
        assert augments("gc").stdout == ""
        host.kill()
    labels = [{SESSION: "dead", OWNER: owner()}, {SESSION: "theirs", OWNER: "another"}, {}]
    dead, theirs, plain = (engine.create_container(container.image, "true", labels=given)["Id"] for given in labels)
    try:
        assert f"removed container {dead[:12]}" in augments("gc").stdout
        assert {theirs, plain} <= {found["Id"] for found in engine.containers(all=True)}
        assert ((out / "made").stat().st_uid, out.stat().st_uid, os.listdir(state / "containers")) == (0, 0, [])
    finally:
        for spared in (theirs, plain):
            engine.remove_container(spared)


@pytest.fixture
def relay(engine):
    """Gives the engine another address, through socat."""
    started = []

    def start(listen, ready):
        started.append(subprocess.Popen(["socat", f"{listen},fork", os.environ["DOCKER_HOST"].replace("://", ":")]))
        wait_until(ready)

    yield start
    for process in started:
        process.terminate()
        process.wait()


AS_A_USER = """
import asyncio, os, sys
from augments import DockerSandbox, Mount
sandbox, home = DockerSandbox(image="augments-test/debian", pull="never"), sys.argv[1]
asyncio.run(sandbox.run("true"))  # so that all is imported while it can be read
os.environ["AUGMENTS_HOME"] = f"{home}/state"
os.setgid(54321), os.setuid(54321)
print(asyncio.run(sandbox.run("id -u; touch out/a", mounts={"out": Mount(path=f"{home}/out", writable=True)})).stdout)
"""


def test_an_ordinary_users_output_is_written_as_them(relay):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        for folder in (home, fill(Path(home, "out"), {})):
            shutil.chown(folder, 54321, 54321)
        relay(f"UNIX-LISTEN:{home}/socket,mode=666", Path(home, "socket").exists)
        variables = os.environ | {"DOCKER_HOST": f"unix://{home}/socket", "HOME": home}
        assert subprocess.check_output([sys.executable, "-c", AS_A_USER, home], env=variables) == b"54321\n\n"
        assert Path(home, "out/a").stat().st_uid == 54321


async def test_an_engine_over_tls_works_and_refuses_mounts(container, relay, tmp_path, monkeypatch):
    request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = f"openssl {request} -keyout key.pem -out cert.pem && cp cert.pem ca.pem"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    keys = f"cert={tmp_path}/cert.pem,key={tmp_path}/key.pem,cafile={tmp_path}/ca.pem"
    relay(f"OPENSSL-LISTEN:{port},bind=127.0.0.1,{keys}", lambda: f":{port:04X} 0" in Path("/proc/net/tcp").read_text())
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOST": f"tcp://127.0.0.1:{port}", "TLS_VERIFY": "1", "CERT_PATH": str(tmp_path)}.items():
        monkeypatch.setenv(f"DOCKER_{name}", value)
    async with container.open() as session:
        data = os.urandom(5_000_000)
        assert (await session.exec("cat", stdin=data, max_output=10**8)).stdout_bytes == data
    with pytest.raises(SandboxUnavailableError, match="'in' cannot be mounted"):
        await container.run("true", mounts={"in": Mount(path=tmp_path)})


async def test_a_context_or_podmans_socket_names_the_engine(container, tmp_path, monkeypatch):
    host = os.environ["DOCKER_HOST"]
    monkeypatch.delenv("DOCKER_HOST")
    for step in (["create", "test", "--docker", f"host={host}"], ["use", "test"]):
        subprocess.run(["docker", "context", *step], check=True, capture_output=True)
    assert (await container.run("echo hi")).stdout == "hi\n"
    monkeypatch.setenv("DOCKER_CONTEXT", "misspelt")
    with pytest.raises(SandboxUnavailableError, match="no Docker context 'misspelt'"):
        await container.run("true")
    monkeypatch.setenv("DOCKER_CONTEXT", "default")
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/run/user/7")
    monkeypatch.setattr(os.path, "exists", "/run/user/7/podman/podman.sock".__eq__)
    assert engine_module._address() == {"base_url": "unix:///run/user/7/podman/podman.sock"}


def test_a_pull_reports_how_far_it_is_and_why_it_failed(engine, monkeypatch):
    """No test pulls, so the engine's side of one is written here."""
    steps = [{"status": "Downloading", "id": id, "progressDetail": {"current": 1e6, "total": 4e6}} for id in "ab"]
    ticks, told = iter(range(0, 100, 2)), []
    with engine_module.Engine() as ours, pytest.raises(SandboxUnavailableError, match="cannot pull x: denied"):
        monkeypatch.setattr(ours.api, "pull", lambda *_, **__: [*steps, {"error": "denied"}])
        monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
        ours.pull("x", told.append, threading.Event())
    assert told == ["pulling x", "pulling x: 1 of 4 MB", "pulling x: 2 of 8 MB"]


def test_the_health_script_names_each_check(container):
    script = Path(__file__).parents[2] / "scripts/sandbox-health-check.sh"
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    report = json.loads(subprocess.check_output([script, *FLAGS, "--runtime", "runsc", "--json"], env=variables))
    named = {"client installed", "daemon answering", "runtime registered", "test execution", "network isolation"}
    assert report["healthy"]
    assert {check["name"] for check in report["checks"] if check["passed"]} >= {
        *named,
        "gVisor kernel",
        "host processes",
    }


async def test_the_isolation_checks_fail_where_there_is_none():
    async with LocalSandbox(mode="danger-full-access").open() as session:
        network, processes = await health.network_isolation(session), await health.host_processes(session)
    assert (network.passed, "reached a listener" in network.message) == (False, True)
    assert (processes.passed, processes.message) == (False, "traced") or os.geteuid()  # Yama may stop another user


def test_without_an_engine_the_doctor_gives_the_fix_and_nothing_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    report = asyncio.run(DockerSandbox().health_check())
    assert (report.healthy, [(check.name, check.passed) for check in report.checks]) == (
        False,
        [("client installed", True), ("daemon answering", False)],
    )
    doctor, ran = augments("doctor", *FLAGS), augments("exec", *FLAGS, "--", "touch", tmp_path / "ran")
    assert (doctor.returncode, "fix: Start Docker" in doctor.stdout) == (1, True)
    assert (ran.returncode, "Traceback" in ran.stderr, (tmp_path / "ran").exists()) == (125, False, False)
