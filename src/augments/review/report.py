"""A review's report, and its form as lines of text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from augments.core.spec import Spec
from augments.core.text import counted

_REPEATS = 3


def _not_empty(path: str) -> str:
    """Pydantic's own `min_length` would also refuse a name that is not UTF-8."""
    if not path:
        raise ValueError("it is empty; the whole project is '.'")
    return path


class Finding(Spec):
    """One thing that a check has found."""

    path: Annotated[str, AfterValidator(_not_empty)]
    """From the top of the project."""
    message: str
    """What is wrong, in one line."""
    priority: int = Field(default=2, ge=0, le=3)
    """0 is broken, 1 a likely bug, 2 worth a look, 3 a remark."""
    confidence: float = Field(default=1.0, ge=0, le=1)
    """How likely it is to be real, from 0 to 1."""
    line: int = Field(default=1, ge=1)
    """Its first line, counting from 1."""
    end_line: int = Field(default_factory=lambda data: data.get("line", 1), ge=1)
    """Its last line. The default is its first."""
    rule: str = ""
    """The kind of finding within its check, such as F821."""
    related: tuple[str, ...] = ()
    """Other files that cause it. A review that is narrowed to one of them shows it too."""
    check: str = ""
    """Filled in by the review."""


@dataclass
class ReviewReport:
    """What a review found, and which of its checks ran."""

    findings: list[Finding]
    """Grouped by file. The worst file comes first, and in it the worst finding."""
    reviewed: int
    """How many files."""
    ran: list[str] = field(default_factory=list)
    """The names of the checks that ran to their end."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The checks that could not apply, by name, with why."""
    failed: dict[str, str] = field(default_factory=dict)
    """The checks that crashed, by name, with why."""
    notes: list[str] = field(default_factory=list)
    """What else the user should know, such as that something needs trust."""

    def by_file(self) -> dict[str, list[Finding]]:
        """The findings under their paths, in the same order."""
        return _grouped(self.findings)

    def fails(self, priority: int) -> bool:
        """Whether a finding is this bad or worse, or a check that might have found one crashed."""
        return bool(self.failed) or any(finding.priority <= priority for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON values, as `augments review --json` prints it."""
        return vars(self) | {"findings": [dict(f) | {"related": list(f.related)} for f in self.findings]}


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sort files by their worst priority, then by the total weight of their findings."""
    files = _grouped(sorted(findings, key=lambda f: (f.priority, -f.confidence, f.line, f.check, f.message))).values()
    ranked = sorted(files, key=lambda g: (g[0].priority, -sum(f.confidence / 4**f.priority for f in g), g[0].path))
    return [finding for group in ranked for finding in group]


def _grouped(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.path, []).append(finding)
    return groups


def summary_lines(report: ReviewReport) -> list[str]:
    """The totals, and then each remark."""
    findings = report.findings
    counts = ", ".join(f"{sum(f.priority == level for f in findings):,} P{level}" for level in range(4))
    total = counted(len(findings), "finding")
    return [
        f"{total} in {len(report.by_file()):,} of {report.reviewed:,} files: {counts}",
        *(_one_line(f"error: the check {name} failed: {why}") for name, why in report.failed.items()),
        *(_one_line(f"note: skipped {name}: {why}") for name, why in report.skipped.items()),
        *(_one_line(f"note: {note}") for note in report.notes),
    ]


def finding_lines(report: ReviewReport) -> Iterator[tuple[str, str]]:
    """Yield (file, line of text) pairs. Repeats of a rule in one file are summarised."""
    for path, findings in report.by_file().items():
        kinds: dict[object, list[Finding]] = {}
        for finding in findings:
            kinds.setdefault((finding.priority, finding.check, finding.rule or finding.message), []).append(finding)
        for alike in kinds.values():
            yield from ((_one_line(path), line) for line in _folded(alike))


def _folded(alike: list[Finding]) -> Iterator[str]:
    for finding in alike[:_REPEATS]:
        span = f"{finding.line}-{finding.end_line}" if finding.end_line > finding.line else finding.line
        name = f"{finding.check} {finding.rule}".strip()
        yield _one_line(f"  P{finding.priority} {span}: {finding.message} [{name}, {finding.confidence:.0%}]")
    if rest := [str(finding.line) for finding in alike[_REPEATS:]]:
        shown = ", ".join(rest[:12]) + ", ..." * (len(rest) > 12)
        yield f"     and {len(rest):,} more of these, at {shown}"


def _one_line(text: str) -> str:
    text = text.replace("\n", "\\n")
    return text if len(text) <= 500 else f"{text[:400]} ... {text[-95:]}"
