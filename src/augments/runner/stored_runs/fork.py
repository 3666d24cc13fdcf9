"""Fork a run: create a new run from the first turns of another."""

import shutil
from collections.abc import Iterator
from contextlib import suppress

from filelock import FileLock

from augments.core import events, journal
from augments.core.errors import ConfigError, StateError
from augments.core.events import Event
from augments.core.state_dir import state_folder, write_whole
from augments.runner.storage import agent_record, checkpoints
from augments.runner.storage.log import RunLog, current_folder
from augments.runner.storage.log_state import LogState


def keeping_runs() -> FileLock:
    """While this is held, no other process removes a run or copies one."""
    return FileLock(state_folder("runs") / "lock")


def _through(logged: list[Event], turn: int) -> list[Event]:
    """Return the events up to the end of `turn`, including its results and checkpoints. Turn 0 is the start."""
    current, end = 0, 1
    for index, event in enumerate(logged):
        current = event.turn if isinstance(event, events.TurnStarted) else current
        if current == turn and isinstance(event, events.ModelReplied | events.ToolFinished | events.ApprovalRequested):
            end = index + 1
    moves_on = (events.TurnStarted, events.RunResumed, events.MessageAdded, events.HistoryReplaced, events.RunFinished)
    while end < len(logged) and not isinstance(logged[end], moves_on):
        end += 1
    queued = [event for event in logged[:end] if isinstance(event, events.MessageQueued)]
    for_later_turns = {*map(id, queued[::-1][: len(LogState.of(logged[:end]).conversation.queued)])}
    return [event for event in logged[:end] if id(event) not in for_later_turns]


def fork(source: RunLog, turn: int | None) -> RunLog:
    with keeping_runs():
        logged = list(source.events())
        whole = LogState.of(logged)
        turn = whole.turns if turn is None else turn
        start = _check_turn(source, whole, turn)
        checkpoints.Checkpoints(source.folder, whole.checkpoint)  # raises if damaged or in a newer format
        return _copy(source, start, _through(logged, turn), f"forked from turn {turn} of {source.run_id}")


def _check_turn(source: RunLog, whole: LogState, turn: int) -> events.RunStarted:
    if not (whole.start and whole.start.input):
        raise ConfigError(f"the run {source.run_id} had no task, so it has no turns")
    if type(turn) is not int or not 0 <= turn <= whole.turns:
        raise ConfigError(f"the run {source.run_id} has turns 0 to {whole.turns}, and no turn {turn!r}")
    return whole.start


def files_at(source: RunLog, turn: int | None) -> checkpoints.Checkpoints:
    """The run's checkpoints as of the end of a turn, or the latest if `turn` is None."""
    if turn is None:
        found = source.checkpoints()
    else:
        logged = list(source.events())
        _check_turn(source, LogState.of(logged), turn)
        found = checkpoints.Checkpoints(source.folder, LogState.of(_through(logged, turn)).checkpoint)
    if found.workspace() is None:
        raise ConfigError(f"the run {source.run_id} has not stored its whole workspace; `diff` shows what it has")
    return found


def fork_files(source: RunLog, size: int, new: RunLog) -> checkpoints.Checkpoints:
    """Give a new run the source's checkpoints up to `size`, but none of its conversation."""
    with keeping_runs():
        try:
            _copy_checkpoints(source, new, size)
        except OSError as error:
            raise StateError(f"cannot copy the files of {source.run_id}: {error}") from error
        held = checkpoints.Checkpoints(new.folder, size)
        held.forget_missing_outputs(share=True)
        return held


def _copy_checkpoints(source: RunLog, new: RunLog, size: int) -> None:
    source.copy_receipt(new)
    if size:
        with (source.folder / checkpoints.NAME).open("rb") as file:
            journal.append(new.folder / checkpoints.NAME, file.read(size), durable=True)


def _copy(source: RunLog, start: events.RunStarted, kept: list[Event], reason: str) -> RunLog:
    state, new = LogState.of(kept), RunLog.create()
    start = start.model_copy(update={"run_id": new.run_id, "parent": source.run_id, "folder": current_folder()})
    try:
        with suppress(FileNotFoundError):
            write_whole(new.folder / agent_record.NAME, (source.folder / agent_record.NAME).read_bytes(), durable=True)
        _copy_checkpoints(source, new, state.checkpoint)
        new.append(start, *kept[1:], *_keep_outputs(new, state), _ending(state, reason))
        new.sync(first=True)
    except (OSError, StateError) as error:
        shutil.rmtree(new.folder, ignore_errors=True)
        raise StateError(f"cannot fork {source.run_id}: {error}") from error
    return new


def _keep_outputs(new: RunLog, state: LogState) -> Iterator[Event]:
    """The source may have dropped build outputs since this turn."""
    held = checkpoints.Checkpoints(new.folder, state.checkpoint)
    if not held.torn:
        held.forget_missing_outputs(share=True)
    if held.size > state.checkpoint:
        yield events.Checkpoint(turn=state.turns, size=held.size)
    if held.lacks:
        yield events.Notice(text=held.lacks)


def _ending(state: LogState, reason: str) -> events.RunFinished:
    if state.conversation.reply and not (state.conversation.calls or state.conversation.problem):
        answer = events.text_of(state.conversation.reply[-1])
        return events.RunFinished(status="completed", reason=reason, final_output=answer, usage=state.usage)
    return events.RunFinished(status="paused" if state.asked else "stopped", reason=reason, usage=state.usage)


def turn_before_last_message(log: RunLog) -> int:
    """Return the turn to fork at in order to undo the user's last message. It is 0 if that message was the task."""
    turn = found = 0
    for event in log.events():
        if isinstance(event, events.TurnStarted):
            turn = event.turn
        elif isinstance(event, events.MessageQueued) or (isinstance(event, events.RunResumed) and event.message):
            found = turn
    return min(found, LogState.of(log.events()).turns)  # that turn may have had no reply
