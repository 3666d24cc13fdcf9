"""Parse SKILL.md. The front matter of published skills is often not valid YAML."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from augments.core.syntax import Malformed, parse_yaml
from augments.core.text import decode

MAX_DESCRIPTION = 1024
"""The format's limit. A longer description is kept in full, and shortened only in the prompt."""

Warn = Callable[[str], None]

_FENCED = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class SkillText:
    name: str
    description: str
    body: str


def read(data: bytes, folder: str, warn: Warn) -> SkillText:
    try:
        text = decode(data)
    except UnicodeDecodeError:
        warn("it is not UTF-8, so it was read as Windows-1252")
        text = data.decode("cp1252", "replace")
    text = re.sub(r"\r\n?", "\n", text)
    fenced = _FENCED.fullmatch(text)
    name, description = _fields(fenced[1], warn) if fenced else ("", "")
    body = (fenced[2] if fenced else text).strip()
    if not name:
        warn("it has no `name`, so the folder's name is used")
    elif name != folder:
        warn(f"its name {name!r} differs from its folder's, and is used instead")
    if not description:
        warn("it has no `description`, so its first line is used")
        description = body.partition("\n")[0].strip("# ")[:MAX_DESCRIPTION]
    elif len(description) > MAX_DESCRIPTION:
        warn(f"its description is over {MAX_DESCRIPTION:,} characters, so the prompt has only the start")
    return SkillText(name or folder, description, body)


def _fields(front: str, warn: Warn) -> list[str]:
    try:
        parsed = parse_yaml(front).value
    except Malformed:
        parsed = {key: _parse_key(front, key) for key in ("name", "description")}
    fields = []
    for key in ("name", "description"):
        value, typed = parsed.get(key) if isinstance(parsed, dict) else None, _raw_value(front, key)
        # YAML would treat the end of `description: Use for C #include errors` as a comment.
        cut = key == "description" and typed.startswith(f"{value} #")
        if typed and (cut or not isinstance(value, str)):
            warn(f"its `{key}` is not valid YAML text, so it was read literally; quote it")
            value = typed[1:-1] if typed[0] in "'\"" and typed.find(typed[0], 1) == len(typed) - 1 else typed
        fields.append(" ".join(str(value or "").split()))
    return fields


def _parse_key(front: str, key: str) -> object:
    """Parse one key separately, so that a mistake elsewhere does not affect it."""
    try:
        parsed = parse_yaml(f"{key}: {_raw_value(front, key)}").value
    except Malformed:
        return None
    return parsed.get(key) if isinstance(parsed, dict) else None


def _raw_value(front: str, key: str) -> str:
    """Return the text from a key's colon to the next key, without a block indicator such as `|`."""
    found = re.search(rf"^{key}[ \t]*:[ \t]*(?:[>|][-+\d]*[ \t]*$)?(.*?)(?=^[\w-]+:(?:\s|$)|^#|\Z)", front, re.S | re.M)
    return " ".join(found[1].split()) if found else ""
