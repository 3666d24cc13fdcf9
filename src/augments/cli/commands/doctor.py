"""augments doctor"""

import json
import os
from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from augments.cli import options
from augments.cli.display.terminal import can_ask, say, show
from augments.cli.process import FAILED, interruptible
from augments.cli.prompts import confirm, load_agent
from augments.core.errors import ConfigError

if TYPE_CHECKING:
    from augments.agent.definition import SandboxAgent
    from augments.sandbox.session.health import Check


@options.shared(options.SANDBOX)
def doctor_command(
    flags: options.Flags,
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Test this agent's sandbox.")] = None,
    trust: options.Trust = False,
    role: Annotated[bool, typer.Option("--role", help="Print the Role that Kubernetes needs, and stop.")] = False,
    as_json: options.Json = False,
    store: Annotated[bool, typer.Option("--store", help="Verify the stored files and runs instead.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Also test FILE's model, with about 12 paid requests.")] = False,
    fix: Annotated[bool, typer.Option("--fix", help="First offer to install Ubuntu's AppArmor profile.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --fix, make the change without asking.")] = False,
) -> None:
    """Test a sandbox, and report what it enforces. By default, test the local one and report on Docker too."""
    from augments.agent.overrides import choose_sandbox
    from augments.sandbox.backends.docker.sandbox import DockerSandbox
    from augments.sandbox.backends.local.sandbox import LocalSandbox

    if yes and not fix:
        raise ConfigError("--yes agrees to the change of --fix, so it needs --fix")
    if fix and (role or store):
        raise ConfigError("--fix is for the local sandbox, so it does not go with --role or --store")
    if role:
        print((files("augments.sandbox.backends.kubernetes") / "role.yaml").read_text(), end="")
        return
    if store:
        from augments.runner.stored_runs.verify import verify_store

        if file or flags:
            raise ConfigError("--store tests no sandbox, so it takes no FILE and no sandbox flags")
        _report(tuple(verify_store()), None, as_json)
    if live and not file:
        raise ConfigError("--live tests an agent's model, so it needs the agent's FILE")
    if agent := load_agent(file, flags, trust) if file else None:
        chosen = agent.sandbox
    else:
        with options.as_flag_errors():
            chosen = choose_sandbox(DockerSandbox() if flags.keys() & {"image", "runtime"} else LocalSandbox(), **flags)
    if fix:
        if chosen.type != "local":
            raise ConfigError(f"--fix is for the local sandbox, not {chosen.type}")
        _fix(yes)
    checks = interruptible(chosen.health_check()).checks
    if not (file or flags):
        optional = interruptible(DockerSandbox().health_check()).checks
        checks += tuple(replace(check, name=f"docker: {check.name}", required=False) for check in optional)
    _report(checks + (_model_checks(agent, live) if agent else ()), chosen.type, as_json)


def _fix(agreed: bool) -> None:
    from augments.sandbox.backends.local import apparmor
    from augments.sandbox.backends.local.runners import RUNNERS
    from augments.sandbox.backends.local.self_test import try_runner

    if not apparmor.restricts_namespaces():
        say("Nothing to change: --fix installs an AppArmor profile, and this system does not need one.")
        return
    if try_runner(RUNNERS["bubblewrap"]) is None if os.geteuid() else apparmor.is_bubblewrap_allowed():
        say("Nothing to change: AppArmor allows bubblewrap already.")
        return
    steps = apparmor.steps()
    say("AppArmor restricts user namespaces here. This change allows them for bubblewrap only, whoever runs it:")
    say("".join(f"\n{step}\n" for step in steps))
    if not (agreed or (can_ask() and interruptible(confirm("Make this change?")))):
        say("Nothing was changed." + ("" if can_ask() else " Run this at a terminal, or add --yes."))
        raise typer.Exit(FAILED)
    for step in steps:
        step.run()


def _model_checks(agent: "SandboxAgent", live: bool) -> "tuple[Check, ...]":
    from augments.models.endpoint import what_is_missing
    from augments.sandbox.session.health import Check

    if missing := what_is_missing(agent.model):
        return (Check("model", False, missing, required=live),)
    if not live:
        return ()
    from augments.runner.model_probe import check_model

    return tuple(interruptible(check_model(agent)))


def _report(checks: "tuple[Check, ...]", sandbox: str | None, as_json: bool) -> NoReturn:
    from augments.sandbox.session.health import Health

    health = Health(checks)
    if as_json:
        print(json.dumps({"healthy": health.healthy, "sandbox": sandbox, **asdict(health)}))
    else:
        width = max(len(check.name) for check in checks) + 2
        for check in checks:
            _show(check, width)
    raise typer.Exit(0 if health.healthy else FAILED)


def _show(check: "Check", width: int) -> None:
    mark, style = ("ok", "green") if check.passed else ("FAIL", "red") if check.required else ("--", "yellow")
    text = check.message + (f"\nfix: {check.fix.removeprefix('Run: ')}" if check.fix else "")
    show(f"{mark:<5}{check.name:<{width}}" + text.replace("\n", "\n" + " " * (width + 5)), style)
