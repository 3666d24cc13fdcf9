"""Run git on the host so that it obeys no configuration, hook or fsmonitor but ours."""

import asyncio
import os
import signal
import tempfile
from asyncio.subprocess import PIPE
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from augments.core.errors import WorkspaceError
from augments.core.tasks import active_timeout
from augments.core.text import clip

_MAX_OUTPUT, _DEADLINE = 32 * 1024**2, 600
_SETTINGS = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "protocol.allow": "never"}


def git_environment(folder: Path, settings: Mapping[str, str] = {}) -> dict[str, str]:
    """For a bare repository or a `.git`. Settings go this way so that none shows in a process list."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or "GIT_SSL_CA" in name}
    env |= {"GIT_DIR": str(folder), "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_ASKPASS": ""}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_REF_PARANOIA": "0", "LC_ALL": "C"}
    for index, (key, value) in enumerate({**_SETTINGS, **settings}.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value, "GIT_CONFIG_COUNT": f"{index + 1}"}
    return env


async def run_git(
    folder: Path, *arguments: str, stdin: bytes = b"", settings: Mapping[str, str] = {}, **variables: str
) -> str:
    """Its output. A failure is a `WorkspaceError`, and cancellation ends it."""
    env = git_environment(folder, settings) | variables
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.write(stdin)
        given.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                "git", *arguments, cwd=folder, env=env, stdin=given, stdout=PIPE, stderr=errors, start_new_session=True
            )
        except FileNotFoundError:
            raise WorkspaceError("taking commits out needs git on the host, and it is not installed") from None
        assert process.stdout
        output = bytearray()
        try:
            async with active_timeout(_DEADLINE):
                while piece := await process.stdout.read(1 << 16):
                    output += piece
                    if len(output) > _MAX_OUTPUT:
                        raise WorkspaceError(f"the commits are too large: git {arguments[0]} prints over 32 MiB")
                await process.wait()
        except TimeoutError:
            raise WorkspaceError(f"git {arguments[0]} did not end within {_DEADLINE} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.communicate()
        if process.returncode:
            errors.seek(0)
            lines = errors.read(1 << 16).decode(errors="replace").splitlines()
            said = "\n".join(line for line in lines if not line.startswith("hint:"))
            raise WorkspaceError(f"git {arguments[0]} failed: {clip(said, 2000)}")
    return os.fsdecode(bytes(output))
