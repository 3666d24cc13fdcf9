"""Build a tool's result: pages that fit the size limit, search rankings, and images that every provider accepts."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any

from pydantic import Field

from augments import memory  # its names load on first use
from augments.core.errors import ToolError
from augments.core.services import RunServices
from augments.core.tasks import to_thread

PageNumber = Annotated[int, Field(ge=1)]
MAX_IMAGE = 3_750_000
"""Bytes. In base64 that is 5 MB, the lowest limit among the large providers."""
SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def page_size(services: RunServices) -> int:
    """The gate's limit on a result, in characters, minus room for the hint about the next page."""
    return max(min(services.max_result - 800, 20_000), 200)


def page_rows(services: RunServices, width: int) -> int:
    """How many rows of up to this many characters make a page."""
    return max(min(page_size(services) // width, 30), 1)


def lines_that_fit(lines: Iterable[str], room: int, separator: str = "\n") -> int:
    """Return how many of the first lines fit in `room` characters."""
    return bisect_right(list(accumulate(len(line) + len(separator) for line in lines)), room)


def pick_page(pages: Sequence[str], number: int) -> str:
    """Return one page, with a hint on how to get the next if there is one."""
    if number > len(pages):
        raise ToolError(f"there is no page {number}; the last is {len(pages)}")
    if number == len(pages):
        return pages[-1]
    shown = pages[number - 1].removesuffix("\n")
    return f"{shown}\n[page {number} of {len(pages)}; ask for page {number + 1}]"


async def paged(text: str, number: int, services: RunServices) -> str:
    """One page of a text, cut between lines where it can be. Secrets are masked first, so that none is cut in two."""
    text, size = await to_thread(services.redact, text), page_size(services)
    pages, start = [], 0
    while len(text) - start > size:
        limit = start + size
        end = text.rfind("\n", limit - size // 2, limit) + 1 or limit
        pages.append(text[start:end])
        start = end
    return pick_page([*pages, text[start:]], number)


async def best_matches(texts: Mapping[str, str], query: str, limit: int) -> list[str]:
    """Return the keys of the texts that best match the query, best first."""
    keys = list(texts)
    notes = [memory.NewNote(text, metadata={"at": at}) for at, text in enumerate(texts.values())]
    async with memory.SqliteMemoryStore(":memory:").open() as index:
        await index.store_many(notes)
        return [keys[hit.metadata["at"]] for hit in await index.search(query, limit=limit)]


def media_type_of(data: bytes) -> str | None:
    return next((media_type for media_type, signature in SIGNATURES.items() if re.match(signature, data)), None)


def attachment(media_type: str, in_base64: str) -> dict[str, Any]:
    return {"type": "input_image", "image_url": f"data:{media_type};base64,{in_base64}"}
