"""Continue a stored run from where its log ends."""

from collections.abc import Mapping

from augments.core.errors import ConfigError, RunFinishedError, StateError, unknown
from augments.core.events import Checkpoint, Notice, RunResumed
from augments.core.text import encodable
from augments.core.tools import ASK_USER, Answer, Approval, ApprovalRequest, Approver
from augments.policy.redaction import holds_mask
from augments.runner.context import Run
from augments.runner.conversation import call_id, call_name, failed_result
from augments.runner.gate.approvals import ask_approver
from augments.runner.storage.checkpoints import TORN
from augments.runner.storage.log import RunLog
from augments.runner.storage.log_state import LogState

Answers = Answer | Mapping[str, Answer]

_BAD_ANSWERS = "approve must be a callback, True, False, or a mapping of call ids to answers"
_UNKNOWN = (
    "the run was interrupted during this call, so its outcome is unknown. It was not run again. "
    "Check what it did before you repeat it."
)
_FILES_LOST = "What the last calls wrote to the workspace was lost in a crash. Check those files before you go on."
_ALTERED = "this call was not run: the run was interrupted, and its stored arguments have a secret masked."


def check_text(message: object) -> None:
    if not (isinstance(message, str) and message.strip()):
        raise ConfigError("a message must be text that is not blank")


def check_resumable(stored: RunLog, state: LogState) -> None:
    if not (state.start and state.start.input):
        raise ConfigError(f"the run {stored.run_id} had no task, so it cannot be resumed")
    if not state.checkpoint and stored.changes():
        raise StateError(f"{stored.file} is cut short, so the run cannot be resumed; `apply` still has its changes")


def check_arguments(stored: RunLog, state: LogState, message: str | None, answers: Answers | None) -> None:
    if message is not None:
        check_text(message)
    if not isinstance(answers, bool | Approval | Mapping | str | None):
        raise ConfigError(_BAD_ANSWERS)
    if isinstance(answers, str) and not any(asked.tool == ASK_USER for asked in state.asked.values()):
        raise ConfigError(f"no question of the run {stored.run_id} waits for a text answer; {_BAD_ANSWERS}")
    check_resumable(stored, state)
    has_completed = state.ending and state.ending.status == "completed" and not state.conversation.queued
    if has_completed and not message:
        raise RunFinishedError(f"the run {stored.run_id} has completed; give a message to continue it")
    if answers is not None and not state.asked:
        raise ConfigError(f"no call of the run {stored.run_id} waits for approval")
    if isinstance(answers, Mapping) and (unknown_ids := [id for id in answers if id not in state.asked]):
        raise ConfigError(unknown("pending call", unknown_ids[0], state.asked))


async def check_message(run: Run, message: str) -> None:
    """A later message must pass the input guardrails before it is logged."""
    from augments.runner.agents_sdk.guardrails import check_message

    await check_message(run.agent.name, run.agent.input_guardrails, message, run.options.info)


def repair(run: Run) -> None:
    """Cut off what a crash has left half written."""
    checkpoints = run.checkpoints
    if checkpoints.torn and not checkpoints.size:
        raise StateError(f"{checkpoints.file} has no complete checkpoint, so the workspace cannot be restored")
    run.log.stored.repair()
    checkpoints.repair(run.state.checkpoint)
    checkpoints.receipts.forget_newer()


def report_losses(run: Run) -> None:
    """Tell the user and the model about files that the workspace will lack."""
    checkpoints, size = run.checkpoints, run.checkpoints.size
    if checkpoints.torn:
        run.log.emit(Notice(text=TORN))
        run.services.tell(_FILES_LOST)
    # A checkpoint may have dropped old outputs just before a crash, without being recorded in the log.
    checkpoints.forget_missing_outputs(share=False)
    if checkpoints.size > size:
        run.log.emit(Checkpoint(turn=run.state.turns, size=checkpoints.size))
    if checkpoints.lacks:
        run.log.emit(Notice(text=checkpoints.lacks))
        run.services.tell(f"Build again if you need to: {checkpoints.lacks}.")


def mark_resumed(run: Run, message: str | None = None) -> None:
    """Log the resume. A spent budget is reset, but only if the run had stopped, completed or been interrupted."""
    conversation, ending = run.conversation, run.state.ending
    fresh = bool(ending and ending.status in ("stopped", "completed", "interrupted") and run.budget.renew_if_spent())
    run.log.emit(RunResumed(run_id=run.log.run_id, message=message and encodable(message), fresh_budget=fresh))
    _fail_unrepeatable_calls(run)
    refused = any("refusal" in part for item in conversation.reply if "role" in item for part in item["content"])
    ends_with_model = conversation.problem is not None or (conversation.reply and not conversation.calls)
    if ending and (ending.status == "stopped" or refused) and ends_with_model and not conversation.queued:
        run.services.tell(f"The run had stopped ({ending.reason}). Go on.")
        run.services.deliver_messages()  # so that the loop does not treat the same reply as the answer


def _fail_unrepeatable_calls(run: Run) -> None:
    for call in run.conversation.unanswered:
        if (started := call_id(call) in run.state.started) or holds_mask(repr(call)):
            output = f"Error: {_UNKNOWN if started else _ALTERED}"
            run.log.emit(failed_result(call, output, interrupted=True))
            if call["type"] != "function_call":  # the model does not see such a call's result
                run.services.tell(f"About your last {call_name(call)}: {output}")


def approver(state: LogState, answers: Answers | None, otherwise: Approver | None) -> Approver | None:
    """An answer covers only a call that was waiting, with the arguments that the user was shown."""
    given: dict[str, Answer] = dict.fromkeys(state.approved, True)
    if isinstance(answers, Mapping):
        given |= answers
    elif isinstance(answers, str):
        given |= {id: answers for id, asked in state.asked.items() if asked.tool == ASK_USER}
    elif answers is not None:
        given |= dict.fromkeys(state.asked, answers)
    shown = {id: asked.arguments for id, asked in (state.approved | state.asked).items()}

    async def approve(request: ApprovalRequest) -> Answer:
        if request.id in given and request.arguments == shown[request.id]:
            return given.pop(request.id)
        return await ask_approver(otherwise, request)

    return approve if given else otherwise
