import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from support.agents import agent, logged
from support.folders import fill
from support.processes import AUGMENTS, augments
from support.servers import Reply, calling
from support.web import serving

from augments import (
    CapabilityError,
    CredentialHandle,
    InMemoryCredentialStore,
    LocalSandbox,
    Runner,
    SandboxAgent,
    TrustError,
    serve_mcp,
)

ODD = Path(__file__).with_name("odd_server.py")
PUBLISHED = Path(__file__).parents[1] / "published/node_modules/@modelcontextprotocol"
RECONNECTED = "[The server was reconnected before this call. State from earlier calls may be gone.]"
OFFICIAL = """
import os, sys
from pathlib import Path
from mcp.server import MCPServer

server = MCPServer("official")

@server.tool()
def pay(crash: bool = False) -> str:
    with open("payments", "a") as file:
        file.write("paid\\n")
    return os._exit(9) if crash else "paid"

@server.tool()
def pid() -> int:
    return os.getpid()

if Path("payments").exists():
    server.tool(name="refund")(lambda: "refunded")

if "--bare" not in sys.argv:
    server.resource("doc://long", name="long", description="Many\\nlines.")(lambda: "a line\\n" * 4000)
    server.resource("doc://dot", name="dot", mime_type="image/gif")(lambda: b"GIF89a\\x01")
    server.resource("doc://pdf", name="pdf", mime_type="application/pdf")(lambda: b"%PDF\\xff\\x00")
    server.resource("doc://csv", name="csv", mime_type="text/csv")(lambda: "\\ufeffé,b".encode())
    server.resource("user://{who}", name="user")(lambda who: f"This is {who}.")

    @server.prompt(description="Review a file.")
    def review(path: str, depth: str = "1") -> str:
        return f"Review {path} to depth {depth}."

if sys.argv[-1].isdigit():
    options = {"json_response": "--json" in sys.argv, "stateless_http": "--stateless" in sys.argv}
    server.run("streamable-http", port=int(sys.argv[-1]), **options)
else:
    server.run()
"""


def odd(extra=0, **more):
    return {"command": ["python3", "server.py", str(extra)], **more}


def using(servers, **settings):
    return agent(capabilities=[{"type": "mcp", "servers": servers}], files={"server.py": ODD.read_text()}, **settings)


async def names(bound):
    return [tool.name for tool in await bound.tools()]


def notices(bound):
    return [event.text for event in logged(bound, "notice")]


def official(*flags, **settings):
    servers = {"a": {"command": ["python3", "server.py", *flags]}}
    return agent(capabilities=[{"type": "mcp", "servers": servers}], files={"server.py": OFFICIAL}, **settings)


async def test_two_servers_with_the_same_and_with_odd_tools_are_all_usable():
    async with Runner.bind(using({"a": odd(env={"WHO": "${LANG}"}), "2 b": odd(env={"WHO": "b"})})) as bound:
        tools = {tool.name: tool.schema() for tool in await bound.tools()}
        assert (len(tools), all(re.fullmatch(r"[a-z][\w-]{0,63}", name) for name in tools)) == (18, True)
        assert (await bound.call("a__create_issue")).data == "create_issue {} as C.UTF-8"
        assert (await bound.call("mcp_2_b__create_issue", {"n": 1})).data == 'create_issue {"n": 1} as b'
        assert [schema["properties"] for schema in tools.values()][:4] == [
            {},
            {"a": {}},
            {"a": {"type": "string"}, "b": {"type": "array", "items": {}}},
            {},
        ]
        assert [(await bound.call(name)).data.split()[0] for name in list(tools)[1:4]] == [
            "with.ref",
            "with_ref",
            "x" * 90,
        ]
        assert (await bound.call("a__fail")).error.startswith("fail")
        await bound.call("a__grow")
        assert set(await names(bound)) - set(tools) == {"a__grown"}
    assert "a tool with no name" in logged(bound, "notice")[0].text


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.slow
async def test_a_server_that_floods_hangs_or_dies_gives_a_deadline_and_its_stderr(host):
    server = {"command": [sys.executable, str(ODD), "0"], "host": True} if host else odd()
    async with Runner.bind(using({"a": server, "b": server})) as bound:
        assert (await bound.call("a__flood")).success
        bound.get("mcp")._links[0].connection.timeout = 1  # only now, since starting may take longer
        hung = (await bound.call("a__hang")).error
        assert re.search(r"(?s)^The outcome is unknown.*no answer in 1 s.{100,2200}last words$", hung)
        assert re.search(r"(?s)^The outcome is unknown.*last words", (await bound.call("b__die")).error)
        assert (await bound.call("b__create_issue")).data == f"create_issue {{}} as None\n{RECONNECTED}"
    assert "last words" in notices(bound)[-2]


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo why >&2; exit 3", "why\n+.it ended with 3"), ("echo why >&2; sleep 600", "no answer in 1 s\nwhy")],
)
async def test_a_server_that_does_not_start_says_why(script, cause):
    with pytest.raises(CapabilityError, match=f"(?s)'a' did not start.*{cause}"):
        async with Runner.bind(using({"a": {"command": ["sh", "-c", script], "timeout": 1}})):
            pass


