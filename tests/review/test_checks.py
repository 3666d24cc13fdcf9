import random

import pytest
from support.folders import fill

from augments import ConfigError, review_project
from augments.review.context import build_context
from augments.review.graphs import find_cycles, reach
from augments.review.project import HostProject

FUNCTION = "def work():\n    pass\n"


async def found(folder, files, check, **options):
    report = await review_project(fill(folder, files), only=[check], **options)
    assert (report.failed, report.skipped) == ({}, {})
    return [(f.path, f.line, f.priority, f.rule or f.message) for f in report.findings]


@pytest.mark.parametrize("top", ["", "src/"])
async def test_the_context_reads_each_file_once_and_links_them(tmp_path, top):
    class Counting(HostProject):
        async def read(self, path, length):
            reads.append(path)
            return await super().read(path, length)

    ours = {
        f"{top}ns/app/__init__.py": "from .core import run as go\nimport os\n",
        f"{top}ns/app/core.py": "import json\nfrom ..lone import x\ndef run():\n    from . import json\n_hidden = 1",
        f"{top}ns/app/json.py": "__all__ = ['a']\nif TYPE_CHECKING:\n    import ns.app.core\na = b = 1\n",
        f"{top}ns/lone.py": "x = [i for i in ()]\n",
        "tests/test_app.py": "from ns.app import go\n",
        "tests/lone_test.py": "",
    }
    foreign = ["env/a.py", "env/pyvenv.cfg", ".tox/a.py", "build/a.py", "made/a.py", "tests/a_gen.py", "old/a.py"]
    settings = {"pyproject.toml": "[tool.augments.review]\nexclude = ['old']", ".gitignore": "made/\n!\n"}
    fill(tmp_path, ours | settings | dict.fromkeys(foreign, "") | {"tests/.gitignore": "/*_gen.py", "loop": tmp_path})
    reads = []
    context = await build_context(Counting(tmp_path, trusted=False))
    assert sorted(reads) == sorted([*ours, *settings, "tests/.gitignore"])
    package, core, json, lone, *_ = ours
    facts = {p: (f.line_count, f.exports, f.test, context.graph[p]) for p, f in context.files.items() if "ns/" in p}
    assert facts == {
        package: (2, ["go"], "tests/test_app.py", {core}),
        core: (5, ["run"], "tests/test_app.py", {lone, json}),
        json: (4, ["a"], None, {core}),
        lone: (1, ["x"], "tests/lone_test.py", set()),
    }


async def test_files_as_people_save_them(tmp_path):
    text = "name = 'é'\n" * 401
    files = {
        "bom.py": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "mac.py": text.replace("\n", "\r"),
        "cookie.py": f"# coding: latin-1\n{text}".encode("latin-1"),
        "wide.py": text.encode("utf-16"),
        "limit.py": "x = '\\d'\n" * 400,
        "latin.py": b"\n\n\nx = '\xe9'\n",
        "codec.py": "# coding: klingon\n",
        "syntax.py": "x = 1\ndef (\n",
        "null.py": "x = 1\n\0",
        "deep.py": "x = " + "1 + " * 100_000 + "1",
        "huge.py": "x = 1\n" * 400_000,
    }
    report = await review_project(fill(tmp_path, files), only=["file-size"])
    assert {p: [(f.check, f.priority, f.end_line) for f in fs] for p, fs in report.by_file().items()} == {
        "wide.py": [("preflight", 0, 1), ("file-size", 2, 401)],
        **{path: [("preflight", 0, 1)] for path in ("codec.py", "deep.py", "null.py")},
        "latin.py": [("preflight", 0, 4)],
        "syntax.py": [("preflight", 0, 2)],
        "huge.py": [("file-size", 2, 333_334), ("preflight", 2, 1)],
        **{path: [("file-size", 2, 401)] for path in ("bom.py", "mac.py")},
        "cookie.py": [("file-size", 2, 402)],
    }
    assert list(report.by_file())[::5] == ["wide.py", "syntax.py"]


async def test_only_imports_that_run_at_load_make_a_cycle(tmp_path):
    files = {
        "p/a.py": "\nfrom p.b import y\nx = 1",
        "p/b.py": "class C:\n    from .a import x\ny = 1",
        "p/c.py": "import p.d",
        "p/d.py": "from . import c, e, f, g",
        "p/e.py": "def f():\n    import p.d",
        "p/f.py": "if typing.TYPE_CHECKING:\n    import p.d",
        "p/g.py": "if __name__ == '__main__':\n    import p.d",
    }
    assert await found(tmp_path, files, "import-cycles") == [
        ("p/a.py", 2, 1, "import cycle: p.a -> p.b -> p.a"),
        ("p/c.py", 1, 2, "import cycle: p.c -> p.d -> p.c"),
    ]


def test_cycles_are_the_groups_that_reach_one_another():
    chance = random.Random(1)
    for _ in range(200):
        graph = {node: set(chance.sample("abcdefgh", chance.randrange(3))) for node in "abcdefgh"}
        groups = {frozenset(b for b in reach(graph, a) if a in reach(graph, b)) for a in graph} - {frozenset()}
        assert sorted(group for group, _ in find_cycles(graph)) == sorted(map(sorted, groups))
        assert all(ring[at] in graph[ring[at - 1]] for _, ring in find_cycles(graph) for at in range(len(ring)))


