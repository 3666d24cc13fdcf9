"""Turn a prompt's blocks into a message for the model. No file of the host is read for it."""

import base64
import os
import posixpath
from collections.abc import Sequence
from urllib.parse import parse_qs, unquote, urlsplit

from acp import schema

from augments.cli.acp.content import Block, fenced
from augments.cli.acp.files import PathMap
from augments.core.errors import ConfigError
from augments.core.text import decode


def host_path(uri: str) -> str | None:
    """The file that a URI names. An editor's own scheme may have it in the query."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        raise ConfigError(f"{uri!r:.200} is not a URI") from None
    if "\0" in unquote(uri):
        raise ConfigError(f"{uri!r:.200} names no file: it has a NUL character")
    if parts.scheme in ("file", ""):
        return unquote(parts.path) or None
    return None if parts.scheme in ("http", "https") else next(iter(parse_qs(parts.query).get("path", ())), None)


def as_message(blocks: Sequence[Block], path_map: PathMap) -> tuple[str, list[str]]:
    """Return the message, and a notice for each item that was left out. Attachments follow the user's text."""
    typed, attached, notices = "", [], []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            typed += block.text
            continue
        if isinstance(block, schema.ImageContentBlock | schema.AudioContentBlock):
            raise ConfigError(f"a prompt can hold text and files, but no {block.type}")
        resource = block.resource if isinstance(block, schema.EmbeddedResourceContentBlock) else None
        uri = block.uri if isinstance(block, schema.ResourceContentBlock) else block.resource.uri
        path = (named := host_path(uri)) and os.path.join(path_map.folder, named)
        inner = path and path_map.in_workspace(path)
        name = posixpath.relpath(f"/{inner}", f"/{path_map.workdir}") if inner else path or uri
        name += f"#{part}" if path and (part := urlsplit(uri).fragment) else ""
        text = _text(resource) if resource and not (path and os.path.isdir(path)) else None  # it may hold hidden files
        if path_map.is_hidden(path or "/" + unquote(urlsplit(uri).path)):
            problem = "it is a hidden file"
        elif text is not None:
            problem = ""
            attached.append(f"{name}, as the user's editor has it:\n{fenced(text)}")
        elif path and not inner:
            problem = "it is outside the workspace"
        else:
            problem = "it is not text" if resource and not inner else ""
        typed += " " * bool(typed[-1:].strip()) + f"[{name}{f' (not sent: {problem})' if problem else ''}]"
        notices += [f"{name} was not sent to the model: {problem}."] if problem else []
    return "\n\n".join([typed, *attached]), notices


def _text(resource: schema.TextResourceContents | schema.BlobResourceContents) -> str | None:
    if isinstance(resource, schema.TextResourceContents):
        return resource.text.removeprefix("\ufeff")
    try:
        text = decode(base64.b64decode(resource.blob))
    except ValueError:
        return None
    return None if "\0" in text else text
