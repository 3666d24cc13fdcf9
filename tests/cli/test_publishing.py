"""`--publish`, with a WebSocket server in the sandbox and a client on the host."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import websockets
from support.agents import RUNNER, say, shell
from support.processes import AUGMENTS, wait_until
from websockets.sync.client import connect

from augments import LocalSandbox
from augments.runner.storage.log import RunLog
from augments.sandbox.session import ports

SERVER = """
import os, sys
sys.path.insert(0, "lib")
from websockets.sync.server import serve

def echo(link):
    for message in link:
        link.send(message[::-1])
    os._exit(0)

serve(echo, "localhost", 8765, max_size=None).serve_forever()
"""
SERVE = "python3 server.py"
NOT_LISTENING_YET = websockets.InvalidMessage, websockets.ConnectionClosed, ConnectionError
slow = pytest.mark.slow


@pytest.fixture
def file(tmp_path, monkeypatch):
    entries = {
        "server.py": {"type": "file", "content": SERVER},
        "lib/websockets": {"type": "mount", "path": os.path.dirname(websockets.__file__)},
    }
    declared = {"name": "a", "capabilities": ["shell"], "workspace": {"entries": entries}}
    monkeypatch.chdir(tmp_path)

    def write(*turns):
        Path("agent.json").write_text(json.dumps(declared | {"model": {"script": [*turns, say()]}}))
        return "agent.json", "--trust"

    return write


@pytest.mark.parametrize("command", ["shell", *(pytest.param(name, marks=slow) for name in ("exec", "run", "resume"))])
def test_a_websocket_works_through_a_published_port_until_the_command_ends(cli, file, command, tmp_path):
    if command == "exec":
        (folder := tmp_path / "folder").mkdir()
        (folder / "server.py").write_text(SERVER)
        shutil.copytree(os.path.dirname(websockets.__file__), folder / "lib/websockets")
        rest = "--workspace", folder, "--", *SERVE.split()
    elif command == "resume":
        assert cli("run", *file(say(), shell(SERVE)), "go", "--runner", RUNNER).returncode == 0
        rest = "last", "serve"
    else:
        rest = *file(shell(SERVE)), *(["go"] if command == "run" else ["--", *SERVE.split()])
    line = [*AUGMENTS, command, "--runner", RUNNER, "--publish", "0:8765", *map(str, rest)]
    with subprocess.Popen(line, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = next(text for text in process.stderr if "8765" in text)
            port = int(re.fullmatch(r"port 8765 of the sandbox is at http://127\.0\.0\.1:(\d+)\n", said)[1])
            large, answers = os.urandom(1 << 20), []

            def talk():
                with (
                    suppress(*NOT_LISTENING_YET),
                    connect(f"ws://127.0.0.1:{port}", proxy=None, max_size=None) as link,
                ):
                    for message in ("héllo", large):
                        link.send(message)
                        answers.append(link.recv())
                return answers

            wait_until(talk)
            assert (answers, process.wait(60)) == (["olléh", large[::-1]], 0)
        finally:
            process.terminate()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_one_port_is_the_same_on_both_sides_and_the_flag_repeats(cli):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        first, second = one.getsockname()[1], other.getsockname()[1]
    ran = cli("exec", "--runner", RUNNER, "--publish", first, "--publish", f"{second}:80", "--", "true")
    assert ran.stderr.splitlines() == [
        f"port {first} of the sandbox is at http://127.0.0.1:{first}",
        f"port 80 of the sandbox is at http://127.0.0.1:{second}",
    ]


@pytest.mark.parametrize("port", ["0", "65536", "70000:80", "80:0", "web", "0.0.0.0:80:80", "", "-1", "80/udp"])
def test_a_malformed_port_starts_no_run(cli, port):
    refused = cli("shell", f"--publish={port}")
    assert (refused.returncode, RunLog.all()) == (2, [])
    assert refused.stderr.startswith(f"error: cannot publish {port!r}: give PORT or HOSTPORT:PORT")


def test_a_port_that_is_taken_starts_no_run(cli, file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("run", *file(), "go", "--publish", f"{taken.getsockname()[1]}:3000")
    assert (refused.returncode, RunLog.all()) == (2, [])
    assert refused.stderr.endswith("already in use; name another as HOSTPORT:3000, or any free one as 0:3000\n")


async def test_connections_over_the_limit_wait_their_turn(monkeypatch):
    monkeypatch.setattr(ports, "MAX_CONNECTIONS", 1)
    script = """
import select, socket
server = socket.create_server(("127.0.0.1", 8765))
print(flush=True)
for _ in range(2):
    with server.accept()[0] as link:
        link.sendall(b"crowded" if select.select([server], [], [], 0.1)[0] else b"alone")
"""
    async with (
        LocalSandbox(runner=RUNNER).open() as session,
        session.start([session.python, "-c", script]) as server,
        session.expose(8765) as endpoint,
    ):
        await anext(aiter(server))
        heard = []
        for reader, writer in [await asyncio.open_connection(endpoint.host, endpoint.port) for _ in range(2)]:
            heard.append(await reader.read())
            writer.close()
    assert heard == [b"alone", b"alone"]


async def test_closing_a_listener_ends_a_connection_whose_own_timeout_has_just_expired():
    """The proxy goes on after a lookup times out, so that timeout's cancellation does not end its task."""
    timeouts, went_on = asyncio.Queue(), []

    async def serve(reader, writer):
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                timeouts.put_nowait(timeout)
                await asyncio.Event().wait()
        went_on.append(True)

    async with ports._listening(serve, host="127.0.0.1", port=0) as endpoint:
        _, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
        (timeout := await timeouts.get()).reschedule(0)
        await asyncio.sleep(0)  # it expires, but its task has not run yet
    writer.close()
    assert (timeout.expired(), went_on) == (True, [])
