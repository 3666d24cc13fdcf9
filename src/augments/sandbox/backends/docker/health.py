"""Check a Docker engine. No image is pulled, and the probes target only a listener and a process that we start."""

import asyncio
import json
import socket
import subprocess
import sys
from importlib.metadata import version

from augments.core.errors import SandboxUnavailableError
from augments.core.tasks import on_thread
from augments.sandbox.backends.containers.handshake import names_gvisor
from augments.sandbox.backends.containers.sandbox import ContainerSandbox
from augments.sandbox.session.health import Check, examine
from augments.sandbox.session.session import SandboxSession

_REACH = """
import json, socket, sys
reached = socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))) == 0
print(json.dumps([reached, [line.split()[0] for line in open("/proc/net/route").readlines()[1:]]]))
"""
# 0x4206 is PTRACE_SEIZE, which does not stop its target. Only a process with our marker is targeted.
_TRACE = """
import ctypes, sys
pid, marker = sys.argv[1:]
try:
    stranger = marker not in open(f"/proc/{pid}/cmdline").read()
except OSError:
    stranger = False
print("refused" if stranger or ctypes.CDLL(None).ptrace(0x4206, int(pid), 0, 0) else "traced")
"""


async def checks(sandbox: ContainerSandbox, runtime: str | None) -> list[Check]:
    try:
        from augments.sandbox.backends.docker.engine import Engine
    except ImportError as error:
        return [Check("client installed", False, str(error), fix="Run: pip install docker")]
    found, step = [Check("client installed", True, f"docker {version('docker')} for Python")], "daemon answering"
    try:
        with await on_thread(Engine) as engine:
            found.append(Check(step, True, f"version {engine.info.get('ServerVersion')} at {engine.url}"))
            step = "runtime registered"
            engine.require_runtime(runtime)
            found.append(Check(step, True, runtime or engine.info.get("DefaultRuntime", "the default")))
    except SandboxUnavailableError as error:
        return [*found, Check.failure(step, error)]
    return found + await sandbox.replace(pull="never")._try_out(_inside)


async def _inside(session: SandboxSession) -> list[Check]:
    found = [*await examine(session), await network_isolation(session)]
    if names_gvisor(session.enforcement.runner):
        # A session does not open unless its kernel's log is gVisor's.
        found += [Check("gVisor kernel", True, "the kernel's log is gVisor's"), await host_processes(session)]
    return found


async def network_isolation(session: SandboxSession) -> Check:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = await session.exec([session.python, "-I", "-S", "-c", _REACH, str(listener.getsockname()[1])])
    if result.exit_code != 0:
        return Check("network isolation", False, f"the probe failed: {result.stderr[-500:]}")
    reached, routes = json.loads(result.stdout)
    leaks = ["it reached a listener on the host"] * reached + [f"it has a route on {r}" for r in set(routes) - {"lo"}]
    fix = "Check what in the engine overrides `--network none`." if leaks else ""
    return Check(
        "network isolation", not leaks, "; ".join(leaks) or "no route, and our listener was not reached", fix=fix
    )


async def host_processes(session: SandboxSession) -> Check:
    marker = f"augments-{session.id}"
    target = await asyncio.create_subprocess_exec(sys.executable, "-c", "input()", marker, stdin=subprocess.PIPE)
    try:
        result = await session.exec([session.python, "-I", "-S", "-c", _TRACE, str(target.pid), marker])
    finally:
        await target.communicate(b"\n")
    safe = result.stdout == "refused\n"
    message = "one that we started could not be traced" if safe else (result.stdout + result.stderr).strip()[-500:]
    return Check("host processes", safe, message, fix="" if safe else "Check that the runtime has its own pids.")
