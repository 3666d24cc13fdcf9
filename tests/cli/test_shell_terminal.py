"""`augments shell` at a real terminal."""

import asyncio
import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest
from support.agents import RUNNER, kinds
from support.processes import nap, running, wait_until
from support.screens import open_screen
from support.web import serving

from augments import LocalSandbox
from augments.cli.relay.escapes import EscapeFilter
from augments.runner.storage.log import RunLog

MODES = "alternate_on", "mouse_any_flag", "keypad_flag", "cursor_flag", "scroll_region_upper"
SET_MODES = r"printf '\033[?1049h\033[?1000h\033=\033[?25l\033[3;20r'"


@pytest.fixture
def screen(tmp_path, monkeypatch):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    monkeypatch.chdir(tmp_path)
    with open_screen() as screen:
        yield screen


@pytest.fixture(params=["local", "docker"])
def backend(request, monkeypatch):
    if request.param == "local":
        return "--runner", RUNNER
    if not (host := os.environ.get("AUGMENTS_TEST_DOCKER")):
        pytest.skip("there is no test engine: run scripts/with-docker scripts/test")
    monkeypatch.setenv("DOCKER_HOST", host)
    return "--sandbox", "docker", "--image", "augments-test/debian"


def enter(screen, *arguments):
    screen.start("shell", *arguments)
    screen.wait_for("workspace-write")
    screen.type("echo $((6 * 7)) inside")
    screen.wait_for("42 inside")


def test_a_shell_has_its_size_job_control_and_exit_code(backend, screen):
    enter(screen, *backend)
    screen.type("echo $(stty size) pager=$PAGER. $TERM")
    screen.wait_for(f"40 100 pager=. {screen.state('default-terminal')[0]}")
    screen.type("""sh -c 'trap "stty size" WINCH; echo $((1 + 1)) waits; while :; do sleep 0.05; done'""")
    screen.wait_for("2 waits")
    screen.tmux("resize-window", "-x", 90, "-y", 30)
    screen.wait_for("30 90")
    screen.press("C-z")
    screen.wait_for("Stopped")
    screen.type(f"kill %1; {(sleep := nap())}")
    wait_until(lambda: running(sleep))
    screen.press("C-c")
    wait_until(lambda: not running(sleep))
    screen.type("wait; echo é > new; exit 5")
    assert "Apply:  augments apply" in screen.wait_for("ended 5 restored")
    assert RunLog.find("last").changes().diff().endswith("+é\n")


def test_a_program_that_is_ended_leaves_no_mode_set_and_cannot_reach_the_title_or_the_clipboard(screen):
    screen.tmux("set", "-s", "set-clipboard", "on")
    before = screen.state(*MODES, "pane_title")
    script = rf"printf '\033]2;changed\007\033]52;c;aGk=\007'; stty raw; {SET_MODES}; cat"
    screen.start("shell", "--runner", RUNNER, "--", "sh", "-c", script)
    wait_until(lambda: screen.state(*MODES) == ["1", "1", "1", "0", "2"])
    screen.press("Enter", "~", ".")
    screen.wait_for("ended 143 restored")
    assert (screen.state(*MODES, "pane_title"), screen.tmux("list-buffers")) == (before, "")


@pytest.mark.slow
def test_a_closed_window_keeps_the_changes_and_ends_the_jobs(screen):
    enter(screen, "--runner", RUNNER)
    screen.type(f"touch new; {(sleep := nap())}")
    wait_until(lambda: running(sleep))
    screen.tmux("kill-window")
    wait_until(lambda: not RunLog.find("last").is_live())
    log = RunLog.find("last")
    assert (kinds(log.changes()), [*log.events()][-1].type, running(sleep)) == ({"new": "added"}, "run_finished", 0)