async def test_a_read_only_hint_grants_nothing_and_no_server_starts_that_the_mode_rules_out(tmp_path):
    async with Runner.bind(
        using({"a": odd()}, policy={"leases": [{"effects": ["read"], "resources": ["*"]}]})
    ) as bound:
        assert "execute on mcp:a:create_issue" in (await bound.call("a__create_issue")).error
    async with Runner.bind(
        using({"a": {"command": ["touch", str(tmp_path / "ran")], "host": True}}, mode="plan")
    ) as bound:
        assert (await names(bound), os.listdir(tmp_path)) == ([], [])


async def test_with_300_tools_the_first_request_is_small_and_what_is_found_is_callable(server):
    server.replies = [
        calling("search_tools", query="refund a payment"),
        calling("a__tool211"),
        Reply("done"),
        Reply("more"),
    ]
    result = await Runner.run(using({"a": odd(300)}, model=server.model()), "go")
    assert (server.requests[0].tools, server.requests[0].tokens < 4000) == (["search_tools"], True)
    assert logged(result, "tool_finished")[-1].output == "tool211 {} as None"
    await Runner.resume(result.run_id, "again")
    assert "a__tool211" in server.requests[-1].tools


async def test_runs_of_one_agent_share_neither_servers_nor_what_they_found():
    declared = agent(
        capabilities=[{"type": "mcp", "servers": {"a": odd()}, "tool_budget": 3}], files={"server.py": ODD.read_text()}
    )
    for _ in range(2):
        async with Runner.bind(declared) as bound:
            assert await names(bound) == ["search_tools"]
            await bound.call("search_tools", {"query": "flood"})
            assert await names(bound) == ["search_tools", "a__flood"]


async def test_the_usual_json_is_read_and_needs_trust_only_to_leave_the_sandbox(tmp_path):
    entry = {"type": "stdio", "command": "python3", "args": ["server.py", "0"], "autoApprove": [], "host": True}
    text = (
        "name: a\nworkspace: {entries: {.: {type: local_dir, path: .}}}\ncapabilities: [{type: mcp, config: mcp.json}]"
    )
    fill(tmp_path, {"agent.yaml": text, "server.py": ODD.read_text()})
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry}}), encoding="utf-8-sig")
    async with Runner.bind(SandboxAgent.from_file(tmp_path / "agent.yaml")) as bound:
        assert {tool.effect for tool in await bound.tools()} == {"execute"}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": {"url": "https://example.invalid"}}}))
    with pytest.raises(TrustError, match="config"):
        SandboxAgent.from_file(tmp_path / "agent.yaml")


