"""Choose a runner with a self-test: it must deny the forbidden operations and allow the others."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from augments.core.errors import SandboxUnavailableError, StateError
from augments.core.state_dir import state_folder
from augments.sandbox import worker
from augments.sandbox.backends.local import apparmor, cgroups, fork_server, probes
from augments.sandbox.backends.local.interpreters import python_paths
from augments.sandbox.backends.local.launcher import only_bubblewrap_may_mount
from augments.sandbox.backends.local.policy import Confinement, SandboxPolicy, in_place, resolve, system_binds
from augments.sandbox.backends.local.runners import COMMAND_LINES, RUNNERS, Confiner, Unconfined, native_runners
from augments.sandbox.backends.local.worker_process import close, kill
from augments.sandbox.backends.mounts import Bind

_RENAME = """
import os, subprocess, sys
sys.path.append("/code")
from worker.renames import Renames
Renames("/trial", "/nowhere")
subprocess.run([sys.executable, "-I", "-S", "-c", "import os; os.rename('/trial/old', '/trial/new')"])
"""

_NAMESPACES_FIX = (
    "To fix it, allow user namespaces: raise the sysctl user.max_user_namespaces, or start this container with "
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined."
)
_APPARMOR_FIX = (
    "AppArmor restricts user namespaces here. `augments doctor --fix` shows a profile that allows them to bubblewrap "
    "alone, and installs it if you agree. That needs sudo."
)
_LANDLOCK = "Or accept the weaker Landlock runner by name: `runner: landlock` under `sandbox`, or --runner landlock."

_passed: dict[tuple[object, ...], list[str]] = {}
"""For each runner that has passed, the keys of `probes.LACKS` that it failed."""
_overlays: dict[tuple[object, ...], bool] = {}
_renames: dict[tuple[object, ...], bool] = {}
_failed: set[Confiner] = set()
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


def confine(argv: Sequence[str], policy: SandboxPolicy) -> list[str]:
    """Return a command line that runs `argv` under the policy.

    Raises `SandboxUnavailableError`, with the cause and the fix, if confinement is unavailable. In `danger-full-access`
    mode it returns `argv` unchanged.
    """
    if policy.mode == "danger-full-access":
        return list(argv)
    if policy.mode not in ("read-only", "workspace-write"):
        raise SandboxUnavailableError(f"there is no sandbox mode {policy.mode!r}")
    return choose(policy.runner, runners=COMMAND_LINES).wrap(argv, resolve(policy))


def choose(name: str, unconfined: bool = False, runners: Mapping[str, Confiner] = RUNNERS) -> Confiner:
    if not native_runners():
        raise SandboxUnavailableError("the local sandbox runs on Linux and macOS; on Windows, use WSL 2")
    if unconfined:
        return Unconfined()
    if name != "auto" and name not in native_runners():
        raise SandboxUnavailableError(f"this system has no {name} runner; choose from {', '.join(native_runners())}")
    failures = {}
    with _lock:
        for runner in _candidates(name, runners):
            if (failure := try_runner(runner)) is None:
                return runner
            failures[runner.name] = failure
    causes = "".join(f"\n  {candidate}: {failure}" for candidate, failure in failures.items())
    raise SandboxUnavailableError(f"commands cannot be confined here, so nothing was run:{causes}", _advice(failures))


def _advice(failed: Collection[str]) -> str:
    if "bubblewrap" not in failed and "namespaces" not in failed:
        return ""
    if apparmor.restricts_namespaces() and os.geteuid():
        if "bubblewrap" not in failed:
            return "AppArmor allows user namespaces only to bubblewrap here, so leave the runner unnamed."
        return f"{_APPARMOR_FIX}\n{_LANDLOCK}"
    if "namespaces" in failed:
        return f"{_NAMESPACES_FIX}\n{_LANDLOCK}"
    return "Install or upgrade bubblewrap, or leave the runner unnamed."


def _candidates(name: str, runners: Mapping[str, Confiner]) -> list[Confiner]:
    """Return the runners to try, in order. Those that have failed or are sure to fail go last, to save time."""
    names = [n for n in runners if n != "landlock"] if name == "auto" else [name]
    failing = _failed | ({runners["namespaces"]} if only_bubblewrap_may_mount() else set())
    return sorted((runners[n] for n in names if n in native_runners()), key=failing.__contains__)


def is_chosen(name: str) -> bool:
    """True if `choose` has no self-test left to run."""
    with suppress(SandboxUnavailableError):
        return any(_identity(runner) in _passed for runner in _candidates(name, RUNNERS)[:1])
    return False


def _identity(runner: Confiner) -> tuple[object, ...]:
    return os.geteuid(), type(runner), *runner.prefix(Confinement((), "/", {}))


def try_runner(runner: Confiner) -> str | None:
    """Return why this runner does not work, or None if it does. Success is cached for the process."""
    try:
        with _lock:
            if _identity(runner) not in _passed:
                _passed[_identity(runner)] = _self_test(runner)
    except (SandboxUnavailableError, OSError, subprocess.TimeoutExpired) as error:
        _failed.add(runner)
        return "the self-test did not finish" if isinstance(error, subprocess.TimeoutExpired) else str(error)
    _failed.discard(runner)
    return None


def lacks(runner: Confiner) -> dict[str, str]:
    """Return the part of `probes.LACKS` that applies to a runner that has passed its self-test."""
    return {} if runner.has_namespaces else {name: probes.LACKS[name] for name in _passed.get(_identity(runner), ())}


def try_ahead(name: str = "auto") -> None:
    """Choose a runner on a thread, while the caller does other work. The fork server and the scope start too."""

    def attempt() -> None:
        with suppress(SandboxUnavailableError):  # `choose` will say so again
            choose(name)

    def delegate() -> None:
        with suppress(SandboxUnavailableError):
            if parent := cgroups.unified_parent():
                fork_server.admit(parent)

    with suppress(OSError):
        for runner in _candidates(name, RUNNERS)[:1]:
            runner.warm_up()
    threading.Thread(target=attempt).start()
    threading.Thread(target=delegate).start()


def _run(runner: Confiner, binds: list[Bind], program: str, *arguments: str, **settings: Any) -> list[str]:
    """Run a confined Python program, and return the lines of its output. `settings` are fields of `Confinement`."""
    binds = [*system_binds(), *map(in_place, python_paths()), *binds]
    process = runner.start(program, arguments, Confinement(binds, "/", {}, **settings))
    try:
        output, errors = process.communicate(timeout=30)
    except BaseException:
        kill(process)
        raise
    finally:
        close(process)
    if process.returncode:
        lines = errors.decode(errors="replace").strip().splitlines() or [f"exit code {process.returncode}"]
        raise SandboxUnavailableError(lines[-1].removeprefix("augments: "))
    return output.decode(errors="replace").splitlines()


def _self_test(runner: Confiner) -> list[str]:
    """Raise unless the runner confines. Overlays are tested too, which saves a second run on most machines."""
    if not runner.has_namespaces:
        return probes.check_rules(runner, partial(_run, runner))
    probes.check_namespaces(partial(_run_with_overlay, runner))
    return []


def _overlay_key(runner: Confiner) -> tuple[object, ...]:
    return *_identity(runner), state_folder("trials").stat().st_dev


def _run_with_overlay(runner: Confiner, binds: list[Bind], program: str, *arguments: str) -> list[str]:
    """Run a program with a test overlay or, if that fails, without one. Record whether overlays work.

    Nothing is recorded if both runs fail, so that a temporary fault does not disable overlays for the whole process.
    """
    rewrite = "import os; os.rmdir('/trial/folder'); os.mkdir('/trial/folder'); open('/trial/new', 'wb')\n"
    failures = (StateError, SandboxUnavailableError, subprocess.TimeoutExpired)
    with suppress(*failures), tempfile.TemporaryDirectory(dir=state_folder("trials")) as name:
        Path(name, "lower/folder").mkdir(parents=True)
        said = _run(runner, [*binds, _test_overlay(name)], rewrite + program, *arguments)
        _overlays[_overlay_key(runner)] = Path(name, "layers/0/upper/new").exists()
        return said
    said = _run(runner, binds, program, *arguments)
    with suppress(StateError):
        _overlays[_overlay_key(runner)] = False
    return said


def _test_overlay(folder: str) -> Bind:
    return Bind(f"{folder}/lower", "/trial", True, f"{folder}/layers/0")


def can_overlay(runner: Confiner) -> bool:
    """Overlays need Linux 5.11, a state folder that is not on an overlay, and on Ubuntu, bubblewrap 0.11."""
    if runner.has_namespaces and _overlay_key(runner) not in _overlays:
        _run_with_overlay(runner, [], "")
    return runner.has_namespaces and _overlays[_overlay_key(runner)]


def can_rename_in_overlay(runner: Confiner) -> bool:
    """Test `worker/renames.py`. It must read its children's memory, and use seccomp notifications.

    WSL and LXD may already be using those notifications.
    """
    if (key := _overlay_key(runner)) not in _renames:
        with tempfile.TemporaryDirectory(dir=state_folder("trials")) as name:
            Path(name, "lower/old").mkdir(parents=True)
            with suppress(SandboxUnavailableError, subprocess.TimeoutExpired):
                _run(runner, [_test_overlay(name), Bind(worker.__path__[0], "/code/worker")], _RENAME)
            _renames[key] = Path(name, "layers/0/upper/new").is_dir()
    return _renames[key]
