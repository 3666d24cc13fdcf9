import json
import os
import re
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest
from support.agents import agent, call, say, shell
from support.servers import Reply, calling, failing

from augments import ConfigError, EvalTask, Report, Solver, TaskSet, Usage, evaluate
from augments.runner.storage.log import RunLog


def write_tasks(path, *tasks):
    path.write_text("".join(json.dumps({"task": "Do it.", **task}) + "\n" for task in tasks))
    return path


def outcomes(report):
    return [(a.task, a.agent, a.number, a.outcome) for a in report.attempts]


def plain(count, check="true"):
    return [EvalTask(id=f"t{n}", task=f"task {n}", check=check) for n in range(count)]


@pytest.fixture
def files(tmp_path):
    """Two agents of the same name, of which the second also makes `b`."""
    agent(call("read_file", path="nothing"), shell("touch a"), say()).to_file(tmp_path / "one.yaml")
    agent(shell("touch a b"), say()).to_file(tmp_path / "two.yaml")
    return tmp_path


@pytest.mark.slow
def test_two_agents_are_compared_in_a_table_in_json_and_in_a_page(cli, files):
    odd = "<script>\x1b[2J b"
    write_tasks(files / "t.jsonl", {"id": "a", "check": "ls a"}, {"id": odd, "check": "ls b"}, {"check": "if"})
    command = ["eval", "one.yaml", "two.yaml", "t.jsonl", "--attempts", 2, "--out", "r", "--trust"]
    done = cli(*command, cwd=files)
    rates, means, compared = (
        [" ".join(line.split()) for line in part.splitlines()] for part in done.stdout.split("\n\n")
    )
    assert rates == [
        "agent pass rate 95% interval pass@2 passed errors",
        "one 50.0% 9.5% to 90.5% 50.0% 2/4 2",
        "two 100.0% 34.2% to 100.0% 100.0% 4/4 2",
    ]
    assert means[0] == "agent tokens cost turns time tool errors"
    assert re.fullmatch(r"one [\d,]+ \$0.0000 3.0 [\d.]+ s 1.00", means[1])
    assert re.fullmatch(r"two [\d,]+ \$0.0000 2.0 [\d.]+ s 0.00", means[2])
    assert compared == [
        "two against one: +50.0 points (-39.8 to +89.8).",
        "Better on 1 task, worse on 0, tied on 1; p = 1. That may be chance.",
    ]
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert (done.returncode, "[12/12]" in done.stderr, "\x1b" in done.stderr) == (1, True, False)
    assert "4 in error: the check's command has a syntax error" in done.stderr

    page = (files / "r/report.html").read_text()
    links = re.findall(r'class="mark (\w+)" title="[^"]*" href="([^"]+)"', page)
    assert [kind for kind, _ in links] == ["passed"] * 4 + ["failed"] * 2 + ["passed"] * 2 + ["error"] * 4
    assert all(f"check: {kind}" in (files / "r" / link).read_text() for kind, link in links)
    assert ("<script>" in page, "&lt;script&gt;" in page, page.count("<svg")) == (False, True, 2)

    gated = cli(*command, "--only", "[a<]*", "--min-pass-rate", "75%", "--json", cwd=files)
    assert (gated.returncode, len(RunLog.all())) == (1, 12)
    assert "one passed 50.0% of all its attempts, below 75.0%" in gated.stderr
    stored = json.loads((files / "r/report.json").read_text())
    assert (len(stored.pop("attempts")), stored) == (8, json.loads(gated.stdout))
    assert cli(*command, "--only", "[a<]*", "--min-pass-rate", "0.5", cwd=files).returncode == 0
    assert cli(*command, "--min-pass-rate", "0.5", cwd=files).returncode == 1  # errors count against the gate


async def test_only_errors_and_what_has_changed_run_again(tmp_path):
    (check := tmp_path / "check.sh").write_text("true")
    seen, worker = [], agent(say())

    async def run(agent, **options):
        hidden = {"command": "sh c", "files": {"c": check}}
        tasks = [
            *plain(1, "false"),
            EvalTask(id="file", task="a", check=hidden),
            EvalTask(id="bad", task="a", check="if"),
        ]
        seen.clear()
        report = await evaluate(agent, tasks, out=tmp_path / "r", on_attempt=lambda a: seen.append(a.task), **options)
        return sorted(seen), [attempt.outcome for attempt in report.attempts]

    assert await run(worker) == (["bad", "file", "t0"], ["failed", "passed", "error"])
    check.write_text("false")
    assert await run(worker) == (["bad", "file"], ["failed", "failed", "error"])
    assert (await run(worker.replace(instructions="Be brief.")))[0] == ["bad", "file", "t0"]
    assert (await run(worker))[0] == ["bad"]
    assert (await run(worker, again=True))[0] == ["bad", "file", "t0"]


