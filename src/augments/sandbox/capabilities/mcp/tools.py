"""The tools through which the model uses one server: its own tools, its resources and its prompts."""

import base64
import hashlib
import json
import mimetypes
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict

from augments.core.errors import ToolError
from augments.core.spec import Spec
from augments.core.text import clip, encodable
from augments.core.tools import CapabilityResult, Tool, ToolCall
from augments.sandbox.capabilities.mcp.servers import effect_of
from augments.sandbox.capabilities.results import MAX_IMAGE, PageNumber, attachment, media_type_of, paged
from augments.sandbox.session.session import SandboxSession

if TYPE_CHECKING:
    from augments.sandbox.capabilities.mcp.link import Link

MAX_SUMMARY = 300
_RECONNECTED = "[The server was reconnected before this call. State from earlier calls may be gone.]"


class ServerTool(Tool[Any]):
    """A tool that sends requests to one server. Any request runs the server's code, so all have the same effect."""

    def __init__(self, name: str, link: "Link") -> None:
        self.name, self.effect, self._link = name, effect_of(link.server), link

    def validate(self, arguments: dict[str, Any]) -> Any:
        _check_encodable(self.name, arguments)
        return super().validate(arguments)

    @abstractmethod
    async def _ask(self, arguments: Any) -> CapabilityResult: ...

    async def run(self, arguments: Any, call: ToolCall) -> CapabilityResult:
        before = self._link.reconnected
        result = await self._ask(arguments)
        if self._link.reconnected == before:
            return result
        if result.success:
            return replace(result, data=f"{result.data}\n{_RECONNECTED}")
        return replace(result, error=f"{result.error}\n{_RECONNECTED}")

    async def _page(self, texts: list[str], number: int, images: tuple[dict[str, Any], ...] = ()) -> CapabilityResult:
        text = await paged("\n".join(texts) or "[empty]", number, self._link.context.services)
        return CapabilityResult(True, text, attachments=images if number == 1 else ())

    async def _listing(self, kinds: list[str], line: Callable[[Any], str], page: int) -> CapabilityResult:
        lines: list[str] = []
        for kind in kinds:
            entries, cut = await self._link.entries(kind)
            lines += map(line, entries)
            lines += [f"[only the first {len(entries):,} {kind.replace('_', ' ')} are listed]"] * cut
        return await self._page(lines, page)


