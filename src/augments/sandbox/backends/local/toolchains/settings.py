"""Rewrite a tool's settings without its credentials. Only keys that are known to be harmless are kept.

Each filter takes a file's text and returns the new text, which is empty if nothing is left. It may raise for a file
that it cannot parse.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from augments.sandbox.workspace.hostgit import without_credentials

Filter = Callable[[str], str]


def redact(text: str) -> str:
    """Remove the credentials from the URLs in a text, including the tokens that conda puts in a URL's path."""
    urls = re.compile(r"[\w+]+://(?:[^/\s]*@)?[^\s,|]*")
    return urls.sub(lambda url: re.sub(r"/t/[\w-]+(?=/)", "", without_credentials(url[0])), text)


def lines(keys: str) -> Filter:
    """For `key=value` lines, as npm and Go write them, or `key value`, as Yarn does."""
    kept = re.compile(rf"""\s*("?({keys})"?\s*[= ].*?)(\s+[#;].*|\s*)""")
    return lambda text: "".join(f"{redact(line[1])}\n" for line in map(kept.fullmatch, text.splitlines()) if line)


def ini(keys: str) -> Filter:
    """For INI files. `file:` indexes are dropped, because those host folders are not in the sandbox."""

    def rewrite(text: str) -> str:
        from configparser import RawConfigParser

        (parser := RawConfigParser(strict=False)).read_string(text)
        found = ((name, key, value) for name in parser.sections() for key, value in parser.items(name))
        sections: dict[str, str] = {}
        for name, key, value in found:
            words = [redact(word) for word in value.split() if not word.startswith("file:")]
            if words and re.fullmatch(keys, key.replace("_", "-")):
                sections[name] = sections.get(name, f"[{name}]\n") + f"{key} = {' '.join(words)}\n"
        return "".join(sections.values())

    return rewrite


def _kept(value: Any, keys: str, path: str = "") -> Any:
    """`keys` matches the dotted path of each value to keep. Items of a list have the list's own path."""
    if isinstance(value, dict):
        inner = ((key, _kept(item, keys, f"{path}.{key}".lstrip("."))) for key, item in value.items())
        return {key: item for key, item in inner if item is not None} or None
    if isinstance(value, list):
        return [kept for item in value if (kept := _kept(item, keys, path)) is not None] or None
    if not re.fullmatch(rf"({keys})(\..*)?", path):
        return None
    return redact(value) if isinstance(value, str) else value


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _pairs(table: dict[str, Any]) -> Iterator[str]:
    return (f"{_inline(key)} = {_inline(value)}" for key, value in table.items())


def toml(keys: str) -> Filter:
    def rewrite(text: str) -> str:
        import tomllib

        return "".join(f"{pair}\n" for pair in _pairs(_kept(tomllib.loads(text), keys) or {}))

    return rewrite


def yaml(keys: str) -> Filter:
    def rewrite(text: str) -> str:
        from ruamel.yaml import YAML

        kept = _kept(YAML(typ="safe", pure=True).load(text), keys) or {}
        return "".join(f"{key}: {json.dumps(value, default=str)}\n" for key, value in kept.items())

    return rewrite


_MAVEN = re.compile(
    r"mirrors/mirror/(id|mirrorOf|url|blocked)|activeProfiles/activeProfile|pluginGroups/pluginGroup"
    r"|profiles/profile/(id|activation/activeByDefault|\w*[rR]epositories/\w+/(id|url|(releases|snapshots)/enabled))"
)


def maven(text: str) -> str:
    """Keep Maven's mirrors and repositories, with their ids: the local repository records each file's origin by id."""
    from html import escape
    from xml.etree.ElementTree import Element, fromstring

    def children(element: Element, path: str) -> Iterator[str]:
        for child in element:
            name = child.tag.rpartition("}")[2]
            own = escape(redact((child.text or "").strip())) if _MAVEN.fullmatch(path + name) else ""
            if inner := own or "".join(children(child, f"{path}{name}/")):
                yield f"<{name}>{inner}</{name}>"

    kept = "".join(children(fromstring(text.lstrip()), ""))
    return kept and f"<settings>{kept}</settings>\n"
