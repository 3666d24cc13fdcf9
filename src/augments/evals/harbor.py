"""Read Harbor's task folders."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from augments.agent.definition import SandboxAgent
from augments.agent.overrides import choose_sandbox
from augments.core.documents import MAX_BYTES, described, read_text
from augments.core.errors import ConfigError, FileFormatError
from augments.runner.batch.eval_task import EvalTask
from augments.runner.storage.log import jsonable
from augments.sandbox.session.site import DEFAULT_LIMITS, Limits
from augments.sandbox.workspace.manifest import LocalDir, Manifest

_NEWEST_SCHEMA = (1, 4)
_NOT_ROOT = "not supported: the image has a USER other than root"
_SETUP = f'[ "$(id -u)" = 0 ] || {{ echo {_NOT_ROOT}; exit 1; }}; mkdir -p /logs/agent /logs/verifier /logs/artifacts'
_ROOT = (None, "root", 0, "0")
_PRINTED = "/logs/verifier/test-stdout.txt"
_CANARY = re.compile(r"(?i)\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)*(?:[ \t]*\n)*")
_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_NETWORKS = ("public", "no-network", "allowlist")
_UNSUPPORTED = (
    *("steps", "verifier.collect", "verifier.environment"),
    *(f"environment.{key}" for key in ("gpus", "tpu", "mcp_servers", "skills_dir", "healthcheck")),
)


class Unsupported(FileFormatError):
    """The task is valid, but needs a feature that we do not support."""


class _Phase(BaseModel):
    """A table of task.toml. As in Harbor, unknown keys are ignored."""

    timeout_sec: float | None = None
    user: str | int | None = None
    env: dict[str, str] = {}
    network_mode: str | None = None
    allowed_hosts: list[str] | None = None
    environment_mode: str | None = None


class _Environment(_Phase):
    build_timeout_sec: float = 600
    docker_image: str | None = None
    os: str = "linux"
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    memory: str | None = None
    storage: str | None = None
    workdir: str | None = None
    allow_internet: bool | None = None

    @property
    def network(self) -> str:
        return self.network_mode or ("no-network" if self.allow_internet is False else "public")


class _Config(BaseModel):
    metadata: dict[str, Any] = {}
    agent: _Phase = _Phase()
    verifier: _Phase = _Phase()
    solution: _Phase = _Phase()
    environment: _Environment = _Environment()


class HarborTask(EvalTask):
    """A task with its own container, whose image holds the project."""

    container: dict[str, Any]
    """Settings of the Docker sandbox."""
    limits: Limits
    files: Manifest
    hosts: tuple[str, ...] | None
    """The hosts that it may reach. None if it expects the internet; it then gets only what the agent allows."""

    def _agent(self, agent: SandboxAgent) -> SandboxAgent:
        if agent.sandbox.type not in ("local", "docker"):
            raise ConfigError(f"Harbor's tasks run on Docker, so they cannot use the {agent.sandbox.type} sandbox")
        base = choose_sandbox(agent.sandbox, "docker")
        kept = {name: getattr(base, name) for name in ("runtime", "pull", "network")}
        if self.hosts is not None:
            kept["network"] = {"allow": self.hosts} if self.hosts else None
        limits = {**DEFAULT_LIMITS, **base.limits.model_dump(exclude_unset=True)}
        limits |= self.limits.model_dump(exclude_none=True, exclude_defaults=True)
        files = self.files.replace(environment=agent.workspace.environment | self.files.environment)
        return agent.replace(sandbox={"type": "docker", "limits": limits, **kept, **self.container}, workspace=files)


def task_folders(top: Path) -> Iterator[Path]:
    """Yield the task folders under `top`. Links are followed, unless they form a loop."""
    if (top / "task.toml").is_file():
        yield top
        return
    above = {folder.resolve() for folder in (top, *top.parents)}
    for inner in sorted(top.glob("[!.]*/")):
        yield from task_folders(inner) if inner.resolve() not in above else ()


def read_task(folder: Path, id: str, build: bool) -> HarborTask:
    """With `build`, the Dockerfile is built even if the task names a ready image."""
    file = folder / "task.toml"
    try:
        given = tomllib.loads(_text(file))
        config = _Config.model_validate(given)
        if needs := [*_unsupported(given, config, folder)]:
            raise Unsupported(f"{folder}: not supported: {'; '.join(needs)}")
        for part in ("tests", "solution", "environment"):
            if not (folder / part).resolve().is_relative_to(folder.resolve()):
                raise FileFormatError(f"{folder / part} is a link that leads out of the task's folder")
        return HarborTask.model_validate({"id": id, **_fields(config, folder, build)})
    except tomllib.TOMLDecodeError as error:
        raise FileFormatError(f"{file}: {error}") from None
    except ValidationError as error:
        raise FileFormatError("\n".join(f"{file}: {problem}" for problem in described(error))) from None


def _text(file: Path) -> str:
    return read_text(file, MAX_BYTES).replace("\r\n", "\n").replace("\r", "\n")


def _unsupported(given: dict[str, Any], config: _Config, folder: Path) -> Iterator[str]:
    version, environment = str(given.get("schema_version", given.get("version", "1"))), config.environment
    if tuple(map(int, re.findall(r"\d+", version)[:2])) > _NEWEST_SCHEMA:
        yield f"schema_version {version}"
    for key in _UNSUPPORTED:
        table, _, name = key.rpartition(".")
        yield from [key] * bool((given.get(table, {}) if table else given).get(name))
    yield from [f"environment.os = {environment.os}"] * (environment.os.lower() != "linux")
    yield from [f"network_mode = {environment.network}"] * (environment.network not in _NETWORKS)
    yield from ["verifier.environment_mode = separate"] * (config.verifier.environment_mode == "separate")
    for name, phase in (("agent", config.agent), ("verifier", config.verifier)):
        yield from [f"{name}.user = {phase.user}"] * (phase.user not in _ROOT)
        own = (phase.network_mode, phase.allowed_hosts or [])
        if phase.network_mode and own != (environment.network, environment.allowed_hosts or []):
            yield f"{name}.network_mode, which differs from the environment's"
    for name, phase in (("environment", environment), ("verifier", config.verifier), ("solution", config.solution)):
        for key, value in phase.env.items():
            if (template := _TEMPLATE.fullmatch(value)) and template[2] is None:
                yield f"{name}.env.{key}, which asks for the host's ${template[1]}"
    others = [*folder.glob("environment/docker-compose.y*ml"), *folder.glob("*/**/.harborignore")]
    yield from (str(file.relative_to(folder)) for file in others)
    if (dockerfile := folder / "environment/Dockerfile").is_file():
        last_stage = re.split(r"(?im)^\s*FROM\s", _text(dockerfile))[-1]
        yield from ["the Dockerfile's ENTRYPOINT"] * bool(re.search(r"(?im)^\s*ENTRYPOINT\s+(?!\[\s*\])", last_stage))
        *_, user = [None, *re.findall(r"(?im)^\s*USER\s+([^\s:]+)", last_stage)]
        yield from [f"the Dockerfile's USER {user}"] * (user not in _ROOT and config.agent.user is None)


def _fields(config: _Config, folder: Path, build: bool) -> dict[str, Any]:
    environment, context = config.environment, folder.absolute() / "environment"
    has_dockerfile = (context / "Dockerfile").is_file()
    if not (has_dockerfile or environment.docker_image):
        raise FileFormatError(f"{folder}: it has neither environment/Dockerfile nor a docker_image")
    source: dict[str, Any] = {"image": environment.docker_image}
    if has_dockerfile and (build or not environment.docker_image):
        source = {"build": {"context": context, "timeout": environment.build_timeout_sec}}
    user = "root" if config.agent.user is not None else "image"
    entries = {".": LocalDir(path=context)} if context.is_dir() and not has_dockerfile else {}
    check = _script(folder, "tests/test.sh", config.verifier)
    # Some verifiers read this file while they run.
    command = f"mkdir -p /logs/verifier; rm -rf {_PRINTED}; ({check['command']}) >{_PRINTED} 2>&1; s=$?"
    check |= {"command": f"{command}; cat {_PRINTED}; exit $s", "reward_folder": "/logs/verifier"}
    has_solution = (folder / "solution/solve.sh").is_file()
    if not (instruction := _CANARY.sub("", _text(folder / "instruction.md"))).strip():
        raise FileFormatError(f"{folder / 'instruction.md'} is empty")
    return {
        "task": instruction,
        "check": check | {"timeout": config.verifier.timeout_sec or 600},
        "solution": _script(folder, "solution/solve.sh", config.solution) if has_solution else None,
        "timeout": config.agent.timeout_sec,
        "metadata": jsonable(config.metadata),
        "container": source | {"workdir": environment.workdir or "image", "user": user, "writable_system": True},
        "limits": {
            "cpus": environment.cpus,
            "memory": f"{environment.memory_mb}m" if environment.memory_mb else environment.memory,
            "disk": f"{environment.storage_mb}m" if environment.storage_mb else environment.storage,
        },
        "files": {"entries": entries, "environment": _variables(environment), "setup": [_SETUP]},
        "hosts": None if environment.network == "public" else environment.allowed_hosts or (),
    }


def _script(folder: Path, name: str, phase: _Phase) -> dict[str, Any]:
    try:
        saved = (folder / name).read_bytes()
    except OSError as error:
        raise FileFormatError(f"{folder / name}: {error.strerror}") from None
    command, top = f"chmod +x /{name} && /{name}", name.partition("/")[0]
    if re.match(rb"\xef\xbb\xbf|[^\n]*\r\n", saved):  # a shell cannot run a script with a BOM or CRLF
        command = f"sed -i {shlex.quote(f'1s/^{chr(0xFEFF)}//;s/{chr(13)}$//')} /{name} && {command}"
    return {"command": command, "files": {f"/{top}": folder.absolute() / top}, "environment": _variables(phase)}


def _variables(phase: _Phase) -> dict[str, str]:
    """The host's variables are never read, so `${NAME:-default}` gives its default."""
    return {key: found[2] if (found := _TEMPLATE.fullmatch(value)) else value for key, value in phase.env.items()}
