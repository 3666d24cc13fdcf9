"""What a sandbox on a remote machine sees, and what limits it."""

import os
import shutil

import pytest
from support.folders import fill
from support.web import resolve_to_loopback, serving

from augments import CredentialHandle, File, InMemoryCredentialStore, Manifest, Mount, SandboxUnavailableError
from augments.sandbox.backends.local import policy, runners
from augments.sandbox.backends.ssh.layout import Machine
from augments.sandbox.network.certificates import Authority

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("user", ["guest", "admin"])
async def test_only_the_system_and_the_listed_paths_are_visible(sandbox, remote, user):
    home = fill(remote.home(user), {".ssh/id": "key", "notes": "mine", "tools/bin/greet": "#!/bin/sh\necho hi\n"})
    (home / "tools/bin/greet").chmod(0o755)
    sandbox = sandbox.replace(host=user, read_paths=["~/tools"])
    async with sandbox.open(Manifest(entries={"a": File(content="cached")})) as session:
        assert (await session.exec(f"greet; ls -A {home}; ls -A ~; cut -d: -f3 /etc/passwd")).stdout.split() == [
            "hi",
            "tools",
            str(home.stat().st_uid),
        ]
        for path in (home / ".ssh/id", *remote.cache(), remote.sshd.folder / "key.pub", "/etc/ssh"):
            assert (await session.exec(["test", "-e", path])).exit_code == 1
        assert (await session.exec(f"touch {home}/tools/new")).denied
        assert (await session.exec(f"echo > /dev/tcp/127.0.0.1/{remote.sshd.port}")).exit_code == 1
        assert "CapEff:\t0000000000000000" in (await session.exec("cat /proc/self/status")).stdout


async def test_what_cannot_be_given_is_refused_by_name(sandbox, remote, tmp_path):
    fill(remote.home(), {".ssh/id": "key"})
    (remote.home() / "tools").symlink_to(".ssh")
    refusals = [
        ({"read_paths": ["~"]}, f"would see {remote.home()} "),
        ({"read_paths": ["~/tools"]}, r"would see .*/\.ssh "),
        ({"read_paths": ["~/.cache"]}, "would see .*/ssh-v1 "),
        ({"read_paths": ["/opt/absent"]}, "guest has no /opt/absent"),
        ({"limits": {"cpus": 1.5}}, "limits.cpus cannot be enforced on guest"),
        ({"limits": {"pids": 64}, "host": "admin"}, "limits.pids cannot be enforced on admin"),
        ({"mode": "danger-full-access"}, "has no mode danger-full-access"),
    ]
    for settings, cause in refusals:
        with pytest.raises(SandboxUnavailableError, match=cause):
            await sandbox.replace(**settings).run("true")
    with pytest.raises(SandboxUnavailableError, match="'data' is a mount"):
        await sandbox.run("true", mounts={"data": Mount(path=tmp_path)})
    assert remote.sandboxes() == []


async def test_the_limits_hold_and_nothing_is_taken_from_this_machine(sandbox, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(policy, "_system_binds", None)
    async with sandbox.replace(limits={"cpus": 1, "pids": 40, "memory": "200m"}).open() as session:
        means = {"memory": "200m (rlimit, for each process)", "cpus": "1 (pinned)", "pids": "40 (rlimit)"}
        assert session.enforcement.limits == means
        assert (await session.exec("nproc; ulimit -Hu; ulimit -Hd")).stdout.split() == ["1", "40", "204800"]


async def test_the_default_memory_limit_counts_what_is_used_and_not_what_is_reserved(sandbox, monkeypatch):
    monkeypatch.setattr(Machine, "default_limits", lambda _: {"memory": 200 << 20, "cpus": 1.0, "pids": 256})
    async with sandbox.open() as session:
        assert session.enforcement.limits["memory"] == "200m (watchdog)"
        reserved = await session.exec(["python3", "-c", "import mmap; mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)"])
        used = await session.exec(["python3", "-c", "import time; data = b'x' * (300 << 20); time.sleep(60)"])
        assert (reserved.exit_code, used.out_of_memory) == (0, True)


async def test_a_machine_that_cannot_confine_gets_no_file_and_runs_nothing(sandbox, remote, monkeypatch):
    workspace, python = Manifest(entries={"a": File(content="private")}), remote.home() / "python"
    forbid = "echo 0 > /proc/sys/user/max_user_namespaces"  # of a user namespace that is the wrapper's own
    python.write_text(f"""#!/bin/sh\nexec unshare -r sh -ec '{forbid}; exec /usr/bin/python3 "$@"' sh "$@"\n""")
    python.chmod(0o755)
    with pytest.raises(SandboxUnavailableError, match=r"(?s)confined on guest.*namespaces: .*unshare.*bubblewrap: "):
        await sandbox.replace(python="~/python").run("true", workspace=workspace)

    mounts, shown = runners.mount_options, ["--ro-bind", str(remote.home()), str(remote.home())]
    monkeypatch.setattr(runners, "mount_options", lambda confinement: [*shown, *mounts(confinement)])
    with pytest.raises(SandboxUnavailableError, match=r"the self-test could .*read outside"):
        await sandbox.run("true", workspace=workspace)
    assert (remote.cache(), remote.sandboxes()) == ([], [])


async def test_bubblewrap_serves_where_the_launcher_fails_its_self_test(sandbox, monkeypatch):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    mounts = runners.mount_options
    broken = iter([["--ro-bind", "/nowhere", "/nowhere"]])
    monkeypatch.setattr(runners, "mount_options", lambda confinement: [*next(broken, []), *mounts(confinement)])
    async with sandbox.replace(mode="read-only").open(Manifest(entries={"a": File(content="1")})) as session:
        result = await session.exec("cat a; touch b")
        assert (session.enforcement.runner, result.stdout, result.denied) == ("bubblewrap on guest", "1", True)


async def test_python_3_8_is_enough(sandbox):
    found = filter(None, (shutil.which("python3.8", path=folder) for folder in os.get_exec_path()))
    if not (python := next((path for path in found if "/shims/" not in path), None)):
        pytest.skip("python3.8 is not on the PATH")
    sandbox = sandbox.replace(host="admin", python=python)
    async with sandbox.open(Manifest(entries={"a": File(content="1")})) as session:
        await session.exec([session.python, "-c", "import sys; print(*sys.version_info[:2], file=open('a', 'w'))"])
        assert "+3 8\n" in (await session.changes()).diff()
    assert len(await sandbox.sweep()) == 1


async def test_a_credential_is_added_on_this_machine_and_never_goes_there(sandbox, tmp_path, monkeypatch):
    resolve_to_loopback(monkeypatch)
    (tmp_path / "ca.pem").write_text((authority := Authority()).pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serving(authority) as site:
        site.token, host = "the-real-token", f"site.test:{site.port}"
        handle = CredentialHandle(name="TOKEN", hosts=[host], store=InMemoryCredentialStore({"TOKEN": site.token}))
        async with sandbox.replace(network={"allow": [host, "127.0.0.1"]}).open(credentials=[handle]) as session:
            result = await session.exec(f'curl -fsS -H "Authorization: Bearer $TOKEN" https://{host} && env')
    assert (result.exit_code, site.token in result.stdout) == (0, False)
    assert site.seen[0][1]["authorization"] == f"Bearer {site.token}"
