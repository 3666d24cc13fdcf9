"""Score one agent's attempts, and compare two agents."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from augments.evals import statistics
from augments.evals.results import Attempt


@dataclass(frozen=True, kw_only=True)
class Score:
    """One agent's results. Rates and means leave out the errors, and are None if nothing is left."""

    agent: str
    passed: int
    failed: int
    errors: int
    missing: int
    """Attempts that have not been run."""
    pass_rate: float | None
    """The mean over the tasks of the share of attempts that passed."""
    interval: tuple[float, float] | None
    """Its 95% confidence interval."""
    pass_at: dict[int, float]
    """For each k, the chance that at least one of k attempts passes."""
    reward: float | None
    """This and the fields below are means for each attempt."""
    tokens: float | None
    cost: float | None
    turns: float | None
    seconds: float | None
    tool_errors: float | None

    @property
    def lowest_rate(self) -> float:
        """The pass rate if every error and missing attempt is a failure. A CI gate uses it."""
        return self.passed / max(self.passed + self.failed + self.errors + self.missing, 1)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two agents, on the tasks for which both have a result."""

    agent: str
    baseline: str
    difference: float
    """The agent's pass rate, minus the baseline's."""
    interval: tuple[float, float]
    """Its 95% confidence interval, from the difference on each task."""
    wins: int
    """Tasks on which the agent passed more often."""
    losses: int
    ties: int
    p_value: float
    """The probability of a split of wins and losses at least this uneven, if the two are equally good."""


def _tallies(attempts: Iterable[Attempt]) -> dict[str, statistics.Tally]:
    tallies: dict[str, statistics.Tally] = {}
    for attempt in (attempt for attempt in attempts if attempt.outcome != "error"):
        passed, tried = tallies.get(attempt.task, (0, 0))
        tallies[attempt.task] = passed + (attempt.outcome == "passed"), tried + 1
    return tallies


def score_of(name: str, attempts: list[Attempt], tasks: int, each: int) -> Score:
    counts, tallies = Counter(attempt.outcome for attempt in attempts), [*_tallies(attempts).values()]
    rate, interval = statistics.pass_rate(tallies) if tallies else (None, None)
    judged = [attempt for attempt in attempts if attempt.outcome != "error"]

    def mean(measure: str) -> float | None:
        values = [getattr(attempt, measure) for attempt in judged]
        return fmean(values) if values and None not in values else None

    ks = [k for k in range(1, each + 1) if k <= 10 or k == each or k.bit_count() == 1]
    return Score(
        agent=name,
        passed=counts["passed"],
        failed=counts["failed"],
        errors=counts["error"],
        missing=tasks * each - len(attempts),
        pass_rate=rate,
        interval=interval,
        pass_at={k: chance for k in ks if (chance := statistics.pass_at(k, tallies)) is not None},
        **{measure: mean(measure) for measure in ("reward", "tokens", "cost", "turns", "seconds", "tool_errors")},
    )


def compare(name: str, own: list[Attempt], baseline: str, theirs: list[Attempt]) -> Comparison | None:
    ours, other = _tallies(own), _tallies(theirs)
    differences = [passed / tried - other[id][0] / other[id][1] for id, (passed, tried) in ours.items() if id in other]
    if not differences:
        return None
    wins, losses = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    return Comparison(
        agent=name,
        baseline=baseline,
        difference=fmean(differences),
        interval=statistics.paired_interval(differences),
        wins=wins,
        losses=losses,
        ties=len(differences) - wins - losses,
        p_value=statistics.sign_test(wins, losses),
    )
