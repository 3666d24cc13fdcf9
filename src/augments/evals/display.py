"""A report as a table, and as one page of HTML that has no script and loads nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import groupby
from urllib.parse import quote

from augments.core.text import counted, printable
from augments.evals.results import Attempt
from augments.evals.scores import Comparison, Score

_MARKS = {"passed": "✓", "failed": "✗", "error": "!"}
_COLOURS = ("#2b6fd4", "#d9730d", "#1a9e77", "#b04fc4", "#a08a00", "#d1495b")
_STYLE = """
:root { color-scheme: light dark; --line: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem; margin: 0 } h2 { font-size: 1rem; margin: 2rem 0 .5rem } .note { opacity: .7; margin: .3rem 0 }
.stopped { border-left: 3px solid #d92; padding-left: .7rem } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid var(--line); text-align: right; white-space: nowrap }
th:first-child, td:first-child, .grid th, .grid td { text-align: left }
th:first-child, td:first-child { padding-left: 0 }
.grid td { white-space: normal; overflow-wrap: anywhere } .grid th { position: sticky; top: 0; background: Canvas }
.mark { display: inline-block; width: 1.5rem; margin: 1px; border-radius: 3px; text-align: center; color: #fff;
  text-decoration: none } .passed { background: #1a7f4b } .failed { background: #c43d3d } .error { background: #8a6d00 }
svg { max-width: 100%; height: auto; font-size: 12px } svg text { fill: currentColor } svg .axis { stroke: var(--line) }
body:has(#differ:checked) .same { display: none }
"""


def _line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _html(text: str) -> str:
    return escape(_line(text))


def _formatted(value: float | None, shape: str) -> str:
    return "-" if value is None else shape.format(value)


def _rows(scores: Sequence[Score]) -> list[list[str]]:
    most = max((k for score in scores for k in score.pass_at), default=1)
    has_rewards = any(s.reward is not None and abs(s.reward * (s.passed + s.failed) - s.passed) > 1e-9 for s in scores)
    columns = {
        "agent": [_line(s.agent) for s in scores],
        "pass rate": [_formatted(s.pass_rate, "{:.1%}") for s in scores],
        "95% interval": [f"{s.interval[0]:.1%} to {s.interval[1]:.1%}" if s.interval else "-" for s in scores],
        f"pass@{most}": [_formatted(s.pass_at.get(most), "{:.1%}") for s in scores] * (most > 1),
        "reward": [_formatted(s.reward, "{:.3g}") for s in scores] * has_rewards,
        "passed": [f"{s.passed:,}/{s.passed + s.failed:,}" for s in scores],
        "errors": [f"{s.errors:,}" for s in scores],
        "not run": [f"{s.missing:,}" for s in scores] * any(s.missing for s in scores),
        "tokens": [_formatted(s.tokens, "{:,.0f}") for s in scores],
        "cost": [_formatted(s.cost, "${:.4f}") for s in scores],
        "turns": [_formatted(s.turns, "{:.1f}") for s in scores],
        "time": [_formatted(s.seconds, "{:.1f} s") for s in scores],
        "tool errors": [_formatted(s.tool_errors, "{:.2f}") for s in scores],
    }
    return [list(row) for row in zip(*([name, *cells] for name, cells in columns.items() if cells), strict=True)]


def _describe(c: Comparison) -> str:
    low, high = (f"{100 * end:+.1f}" for end in c.interval)
    verdict = "" if c.p_value < 0.05 and c.interval[0] * c.interval[1] > 0 else " That may be chance."
    return (
        f"{_line(c.agent)} against {_line(c.baseline)}: {100 * c.difference:+.1f} points ({low} to {high}). "
        f"Better on {counted(c.wins, 'task')}, worse on {c.losses:,}, tied on {c.ties:,}; "
        f"p = {c.p_value:.2g}.{verdict}"
    )


_MEANS_NOTE = "Tokens, cost, turns, time and tool errors are means for one attempt. Errors count in no rate or mean."


def table(scores: Iterable[Score], comparisons: Iterable[Comparison]) -> str:
    """Format the scores as two tables, so that they fit in 80 columns."""
    rows, lines = _rows([*scores]), []
    at = rows[0].index("tokens")
    for part in ([row[:at] for row in rows], [[row[0], *row[at:]] for row in rows]):
        first, *widths = [max(map(len, column)) for column in zip(*part, strict=True)]
        lines += [*("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in part), ""]
    sentences = (_describe(comparison).replace(". Better", ".\nBetter") for comparison in comparisons)
    return "\n".join([*lines[:-1], _MEANS_NOTE.replace(". ", ".\n"), *(f"\n{sentence}" for sentence in sentences)])


def _rates_plot(scores: Sequence[Score]) -> str:
    """Each agent's pass rate and its interval, on one axis."""
    bottom, parts = 36 * len(scores) + 10, []
    for tick in range(0, 101, 25):
        x = 150 + 3.4 * tick
        parts.append(f'<line class="axis" x1="{x}" x2="{x}" y1="4" y2="{bottom}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick}%</text>')
    for index, score in enumerate(scores):
        y, colour = 36 * index + 26, _COLOURS[index % len(_COLOURS)]
        name = score.agent if len(score.agent) <= 20 else f"…{score.agent[-19:]}"
        parts.append(f'<text x="138" y="{y + 4}" text-anchor="end">{_html(name)}</text>')
        if score.pass_rate is not None and score.interval:
            low, x, high = (round(150 + 340 * v, 1) for v in (score.interval[0], score.pass_rate, score.interval[1]))
            parts.append(f'<path d="M{low} {y - 5}v10m0 -5H{high}m0 -5v10" stroke="{colour}" stroke-width="2"/>')
            parts.append(f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>')
            parts.append(f'<text x="{x}" y="{y - 9}" text-anchor="middle">{score.pass_rate:.0%}</text>')
    return _svg("Pass rate of each agent, with its 95% interval", 520, bottom + 24, parts)


def _pass_at_plot(scores: Sequence[Score]) -> str:
    if len(ks := sorted({k for score in scores for k in score.pass_at})) < 2:
        return ""
    xs, parts = {k: round(60 + 320 * index / (len(ks) - 1), 1) for index, k in enumerate(ks)}, []
    for tick in range(0, 101, 25):
        y = 140 - 1.3 * tick
        parts.append(f'<line class="axis" x1="48" x2="392" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="42" y="{y + 4}" text-anchor="end">{tick}%</text>')
    parts += [f'<text x="{x}" y="158" text-anchor="middle">{k}</text>' for k, x in xs.items()]
    parts.append('<text x="220" y="176" text-anchor="middle">pass@k: one of k attempts passes</text>')
    for index, score in enumerate(scores):
        points, colour = (
            [(xs[k], round(140 - 130 * v, 1)) for k, v in score.pass_at.items()],
            _COLOURS[index % len(_COLOURS)],
        )
        line = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points]
    return _svg("pass@k of each agent", 420, 182, parts)


def _svg(label: str, width: int, height: int, parts: list[str]) -> str:
    return f'<svg role="img" aria-label="{label}" width="{width}" viewBox="0 0 {width} {height}">{"".join(parts)}</svg>'


def _mark(attempt: Attempt, folder: str) -> str:
    title = _html(f"attempt {attempt.number}: {attempt.outcome} ({attempt.reason[:300]})")
    link = f' href="{quote(f"{folder}/{attempt.run_id}.html", errors="surrogateescape")}"' if attempt.run_id else ""
    return f'<a class="mark {attempt.outcome}" title="{title}"{link}>{_MARKS[attempt.outcome]}</a>'


def _grid(agents: list[str], attempts: Sequence[Attempt], links: Mapping[str, str]) -> Iterator[str]:
    yield f'<table class="grid"><tr><th>task{"".join(f"<th>{_html(name)}" for name in agents)}\n'
    for task, group in groupby(attempts, key=lambda attempt: attempt.task):
        own = [*group]
        cells = ("".join(_mark(a, links[task]) for a in own if a.agent == name) for name in agents)
        same = ' class="same"' * (len({a.outcome for a in own}) == 1)
        yield f"<tr{same}><td>{_html(task)}{''.join(f'<td>{cell}' for cell in cells)}\n"
    yield "</table>"


def page(
    scores: Sequence[Score],
    comparisons: Sequence[Comparison],
    attempts: Sequence[Attempt],
    links: Mapping[str, str],
    stopped: str,
) -> Iterator[str]:
    """`links` maps each task to the folder with its runs' timelines. `attempts` must be sorted by task."""
    head, *rows = _rows(scores)
    body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}' for cell in row)}" for row in rows)
    title = f"{_html(', '.join(score.agent for score in scores))} on {counted(len(links), 'task')}"
    yield f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>{f'<p class="stopped">Not complete: {_html(stopped)}.</p>' * bool(stopped)}
<h2>Results</h2><div class="wide"><table><tr>{"".join(f"<th>{name}" for name in head)}{body}</table></div>
<p class="note">{_MEANS_NOTE}</p>{"".join(f"<p>{escape(_describe(c))}</p>" for c in comparisons)}
<h2>Pass rate, with its 95% interval</h2>{_rates_plot(scores)} {_pass_at_plot(scores)}
<h2>Tasks</h2><p class="note">Each mark is an attempt, and links to its timeline: ✓ passed, ✗ failed, ! an error.
<label><input type="checkbox" id="differ"> Only tasks whose attempts differ</label></p>
"""
    yield from _grid([score.agent for score in scores], attempts, links)
    yield "</html>\n"
