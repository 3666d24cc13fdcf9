"""Parse one Python file for its imports and names, without running it."""

import ast
import io
import re
import sys
import tokenize
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from augments.core.text import decode
from augments.review.reading import MAX_FILE

When = Literal["always", "guarded", "later", "typing"]
_TEST = re.compile(r"(^|/)(tests?/|(test_[^/]*|[^/]*_test|tests?|conftest)\.py$)")
_ASIDE = re.compile(r"(^|/)((docs?|examples?|scripts|benchmarks?|migrations)/|(setup|noxfile|manage)\.py$)")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class Import:
    """One name of an import statement."""

    module: str
    """As written, with its leading dots."""
    name: str | None
    """The imported name, or None if the module itself is imported."""
    alias: str | None
    """What follows `as`."""
    line: int
    when: When
    """`guarded` means in a `try` or an `if`. `later` means in a function or under `__name__ == "__main__"`."""
    target: str | None = None
    """The project's file that it leads to."""


@dataclass
class PythonFile:
    """One file of a review."""

    path: str
    """From the top of the project."""
    content: str = field(default="", repr=False)
    """Decoded, with LF line endings."""
    tree: ast.Module | None = field(default=None, repr=False)
    """None if it was not parsed."""
    problem: tuple[int, str] | None = None
    """The line at which Python refuses it, and why."""
    too_large: bool = False
    """Whether it is over 2 MB, so that `content` is only its start and it was not parsed."""
    imports: list[Import] = field(default_factory=list)
    """One for each name that it imports."""
    names: dict[str, ast.AST] = field(default_factory=dict, repr=False)
    """What it binds at the top level."""
    declared: list[str] | None = None
    """Its `__all__`, if that is a literal list or tuple."""
    test: str | None = None
    """The path of its test, if it has one."""

    @property
    def line_count(self) -> int:
        """The lines of `content`."""
        return self.content.count("\n") + (self.content[-1:] not in ("", "\n"))

    @property
    def role(self) -> Literal["source", "test", "aside"]:
        """`aside` is for docs, examples, scripts, benchmarks, migrations and the like."""
        if _TEST.search(self.path):
            return "test"
        return "aside" if "src/" not in self.path and _ASIDE.search(self.path) else "source"

    @property
    def is_package(self) -> bool:
        """Whether it is an `__init__`."""
        return self.path.rpartition("/")[2].startswith("__init__.")

    @property
    def exports(self) -> list[str]:
        """`__all__`, or else its own public names, with those that a package takes from the project."""
        if self.declared is not None:
            return self.declared
        passed = {i.alias or i.name for i in self.imports if i.target and self.is_package}
        return [n for n, node in self.names.items() if n[0] != "_" and (n in passed or not isinstance(node, ast.alias))]


def parse(path: str, data: bytes | OSError) -> PythonFile:
    file = PythonFile(path)
    if isinstance(data, OSError):
        file.problem = 1, f"cannot be read: {data.strerror}"
        return file
    file.too_large = len(data) > MAX_FILE
    file.content = _with_lf(decode(data, "replace"))
    if is_wide := b"\0" in data[:4] and "\0" not in file.content:
        file.problem = 1, "Python cannot run a file in UTF-16 or UTF-32; save it as UTF-8"
    if file.too_large:
        return file
    try:
        if not is_wide:
            file.content = _as_python_reads(data)
        with warnings.catch_warnings(action="ignore"):
            file.tree = ast.parse(file.content)
    except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError) as error:
        file.problem = _problem(error, data)
        return file
    _collect_names(file, file.tree)
    return file


def _with_lf(text: str) -> str:
    return re.sub("\r\n?", "\n", text)


def _as_python_reads(data: bytes) -> str:
    """Decode the file with its encoding declaration, if it has one."""
    lines = io.BytesIO(data if b"\n" in data else data.replace(b"\r", b"\n"))
    encoding, _ = tokenize.detect_encoding(lines.readline)
    return _with_lf(data.decode(encoding))


def _problem(error: Exception, data: bytes) -> tuple[int, str]:
    line = data.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else None
    why = "it is nested too deeply" if isinstance(error, RecursionError | MemoryError) else getattr(error, "msg", error)
    return getattr(error, "lineno", line) or 1, f"Python 3.{sys.version_info.minor} cannot parse it: {why}"


def _collect_names(file: PythonFile, tree: ast.Module) -> None:
    mentions = 0
    for node, when, top in _walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else None
            for alias in node.names:
                name = alias.name if origin else None
                file.imports.append(Import(origin or alias.name, name, alias.asname, alias.lineno, when))
                if top:
                    file.names[alias.asname or alias.name.partition(".")[0]] = alias
        elif isinstance(node, ast.Global):
            file.names = dict.fromkeys(node.names, node) | file.names
        elif top and isinstance(node, _SCOPES):
            file.names[node.name] = node
        elif top and isinstance(node, ast.Name):
            mentions += node.id == "__all__"
            if isinstance(node.ctx, ast.Store):
                file.names[node.id] = node
    if mentions == 1:  # else it is added to or computed
        file.declared = _declared(tree)


def _declared(tree: ast.Module) -> list[str] | None:
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)) | ast.AnnAssign(
                ast.Name("__all__"), _, ast.List(items) | ast.Tuple(items)
            ) if all(isinstance(item, ast.Constant) for item in items):
                return [str(ast.literal_eval(item)) for item in items]
    return None


def _walk(tree: ast.Module) -> Iterator[tuple[ast.AST, When, bool]]:
    """Yield each node in order, when it runs, and whether it is at module scope. This does not recurse."""
    stack: list[tuple[ast.AST, When, bool]] = [(tree, "always", True)]
    while stack:
        yield (current := stack.pop())
        node, when, top = current
        body = rest = "guarded" if when == "always" and isinstance(node, ast.If | ast.Try) else when
        match node:
            case ast.If(ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                body = "typing"
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()])) | ast.FunctionDef() | ast.AsyncFunctionDef():
                body = "typing" if when == "typing" else "later"
        top = top and not isinstance(node, (*_SCOPES, ast.Lambda, ast.comprehension))
        for name, value in reversed(list(ast.iter_fields(node))):
            for child in reversed(value) if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST) and (top or not isinstance(child, ast.expr)):
                    stack.append((child, body if name == "body" else rest, top))
