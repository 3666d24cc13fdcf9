"""Leases, modes and masks, as the gate applies them."""

import asyncio
from typing import Literal

import pytest
from support.agents import agent, call, logged, say, shell
from support.processes import augments

from augments import ConfigError, Effect, Runner, SandboxCapability, Tool

CONFIG = 'host = "a"\npassword = "x7Kq2mP9vL4n"\nport = 1\nbot = ghp_' + "d4" * 18 + "\n"
DOCS = {"id": "docs", "effects": ["read", "write"], "resources": ["workspace:file:docs/**"]}


async def test_a_file_lease_binds_every_file_tool_and_follows_links():
    bounded = agent(files={"docs/a": "1\n", "secret": "2\n"}, policy={"leases": [DOCS]})
    edit = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-1\n+3\n"
    allowed = [("read_file", {"path": "docs/a"}), ("search_files", {"pattern": "1", "path": "docs"})]
    allowed += [("apply_patch", {"patch": edit.format("docs/a")}), ("write_file", {"path": "docs/n/b", "content": ""})]
    denied = [("read_file", {"path": path}) for path in ("secret", "docs/../secret", "docs/link")]
    denied += [("apply_patch", {"patch": edit.format(path)}) for path in ("secret", "docs/link")]
    denied += [("search_files", {"pattern": "2"}), ("write_file", {"path": "docs/up/new", "content": ""})]
    denied += [("run_command", {"command": "touch ran"})]
    async with Runner.bind(bounded) as bound:
        await bound.session.exec("ln -s ../secret docs/link; ln -s .. docs/up")
        assert [(await bound.call(*each)).error for each in allowed] == [None] * len(allowed)
        assert {(await bound.call(*each)).error[:23] for each in denied} == {"denied: no lease allows"}
        assert (await bound.session.exec("ls; cat secret")).stdout == "docs\nsecret\n2\n"
        bound.broker.revoke("docs")
        assert "docs was revoked" in (await bound.call(*allowed[0])).error
    assert [event.reason for event in logged(bound, "denied")] == ["mismatched"] * len(denied) + ["revoked"]
    assert [event.lease for event in logged(bound, "tool_started")] == ["docs"] * len(allowed)


async def test_uses_hold_under_parallel_calls_and_a_refusal_spends_none():
    answers = iter([False, *[True] * 20])
    policy = {"leases": [{"effects": ["execute"], "resources": ["*"], "max_uses": 3}], "ask": ["execute"]}
    async with Runner.bind(agent(policy=policy), approve=lambda request: next(answers)) as bound:
        await asyncio.gather(*(bound.call("run_command", {"command": "echo >> ran"}) for _ in range(10)))
        assert await bound.session.read("ran") == b"\n" * 3
    assert [event.reason for event in logged(bound, "denied")] == ["exhausted"] * 6


class Late(Tool):
    name, description = "late", "It declares no effect."

    async def run(self, arguments, call):
        raise AssertionError


class Reader(SandboxCapability):
    type: Literal["reader"] = "reader"

    def effects(self):
        return {Effect.READ}

    def tools(self):
        return [Late()]


@pytest.mark.parametrize("leases", [None, [{"effects": list(Effect), "resources": ["*"]}]])
async def test_a_tool_is_held_to_what_its_capability_declared(leases):
    turns = [call("late"), say(expect=["external on tool:late", "allows only read"])]
    result = await Runner.run(agent(*turns, capabilities=[Reader()], policy={"leases": leases}), "go")
    assert ([event.subject for event in logged(result, "denied")], logged(result, "tool_started")) == (["reader"], [])


async def test_no_lease_widens_the_mode():
    async with Runner.bind(agent(mode="ask", policy={"leases": [DOCS]})) as bound:
        assert "ask mode" in (await bound.call("write_file", {"path": "docs/a", "content": ""})).error
        assert [lease.effects for lease in bound.broker.leases] == [("read",)]


@pytest.mark.parametrize(
    ("policy", "error"),
    [
        ({"ask": ["wirte"]}, "did you mean 'write'"),
        ({"leases": [{**DOCS, "subject": "filesytem"}]}, "did you mean 'filesystem'"),
        ({"leases": [DOCS, DOCS]}, "two leases have the id 'docs'"),
        ({"leases": [{**DOCS, "resources": ["docs/**"]}]}, "can match nothing"),
    ],
)
async def test_a_rule_that_would_do_nothing_is_refused(policy, error):
    with pytest.raises(ConfigError, match=error):
        await Runner.run(agent(say(), policy=policy), "go")


def test_validate_prints_the_launch_leases(tmp_path):
    agent(mode="plan").to_file(tmp_path / "agent.yaml")
    printed = augments("validate", tmp_path / "agent.yaml").stdout
    assert "  shell may execute on sandbox:*\n  filesystem may read on workspace:file:*, sandbox:file:*\n" in printed


async def test_writing_back_a_masked_file_keeps_its_secret():
    async with Runner.bind(agent(files={"config": CONFIG})) as bound:
        seen = (await bound.call("read_file", {"path": "config"})).data
        line = seen.splitlines()[1]
        assert line.startswith('password = "[REDACTED:assignment:')
        edits = [
            ("write_file", {"path": "config", "content": seen.replace("port = 1", "port = 2")}),
            ("edit_file", {"path": "config", "old": f"{line}\nport = 2", "new": f"{line}\nport = 3"}),
            ("apply_patch", {"patch": f"--- config\n+++ config\n@@\n {line}\n-port = 3\n+port = 4\n"}),
        ]
        assert [(await bound.call(*edit)).error for edit in edits] == [None] * 3
        refused = [
            ("write_file", {"path": "copy", "content": seen}),
            ("run_command", {"command": f"echo '{seen}' > config"}),
        ]
        refused += [("write_file", {"path": "config", "content": 'password = "[REDACTED:assignment]"'})]
        assert ["mask" in (await bound.call(*each)).error for each in refused] == [True] * 3
        assert await bound.session.read("config") == CONFIG.replace("port = 1", "port = 4").encode()


async def test_whoever_approves_an_overwrite_sees_what_is_lost():
    asked = []
    async with Runner.bind(agent(files={"a": "1\n"}, policy={"ask": ["write"]}), approve=asked.append) as bound:
        await bound.call("write_file", {"path": "a", "content": ""})
    assert [request.diff.splitlines()[-1] for request in asked] == ["-1"]


async def test_a_secret_reaches_neither_the_log_nor_memory_nor_a_spill_file(state):
    token = "ghp_" + "b2" * 18
    turns = [shell(f"seq 20000; echo {token}; seq 20000"), call("remember", content=f"use {token}"), say(token)]
    result = await Runner.run(agent(*turns, capabilities=["shell", "memory"], instructions=token), f"with {token}")
    assert [event.redacted for event in logged(result, "tool_started")] == [True, True]
    assert [path for path in state.rglob("*") if path.is_file() and token.encode() in path.read_bytes()] == []


async def test_a_page_that_starts_inside_a_private_key_is_masked():
    key = "-----BEGIN " + "PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n" * 9
    async with Runner.bind(agent(files={"key": key})) as bound:
        assert (await bound.call("read_file", {"path": "key", "offset": 5, "limit": 1})).data.startswith("[REDACTED")
        assert "MII" not in (await bound.call("search_files", {"pattern": "."})).data
        seen = (await bound.call("read_file", {"path": "key"})).data
        assert (await bound.call("write_file", {"path": "key", "content": seen})).success
        assert await bound.session.read("key") == key.encode()
