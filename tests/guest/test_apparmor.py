"""`doctor --fix` and `init`, with a real AppArmor.

Only Ubuntu's kernel has the restriction. Here a profile stands in for it, and a file for its sysctl. As on Ubuntu, a
program then has no capabilities in its user namespaces, unless it has a profile of its own.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from augments import SandboxAgent, SandboxUnavailableError
from augments.sandbox.backends.local.apparmor import PROFILE

pytestmark = pytest.mark.opt_in

FILE = Path("/etc/apparmor.d/augments-bwrap")
WITH_CAPABILITY = ["sh", "-c", "bwrap --dev-bind / / --unshare-user --unshare-uts --cap-add ALL hostname new"]
STAND_IN = """abi <abi/4.0>,
profile stand_in flags=(attach_disconnected, mediate_deleted) {
  userns, network, unix, signal, ptrace, dbus,
  /{,**} rwlkm,
  /** pix,
  /usr/bin/sudo ux,
}
"""
# A new /proc can be mounted only where one is fully visible, hence the second.
RESTRICT = """
mount -t proc none /mnt; mount -t tmpfs none /proc/sys/kernel
cp /mnt/sys/kernel/overflow?id /mnt/sys/kernel/cap_last_cap /proc/sys/kernel
echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
exec setpriv --reuid user --regid user --clear-groups env HOME=/home/user PATH=/opt/venv/bin:/usr/bin "$@"
"""
AS_ON_UBUNTU = ["sudo", "unshare", "--mount", "sh", "-ec", RESTRICT, "sh", "aa-exec", "--profile=stand_in", "--"]


def sudo(script, **options):
    subprocess.run(["sudo", "sh", "-ec", script], check=True, text=True, **options)


def as_on_ubuntu(*command, **options):
    return subprocess.run([*AS_ON_UBUNTU, *command], input="", capture_output=True, text=True, **options)


@pytest.fixture
def restricted():
    sudo("apparmor_parser --replace", input=STAND_IN)
    yield
    sudo(f"apparmor_parser --remove; [ ! -e {FILE} ] || apparmor_parser --remove {FILE}; rm -f {FILE}", input=STAND_IN)


def test_the_fix_is_shown_made_after_a_yes_and_gives_no_way_around_the_restriction(restricted):
    assert subprocess.run(WITH_CAPABILITY).returncode == 0
    refused = as_on_ubuntu("augments", "exec", "--", "true")
    assert (refused.returncode, "augments doctor --fix" in refused.stderr) == (125, True), refused.stderr

    doctor = ["augments", "doctor", "--runner", "auto", "--json", "--fix"]
    shown = as_on_ubuntu(*doctor)
    assert (shown.returncode, PROFILE in shown.stderr, FILE.exists()) == (1, True, False), shown.stderr

    fixed = as_on_ubuntu(*doctor, "--yes")
    assert fixed.returncode == 0, fixed.stdout + fixed.stderr
    checks = {check["name"]: check for check in json.loads(fixed.stdout)["checks"]}
    assert (checks["bubblewrap"]["passed"], checks["namespaces"]["passed"]) == (True, False)
    assert checks["memory limit"]["message"].endswith("(cgroup)")
    assert FILE.read_text() == PROFILE
    for user in ([], ["env", "sudo", "env", "PATH=/opt/venv/bin:/usr/bin"]):
        assert "allows bubblewrap already" in as_on_ubuntu(*user, *doctor).stderr

    assert "must be root" in as_on_ubuntu(*WITH_CAPABILITY).stderr


def test_bubblewrap_passes_the_conformance_suite_under_the_profile(restricted):
    assert as_on_ubuntu("augments", "doctor", "--runner", "auto", "--fix", "--yes").returncode == 0
    suite = ["tests/sandbox/test_commands.py::TestLocal", "-k", "bubblewrap", "-o", "faulthandler_timeout=0"]
    every_test = ["env", "AUGMENTS_NO_SKIP=1", "AUGMENTS_SLOW=1"]
    done = as_on_ubuntu(*every_test, sys.executable, "-m", "pytest", "-q", "--tb=short", *suite)
    assert done.returncode == 0, done.stdout


async def test_the_commands_that_an_ssh_sandbox_prints_make_it_work(restricted, own_sshd, tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {shlex.join(AS_ON_UBUNTU)} /usr/bin/python3 "$@"\n')
    python.chmod(0o755)
    sandbox = own_sshd.replace(python=str(python), folder="/home/user/.cache/augments")
    with pytest.raises(SandboxUnavailableError, match="AppArmor restricts") as refused:
        await sandbox.run("true")
    subprocess.run(["sh", "-ec", refused.value.fix.split("\n", 2)[2]], check=True)
    async with sandbox.open() as session:
        assert (session.enforcement.runner.split()[0], (await session.exec("echo in")).stdout) == ("bubblewrap", "in\n")


def test_with_user_namespaces_switched_off_init_writes_landlock_down_and_it_works(tmp_path):
    def augments(*arguments):
        return subprocess.run(["augments", *arguments], cwd=tmp_path, input="", capture_output=True, text=True)

    setting = Path("/proc/sys/user/max_user_namespaces")
    before = setting.read_text()
    sudo(f"echo 0 >{setting}")
    try:
        assert "it is weaker" in augments("init", "--landlock").stderr
        assert SandboxAgent.from_file(tmp_path / "agent.yaml", trust=True).sandbox.runner == "landlock"
        assert "local, landlock (partial), workspace-write" in augments("doctor", "agent.yaml").stdout
    finally:
        sudo(f"cat >{setting}", input=before)