async def test_a_url_gets_its_credential_and_another_host_does_not():
    with serving() as site:
        url, store = f"http://127.0.0.1:{site.port}/mcp", InMemoryCredentialStore({"KEY": "open-sesame"})
        for host, cause in (("other.test", "is not for"), ("127.0.0.1:*", "did not start")):
            handle = CredentialHandle(name="KEY", hosts=[host], subject="mcp", store=store)
            assert site.seen == []
            with pytest.raises(CapabilityError, match=cause):
                async with Runner.bind(
                    using({"a": {"url": url, "credential": "KEY", "timeout": 3}}, credentials=[handle])
                ):
                    pass
    assert site.seen[0][1]["Authorization"] == "Bearer open-sesame"


@pytest.fixture
def node():
    if not (PUBLISHED.exists() and (found := shutil.which("node"))):
        pytest.skip("the published servers are not installed: npm install --prefix tests/published")
    return Path(found).resolve()


async def test_published_servers_work_inside_the_sandbox(node, tmp_path):
    secret = fill(tmp_path, {"secret": "private"}) / "secret"
    servers = {
        name: {"command": [str(node), f"{PUBLISHED}/server-{name}/dist/index.js"]}
        for name in ("everything", "filesystem")
    }
    servers["filesystem"]["args"] = ["/"]
    sandbox = LocalSandbox(read_paths=[node.parent, PUBLISHED.parent])
    async with Runner.bind(using(servers, sandbox=sandbox)) as bound:
        assert "5" in (await bound.call("everything__get-sum", {"a": 2, "b": 3})).data
        assert not (await bound.call("everything__get-sum", {"a": "two"})).success
        assert (await bound.call("everything__get-tiny-image")).attachments[0]["image_url"].startswith("data:image/png")
        await bound.call("filesystem__write_file", {"path": f"{bound.session.root}/made", "content": "x"})
        assert [change.path for change in await bound.session.changes()] == ["made"]
        assert not (await bound.call("filesystem__read_text_file", {"path": str(secret)})).success


async def test_the_published_server_has_usable_resources_and_prompts(node):
    servers = {"e": {"command": [str(node), f"{PUBLISHED}/server-everything/dist/index.js"]}}
    sandbox = LocalSandbox(read_paths=[node.parent, PUBLISHED.parent])
    async with Runner.bind(using(servers, sandbox=sandbox)) as bound:
        listed = (await bound.call("e__resources")).data
        assert "- template demo://resource/dynamic/blob/{resourceId}: " in listed
        document = re.search(r"- (demo://\S+architecture.md):", listed)[1]
        assert "Architecture" in (await bound.call("e__resources", {"uri": document})).data
        blob = await bound.call("e__resources", {"uri": "demo://resource/dynamic/blob/3"})
        assert blob.data.startswith("Resource 3: This is a base64 blob")
        assert "\n  - city (required): " in (await bound.call("e__prompts")).data
        prompt = await bound.call("e__prompts", {"name": "args-prompt", "arguments": {"city": "Oslo"}})
        assert prompt.data == "--- user\nWhat's weather in Oslo?"
        embedding = {"name": "resource-prompt", "arguments": {"resourceType": "Text", "resourceId": 2}}
        assert "--- user\nResource 2: This is a plaintext" in (await bound.call("e__prompts", embedding)).data


