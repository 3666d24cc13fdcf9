import json
import os
import pty
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support.agents import RUNNER, agent, say, shell
from support.folders import contents, fill, git, repository
from support.processes import AUGMENTS, augments, nap, running, wait_until
from support.servers import Reply, calling

from augments import LocalDir, Runner, SandboxAgent
from augments.runner.storage.log import RunLog

EXAMPLE = Path(__file__).parents[2] / "examples/sandbox/fix_bug"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(repository(tmp_path / "project", {"a.txt": "one\n"}))
    return Path.cwd()


def declare(*turns, **settings):
    declared = {"name": "a", "model": {"script": turns}, "capabilities": ["shell"], **settings}
    Path("../agent.json").write_text(json.dumps(declared))
    return "run", "../agent.json", "go", "--workspace", ".", "--runner", RUNNER


def at_a_terminal(arguments, answers):
    """All that was shown. Each answer is typed when a question appears."""
    ours, theirs = pty.openpty()
    shown, answers = b"", list(answers)
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*AUGMENTS, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        asked = 0
        with suppress(OSError), open(ours, "rb+", buffering=0) as terminal:
            while True:
                shown += terminal.read(4096)
                if shown.count(b"[y/N") > asked:
                    asked += 1
                    time.sleep(0.3)  # what is typed before a question is ready is thrown away
                    terminal.write(answers.pop(0).encode() + b"\n")
    return shown.decode()


@pytest.mark.slow
def test_run_then_diff_then_apply(tmp_path):
    example = shutil.copytree(EXAMPLE, tmp_path / "example")
    before = contents(example)
    ran = augments("run", example / "agent.yaml", "fix the failing test", "--runner", RUNNER)
    assert (ran.returncode, contents(example)) == (0, before)
    assert "> run_command python3 -m unittest\n" in ran.stderr
    assert "tokens, $0.00" in ran.stderr
    assert "\x1b" not in ran.stdout + ran.stderr
    patch = augments("diff", "last").stdout
    assert ran.stdout.endswith(f"All 3 tests pass.\n\n{patch}")
    git(example / "project", "apply", "--check", stdin=patch)
    assert augments("apply", ran.stderr.split()[-1]).stdout == "modified stats.py\n"
    subprocess.run(["python3", "-m", "unittest"], cwd=example / "project", check=True, capture_output=True)


def test_init_gives_a_file_that_runs_on_any_server(cli, server, project, monkeypatch):
    fill(project, {"AGENTS.md": "Use tabs."})
    assert cli("init").returncode == 0
    assert cli("init").stderr == "error: agent.yaml exists already; give another name\n"
    keyless = cli("run", "agent.yaml", "go")
    assert (keyless.returncode, keyless.stderr) == (2, "error: openai/gpt-5.5 needs an API key: set OPENAI_API_KEY\n")
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    server.replies = [calling("edit_file", path="a.txt", old="one", new="two"), Reply("done")]
    flags = ["--model", "org/m", "--base-url", server.url, "--json", "--apply", "--runner", RUNNER]
    summary = json.loads(cli("run", "agent.yaml", *flags, stdin="the piped task").stdout)
    assert (summary["status"], summary["final_output"]) == ("completed", "done")
    assert (summary["changes"], summary["usage"]["requests"]) == ([{"path": "a.txt", "kind": "modified"}], 2)
    first = server.requests[0]
    assert ("Use tabs." in first.text, first.items[-1]["content"]) == (True, "the piped task")
    assert ((project / "a.txt").read_text(), first.headers["authorization"]) == ("two\n", "Bearer none")


@pytest.mark.parametrize(
    ("turns", "settings", "code", "said"),
    [
        ([shell("touch made; git push")], {}, 3, "waits for approval"),
        ([shell("touch made .envrc"), say()], {}, 3, "review .envrc"),
        ([shell("touch made"), say()], {"budget": {"turns": 1}}, 1, "budget of 1 turn"),
        ([shell("touch made"), say(expect="never")], {}, 1, "error: turn 2 of the script"),
        ([shell("touch made")], {}, 1, "not read the agent's file again, but it accepts --model"),
    ],
)
def test_apply_is_held_back_unless_the_run_is_clean(cli, project, turns, settings, code, said):
    ran = cli(*declare(*turns, **settings), "--apply")
    assert (ran.returncode, said in ran.stderr, contents(project)) == (code, True, {"a.txt": "one\n"})


def test_init_refuses_the_home_and_what_holds_it(cli):
    for folder in (Path.home(), Path.home().parent):
        refused = cli("init", cwd=folder)
        assert (refused.returncode, "whole home" in refused.stderr, (folder / "agent.yaml").exists()) == (
            2,
            True,
            False,
        )


