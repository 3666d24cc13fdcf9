"""The tool interface. A tool declares its effect and does its work. The gate does all checks and logging."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, StrEnum
from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from augments.core.errors import ToolError
from augments.core.spec import Spec

A = TypeVar("A")


class Effect(StrEnum):
    """The most that a tool can do, from weakest to strongest."""

    READ = "read"
    """Changes nothing."""
    EXECUTE = "execute"
    """Runs programs in the sandbox."""
    WRITE = "write"
    """Changes workspace files."""
    EXTERNAL = "external"
    """Acts outside the sandbox. This is the default for a tool that declares no effect."""


MODES = {"ask": {Effect.READ}, "plan": {Effect.READ, Effect.EXECUTE}, "agent": set(Effect)}
"""The effects that each mode of an agent allows."""


@dataclass(frozen=True)
class CapabilityResult:
    """How a call ended."""

    success: bool
    """False if the call was refused, or the tool failed."""
    data: Any = None
    """What the model reads after a success: text as it is, and anything else as JSON."""
    _: KW_ONLY
    error: str | None = None
    """What the model reads after a failure."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """For programs and the log, such as an exit code. The model does not see it."""
    attachments: tuple[dict[str, Any], ...] = ()
    """Images and files for the model, as `input_image` and `input_file` content parts."""

    @property
    def text(self) -> str:
        """The result as the model reads it."""
        if not self.success:
            return f"Error: {self.error}"
        if isinstance(self.data, str):
            return self.data
        return to_json(self.data, fallback=str, bytes_mode="base64").decode()


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """One call of a tool, as the gate judges it."""

    id: str
    """Unique in the run. Events name it as `call_id`."""
    tool: str
    """The tool's name."""
    arguments: dict[str, Any]
    """As the model wrote them, parsed from JSON."""
    effect: Effect
    """The tool's effect."""
    resources: tuple[str, ...] = ()
    """What it touches, such as `workspace:file:README.md`."""


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest(ToolCall):
    """A call that waits for approval. An answer covers exactly these arguments."""

    reason: str = ""
    """Why it needs approval."""
    diff: str | None = None
    """What the call would change, if its tool can tell."""


class Approval(Enum):
    """What an approver can return besides True, False and a reason to refuse."""

    FOR_GOOD = "for good"
    """Allow a host in this agent's later runs too. For a tool's call it is the same as True."""


HOST_TOOL, HOST_CALL = "sandbox.network", "call_host_"
"""The `tool` of a request to reach a host, and how its id starts."""

ASK_USER = "ask_user"
"""The `tool` of a request that is a question. A string is then the answer, not a reason to refuse."""

Answer = bool | str | Approval
Approver = Callable[[ApprovalRequest], Answer | Awaitable[Answer]]
"""Returns True, False, or a reason to refuse."""


class ApprovalPending(Exception):
    """Nobody can approve the call now, so it waits and the run pauses."""


class FatalError(Exception):
    """Wraps an error that must end the run, instead of going back to the model as a tool's result."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Tool(ABC, Generic[A]):
    """A function that a model can call. A subclass sets the fields and writes `run`. `A` is its `parameters`."""

    name: str
    """Up to 64 letters, digits, `_` and `-`, and unique in the agent."""
    description: str
    """The description that the model sees."""
    parameters: type[BaseModel] = Spec
    """The model of its arguments. By default it has none."""
    effect: Effect = Effect.EXTERNAL
    """The most that it can do, which the mode and the leases must allow."""
    whole_result: bool = False
    """Set it if a truncated result is of little use. The result may then fill a third of the model's context window."""
    sequential: bool = False
    """Whether it must end before the next call starts. That always holds for a write and for a command."""
    takes_masks: bool = False
    """Whether its arguments may contain redaction masks, because they do no harm or the tool restores them."""

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of its arguments, as the model gets it."""
        return _schema(self.parameters)

    def validate(self, arguments: dict[str, Any]) -> A:
        """Return the parsed arguments that the other methods take, or raise `ToolError` with what is wrong."""
        try:
            return self.parameters.model_validate(arguments)  # type: ignore[return-value]
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, p['loc'])) or 'arguments'}: {p['msg']}" for p in error.errors())
            raise ToolError(f"bad arguments for {self.name}: {'; '.join(problems)}") from None

    def resources(self, arguments: A) -> tuple[str, ...]:
        """What this call touches, such as `workspace:file:README.md`."""
        return ()

    async def real_resources(self, arguments: A) -> tuple[str, ...]:
        """Like `resources`, but with links resolved. It is used when the agent has leases of its own."""
        return self.resources(arguments)

    async def preview(self, arguments: A) -> str | None:
        """A diff for whoever is asked to approve the call."""
        return None

    async def screen(self, arguments: A, call: ToolCall) -> str | None:
        """Return why this call needs approval, or None. Raise `ToolError` to forbid it."""
        return None

    @abstractmethod
    async def run(self, arguments: A, call: ToolCall) -> Any:
        """Return what the model should read, or a whole `CapabilityResult`. An exception fails only this call."""


class QuestionTool(Tool[A]):
    """A tool whose result is the user's answer. The question is sent as an approval request, so `run` is not used."""

    effect = Effect.READ
    sequential = True

    async def run(self, arguments: A, call: ToolCall) -> Any:
        raise ToolError("the user was not asked, since a hook approved this call")


@cache
def _schema(parameters: type[BaseModel]) -> dict[str, Any]:
    """Return the JSON Schema without the parts that cost tokens but do not help the model, such as titles."""
    schema = parameters.model_json_schema()
    schema.pop("title", None)
    schema.pop("description", None)
    for argument in schema["properties"].values():
        argument.pop("title", None)
        if argument.get("default", ...) is None:
            del argument["default"]
            others = [choice for choice in argument.get("anyOf", ()) if choice != {"type": "null"}]
            if len(others) == 1:
                del argument["anyOf"]
                argument.update(others[0])
    return schema
