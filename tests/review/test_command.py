import json

import pytest
from support.folders import commit, fill, git, repository
from support.processes import augments

from augments import review_project

DELEGATES = ["ruff", "mypy", "vulture", "deptry"]
TODO = """from augments import Finding, ReviewCheck

class Todo(ReviewCheck):
    name, description = "todo", "Work that was put off."

    def run(self, context):
        for path, file in context.files.items():
            for number, line in enumerate(file.content.split("\\n"), 1):
                if line.startswith("# TODO"):
                    yield Finding(path=path, line=number, message=line, priority=3)
"""


def test_text_json_and_exit_codes(cli, tmp_path):
    files = {"project/a.py": "# TODO \x1b[2J\n" * 5, "project/b.py": "\n" * 401, "project/c.py": "def ("}
    fill(tmp_path, files | {"mine/todo.py": TODO})

    def review(*flags):
        return cli("review", "project", "--checks", "mine", "--only", "todo, file-size,", *flags, cwd=tmp_path)

    done = review("--skip", "preflight", "--fail-on", "1")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "b.py",
        "  P2 1-401: it has 401 lines, which is over 400 [file-size, 100%]",
        "a.py",
        *(f"  P3 {line}: # TODO \\x1b[2J [todo, 100%]" for line in (1, 2, 3)),
        "     and 2 more of these, at 4, 5",
        "6 findings in 2 of 3 files: 0 P0, 0 P1, 1 P2, 5 P3",
    ]
    done = review("--json", "--fail-on", "0")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ran"]) == (1, ["preflight", "todo", "file-size"])
    assert [finding["path"] for finding in report["findings"]] == ["c.py", "b.py", *["a.py"] * 5]
    assert review("--skip", "nothing").returncode == 2


def test_a_file_whose_name_is_not_utf8_is_reviewed(tmp_path):
    fill(tmp_path, {"né\udce9.py": "\n" * 401})
    text, data = (augments("review", "--skip", ",".join(DELEGATES), *flag, cwd=tmp_path) for flag in ([], ["--json"]))
    assert (text.stdout.splitlines()[0], text.stderr) == ("né\\xe9.py", "")
    assert [finding["path"] for finding in json.loads(data.stdout)["findings"]] == ["né\udce9.py"]


async def test_a_check_that_crashes_hides_no_other_and_fails_the_gate(tmp_path):
    checks = {
        "todo.py": TODO,
        "exits.py": TODO.replace('"todo"', '"exits"').replace("yield Finding", "raise SystemExit(0) #"),
        "wrong.py": TODO.replace('"todo"', '"wrong"').replace("yield Finding", "yield 7 #"),
        "unloadable.py": "import absent",
    }
    folder = fill(tmp_path / "mine", checks)
    report = await review_project(fill(tmp_path / "project", {"a.py": "# TODO"}), checks=folder, skip=DELEGATES)
    assert report.failed == {
        "exits": "SystemExit: 0",
        "unloadable.py": "ModuleNotFoundError: No module named 'absent'",
        "wrong": "TypeError: it gave 7, which is not a Finding",
    }
    assert ([finding.check for finding in report.findings], report.fails(0)) == (["todo"], True)


async def test_a_projects_code_runs_only_with_trust(tmp_path):
    pytest.importorskip("mypy")

    def marking(name):
        return f"open({str(tmp_path / name)!r}, 'w').close()\n"

    files = {
        "pyproject.toml": "tool.augments.review = {checks = 'own', exclude = ['own']}\ntool.mypy.plugins = ['plug.py']",
        "own/todo.py": marking("ran-check") + TODO,
        "plug.py": marking("ran-plugin") + "def plugin(version):\n    raise SystemExit(2)",
        "mypy/__init__.py": marking("ran-namesake"),
        ".gitattributes": "*.py filter=mark",
    }
    project = repository(tmp_path / "project", files)
    for key in ("filter.mark.clean", "core.fsmonitor"):
        git(project, "config", key, f"touch {tmp_path}/ran-git; cat")
    report = await review_project(fill(project, {"plug.py": files["plug.py"] + " "}), only=["mypy"], since="HEAD")
    assert (list(tmp_path.glob("ran-*")), report.ran) == ([], ["preflight", "mypy"])
    assert ["--trust" in note for note in report.notes] == [True, True]
    report = await review_project(project, only=["mypy", "todo"], trust=True)
    assert sorted(path.name for path in tmp_path.glob("ran-*")) == ["ran-check", "ran-plugin"]
    assert (report.ran, list(report.failed)) == (["preflight", "todo"], ["mypy"])


async def test_since_and_a_path_narrow_the_report(tmp_path):
    long = "\n" * 401
    files = {"pyproject.toml": "", "p/a.py": "import p.b", "p/b.py": "", "old.py": long, "moved_on.py": long}
    top = repository(tmp_path, {f"inner/{path}": text for path, text in files.items()}) / "inner"
    git(top, "branch", "work")
    commit(top, {"moved_on.py": ""})
    git(top, "checkout", "-q", "work")
    commit(top, {"committed.py": long})
    fill(top, {"p/b.py": "import p.a", "né w.py": long, "old.py": "\r\n" * 401})
    report = await review_project(top, since="main", skip=DELEGATES)
    assert (list(report.by_file()), report.reviewed) == (["committed.py", "né w.py", "p/a.py"], 3)
    assert list((await review_project(top / "p", skip=DELEGATES)).by_file()) == ["p/a.py"]
