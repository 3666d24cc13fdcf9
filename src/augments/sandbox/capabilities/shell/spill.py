"""Output that is too long for a model goes to a file, which it can page."""

import secrets
from collections import deque
from typing import Any

from augments.core.tasks import to_thread
from augments.core.text import clip
from augments.sandbox.capabilities.base import CapabilityContext
from augments.sandbox.capabilities.shell.reports import plain
from augments.sandbox.session.process import Capture

MAX_SHOWN = 30_000
"""Characters, which is about 10,000 tokens."""
_KEPT_FILES = 16


class Spill:
    def __init__(self, context: CapabilityContext) -> None:
        self._session, self._services = context.session, context.services
        self._files: deque[str] = deque()

    async def shown(self, output: Capture) -> tuple[str, dict[str, Any]]:
        """What the model reads of the output, and the result's metadata."""
        data, room = bytes(output), max(min(MAX_SHOWN, self._services.max_result - 600), 200)
        if len(data) > room:  # it is masked before it is cut, since half a secret would not be recognised
            text = await to_thread(lambda: self._services.redact(plain(data)))
        else:
            text = plain(data)
        if len(text) <= room:
            return text, {"truncated": output.dropped > 0}
        note = f"The output had {output.total:,} bytes."
        if file := await self._keep(text):
            note += f" {'Its start and end are' if output.dropped else 'All of it is'} in {file}"
        return f"{clip(text, room)}\n[{note}]", {"truncated": True, "output_file": file}

    async def _keep(self, text: str) -> str | None:
        """The new file, which takes the oldest one's place."""
        file = f"{self._session.scratch}/output-{secrets.token_hex(3)}.txt"
        try:
            await self._session.write(file, text + "\n")
            self._files.append(file)
            if len(self._files) > _KEPT_FILES:
                await self._session.write_all({self._files.popleft(): None})
        except OSError:
            pass  # a full disk must not cost the model the output that it can be shown
        return file if file in self._files else None