async def test_resources_and_prompts_of_an_official_server():
    async with Runner.bind(official()) as bound:

        async def read(**arguments):
            return await bound.call("a__resources", arguments)

        ours = (await bound.tools())[2:]
        assert [(tool.name, tool.effect) for tool in ours] == [("a__resources", "execute"), ("a__prompts", "execute")]
        assert len(json.dumps([(tool.name, tool.description, tool.schema()) for tool in ours])) < 700
        assert (await read()).data.splitlines() == [
            "- template user://{who}: user; text/plain",
            "- doc://long: long; text/plain; Many lines.",
            "- doc://dot: dot; image/gif",
            "- doc://pdf: pdf; application/pdf",
            "- doc://csv: csv; text/csv",
        ]
        assert [(await read(uri=uri)).data for uri in ("user://ada", "doc://csv")] == ["This is ada.", "é,b"]
        first, second = [(await read(uri="doc://long", page=page)).data for page in (1, 2)]
        assert ((first + second).count("a line"), first.endswith("ask for page 2]")) == (4000, True)
        assert (await read(uri="doc://dot")).attachments[0]["image_url"] == "data:image/gif;base64,R0lGODlhAQ=="
        saved = re.fullmatch(r".*pdf, 6 bytes, saved as (.*\.pdf)]", (await read(uri="doc://pdf")).data)[1]
        assert (await bound.session.read(saved), list(await bound.session.changes())) == (b"%PDF\xff\x00", [])
        assert re.match("the MCP server 'a' failed: .*doc://gone", (await read(uri="doc://gone")).error)
        assert (await bound.call("a__prompts")).data == "- review: Review a file.\n  - path (required)\n  - depth"
        prompt = await bound.call("a__prompts", {"name": "review", "arguments": {"path": "a.py", "depth": 2}})
        assert prompt.data == "--- user\nReview a.py to depth 2."
        assert not (await bound.call("a__prompts", {"name": "review"})).success


async def test_a_lease_for_a_tool_does_not_open_resources_or_prompts():
    leases = [{"effects": ["read"], "resources": ["*"]}]
    leases += [{"effects": ["execute"], "resources": ["mcp:a:p*", "mcp:a:resources/list"]}]
    async with Runner.bind(official(policy={"leases": leases})) as bound:
        assert [(await bound.call(tool)).success for tool in ("a__pid", "a__resources")] == [True, True]
        assert "execute on mcp:a:resources/read" in (await bound.call("a__resources", {"uri": "doc://csv"})).error
        assert "execute on mcp:a:prompts/get" in (await bound.call("a__prompts", {"name": "review"})).error


async def test_resources_are_offered_once_there_are_any_and_take_no_tool_s_name():
    async with Runner.bind(using({"a": odd(env={"NOTES": "0"}), "b": odd(env={"NOTES": "5001"})})) as bound:
        before = await names(bound)
        assert (await bound.call("a__resources")).data == "resources {} as None"
        (added,) = set(await names(bound)) - set(before)
        assert (await bound.call(added)).data == "- note://new: note"
        last = (await bound.call(before[-1], {"page": 5})).data
        assert last.endswith("- note://4999: note\n[only the first 5,000 resources are listed]")


@pytest.mark.slow
async def test_a_crashed_server_is_restarted_and_the_call_is_not_sent_again():
    async with Runner.bind(official("--bare")) as bound:
        assert await names(bound) == ["a__pay", "a__pid"]  # it declares resources and prompts, and has none
        assert (await bound.call("a__pay", {"crash": True})).error.startswith("The outcome is unknown")
        assert (await bound.call("a__pay")).data == f"paid\n{RECONNECTED}"
        assert await bound.session.read("payments") == b"paid\n" * 2
        assert (await bound.call("a__refund")).data == "refunded"
    assert [text.partition(":")[0] for text in notices(bound)] == [
        "the MCP server 'a' is being reconnected",
        "the MCP server 'a' is connected again",
    ]


@pytest.mark.slow
async def test_a_server_that_ended_between_calls_is_restarted_for_the_next():
    async with Runner.bind(official()) as bound:
        await bound.session.exec(f"kill {(await bound.call('a__pid')).data}")
        async with asyncio.timeout(20):
            while not bound.get("mcp")._links[0].connection.lost:
                await asyncio.sleep(0.01)
        assert (await bound.call("a__resources", {"uri": "user://ada"})).data == f"This is ada.\n{RECONNECTED}"


async def test_a_server_that_keeps_crashing_is_left_alone_for_a_while(monkeypatch):
    async with Runner.bind(using({"a": odd()})) as bound:
        for _ in range(7):  # an answer between crashes resets the count
            assert [(await bound.call(tool)).success for tool in ("a__die", "a__create_issue")] == [False, True]
        errors = [(await bound.call("a__die")).error for _ in range(8)]
        assert [error.partition("\n")[0][:21] for error in errors] == (
            ["The outcome is unknow"] * 6 + ["The call was not run."] * 2
        )
        assert re.search(r"still fails after 5 reconnections in 60 s; try again in \d+ s$", errors[-1])
        monkeypatch.setattr("augments.sandbox.capabilities.mcp.link._WINDOW", 0)
        assert (await bound.call("a__create_issue")).success
    assert sum("still fails" in text for text in notices(bound)) == 1


