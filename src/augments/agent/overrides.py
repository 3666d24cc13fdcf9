"""Change an agent as the command line's flags do."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from augments.core.errors import ConfigError, unknown
from augments.sandbox.backends import SANDBOXES
from augments.sandbox.network.rules import Network
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.workspace.manifest import LocalDir, Manifest

if TYPE_CHECKING:  # `augments exec` needs none of these
    from augments.agent.definition import SandboxAgent
    from augments.models.spec import ModelSpec
    from augments.policy.credentials import CredentialHandle

_CREDENTIAL_SETTINGS = ("store", "header", "variable", "intent")


def override(
    agent: "SandboxAgent",
    *,
    model: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    workspace: Path | None = None,
    replay: Path | None = None,
    **sandbox: str | None,
) -> "SandboxAgent":
    changes: dict[str, Any] = {}
    if (model, base_url, api_key_env) != (None, None, None):
        changes["model"] = _model(agent.model, model, base_url, api_key_env)
    if base_url is not None and base_url != getattr(agent.model, "base_url", None):
        changes["model_settings"] = agent.model_settings.replace(extra_headers=None, extra_query=None)
    if replay is not None:
        changes["model"] = {"script": replay}
    if workspace is not None:
        changes["workspace"] = choose_workspace(agent.workspace, workspace)
    return agent.replace(sandbox=choose_sandbox(agent.sandbox, **sandbox), **changes)


def choose_workspace(declared: Manifest, folder: Path) -> Manifest:
    if not os.path.isdir(os.path.expanduser(folder)):
        raise ConfigError(f"--workspace: {folder} is not a folder")
    manifest = declared.with_entries({".": (entry := LocalDir(path=folder))})
    has_workdir = (entry.path / manifest.workdir).is_dir() or manifest.workdir in manifest.entries
    return manifest if has_workdir else manifest.replace(workdir=".")


def choose_sandbox(declared: Sandbox, sandbox: str | None = None, **settings: str | None) -> Sandbox:
    """Changing the backend keeps the settings that both support."""
    kept = {name: getattr(declared, name) for name in declared.model_fields_set - {"type"}}
    kind = type(declared) if sandbox is None else SANDBOXES.named(sandbox)
    given = {name: value for name, value in settings.items() if value is not None}
    if "runtime" in given and "runtime_class_name" in kind.model_fields:
        given["runtime_class_name"] = given.pop("runtime")
    if name := next((name for name in given if name not in kind.model_fields), None):
        raise ConfigError(f"--{name} does not apply to the {kind.model_fields['type'].default} sandbox; see --sandbox")
    kept = {name: value for name, value in kept.items() if name in kind.model_fields}
    if (declared.type == "ssh") != (kind.model_fields["type"].default == "ssh"):
        kept.pop("read_paths", None)  # those paths are on a different machine
    if sandbox == "ssh" and "host" not in kept | given:
        raise ConfigError("--sandbox ssh needs the machine's name: add --host NAME")
    return kind.model_validate(kept | given)


def add_network(
    sandbox: Sandbox,
    allow: Sequence[str] = (),
    allow_private: Sequence[str] = (),
    deny: Sequence[str] = (),
    credential: Sequence[str] = (),
) -> tuple[Sandbox, list["CredentialHandle"]]:
    """Add to the sandbox's own rules. A credential's hosts are allowed too.

    Do this after a file's trust is checked: a setting that a flag has changed would no longer count as the file's.
    """
    handles = [*map(_credential, credential)]
    if len({handle.variable or handle.name for handle in handles}) < len(handles):
        raise ConfigError("--credential: two have the same name; for several hosts, write NAME@HOST,HOST")
    allow = [*allow, *(host for handle in handles for host in handle.hosts)]
    for flag, name, hosts in (
        ("allow", "allow", allow),
        ("allow-private", "private", allow_private),
        ("deny", "deny", deny),
    ):
        if hosts:
            network = sandbox.network or Network()
            try:
                network = network.replace(**{name: [*dict.fromkeys([*getattr(network, name), *hosts])]})
            except ValidationError as error:
                raise ConfigError(f"--{flag}: {_problem(error)}") from None
            sandbox = sandbox.replace(network=network)
    return sandbox, handles


def _credential(text: str) -> "CredentialHandle":
    """Text with no valid name is not repeated in the error, since it may be the secret itself."""
    from augments.policy.credentials import CredentialHandle

    if not (found := re.fullmatch(r"([A-Za-z_][\w.-]*)@(.+)", text.strip())):
        raise ConfigError("--credential takes NAME@HOST, where NAME names a stored secret and is not the secret itself")
    parts = [part.strip().partition("=") for part in found[2].split(",")]
    settings = {key: value for key, sign, value in parts if sign}
    if wrong := [key for key in settings if key not in _CREDENTIAL_SETTINGS]:
        raise ConfigError(f"--credential: {unknown('setting', wrong[0], _CREDENTIAL_SETTINGS)}")
    hosts = [host for host, sign, _ in parts if not sign]
    try:
        return CredentialHandle.model_validate({"name": found[1], "hosts": hosts, **settings})
    except ValidationError as error:
        where = "".join(f"{field}: " for field in error.errors()[0]["loc"][:1])
        raise ConfigError(f"--credential: {where}{_problem(error)}") from None


def _problem(error: ValidationError) -> str:
    from augments.core.documents import explain

    return explain(error.errors()[0])


def _model(declared: Any, name: str | None, base_url: str | None, api_key_env: str | None) -> "ModelSpec":
    """Apply the model flags. A new name keeps the declared server. A new server gets none of the old one's settings."""
    from augments.models.spec import ModelSpec

    spec = ModelSpec(name=declared) if isinstance(declared, str) else declared
    if not isinstance(spec, ModelSpec):
        if name is None:
            raise ConfigError("--base-url and --api-key-env need a model's name; pass --model")
        spec = ModelSpec(name=name)
    if name not in (None, spec.name):
        same_server = spec.base_url is not None
        spec = spec.replace(name=name, context_window=None, price=None) if same_server else ModelSpec(name=name)
    if base_url not in (None, spec.base_url):
        spec = spec.replace(base_url=base_url, api="chat", provider=None, api_key_env=None)
    return spec if api_key_env is None else spec.replace(api_key_env=api_key_env)
