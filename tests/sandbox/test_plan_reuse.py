"""A toolchain plan is reused only while a new one would be the same."""

import random
import shutil
import time
from pathlib import Path

import pytest
from support.folders import fill

from augments import LocalSandbox
from augments.sandbox.backends.local.toolchains import planner, tracking
from augments.sandbox.backends.local.toolchains.plan import ShareSettings

SETTLED = 0.02
FILES = {
    ".npmrc": ["registry=https://a.test/\n", "registry=https://b.test/\n"],
    ".tool-versions": ["node 1\n", "node 2\n"],
    ".cargo/bin/cargo": ["#!/bin/sh\n"],
    ".cargo/registry/credentials.toml": ["a"],
    ".cargo/git/db/one/config": ["a"],
    ".pyenv/versions/3/pip.conf": ["[global]\nindex-url=https://a.test/\n", "[global]\nindex-url=https://b.test/\n"],
    "bin/tool": ["#!/bin/sh\n", "not a tool"],
    "bin/notes": ["a"],
    "tools/bin/tool": ["#!/bin/sh\n"],
    "tools/.git/HEAD": ["a"],
    "tools/Makefile": ["a"],
    "tools/pyvenv.cfg": ["a"],
    "tools/etc/npmrc": ["registry=https://a.test/\n", "registry=https://b.test/\n"],
}


@pytest.fixture(autouse=True)
def quickly_settled(monkeypatch):
    monkeypatch.setattr(tracking, "SETTLED", int(SETTLED * 1e9))


def plan():
    return planner.SharePlanner({}).build(ShareSettings(True, (), ()), [], {})


def change(chance, home, monkeypatch):
    name = chance.choice([*FILES])
    path, action = home / name, chance.choice(["write"] * 4 + ["remove", "remove all", "mode", "link", "variable"])
    if action == "variable":
        monkeypatch.setenv(chance.choice(["CARGO_HOME", "JAVA_HOME"]), str(home / chance.choice([".cargo", "tools"])))
    elif action == "remove":
        path.unlink(missing_ok=True)
    elif action == "remove all":
        shutil.rmtree(home / name.partition("/")[0], ignore_errors=True)
    elif action == "mode" and path.exists():
        path.chmod(path.stat().st_mode ^ 0o111)
    elif action == "link":
        (home / "bin").mkdir(exist_ok=True)
        (home / "bin/link").unlink(missing_ok=True)
        (home / "bin/link").symlink_to(path)
    else:
        fill(home, {name: chance.choice(FILES[name])})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_reused_plan_equals_a_new_one_after_any_change(seed, monkeypatch):
    chance, home = random.Random(seed), Path.home()
    monkeypatch.setenv("PATH", f"{home}/bin:{home}/tools/bin:{home}/.cargo/bin")
    for _ in range(50):
        time.sleep(SETTLED * 1.5)
        assert plan() is plan()
        change(chance, home, monkeypatch)
        offered = plan()
        planner._last_plan.cache_clear()
        assert offered == plan()


def test_a_plan_is_not_reused_while_a_change_could_keep_a_files_time(monkeypatch):
    monkeypatch.setattr(tracking, "SETTLED", 60 * 10**9)
    fill(Path.home(), {".npmrc": FILES[".npmrc"][0]})
    assert plan() is not plan()


async def test_the_next_sandbox_has_a_changed_path_and_changed_settings(monkeypatch):
    home = fill(Path.home(), {".npmrc": FILES[".npmrc"][0], "bin/greet": "#!/bin/sh\necho hello\n"})
    time.sleep(SETTLED * 1.5)
    assert (await LocalSandbox().run("cat ~/.npmrc; greet")).stdout == FILES[".npmrc"][0]
    (home / ".npmrc").write_text(FILES[".npmrc"][1])
    assert (await LocalSandbox().run("cat ~/.npmrc; greet")).stdout == FILES[".npmrc"][1]
    monkeypatch.setenv("PATH", f"{home}/bin:/usr/bin")
    assert (await LocalSandbox().run("greet")).stdout == "hello\n"
