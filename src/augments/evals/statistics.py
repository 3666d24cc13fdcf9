"""Pass rates and their uncertainty. The task is the unit, since attempts at one task are not independent."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

_Z = NormalDist().inv_cdf(0.975)
Tally = tuple[int, int]
"""One task's passed attempts, and all its judged attempts."""


def pass_rate(tasks: Sequence[Tally]) -> tuple[float, tuple[float, float]]:
    """The mean of the tasks' rates, and Wilson's 95% interval.

    The effective sample size is estimated from the variance between tasks. It is the number of tasks if the attempts
    at a task always agree, and the number of attempts if they are independent.
    """
    rates = [passed / tried for passed, tried in tasks]
    rate, size = fmean(rates), float(len(rates))
    if len(rates) > 1 and 0 < rate < 1:
        # Add one task with the largest possible variance, so that a few similar tasks do not give a narrow interval.
        spread = (variance(rates) * (size - 1) + rate * (1 - rate)) / size
        size = min(max(size * rate * (1 - rate) / spread, size), sum(tried for _, tried in tasks))
    shrink = 1 + _Z**2 / size
    middle = (rate + _Z**2 / (2 * size)) / shrink
    half = _Z * math.sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2)) / shrink
    return rate, (max(middle - half, 0) if rate else 0, min(middle + half, 1) if rate < 1 else 1)


def pass_at(k: int, tasks: Sequence[Tally]) -> float | None:
    """The unbiased estimate that one of k attempts passes, over the tasks that have at least k."""
    chances = [1 - math.comb(tried - passed, k) / math.comb(tried, k) for passed, tried in tasks if tried >= k]
    return fmean(chances) if chances else None


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of the mean. As Agresti and Min do, it adds a tie, half a win and half a loss."""
    size = len(differences) + 2
    middle = sum(differences) / size
    half = _Z * math.sqrt(((sum(d * d for d in differences) + 1) / size - middle**2) / size)
    return max(middle - half, -1), min(middle + half, 1)


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value. With one attempt for each task, this is McNemar's test."""
    count, tail, ways = wins + losses, 0, 1
    for fewer in range(min(wins, losses) + 1):
        tail, ways = tail + ways, ways * (count - fewer) // (fewer + 1)
    return min(2 * tail / (1 << count), 1.0)