@pytest.mark.slow
async def test_a_changed_function_and_the_metadata_that_it_reads_run_again(tmp_path):
    async def answer_one(context):
        return "1"

    async def answer_two(context):
        return "2"

    def is_wanted(context):
        return context.final_output == context.metadata["wanted"]

    async def run(contender, wanted):
        task = EvalTask(id="a", task="a", check=is_wanted, metadata={"wanted": wanted})
        return (await evaluate(contender, [task], out=tmp_path / "r")).attempts[0]

    steps = [(answer_one, "2"), (answer_two, "2"), (answer_two, "1")]
    found = [(await run(Solver("mine", partial(function)), wanted)).outcome for function, wanted in steps]
    assert found == ["failed", "passed", "failed"]


@pytest.mark.slow
async def test_an_attempt_that_is_killed_after_its_check_keeps_its_result_and_metadata(cli, tmp_path):
    tasks, file = [plain(1)[0].replace(metadata={"n": 1})], tmp_path / "r/results.jsonl"
    [first] = (await evaluate(agent(say()), tasks, out=file.parent)).attempts
    file.write_text(file.read_text().rpartition("\n")[0])
    assert (await evaluate(agent(say()), tasks, out=file.parent)).attempts == [first]
    assert json.loads(cli("export", file.parent).stdout)["extra"]["metadata"] == {"n": 1}


async def test_again_keeps_the_results_of_other_tasks(tmp_path):
    first = await evaluate(Solver.nop(), plain(2), out=tmp_path)
    await evaluate(Solver.nop(), plain(1), out=tmp_path, again=True)
    last = await evaluate(Solver.nop(), plain(2), out=tmp_path)
    assert [old == new for old, new in zip(first.attempts, last.attempts, strict=True)] == [False, True]


async def test_a_merge_never_takes_an_earlier_whole_evaluation_for_the_shards(tmp_path):
    for shard in ((1, 1), (1, 2), (2, 2)):
        await evaluate(Solver.nop(), plain(1), out=tmp_path, shard=shard)
    with pytest.raises(ConfigError, match="has shards and also a whole evaluation"):
        Report.merge(tmp_path)


@pytest.mark.slow
def test_after_a_kill_no_finished_attempt_is_repeated_and_no_cost_is_forgotten(cli, server, tmp_path):
    reached, release = threading.Event(), threading.Event()

    def answer(request):
        if request.items[-1]["role"] == "user":
            return calling("run_command", command="true")
        if "task 2" in request.text and not reached.is_set():
            reached.set()
            release.wait(30)
        return Reply("done")

    server.answer = answer
    agent(model=server.model(price={"input": 0, "output": 100_000})).to_file(tmp_path / "a.yaml")  # $1 a reply
    write_tasks(tmp_path / "t.jsonl", *({"task": f"task {n}", "check": "true"} for n in range(4)))
    command = ["eval", "a.yaml", "t.jsonl", "--concurrency", "1", "--trust", "--json", "--out", "r"]
    with subprocess.Popen([sys.executable, "-m", "augments", *command], cwd=tmp_path) as process:
        assert reached.wait(60)
        process.kill()
    release.set()
    with (tmp_path / "r/results.jsonl").open("a") as file:
        file.write('\n{"format": 1, "agent": "te')
    report = json.loads(cli(*command, cwd=tmp_path).stdout)
    asked = [sum(f"task {n}" in request.text for request in server.requests) for n in range(4)]
    assert (asked, report["spent"], report["scores"][0]["passed"]) == ([2, 2, 4, 2], pytest.approx(9), 4)


async def test_no_request_is_sent_past_the_total_cost(server, tmp_path):
    server.answer = lambda r: calling("run_command", command="true") if r.items[-1]["role"] == "user" else Reply("done")
    priced = agent(model=server.model(price={"input": 0, "output": 100_000}))
    report = await evaluate(priced, plain(3), max_cost=2.5, concurrency=1, out=tmp_path / "r")
    assert (len(server.requests), outcomes(report)) == (3, [("t0", "test", 1, "passed")])
    assert (report.stopped, report.scores["test"].missing) == ("the limit of $2.5 is spent", 2)
    await evaluate(priced, plain(3), max_cost=2.5, out=tmp_path / "r")
    assert len(server.requests) == 3
    report = await evaluate(agent(model=server.model()), plain(3), max_cost=2.5, concurrency=1)
    assert (len(server.requests), report.stopped) == (4, "the cost cannot be limited: set the `price` of test's model")


