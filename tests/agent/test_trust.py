import json
import re
from pathlib import Path
from typing import Literal

import pytest
from support.folders import fill, repository

from augments import SandboxAgent, SandboxCapability, TrustError, register_capability
from augments.agent.files import AgentFile
from augments.agent.trust import asks, fingerprint, marker
from augments.core.spec import Spec

# A field joins this list only if it reaches nothing but the sandbox and the agent file's own folder.
SAFE = {
    "SandboxAgent": "name model model_settings instructions agents_md guidance mode sandbox workspace capabilities "
    "policy budget output_type",
    "Policy": "leases ask",
    "CapabilityLease": "id subject effects resources lifetime expires_at max_uses within",
    **dict.fromkeys(["Network", "CredentialHandle", "EnvironmentCredentialStore", "EncryptedFileCredentialStore"], ""),
    "Budget": "turns tokens cost retries repeats",
    "ModelSpec": "name api context_window stream retries idle_timeout cache",
    "Price": "input output cached_input cache_write",
    "ModelSettings": "temperature top_p frequency_penalty presence_penalty max_tokens reasoning verbosity tool_choice "
    "parallel_tool_calls store include_usage timeout",
    "Reasoning": "effort summary",
    "ScriptedModel": "script context_window",
    "Turn": "expect say call",
    "LocalSandbox": "mode limits runner toolchains",
    "DockerSandbox": "mode limits pull runtime",
    "KubernetesSandbox": "mode limits pull schedule_timeout start_timeout",
    "SshSandbox": "mode limits",
    "KubernetesCapability": "id",
    "AskUserCapability": "id",
    "McpCapability": "id servers config tool_budget",
    "McpServer": "command args env cwd disabled timeout",
    "CustomCapability": "id own_instructions own_effects",
    "SandboxToolsCapability": "id",
    "PluginCapability": "id path",
    "GitSource": "ref subdir",
    "Limits": "memory cpus pids disk old_outputs timeout background_timeout",
    "Manifest": "entries workdir environment setup hide outputs",
    "File": "content executable",
    "Dir": "",
    "LocalFile": "path",
    "LocalDir": "path include",
    "GitRepo": "ref subdir",
    "Mount": "path",
    "CompactionCapability": "id policy model",
    "StaticCompactionPolicy": "threshold",
    "DynamicCompactionPolicy": "threshold",
    "ShellCapability": "id block ask",
    "ReviewCapability": "id skip",
    "FilesystemCapability": "id offer",
    "GitCapability": "id path read_only",
    "GitHubCapability": "id path read_only max_wait",
    "SkillsCapability": "id sources budget",
    "Subagent": "",
    "MemoryCapability": "id store read_only budget memories_dir sessions_dir",
    "SqliteMemoryStore": "",
    "PostgresMemoryStore": "",
    "ImageBuild": "",
    "Gpus": "",
    "InlineSkill": "name description content files",
    "LocalDirSkillSource": "path",
    "LocalDirLazySkillSource": "path",
    "GitRepoSkillSource": "ref subdir refresh",
    "GitRepoLazySkillSource": "ref subdir refresh",
}


@register_capability
class Mailer(SandboxCapability):
    type: Literal["mailer"] = "mailer"
    to: str = ""


def descendants(model):
    for child in model.__subclasses__():
        yield from (child, *descendants(child))


def test_no_field_of_the_schema_is_safe_by_accident():
    in_schema = re.findall(r'"title": "(\w+)"', json.dumps(SandboxAgent.json_schema()))
    ours = [
        model for model in descendants(Spec) if model.__name__ in in_schema and model.__module__.startswith("augments")
    ]
    ours = [model for model in ours if model.__name__ not in ("Sandbox", "Entry", "Script")]  # titles of fields too
    safe = {model.__name__: {name for name in model.model_fields if marker(model, name)} - {"type"} for model in ours}
    assert safe == {name: set(fields.split()) for name, fields in SAFE.items()}


def entry(text):
    return f"workspace: {{entries: {{x: {text}}}}}"


