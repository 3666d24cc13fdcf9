"""Real package clients install from indexes on loopback, through the proxy, with no list of hosts from the user."""

import os
import pty
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import packages
from support.agents import logged, say, shell
from support.folders import fill
from support.web import serving

from augments import CredentialHandle, InMemoryCredentialStore, LocalSandbox, Runner, SandboxAgent
from augments.sandbox.network.certificates import Authority

POM = (
    "<project><modelVersion>4.0.0</modelVersion><artifactId>shop</artifactId>"
    "<parent><groupId>g</groupId><artifactId>a</artifactId><version>42</version><relativePath/></parent></project>"
)
GRADLE = """repositories { maven { url = 'INDEX' } }
configurations { needed }
dependencies { needed 'g:a:42@pom' }
println configurations.needed.singleFile.name
"""
# The toolchains, the index, the user's settings, the project, and a command that installs and prints 42.
CLIENTS = {
    "pip": (
        ["conda"],
        packages.python_index,
        {".config/pip/pip.conf": "[global]\nindex-url = INDEX\n"},
        {"requirements.txt": "iniconfig"},
        "python3 -m pip install -q -t /tmp/t -r requirements.txt && cat /tmp/t/iniconfig.py",
    ),
    "uv": (
        ["uv"],
        packages.python_index,
        {".config/uv/uv.toml": '[[index]]\nurl = "INDEX"\ndefault = true\n'},
        {"uv.toml": ""},
        "uv pip install -q --target /tmp/t iniconfig && cat /tmp/t/iniconfig.py",
    ),
    "npm": (
        ["nodejs", "pnpm"],
        packages.npm_index,
        {".npmrc": "registry=INDEX\n"},
        {"package.json": "{}"},
        "npm install -s --no-audit ms && rm -r node_modules && pnpm add -s ms && node -p 'require(\"ms\")'",
    ),
    "cargo": (
        ["rust"],
        packages.cargo_index,
        {".cargo/config.toml": '[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+INDEX/"\n'},
        {
            "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\ncfg-if = "1"\n',
            "src/main.rs": 'fn main() { println!("{}", cfg_if::VALUE) }',
        },
        "cargo run -q",
    ),
    "go": (
        ["go"],
        packages.go_index,
        {".config/go/env": "GOPROXY=INDEX\nGOSUMDB=off\n"},
        {"go.mod": "module a\ngo 1.21\n"},
        "go get rsc.io/quote@v1.5.2 && cat $(go env GOMODCACHE)/rsc.io/quote*/q.go",
    ),
    "maven": (
        [],
        packages.maven_index,
        {
            ".m2/settings.xml": "<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf>"
            "<url>INDEX</url></mirror></mirrors></settings>"
        },
        {"pom.xml": POM},
        "mvn -B validate | grep 'Building shop'",
    ),
}


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A company's own, which the host trusts."""
    monkeypatch.setenv("SSL_CERT_FILE", str(fill(tmp_path, {"ca.pem": (authority := Authority()).pem}) / "ca.pem"))
    return authority


def with_index(files, url):
    return {name: text.replace("INDEX", url) for name, text in files.items()}


@pytest.mark.parametrize("mirror", ["a company's", "on this machine"])
@pytest.mark.parametrize("client", CLIENTS)
def test_init_allows_the_index_and_its_file_host(client, mirror, toolchains, tmp_path, authority, cli):
    names, index, settings, files, install = CLIENTS[client]
    toolchains(*names)
    named = mirror == "a company's"
    with ExitStack() as stack:
        url, downloads = (
            stack.enter_context(packages.serving_folder(tmp_path / "served", *((name, authority) if named else ())))
            for name in ("index.test", "files.test")
        )
        fill(tmp_path / "served", index(downloads))
        fill(Path.home(), with_index(settings, url))
        project = fill(tmp_path / "project", files)
        assert cli("init", "--indexes", cwd=project).returncode == 0
        agent = SandboxAgent.from_file(project / "agent.yaml")
        hosts = {each.partition("//")[2] for each in ([url] if client in ("go", "maven") else [url, downloads])}
        network = agent.sandbox.network
        assert (set(network.private), set(network.allow)) == ((hosts, set()) if named else (set(), hosts))
        result = Runner.run_sync(agent.replace(model={"script": [shell(install), say()]}), "go")
    assert logged(result, "tool_finished")[0].output.endswith("42\n[exit code 0]")
    assert {f"{each.host}:{each.port}" for each in logged(result, "connection") if each.allowed} == hosts


