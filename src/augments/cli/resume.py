"""augments resume"""

from functools import partial
from typing import Annotated

import typer

from augments.cli import options
from augments.cli.asking import unlock
from augments.core.errors import ConfigError


@options.shared(options.MODEL, options.SANDBOX)
def command(
    flags: options.Flags,
    run: options.Run = None,
    message: Annotated[
        str | None, typer.Argument(metavar="MESSAGE", help="More to tell the agent, or a call's id.")
    ] = None,
    approve: Annotated[bool, typer.Option("--approve", help="Approve the calls that wait, or one by id.")] = False,
    for_good: Annotated[bool, typer.Option("--for-good", help="Approve, and allow a host in later runs too.")] = False,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse them, or one by id.")] = False,
    apply: options.Apply = False,
    as_json: options.Json = False,
) -> None:
    """Go on with a run that was paused, stopped or cut off, or give a finished one a new message."""
    from augments.agent.overrides import override
    from augments.cli.outcome import Work, carry_out
    from augments.cli.progress import Progress
    from augments.core.tools import Approval
    from augments.runner import lifecycle
    from augments.runner.resume import Answers
    from augments.runner.storage import agent_record
    from augments.runner.storage.log import RunLog
    from augments.runner.storage.saved_run import SavedRun

    approve = approve or for_good
    if approve and deny:
        raise ConfigError("give one of --approve and --deny")

    def prepare(progress: Progress) -> Work:
        log, said = RunLog.find(run), message or None
        answers: Answers | None = None
        if approve or deny:
            answers = answer = Approval.FOR_GOOD if for_good else approve
            # A mistyped id must not be taken for a yes to all, with the id as a message.
            if said and (said.startswith("call_") or said in SavedRun.of(log.events()).asked):
                answers, said = {said: answer}, None
        with options.blaming_flags():
            agent = override(agent_record.load(log.folder), **flags)
        unlock(*(handle.store for handle in agent.credentials))
        return partial(lifecycle.resume, agent, log, progress.options(), said, answers)

    raise typer.Exit(carry_out(prepare, apply=apply, as_json=as_json))