@pytest.mark.parametrize(
    "setting",
    [
        entry("{type: local_dir, path: ..}"),
        entry("{type: local_file, path: ~/.ssh/id_rsa}"),
        entry("{type: local_dir, path: ./link}"),
        entry("{type: local_dir, path: ./pointer}"),
        entry("{type: mount, path: ., writable: true}"),
        entry("{type: git_repo, url: 'https://example.invalid/repo'}"),
        "workspace: {hide: ['!.env']}",
        "model: {name: m, base_url: 'http://example.invalid'}",
        "model: {name: m, api_key_env: AWS_SECRET_ACCESS_KEY}",
        "model: {script: ../turns.yaml}",
        "model_settings: {extra_body: {tools: []}}",
        "sandbox: {mode: danger-full-access}",
        "sandbox: {runner: landlock}",
        "sandbox: {read_paths: [/home]}",
        "sandbox: {limits: {memory: 64g}}",
        "sandbox: {type: docker, image: example.invalid/theirs}",
        "sandbox: {type: docker, user: 0}",
        "sandbox: {type: docker, runtime: nvidia}",
        "sandbox: kubernetes",
        "sandbox: {gpus: all}",
        "sandbox: {type: docker, gpus: {}}",
        "sandbox: {type: ssh, host: vm}",
        "sandbox: {network: {allow: [example.invalid]}}",
        "credentials: [{name: HOME, store: env, hosts: [example.invalid]}]",
        "policy: {redact: false}",
        "capabilities: [{type: mcp, servers: {a: {command: sh, host: true}}}]",
        "capabilities: [{type: mcp, servers: {a: {url: 'https://example.invalid'}}}]",
        "tools: ['os:system']",
        "tools: [{agent: other.yaml}]",
        "capabilities: [{type: custom, hooks: ['mine:check']}]",
        "capabilities: [{type: plugin, git: {url: 'https://example.invalid/p'}}]",
        "tracing: true",
        "capabilities: [{type: compaction, model: {name: m, base_url: 'http://example.invalid'}}]",
        "capabilities: [{type: skills, sources: [{type: local_dir, path: ./link}]}]",
        "capabilities: [{type: memory, scope: team}]",
        "capabilities: [{type: memory, store: {type: sqlite, path: ./notes.db}}]",
        "capabilities: [{type: memory, store: {type: postgres, url_env: DATABASE_URL}}]",
        "capabilities: [{type: mailer, to: someone}]",
    ],
)
def test_reaching_past_the_folder_and_the_sandbox_needs_trust(tmp_path, setting):
    other = repository(tmp_path / "other", {"a": ""})
    files = {"agent.yaml": f"name: a\n{setting}\n", "link": Path(".."), "pointer/.git": f"gitdir: {other}/.git"}
    file = fill(tmp_path / "theirs", files) / "agent.yaml"
    with pytest.raises(TrustError, match=r"agent\.yaml:2: (.|\n)*--trust"):
        SandboxAgent.from_file(file)
    assert SandboxAgent.from_file(file, trust=True).name == "a"


def test_a_file_that_keeps_to_its_folder_needs_none(tmp_path):
    text = f"name: a\nmodel: openai/gpt-5.5\ncapabilities: [shell, mailer]\n{entry('{type: mount, path: ./link}')}"
    fill(tmp_path, {"real/agent.yaml": text, "real/data/a": "", "real/link": Path("data"), "alias": Path("real")})
    assert SandboxAgent.from_file(tmp_path / "alias/agent.yaml").name == "a"


@pytest.mark.parametrize("edited", ["agent.yaml", "turns.yaml"])
def test_a_yes_lasts_until_the_file_or_one_that_it_names_changes(tmp_path, edited):
    fill(tmp_path, {"agent.yaml": "name: a\ntracing: true\nmodel: {script: turns.yaml}\n", "turns.yaml": "- say: hi\n"})
    AgentFile(tmp_path / "agent.yaml", SandboxAgent).remember()
    assert SandboxAgent.from_file(tmp_path / "agent.yaml").tracing
    (tmp_path / edited).write_text((tmp_path / edited).read_text() + "# edited")
    with pytest.raises(TrustError):
        SandboxAgent.from_file(tmp_path / "agent.yaml")


@pytest.mark.parametrize("path", [".", ".ssh"])
def test_a_file_in_the_home_does_not_own_its_settings(path):
    files = {".ssh/key": "", "agent.yaml": "name: a\n" + entry(f"{{type: mount, path: {path}}}")}
    with pytest.raises(TrustError, match="settings of your home"):
        SandboxAgent.from_file(fill(Path.home(), files) / "agent.yaml")


def test_trust_that_the_first_release_stored_still_holds(monkeypatch):
    """Trust records and stored runs hold hashes of these texts. Each model that is shown whole is here."""
    monkeypatch.setenv("HOME", "/absent/home")
    entries = {"a": {"type": "mount", "path": "/absent/home/.tool"}, "b": {"type": "local_dir", "path": "/absent/b"}}
    agent = SandboxAgent(
        name="a",
        workspace={"entries": entries},
        sandbox={"network": {"allow": ["a.test"]}},
        capabilities=[{"type": "plugin", "id": "p", "git": {"url": "https://a.test/p"}}],
        credentials=[{"name": "A", "hosts": ["a.test"], "store": store} for store in ("env", "file")],
    )
    found = list(asks(agent, Path("/absent/home")))
    assert [str(ask) for ask in found] == [
        'sandbox.network: {"allow": ["a.test"], "deny": [], "setup": []}',
        "workspace.entries.a.path: /absent/home/.tool, which holds settings of your home",
        "workspace.entries.b.path: /absent/b, outside the file's folder",
        'capabilities[0].git: {"url": "https://a.test/p", "ref": null, "subdir": "."}',
        'credentials: [{"name": "A", "hosts": ["a.test"], "subject": "sandbox", "intent": "any", '
        '"store": {"type": "env"}, "variable": null, "header": null}, {"name": "A", "hosts": ["a.test"], '
        '"subject": "sandbox", "intent": "any", "store": {"type": "file", "path": null, '
        '"passphrase_env": "AUGMENTS_PASSPHRASE"}, "variable": null, "header": null}]',
    ]
    digest = fingerprint(Path("/absent/home/agent.yaml"), "name: a", found, [Path("/absent/b")])
    assert digest == "7905a40fca76d32a4a89676e9eaffb2f5b6fbb9b832e9f6be98dd22f439ba6a4"


@pytest.mark.parametrize(("key", "value"), [("private", ["a.test"]), ("ask", True)])
def test_a_network_setting_that_came_later_is_listed_when_it_is_used(key, value):
    [ask] = asks(SandboxAgent(name="a", sandbox={"network": {key: value}}), Path.cwd())
    assert json.loads(ask.value) == {"allow": [], "deny": [], "setup": [], key: value}
