"""The reference pages say what the code does."""

import ast
import re
import runpy
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PUBLIC = ["augments", "augments.sandbox.capabilities", "augments.sandbox.backends"]
PUBLIC += ["augments.policy", "augments.memory", "augments.testing"]
UNITS = {"": 1, "MB": 10**6, "MiB": 2**20, "GiB": 2**30}
NOT_LIMITS = {
    "lines._MAX_DEPTH",
    "cutting._MAX_NOTES",
    "failures._MAX_DELAY",
    "terms._MAX_TERM_CHARS",
    "_MAX_LOOP_ITEMS",
}
"""They tune an algorithm, and no input is refused or cut by them."""


def test_the_api_page_has_each_public_name_once_and_no_other():
    entries = [entry.rpartition(".") for entry in re.findall(r"(?m)^::: (\S+)", (ROOT / "docs/api.md").read_text())]
    public = {name: getattr(module, name) for module in map(import_module, PUBLIC) for name in module.__all__}
    assert sorted(name for _, _, name in entries) == sorted(public)
    assert all(module in PUBLIC and getattr(import_module(module), name) is public[name] for module, _, name in entries)


def test_every_capability_name_is_also_at_the_top():
    top, capabilities = map(import_module, PUBLIC[:2])
    assert all(getattr(top, name) is getattr(capabilities, name) for name in capabilities.__all__)


@pytest.mark.slow
def test_the_graph_of_seams_is_up_to_date():
    drawn = runpy.run_path(str(ROOT / "scripts/seams.py"))["picture"]()
    assert (ROOT / "docs/seams.svg").read_text() == drawn, "run scripts/seams.py"


def constants():
    """The dotted name of each literal in the source, its numbers, and whether it looks like a limit."""
    for file in (ROOT / "src").rglob("*.py"):
        tree, module = ast.parse(file.read_text()), ".".join(file.with_suffix("").parts[-4:])
        for node in tree.body + [part for top in tree.body if isinstance(top, ast.ClassDef) for part in top.body]:
            if not isinstance(node, ast.Assign | ast.AnnAssign):
                continue
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            lengths = [part.value for part in ast.walk(node) if getattr(part, "arg", "") == "max_length"]
            values = lengths or getattr(node.value, "elts", [node.value])
            for name, value in zip(map(ast.unparse, getattr(target, "elts", [target])), values, strict=False):
                if value and not any(isinstance(part, ast.Name | ast.Call | ast.Starred) for part in ast.walk(value)):
                    with suppress(TypeError, ValueError):
                        found = eval(ast.unparse(value))
                        numbers = set(map(float, found.values() if isinstance(found, dict) else [found]))
                        yield f"{module}.{name}", numbers, bool(lengths) or "MAX_" in name


def test_the_table_of_limits_has_every_limit_with_its_value():
    known, cited, wrong = list(constants()), set(NOT_LIMITS), []
    for figures, names in re.findall(r"(?m)^\|.*?\|(.*?)\|.*<!--(.*)-->", (ROOT / "docs/limits.md").read_text()):
        stated = re.findall(r"(\d[\d,.]*) ?(MB|MiB|GiB|)", figures)
        stated = {float(number.replace(",", "")) * UNITS[unit] for number, unit in stated}
        for name in names.split():
            found = [numbers for dotted, numbers, _ in known if dotted.endswith(f".{name}")]
            if len(found) != 1 or not found[0] & stated:
                wrong.append(f"{name} is {found}, and the table says{figures}")
            cited.add(name)
    endings = tuple(f".{name}" for name in cited)
    wrong += [f"{name} has no row" for name, _, is_limit in known if is_limit and not name.endswith(endings)]
    assert not wrong, "\n".join(wrong)
