"""Parse YAML 1.2 and JSON into plain values, with size limits, and record each value's line number."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import StreamMark, YAMLError

from augments.core.spec import Loc

MAX_DEPTH = 40
MAX_VALUES = 20_000
MAX_CHARACTERS = 4_000_000

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}\n]|[^\s\[\]{},:"]+')


class Malformed(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem


@dataclass
class Document:
    value: Any = None
    problems: list[tuple[int, str]] = field(default_factory=list)
    lines: dict[Loc, int] = field(default_factory=dict)
    spellings: dict[Loc, str] = field(default_factory=dict)
    """The source text of each number and boolean."""

    def nearest(self, loc: Loc) -> Loc:
        """The part of a validation error's location that is in the file. Union tags are not."""
        found: Loc = ()
        for part in loc:
            if (*found, part) in self.lines:
                found = (*found, part)
        return found

    def line(self, loc: Loc) -> int:
        return self.lines[self.nearest(loc)]

    def respell(self, loc: Loc) -> bool:
        """Turn a number or a boolean back into the text that was typed, if there is one at `loc`."""
        loc = self.nearest(loc)
        if not loc or loc not in self.spellings:
            return False
        parent = self.value
        for part in loc[:-1]:
            parent = parent[part]
        parent[loc[-1]] = self.spellings.pop(loc)
        return True


@dataclass
class _Node:
    line: int
    content: "str | list[_Node]"
    plain: bool = False
    mapping: bool = False


class _Composer:
    """Turns parser events into nodes. An alias shares its anchor's node, and is expanded later."""

    def __init__(self, stream: Iterator[Any]) -> None:
        self._stream = stream
        self._anchors: dict[str, _Node] = {}
        self._count = 0

    def compose(self, event: Any, depth: int = 0) -> _Node:
        line = event.start_mark.line + 1
        self._count += 1
        _check_bounds(line, depth, self._count // 2)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise Malformed(line, f"*{event.anchor} names no complete anchor above; quote text that starts with *")
            return self._anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise Malformed(line, f"the tag {event.tag} is not supported; quote text that starts with !")
        if isinstance(event, events.ScalarEvent):
            node = _Node(line, event.value, plain=not event.style and event.tag is None)
        else:
            children = []
            while not isinstance(child := next(self._stream), events.CollectionEndEvent):
                children.append(self.compose(child, depth + 1))
            node = _Node(line, children, mapping=isinstance(event, events.MappingStartEvent))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node


class _Builder:
    """Turns nodes into values, counting what aliases expand to."""

    def __init__(self) -> None:
        self.document = Document()
        self._count = self._characters = 0

    def build(self, node: _Node, loc: Loc, line: int) -> Any:
        self._spend(line, len(loc), len(node.content))
        self.document.lines[loc] = line
        if isinstance(node.content, str):
            value = _scalar(node.content) if node.plain else node.content
            if isinstance(value, int | float):
                self.document.spellings[loc] = node.content
            return value
        if not node.mapping:
            return [self.build(item, (*loc, index), item.line) for index, item in enumerate(node.content)]
        pairs = self._pairs(node, len(loc))
        return {name: self.build(value, (*loc, name), at) for name, (at, value) in pairs.items()}

    def _pairs(self, node: _Node, depth: int) -> dict[str, tuple[int, _Node]]:
        if isinstance(node.content, str) or not node.mapping:
            raise Malformed(node.line, "<< takes a mapping, or a list of them")
        merged: dict[str, tuple[int, _Node]] = {}
        own: dict[str, tuple[int, _Node]] = {}
        for key, value in zip(node.content[::2], node.content[1::2], strict=True):
            if not isinstance(key.content, str):
                raise Malformed(key.line, "a key must be text; quote text that starts with { or [")
            self._spend(key.line, depth, len(key.content), values=0)
            if key.plain and key.content == "<<":
                for source in [value] if value.mapping or isinstance(value.content, str) else value.content:
                    self._spend(key.line, depth, 0)
                    merged = self._pairs(source, depth + 1) | merged
            elif key.content in own:
                problem = f"duplicate key {key.content!r}; it is also on line {own[key.content][0]}"
                self.document.problems.append((key.line, problem))
            else:
                own[key.content] = (key.line, value)
        return merged | own

    def _spend(self, line: int, depth: int, characters: int, values: int = 1) -> None:
        self._count += values
        self._characters += characters + 1
        _check_bounds(line, depth, self._count)
        if self._characters > MAX_CHARACTERS:
            raise Malformed(line, f"aliases expand to over {MAX_CHARACTERS:,} characters")


def _check_bounds(line: int, depth: int, count: int) -> None:
    if depth > MAX_DEPTH:
        raise Malformed(line, f"nested more than {MAX_DEPTH} levels deep")
    if count > MAX_VALUES:
        raise Malformed(line, f"over the limit of {MAX_VALUES:,} values, counting what aliases expand to")


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS and text in (text.lower(), text.upper(), text.capitalize()):
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def _document(stream: Iterator[Any]) -> Document:
    builder = _Builder()
    for event in stream:
        if isinstance(event, events.NodeEvent):
            root = _Composer(stream).compose(event)
            if root.content == "":  # a stray `---`
                continue
            if builder.document.lines:
                raise Malformed(root.line, "a second document starts here; a file holds one")
            builder.document.value = builder.build(root, (), root.line)
    return builder.document


def parse_yaml(text: str) -> Document:
    try:
        return _document(YAML(typ="safe", pure=True).parse(text))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
        problem = str(getattr(error, "problem", None) or error).splitlines()[0]
        if "'\\t'" in problem:
            problem = "YAML is indented with spaces, not tabs"
        elif "mapping values are not allowed" in problem:
            problem += "; check the indentation, and quote text that holds ': '"
        raise Malformed(line + 1, problem) from None
    except (AssertionError, ValueError, OverflowError) as error:  # an odd %YAML directive or \U escape
        raise Malformed(1, f"this is not YAML 1.2: {error}") from None


def parse_json(text: str) -> Document:
    if not text.strip():
        return Document()
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise Malformed(error.lineno, f"this is not JSON: {error.msg}") from None
    except RecursionError:
        raise Malformed(1, f"nested more than {MAX_DEPTH} levels deep") from None
    return _document(_json_events(text))


def _json_events(text: str) -> Iterator[Any]:
    """Yield YAML parser events for valid JSON. The YAML parser itself would reject tabs and split surrogate pairs."""
    line = 0
    for match in _JSON_TOKEN.finditer(text):
        token, mark = match[0], StreamMark("", 0, line, 0)
        if token == "\n":
            line += 1
        elif token in "]}":
            yield events.CollectionEndEvent(mark)
        elif token in "[{":
            start = events.MappingStartEvent if token == "{" else events.SequenceStartEvent
            yield start(None, None, True, mark)
        elif token.startswith('"'):
            yield events.ScalarEvent(None, None, True, json.loads(token), mark, style='"')
        else:
            yield events.ScalarEvent(None, None, True, token, mark)
