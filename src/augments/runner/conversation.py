"""What the model sees. Only events change it, so a live run and a replayed log give the same history."""

import json
import re
from collections.abc import Iterable

from augments.core import events
from augments.core.events import Event, Item, ToolFinished
from augments.core.text import encodable_json
from augments.core.tokens import count

_CALLS = (
    *("function_call", "custom_tool_call", "computer_call", "shell_call", "local_shell_call", "apply_patch_call"),
    "mcp_approval_request",
)


def call_id(call: Item) -> str:
    return str(call.get("call_id") or call.get("id"))


def call_name(call: Item) -> str:
    """A call that is not to a function, such as `computer_call`, has only its type."""
    return str(call.get("name") or call["type"])


def failed_result(call: Item, output: str, **metadata: bool) -> ToolFinished:
    """The result of a call that the gate did not finish."""
    return ToolFinished(call_id=call_id(call), tool=call_name(call), success=False, output=output, metadata=metadata)


def calls_to_answer(reply: list[Item]) -> list[Item]:
    """The calls in a reply that the runner must execute. The provider has run any others itself."""
    answered = {item.get("call_id") for item in reply if item.get("type", "").endswith("_output")}
    return [item for item in reply if item.get("type") in _CALLS and call_id(item) not in answered]


def uses_tools(reply: list[Item]) -> bool:
    return any(item.get("type", "").endswith(("_call", "program", "program_output")) for item in reply)


class Conversation:
    """The last reply and its results are kept apart from the earlier items, until the next message or turn."""

    def __init__(self) -> None:
        self.earlier: list[Item] = []
        self.input_length = 0
        """How many of the `earlier` items were given as input. The rest are the model's turns since then."""
        self.reply: list[Item] = []
        self.calls: list[Item] = []
        self.results: dict[str, ToolFinished] = {}
        self.problem: str | None = None
        """Why the last reply cannot be used."""
        self.queued: list[str] = []
        """Messages from the user that wait for the next turn."""
        self.revision = 0
        """Incremented when a message is added or the history is replaced."""
        self.call_ids: set[str] = set()
        self.tool_users: set[str] = set()
        """The names of the agents that have called a tool."""
        self.handoffs: list[tuple[Item, ToolFinished]] = []
        """Each handoff that was taken: its call and its result."""
        self._agent = ""
        self._tokens = self._counted = 0
        self._prompt_tokens: int | None = 0

    def apply(self, event: Event) -> None:
        match event:
            case events.RunStarted():
                self._replace(event.input)
            case events.HistoryReplaced():
                self._replace(event.items)
            case events.RunResumed() if event.message:
                self.queued.append(event.message)
            case events.MessageQueued():
                self.queued.append(event.text)
            case events.MessageAdded():
                self._close_reply()
                self.earlier.append({"role": "user", "content": event.text})
                self.input_length, self.revision = len(self.earlier), self.revision + 1
                if event.from_user and self.queued:
                    self.queued.pop(0)
            case events.TurnStarted():
                self._close_reply()
                self._agent = event.agent
            case events.ModelReplied():
                self._close_reply()
                self.reply, self.calls = event.items, calls_to_answer(event.items)
                self.problem = event.problem
                self.call_ids.update(map(call_id, self.calls))
                if uses_tools(event.items):
                    self.tool_users.add(self._agent)
                # The provider's count replaces the estimate. It includes the prompt.
                self._tokens, self._counted = event.usage.total_tokens, len(self.earlier) + len(self.reply)
                self._prompt_tokens = self._prompt_tokens or None
            case events.ToolFinished() if call := next((c for c in self.calls if call_id(c) == event.call_id), None):
                self.results[event.call_id] = event
                if event.success and "handoff" in event.metadata:
                    self.handoffs.append((call, event))

    def _replace(self, items: list[Item]) -> None:
        self.reply, self.calls, self.results, self.problem = [], [], {}, None
        self.earlier, self.input_length, self.revision = _sendable(items), len(items), self.revision + 1
        self.call_ids.update(map(call_id, events.calls_in(items)))
        self._tokens = self._counted = self._prompt_tokens = 0

    def _close_reply(self) -> None:
        self.earlier += self.last_turn
        self.reply, self.calls, self.results, self.problem = [], [], {}, None

    @property
    def history(self) -> list[Item]:
        return [*self.earlier, *self.last_turn]

    @property
    def last_turn(self) -> list[Item]:
        """The last reply, and then a result for each call. Servers reject a call without a result."""
        reply, outputs = self.reply, []
        for call in self.calls:
            result = self.results.get(call_id(call))
            if call["type"] == "function_call":
                outputs.append(_function_output(call_id(call), result))
            elif result and "output_items" in result.metadata:
                outputs += result.metadata["output_items"]
            else:  # other kinds of result, such as a screenshot, have no way to say that the call was not run
                reply = [item for item in reply if item is not call]
        return [*_sendable(reply), *outputs]

    @property
    def unanswered(self) -> list[Item]:
        return [call for call in self.calls if call_id(call) not in self.results]

    def tokens(self, prompt_tokens: int) -> int:
        """Return the size of the next request in tokens. Items that were counted before are not counted again."""
        history, before = self.history, prompt_tokens if self._prompt_tokens is None else self._prompt_tokens
        total = self._tokens + count(history[self._counted :]) + prompt_tokens - before
        if not self.unanswered:
            self._tokens, self._counted, self._prompt_tokens = total, len(history), prompt_tokens
        return total


def _function_output(call_id: str, result: ToolFinished | None) -> Item:
    output: str | list[Item] = result.output if result else "This call was not run."
    if result and result.attachments:
        output = [{"type": "input_text", "text": result.output}, *result.attachments]
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _sendable(items: Iterable[Item]) -> list[Item]:
    """Fix calls that a server would reject: those with an invalid name, or arguments that are not a JSON object."""
    sendable = []
    for item in items:
        if item.get("type") == "function_call":
            name = re.sub(r"[^A-Za-z0-9_-]", "_", item.get("name") or "_")[:64]
            item = item | {"name": name, "arguments": item["arguments"] if _has_object(item) else "{}"}
        sendable.append(encodable_json(item) if item.get("role") == "assistant" else item)
    return sendable


def _has_object(call: Item) -> bool:
    try:
        return json.dumps(json.loads(call["arguments"]), allow_nan=False).startswith("{")  # NaN and 1e999 are refused
    except (KeyError, TypeError, ValueError, RecursionError):
        return False
