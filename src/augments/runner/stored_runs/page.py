"""A run as one page of HTML. It has no script, and loads nothing."""

from html import escape
from typing import Any

from augments.core.events import Usage, cost
from augments.core.text import clip, counted, printable

_MAX_DIFF = 200_000
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --faint: #8881 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem; margin: 0 } h2 { font-size: 1rem; margin: 0 0 .5rem }
h2 small, header p { opacity: .7; font-weight: 400 }
h1, header p, b, summary { overflow-wrap: anywhere }
section { border-top: 1px solid var(--line); padding: 1rem 0 }
pre { font: 13px/1.45 ui-monospace, monospace; margin: 0; white-space: pre-wrap; overflow-wrap: anywhere }
.entry { border-left: 3px solid var(--line); padding: .2rem .7rem; margin: .4rem 0 }
.entry b, summary { font-size: 13px; font-weight: 600 } summary { cursor: pointer }
.user pre, .model pre, .note pre, .decision pre { font: inherit }
.user { border-color: #57d; background: var(--faint) } .model { border-color: #96c } .call { border-color: #2aa }
.error { border-color: #d44 } .decision { border-color: #d92 } .note { opacity: .7 } .diff { border-color: #3a5 }
.diff span { display: block } .added { background: #3a52 } .removed { background: #d442 } .head { opacity: .6 }
"""


def _text(value: object) -> str:
    return escape(printable(str(value)))


def spending(usage: dict[str, Any] | None) -> str:
    return f" ({cost(Usage(**usage))})" if usage else ""


def heading(timeline: dict[str, Any]) -> str:
    parent = f", forked from {timeline['parent']}" if timeline["parent"] else ""
    turns = counted(timeline["turns"], "turn")
    return f"{timeline['run_id']}{parent}: {timeline['status']} after {turns}{spending(timeline['usage'])}"


def _entry(entry: dict[str, str]) -> str:
    kind, title, text = (_text(entry[key]) for key in ("kind", "title", "text"))
    if kind in ("call", "result") and (len(text) > 1500 or text.count("\n") > 12):
        return f'<details class="entry {kind}"><summary>{title}</summary><pre>{text}</pre></details>'
    return f'<div class="entry {kind}"><b>{title}</b><pre>{text}</pre></div>'


def _diff(turn: dict[str, Any]) -> str:
    marks = {"+++ ": "head", "--- ": "head", "diff ": "head", "@@": "head", "+": "added", "-": "removed", "": "same"}
    lines = clip(turn["diff"], _MAX_DIFF).replace("\r\n", "\n").removesuffix("\n").split("\n")
    spans = (
        f'<span class="{next(v for k, v in marks.items() if line.startswith(k))}">{_text(line)}</span>'
        for line in lines
    )
    names = _text(clip(", ".join(f"{file['kind']} {file['path']}" for file in turn["files"]), 300))
    return f'<details class="entry diff" open><summary>{names}</summary><pre>{"".join(spans)}</pre></details>'


def page(timeline: dict[str, Any]) -> str:
    sections = []
    for turn in timeline["timeline"]:
        title = f"Turn {turn['number']:d} <small>{spending(turn['usage'])}</small>" if turn["number"] else "Start"
        body = "".join(map(_entry, turn["entries"])) + (_diff(turn) if turn["files"] else "")
        sections.append(f'<section id="turn-{turn["number"]:d}"><h2>{title}</h2>{body}</section>\n')
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_text(timeline["agent"])} {_text(timeline["run_id"])}</title><style>{_STYLE}</style>
<header><h1>{_text(timeline["agent"])}</h1><p>{_text(heading(timeline))}</p></header>
{"".join(sections)}</html>
"""
