"""Play a script as an openai-agents `Model`."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any

from agents import Model, ModelResponse, Usage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from augments.core.errors import ModelError
from augments.core.events import Item, text_of
from augments.core.text import clip
from augments.models.recording import load_script
from augments.models.script import ScriptedModel, Turn


class Player(Model):
    """Tracks the position in the script, so each run needs its own."""

    def __init__(self, script: ScriptedModel) -> None:
        self._turns, self.recording = load_script(script)
        self._played = 0

    def skip(self, replies: Sequence[Sequence[Item]], redact: Callable[[str], str]) -> None:
        """Skip the turns that a resumed run has already played. A different script starts at its first turn."""

        def comparable(items: Iterable[Item]) -> list[Any]:
            return [
                (item.get("name"), redact(item.get("arguments") or text_of(item)))
                for item in items
                if item["type"] != "reasoning"
            ]

        played = list(map(comparable, replies))
        own = [comparable(item.model_dump() for item in self._output(turn)) for turn in self._turns[: len(played)]]
        self._played = next(n for n in range(len(own), -1, -1) if own[:n] == played[len(played) - n :])

    async def get_response(self, system_instructions: Any, input: Any, *_: Any, **__: Any) -> ModelResponse:
        if self.recording:
            self.recording.compare(self._played, [text_of(item) for item in _last_results(input) if "call_id" in item])
        if self._played == len(self._turns):
            raise ModelError(f"the script has no turn {self._played + 1}; end it with a turn that only has `say`")
        turn = self._turns[self._played]
        self._played += 1
        results = "\n".join(map(text_of, _last_results(input)))
        for expected in turn.expect:
            if expected not in results:
                raise ModelError(
                    f"turn {self._played} of the script expects {expected!r} in the last tool result, "
                    f"which was:\n{clip(results, 2000) or '(none)'}"
                )
        return ModelResponse(output=self._output(turn), usage=Usage(requests=1), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> AsyncIterator[Any]:
        raise ModelError("a scripted model cannot stream")

    def _output(self, turn: Turn) -> list[Any]:
        output: list[Any] = []
        if turn.say is not None:
            text = ResponseOutputText(type="output_text", text=_text(turn.say), annotations=[])
            identity = f"msg_{self._played}"
            output.append(
                ResponseOutputMessage(type="message", id=identity, role="assistant", status="completed", content=[text])
            )
        for index, (name, arguments) in enumerate(pair for call in turn.call for pair in call.items()):
            identity = f"call_{self._played}_{index + 1}"
            output.append(
                ResponseFunctionToolCall(type="function_call", call_id=identity, name=name, arguments=_text(arguments))
            )
        return output


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _last_results(items: list[Any]) -> list[Any]:
    """Return the tool results, and any messages with them, since the model's last reply."""
    since = takewhile(
        lambda item: item.get("type") != "function_call" and item.get("role") != "assistant", reversed(items)
    )
    found = [*since][::-1]
    return found if any(item.get("type") == "function_call_output" for item in found) else []
