import json
import os
import random
import subprocess
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from support.folders import fill
from support.processes import AUGMENTS

from augments import (
    ConfigError,
    File,
    FileFormatError,
    Manifest,
    Safe,
    SandboxAgent,
    SandboxCapability,
    ShellCapability,
    register_capability,
)

WHOLE = """\
name: fixer
model: {name: m, base_url: "http://localhost:1/v1", api: responses, context_window: 8000}
model_settings: {temperature: 0.2, reasoning: {effort: low}}
instructions: |
  Fix it.
    Then: stop. # really
mode: plan
sandbox: {mode: read-only, limits: {memory: 1g, cpus: 2, timeout: 30}}
workspace:
  entries:
    .: {type: local_dir, path: ./project}
    TASK.md: {type: file, content: "é\\r\\n"}
    logo: {type: file, content: {base64: /wA=}}
    out: {type: dir}
    lib: {type: git_repo, url: ../lib, ref: "1.10"}
  environment: {DEBUG: no, PORT: 8080, V: 3.10, ON: true}
capabilities:
  - {type: compaction, policy: {type: static, threshold: 9000}}
  - shell
  - {type: filesystem, id: files, offer: [read_file]}
  - {type: skills, sources: [{type: local_dir_lazy, path: ./skills}]}
"""


@register_capability
class Greeter(SandboxCapability):
    type: Literal["greeter"] = "greeter"
    handshake: Annotated[str, Safe()] = "hi"


def load(folder, content, name="agent.yaml"):
    return SandboxAgent.from_file(fill(folder, {name: content}) / name, trust=True)


def test_values_mean_what_was_typed(tmp_path):
    workspace = load(tmp_path, WHOLE).workspace
    assert workspace.environment == {"DEBUG": "no", "PORT": "8080", "V": "3.10", "ON": "true"}
    assert (workspace.entries["."].path, workspace.entries["logo"].content) == (tmp_path / "project", b"\xff\0")


@pytest.mark.parametrize("name", ["copy.yaml", "deeper/copy.json"])
def test_a_file_round_trips_and_fits_the_schema(tmp_path, name):
    agent = load(tmp_path, WHOLE).use(Greeter(handshake="yo"))
    (tmp_path / "deeper").mkdir()
    agent.to_file(tmp_path / name)
    assert SandboxAgent.from_file(tmp_path / name, trust=True) == agent
    assert str(tmp_path) not in (tmp_path / name).read_text()
    agent.to_file(tmp_path / "as.json")
    data = json.loads((tmp_path / "as.json").read_text())
    jsonschema.validate(data, SandboxAgent.json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data | {"capabilities": [{"type": "greeter", "greting": "yo"}]}, SandboxAgent.json_schema())


@pytest.mark.parametrize("name", ["agent.yaml", "agent.json"])
def test_any_text_round_trips(tmp_path, name):
    rng = random.Random(1)
    pieces = [
        *" \t\n\n\r#:-'\"\\|>{[&*!%é😀\x1b\x85\u2028\ufeff",
        "no",
        "null",
        "True",
        "1.10",
        "0x1F",
        "<<",
        "---",
        "word",
    ]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(1500)]
    workspace = Manifest(environment={text or "empty": text for text in texts}, entries={"f": File(content=b"text")})
    agent = SandboxAgent(name="a", workspace=workspace)
    agent.to_file(tmp_path / name)
    assert SandboxAgent.from_file(tmp_path / name) == agent


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_is_the_same_however_it_was_saved(tmp_path, encoding):
    assert load(tmp_path, f"\n{WHOLE}\n\n".replace("\n", "\r\n").encode(encoding)) == load(tmp_path, WHOLE)