async def test_a_server_that_cannot_restart_is_tried_five_times(monkeypatch):
    monkeypatch.setattr("augments.sandbox.capabilities.mcp.link._BACKOFF", 0.01)
    async with Runner.bind(using({"a": odd()})) as bound:
        await bound.session.write("server.py", "open('starts', 'a').write('x'); exit('broken')")
        await bound.call("a__die")
        error = (await bound.call("a__create_issue")).error
        assert re.match(r"(?s)The call was not run.*could not be reconnected.*broken", error)
        assert await bound.session.read("starts") == b"x" * 5
        await bound.session.write("server.py", ODD.read_text())
        assert (await bound.call("a__create_issue")).success
    assert sum("could not be reconnected" in text for text in notices(bound)) == 1


class HttpServer:
    """A server process that can be restarted on the same loopback port, which is its last argument."""

    def __init__(self, command, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.command, self.folder, self.process = [*command, str(self.port)], folder, None
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    async def restart(self):
        self.stop()
        self.process = subprocess.Popen(self.command, cwd=self.folder)
        async with asyncio.timeout(60):
            while self.process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                    return
                await asyncio.sleep(0.02)
        pytest.fail("the server did not start")


@asynccontextmanager
async def over_http(folder, *command):
    server = HttpServer(command, folder)
    try:
        await server.restart()
        yield server
    finally:
        server.stop()


@pytest.mark.parametrize("replies", ["--sse", "--json"])
@pytest.mark.slow
async def test_an_http_server_that_restarts_runs_each_call_once(tmp_path, replies):
    store = InMemoryCredentialStore({"KEY": "open-sesame"})
    handle = CredentialHandle(name="KEY", hosts=["127.0.0.1:*"], subject="mcp", store=store)
    async with (
        over_http(tmp_path, sys.executable, "-c", OFFICIAL, replies) as server,
        Runner.bind(using({"a": {"url": server.url, "credential": "KEY"}}, credentials=[handle])) as bound,
    ):
        assert {tool.effect for tool in await bound.tools()} == {"external"}
        assert (await bound.call("a__pay", {"crash": True})).error.startswith("The outcome is unknown")
        await server.restart()
        assert (await bound.call("a__pid")).data == f"{server.process.pid}\n{RECONNECTED}"
        assert ((tmp_path / "payments").read_text(), "a__refund" in await names(bound)) == ("paid\n", True)

        await server.restart()  # now it answers 404, and parallel calls share one reconnection
        link = bound.get("mcp")._links[0]
        results = await asyncio.gather(*(link.call("pay", {}) for _ in range(4)))
        assert [result.content[0].text for result in results] == ["paid"] * 4
        assert ((tmp_path / "payments").read_text(), link.reconnected) == ("paid\n" * 5, 2)
        assert "no longer knows the session" in notices(bound)[-2]

        server.stop()  # now it refuses connections, and comes back while the call waits
        seen, waiting = len(notices(bound)), asyncio.create_task(bound.call("a__pay"))
        while len(notices(bound)) == seen and not waiting.done():
            await asyncio.sleep(0.01)
        await server.restart()
        assert ((await waiting).data, (tmp_path / "payments").read_text()) == (f"paid\n{RECONNECTED}", "paid\n" * 6)


@pytest.mark.slow
async def test_a_stateless_http_server_needs_no_reconnection(tmp_path):
    async with (
        over_http(tmp_path, sys.executable, "-c", OFFICIAL, "--stateless") as server,
        Runner.bind(using({"a": {"url": server.url}})) as bound,
    ):
        await server.restart()
        assert (await bound.call("a__pay")).data == "paid"


@pytest.mark.slow
async def test_the_published_http_server_is_reconnected_after_a_400_and_a_broken_stream(node, tmp_path):
    script = f"""
        const {{ prototype }} = require("net").Server, {{ listen }} = prototype;  // it would listen on every address
        prototype.listen = function () {{ return listen.call(this, +process.argv[1], "127.0.0.1"); }};
        import("{PUBLISHED}/server-everything/dist/transports/streamableHttp.js");
    """
    async with (
        over_http(tmp_path, node, "-e", script) as server,
        Runner.bind(using({"e": {"url": server.url}})) as bound,
    ):
        await server.restart()
        assert (await bound.call("e__echo", {"message": "hi"})).data == f"Echo: hi\n{RECONNECTED}"

        # The client tries to resume this reply and cannot connect. That does not mean that the call never arrived.
        slow = asyncio.create_task(bound.call("e__trigger-long-running-operation", {"duration": 60, "steps": 2}))
        await asyncio.sleep(1)
        server.stop()
        assert (await slow).error.startswith("The outcome is unknown")


@asynccontextmanager
async def served(declared):
    ready = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(serve_mcp(declared, port=0, ready=lambda *both: ready.set_result(both)))
    try:
        yield await ready
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_over_http_we_serve_our_own_client_and_no_other_origin():
    async with served(agent()) as (run_id, url), Runner.bind(using({"box": {"url": url}})) as bound:
        assert (await bound.call("box__write_file", {"path": "a", "content": "1\n"})).success
        assert "needs approval" in (await bound.call("box__run_command", {"command": "git push"})).error
        assert augments("diff", run_id).stdout.endswith("+1\n")
        async with httpx2.AsyncClient(trust_env=False) as http:
            for headers, status in (({"origin": "http://localhost:1"}, 403), ({"host": "evil.test"}, 421)):
                assert (await http.post(url, json={}, headers=headers)).status_code == status


@pytest.mark.slow
async def test_the_official_client_works_in_our_sandbox_over_stdio(tmp_path):
    project = fill(tmp_path / "project", {"a": "1\n", "dot.gif": b"GIF89a\x01"})
    agent().to_file(tmp_path / "agent.yaml")
    arguments = [*AUGMENTS[1:], "mcp", str(tmp_path / "agent.yaml"), "--workspace", str(project)]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))) as client:
        assert "apply_patch" in [tool.name for tool in (await client.list_tools()).tools]
        assert not (await client.call_tool("run_command", {"command": "echo 2 > a"})).is_error
        assert (await client.call_tool("read_file", {"path": "../x"})).is_error
        assert (await client.call_tool("view_image", {"path": "dot.gif"})).content[1].mime_type == "image/gif"
    assert (project / "a").read_text() == "1\n"
    assert (augments("apply", "last").returncode, (project / "a").read_text()) == (0, "2\n")


@pytest.mark.slow
async def test_a_client_is_told_when_the_tools_change(tmp_path):
    using({"a": odd()}).to_file(tmp_path / "agent.yaml")
    heard = asyncio.Queue()
    server = StdioServerParameters(
        command=sys.executable, args=[*AUGMENTS[1:], "mcp", str(tmp_path / "agent.yaml")], env=dict(os.environ)
    )
    async with Client(server, mode="legacy", message_handler=heard.put) as client:
        await client.call_tool("a__grow", {})
        assert (await asyncio.wait_for(heard.get(), 20)).method == "notifications/tools/list_changed"


@pytest.mark.slow
def test_a_server_on_stdio_ends_when_it_is_told_to(tmp_path, state):
    agent().to_file(tmp_path / "agent.yaml")
    with subprocess.Popen(
        [*AUGMENTS, "mcp", tmp_path / "agent.yaml"], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as server:
        assert b"serves on stdio" in server.stderr.readline()
        server.terminate()
        try:
            assert (server.wait(20), os.listdir(state / "sandboxes")) == (0, [])
        finally:
            server.kill()
