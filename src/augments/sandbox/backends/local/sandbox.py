"""The local backend."""

import hashlib
import os
import shutil
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Annotated, Literal

from filelock import Timeout

from augments.core.errors import ConfigError, SandboxUnavailableError, WorkspaceError
from augments.core.locks import Claim, abandoned
from augments.core.spec import HostPath, Safe
from augments.core.state_dir import state_folder
from augments.core.tasks import on_thread, stoppable, to_thread
from augments.sandbox.backends.gpus.choosing import GpuPlan, choose_gpus
from augments.sandbox.backends.gpus.drivers import survey
from augments.sandbox.backends.local import cgroups, plain_folder
from augments.sandbox.backends.local.interpreters import own_paths
from augments.sandbox.backends.local.policy import IS_MACOS, RunnerName
from augments.sandbox.backends.local.runners import RUNNERS, Confiner, native_runners
from augments.sandbox.backends.local.self_test import choose, is_chosen, try_ahead, try_runner
from augments.sandbox.backends.local.site import LocalSite
from augments.sandbox.backends.local.toolchains.plan import ShareSettings
from augments.sandbox.backends.local.toolchains.planner import SharePlanner
from augments.sandbox.session.health import Check, Health, examine
from augments.sandbox.session.sandbox import Report, Sandbox
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.session.site import Site
from augments.sandbox.workspace.inventory import Inventory
from augments.sandbox.workspace.manifest import Manifest


class LocalSandbox(Sandbox):
    """Confines commands on this machine, in a copy of the workspace."""

    type: Annotated[Literal["local"], Safe()] = "local"
    runner: Annotated[RunnerName, Safe(unless=lambda runner: runner == "landlock")] = "auto"
    """`auto` uses the first runner that passes a self-test. It never chooses `landlock`, which is weaker."""
    read_paths: tuple[HostPath, ...] = ()
    """More host paths to mount read-only. A `bin` folder in one of them is added to the PATH."""
    toolchains: Annotated[bool, Safe()] = True
    """Whether the programs on your PATH, and their download caches, are shared with the sandbox."""
    cache_paths: tuple[HostPath, ...] = ()
    """More caches to share, such as a compiler's. Writes to them are discarded."""
    _run_id: str | None = None

    def _for_run(self, run_id: str) -> Sandbox:
        (copy := self.model_copy())._run_id = run_id
        return copy

    def _choose(self) -> Confiner:
        return choose(self.runner, unconfined=self.mode == "danger-full-access")

    async def check(self, manifest: Manifest) -> None:
        if self.gpus:
            await to_thread(self._choose_gpus)
        if self.mode == "danger-full-access":
            self._choose()
        elif not is_chosen(self.runner):
            await to_thread(self._choose_and_plan)

    def _choose_gpus(self) -> GpuPlan:
        if not self.gpus:
            return GpuPlan()
        if not (runner := self._choose()).has_namespaces and runner.level != "none":
            raise SandboxUnavailableError(
                f"sandbox.gpus: the {runner.name} runner cannot pass GPUs",
                "Use the namespaces or bubblewrap runner, or the ssh sandbox.",
            )
        plan = choose_gpus(self.gpus, found := survey(), "this machine")
        if runner.has_namespaces:
            return plan
        return GpuPlan(choose_gpus(self.gpus.replace(count="all"), found, "this machine").chosen)  # all are visible

    def _choose_and_plan(self) -> None:
        """Run the self-test, and meanwhile plan what to share. This warms the caches for the real plan."""
        try_ahead(self.runner)
        with suppress(ConfigError, OSError):  # `provision` reports them
            SharePlanner({}).build(self._shared(), own_paths(), {})
        self._choose()

    def _shared(self) -> ShareSettings:
        return ShareSettings(self.toolchains, self.read_paths, self.cache_paths)

    async def health_check(self) -> Health:
        checks = []
        for name in native_runners():
            failure = await to_thread(try_runner, RUNNERS[name])
            passed = "passed its self-test" + (
                "; it is weaker, so it is used only when named" if name == "landlock" else ""
            )
            checks.append(Check(name, failure is None, failure or passed, required=False))
        checks += await self._try_out(_examine)
        git = shutil.which("git")
        checks.append(Check("git", bool(git), git or "not installed: checkouts have no history", required=False))
        return Health(tuple(checks))

    async def sweep(self) -> list[str]:
        return await on_thread(_sweep)

    @asynccontextmanager
    async def provision(self, inventory: Inventory, report: Report) -> AsyncIterator[Site]:
        def lay_out() -> Site:
            chosen = self._choose()
            run_id = None if chosen.has_namespaces else self._run_id
            folder = _claim_for_run(run_id) if run_id else Claim("sandboxes")
            stack.push_async_callback(on_thread, _remove, folder)
            runner = stack.enter_context(chosen.begin(cgroups.reserve(folder.path)))
            if not run_id:  # `_claim_for_run` has swept already
                _sweep()
            try:
                return LocalSite(folder, runner, inventory, self, self._shared(), self._choose_gpus(), stack, stop)
            except OSError as error:
                raise WorkspaceError(f"cannot lay out the sandbox in {folder.path}: {error}") from error

        async with AsyncExitStack() as stack:
            stop = threading.Event()
            yield await (stoppable(lay_out, stop) if inventory.origins else on_thread(lay_out))


async def _examine(session: SandboxSession) -> list[Check]:
    site = session.site
    assert isinstance(site, LocalSite)
    checks = await examine(session)
    lacking = [name for name, means in site.enforcement.limits.items() if "(cgroup)" not in (means or "")]
    if lacking and not IS_MACOS:
        checks.append(replace(Check.failure("cgroup", cgroups.why_unavailable(lacking[0])), required=False))
    return [*checks, *site.shared.describe(site.view.unusable)]


def _claim_for_run(run_id: str) -> Claim:
    """Claim an empty folder. A run gets the same one each time, unless that is in use.

    Where commands see the host's own paths, the model's earlier turns and a virtual environment both hold this path.
    """
    _sweep()  # a crash may have left this run's folder
    name = hashlib.sha256(os.fsencode(state_folder("sandboxes") / run_id)).hexdigest()[:12]
    with suppress(Timeout):
        folder = Claim("sandboxes", name)
        if not os.listdir(folder.path) and plain_folder.is_free(folder.path):
            return folder
        folder.release()
    return Claim("sandboxes")


def _sweep() -> list[str]:
    return [_remove(folder) for folder in abandoned("sandboxes")]


def _remove(folder: Claim) -> str:
    try:
        cgroups.remove_all(folder.path)
    finally:
        folder.remove() if plain_folder.remove(folder.path) else folder.release()
    return f"local sandbox {folder.name}"
