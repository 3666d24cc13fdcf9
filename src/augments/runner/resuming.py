"""Pick a stored run up where its log ends."""

from collections.abc import Mapping

from augments.core.errors import ConfigError, StateError, unknown
from augments.core.events import Notice, ToolFinished
from augments.core.tools import Answer, Approval, ApprovalRequest, Approver, settle
from augments.policy.redaction import holds_mask
from augments.runner.checkpoints import TORN
from augments.runner.control import Unanswered
from augments.runner.past import Past
from augments.runner.state import RunState

Answers = bool | Approval | Mapping[str, Answer]

_UNKNOWN = (
    "the run was interrupted during this call, so its outcome is unknown. It was not run again. "
    "Check what it did before you repeat it."
)
_FILES_LOST = "What the last calls wrote to the workspace was lost in a crash. Check those files before you go on."
_ALTERED = "this call was not run: the run was interrupted, and its stored arguments have a secret masked."


def check(state: RunState, message: str | None, answers: Answers | None) -> None:
    past = state.past
    if message is not None and not (isinstance(message, str) and message.strip()):
        raise ConfigError("a message must be text that is not blank")
    if not (answers is None or isinstance(answers, bool | Approval | Mapping)):
        raise ConfigError("approve must be a callback, True, False, or a mapping of call ids to answers")
    if not (past.start and past.start.input):
        raise ConfigError(f"the run {state.run_id} had no task, so it cannot be resumed")
    if state.checkpoints.torn and not state.checkpoints.size:
        raise StateError(f"{state.checkpoints.file} has no whole checkpoint, so there is no workspace to go on from")
    if not past.checkpoint and state.log.changes():
        raise StateError(f"{state.log.file} is cut short, so the run cannot be resumed; `apply` still has its changes")
    if past.ending and past.ending.status == "completed" and not message:
        raise ConfigError(f"the run {state.run_id} has completed; give a message to go on from there")
    if answers is not None and not past.asked:
        raise ConfigError(f"no call of the run {state.run_id} waits for approval")
    for call_id in answers.keys() - past.asked.keys() if isinstance(answers, Mapping) else ():
        raise ConfigError(unknown("pending call", call_id, past.asked))


def begin(state: RunState, message: str | None) -> None:
    """Log the resume. What stays in `past.reply` is played again, and the gate gives the results that it has."""
    past = state.past
    state.log.mend()
    state.checkpoints.mend(past.checkpoint)
    state.checkpoints.receipts.forget_newer()
    status, reason = (past.ending.status, past.ending.reason) if past.ending else (None, None)
    state.go_on(message, after_an_end=status in ("stopped", "completed"))
    if state.checkpoints.torn:
        state.emit(Notice(text=TORN))
        state.tell(_FILES_LOST)
    _fail_unrepeatable_calls(state)
    if past.reply and not past.calls and status == "stopped" and not message:
        state.tell(f"The run had stopped ({reason}). Go on.")
    if not past.unanswered and (past.calls or message or past.unsent or status == "stopped"):
        past.close_reply()
    state.items = past.items


def _fail_unrepeatable_calls(state: RunState) -> None:
    past = state.past
    for call in past.unanswered:
        call_id = call["call_id"]
        if call_id in past.started or holds_mask(call["arguments"]):
            why = _UNKNOWN if call_id in past.started else _ALTERED
            past.results[call_id] = ToolFinished(
                call_id=call_id,
                tool=call["name"],
                success=False,
                output=f"Error: {why}",
                metadata={"interrupted": True},
            )
            state.emit(past.results[call_id])


def approver(past: Past, answers: Answers | None, otherwise: Approver | None) -> Approver | None:
    """Answers cover only the calls that were waiting, with the arguments that were shown."""
    given: dict[str, Answer]
    given = dict.fromkeys(past.asked, answers) if isinstance(answers, bool | Approval) else dict(answers or {})
    shown = {call_id: past.asked[call_id].arguments for call_id in given}

    async def approve(request: ApprovalRequest) -> Answer:
        if request.id in given and request.arguments == shown[request.id]:
            return given.pop(request.id)
        if otherwise is None:
            raise Unanswered(request.reason)
        return await settle(otherwise(request))  # type: ignore[no-any-return]

    return approve if given else otherwise
