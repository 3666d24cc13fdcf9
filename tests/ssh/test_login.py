"""How the backend uses `ssh`, whatever the user's config and the remote account are like."""

import asyncio
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError
from support.folders import fill
from support.sshd import make_key

from augments import ConfigError, LocalSandbox, SandboxAgent, SandboxUnavailableError
from augments.agent.overrides import choose_sandbox
from augments.sandbox.backends.ssh import link
from augments.sandbox.backends.ssh.sandbox import SshSandbox

slow = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/ssh/fix_remotely.py"


def test_names_that_a_shell_or_ssh_would_interpret_are_refused():
    for host in ("-oProxyCommand=x", "me@-x", "a b", "a;b", "$(x)", "`x`@b", "a'b", "a\n", "", "ssh://-x", "a|b"):
        with pytest.raises(ValidationError, match="is not a host"):
            SshSandbox(host=host)
    for name, value in (("python", "python3; x"), ("python", "-c"), ("folder", "here"), ("read_paths", ["~root"])):
        with pytest.raises(ValidationError, match=name):
            SshSandbox(host="vm", **{name: value})
    for host in ("vm", "me@a-b.example.com", "me@corp@vm", "ssh://me@[::1]:2222", "fe80::1%eth0", "ssh://vm:22"):
        assert SshSandbox(host=host).host == host


def test_a_change_of_backend_needs_a_host_and_takes_no_path_to_another_machine():
    local = LocalSandbox(read_paths=["/opt"], limits={"timeout": 5})
    assert choose_sandbox(local, "ssh", host="vm") == SshSandbox(host="vm", limits={"timeout": 5})
    assert choose_sandbox(far := SshSandbox(host="vm", read_paths=["/opt"]), "local") == LocalSandbox()
    assert choose_sandbox(far, host="big") == far.replace(host="big")
    with pytest.raises(ConfigError, match="add --host NAME"):
        choose_sandbox(local, "ssh")


def test_a_file_that_names_a_host_needs_trust(tmp_path):
    (file := tmp_path / "agent.yaml").write_text("name: a\nsandbox: {type: ssh, host: vm}\n")
    with pytest.raises(ConfigError, match=r'sandbox\.host: "vm"'):
        SandboxAgent.from_file(file)


