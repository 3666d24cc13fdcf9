"""Load a YAML or JSON file into a model, and report each problem with its line."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from augments.core.errors import FileFormatError
from augments.core.spec import Loc
from augments.core.text import decode

MAX_BYTES = 1_000_000
T = TypeVar("T")


def read_text(path: Path, limit: int, if_too_big: str = "") -> str:
    """Read a user's text file in UTF-8, UTF-16 or UTF-32. Raises `FileFormatError` if it is over `limit` bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise FileFormatError(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise FileFormatError(f"{path}: over the limit of {limit // 10**6} MB{if_too_big}")
    try:
        return decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileFormatError(f"{path}:{line}: this is not UTF-8 or UTF-16; save it as UTF-8") from None


class SourceFile:
    """A parsed file. `text` keeps what was parsed, so later checks see that content even if the file changes."""

    def __init__(self, path: Path, ignoring: str | None = None) -> None:
        from augments.core.syntax import Malformed, parse_json, parse_yaml  # ruamel.yaml takes 20 ms to import

        self.path = path
        if os.path.exists(path) and not os.path.isfile(path):
            raise FileFormatError(f"{path}: not a regular file")
        self.text = read_text(path, MAX_BYTES, "; bring big files in with local_file")
        parse = parse_json if path.suffix.lower() == ".json" else parse_yaml
        try:
            self._document = parse(self.text)
        except Malformed as error:
            raise FileFormatError(f"{path}:{error.line}: {error.problem}") from None
        if self._document.value is None:
            raise FileFormatError(f"{path}:1: the file is empty")
        if isinstance(self._document.value, dict):
            self._document.value.pop(ignoring, None)

    def load(self, adapter: TypeAdapter[T], **context: Any) -> T:
        """Validate the file. Host paths in it are relative to its folder."""
        context["folder"] = self.path.absolute().parent
        problems = list(self._document.problems)
        while True:
            try:
                result = adapter.validate_python(self._document.value, context=context)
                break
            except ValidationError as error:
                # In a string field, keep `3.10` or `true` as the text that was typed.
                respelled = [self._document.respell(e["loc"]) for e in error.errors() if e["type"] == "string_type"]
                if not any(respelled):
                    problems += [(self._document.line(e["loc"]), self._explain(e)) for e in error.errors()]
                    break
        if problems:
            in_order = sorted(dict.fromkeys(problems), key=lambda problem: problem[0])
            raise FileFormatError("\n".join(f"{self.path}:{line}: {text}" for line, text in in_order))
        return result

    def where(self, loc: Loc) -> str:
        return f"{self.path}:{self._document.line(loc)}"

    def _explain(self, error: ErrorDetails) -> str:
        if error["type"] == "extra_forbidden":
            return error["msg"]
        if error["type"] == "missing":
            return _prefixed(self._document.nearest(error["loc"]), f"missing key {error['loc'][-1]!r}")
        return _prefixed(self._document.nearest(error["loc"]), explain(error))


def described(error: ValidationError) -> list[str]:
    """Return a line for each problem, with its location."""
    return [_prefixed(problem["loc"], explain(problem)) for problem in error.errors()]


def explain(error: ErrorDetails) -> str:
    """Reword Pydantic's message in YAML and JSON terms."""
    message = error["msg"].removeprefix("Value error, ")
    if wanted := _SHAPES.get(error["type"]):
        message = f"Input should be {wanted}"
    if not message.startswith("Input should"):
        return message
    found = json.dumps(error["input"], ensure_ascii=False, default=repr)
    return f"{message.removeprefix('Input ')}, not {found if len(found) <= 60 else found[:57] + '...'}"


_SHAPES = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
    "path_type": "a path",
}


def dotted(loc: Loc) -> str:
    parts = (f"[{p}]" if isinstance(p, int) else f".{p}" if p.isidentifier() else f"[{p!r}]" for p in loc)
    return "".join(parts).removeprefix(".")


def _prefixed(loc: Loc, message: str) -> str:
    return f"{dotted(loc)}: {message}" if loc else message
