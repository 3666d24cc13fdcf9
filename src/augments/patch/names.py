"""Find the paths that the header lines of a diff mean."""

import re

from augments.patch.sections import Names

NO_FILE = "/dev/null"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_CONTROLS = {b"a": b"\a", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_TIMESTAMP = re.compile(r" \d{4}-\d\d-\d\d \d\d:\d\d:\d\d[\d.]*(?: [-+]\d{4})?$")


def unquote(name: str) -> str:
    """Undo git's quoting, in which an octal escape stands for a byte."""
    if not re.fullmatch(_QUOTED, name):
        return name
    raw = _ESCAPE.sub(
        lambda escape: bytes([int(escape[1], 8)]) if escape[1][1:] else _CONTROLS.get(escape[1], escape[1]),
        name[1:-1].encode(errors="surrogateescape"),
    )
    return raw.decode(errors="surrogateescape")


def marked_name(text: str) -> str:
    """The name after `--- ` or `+++ `. git ends it with a tab if it holds spaces, which are then real."""
    name, tab, _ = text.partition("\t")
    name = unquote(name if tab else _TIMESTAMP.sub("", name.strip()).rstrip())
    return NO_FILE if name in ("a/dev/null", "b/dev/null", "dev/null") else name


def git_names(text: str) -> Names | None:
    """The two names after `diff --git `, if it is clear which space separates them."""
    for old, new in ((_QUOTED, ".+"), ('[^"]+', _QUOTED), ("[^ ]+", "[^ ]+")):
        if pair := re.fullmatch(f"({old}) ({new}) *", text):
            return Names(unquote(pair[1]), unquote(pair[2]))
    half = len(text) // 2
    if text[half : half + 1] == " " and text[2:half] == text[half + 3 :]:
        return Names(text[:half], text[half + 1 :])
    old, found, new = text.partition(" b/")
    return Names(old, "b/" + new.rstrip()) if found and " b/" not in new else None


def readings(marked: Names, git: Names | None) -> tuple[Names, ...]:
    """The paths that a pair of names may mean, likeliest first: `a/` can be a prefix or a folder."""
    old, new = marked
    if git and (old, new) in ((NO_FILE, git.target), (git.source, NO_FILE)):
        old, new = git
    if old == NO_FILE:
        return _in_place(new.removeprefix("b/"))
    if new == NO_FILE:
        return _in_place(old.removeprefix("a/"), old)
    if old == new:
        return _in_place(old, re.sub("^[ab]/", "", old))
    # git also prints b/ a/ for a reversed diff, and other letters under diff.mnemonicPrefix.
    if old[1:] == new[1:] and old[1:2] == "/" and (git or {old[0], new[0]} == {"a", "b"}):
        return _in_place(old[2:])
    old, new = old.removeprefix("a/"), new.removeprefix("b/")
    return (Names(old, new), *_in_place(new))


def _in_place(*paths: str) -> tuple[Names, ...]:
    return tuple(Names(path, path) for path in paths)
