"""Turn the content that a server returns into text and images for the model."""

import base64
import hashlib
import mimetypes
from typing import Any

from augments.sandbox.capabilities.results import MAX_IMAGE, attachment, media_type_of
from augments.sandbox.session.session import SandboxSession

Rendered = tuple[list[str], tuple[dict[str, Any], ...]]
"""The text of each part, and the images among the parts."""


async def render(parts: list[Any], session: SandboxSession) -> Rendered:
    """`parts` are content blocks or the contents of resources. Binary data that is not an image goes to a file."""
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
