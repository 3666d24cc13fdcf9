"""What an evaluation found."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any, Self

from augments.core.errors import ConfigError
from augments.evals.display import page, table
from augments.evals.results import FORMAT, RUNS, Attempt, Plan, ResultsFolder
from augments.evals.scores import Comparison, Score, compare, score_of


@dataclass(frozen=True, kw_only=True)
class Report:
    """What an evaluation found. As text it is a table."""

    scores: dict[str, Score]
    """For each agent."""
    comparisons: list[Comparison]
    """For each pair of agents."""
    attempts: list[Attempt] = field(repr=False)
    """The attempts that have a result."""
    tasks: int
    spent: float
    """US dollars, including interrupted and repeated attempts. A model with no known price adds nothing."""
    stopped: str
    """Why some attempts were not run. Empty if all were."""
    page: Path
    """The report as HTML. `report.json` is in the same folder."""

    def __str__(self) -> str:
        return table(self.scores.values(), self.comparisons)

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON values, without the attempts."""
        found = {"scores": [*map(asdict, self.scores.values())], "comparisons": [*map(asdict, self.comparisons)]}
        about = {"tasks": self.tasks, "spent": self.spent, "stopped": self.stopped, "page": str(self.page)}
        return {"format": FORMAT, **found, **about}

    @classmethod
    def merge(cls, *folders: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Self:
        """One report from the shards in these folders, written to `out` or the first. A missing shard is an error."""
        if not folders:
            raise ConfigError("name a folder of results")
        found = {shard.path.resolve(): shard for top in folders for shard in ResultsFolder.all_in(Path(top).absolute())}
        _check_shards({shard.path: shard.plan() for shard in found.values()})
        return cls._of([*found.values()], Path(out or folders[0]).absolute(), "")

    @classmethod
    def _of(cls, folders: Sequence[ResultsFolder], out: Path, stopped: str) -> Self:
        plans, attempts, links, spent = [folder.plan() for folder in folders], [], dict[str, str](), 0.0
        for folder, plan in zip(folders, plans, strict=True):
            latest, cost = folder.latest(plan)
            spent += cost
            attempts += [attempt for attempt in latest.values() if attempt.outcome != "unfinished"]
            links |= dict.fromkeys(plan.tasks, os.path.relpath(folder.path / RUNS, out))
        links = links if len(folders) == 1 else dict(sorted(links.items()))
        agents, each = [*plans[0].agents], plans[0].attempts
        order = {task: index for index, task in enumerate(links)}
        attempts.sort(key=lambda attempt: (order[attempt.task], agents.index(attempt.agent), attempt.number))
        own = {name: [attempt for attempt in attempts if attempt.agent == name] for name in agents}
        is_complete = len(attempts) == len(links) * len(agents) * each
        report = cls(
            scores={name: score_of(name, own[name], len(links), each) for name in agents},
            comparisons=[c for a, b in combinations(agents, 2) if (c := compare(b, own[b], a, own[a]))],
            attempts=attempts,
            tasks=len(links),
            spent=spent,
            stopped="" if is_complete else stopped or "it was interrupted",
            page=out / "report.html",
        )
        report._write(links)
        return report

    def _write(self, links: dict[str, str]) -> None:
        folder = ResultsFolder(self.page.parent)
        summary = json.dumps(self.to_dict())[:-1]
        rows = (f"{',' * bool(index)}\n{json.dumps(asdict(attempt))}" for index, attempt in enumerate(self.attempts))
        folder.write("report.json", [f'{summary}, "attempts": ['], rows, ["]}\n"])
        folder.write(
            self.page.name, page([*self.scores.values()], self.comparisons, self.attempts, links, self.stopped)
        )


def _check_shards(plans: dict[Path, Plan]) -> None:
    (first_path, first), *_ = plans.items()
    for path, plan in plans.items():
        pairs = {
            "agents": (plan.agents, first.agents),
            "tasks": (plan.whole, first.whole),
            "number of attempts": (plan.attempts, first.attempts),
            "number of shards": (plan.shard[1], first.shard[1]),
        }
        if differing := [what for what, (one, other) in pairs.items() if one != other]:
            raise ConfigError(f"{path} and {first_path} differ in their {differing[0]}, so they cannot be merged")
    count, found = first.shard[1], Counter(plan.shard[0] for plan in plans.values())
    if repeated := [number for number, times in found.items() if times > 1]:
        raise ConfigError(f"shard {repeated[0]}/{count} is there twice")
    if missing := [f"{number}/{count}" for number in range(1, min(count, 10_000) + 1) if number not in found]:
        raise ConfigError(f"these shards are missing: {', '.join(missing[:20])}")