class RemoteTool(ServerTool):
    """One of the server's own tools."""

    def __init__(self, name: str, link: "Link", listed: Any) -> None:
        super().__init__(name, link)
        self.description, self._listed = clip(listed.description or "", 2000), listed

    def schema(self) -> dict[str, Any]:
        return dict(self._listed.input_schema)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The server checks the arguments against its full schema."""
        _check_encodable(self.name, arguments)
        return arguments

    def resources(self, arguments: dict[str, Any]) -> tuple[str, ...]:
        return (f"mcp:{self._link.name}:{self._listed.name}",)

    async def _ask(self, arguments: dict[str, Any]) -> CapabilityResult:
        result = await self._link.call(self._listed.name, arguments)
        texts, images = await _render(result.content, self._link.context.session)
        text = "\n".join(texts) or json.dumps(result.structured_content or "")
        if result.is_error:
            return CapabilityResult(False, error=text)
        return CapabilityResult(True, text, attachments=images)


def _check_encodable(tool: str, arguments: dict[str, Any]) -> None:
    if encodable(text := json.dumps(arguments, ensure_ascii=False)) != text:
        raise ToolError(f"the arguments for {tool} contain half of a surrogate pair, which is not valid Unicode")


def _line(head: str, *facts: str | None) -> str:
    about = " ".join("; ".join(filter(None, facts)).split())[:MAX_SUMMARY]
    return f"- {head}: {about}" if about else f"- {head}"


class _Resource(Spec):
    uri: str | None = None
    page: PageNumber = 1


class ResourcesTool(ServerTool):
    description = "Read a resource. Omit uri to list resources and URI templates."
    parameters = _Resource

    def resources(self, arguments: _Resource) -> tuple[str, ...]:
        return (f"mcp:{self._link.name}:resources/{'read' if arguments.uri else 'list'}",)

    async def _ask(self, arguments: _Resource) -> CapabilityResult:
        if not arguments.uri:
            return await self._listing(["resource_templates", "resources"], _resource_line, arguments.page)
        contents = (await self._link.read_resource(arguments.uri)).contents
        texts, images = await _render(contents, self._link.context.session)
        if len(texts) > 1:
            texts = [f"--- {part.uri}\n{text}" for part, text in zip(contents, texts, strict=True)]
        return await self._page(texts, arguments.page, images)


def _resource_line(entry: Any) -> str:
    head = f"template {entry.uri_template}" if hasattr(entry, "uri_template") else entry.uri
    return _line(head, entry.name, entry.mime_type, entry.description)


class _Prompt(Spec):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # the protocol takes only strings

    name: str | None = None
    arguments: dict[str, str] | None = None
    page: PageNumber = 1


class PromptsTool(ServerTool):
    description = "Get a prompt. Omit name to list prompts and their arguments."
    parameters = _Prompt

    def resources(self, arguments: _Prompt) -> tuple[str, ...]:
        return (f"mcp:{self._link.name}:prompts/{'get' if arguments.name else 'list'}",)

    async def _ask(self, arguments: _Prompt) -> CapabilityResult:
        if not arguments.name:
            return await self._listing(["prompts"], _prompt_lines, arguments.page)
        messages = (await self._link.get_prompt(arguments.name, arguments.arguments or {})).messages
        texts, images = await _render([message.content for message in messages], self._link.context.session)
        texts = [f"--- {message.role}\n{text}" for message, text in zip(messages, texts, strict=True)]
        return await self._page(texts, arguments.page, images)


def _prompt_lines(prompt: Any) -> str:
    arguments = (
        _line(each.name + " (required)" * bool(each.required), each.description) for each in prompt.arguments or ()
    )
    return "\n  ".join([_line(prompt.name, prompt.description), *arguments])


async def _render(parts: list[Any], session: SandboxSession) -> tuple[list[str], tuple[dict[str, Any], ...]]:
    """Convert content blocks or resource contents to texts and images. Other binary data is saved to a file."""
    texts, images = [], []
    for part in parts:
        kind, inner = getattr(part, "type", "resource"), getattr(part, "resource", part)
        fields = inner.model_dump(exclude_none=True)
        label = " ".join([kind, *(str(fields[key]) for key in ("uri", "mime_type") if key in fields)])
        if (encoded := fields.get("blob", fields.get("data"))) is None:
            texts.append(fields.get("text", f"[{label}]"))
            continue
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            texts.append(f"[{label}, not shown: it is not valid base64]")
            continue
        declared = fields.get("mime_type", "").partition(";")[0]
        if (image := media_type_of(data)) and len(data) <= MAX_IMAGE:
            images.append(attachment(image, base64.b64encode(data).decode()))
            texts.append(f"[{label}]")
        elif declared.startswith("text/") or declared == "application/json":
            texts.append(data.decode("utf-8-sig", errors="replace"))
        else:
            texts.append(f"[{label}, {len(data):,} bytes, {await _save(data, declared, session)}]")
    return texts, tuple(images)


async def _save(data: bytes, media_type: str, session: SandboxSession) -> str:
    """The name comes from the content, so a server cannot choose the path, and a second read adds no file."""
    path = f"{session.scratch}/mcp-{hashlib.sha256(data).hexdigest()[:12]}{mimetypes.guess_extension(media_type) or ''}"
    try:
        await session.write(path, data)
    except OSError as error:  # the call itself succeeded, so it must not look like a failure
        return f"not saved: {error}"
    return f"saved as {path}"
