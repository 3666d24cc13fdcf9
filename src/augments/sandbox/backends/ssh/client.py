"""Run the user's `ssh`, with the options that no config may change, and explain how it failed."""

import base64
import os
import pkgutil
import re
import shlex
import shutil
import zlib
from functools import cache
from importlib.util import find_spec
from subprocess import PIPE, Popen
from typing import Any, cast

from augments.core.errors import SandboxUnavailableError
from augments.sandbox import worker
from augments.sandbox.backends.gpus import drivers
from augments.sandbox.backends.local import launcher
from augments.sandbox.backends.ssh import remote
from augments.sandbox.backends.ssh.remote import importer
from augments.sandbox.backends.ssh.settings import SshSettings

_FORCED = {
    "BatchMode": "yes",
    "StrictHostKeyChecking": "yes",
    "NoHostAuthenticationForLocalhost": "no",
    # A shared connection was opened under other options, and would outlive ours.
    "ControlPath": "none",
    "ClearAllForwardings": "yes",
    "Tunnel": "no",
    "PermitLocalCommand": "no",
    "RemoteCommand": "none",
    "SessionType": "default",
    "StdinNull": "no",
    "ForkAfterAuthentication": "no",
    # At a lower level, ssh may not say why a connection ended.
    "LogLevel": "INFO",
    "ServerAliveCountMax": "3",
}
_NO_AGENT_X11_KERBEROS_OR_TERMINAL = "-axkT"
_SSH_FAILED = 255
_CLOSED = re.compile("Connection (closed|reset) by")


class ServerBusyError(SandboxUnavailableError):
    """The server closed the connection and gave no reason, as a busy one does."""


def start(settings: SshSettings) -> Popen[bytes]:
    """Start a Python on the remote machine that runs the first line of its stdin."""
    # A relative folder on the PATH could be inside an untrusted project.
    if not (program := shutil.which("ssh", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))):
        raise SandboxUnavailableError("ssh is not on the PATH", "Install OpenSSH's client.")
    times = {"ConnectTimeout": settings.link_timeout, "ServerAliveInterval": settings.link_timeout // 4}
    options = [f"-o{name}={value}" for name, value in (_FORCED | times).items()]
    command = f"{settings.python} -I -S -B -X utf8 -c 'exec(input())'"  # the same to sh, csh and fish
    argv = [program, _NO_AGENT_X11_KERBEROS_OR_TERMINAL, *options, *_destination(settings), command]
    # A jump host's ssh gets none of the options. With no terminal and no askpass, it cannot ask for a password either.
    variables = os.environ | {"SSH_ASKPASS_REQUIRE": "never"}
    return Popen(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd="/", env=variables, start_new_session=True)


def _destination(settings: SshSettings) -> list[str]:
    return [*(["-F", str(settings.ssh_config)] if settings.ssh_config else []), "--", settings.host]


@cache
def _sources() -> dict[str, str]:
    names = [drivers.__name__]
    for package in (worker, launcher, remote):
        inside = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        names += [package.__name__, *(module.name for module in inside)]
    return {name: cast(Any, find_spec(name)).loader.get_source(name) for name in names}


def first_line(greeting: str, timeout: int) -> bytes:
    """Return the supervisor, as one line that any Python 3 can parse."""
    call = f"main(sources, {greeting!a}, {timeout})"
    packed = base64.b64encode(zlib.compress(importer.program(_sources(), f"{remote.__name__}.main", call).encode()))
    steps = (
        "import base64, sys, zlib",
        "sys.platform == 'linux' or sys.exit('it runs %s, and not Linux' % sys.platform)",
        "sys.version_info >= (3, 8) or sys.exit('its Python is %d.%d' % sys.version_info[:2])",
        f"exec(zlib.decompress(base64.b64decode({packed!r})))",
    )
    return f"{'; '.join(steps)}\n".encode()


def failure(settings: SshSettings, code: int | None, stderr: str) -> SandboxUnavailableError:
    """Explain why the supervisor never started. `code` is None if `ssh` is still running."""
    host, ssh = settings.host, shlex.join(word for word in _destination(settings) if word != "--")
    if code is None:
        cause = f"{host} did not start Python within twice sandbox.link_timeout\n{stderr}".strip()
        return SandboxUnavailableError(cause, "Check that its shell's start-up files do not read input or wait.")
    if code < 0:
        return SandboxUnavailableError(f"the link to {host} was ended: {stderr or f'ssh got signal {-code}'}")
    if code != _SSH_FAILED:
        fix = "It needs Linux, with a complete Python 3.8 or later. If that is not `python3`, set sandbox.python."
        return SandboxUnavailableError(f"the sandbox cannot start on {host}: {stderr or f'exit code {code}'}", fix)
    if "IDENTIFICATION HAS CHANGED" in stderr:
        details = "\n".join(line for line in stderr.splitlines() if line.startswith(("SHA256:", "Offending")))
        return SandboxUnavailableError(
            f"the host key of {host} has changed, so someone may be intercepting the connection\n{details}",
            "If you know why it changed, remove the old key with `ssh-keygen -R`. "
            f"Then check and accept the new one: ssh -o StrictHostKeyChecking=ask {ssh}",
        )
    if stderr and all(map(_CLOSED.search, stderr.splitlines())):
        fix = f"If `ssh {ssh} true` works, the server is busy: raise MaxStartups in its sshd_config."
        return ServerBusyError(f"ssh cannot log in to {host}: {stderr}", fix)
    fixes = {
        "Host key verification failed": "Check and accept its key once: ssh -o StrictHostKeyChecking=ask "
        f"-o NoHostAuthenticationForLocalhost=no {ssh}\nIts UserKnownHostsFile must be a real file, not /dev/null.",
        "Permission denied (": "No password or passphrase is ever asked for. "
        "Install your key there with `ssh-copy-id`, and unlock it with `ssh-add`.",
        "command-line": "It needs OpenSSH 8.7 or later on this machine.",
    }
    fix = next((fix for sign, fix in fixes.items() if sign in stderr), f"Check that this works: ssh {ssh} true")
    return SandboxUnavailableError(f"ssh cannot log in to {host}: {stderr}", fix)
