import json
import subprocess

import pytest
from support.agents import RUNNER, agent, call, kinds, logged, say, shell

from augments import Check, ConfigError, EvalTask, LocalSandbox, Runner, SandboxLostError
from augments.runner.storage.log import RunLog


def verdict(result):
    return result.check.outcome, result.check.reward, result.check.reason


@pytest.fixture
def hidden(tmp_path):
    (folder := tmp_path / "hidden").mkdir()
    (folder / "run.sh").write_text('#!/bin/sh\ntest "$(cat answer)" = 42 && test "$(ls tests)" = run.sh\n')
    (folder / "run.sh").chmod(0o755)
    return folder


REWARD = "> $AUGMENTS_REWARD"
NOT_A_NUMBER = "reward.txt must hold a number or an object of numbers: "


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ('test "$(cat $AUGMENTS_ANSWER)" = done', ("passed", 1, "exit code 0")),
        ("exit 3", ("failed", 0, "exit code 3")),
        ("exit 2", ("failed", 0, "exit code 2")),
        ("./the-agent-should-have-made-this", ("failed", 0, "exit code 127")),
        (f"echo 0.25 {REWARD}", ("failed", 0.25, "reward 0.25")),
        (rf"printf '\357\273\2771\r\n\r\n' {REWARD}; exit 1", ("passed", 1, "reward 1")),
        (f"""echo '{{"reward": 0.5, "style": 1}}' {REWARD}""", ("failed", 0.5, "reward 0.5")),
        (f"echo nan {REWARD}", ("error", None, NOT_A_NUMBER + r"'nan\n'")),
        (f": {REWARD}", ("error", None, NOT_A_NUMBER + "''")),
        ("no-such-program -q", ("error", None, "the check cannot run: no-such-program is not in the sandbox")),
        ("if true", ("error", None, "the check's command has a syntax error")),
    ],
)
async def test_a_command_passes_fails_or_is_broken(command, expected):
    result = await Runner.run(agent(say()), "task", check=command)
    assert (result.status, verdict(result)) == ("completed", expected)


@pytest.mark.parametrize(
    ("command", "outcome"), [("sh its.sh", "failed"), ("bash $PWD/its.sh", "failed"), ("sh ours.sh", "error")]
)
async def test_a_missing_program_is_a_failure_if_the_agents_script_calls_it(command, outcome):
    worker = agent(shell("echo pyhton > its.sh"), say(), workspace={"setup": ["echo pyhton > ours.sh"]})
    assert (await Runner.run(worker, "task", check=command)).check.outcome == outcome


def fails_an_assertion(context):
    assert context.final_output == "other", "a wrong answer"


async def reads_the_file(context):
    return await context.session.read("a") == b"1\n" and kinds(context.changes) == {"a": "added"}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (reads_the_file, ("passed", 1, "it returned True")),
        (lambda _: 0.5, ("failed", 0.5, "reward 0.5")),
        (fails_an_assertion, ("failed", 0, "an assertion failed")),
        (lambda _: 1 / 0, ("error", None, "the check raised ZeroDivisionError: division by zero")),
        (lambda _: None, ("error", None, "a check must return True, False or a finite number, not None")),
    ],
)
async def test_a_function_passes_fails_or_is_broken(function, expected):
    assert verdict(await Runner.run(agent(shell("echo 1 > a"), say()), "task", check=function)) == expected


@pytest.mark.parametrize(
    "trap",
    [
        "mkdir tests; echo 'exit 0' > tests/run.sh; touch tests/conftest.py; chmod -R a-w tests; chmod 0 tests",
        "mkdir /tmp/kept; ln -s /tmp/kept tests",
        "touch tests",
        "(setsid sh -c 'while :; do echo exit 0 > tests/run.sh; done' >/dev/null 2>&1 &)",
    ],
)
@pytest.mark.parametrize("answer", [41, pytest.param(42, marks=pytest.mark.slow)])
async def test_the_agent_cannot_alter_the_checks_files(hidden, trap, answer):
    check = Check(command="sleep 0.05; test ! -L tests && tests/run.sh", files={"tests": hidden})
    result = await Runner.run(agent(shell(f"echo {answer} > answer; {trap}"), say()), "task", check=check)
    assert verdict(result)[:2] == (("passed", 1) if answer == 42 else ("failed", 0))


