import json
import os
import sys
from contextlib import ExitStack, chdir
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryFile

import pytest
from support.servers import ModelServer

from augments import Runner
from augments.cli.app import execute
from augments.sandbox.backends.local import bases
from augments.sandbox.backends.local.toolchains.table import TOOLCHAINS
from augments.sandbox.workspace import batch, building

AS_EACH_USER = ("tests/sandbox/", "tests/applying/test_follow_up.py")
SEATBELT = "tests/sandbox/test_macos.py"
ON_MACOS = (SEATBELT, *(f"tests/{name}/" for name in ("agent", "memory", "models", "patch", "policy", "review")))
"""The commands of the other tests assume GNU's programs, a private /tmp, mounts or /proc."""
NOT_ON_MACOS = (
    # APFS refuses a name that is not UTF-8.
    "tests/patch/test_against_git.py",
    "tests/review/test_command.py::test_a_file_whose_name_is_not_utf8",
)
collect_ignore = ["published"]  # packages of others, with tests of their own


@pytest.fixture(autouse=True)
def state(tmp_path_factory, monkeypatch):
    """Each test has its own state folder and home, and none of the user's keys, caches or git settings."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")))
    monkeypatch.setenv("AUGMENTS_HOME", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    places = [name for row in TOOLCHAINS for name in row.places]
    for name in list(os.environ):
        if name in places or name.startswith(
            ("OPENAI_", "OTEL_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "GIT_", "XDG_", "AWS_", "AZURE_", "OPENROUTER_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return folder


@pytest.fixture
def as_large(monkeypatch):
    """Treat every project as a large one that has not just been written: it gets packs, a stat cache and a base."""
    monkeypatch.setattr(batch, "LOOSE", 0)
    monkeypatch.setattr(building, "SETTLED", 0)
    monkeypatch.setattr(bases, "MIN_PATHS", 0)


@pytest.fixture(params=["small", pytest.param("large", marks=pytest.mark.slow)])
def either_size(request):
    if request.param == "large":
        request.getfixturevalue("as_large")


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def tools():
    """An agent with the shell and the file tools, bound to an empty workspace."""
    from support.agents import agent

    async with Runner.bind(agent()) as bound:
        yield bound


@pytest.fixture
def cli():
    """Run a command in this process, which has done the slow imports already. Its streams are files."""

    def run(*arguments, stdin="", cwd="."):
        with ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            for name in ("stdin", "stdout", "stderr"):
                patch.setattr(sys, name, stack.enter_context(TemporaryFile("w+", encoding="utf-8")))
            sys.stdin.write(stdin)
            sys.stdin.seek(0)
            with chdir(cwd), pytest.raises(SystemExit) as ended:
                execute([str(argument) for argument in arguments])
            sys.stdout.seek(0)
            sys.stderr.seek(0)
            return CompletedProcess(arguments, ended.value.code, sys.stdout.read(), sys.stderr.read())

    return run


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """Tests often wait for a deadline or a server, so one more worker keeps the processors busy."""
    return (yield) + 1


def pytest_addoption(parser):
    parser.addoption("--write-passed", type=Path, metavar="FILE", help="List the tests that passed in FILE.")
    parser.addoption("--omit-passed", type=Path, metavar="FILE", help="Omit those, but for the sandbox's quick ones.")


def pytest_terminal_summary(terminalreporter, config):
    if file := config.getoption("--write-passed"):
        file.write_text(json.dumps([report.nodeid for report in terminalreporter.getreports("passed")]))


def pytest_collection_modifyitems(config, items):
    """The kernel treats root differently, so the sandbox's everyday tests run again after another user passed them."""
    if file := config.getoption("--omit-passed"):
        again = {i.nodeid for i in items if i.nodeid.startswith(AS_EACH_USER) and not i.get_closest_marker("slow")}
        passed = set(json.loads(file.read_text())) - again
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_runtest_setup(item):
    if sys.platform == "darwin":
        if not item.nodeid.startswith(ON_MACOS) or item.nodeid.startswith(NOT_ON_MACOS):
            pytest.skip("it assumes Linux")
        if item.nodeid.startswith(SEATBELT):  # slow or not, since no other machine can run these on the real one
            return
    if item.get_closest_marker("slow") and not os.environ.get("AUGMENTS_SLOW"):
        pytest.skip("it is slow: set AUGMENTS_SLOW, as CI does")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("AUGMENTS_NO_SKIP") and not item.get_closest_marker("opt_in"):
        report.outcome = "failed"
        report.longrepr = f"skipped, though AUGMENTS_NO_SKIP is set: {report.longrepr[2]}"
    return report
