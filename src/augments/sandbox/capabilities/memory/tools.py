"""The memory tools. Only the model reaches the store; commands in the sandbox cannot."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from augments.core.errors import ToolError
from augments.core.services import RunServices
from augments.core.spec import Spec
from augments.core.tools import Effect, Tool, ToolCall
from augments.memory.limits import MAX_NOTE_CHARS, MAX_QUESTION_CHARS
from augments.memory.notes import MemoryType
from augments.memory.scope import Memory
from augments.sandbox.capabilities.memory.views import Views, note_line


@dataclass(frozen=True)
class Memories:
    persistent: Memory
    working: Memory
    views: Views
    services: RunServices


class _Note(Spec):
    content: str = Field(pattern=r"\S", max_length=MAX_NOTE_CHARS)
    type: MemoryType | None = None
    """episodic: what happened. semantic (the default): a fact. procedural: how to. working: for this run only."""


class _Question(Spec):
    query: str = Field(max_length=MAX_QUESTION_CHARS)
    type: MemoryType | None = None


class _Id(Spec):
    id: str = Field(max_length=100)


class _MemoryTool(Tool[Any]):
    effect = Effect.WRITE
    takes_masks = True

    def __init__(self, memories: Memories) -> None:
        self._memories = memories

    def resources(self, arguments: Any) -> tuple[str, ...]:
        return (f"memory:{self._memories.persistent.scope}",)


class RememberTool(_MemoryTool):
    name = "remember"
    description = "Keep a note for later runs. It must make sense alone."
    parameters = _Note

    async def run(self, arguments: _Note, call: ToolCall) -> str:
        memories = self._memories
        memory = memories.working if arguments.type == "working" else memories.persistent
        content, metadata = memories.services.redact(arguments.content), {"run_id": memories.services.run_id}
        note = await memory.store(content, type=arguments.type or "semantic", metadata=metadata)
        await memories.views.refresh()
        return f"remembered as {note.id}"


class SearchMemoryTool(_MemoryTool):
    name = "search_memory"
    description = "Find notes with a plain question."
    parameters = _Question
    effect = Effect.READ

    async def run(self, arguments: _Question, call: ToolCall) -> str:
        both = (self._memories.working, self._memories.persistent)
        hits = [hit for memory in both for hit in await memory.search(arguments.query, type=arguments.type)]
        return "\n".join(map(note_line, hits)) or "No note matches."


class ForgetTool(_MemoryTool):
    name = "forget"
    description = "Delete a note that is wrong or out of date."
    parameters = _Id

    async def run(self, arguments: _Id, call: ToolCall) -> str:
        memories = self._memories
        if not (await memories.working.forget(arguments.id) or await memories.persistent.forget(arguments.id)):
            raise ToolError(f"there is no note {arguments.id!r}; search_memory gives each note's id")
        await memories.views.refresh()
        summarised = (await memories.persistent.summary()).text
        return "forgotten" + (". If the summary says it too, remember a correction." if summarised else "")
