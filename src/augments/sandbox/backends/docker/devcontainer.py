"""Read a devcontainer.json as Docker settings, variables and setup commands. https://containers.dev has the format."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from augments.core.documents import dotted, explain, read_text
from augments.core.errors import FileFormatError
from augments.sandbox.backends.containers.sandbox import NOBODY
from augments.sandbox.backends.docker.settings import DockerSettings
from augments.sandbox.workspace.manifest import Text

Settings = TypeVar("Settings", bound=DockerSettings)
MAX_DEVCONTAINER = 10**6
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT, _LAST_COMMA = re.compile(_STRING + r"|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)"), re.compile(_STRING + r"|,(?=\s*[]}])")
_VARIABLE = re.compile(r"\$\{([^${}]*)\}")
_COMMANDS = ("onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand")
_IGNORED = """
$schema name customizations extensions settings devPort forwardPorts appPort portsAttributes otherPortsAttributes
postAttachCommand waitFor shutdownAction userEnvProbe updateRemoteUserUID init secrets overrideFeatureInstallOrder
"""
"""Keys for an editor, or for things that a sandbox does in its own way."""
_INSTEAD = {
    "features": "install them in a Dockerfile",
    "dockerComposeFile": "a sandbox is one container",
    "initializeCommand": "it would run on the host",
    "mounts": "use a mount in workspace.entries",
    "workspaceMount": "use a mount in workspace.entries",
    "overrideCommand": "the image's own command is never run",
}

_Command = Text | list[Text]


class _Build(BaseModel, extra="allow"):
    dockerfile: Text | None = None
    context: Text | None = None
    args: dict[str, Any] = {}
    target: Text | None = None
    cacheFrom: Any = None


class _File(BaseModel, extra="allow"):
    """The keys that we read. `dockerFile` and `context` are an older form of `build`."""

    image: Text | None = None
    build: _Build = _Build()
    dockerFile: Text | None = None
    context: Text | None = None
    containerEnv: dict[Text, Text] = {}
    remoteEnv: dict[Text, Text | None] = {}
    containerUser: Text | None = None
    remoteUser: Text | None = None
    workspaceFolder: Text | None = None
    workspaceMount: Text | None = None
    overrideCommand: bool = True
    hostRequirements: dict[str, Any] = {}
    onCreateCommand: _Command | dict[str, _Command] = ""
    updateContentCommand: _Command | dict[str, _Command] = ""
    postCreateCommand: _Command | dict[str, _Command] = ""
    postStartCommand: _Command | dict[str, _Command] = ""


class DevContainer:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._project = next((up.parent for up in path.parents[:2] if up.name == ".devcontainer"), path.parent)
        text = _COMMENT.sub(
            lambda found: found[1] or " " + "\n" * found[0].count("\n"), read_text(path, MAX_DEVCONTAINER)
        )
        try:
            self._file = _File.model_validate(json.loads(_LAST_COMMA.sub(r"\1", text)))
        except json.JSONDecodeError as error:
            raise FileFormatError(f"{path}:{error.lineno}: {error.msg}") from None
        except ValidationError as error:
            raise self._invalid(error, depth=1) from None
        if refused := [*self._unsupported()]:
            raise FileFormatError("\n  ".join([f"{path} has what augments does not support:", *refused]))

    def _invalid(self, error: ValidationError, depth: int) -> FileFormatError:
        first = error.errors()[0]
        return FileFormatError(f"{self._path}: {dotted(first['loc'][:depth]) or 'the file'}: {explain(first)}")

    def _unsupported(self) -> Iterator[str]:
        """Yield each setting that we cannot honour. A key that is empty or false is accepted."""
        file = self._file
        asked = {key: value for key, value in (file.model_extra or {}).items() if key not in _IGNORED.split()}
        asked |= {f"build.{key}": value for key, value in (file.build.model_extra or {}).items()}
        asked["overrideCommand"] = not file.overrideCommand
        asked["workspaceMount"] = file.workspaceMount and not self._mounted_at()
        yield from (key + (f": {_INSTEAD[key]}" if key in _INSTEAD else "") for key in asked if asked[key])
        used = json.dumps(file.model_dump(exclude={*(file.model_extra or ())}))
        for variable in dict.fromkeys(_VARIABLE.findall(used)):
            if variable.startswith(("localEnv:", "env:")):
                yield f"${{{variable}}}: the host's variables may be secrets; write the value, or use a credential"
            elif variable == "devcontainerId":
                yield "${devcontainerId}"

    def _mounted_at(self) -> str | None:
        """Return the target of `workspaceMount` if it mounts the project's folder, and otherwise None."""
        options = dict(part.strip().partition("=")[::2] for part in (self._file.workspaceMount or "").split(","))
        is_project = (options.get("source") or options.get("src") or "").rstrip("/") == "${localWorkspaceFolder}"
        target = (options.get("target") or options.get("destination") or options.get("dst") or "").rstrip("/")
        return target if is_project and (self._file.workspaceFolder or target).rstrip("/") == target else None

    def _expand(self, text: str, root: str, environment: Mapping[str, str] = {}) -> str:
        """Replace the dev container's variables. Any other `${...}` is left for the shell."""
        known = {"localWorkspaceFolder": str(self._project), "localWorkspaceFolderBasename": self._project.name}
        known |= {"containerWorkspaceFolder": root, "containerWorkspaceFolderBasename": posixpath.basename(root)}

        def value(found: re.Match[str]) -> str:
            kind, _, rest = found[1].partition(":")
            name, _, default = rest.partition(":")
            return environment.get(name, default) if kind == "containerEnv" else known.get(found[1], found[0])

        return _VARIABLE.sub(value, text)

    def settings(self, own: Settings) -> Settings:
        """Add the file's settings to a sandbox's. Its own `user` and `workdir` win."""
        file, default = self._file, f"/workspaces/{self._project.name}"
        if file.hostRequirements.get("gpu") not in (None, False, "optional") and not own.gpus:
            raise FileFormatError(f"{self._path}: hostRequirements.gpu asks for a GPU, so set sandbox.gpus")
        root = own.workdir or self._expand(file.workspaceFolder or self._mounted_at() or default, default)
        user = (own.user == NOBODY and (file.remoteUser or file.containerUser)) or own.user
        source: dict[str, Any]
        if dockerfile := file.build.dockerfile or file.dockerFile:
            paths = (dockerfile, file.build.context or file.context or ".")
            recipe, context = (self._path.parent / self._expand(path, root) for path in paths)
            args = {name: self._expand(v, root) if isinstance(v, str) else v for name, v in file.build.args.items()}
            build = {"context": context, "dockerfile": str(recipe), "args": args, "target": file.build.target or None}
            source = {"build": build}
        elif file.image:
            source = {"image": self._expand(file.image, root)}
        else:
            raise FileFormatError(f"{self._path}: it needs `image` or `build.dockerfile`")
        try:
            return own.replace(devcontainer=None, workdir=root, user=self._expand(user, root), **source)
        except ValidationError as error:
            raise self._invalid(error, depth=3) from None

    def environment(self, root: str, of_image: Mapping[str, str]) -> dict[str, str]:
        """The variables for commands. Null in `remoteEnv` removes one."""
        found: dict[str, str] = dict(of_image)
        for layer in (self._file.containerEnv, self._file.remoteEnv):
            values = found | {name: value and self._expand(value, root, found) for name, value in layer.items()}
            found = {name: value for name, value in values.items() if value is not None}
        return found

    def commands(self, root: str, environment: Mapping[str, str]) -> tuple[str, ...]:
        """Return the setup commands as shell lines, in order.

        A string runs in /bin/sh, an array runs without a shell, and the values of an object run in parallel.
        """

        def line(command: _Command) -> str:
            argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
            return shlex.join(self._expand(word, root, environment) for word in argv)

        def together(lines: list[str]) -> str:
            started = "".join(f'{each} & set -- "$@" $!; ' for each in lines)
            return started + 'code=0; for job; do wait "$job" || code=$?; done; exit $code'

        given = filter(None, (getattr(self._file, key) for key in _COMMANDS))
        return tuple(
            together([*map(line, filter(None, c.values()))]) if isinstance(c, dict) else line(c) for c in given
        )