@pytest.mark.slow
async def test_a_fault_that_all_attempts_share_stops_the_evaluation(server, tmp_path):
    server.answer = lambda request: failing(401, "wrong key")
    for errors in (20, 25):
        report = await evaluate(agent(model=server.model()), plain(25), concurrency=1, out=tmp_path / "r")
        score = report.scores["test"]
        assert (score.errors, score.failed, score.pass_rate) == (errors, 0, None)
        assert report.stopped == "test had 20 errors in a row" * (errors == 20)


@pytest.mark.slow
async def test_an_agent_that_fills_its_context_is_judged_but_a_task_that_never_fits_is_an_error(server):
    server.answer, server.window = lambda _: calling("run_command", command=f"seq {len(server.requests)} 900"), 6000
    tasks = [*plain(1, "false"), EvalTask(id="long", task="word " * 6000, check="false")]
    filled, long = (await evaluate(agent(model=server.model(), capabilities=["shell"]), tasks)).attempts
    assert (filled.outcome, "the context is full" in filled.reason, long.outcome) == ("failed", True, "error")


@pytest.mark.slow
async def test_time_that_runs_out_while_the_server_is_failing_is_an_error(server):
    server.answer = lambda _: Reply(status=429, body={"error": {"message": "slow down"}}, headers={"retry-after": "30"})
    await evaluate(agent(say()), plain(1))  # the first run imports the loop, within the task's time
    [attempt] = (await evaluate(agent(model=server.model()), [plain(1)[0].replace(timeout=3)])).attempts
    assert (attempt.outcome, "slow down" in attempt.reason) == ("error", True)


async def test_a_task_brings_its_workspace_setup_and_metadata_and_a_solver_can_do_it(tmp_path):
    (tmp_path / "given").write_text("given ")

    async def solve(context):
        context.replied("I will copy it.", Usage(requests=1, total_tokens=7, cost=0.5))
        return (await context.session.exec("cat given made")).stdout

    def check(context):
        return context.final_output == context.metadata["answer"]

    metadata = {"answer": "given made\n"}
    task = EvalTask(id="a", task="a", workspace=tmp_path, setup="echo made > made", check=check, metadata=metadata)
    broken = task.replace(id="b", setup="false")
    report = await evaluate([Solver("mine", solve), Solver.nop()], [task, broken])
    assert [(a.outcome, a.turns, a.tokens, a.cost) for a in report.attempts] == [
        ("passed", 1, 7, 0.5),
        ("failed", 0, 0, 0),
        *[("error", 0, 0, 0)] * 2,
    ]
    assert report.scores["mine"].tool_errors is None
    assert report.attempts[2].reason == "the setup command 'false' failed with 1"


def test_the_oracle_and_nop_name_the_tasks_that_are_unsound(cli, tmp_path):
    (tmp_path / "answer").write_text("42")
    sound = {"id": "sound", "check": "grep 42 a", "solution": {"files": {"a": "answer"}}}
    unsound = [
        {"id": "easy", "check": "true", "solution": "true"},
        {"id": "hard", "check": "false", "solution": "true"},
    ]
    write_tasks(tmp_path / "t.jsonl", sound, *unsound)
    done = cli("eval", "t.jsonl", "--oracle", "--nop", cwd=tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-2:]) == (
        1,
        ["easy: it passes with nothing done (exit code 0)", "hard: its solution does not pass (exit code 1)"],
    )
    assert cli("eval", "t.jsonl", "--oracle", "--nop", "--only", "sound", cwd=tmp_path).returncode == 0


async def test_an_agent_never_gets_a_workspace_that_holds_the_solution(tmp_path):
    (tmp_path / "answer").write_text("42")
    task = EvalTask(id="a", task="a", workspace=tmp_path, check="true", solution={"files": {"a": tmp_path / "answer"}})
    for attempt in (
        await evaluate([agent(say()), Solver("mine", lambda c: c.session.read("answer"))], [task])
    ).attempts:
        assert (attempt.outcome, attempt.turns, "part of the task's solution" in attempt.reason) == ("error", 0, True)


@pytest.mark.slow
async def test_an_agent_never_gets_a_file_of_tasks_that_holds_the_answer(tmp_path):
    (tmp_path / "apart").mkdir()
    file = write_tasks(
        tmp_path / "t.jsonl",
        {"workspace": ".", "check": "true", "solution": "echo 42"},
        {"workspace": ".", "metadata": {"answer": 42}},
        {"workspace": ".", "check": "true"},
        {"workspace": "apart", "check": "true", "solution": "echo 42"},
    )
    report = await evaluate(agent(say()), TaskSet(file, check=lambda context: True))
    found = [(attempt.outcome, f"could read {file}" in attempt.reason) for attempt in report.attempts]
    assert found == [("error", True)] * 2 + [("passed", False)] * 2


