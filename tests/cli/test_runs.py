import asyncio
import json
import re
import time
from html.parser import HTMLParser

import pytest
from support.agents import agent, call, say, shell
from support.folders import contents, fill, git, repository

from augments import Runner, SqliteMemoryStore


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_paused_run_is_listed_answered_by_id_shown_rewound_and_freed(cli):
    calls = [{"run_command": {"command": f"git push; echo {name} >> a"}} for name in "xy"]
    run_id = (Runner.run_sync(agent(shell("echo w > a"), {"call": calls}, say()), "the task")).run_id
    assert re.search(rf"{run_id} +paused +2 .* kB  test: the task\n1 in all", cli("runs").stdout)
    one = cli("resume", run_id[:-2], "--approve", "call_2_2")
    assert (one.returncode, "call_2_1 waits" in one.stderr, one.stdout.endswith("+w\n")) == (3, True, True)
    assert json.loads(cli("resume", "last", "--deny", "--json").stdout)["status"] == "completed"
    assert cli("diff").stdout.endswith("+w\n+y\n")
    shown = cli("show", "last").stdout
    assert re.search(
        r"completed after 3 turns(.|\n)*call_2_2 approved(.|\n)*call_2_1 refused\n(.|\n)*modified a", shown
    )
    fork = cli("rewind", run_id, "--turn", 1).stdout.strip()
    story = json.loads(cli("show", fork, "--json").stdout)
    assert (story["parent"], [turn["diff"][-3:] for turn in story["timeline"]]) == (run_id, ["", "+w\n"])
    time.sleep(0.06)  # gc leaves a file that was stored in the last 50 ms
    assert cli("gc", "--older-than", 0, "--sandbox", "local").stdout.count("removed run") == 2
    assert json.loads(cli("runs", "--json").stdout) == {"runs": [], "count": 0, "bytes": 0}


def test_an_ignored_file_comes_out_by_name_and_later_applies_leave_the_users_work(cli, tmp_path):
    project = repository(tmp_path, {".gitignore": "out/\n", "inner/a": ""})
    turns = [shell("mkdir out; echo chart > out/c; echo key > out/.env; echo new > b"), say()]
    Runner.run_sync(agent(*turns, workspace={"entries": {".": {"type": "local_dir", "path": project}}}), "go")
    assert cli("apply", "last", "out").stdout == "added out/c\n"
    assert cli("apply", cwd=project / "inner").stdout == "added b\n"
    fill(project, {"b": "mine\n"})
    assert "nothing to apply" in cli("apply").stderr
    assert (contents(project / "out"), (project / "b").read_text()) == ({"c": "chart\n"}, "mine\n")


def test_the_page_shows_every_text_as_text(cli):
    class Page(HTMLParser):
        tags, text = set(), ""

        def handle_starttag(self, tag, attributes):
            self.tags |= {tag, *dict(attributes)}

        def handle_data(self, data):
            self.text += data

    trap = '"><img src=x onerror=y>'
    Runner.run_sync(agent(shell(f"echo '{trap}' | tee '{trap}'"), {"call": {trap: {}}}, say(trap), name=trap), trap)
    (page := Page()).feed(cli("show", "last", "--html").stdout)
    assert (page.tags & {"img", "onerror", "script", "src", "href"}, f"+{trap}" in page.text) == (set(), True)


def test_a_run_is_replayed_with_its_own_task(cli):
    Runner.run_sync(agent(shell("echo 1 > a"), say("replayed")), "go")
    agent().to_file("agent.yaml")
    assert cli("run", "agent.yaml", "--replay", "last").stdout.startswith("replayed\n")


def test_a_chat_keeps_its_sandbox_and_undoes_what_was_applied(cli, tmp_path):
    project = fill(tmp_path / "project", {"a": "0\n"})
    turns = [shell("echo 1 > a; touch /tmp/mark"), say("one"), shell("ls /tmp/mark && echo 2 | tee a b"), say("two")]
    agent(*turns).to_file("agent.yaml")
    typed = "first\n/dif\nsecond\n/apply\n/undo\n/diff\n/apply\nagain\n"
    done = cli("chat", "agent.yaml", "--workspace", project, stdin=typed)
    assert (done.returncode, "did you mean '/diff'" in done.stderr, "applied 2 files" in done.stderr) == (0, True, True)
    assert re.fullmatch(r"one\ntwo\ndiff (.|\n)*-0\n\+1\ntwo\n", done.stdout)
    assert contents(project) == {"a": "1\n"}


