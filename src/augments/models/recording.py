"""Load a scripted model's turns from a script, or from a run's log. In a replay, tool results must match the log."""

import re
import tempfile
from difflib import unified_diff
from pathlib import Path

from pydantic import TypeAdapter

from augments.core import events, journal
from augments.core.documents import SourceFile
from augments.core.errors import FileFormatError, ModelError, StateError
from augments.core.text import clip, decode
from augments.models.history import reply_text
from augments.models.script import ScriptedModel, Turn

# What differs between two runs that did the same: durations, clock times, addresses, and random names.
_NOISE = re.compile(
    r"\d+(\.\d+)? ?(ms|s|secs?|seconds)\b|\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*)?|0x[0-9a-f]{6,}"
    r"|\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b|\b[A-Z][a-z]{2} +\d\d? (?=\d\d:)|(?<![\w:.])\d\d:\d\d(:\d\d)?\b"
    r"|(?<=output-)[0-9a-f]{6}|(?<=placeholder-)[0-9a-f]+|(?<=remembered as )\w+"
    r"|(?<=- \[)\w{10}(?=,)|:[0-9a-f]{8}(?=\])"
)


def _events(path: Path) -> list[events.Event]:
    """A log that has been through an editor or a shell may be UTF-16, or lack its last newline."""
    try:
        text = decode(path.read_bytes()).rstrip()
    except (OSError, UnicodeError) as error:
        raise FileFormatError(f"{path}: {getattr(error, 'strerror', 'this is not UTF-8 or UTF-16')}") from None
    with tempfile.NamedTemporaryFile(buffering=0) as plain:
        plain.write(text.encode() + b"\n" * text.endswith("}"))
        try:
            return list(journal.events(Path(plain.name)))
        except StateError as error:
            raise FileFormatError(str(error).replace(plain.name, str(path))) from None


class Recording:
    def __init__(self, path: Path) -> None:
        self._replies: list[list[events.Item]] = []
        self._results: list[dict[str, str]] = []
        self.task: list[events.Item] = []
        self.window: int | None = None
        for event in _events(path):
            if isinstance(event, events.RunStarted):
                self.task = event.input
            elif isinstance(event, events.ModelReplied):
                self._replies.append(event.items)
                self._results.append({})
            elif isinstance(event, events.TurnStarted):
                self.window = self.window or event.window
            elif isinstance(event, events.ToolFinished) and self._results and "interrupted" not in event.metadata:
                self._results[-1][event.call_id] = event.output
        if not self._replies:
            raise FileFormatError(f"{path} has no reply of a model")

    def turns(self) -> tuple[Turn, ...]:
        turns = []
        for items in self._replies:
            calls = [{call["name"]: call["arguments"]} for call in events.calls_in(items)]
            turns.append(Turn(say=reply_text(items) or (None if calls else ""), call=tuple(calls)))
        return tuple(turns)

    def compare(self, turn: int, results: list[str]) -> None:
        """Raise if the results of this turn's calls are not those of the recording."""
        for call, now in zip(events.calls_in(self._replies[turn - 1]) if turn else (), results, strict=False):
            then = self._results[turn - 1].get(call["call_id"])
            if then is not None and _NOISE.sub("", then) != _NOISE.sub("", now):
                lines = unified_diff(then.splitlines(), now.splitlines(), "recorded", "now", lineterm="", n=1)
                difference, which = clip("\n".join(lines), 2000), f"{call['name']} {clip(call['arguments'], 200)}"
                raise ModelError(f"the replay diverged at turn {turn}, in {which}:\n{difference}")
        if turn == len(self._replies):
            raise ModelError(f"the recording ends after turn {turn}, and the run does not")


def load_script(model: ScriptedModel) -> tuple[tuple[Turn, ...], Recording | None]:
    """Return the turns, and the recording if they come from a log. A bad file raises `FileFormatError`."""
    if not isinstance(model.script, Path):
        return model.script, None
    if model.script.suffix.lower() == ".jsonl":
        recording = Recording(model.script)
        return recording.turns(), recording
    return SourceFile(model.script).load(TypeAdapter(tuple[Turn, ...])), None
