"""What every wire format takes and returns. Items are always in the format of OpenAI's Responses API."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import agents

from augments.core.errors import ModelError
from augments.core.events import Item
from augments.models.schemas import Json, portable

NO_ID = "__fake_id__"
"""openai-agents' id for an item that came from another API. It removes the id before it calls the Responses API."""

Progress = Callable[[str, int], None]
"""Called for each chunk of a stream, with its text for the user and the number of characters that it adds."""


@dataclass(frozen=True)
class Request:
    instructions: str | None
    items: Sequence[Item]
    settings: agents.ModelSettings
    tools: Sequence[agents.Tool] = ()
    output_schema: agents.AgentOutputSchemaBase | None = None
    handoffs: Sequence[agents.Handoff[Any, Any]] = ()
    tracing: agents.ModelTracing = agents.ModelTracing.DISABLED
    prompt: Any = None
    cache_key: str | None = None
    """The same for requests that share a prefix. None for one that is not worth caching."""

    def functions(self) -> list["Function"]:
        """The tools and handoffs, for an API that has no hosted tools."""
        found = []
        for tool in self.tools:
            if not isinstance(tool, agents.FunctionTool):
                raise ModelError(f"the tool {tool.name!r} needs OpenAI's Responses API")
            found.append(Function(tool.name, tool.description, tool.params_json_schema, tool.strict_json_schema))
        return found + [
            Function(h.tool_name, h.tool_description, portable(h.input_json_schema), False) for h in self.handoffs
        ]

    @property
    def json_schema(self) -> Json | None:
        schema = self.output_schema
        return None if schema is None or schema.is_plain_text() else schema.json_schema()

    @property
    def effort(self) -> str | None:
        return self.settings.reasoning.effort if self.settings.reasoning else None


class Function(NamedTuple):
    name: str
    description: str
    schema: Json
    strict: bool


@dataclass
class Reply:
    items: list[Item] = field(default_factory=list)
    ending: Literal["stop", "cut", "filtered", "malformed_call"] = "stop"
    input_tokens: int = 0
    """All of them, including those that were read from the cache or written to it. 0 if the server does not say."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """What the server says that it charged."""


class Wire(ABC):
    """`origin` names the provider and the model. Reasoning is tagged with it, and sent back only to that model."""

    origin: str | None = None
    traces_itself = False

    @abstractmethod
    async def send(self, request: Request, progress: Progress | None) -> Reply:
        """Stream if there is a `progress`."""

    def adapt(self, complaint: str) -> bool:
        """Stop sending a default that the server's 400 error rejects. Return True to try again."""
        return False

    def can_read(self, reasoning: Item) -> bool:
        return self.origin is not None and (reasoning.get("provider_data") or {}).get("origin") == self.origin

    async def close(self) -> None:  # noqa: B027  most have something to close
        pass


def message(text: str = "", refusal: str = "") -> Item:
    part = (
        {"type": "refusal", "refusal": refusal} if refusal else {"type": "output_text", "text": text, "annotations": []}
    )
    return {"type": "message", "id": NO_ID, "role": "assistant", "status": "completed", "content": [part]}


def function_call(call_id: str, name: str, arguments: str) -> Item:
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def reasoning(origin: str | None, **data: Any) -> Item:
    """`data` is what the server sent. It must be sent back unchanged."""
    return {"type": "reasoning", "id": NO_ID, "summary": [], "provider_data": {"origin": origin, **data}}


def parts_of(item: Item) -> list[Item]:
    """The content of a message or of a tool's result, as a list of parts."""
    content = item.get("content") or item.get("output") or ""
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else list(content)
