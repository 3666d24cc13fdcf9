"""Tools that show a file."""

import base64

from pydantic import Field

from augments.core.errors import ToolError
from augments.core.tasks import to_thread
from augments.core.text import clip
from augments.core.tools import CapabilityResult, Effect, ToolCall
from augments.patch.rewriting import text_lines
from augments.sandbox.capabilities.filesystem.file_tool import AtPath, FileTool
from augments.sandbox.capabilities.results import MAX_IMAGE, attachment, lines_that_fit, media_type_of

_PAGE = 2000


class _Page(AtPath):
    offset: int | None = Field(default=None, ge=0)
    """The first line, counting from 1."""
    limit: int | None = Field(default=None, ge=1)
    """How many lines."""


class ReadFileTool(FileTool):
    name = "read_file"
    description = "Read a text file, a page at a time."
    parameters = _Page
    effect = Effect.READ

    async def run(self, arguments: _Page, call: ToolCall) -> str:
        lines = await self._with_text(arguments.path, text_lines, await self._read(arguments.path))
        start = max((arguments.offset or 1) - 1, 0)
        if not lines:
            return "[the file is empty]"
        if start >= len(lines):
            raise ToolError(f"{arguments.path} has only {len(lines):,} lines")
        room = max(self._services.max_result - 200, 200)
        page = await to_thread(self._masked_page, lines, start, arguments.limit or _PAGE, room)
        if len(page[0]) > room:
            return f"{clip(page[0], room)}\n[line {start + 1} of {len(lines)} is too long; `cut -c` shows a part]"
        text, end = "\n".join(page) + "\n", start + len(page)
        if len(page) == len(lines):
            return text
        advice = f"; go on with offset {end + 1}" if end < len(lines) else ""
        return f"{text}[lines {start + 1}-{end} of {len(lines)}{advice}]"

    def _masked_page(self, lines: list[str], start: int, limit: int, room: int) -> list[str]:
        """Return as many lines as fit in `room` after masking, and at least one."""
        page = lines[start : start + limit]
        page = page[: lines_that_fit(page, room) + 1]
        before = lines[max(start - 200, 0) : start]  # a page may start in the middle of a private key
        page = self._services.redact("\n".join(before + page)).split("\n")[-len(page) :]
        return page[: max(lines_that_fit(page, room), 1)]


class ViewImageTool(FileTool):
    """`view_image`: shows the model an image of up to 3.75 MB, whose type is detected from its content."""

    name = "view_image"
    description = "Look at a PNG, JPEG, GIF or WebP image."
    parameters = AtPath
    effect = Effect.READ

    async def run(self, arguments: AtPath, call: ToolCall) -> CapabilityResult:
        data = await self._files.read(arguments.path, limit=MAX_IMAGE)
        if (media_type := media_type_of(data)) is None:
            raise ToolError(f"{arguments.path} is not a PNG, JPEG, GIF or WebP image, whatever its name says")
        image = attachment(media_type, base64.b64encode(data).decode())
        text = f"{arguments.path} ({media_type}, {len(data):,} bytes)"
        return CapabilityResult(True, text, metadata={"media_type": media_type}, attachments=(image,))
