"""With `network.ask`, a host that is not listed becomes an approval. Every server is one of ours on loopback."""

import asyncio
import os
import re

import pytest
from support.agents import agent, call, logged, say, shell
from support.web import resolve_to_loopback, serving

from augments import Approval, Manifest, Runner, Subagent, WorkspaceError
from augments.runner.gate import hosts as host_approvals
from augments.sandbox.network.rules import HostRequest, Refused, Rules


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    return resolve_to_loopback(monkeypatch)


@pytest.fixture
def site():
    with serving() as server:
        server.fetch = f"curl -sS http://site.test:{server.port} -d hello"
        yield server


def asking(*turns, network=None, **settings):
    """The loopback's address is listed, so that a name stands in for a public one."""
    return agent(*turns, sandbox={"network": {"ask": True, "allow": ["127.0.0.1:*"]} | (network or {})}, **settings)


def answering(answer):
    async def approve(request):
        approve.asked.append((request.tool, request.arguments))
        await asyncio.sleep(0.05)
        return answer

    approve.asked = []
    return approve


async def test_a_yes_holds_for_the_run_and_is_asked_for_once(site):
    turns = [shell(f"{site.fetch} & {site.fetch}; wait"), say(expect="hellohello")]
    declared = asking(*turns, shell(site.fetch), say(expect="hello\n"))
    for _ in range(2):
        result = await Runner.run(declared, "go", approve=(approve := answering(True)))
        assert (await Runner.resume(result.run_id, "again", approve=approve)).status == "completed"
        assert approve.asked == [("sandbox.network", {"host": "site.test", "port": site.port})]


async def test_a_yes_for_good_holds_for_this_agent_until_its_file_is_removed(site):
    declared = asking(shell(site.fetch), say())
    result = await Runner.run(declared, "go", approve=answering(Approval.FOR_GOOD))
    assert ((await Runner.run(declared, "go")).status, len(site.seen)) == ("completed", 2)
    assert (await Runner.run(declared.replace(name="other"), "go")).status == "paused"
    denied = asking(shell(site.fetch), say(expect="network.deny"), network={"deny": ["site.test"]})
    assert (await Runner.run(denied, "go")).status == "completed"
    os.remove(re.search("remove (.*)", logged(result, "notice")[0].text)[1])
    assert ((await Runner.run(declared, "go")).status, len(site.seen)) == ("paused", 2)


async def test_a_no_reaches_the_model_and_the_name_is_never_looked_up(site, lookups):
    declared = asking(shell(site.fetch), shell(site.fetch, "use the mirror"), say(expect="use the mirror"))
    await Runner.run(declared, "go", approve=(approve := answering("use the mirror")))
    assert (len(approve.asked), lookups, site.seen) == (1, [], [])


@pytest.mark.parametrize(("flag", "reached"), [("--approve", 1), ("--for-good", 2), ("--deny", 0)])
def test_with_nobody_to_ask_the_run_pauses_and_the_answer_comes_with_the_resume(site, cli, flag, reached):
    turns = [shell(site.fetch), shell(site.fetch, "waits for the user's approval"), say()]
    paused = Runner.run_sync(declared := asking(*turns), "go")
    assert (paused.status, [call.reason for call in paused.pending]) == (
        "paused",
        [f"a command wants to reach site.test:{site.port}"],
    )
    assert "waits" in cli("resume", paused.run_id).stderr
    assert cli("resume", paused.run_id, paused.pending[0].id, flag).returncode == 0
    (message,) = logged(paused, "message_added")
    assert f"The user has {'allowed' if reached else 'refused'} site.test" in message.text
    Runner.run_sync(declared.replace(model={"script": [shell(site.fetch), say()]}), "go")
    assert len(site.seen) == reached


async def test_a_private_address_is_asked_about_by_itself_unless_the_name_is_listed_as_private(site):
    turns = [shell(site.fetch), say(expect="hello\n")]
    await Runner.run(asking(*turns, network={"allow": []}), "go", approve=(approve := answering(True)))
    assert [arguments.get("address") for _, arguments in approve.asked] == [None, "127.0.0.1"]
    listed = agent(*turns, sandbox={"network": {"private": [f"site.test:{site.port}"]}})
    assert (await Runner.run(listed, "go")).status == "completed"


@pytest.mark.parametrize("address", ["169.254.169.254", "fe80::1", "0.0.0.0", "100.100.100.200", "fd00:ec2::254"])
def test_no_answer_and_no_private_name_opens_a_link_local_address(address):
    """The rules alone: nothing is dialled."""
    rules = Rules([], [], ["mirror.test"])
    rules.grant(HostRequest("other.test", 443, "10.0.0.1"))
    checks = [lambda: rules.check_name(address, 443), lambda: rules.choose([address], 443, "mirror.test")]
    for check in [*checks, lambda: rules.choose([address], 443, "other.test")]:
        with pytest.raises(Refused) as refusal:
            check()
        assert refusal.value.request is None


async def test_setup_commands_ask_too(site):
    declared = asking(say(), workspace=Manifest(setup=[f"{site.fetch} -f"]))
    assert (await Runner.run(declared, "go", approve=answering(True))).status == "completed"
    with pytest.raises(WorkspaceError) as failure:
        await Runner.run(declared, "go")
    assert (await Runner.resume(failure.value.run_id, approve=True)).status == "completed"


@pytest.mark.parametrize("workspace", ["shared", "fork"])
async def test_one_answer_holds_for_the_subagents_too(site, workspace):
    aide = agent(shell(site.fetch), say(expect="hello\n"), name="aide")
    turns = [call("aide", task="go"), call("aide", task="go"), shell(site.fetch), say(expect="hello\n")]
    declared = asking(*turns, tools=[Subagent(agent=aide, workspace=workspace)])
    await Runner.run(declared, "go", approve=(approve := answering(True)))
    assert (len(approve.asked), len(site.seen)) == (1, 3)


async def test_each_run_of_a_batch_asks_for_itself(site):
    declared, approve = asking(shell(site.fetch), say(expect="hello\n")), answering(True)
    outcomes = await Runner.map(declared, ["go"] * 4, concurrency=1, approve=approve)
    assert [len(logged(outcome.result, "approval_decided")) for outcome in outcomes] == [1] * 4


async def test_the_run_waits_for_a_question_that_outlasts_its_command_and_fails_with_its_approver(site):
    async def approve(request):
        await asyncio.sleep(0.6)
        raise LookupError("no user")

    with pytest.raises(LookupError, match="no user"):
        await Runner.run(asking(shell(f"{site.fetch} --max-time 0.3"), say()), "go", approve=approve)
    assert site.seen == []


async def test_a_command_cannot_flood_the_user_with_questions(monkeypatch):
    monkeypatch.setattr(host_approvals, "MAX_HOSTS", 3)
    declared = asking(shell("for n in 1 2 3 4 5; do curl -s http://$n.a.test; done"), say(expect="3 hosts already"))
    await Runner.run(declared, "go", approve=(approve := answering(False)))
    assert len(approve.asked) == 3


async def test_a_listed_port_of_the_loopback_is_reached_and_logged_without_a_proxy_too(site):
    command = f"curl -sS --noproxy '*' http://127.0.0.1:{site.port} -d hello"
    declared = agent(shell(command), say(expect="hello\n"), sandbox={"network": {"allow": [f"127.0.0.1:{site.port}"]}})
    connections = logged(await Runner.run(declared, "go"), "connection")
    assert [(each.host, each.port, each.allowed) for each in connections] == [("127.0.0.1", site.port, True)]
