"""Format text for an editor, which renders it as Markdown."""

import re

from acp import schema

from augments.cli.display.terminal import first_line
from augments.core.text import printable

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
CallContent = schema.ContentToolCallContent | schema.FileEditToolCallContent


def fenced(text: str, language: str = "") -> str:
    """Wrap the text in a code fence that is longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    lines = text.removesuffix("\n")
    return f"{fence}{language}\n{lines}\n{fence}"


def escaped(text: str) -> str:
    """Escape Markdown, so that text from a sandbox or a server cannot become a link, an image or HTML."""
    return re.sub(r"[\\`*\[\]<]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def headline(text: str) -> str:
    return first_line(printable(text))


def prose(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=escaped(text)))


def verbatim(text: str, language: str = "") -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=fenced(printable(text), language)))
