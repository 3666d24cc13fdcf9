"""Tools that change one file."""

import errno
from collections.abc import Mapping
from difflib import unified_diff

from augments.core.errors import ToolError
from augments.core.text import decode
from augments.core.tools import Effect, ToolCall
from augments.patch.rewriting import overwrite, replace_once
from augments.sandbox.capabilities.filesystem.file_tool import AtPath, FileTool


class _Content(AtPath):
    content: str


class _Edit(AtPath):
    old: str
    new: str


class WritingTool(FileTool):
    effect = Effect.WRITE
    takes_masks = True

    def _unmasked(self, text: str, *originals: bytes) -> str:
        """Restore the secrets in the model's text, since it saw these files with their secrets masked."""
        return self._services.restore(text, "\n".join(decode(data, "replace") for data in originals))

    def _diff(self, path: str, old: bytes, new: str) -> str:
        before, after = (self._services.redact(text).splitlines() for text in (decode(old, "replace"), new))
        return "\n".join(unified_diff(before, after, path, path, lineterm=""))

    async def _write(self, files: Mapping[str, bytes | None], modes: Mapping[str, bool | int] = {}) -> None:
        try:
            await self._files.write_all(files, modes)
        except PermissionError as error:
            read_only = self._session.enforcement.mode == "read-only"
            if not read_only and error.errno != errno.EROFS:
                raise
            setting = "sandbox.mode: workspace-write" if read_only else "a writable mount"
            denial = f"the sandbox denied this: it is read-only. Only the user can allow it, with {setting}"
            raise ToolError(f"{error.filename}: {denial}") from None


class WriteFileTool(WritingTool):
    name = "write_file"
    description = "Create a file, or replace all of its text."
    parameters = _Content

    async def preview(self, arguments: _Content) -> str | None:
        try:
            return self._diff(arguments.path, await self._read(arguments.path), arguments.content)
        except OSError as error:
            return self._diff(arguments.path, b"", arguments.content) if error.errno == errno.ENOENT else None

    async def run(self, arguments: _Content, call: ToolCall) -> str:
        try:
            old = await self._read(arguments.path)
        except OSError:  # if the error matters, the write raises it too
            old = b""
        content = await self._with_text(arguments.path, overwrite, old, self._unmasked(arguments.content, old))
        await self._write({arguments.path: content})
        return f"wrote {len(content):,} bytes to {arguments.path}"


class EditFileTool(WritingTool):
    name = "edit_file"
    description = "Replace `old` with `new` in a file. `old` must match exactly, and only once."
    parameters = _Edit

    async def _edited(self, arguments: _Edit) -> tuple[bytes, bytes]:
        old = await self._read(arguments.path)
        texts = [self._unmasked(text, old) for text in (arguments.old, arguments.new)]
        return old, await self._with_text(arguments.path, replace_once, old, *texts)

    async def preview(self, arguments: _Edit) -> str | None:
        try:
            old, new = await self._edited(arguments)
        except (OSError, ToolError):  # it may fit once an earlier call has run
            return None
        return self._diff(arguments.path, old, decode(new, "replace"))

    async def run(self, arguments: _Edit, call: ToolCall) -> str:
        await self._write({arguments.path: (await self._edited(arguments))[1]})
        return f"modified {arguments.path}"
