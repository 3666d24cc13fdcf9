"""Run a check, and distinguish failed work from a broken check."""

import json
import math
import posixpath
import re
import secrets
from contextlib import suppress
from typing import Any

from augments.core.errors import SandboxLostError, WorkspaceError
from augments.core.events import CheckResult
from augments.core.tasks import active_timeout, maybe_await
from augments.core.text import clip, decode, encodable
from augments.runner.checks.files import deliver
from augments.runner.checks.spec import Check, CheckContext, Script
from augments.runner.storage.log import jsonable
from augments.sandbox.session.process import ExecResult
from augments.sandbox.session.session import SandboxSession

MAX_OUTPUT = 16_000
MAX_REWARD_BYTES = 100_000
_NO_PROGRAM = re.compile(r"(?m)^(\S*sh): (?:line )?(?:\d+: )?([^/\s:]+): (?:command )?not found\s*\Z")


class _Broken(Exception):
    """The check could not judge the work."""

    def __init__(self, reason: str, output: str = "") -> None:
        self.result = CheckResult(outcome="error", reason=reason, output=output)


async def judge(check: Check, context: CheckContext) -> CheckResult:
    """Run the check. A lost sandbox raises an error. Any other problem returns a result with the outcome `error`."""
    try:
        await deliver(context.session, check)
        return await (_call(check, context) if check.function else _run(check, context))
    except _Broken as broken:
        return broken.result
    except (OSError, WorkspaceError) as error:
        return CheckResult(outcome="error", reason=f"the check could not be run: {error}")


async def run_script(session: SandboxSession, script: Script, variables: dict[str, str]) -> ExecResult:
    """Run the script's command. The result's `stdout` includes its stderr."""
    timeout = script.timeout or session.limits.timeout
    options: dict[str, Any] = {"env": script.environment | variables, "timeout": timeout, "max_output": 4 * MAX_OUTPUT}
    async with session.start(script.command or "", merge_stderr=True, stdin=False, **options) as process:
        return await process.wait()


def ending_of(result: ExecResult) -> str:
    if result.timed_out or result.out_of_memory or result.out_of_disk:
        return "it timed out" if result.timed_out else f"it ran out of {'memory' if result.out_of_memory else 'disk'}"
    return f"exit code {result.exit_code}" if result.signal is None else f"signal {result.signal}"


async def _run(check: Check, context: CheckContext) -> CheckResult:
    session, answer = context.session, context.final_output
    own = f"{session.scratch}/check-{secrets.token_hex(8)}"
    places = [posixpath.join(check.reward_folder or own, f"reward.{kind}") for kind in ("json", "txt")]
    if check.reward_folder:  # the agent may have written a reward there
        for place in places:
            await session.clear(place)
    text = "" if answer is None else answer if isinstance(answer, str) else json.dumps(jsonable(answer))
    await session.write(f"{own}/answer", encodable(text))
    result = await run_script(session, check, {"AUGMENTS_REWARD": places[1], "AUGMENTS_ANSWER": f"{own}/answer"})
    output, reason = clip(result.stdout, MAX_OUTPUT), ending_of(result)
    if result.timed_out:  # an endless loop in the agent's code is the usual cause
        return CheckResult(outcome="failed", reward=0, reason=reason, output=output)
    for place in places:
        with suppress(FileNotFoundError, NotADirectoryError):
            return _rewarded(_parse(await session.files.read(place, limit=MAX_REWARD_BYTES), place, output), output)
    if check.reward_folder:
        raise _Broken(f"the check wrote no reward.txt or reward.json in {check.reward_folder} ({reason})", output)
    if result.exit_code == 127 and (program := _missing_program(result.stdout, context)):
        why = await session.explain_missing(result) or f"{program} is not in the sandbox"
        raise _Broken(f"the check cannot run: {why}", output)
    if result.exit_code == 2 and (await session.exec([session.shell, "-n", "-c", check.command or ""])).exit_code:
        raise _Broken("the check's command has a syntax error", output)
    passed = result.exit_code == 0
    return CheckResult(outcome="passed" if passed else "failed", reward=passed, reason=reason, output=output)


def _missing_program(output: str, context: CheckContext) -> str | None:
    """Return the missing program's name. None if the agent's own script called it, as that is the agent's mistake."""
    found = _NO_PROGRAM.search(output)
    written = {posixpath.basename(change.path) for change in context.changes}
    return found[2] if found and posixpath.basename(found[1]) not in written else None


def _parse(data: bytes, place: str, output: str) -> dict[str, float]:
    """A number, or a JSON object of numbers with one key or with the key `reward`."""
    text = decode(data, "replace")
    try:
        given = json.loads(text) if text.lstrip().startswith("{") else {"reward": float(text)}
        rewards = {name: float(value) for name, value in given.items() if isinstance(value, int | float)}
    except (ValueError, OverflowError, RecursionError):
        given = rewards = {}
    if not rewards or len(rewards) < len(given) or not all(map(math.isfinite, rewards.values())):
        raise _Broken(f"{posixpath.basename(place)} must hold a number or an object of numbers: {text[:80]!r}", output)
    if len(rewards) > 1 and "reward" not in rewards:
        raise _Broken(f"{posixpath.basename(place)} has several numbers, and none is named 'reward'", output)
    return rewards


def _rewarded(rewards: dict[str, float], output: str = "") -> CheckResult:
    reward = rewards.get("reward", next(iter(rewards.values())))
    found: dict[str, Any] = {"reward": reward, "rewards": rewards, "reason": f"reward {reward:g}", "output": output}
    return CheckResult(outcome="passed" if reward >= 1 else "failed", **found)


async def _call(check: Check, context: CheckContext) -> CheckResult:
    assert check.function
    try:
        async with active_timeout(check.timeout or context.session.limits.timeout, "it took over {:g} s"):
            value = await maybe_await(check.function(context))
    except AssertionError as error:
        return CheckResult(
            outcome="failed", reward=0, reason="an assertion failed", output=clip(str(error), MAX_OUTPUT)
        )
    except SandboxLostError:
        raise
    except Exception as error:
        raise _Broken(f"the check raised {type(error).__name__}: {error}") from error
    if isinstance(value, bool):
        return CheckResult(outcome="passed" if value else "failed", reward=value, reason=f"it returned {value}")
    if not (isinstance(value, int | float) and math.isfinite(value)):
        raise _Broken(f"a check must return True, False or a finite number, not {value!r:.60}")
    return _rewarded({"reward": value})
