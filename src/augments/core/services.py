"""The interface that a run offers to its capabilities, so that they never import the Runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from augments.core.errors import ModelError
from augments.core.events import Event, Item

NOTICE = "[Notice from the harness, not from the user] "
"""The prefix of a message that has the user's role but was not written by the user."""


class RunServices(ABC):
    """The run that a capability is bound in, as its `context.services`."""

    run_id: str
    """The run's id."""
    agent_name: str
    """The agent's `name`."""
    mode: str
    """`ask`, `plan` or `agent`."""
    agent_file: Path | None
    """The file that the agent was read from, if it was."""
    info: Any
    """What the caller passed as `info=`. The model never sees it."""
    shared: dict[Any, Any]
    """State shared by this run's capabilities. They choose their own keys."""
    max_result: int = 40_000
    """How many characters of one tool result the model reads."""
    overflowed: bool = False
    """Whether before-turn hooks are running again because the model refused the request as too long."""

    @abstractmethod
    def credential(self, name: str) -> Any:
        """One of the agent's `CredentialHandle`s, unlocked, for `with_credential`."""

    @abstractmethod
    def redact(self, text: str) -> str:
        """Mask secrets. The gate does so for every result; call it before cutting a text, or storing one."""

    @abstractmethod
    def restore(self, text: str, original: str) -> str:
        """Put back the masked secrets that `original` holds. Any other mask raises `ToolError`."""

    @abstractmethod
    def emit(self, event: Event) -> None:
        """Add an event, such as a `Notice`, to the log and to the stream. A custom type raises `CapabilityError`."""

    def output_stream(self, call_id: str) -> Callable[[bytes], None]:
        """Return a function that streams a call's output as `ToolOutput` events. Give it `b""` at the end."""
        return lambda data: None

    @abstractmethod
    def follow(self, listener: Callable[[Event], None]) -> None:
        """Pass each event of the log to `listener`: those so far, then each as it is added."""

    @property
    @abstractmethod
    def history(self) -> Sequence[Item]:
        """The conversation as the model will see it on this turn."""

    @abstractmethod
    def full_history(self) -> Iterator[Item]:
        """Yield the whole conversation from the log, including items that were replaced. This call blocks."""

    @abstractmethod
    async def replace_history(self, items: Sequence[Item], reason: str) -> None:
        """Replace the conversation with `items`. Call it in a before-turn hook; the log keeps the old ones."""

    @abstractmethod
    def tell(self, text: str) -> None:
        """Add a message to the conversation before the next turn."""

    @abstractmethod
    def request_tokens(self) -> tuple[int, int]:
        """The size of this turn's request: all of it, and the part that is prompt and tool schemas."""

    @abstractmethod
    async def context_window(self, model: Any = None) -> int | None:
        """How many tokens a model accepts, if that is known. The default is the agent's own."""

    async def price_tier(self) -> int | None:
        """The size of request above which the agent's model costs more for each token, if there is one."""
        return None

    async def ask_aside(self, items: Sequence[Item]) -> str:
        """Send other items with this turn's prompt and tools, so that the provider's cache is used. Return the text.

        The conversation does not change. It counts toward the budget. A truncated reply raises `ModelError`.
        """
        raise ModelError("ask_aside needs a turn in progress, and this run has none")

    @abstractmethod
    async def ask_model(self, instructions: str, text: str, *, model: Any = None) -> str:
        """Put one question to a model, outside the conversation. It counts toward the budget.

        A truncated reply raises `ModelError`.
        """
