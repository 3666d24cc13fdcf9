"""Memory as text: for the prompt, for export, and as files in the workspace, which are never read back."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress

from augments.core.events import Event, TurnStarted
from augments.core.text import decode
from augments.memory.limits import MAX_SUMMARY_CHARS
from augments.memory.notes import Note, Summary
from augments.memory.scope import Memory
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.session.placement import Reservation
from augments.sandbox.session.session import SandboxSession
from augments.sandbox.workspace.manifest import File, Mount
from augments.sandbox.workspace.paths import within

_NEWEST = 1000
"""How many of the notes that are not yet consolidated the workspace shows."""
FORMAT = 1


class RawMemories(str):
    """The input of a consolidation. As text, it is the current summary followed by the newer notes."""

    summary: Summary
    """The summary so far."""
    notes: Sequence[Note]
    """The notes that the summary does not cover, oldest first."""


def raw_memories(summary: Summary, notes: Sequence[Note]) -> RawMemories:
    raw = RawMemories("\n\n".join(filter(None, [summary.text.strip(), _listing([note_line(note) for note in notes])])))
    raw.summary, raw.notes = summary, notes
    return raw


def note_line(note: Note) -> str:
    return f"- [{note.id}, {note.type}, {note.created:%Y-%m-%d}] " + note.content.strip().replace("\n", "\n  ")


def _listing(lines: list[str]) -> str:
    return "\n".join(["Notes, oldest first. A later one corrects what came before it.", *lines]) if lines else ""


def digest(summary: str, notes: Sequence[Note], count: int, budget: int) -> str:
    """Fit the summary and the newest of `count` notes in `budget`, reserving half for the summary. List what is cut."""
    summary = summary.strip()
    room = budget - min(len(summary), budget // 2)
    lines: list[str] = []
    for text in map(note_line, reversed(notes)):
        if len(text) >= room and lines:
            break
        lines.insert(0, text if len(text) < room else f"{text[: room - 10]} [cut]")
        room -= len(lines[0]) + 1
    kept = summary[: max(budget - sum(len(text) + 1 for text in lines), 0)]
    missing = [f"{len(summary) - len(kept):,} characters of the summary"] * (kept != summary)
    missing += [f"{count - len(lines):,} older notes"] * (count > len(lines))
    remark = f"[Left out for space: {' and '.join(missing)}. search_memory finds every note.]" if missing else ""
    return "\n\n".join(filter(None, [kept, _listing(lines), remark]))


class Views:
    def __init__(self, session: SandboxSession, folder: str, memory: Memory, budget: int) -> None:
        self._session, self._folder, self._memory, self._budget = session, folder, memory, budget
        self._summary, self._raw = f"{folder}/memory_summary.md", f"{folder}/raw_memories.md"

    async def start(self) -> str:
        """Place the files, and return the summary for the prompt."""
        for_prompt = (await self._pages(await self._workspace_summary()))[self._summary]
        await self._session.place({self._folder: Reservation(), self._summary: File(), self._raw: File()})
        await self.refresh()
        return for_prompt

    async def refresh(self) -> None:
        files = {self._session.locate(path): text.encode() for path, text in (await self._pages()).items()}
        with suppress(OSError):
            await self._session.write_all(files)

    async def _workspace_summary(self) -> str:
        """Read a summary that the user put in the workspace. Skip one in a mount: a command may have written it."""
        session = self._session
        with suppress(OSError):
            real = os.path.relpath((await session.stat(self._summary)).path, session.root)
            if not any(isinstance(entry, Mount) and within(real, at) for at, entry in session.manifest.entries.items()):
                return decode(await session.read(self._summary, length=4 * MAX_SUMMARY_CHARS), "replace")
        return ""

    async def _pages(self, preface: str = "") -> dict[str, str]:
        summary, notes = await self._memory.summary(), await self._memory.unconsolidated()
        newest = notes[-_NEWEST:]
        text = "\n\n".join(part.strip() for part in (preface.replace("\r\n", "\n"), summary.text) if part.strip())
        return {self._summary: digest(text, newest, len(notes), self._budget), self._raw: raw_memories(summary, newest)}


class Transcript:
    def __init__(self, context: CapabilityContext, folder: str) -> None:
        self._session, self._services = context.session, context.services
        self._folder, self._path = folder, f"{folder}/{context.services.run_id}.jsonl"
        self._events: list[Event] = []

    async def start(self) -> None:
        await self._session.place({self._folder: Reservation(), self._path: File()})
        self._services.follow(self._events.append)

    async def add_turn(self) -> None:
        turns = [event.turn for event in self._events if isinstance(event, TurnStarted)]
        if not turns:
            return
        events = [event.model_dump(exclude={"attachments"}) for event in self._events]
        self._events.clear()
        line = {"format": FORMAT, "rollout_id": self._services.run_id, "turn": turns[-1], "events": events}
        data, path = json.dumps(line, default=str).encode() + b"\n", self._session.locate(self._path)
        with suppress(OSError):  # a command may have broken this copy; the log on the host is complete
            try:
                await self._session.append(path, data)
            except FileNotFoundError:
                await self._session.write(path, data)
