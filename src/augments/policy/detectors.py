"""Find likely secrets. Each pattern starts at a fixed marker and has a maximum length, so time is linear."""

import re
from collections.abc import Iterator

Span = tuple[int, int, str]
PLACEHOLDER = "augments-placeholder-"

_TOKEN = re.compile(
    r"""(?:(?<![\w-])|(?<=\\[nrt])|(?<=%3D)|(?<=%20)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))(?:
      gh[pousr]_[A-Za-z0-9]{30,255} | github_pat_\w{22,255} | glpat-[\w-]{20,255}
    | sk-(?:proj|ant|svcacct|admin|or)-[\w-]{20,400} | sk-[A-Za-z0-9]{20,255} | [sr]k_(?:live|test)_[A-Za-z0-9]{16,255}
    | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35} | ya29\.[\w-]{20,2000} | xox[abprs]-[A-Za-z0-9-]{10,255}
    | hf_[A-Za-z0-9]{30,255} | gsk_[A-Za-z0-9]{40,255} | npm_[A-Za-z0-9]{36,255} | pypi-AgE[\w-]{50,2000}
    | SG\.[\w-]{16,64}\.[\w-]{16,64} | eyJ[\w-]{8,2000}+\.eyJ[\w-]{8,8000}+\.[\w-]{8,2000}
    )""",
    re.VERBOSE | re.ASCII,
)
_QUOTE = r"""\\?["']"""
_HEADER = re.compile(
    rf"authorization(?:{_QUOTE})?\]?[ \t]{{0,8}}(?:=>|[:=,])[ \t]{{0,8}}(?:{_QUOTE})?"
    r"((?:bearer|basic|token|api-?key|bot)[ \t]{1,8})?([\w.~+/=|-]{6,8192}+)(?![(\[])",
    re.IGNORECASE | re.ASCII,
)
_URL = re.compile(r"""://(?:[^\s:/?"'<>]{0,256}+:(?!\d+[/?#])([^\s/"'<>]{1,512})|([A-Za-z0-9_-]{20,512}+))@[\w\[]""")
_SENSITIVE = r"(password|passwd|passphrase|_pass|_pwd|secret|token|(?:api|access|secret|private)[_-]?key(?:_base)?)"
_ASSIGNMENT = re.compile(
    rf"""{_SENSITIVE}(?:{_QUOTE})?\]?(?::[ ]?(?:str|string|String)(?=[ ]?=))?[ \t]{{0,64}}+(?:=>|:=|=|:)[ \t]{{0,64}}+
    (?:{_QUOTE}([^\s"'\\]{{8,1024}}+){_QUOTE} | ([^\s"'\\&;,()\[\]{{}}<>`]{{8,1024}}+)(?![(\[]))""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_SENSITIVE_KEY = re.compile(rf"(?i)(?:{_SENSITIVE}|authorization)\Z")
_DUMMY = re.compile(
    r"[<{%\[]|\$\(|\$[A-Za-z_]\w*+\Z|\*{3}|(?i:.*?(?:example|changeme|your[_-]|xxxx|\.\.\.|\$\{|\{\{))|" + PLACEHOLDER
)
_PATH = re.compile(r"[~.]{0,2}/[a-z0-9._/-]*+\Z|\w++://")
# No two branches of a repeat here can match the same text, so none backtracks.
_CODE = re.compile(
    r"(?=.*[._])[a-z_][\w.]*+:?|[A-Z0-9]*+(?:_[A-Z0-9]++)+|(?:[A-Z][a-z]{2,}+\d{0,2}){2,}"
    r"|(?i:password|secret|token)\d*|[A-Za-z0-9]*(?:Token|Key|Secret|Password)"
)
_WORDS = re.compile(r"[a-z]++(?:-(?:[a-z]++|\d{1,4}+))+")
_KEY_EDGE = r"-----{} [A-Z0-9 ]{{0,30}}PRIVATE KEY(?: BLOCK)?-----"
_KEY_START, _KEY_END = re.compile(_KEY_EDGE.format("BEGIN")), re.compile(_KEY_EDGE.format("END"))
_KEY_LINE = re.compile(r"\\[rn]|([A-Za-z0-9+/]{28,}+=?=?)")
_KEY_TAIL = re.compile(r"""(?:\\[rn]|[\s:"'+-])(?!\d+[\s:-])([A-Za-z0-9+/]{2,27}+=?=?)(?=\\[rn]|[\r\n"'$ ])""")
_HEX = re.compile(r"[0-9a-f]+")
_LAST_WORD = re.compile(r"\S*", re.ASCII)
_KEY_GAP = 300
"""The most characters allowed between two lines of a key, such as a path and a line number."""


def _is_random(value: str) -> bool:
    return bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value))


def is_secret(name: str, value: str, quoted: bool) -> bool:
    """Whether a value that is assigned to a sensitive name is a secret, and not code, a path or a placeholder."""
    is_password = "pass" in name.lower() or "pwd" in name.lower()
    if len(value) < 8 or _PATH.match(value) or (_DUMMY.match(value) and not (quoted and _is_dollar_word(value))):
        return False
    # Parts of a name are words, and a long run of letters and digits is not one.
    runs = re.findall(r"[A-Za-z0-9]{12,}", value) if "_" in value or "." in value else ()
    if _CODE.fullmatch(value[:200]) and not any(map(_is_random, runs)):
        return quoted and is_password and _is_random(value) and not value.lower().startswith("pass")
    if _WORDS.fullmatch(value) and not is_password:
        return False
    return _is_random(value) or (quoted and is_password and len(value) >= 12 and value.isalpha())


def _is_dollar_word(value: str) -> bool:
    """Whether it starts like a shell variable, but mixes digits and letters like a password."""
    return bool(re.fullmatch(r"\$[A-Za-z0-9]++", value) and len(re.findall(r"\d[A-Za-z]", value)) > 1)


def is_sensitive(key: str, value: str) -> bool:
    """Whether this value of a mapping looks like a secret, given its key."""
    if len(value) > 8192 or not _SENSITIVE_KEY.search(key[-20:]):
        return False
    if key.lower().endswith("authorization"):
        return any(find(f"authorization: {value}"))
    return not re.search(r"\s", value) and is_secret(key, value, quoted=True)


def _base64_blocks(text: str) -> list[list[tuple[int, int]]]:
    """Return the spans of long base64 lines, with consecutive lines grouped."""
    blocks: list[list[tuple[int, int]]] = []
    for start, end in (found.span(1) for found in _KEY_LINE.finditer(text) if found[1]):
        if not blocks or start - blocks[-1][-1][1] > _KEY_GAP or "-----" in text[blocks[-1][-1][1] : start]:
            blocks.append([])
        blocks[-1].append((start, end))
    return blocks


def _key_lines(text: str) -> Iterator[Span]:
    """Find private keys near a BEGIN or END marker. One span per line keeps line numbers; only the first is counted."""
    if "PRIVATE KEY" not in text:
        return
    for block in _base64_blocks(text):
        before, after = text[max(block[0][0] - _KEY_GAP, 0) : block[0][0]], block[-1][1]
        closing = _KEY_END.match(text, max(text.find("-----", after, after + _KEY_GAP), 0))
        closing = closing if closing and closing.start() >= after else None
        if not (closing or _KEY_START.search(before, max(before.rfind("-----BEGIN"), before.rfind("-----END"), 0))):
            continue
        if closing and (tail := _KEY_TAIL.search(text, after, closing.start())):
            block.append(tail.span(1))
        yield from ((*span, "" if index else "private_key") for index, span in enumerate(block))


def undecided_from(text: str) -> int:
    """Return the offset from which the text could still become a secret, if more text follows."""
    start = len(text) - len(word := _LAST_WORD.search(text[::-1])[0])  # type: ignore[index]
    start += len(word) - len(word.rstrip("."))  # a test runner's dots
    if (blocks := _base64_blocks(text)) and len(text) - blocks[-1][-1][1] < 2 * _KEY_GAP:
        least = 0 if "PRIVATE KEY" in text else 44  # a shorter run is more often a path
        long = (begin for begin, end in blocks[-1] if end - begin >= least and not _HEX.fullmatch(text, begin, end))
        if not _KEY_END.search(text, blocks[-1][-1][1]):  # lines of a key are known by the marker that follows them
            return min(start, next(long, start))
    return start


def find(text: str) -> Iterator[Span]:
    """Yield the spans of likely secrets. If two overlap, the one yielded first has the better label."""
    yield from _key_lines(text)
    yield from ((*found.span(), "provider_token") for found in _TOKEN.finditer(text))
    for found in _HEADER.finditer(text):
        named = found[1] and not _DUMMY.match(found[2]) and not re.fullmatch(r"[a-z_.]{1,15}|[A-Z_]+", found[2])
        if named or (len(found[2]) >= 16 and is_secret("", found[2], quoted=False)):
            yield *found.span(2), "authorization"
    for found in _URL.finditer(text):
        value, usual = found[1] or found[2], ("pass", "password", "passwd", "pwd", "pw", "token")
        if not _DUMMY.match(value) and value.lower() not in usual and (found[1] or _is_random(value)):
            yield *found.span(1 if found[1] else 2), "url_credential"
    for found in _ASSIGNMENT.finditer(text):
        if is_secret(found[1], found[2] or found[3], quoted=bool(found[2])):
            yield *found.span(2 if found[2] else 3), "assignment"
