"""The settings of the SSH backend."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from augments.core.spec import HostPath
from augments.sandbox.session.sandbox import Sandbox
from augments.sandbox.session.site import Size


def _is_host(host: str) -> str:
    """Allow only safe characters, since a ProxyCommand or a `Match exec` passes the name to a shell."""
    if not re.fullmatch(r"(ssh://)?(\w[\w.+@-]*@)?([\w:][\w.:%+-]*|\[[\w.:%]+\](:\d+)?)", host, re.ASCII):
        raise ValueError(f"{host!r} is not a host, such as vm, me@example.com or ssh://me@example.com:2222")
    return host


def _is_program(path: str) -> str:
    """Allow only characters that need no quoting, since the remote login shell may be any shell."""
    if not re.fullmatch(r"(~/|[\w/])[\w./+-]*", path, re.ASCII):
        raise ValueError(f"{path!r} must be a program's name or path, of letters, digits and . / + - _")
    return path


def _is_remote_path(path: str) -> str:
    if "\0" in path or not (path == "~" or path.startswith(("/", "~/"))):
        raise ValueError(f"{path!r} is a path of the remote machine, so it must start with / or ~/")
    return path


RemotePath = Annotated[str, AfterValidator(_is_remote_path)]


class SshSettings(Sandbox):
    host: Annotated[str, AfterValidator(_is_host)]
    """What you would give to `ssh`: a name from your config, `user@name`, or `ssh://user@name:port`."""
    ssh_config: HostPath | None = None
    """A file for `ssh -F`, in place of your usual config."""
    python: Annotated[str, AfterValidator(_is_program)] = "python3"
    """The remote machine's Python, of version 3.8 or later."""
    read_paths: tuple[RemotePath, ...] = ()
    """More paths of the remote machine to mount read-only. A `bin` folder in one of them is added to the PATH."""
    folder: RemotePath = "~/.cache/augments"
    """Where the remote machine keeps the sandboxes and the cache."""
    cache_size: Annotated[Size, Field(ge=0, le=1 << 60)] = 4 << 30
    """How much of your files the remote machine keeps, so that a later run need not send them."""
    link_timeout: Annotated[int, Field(ge=4, le=86_400)] = 60
    """Seconds of silence after which both sides give the link up."""