@pytest.mark.parametrize(("typed", "allowed"), [("y\n", True), ("\n", False), (None, False)])
def test_init_asks_at_a_terminal_and_allows_nothing_without_a_yes(toolchains, tmp_path, typed, allowed, monkeypatch):
    toolchains("go")
    with serving() as server:
        monkeypatch.setenv("GOPROXY", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("GOSUMDB", "off")
        project, (ours, theirs) = fill(tmp_path / "project", {"go.mod": "module a\n"}), pty.openpty()
        command, said = [sys.executable, "-m", "augments", "init"], b""
        with subprocess.Popen(command, cwd=project, stdin=theirs if typed else subprocess.DEVNULL, stderr=theirs):
            os.close(theirs)
            while (b"[y/N] " if typed else b"--indexes") not in said:
                said += os.read(ours, 1000)
            os.write(ours, (typed or "").encode())
        os.close(ours)
    network = SandboxAgent.from_file(project / "agent.yaml").sandbox.network
    assert f"use 127.0.0.1:{server.port}." in said.decode()
    assert (network and network.allow, bool(server.seen)) == (
        (f"127.0.0.1:{server.port}",) if allowed else None,
        allowed,
    )


def test_a_name_from_the_project_is_not_looked_up_until_it_is_accepted(toolchains, tmp_path, cli, lookups):
    toolchains("nodejs")
    project = fill(tmp_path / "project", {"package.json": "{}", ".npmrc": "registry=https://theirs.test/\n"})
    assert ("use theirs.test." in cli("init", cwd=project).stderr, lookups) == (True, [])


JAVA = """class Get { public static void main(String[] a) throws Exception {
  System.out.println(new String(new java.net.URL(a[0]).openStream().readAllBytes()));
} }"""


@pytest.mark.parametrize("client", [*CLIENTS, "gradle", "java", "wget"])
async def test_a_client_uses_the_proxy_and_trusts_its_authority(client, toolchains, tmp_path, authority):
    """The host has a credential, so the client meets the session's authority and not the company's."""
    more = {
        "gradle": (["gradle"], packages.maven_index, {}, {"build.gradle": GRADLE}, "gradle -q --no-daemon help"),
        "java": ([], packages.maven_index, {}, {"Get.java": JAVA}, "java Get.java INDEX/g/a/42/a-42.pom"),
        "wget": ([], packages.maven_index, {}, {}, "wget -qO- INDEX/g/a/42/a-42.pom"),
    }
    names, index, settings, files, install = (CLIENTS | more)[client]
    toolchains(*names)
    with packages.serving_folder(tmp_path / "served", "index.test", authority) as url:
        fill(tmp_path / "served", index(url))
        fill(Path.home(), with_index(settings, url))
        host, log = url.partition("//")[2], []
        handle = CredentialHandle(name="KEY", hosts=[host], store=InMemoryCredentialStore({"KEY": "not-a-real-key"}))
        async with LocalSandbox(network={"private": [host]}).open(credentials=[handle], audit=log.append) as session:
            await session.write_all({name: text.encode() for name, text in with_index(files, url).items()})
            result = await session.exec(install.replace("INDEX", url))
    assert (result.exit_code, "42" in result.stdout) == (0, True), result.stdout + result.stderr
    assert {(each.host, each.reason) for each in log if each.allowed} == {("index.test", None)}


@pytest.mark.parametrize("entry", ["127.0.0.1:PORT", "127.0.0.1:*"])
async def test_an_allowed_loopback_server_is_reached_by_curl_and_java_and_both_are_logged(entry):
    with serving() as server:
        log, url = [], f"http://127.0.0.1:{server.port}/"
        sandbox = LocalSandbox(network={"allow": [entry.replace("PORT", str(server.port))]})
        async with sandbox.open(audit=log.append) as session:
            await session.write("Get.java", JAVA)
            result = await session.exec(f"curl -sS {url} && java Get.java {url}")
    assert result.stdout == '["", "", null]' * 2 + "\n"
    assert [(each.port, each.allowed) for each in log] == [(server.port, True)] * 2