@pytest.mark.slow
def test_shards_from_other_machines_merge_into_the_whole(cli, files, monkeypatch):
    tasks = [{"id": f"t{n}", "check": f"ls {'ab'[n % 2]}"} for n in range(6)]
    for number in (1, 2, 3):
        (machine := files / f"m{number}").mkdir()
        (machine / "one.yaml").write_text((files / "one.yaml").read_text())
        write_tasks(machine / "t.jsonl", *tasks[:: -1 if number == 2 else 1])
        monkeypatch.setenv("AUGMENTS_HOME", str(machine / "state"))
        done = cli("eval", "one.yaml", "t.jsonl", "--shard", f"{number}/3", "--out", "r", "--trust", cwd=machine)
        assert done.returncode == 0, done.stderr
    shards = [files / f"m{number}/r" for number in (1, 2, 3)]
    assert [sorted(json.loads(next(s.glob("*/plan.json")).read_text())["tasks"]) for s in shards] == [
        ["t0", "t4", "t5"],
        [],
        ["t1", "t2", "t3"],
    ]
    assert cli("eval", "--merge", *shards[:2]).stderr == "error: these shards are missing: 3/3\n"
    report = Report.merge(*shards, out=files / "all")
    assert outcomes(report) == [(f"t{n}", "test", 1, ["passed", "failed"][n % 2]) for n in range(6)]
    links = re.findall(r'href="([^"]+)"', report.page.read_text())
    assert [os.path.isfile(report.page.parent / link) for link in links] == [True] * 6
    cli("eval", files / "two.yaml", "t.jsonl", "--shard", "3/3", "--out", "r", "--trust", cwd=machine)
    assert "differ in their agents" in cli("eval", "--merge", *shards).stderr


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("one.yaml", "the tasks come last"),
        ("t.jsonl", "name an agent file before the tasks"),
        ("one.yaml t.jsonl --shard 0/2", "a shard is I/N with I from 1 to N, not 0/2"),
        ("one.yaml t.jsonl --min-pass-rate 80", "takes a share such as 0.8 or 80%"),
        ("one.yaml t.jsonl --only b", "no task of t.jsonl matches b"),
        ("one.yaml t.jsonl --only * --only b", "no task of t.jsonl matches b"),
        ("one.yaml t.jsonl", "the task '1' has no check"),
        ("t.jsonl --check true --oracle", "the task '1' has no solution"),
        ("one.yaml t.jsonl --check true --out .", "has other files, so it cannot take results"),
        ("one.yaml .", "has no folder with a task.toml"),
        ("--merge .", "has no results of `augments eval`"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(cli, files, arguments, problem):
    write_tasks(files / "t.jsonl", {})
    done = cli("eval", *arguments.split(), "--trust", cwd=files)
    assert (done.returncode, problem in done.stderr, RunLog.all()) == (2, True, []), done.stderr


def test_a_task_file_reaches_outside_its_folder_only_with_trust(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "key").write_text("secret")
    (tmp_path / "set/link").symlink_to(tmp_path / "key")
    file = write_tasks(tmp_path / "set/t.jsonl", {"check": {"command": "cat k", "files": {"k": "link"}}})
    with pytest.raises(ConfigError, match=r"t.jsonl:1: check.files.k: .*/key, outside the file's folder, so it needs"):
        TaskSet(file)
    assert [task.check.files for task in TaskSet(file, trust=True)] == [{"k": Path(tmp_path / "set/link")}]


def test_a_batch_counts_a_task_as_done_only_once_its_check_passes(cli, files):
    write_tasks(files / "t.jsonl", {"check": "ls a", "metadata": {"n": 1}}, {"check": "ls b"})
    for skipped in (False, True):
        done = cli("batch", "one.yaml", "t.jsonl", "--trust", "--concurrency", 1, cwd=files)
        lines = [
            (x["check"]["outcome"], x["skipped"], x.get("metadata")) for x in map(json.loads, done.stdout.splitlines())
        ]
        assert (done.returncode, lines) == (1, [("passed", skipped, {"n": 1}), ("failed", False, None)])


def test_a_null_in_a_task_counts_as_absent(tmp_path):
    nulls = dict.fromkeys(["id", "workspace", "setup", "solution", "timeout", "metadata"])
    (tmp_path / "t.jsonl").write_text(json.dumps({"task": "go", "check": "true", **nulls}))
    assert [*TaskSet(tmp_path / "t.jsonl")] == [EvalTask(id="1", task="go", check="true")]
