"""The settings of an MCP server, and reading them from the usual `mcpServers` JSON."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from augments.core.documents import SourceFile
from augments.core.errors import ConfigError
from augments.core.spec import Safe, Spec
from augments.core.tools import Effect
from augments.sandbox.session.site import Seconds
from augments.sandbox.workspace.manifest import Text

_Words = Annotated[
    tuple[Text, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given, json_schema_input_type=str | list[str]),
]


class McpServer(Spec):
    """A program that speaks over stdio, or the `url` of streamable HTTP."""

    command: Annotated[_Words, Safe()] = ()
    """The program, or a list of it and its arguments. No shell reads it."""
    args: Annotated[tuple[Text, ...], Safe()] = ()
    """More arguments, added after those in `command`."""
    env: Annotated[dict[Text, Text], Safe()] = {}
    """Variables to add. `${NAME}`, here and in the command, expands from the environment where the server runs."""
    cwd: Annotated[Text | None, Safe()] = None
    """The working directory, relative to the workspace. With `host`, it is relative to the agent file's folder."""
    host: bool = False
    """Run the program on the host, unconfined, and not in the sandbox."""
    url: str | None = None
    """The address of a server that speaks streamable HTTP. It is reached from the host."""
    headers: dict[str, str] = Field(default={}, repr=False)
    """Sent with each request to `url`. For a secret, name a `credential`."""
    credential: str | None = None
    """The name of one of the agent's credentials, whose subject is this capability's id."""
    type: Annotated[Literal["stdio", "http", "streamable-http", "streamableHttp"] | None, Safe()] = None
    """Ignored: `command` or `url` decides the transport. It is accepted because other programs write it."""
    disabled: Annotated[bool, Safe()] = False
    """Whether it is left out."""
    timeout: Annotated[Seconds, Safe()] = 60
    """Seconds to start, and for each call."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server needs either `command` or `url`")
        if self.url and (urlsplit(self.url).scheme not in ("http", "https") or "@" in urlsplit(self.url).netloc):
            raise ValueError("`url` must be http or https, with no password in it")
        if self.command and (self.headers or self.credential):
            raise ValueError(
                "`headers` and `credential` are for a `url`; a sandboxed program gets placeholders instead"
            )
        if any("${" in value for value in self.headers.values()):
            raise ValueError("variables are not read in `headers`; name a `credential`")
        return self


def effect_of(server: McpServer) -> Effect:
    """The effect of the server's tools. Their own hints are ignored."""
    return Effect.EXTERNAL if server.url or server.host else Effect.EXECUTE


def known_keys(entry: Any) -> Any:
    """Drop the settings that other programs keep in a server's entry, such as which tools they approve.

    A key that is nearly one of ours is kept, so that it is refused as misspelt.
    """
    if not isinstance(entry, dict):
        return entry
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return {"command": "false", "disabled": True}
    ours = McpServer.model_fields.keys() - {"host", "timeout", "disabled"}  # a timeout's unit differs by program
    return {
        key: value for key, value in entry.items() if value is not None and get_close_matches(key, ours, cutoff=0.85)
    }


class _Config(BaseModel):
    mcpServers: dict[str, Annotated[McpServer, BeforeValidator(known_keys)]]


def read_config(path: Path) -> dict[str, McpServer]:
    return SourceFile(path).load(TypeAdapter(_Config)).mcpServers


def leaves_the_sandbox(path: Path | None) -> bool:
    try:
        return path is not None and any(effect_of(server) == Effect.EXTERNAL for server in read_config(path).values())
    except ConfigError:
        return False  # the same error stops the run later
