"""Print results, progress and errors, with control characters escaped."""

import sys
from functools import cache
from typing import TYPE_CHECKING

from augments.core.errors import AugmentsError, FileFormatError
from augments.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console


@cache
def console(stderr: bool = True) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show(text: str, style: str = "") -> None:
    """Print a result to stdout."""
    if style and sys.stdout.isatty():
        console(stderr=False).print(printable(text), style=style)
    else:
        print(printable(text))


def say(text: str, style: str = "") -> None:
    """Print progress or a remark to stderr."""
    if sys.stderr.isatty():
        console().print(printable(text), style=style)
    else:
        print(printable(text), file=sys.stderr, flush=True)


def say_reply(text: str, *, stderr: bool = True) -> None:
    """Print a model's text. At a terminal it is rendered as Markdown."""
    if not (sys.stderr if stderr else sys.stdout).isatty():
        (say if stderr else show)(text)
        return
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

    rendered = Markdown("", code_theme="ansi_dark", hyperlinks=False)  # print each link's URL
    # With HTML on, Rich would drop text such as <name>.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    rendered.parsed = parser.parse(printable(text))
    console(stderr).print(rendered, soft_wrap=False)


def warn(text: str) -> None:
    say(f"warning: {text}", "yellow")


def one_line(text: str) -> str:
    """Escape newlines, so that a name stays on one line."""
    return text.replace("\n", "\\n")


def first_line(text: str, width: int = 120) -> str:
    """Return the start of the first line, with `...` if anything is left out."""
    first, _, rest = text.strip().partition("\n")
    return first[:width] + (" ..." if rest or first[width:] else "")


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def report(error: AugmentsError) -> None:
    problems = str(error).split("\n") if isinstance(error, FileFormatError) else [str(error)]
    for problem in problems:
        say(f"error: {problem}", "red")


def headline(agent: str, task: str) -> str:
    """Describe a run by its agent and the start of its task."""
    return f"{agent}: {' '.join(task.split())[:50]}" if task else agent


def size(count: float) -> str:
    unit = min((len(str(int(count))) - 1) // 3, 3)
    return f"{count / 1000**unit:.{1 if unit else 0}f} {('B', 'kB', 'MB', 'GB')[unit]}"