async def test_reexports(tmp_path):
    files = {
        "p/__init__.py": "from .a import gone\nfrom .a import work\n__all__ = ['gone', 'ghost', 'a', 'fast']",
        "p/fast.cpython-311.so": "",
        "p/a.py": FUNCTION,
        "p/shim.py": "from .a import work as work\nfrom .lazy import anything\nfrom p import fast",
        "p/star.py": "from .a import *\n__all__ = ['work']",
        "p/lazy.py": "def __getattr__(name): ...",
    }
    assert await found(tmp_path, files, "reexports") == [
        ("p/__init__.py", 3, 1, "undefined"),
        ("p/__init__.py", 1, 1, "broken"),
        ("p/__init__.py", 2, 3, "unlisted"),
        ("p/star.py", 1, 3, "star"),
        ("p/shim.py", 1, 3, "it is not a package, but re-exports work from other modules"),
    ]


async def test_pairing(tmp_path):
    files = dict.fromkeys(["p/named.py", "p/inner.py", "p/listed.py", "p/alone.py", "docs/conf.py"], FUNCTION)
    files |= {"p/__init__.py": "from . import listed", "p/used.py": "import p.inner", "p/constants.py": "A = 1"}
    files |= {"tests/test_named.py": "", "tests/test_all.py": "import p, p.used"}
    assert await found(tmp_path, files, "test-pairing") == [
        ("p/alone.py", 1, 2, "no test imports it, even through other modules"),
        ("p/listed.py", 1, 3, "it has no test of its own"),
    ]


async def test_a_project_with_no_tests_is_told_once_and_never_of_style(tmp_path):
    pytest.importorskip("ruff")
    files = {f"m{n}.py": "from typing import List\ndef f(a: List[int]): return f'a'" for n in range(11)}
    assert await found(tmp_path, files, "test-pairing") == [(".", 1, 2, "there are no tests for 11 modules")]
    assert await found(tmp_path, files, "ruff") == []


async def test_delegates_report_and_change_nothing(tmp_path):
    for delegate in ("ruff", "mypy", "vulture", "deptry"):
        pytest.importorskip(delegate)
    settings = """[project]
name = "p"
version = "1"
dependencies = ["rich"]
optional-dependencies.dev = ["pytest"]
[tool.ruff]
fix = true
lint.select = ["F"]
[tool.deptry]
json_output = "written"
[tool.mypy]
strict = true
"""
    source = "import os\nimport absent\ndef _idle() -> int:\n    return absent.x + ghost\n    print()\nn: int = ''\n"
    files = {"pyproject.toml": settings, "src/p/__init__.py": "", "src/p/-a b.py": "x: int\n", "src/p/a.py": source}
    before = sorted(fill(tmp_path, files | {"broken.py": "def ("}).rglob("*"))
    report = await review_project(tmp_path, skip=["test-pairing"])
    assert (report.failed, report.skipped, report.notes) == ({}, {}, [])
    assert {(f.path.rpartition("/")[2], f.line, f.priority, f.check, f.rule) for f in report.findings} == {
        ("broken.py", 1, 0, "preflight", ""),
        ("a.py", 1, 3, "ruff", "F401"),
        ("a.py", 4, 1, "ruff", "F821"),
        ("a.py", 4, 1, "mypy", "name-defined"),
        ("a.py", 4, 3, "mypy", "no-any-return"),
        ("a.py", 6, 1, "mypy", "assignment"),
        ("a.py", 3, 2, "vulture", "unused"),
        ("a.py", 5, 2, "vulture", "dead"),
        ("a.py", 2, 1, "deptry", "DEP001"),
        ("pyproject.toml", 4, 2, "deptry", "DEP002"),
    }
    assert (sorted(tmp_path.rglob("*")), (tmp_path / "src/p/a.py").read_text()) == (before, source)


async def test_vulture_spares_what_others_may_call(tmp_path):
    pytest.importorskip("vulture")
    source = """class Base:
    def public(self): pass
    def _idle(self): pass
class Derived(Base): pass
@Base
def registered(): pass
def main(): pass
def forgotten(): pass
"""
    files = {"a.py": source, "pyproject.toml": "[project.scripts]\na = 'a:main'"}
    assert await found(tmp_path, files, "vulture") == [("a.py", 3, 2, "unused"), ("a.py", 8, 3, "unused")]


async def test_a_delegate_that_is_not_installed_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", ".")
    monkeypatch.setattr("sys.executable", str(tmp_path / "nowhere/python"))
    monkeypatch.chdir(fill(tmp_path, {"a.py": "", "ruff": "#!/bin/sh\n"}))
    report = await review_project()
    assert report.skipped == {name: f"{name} is not installed" for name in ("deptry", "mypy", "ruff", "vulture")}
    assert not report.fails(3)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.py": ""}, {"skip": ["preflihgt"]}, "unknown check 'preflihgt'; did you mean 'preflight'"),
        ({"a.py": ""}, {"since": "--output=x"}, "cannot be a git ref"),
        ({"a.py": ""}, {"since": "main"}, "not a git repository"),
        ({"a.py": ""}, {"checks": "nowhere"}, "is not a folder of checks"),
        ({"pyproject.toml": "[tool.augments.review]\nexlude = []"}, {}, "did you mean 'exclude'"),
        ({"a.txt": ""}, {}, "there is no Python file"),
    ],
)
async def test_bad_input_is_named(tmp_path, files, options, message):
    with pytest.raises(ConfigError, match=message):
        await review_project(fill(tmp_path, files), **options)