@slow
async def test_an_unknown_or_changed_host_key_is_refused_though_the_config_is_lax(sandbox, remote, tmp_path):
    master = tmp_path / "master"
    lax = f"StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\nLogLevel QUIET\nControlPath {master}"
    remote.configure(lax)
    command = ["ssh", "-F", remote.config, "-M", "guest", "echo; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shared:
        assert shared.stdout.readline() == b"\n" and master.exists()
        for known, cause in (("", "No ED25519 host key is known"), (f"far {make_key(tmp_path / 'k')}", "has changed")):
            remote.known_hosts.write_text(known)
            with pytest.raises(SandboxUnavailableError, match=cause) as refused:
                await sandbox.run("true")
            assert "ssh -o StrictHostKeyChecking=ask" in refused.value.fix
            assert remote.known_hosts.read_text() == known
    assert not (remote.home() / ".cache").exists()


@slow
async def test_no_password_is_asked_for_also_by_a_jump_host(sandbox, remote, tmp_path, monkeypatch):
    (askpass := tmp_path / "askpass").write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    for first in ("", "Host guest\nProxyJump admin\nHost admin\n"):
        remote.configure(first + "PubkeyAuthentication no\nBatchMode no")
        with pytest.raises(SandboxUnavailableError, match=r"(?s)Permission denied.*ssh-add"):
            await sandbox.run("true")
    assert not (tmp_path / "asked").exists()
    remote.configure("Host guest\nProxyJump admin")
    assert (await sandbox.run("echo through")).stdout == "through\n"


@slow
async def test_nothing_is_forwarded_or_run_though_the_config_asks_for_it(sandbox, remote, tmp_path, monkeypatch):
    def requests():
        text = remote.sshd.log.read_text()[start:]
        return {word for word in ("auth-agent-req", "x11-req", "tcpip-forward", "pty-req") if word in text}

    monkeypatch.setenv("DISPLAY", str(tmp_path / "display:0"))
    asked = f"""ForwardAgent yes\nIdentityAgent {tmp_path}/agent\nForwardX11 yes\nForwardX11Trusted yes
        XAuthLocation /nowhere\nRemoteForward 127.0.0.1:0 127.0.0.1:{remote.relay.port}\nRequestTTY force
        LocalForward {tmp_path}/forward 127.0.0.1:{remote.sshd.port}
        PermitLocalCommand yes\nLocalCommand touch {tmp_path}/ran\n"""
    with subprocess.Popen(["ssh-agent", "-Da", tmp_path / "agent"], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            remote.configure(asked + "RemoteCommand tmux\nSessionType none\nStdinNull yes\nForkAfterAuthentication yes")
            start = len(remote.sshd.log.read_text())
            assert (await sandbox.run("echo $SSH_AUTH_SOCK$DISPLAY")).stdout == "\n"
            assert (requests(), {"forward", "ran"} & set(os.listdir(tmp_path))) == (set(), set())
            remote.configure(asked)
            subprocess.run(["ssh", "-F", remote.config, "guest", "true"], stdin=subprocess.DEVNULL, check=True)
            assert (len(requests()), {"forward", "ran"} <= set(os.listdir(tmp_path))) == (4, True)
        finally:
            agent.terminate()


@slow
@pytest.mark.parametrize(
    ("user", "file"), [("guest", ".bashrc"), ("tcsh", ".tcshrc"), ("fish", ".config/fish/config.fish")]
)
async def test_any_login_shell_works_however_noisy(sandbox, remote, user, file):
    if user != "guest" and not shutil.which(user):
        pytest.skip(f"{user} is not installed")
    noise = "echo hello; head -c 100000 /dev/urandom; ls /nowhere; printf 'no newline'; touch ~/greeted\n"
    fill(remote.home(user), {file: noise})
    odd = '~/it\'s $(a) "b" `c` \\ ü'
    assert (await sandbox.replace(host=user, folder=odd).run("echo hi")).stdout == "hi\n"
    assert {"greeted", odd[2:]} <= set(os.listdir(remote.home(user)))


@slow
async def test_each_failure_to_start_names_its_cause(sandbox, remote, monkeypatch):
    with pytest.raises(SandboxUnavailableError, match=r"(?s)python9.*not found.*set sandbox\.python"):
        await sandbox.replace(python="python9").run("true")
    with pytest.raises(SandboxUnavailableError, match=r"cannot lay out the sandbox on guest.*denied: '/usr/augments'"):
        await sandbox.replace(folder="/usr/augments").run("true")
    fill(remote.home(), {".bashrc": "head -c 3M /dev/zero\n"})
    with pytest.raises(SandboxUnavailableError, match="start-up files print over 1 MiB"):
        await sandbox.run("true")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        remote.configure(f"Port {closed.getsockname()[1]}")
        with pytest.raises(SandboxUnavailableError, match=r"cannot log in to guest.*Connection refused"):
            await sandbox.run("true")
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(SandboxUnavailableError, match="ssh is not on the PATH"):
        await sandbox.run("true")


@slow
async def test_many_logins_at_once_stay_within_what_sshd_takes(sandbox, remote):
    start = len(remote.sshd.log.read_text())
    assert await asyncio.gather(*(sandbox.sweep() for _ in range(30))) == [[]] * 30
    assert "MaxStartups" not in remote.sshd.log.read_text()[start:]


@slow
async def test_a_busy_server_is_tried_five_times(sandbox, remote, monkeypatch):
    monkeypatch.setattr(link, "_RETRY_DELAYS", [0] * len(link._RETRY_DELAYS))
    remote.relay.turn_away = 9
    with pytest.raises(SandboxUnavailableError, match=r"(?s)Connection (closed|reset).*raise MaxStartups"):
        await sandbox.run("true")
    assert remote.relay.turn_away == 4
    assert (await sandbox.run("echo in")).stdout == "in\n"


@slow
def test_the_commands_know_the_type(cli, remote, as_own_config, tmp_path):
    flags = ("--sandbox", "ssh", "--host", "guest")
    report = json.loads(cli("doctor", *flags, "--json").stdout)
    checks = {check["name"]: check["message"] for check in report["checks"]}
    assert (report["healthy"], checks["confinement"]) == (True, "ssh, namespaces on guest, workspace-write, no network")
    ran = cli("exec", *flags, "--workspace", fill(tmp_path, {"a": "sent\n"}), "--", "cat", "a")
    assert (ran.returncode, ran.stdout, len(remote.cache())) == (0, "sent\n", 1)
    assert ("bytes of cached files on guest" in cli("gc", *flags).stdout, remote.cache()) == (True, [])
    assert "--host: '-x' is not a host" in cli("exec", "--sandbox", "ssh", "--host=-x", "true").stderr
    remote.known_hosts.write_text("")
    failed = cli("doctor", *flags)
    assert (failed.returncode, "fix: Check and accept its key once" in failed.stdout) == (1, True)


@slow
def test_the_example_runs(as_own_config, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "guest"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "completed\ndiff --git" in capsys.readouterr().out