@pytest.mark.slow
def test_an_unlisted_host_is_asked_about_and_ctrl_c_only_refuses_it(screen):
    Path("agent.json").write_text(json.dumps({"name": "a", "sandbox": {"network": {"ask": True}}}))
    enter(screen, "agent.json", "--trust", "--runner", RUNNER)
    with serving() as allowed, serving() as refused:
        for number, (site, keys, code) in enumerate([(refused, ["C-c"], 22), (allowed, ["y", "Enter"], 0)], start=1):
            screen.type(f"{SET_MODES}; curl -sf --noproxy '' http://127.0.0.1:{site.port}/; echo curl gave $?")
            screen.wait_for("Allow it?", number)
            assert screen.state(*MODES) == ["0", "0", "0", "1", "0"]
            screen.press(*keys)
            screen.wait_for(f"curl gave {code}")
            assert screen.state(*MODES)[:4] == ["1", "1", "1", "0"]
    screen.type("exit")
    screen.wait_for("ended 0 restored")
    assert (len(allowed.seen), refused.seen) == (1, [])


async def test_a_process_starts_at_a_size_and_is_resized():
    async with (
        LocalSandbox(runner=RUNNER).open() as session,
        session.start("stty -echo size; read; stty size", tty=True, size=(10, 20)) as process,
    ):
        first = await anext(aiter(process))
        with pytest.raises(ValueError, match="1 to 65535"):
            process.resize(0, 80)
        process.resize(30, 40)
        await process.write("\n")
        assert (first.data[:5], (await process.wait()).stdout.split()) == (b"10 20", ["10", "20", "30", "40"])


async def test_input_never_overtakes_an_earlier_resize():
    async def size_after_input(session):
        async with session.start("stty -echo; echo ready; read; stty size", tty=True) as process:
            await anext(aiter(process))
            process.resize(30, 40)
            await process.write("\n")
            return (await process.wait()).stdout.removeprefix("ready").strip()

    async with LocalSandbox(runner=RUNNER).open() as session:
        for _ in range(30):
            assert await asyncio.gather(*(size_after_input(session) for _ in range(6))) == ["30 40"] * 6


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("é\t\a\r\n\x1b[1;38:2::1:2:3m\x1b[?1049h\x1b[6n\x1b(0\x1b7\x1b[2 q\x1b]11;?\x1b\\", None),
        ("a\x1b]52;c;?\ab", "ab"),
        ("a\x1b]8;;http://site.test\x1b\\link\x1b]8;;\x1b\\b", "alinkb"),
        ("a\x1b]11;#000\ab", "ab"),
        ("a\x1bPtmux;\x1b\x1b]2;title\a\x1b\\b", "ab"),
        ("a\x1b_Gt=f;L2V0Yw==\x1b\\\x1bktitle\x1b\\b", "ab"),
        ("a\x1b[21t\x1b[5i\x05\x1b%@\x1b Gb", "ab"),
        ("a\x9d52\x9cb", "a52b"),
        ("a\x1b\x00]2;b", "a]2;b"),
        ("a\x1b]never ends\nb", "a\nb"),
    ],
)
def test_only_sequences_that_draw_are_passed_on(written, shown):
    whole, by_byte = EscapeFilter(), EscapeFilter()
    pieces = b"".join(by_byte.feed(bytes([byte])) for byte in written.encode())
    assert whole.feed(written.encode()) == pieces == (shown or written).encode()


def test_no_output_starts_a_control_string_however_it_is_split():
    chance = random.Random(7)
    parts = [b"\x1b"] * 8 + [b"]11;?", b"1" * 200, *(bytes([b]) for b in b"[]P_^Xk\\?;01 %@(Bhmti\a\n\0\x18\x9d\xc2")]
    for _ in range(2000):
        chunks, split = [b"".join(chance.choices(parts, k=chance.randrange(6))) for _ in range(6)], EscapeFilter()
        shown = b"".join(map(split.feed, chunks))
        assert shown == EscapeFilter().feed(b"".join(chunks))
        rest = re.sub(r"\x1b(\[[0-?]*[ -/]*[@-hj-su-~]|\([B0]|\]11;\?(\a|\x1b\\))", "", shown.decode())
        assert not re.search("[\x1b\x80-\x9f]", rest), chunks
