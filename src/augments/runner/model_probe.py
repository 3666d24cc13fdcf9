"""Try an agent's real model on a few small tasks. It gets none of the agent's files, tools or credentials."""

import base64
import re
import secrets
import struct
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from augments.agent.definition import SandboxAgent
from augments.core import events
from augments.core.errors import AugmentsError
from augments.core.text import clip
from augments.core.tools import CapabilityResult
from augments.runner.runner import Runner
from augments.runner.storage.log import RunLog
from augments.sandbox.capabilities.authoring.functions import tool
from augments.sandbox.session.health import Check

_FILLER = "The doors of this building are checked every morning, and nothing here needs an answer. "
"""Pads a tool result, since providers cache only a long prefix."""

Outcome = tuple[bool, str]


async def check_model(declared: SandboxAgent) -> list[Check]:
    """Test the agent's model. Only the `tools` and `resume` checks must pass: an agent works without the others."""
    return [check async for check in _Suite(declared).run()]


class _Suite:
    def __init__(self, declared: SandboxAgent) -> None:
        self._codes = {door: str(10_000 + secrets.randbelow(90_000)) for door in "abc"}
        self._filler = ""
        self._run_id = ""

        @tool(effect="read")
        async def door_code(door: str) -> str:
            """Get the code of door a, b or c."""
            return f"The code is {self._codes.get(door.lower()[-1:], 'unknown')}. {self._filler}"

        self._agent = SandboxAgent(
            name="doctor",
            model=declared.model,
            model_settings=declared.model_settings.replace(tool_choice=None),
            sandbox=declared.sandbox.replace(network=None),
            capabilities=(),
            tools=(door_code,),
        ).replace(budget={"turns": 6, "tokens": 150_000})

    async def run(self) -> AsyncIterator[Check]:
        steps: list[tuple[str, Callable[[], Awaitable[Outcome]], bool]] = [
            ("tools", self._tools, True),
            ("parallel calls", self._parallel, False),
            ("resume", self._resume, True),
            ("cache", self._cache, False),
            ("compaction", self._compaction, False),
            ("images", self._images, False),
            ("cut reply", self._cut, False),
        ]
        for name, step, required in steps:
            try:
                passed, message = await step()
            except AugmentsError as error:
                passed, message = False, str(error)
            yield Check(f"model: {name}", passed, message, required=required)
            if required and not passed:
                return

    def _logged(self, kind: type[events.Event]) -> list[Any]:
        return [event for event in RunLog.find(self._run_id).events() if isinstance(event, kind)]

    async def _tools(self) -> Outcome:
        window = await _window(self._agent)
        self._filler = _FILLER * min(150, (window or 200_000) // 300)
        result = await Runner.run(self._agent, "Use door_code to get the codes of doors a and b, and tell me both.")
        self._run_id = result.run_id
        if any(self._codes[door] in str(result.final_output) for door in "ab"):
            return True, f"it called a tool and used the result; its window is {window or 'unknown'}"
        why = result.reason or f"it answered {clip(str(result.final_output), 200)!r}"
        return False, f"{why}; see run {result.run_id}"

    async def _parallel(self) -> Outcome:
        most = max(len(events.calls_in(reply.items)) for reply in self._logged(events.ModelReplied))
        return most > 1, "it made two calls in one reply" if most > 1 else "it made one call at a time"

    async def _resume(self) -> Outcome:
        result = await Runner.resume(self._run_id, "Now get the code of door c.", agent=self._agent)
        kept = sum(item["type"] == "reasoning" for reply in self._logged(events.ModelReplied) for item in reply.items)
        if result.status != "completed":
            return False, f"{result.reason}; see run {result.run_id}"
        return True, f"the server took the stored conversation, with {kept} reasoning items"

    async def _cache(self) -> Outcome:
        usage = self._logged(events.ModelReplied)[-1].usage
        return usage.cached_tokens > 0, f"{usage.cached_share:.0%} of the last request was read from the cache"

    async def _compaction(self) -> Outcome:
        size = self._logged(events.ModelReplied)[-1].usage.input_tokens
        compaction = {"type": "compaction", "policy": {"type": "static", "threshold": size * 4 // 5}}
        compacting = self._agent.replace(capabilities=[compaction])
        result = await Runner.resume(self._run_id, "Tell me the last code again.", agent=compacting)
        failures = [notice.text for notice in self._logged(events.Notice) if "summary" in notice.text]
        if failures or not self._logged(events.HistoryReplaced) or result.status != "completed":
            return False, next(iter(failures), result.reason or "the conversation was too short to compact")
        return True, "it wrote a summary, and went on from it"

    async def _images(self) -> Outcome:
        @tool(effect="read")
        async def picture() -> CapabilityResult:
            """Look at the picture."""
            url = f"data:image/png;base64,{base64.b64encode(_red_png()).decode()}"
            return CapabilityResult(True, "The picture.", attachments=({"type": "input_image", "image_url": url},))

        result = await Runner.run(self._agent.replace(tools=[picture]), "Look at the picture. What colour is it?")
        seen = bool(re.search(r"\bred\b", str(result.final_output), re.IGNORECASE))
        return seen, "it saw an image from a tool" if seen else f"it did not see the image; see run {result.run_id}"

    async def _cut(self) -> Outcome:
        brief = self._agent.replace(
            tools=[], model_settings=self._agent.model_settings.replace(max_tokens=16), budget={"turns": 1}
        )
        result = await Runner.run(brief, "Write the numbers from 1 to 300, in words.")
        noticed = any(getattr(event, "problem", None) == "cut" for event in RunLog.find(result.run_id).events())
        return (
            noticed,
            "the server says when a reply is cut" if noticed else "a reply of 16 tokens was not marked as cut",
        )


async def _window(agent: SandboxAgent) -> int | None:
    async with Runner.bind(agent) as bound:
        window: int | None = await bound.get("agent").context.services.context_window()
    return window


def _red_png(side: int = 64) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), (b"\0" + b"\xff\0\0" * side) * side
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