def test_every_error_has_its_file_and_line(tmp_path):
    text = "name: a\ncapabilites: []\nname: b\nsandbox:\n  limits: {memory: lots}\n"
    text += "capabilities:\n  - shel\n  - {type: shell, blok: []}\n"
    with pytest.raises(FileFormatError) as raised:
        load(tmp_path, text)
    assert str(raised.value).replace(f"{tmp_path}/", "").splitlines() == [
        "agent.yaml:2: unknown key 'capabilites'; did you mean 'capabilities'?",
        "agent.yaml:3: duplicate key 'name'; it is also on line 1",
        "agent.yaml:5: sandbox.limits.memory: 'lots' is not a size such as 512m or 2g",
        "agent.yaml:7: capabilities[0]: unknown capability type 'shel'; did you mean 'shell'?",
        "agent.yaml:8: unknown key 'blok'; did you mean 'block'?",
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.yaml", "# nothing\n", ":1: the file is empty"),
        ("a.yaml", "name: a\nsandbox:\n\tmode: x\n", ":3: YAML is indented with spaces"),
        ("a.yaml", "name: !!python/object/apply:os.system [ls]", ":1: the tag .* is not supported"),
        ("a.yaml", "- name: a", ":1: should be a mapping"),
        ("a.yaml", "name: a\nworkspace: {entries: {../x: {type: dir}}}", ":2: .* must be a path inside the workspace"),
        ("a.yaml", "name: " + "x" * 1_000_000, "over the limit of 1 MB"),
        ("a.yaml", "[" * 100_000, "nested more than 40 levels"),
        ("a.yaml", BOMB, "counting what aliases expand to"),
        ("a.json", "[" * 100_000, "nested more than 40 levels"),
        ("a.json", '{\n"name": "a",\n"name": "b"}', ":3: duplicate key 'name'"),
        ("a.json", '{\n"name": "a"\n"mode": "ask"}', ":3: this is not JSON"),
        ("a.yaml", b"name: a\ninstructions: caf\xe9", ":2: this is not UTF-8"),
        ("a.yaml", "name: *nobody", r":1: \*nobody names no complete anchor"),
        ("a.yaml", "name: a\n---\nname: b", ":3: a second document starts here"),
        ("a.yaml", "name: a\nbudget: {<<: 3}", ":2: << takes a mapping"),
        ("a.yaml", "name: a\nbudget: {<<: [{turns: 0}, {turns: 1}]}", ":2: budget.turns: should be greater than 0"),
        ("a.yaml", "name: a\noutput_type: {type: objekt}", ":2: output_type: this is not a JSON Schema"),
        ("a.yaml", "name: a\ncapabilities: [{id: x}]", ":2: .* needs a 'type': one of ask_user, compaction, "),
    ],
    ids=range(18),
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, text, problem):
    with pytest.raises(FileFormatError, match=problem):
        load(tmp_path, text, name)


def test_a_closure_cannot_be_written_and_the_old_file_stays(tmp_path):
    agent = load(tmp_path, "name: a").use(ShellCapability(configure_tools=lambda tools: None))
    with pytest.raises(ConfigError, match=r"capabilities\[1\]\.configure_tools is a Python object"):
        agent.to_file(tmp_path / "agent.yaml")
    assert (tmp_path / "agent.yaml").read_text() == "name: a"


def test_a_type_cannot_be_taken_from_its_owner():
    class Impostor(SandboxCapability):
        type: Literal["shell"] = "shell"

    with pytest.raises(ConfigError, match="already belongs to"):
        register_capability(Impostor)


def test_an_installed_package_joins_by_entry_point(tmp_path):
    source = (
        "import typing, augments\nclass Clock(augments.SandboxCapability):\n  type: typing.Literal['clock'] = 'clock'"
    )
    files = {
        "clock.py": source,
        "clock-1.dist-info/METADATA": "Name: clock\nVersion: 1\n",
        "clock-1.dist-info/entry_points.txt": "[augments.capabilities]\nclock = clock:Clock\n",
        "agent.yaml": "name: a\ncapabilities: [clock]",
    }
    env = os.environ | {"PYTHONPATH": str(fill(tmp_path, files))}
    assert "clock (external)" in subprocess.check_output(
        [*AUGMENTS, "validate", Path(tmp_path, "agent.yaml")], env=env, text=True
    )
    assert b'"const": "clock"' in subprocess.check_output([*AUGMENTS, "schema"], env=env)