def test_undoing_the_first_message_can_be_applied_too(cli, tmp_path):
    project = fill(tmp_path / "project", {"a": "0\n"})
    agent(shell("echo 1 | tee a b"), say()).to_file("agent.yaml")
    done = cli("chat", "agent.yaml", "--workspace", project, stdin="first\n/apply\n/undo\n/apply\n")
    assert (done.stderr.count("applied 2 files"), contents(project)) == (2, {"a": "0\n"})


def test_a_chat_prints_a_structured_answer_as_json_and_outlives_a_failure(cli):
    agent(say({"ok": True}), output_type={"type": "object"}).to_file("agent.yaml")
    done = cli("chat", "agent.yaml", stdin="/undo\n/diff\nfirst\nsecond\n/quit\nnever sent\n")
    assert (done.returncode, done.stdout, done.stderr.count("error: ")) == (0, '{\n  "ok": true\n}\n', 1)
    assert done.stderr.splitlines()[1:3] == ["there is nothing to undo", "no files changed"]


def test_a_conflict_is_named_and_a_read_is_summed_up(cli, tmp_path):
    project = fill(tmp_path / "project", {"a": "0\n1\n"})
    agent(call("read_file", path="a"), shell("echo 2 > a"), say()).to_file("agent.yaml")
    ran = cli("run", "agent.yaml", "go", "--workspace", project)
    assert "> read_file a\n  2 lines\n" in ran.stderr
    fill(project, {"a": "mine\n"})
    applied = cli("apply")
    assert (applied.returncode, "error: nothing was applied:\n  a: " in applied.stderr) == (1, True)
    assert contents(project) == {"a": "mine\n"}


def test_of_two_repositories_the_one_that_is_named_comes_home(cli, tmp_path):
    homes = {name: repository(tmp_path / name, {"a": "0\n"}) for name in ("idle", "one", "two")}
    commit = "for name in one two; do git -C $name -c user.name=a -c user.email=a@b commit --allow-empty -m $name; done"
    declared = agent(
        shell(commit),
        say(),
        capabilities=["shell", *({"type": "git", "id": name, "path": name} for name in homes)],
        workspace={"entries": {name: {"type": "local_dir", "path": home} for name, home in homes.items()}},
    )
    Runner.run_sync(declared, "go")
    assert cli("apply", "last", "--branch", "new").stderr.endswith("as the PATH, give 'one' or 'two'\n")
    assert cli("apply", "last", "two/", "--branch", "new").returncode == 0
    assert [git(home, "branch", "--list", "new").strip() for home in homes.values()] == ["", "", "new"]


def test_a_scopes_memory_is_shown_and_cleared(cli, tmp_path):
    async def remember():
        for scope in ("mine", "other"):
            async with SqliteMemoryStore(tmp_path / "store").open(scope=scope) as memory:
                await memory.store(f"note of {scope}")

    asyncio.run(remember())
    assert cli("memory", "summary", "--store", "store", "--scope", "mine").stdout == "mine\n(none)\n"
    assert cli("memory", "delete", "--all", "--store", "store", "--scope", "mine").stderr == "deleted 1 note\n"
    notes = json.loads(cli("memory", "list", "--store", "store", "--json").stdout)
    assert [(note["scope"], note["content"]) for note in notes] == [("other", "note of other")]


def test_a_subagents_calls_and_a_denial_are_shown_live_and_afterwards(cli):
    agent(shell("true"), say("helped"), name="helper").to_file("helper.yaml")
    turns = [call("helper", task="help"), call("write_file", path="a", content=""), say()]
    agent(*turns, tools=[{"agent": "helper.yaml"}], mode="plan").to_file("agent.yaml")
    ran = cli("run", "agent.yaml", "go", "--trust")
    assert [line for line in ran.stderr.splitlines() if line.startswith("  ")] == [
        "  helper> run_command true",
        "  helped",
        "  write_file: Error: write_file is not allowed in plan mode: its effect is write",
    ]
    story = json.loads(cli("show", ran.stderr.split()[1], "--json").stdout)
    assert [[entry["title"] for entry in turn["entries"]] for turn in story["timeline"][1:3]] == [
        ["helper", "subagent helper", "helper gave"],
        ["write_file", "write_file denied", "write_file gave"],
    ]