def test_a_change_to_the_agent_file_is_left_for_review(cli, project):
    fill(
        project,
        {
            "my.yaml": json.dumps(
                {"name": "a", "model": {"script": [shell("echo >> my.yaml"), say()]}, "capabilities": ["shell"]}
            )
        },
    )
    ran = cli("run", "my.yaml", "go", "--workspace", ".", "--apply", "--runner", RUNNER)
    assert (ran.returncode, "review my.yaml" in ran.stderr) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "absent.yaml"], "absent.yaml: No such file or directory"),
        (["validate", "../wrong.yaml"], "wrong.yaml:4: {root}/absent does not exist"),
        (["diff", "nope"], "there is no run 'nope'"),
        (["exec", "--runner", "bwrap", "--", "true"], "--runner: should be"),
        (["exec", "--workspace", "absent", "--", "true"], "--workspace: absent is not a folder"),
        (["run", "fix it"], "the agent's file comes first"),
        (["apply", "out/c.png"], "a path comes after the run"),
        (["run", "../bare.yaml"], "there is nothing to do"),
        (["run", "../bare.yaml", "go"], "has no model"),
        (["run", "../bare.yaml", "go", "--base-url", "http://127.0.0.1:1"], "need a model's name"),
        (["run", "../bare.yaml", "go", "--image", "x"], "--image does not apply to the local sandbox"),
        (["init", "--base-url", "http://127.0.0.1:1"], "needs a model's name"),
        (["resume", "--approve", "--deny"], "give one of --approve and --deny"),
        (["show", "--json", "--html"], "give one of --json and --html"),
        (["gc", "--older-than", "soon"], "takes an age such as 30d"),
        (["memory", "delete", "--all"], "--all with --scope or --agent"),
        (["memory", "list", "--scope", "x"], "unknown scope 'x'"),
        (["memory", "list", "--agent", "../bare.yaml"], "has no memory capability"),
        (["memory", "list", "--agent", "../bare.yaml", "--store", "a.txt"], "give one of --agent and --store"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_2(cli, tmp_path, arguments, said):
    fill(tmp_path, {"wrong.yaml": "name: a\nworkspace:\n  entries:\n    .: {type: local_dir, path: absent}\n"})
    fill(tmp_path, {"bare.yaml": "name: a"})
    ran = cli(*arguments)
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (2, "", 1)
    assert said.format(root=tmp_path) in ran.stderr


def test_validate_lists_what_a_file_asks_for_and_run_refuses_it(cli):
    run = declare(say(), sandbox={"read_paths": ["/usr"]})
    listed = cli("validate", "../agent.json").stdout
    assert 'agent.json:1: sandbox.read_paths: ["/usr"]' in listed
    assert "has no compaction" in listed
    assert [cli(*run, *flags).returncode for flags in ([], ["--trust"])] == [2, 0]


@pytest.mark.slow
def test_a_terminal_is_asked_for_trust_once_and_for_each_approval_and_gets_nothing_raw(project):
    title = "\x1b]0;owned\x07"
    turns = [shell(f"git push; echo '{title}' > a.txt"), say(title)]
    run = [*declare(*turns, sandbox={"read_paths": ["/usr"]}), "--apply"]
    shown = at_a_terminal(run, ["y", "y"])
    assert (title in shown, r"+\x1b]0;owned\x07" in shown) == (False, True)
    assert (project / "a.txt").read_text() == f"{title}\n"
    again = at_a_terminal(run, ["not today"])
    assert ("asks for" in again, "refused this call: not today" in again) == (False, True)


@pytest.mark.slow
def test_always_covers_the_same_call_alone_and_an_edit_is_shown_as_a_diff():
    edit = {"call": {"edit_file": {"path": "a.txt", "old": "one", "new": "two"}}}
    turns = [shell("true"), shell("true"), edit, say(expect="refused")]
    run = declare(*turns, capabilities=["shell", "filesystem"], policy={"ask": ["execute", "edit_file"]})
    shown = at_a_terminal(run, ["a", "n"])
    assert (shown.count("Allow it?"), "-one" in shown, "+two" in shown, "completed" in shown) == (2, True, True, True)


@pytest.mark.slow
def test_ctrl_c_cleans_up_and_keeps_the_changes(cli, state):
    sleep = nap()
    command = [*AUGMENTS, *declare(shell(f"touch made; {sleep}"))]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as run:
        wait_until(lambda: running(sleep))
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert (run.returncode, running(sleep), os.listdir(state / "sandboxes")) == (130, 0, [])
    assert "b/made" in cli("diff").stdout


@pytest.mark.slow
def test_exec_passes_streams_and_the_exit_code(project):
    command = ["exec", "--runner", RUNNER, "--workspace", "."]
    ran = augments(*command, "--", "sh", "-c", "cat a.txt -; rm a.txt; echo bad >&2; exit 7", stdin="in")
    run_id = RunLog.find("last").run_id
    said = f"bad\n1 file changed\nReview: augments diff {run_id}\nApply:  augments apply {run_id}\n"
    assert (ran.returncode, ran.stdout, ran.stderr, (project / "a.txt").exists()) == (7, "one\nin", said, True)
    assert augments(*command, "--timeout", "0.2", "--", "sleep", "600").returncode == 124
    assert augments(*command, "--mode", "danger-full-access", "--", "sh", "-c", "kill -9 $PPID").returncode == 125


@pytest.mark.parametrize("arguments", [["validate", "../agent.json"], ["exec", "--runner", RUNNER, "--", "true"]])
def test_what_needs_no_model_does_not_import_openai_agents(arguments):
    declare(say())
    ran = augments(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split()[-1] for line in ran.stderr.splitlines()}
    assert (ran.returncode, imported & {"pydantic", "agents", "openai"}) == (0, {"pydantic"})


def test_exec_imports_nothing_that_only_an_agent_needs():
    ran = augments("exec", "--runner", RUNNER, "--", "true", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split()[-1] for line in ran.stderr.splitlines()}
    unneeded = ("agent.definition", "models", "policy.credentials", "runner.gate", "sandbox.capabilities")
    assert (ran.returncode, "augments.runner.storage.log" in imported) == (0, True)
    assert imported & {f"augments.{name}" for name in unneeded} == set()


async def test_exec_stores_what_a_bound_agent_stores(project):
    def stored():
        log = RunLog.find("last")
        events = [event.model_dump(exclude={"time", "run_id", "command"}) for event in log.events()]
        return events, sorted(os.listdir(log.folder)), (log.folder / "checkpoints.jsonl").read_text()

    line = "echo two > a.txt; touch new"
    entries = {".": LocalDir(path=project)}
    bare = SandboxAgent(name="exec", capabilities=[], sandbox={"runner": RUNNER}, workspace={"entries": entries})
    async with Runner.bind(bare) as bound:
        await bound.session.exec(line)
    expected = stored()
    assert augments("exec", "--runner", RUNNER, "--workspace", ".", "--", "sh", "-c", line).returncode == 0
    assert (RunLog.find("last").task, stored()) == (f"sh -c '{line}'", expected)


def test_a_reader_who_has_left_causes_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    ran = subprocess.run([*AUGMENTS, "runs"], stdout=writing, stderr=subprocess.PIPE, text=True, env=env)
    os.close(writing)
    assert (ran.returncode, ran.stderr) == (141, "")


def test_doctor_says_what_holds(cli):
    assert "kind: Role" in cli("doctor", "--role").stdout
    report = json.loads(cli("doctor", "--json", "--runner", RUNNER).stdout)
    assert report["healthy"]
    assert {"confinement", "memory limit", "pids limit"} < {check["name"] for check in report["checks"]}
    broken = cli("doctor", "--runner", "seatbelt")
    assert (broken.returncode, "FAIL" in broken.stdout) == (1, True)


def test_a_bare_apply_takes_only_this_folders_own_run(cli, tmp_path):
    mine, other = (fill(tmp_path / name, {"a": "1\n"}) for name in ("mine", "other"))
    agent(shell("echo 2 > a"), say()).to_file(mine / "agent.yaml")
    assert cli("run", "agent.yaml", "go", "--workspace", ".", cwd=mine).returncode == 0
    assert cli("exec", "--workspace", ".", "--", "rm", "a", cwd=other).returncode == 0
    assert "no agent has run from this folder" in cli("apply", cwd=other).stderr
    assert f"into {mine}" in cli("apply", cwd=mine).stderr
    assert ((mine / "a").read_text(), (other / "a").read_text()) == ("2\n", "1\n")


def test_a_new_files_passphrase_is_typed_twice_and_an_old_ones_once(cli, monkeypatch):
    typed = ["one", "other", "same", "same", "same"]
    monkeypatch.delenv("AUGMENTS_PASSPHRASE", raising=False)
    monkeypatch.setattr("augments.cli.prompts.can_ask", lambda: True)
    monkeypatch.setattr("augments.cli.prompts.getpass", lambda prompt: typed.pop(0))
    assert cli("secret", "set", "KEY", stdin="a long value").stderr == "error: the two passphrases differ\n"
    assert cli("secret", "set", "KEY", stdin="a long value").stderr == "set KEY\n"
    assert (cli("secret", "list").stdout, typed) == ("KEY\n", [])
