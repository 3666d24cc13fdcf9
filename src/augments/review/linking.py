"""Link a project's files: each import to its file, and each file to its test."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from posixpath import basename, dirname, join

from augments.review.graphs import Graph
from augments.review.project import MARKERS
from augments.review.source import Import, PythonFile

Files = Mapping[str, PythonFile]


def folders_above(path: str) -> list[str]:
    """The folders that hold a path, nearest first. The top is the empty one."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in reversed(range(len(parts)))]


def import_roots(paths: Iterable[str], files: Files) -> list[str]:
    """The folders that absolute imports start from, deepest first."""
    roots = {dirname(path) for path in paths if basename(path) in MARKERS}
    roots |= {folder for path in files for folder in folders_above(path) if basename(folder) in ("src", "lib")}
    roots = {root for root in roots if not _in_package(root, files)} | {""}
    return sorted(roots, key=lambda root: (-len(root), root))


def link_imports(file: PythonFile, files: Files, roots: list[str]) -> None:
    """Set the `target` of each import that leads to one of `files`."""
    above = folders_above(file.path)
    # A script or a test also imports what lies beside it, unless that is a namespace package under a root.
    beside = [] if any(root in above for root in roots[:-1]) and file.role == "source" else above
    bases = [folder for folder in beside if not _in_package(folder, files)]
    bases += sorted(roots, key=lambda root: root not in above)
    for found in file.imports:
        dotted = found.module.lstrip(".")
        if level := len(found.module) - len(dotted):
            _link(found, dotted, above[level - 1 : level], files)
        elif dotted.partition(".")[0] not in sys.stdlib_module_names:
            _link(found, dotted, bases, files)


def _link(found: Import, dotted: str, bases: list[str], files: Files) -> None:
    for base in bases:
        if found.name and (submodule := _find(base, f"{dotted}.{found.name}", files)):
            found.module += f".{found.name}" if dotted else found.name
            found.target, found.name = submodule, None
            return
        if target := _find(base, dotted, files):
            found.target = target
            return


def _find(base: str, dotted: str, files: Files) -> str | None:
    stem = join(base, *filter(None, dotted.split(".")))
    options = (join(stem, "__init__.py"), f"{stem}.py", join(stem, "__init__.pyi"), f"{stem}.pyi")
    return next((path for path in options if path in files), None)


def _in_package(folder: str, files: Files) -> bool:
    return any(f"{above}/__init__.py" in files for above in folders_above(f"{folder}/"))


def pair_tests(files: Files, graph: Graph) -> None:
    """Set each file's `test` to one that is named for it or imports it. Prefer one that does both, then the nearest."""
    named: dict[str, set[str]] = {}
    using: dict[str, set[str]] = {}
    for path, file in files.items():
        if file.role == "test" and "test" in (stem := PurePosixPath(path).stem) and stem != "conftest":
            named.setdefault(stem.removeprefix("test_").removesuffix("_test").strip("_"), set()).add(path)
            for target in {target for found in file.imports for target in _origins(found, files)}:
                using.setdefault(target, set()).add(path)
    for path, file in files.items():
        if file.role != "test":
            place = PurePosixPath(path)
            stem = (place.parent.name if file.is_package else place.stem).strip("_")
            users, same_name = using.get(path, set()), named.get(stem, set())
            # A test with a matching name that imports another file of the same name belongs to that other file.
            same_name = {t for t in same_name if t in users or place.name not in map(basename, graph[t])}
            tests = sorted(users & same_name or same_name or users)
            file.test = max(tests, key=lambda test: len({*test.split("/")} & {*place.parts}), default=None)


def _origins(found: Import, files: Files) -> Iterator[str]:
    """Yield the file that an import names, then the files that the name was re-exported from."""
    for _ in range(8):
        if not found.target:
            return
        yield found.target
        with_stub = filter(None, map(files.get, (found.target, f"{found.target}i")))
        steps = (i for file in with_stub for i in file.imports if found.name and (i.alias or i.name) == found.name)
        if (step := next(steps, None)) is None:
            return
        found = step