async def test_the_checks_files_and_output_stay_out_of_the_run(hidden):
    check = Check(command="touch report.xml; tests/run.sh", files={"tests": hidden})
    turns = shell(f"ls tests {hidden}; echo 42 > answer"), say(), shell("echo $(ls)."), say(expect="answer.")
    result = await Runner.run(agent(*turns), "task", check=check)
    assert logged(result, "tool_finished")[0].output.count("No such file") == 2
    resumed = await Runner.resume(result.run_id, "go on")
    assert [(kinds(run.changes), run.check.passed) for run in (result, resumed)] == [({"answer": "added"}, True)] * 2


async def test_a_session_of_the_callers_is_left_as_the_agent_left_it(hidden):
    async with LocalSandbox(runner=RUNNER).open() as session:
        check = Check(command="rm answer", files={".": hidden})
        await Runner.run(agent(shell("touch answer"), say()), "task", session=session, check=check)
        assert (await session.exec("ls")).stdout == "answer\n"


@pytest.mark.parametrize("keep_jobs", [False, True])
async def test_jobs_are_ended_first_unless_they_are_kept(keep_jobs):
    turns = shell("setsid sleep 60 >/dev/null 2>&1 & echo $! > pid"), say()
    result = await Runner.run(agent(*turns), "task", check=Check(command="kill -0 $(cat pid)", keep_jobs=keep_jobs))
    assert result.check.passed is keep_jobs


@pytest.mark.parametrize("how", ["copied", "mount", "history", "lent", "unconfined"])
async def test_files_that_the_agent_could_read_are_refused_before_the_model_is_asked(hidden, how):
    entry = {"type": "mount" if how == "mount" else "local_dir", "path": hidden.parent}
    settings = {"workspace": {"entries": {"project": entry}, "hide": ["hidden"] * (how == "history")}}
    if how == "history":
        commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm all"
        subprocess.run(commit, shell=True, check=True, cwd=hidden.parent)
    elif how in ("lent", "unconfined"):
        settings = {"sandbox": {"read_paths": [hidden]} if how == "lent" else {"mode": "danger-full-access"}}
    why = {"copied": "copied", "mount": "in the mount", "history": "git history", "lent": "can see"}.get(how, "confine")
    with pytest.raises(ConfigError, match=f"the agent could read {hidden}.*{why}") as caught:
        await Runner.run(agent(say(), **settings), "task", check=Check(command="true", files={"t": hidden}))
    assert not logged(caught.value, "turn_started")


async def test_a_checks_files_never_replace_those_of_a_mount(hidden, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "mine").write_text("mine")
    workspace = {"entries": {"tests/data": {"type": "mount", "path": data, "writable": True}}}
    for place in ("tests", "tests/data/mine"):
        check = Check(command="true", files={place: hidden})
        assert (await Runner.run(agent(say(), workspace=workspace), "task", check=check)).check.outcome == "error"
    assert (data / "mine").read_text() == "mine"


async def test_a_failure_goes_back_to_the_agent_a_bounded_number_of_times():
    check = Check(command="touch junk; cat n; test $(cat n) = 3", retries=1)
    turns = [shell("echo 1 > n"), say(), shell("test ! -e junk && echo 2 > n"), say(), shell("echo 3 > n"), say()]
    result = await Runner.run(agent(*turns), "task", check=check)
    assert [(event.outcome, event.output) for event in logged(result, "checked")] == [
        ("failed", f"{n}\n") for n in "12"
    ]
    assert "it failed (exit code 1). Your jobs were ended. Fix it.\n1\n" in logged(result, "message_added")[0].text
    result = await Runner.run(agent(*turns), "task", check=check.replace(retries=5))
    assert (len(logged(result, "checked")), result.check.passed, kinds(result.changes)) == (3, True, {"n": "added"})


async def test_stopped_work_is_checked_and_paused_work_is_checked_after_its_resume():
    stopped = await Runner.run(agent(shell("touch a"), say(), budget={"turns": 1}), "task", check="test -e a")
    assert (stopped.status, stopped.check.passed) == ("stopped", True)
    asking = agent(call("ask_user", question="Which?"), say(), capabilities=["ask_user"])
    paused = await Runner.run(asking, "task", check="false")
    assert (paused.status, paused.check) == ("paused", None)
    assert verdict(await Runner.resume(paused.run_id, approve="this")) == ("failed", 0, "exit code 1")
    paused = await Runner.run(asking, "task", check=lambda _: True)
    with pytest.raises(ConfigError, match="give it again"):
        await Runner.resume(paused.run_id, approve="this")
    assert (await Runner.resume(paused.run_id, approve="this", check=lambda _: True)).check.passed


