"""Costs, sizes and tasks, as people read them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from augments.core.events import Usage


def cost(usage: "Usage") -> str:
    dollars = "cost unknown" if usage.cost is None else f"${usage.cost:.{4 if 0 < usage.cost < 1 else 2}f}"
    return f"{usage.total_tokens:,} tokens, {dollars}"


def headline(agent: str, task: str) -> str:
    """A run in a few words."""
    return f"{agent}: {' '.join(task.split())[:50]}" if task else agent


def size(count: float) -> str:
    unit = min((len(str(int(count))) - 1) // 3, 3)
    return f"{count / 1000**unit:.{1 if unit else 0}f} {('B', 'kB', 'MB', 'GB')[unit]}"