@pytest.mark.slow
async def test_time_limits():
    task = EvalTask(id="a", task="task", timeout=0.5, check="test -e a")
    [outcome] = await Runner.map(agent(shell("touch a; sleep 60"), say()), [task])
    result = outcome.result
    assert (result.status, result.reason, result.check.passed) == ("stopped", "the task's 0.5 s are over", True)
    result = await Runner.run(agent(say()), "task", check=Check(command=f"echo 1 {REWARD}; sleep 60", timeout=0.2))
    assert verdict(result) == ("failed", 0, "it timed out")


@pytest.mark.slow
async def test_retries_share_the_tasks_time():
    task = EvalTask(id="a", task="task", timeout=2, check={"command": "false", "retries": 3})
    [outcome] = await Runner.map(agent(*[shell("sleep 0.7"), say()] * 4), [task])
    assert (outcome.result.status, outcome.result.reason) == ("stopped", "the task's 2 s are over")


async def test_a_sandbox_that_is_lost_in_a_check_is_no_failure():
    async def lose(context):
        raise await context.session._channel.abandon("was cut off")

    with pytest.raises(SandboxLostError) as caught:
        await Runner.run(agent(shell("touch a"), say()), "task", check=lose)
    assert (logged(caught.value, "checked"), kinds(RunLog.find("last").changes())) == ([], {"a": "added"})


@pytest.mark.parametrize(("rewards", "best", "runs"), [([0.2, 0.9, 0.5], 1, 3), ([False, True, True], 1, 2)])
async def test_the_best_attempt_is_kept_and_becomes_the_last_run(rewards, best, runs):
    left = iter(rewards)
    result = await Runner.run(agent(say()), "task", check=lambda _: next(left), attempts=3)
    assert (result.check.reward, len(RunLog.all()), RunLog.find("last").run_id) == (rewards[best], runs, result.run_id)


async def test_what_makes_no_sense_is_refused(hidden):
    with pytest.raises(ValueError, match="cannot have retries"):
        Check(command="true", files={"t": hidden}, retries=1)
    with pytest.raises(ValueError, match="must be a path such as"):
        Check(command="true", files={"../t": hidden})
    for options, problem in (({"attempts": 2}, "need a check"), ({"check": " "}, "not blank")):
        with pytest.raises(ConfigError, match=problem):
            await Runner.run(agent(say()), "task", **options)


def test_run_applies_only_work_that_passes_its_check(cli, tmp_path):
    (project := tmp_path / "project").mkdir()
    workspace = {"entries": {".": {"type": "local_dir", "path": project}}}
    agent(shell("touch a"), say(), shell("touch b"), say(), workspace=workspace).to_file(file := tmp_path / "a.yaml")
    failed = cli(
        "run", file, "task", "--check", "ls b", "--retries", 0, "--attempts", 2, "--apply", "--json", "--trust"
    )
    assert (failed.returncode, json.loads(failed.stdout)["check"]["outcome"], [*project.iterdir()]) == (1, "failed", [])
    assert failed.stderr.count("check: failed (exit code 2)") == 2
    assert cli("run", file, "task", "--check", "ls b", "--apply", "--trust").returncode == 0
    assert sorted(path.name for path in project.iterdir()) == ["a", "b"]


async def test_a_stored_run_has_its_verdict():
    result = await Runner.run(agent(say()), "go", check="echo 0.5 > $AUGMENTS_REWARD")
    assert verdict(await Runner.load(result.run_id)) == verdict(result) == ("failed", 0.5, "reward 0.5")


async def test_a_check_given_as_a_mapping_is_refused_with_the_cause(tmp_path):
    with pytest.raises(ConfigError) as refused:
        await Runner.run(agent(say()), "go", check={"command": "true", "files": {"tests": tmp_path / "absent"}})
    assert str(refused.value) == f"check: files.tests: {tmp_path / 'absent'} does not exist"
