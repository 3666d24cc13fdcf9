"""Start git on the host. It runs no hook or fsmonitor, and obeys no configuration but ours unless it clones."""

import asyncio
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from augments.core.errors import WorkspaceError
from augments.core.tasks import active_timeout, to_thread
from augments.core.text import clip

_MAX_OUTPUT, _DEADLINE, _CLONE_DEADLINE = 32 * 1024**2, 600, 900
_NO_PROGRAMS = {"core.hooksPath": os.devnull, "core.fsmonitor": "false"}
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": ""}


class GitProcess:
    """`folder` is a bare repository or a `.git`. Settings go in variables, so that no process list shows them."""

    def __init__(
        self,
        folder: Path,
        arguments: Sequence[str],
        stdin: bytes = b"",
        settings: Mapping[str, str] = {},
        variables: Mapping[str, str] = {},
        cwd: Path | None = None,
    ) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or "GIT_SSL_CA" in name}
        env |= {"GIT_DIR": str(folder), "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, **_NO_PROMPTS}
        env |= {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_REF_PARANOIA": "0", "LC_ALL": "C", **variables}
        for n, (key, value) in enumerate({**_NO_PROGRAMS, "protocol.allow": "never", **settings}.items()):
            env |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value, "GIT_CONFIG_COUNT": f"{n + 1}"}
        self._name, self._errors = f"git {arguments[0]}", tempfile.TemporaryFile()  # noqa: SIM115  `output` closes it
        with tempfile.TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            try:
                self._process = subprocess.Popen(
                    ["git", *arguments],
                    cwd=cwd or folder,
                    env=env,
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=self._errors,
                    start_new_session=True,
                )
            except FileNotFoundError:
                self._errors.close()
                raise WorkspaceError("this needs git on the host, and it is not installed") from None

    def output(self, limit: int | None = None) -> str:
        """Wait for the end. A failure is a `WorkspaceError`."""
        with self._errors, self._process as process:
            assert process.stdout
            output = process.stdout.read(limit + 1 if limit else -1)
            if limit and len(output) > limit:
                self.kill()
                raise WorkspaceError(f"the commits are too large: {self._name} prints over {limit >> 20} MiB")
            if process.wait():
                self._errors.seek(0)
                lines = self._errors.read(1 << 16).decode(errors="replace").splitlines()
                said = "\n".join(line for line in lines if not line.startswith("hint:"))
                raise WorkspaceError(f"{self._name} failed: {clip(said, 2000)}")
        return os.fsdecode(output)

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)


async def run_git(
    folder: Path, *arguments: str, stdin: bytes = b"", settings: Mapping[str, str] = {}, **variables: str
) -> str:
    """`GitProcess.output`, with a deadline and a size limit. Cancellation kills git."""
    process = GitProcess(folder, arguments, stdin, settings, variables)
    reading = asyncio.ensure_future(to_thread(process.output, _MAX_OUTPUT))
    try:
        async with active_timeout(_DEADLINE):
            return await asyncio.shield(reading)
    except TimeoutError:
        raise WorkspaceError(f"git {arguments[0]} did not end within {_DEADLINE} s") from None
    finally:
        process.kill()
        await asyncio.gather(reading, return_exceptions=True)


def without_credentials(url: str) -> str:
    """Drop the user, password and query of each URL. An SSH user is not a secret, and stays."""
    url = re.sub(r"(ssh://[^/:@\s]+):[^/\s]*@", r"\1@", url)
    url = re.sub(r"(?<!ssh)://[^/\s]*@", "://", url)
    return re.sub(r"(://[^?\s]*)\?[^\s']*", r"\1", url)


def clone(url: str, ref: str | None, folder: Path) -> None:
    """Clone through GitPython, with the user's own settings and credentials. It never prompts."""
    shown = without_credentials(url)
    try:
        import git
    except ImportError:
        raise WorkspaceError(f"cloning {shown} needs git, which is not installed") from None
    if (ref or "").startswith("-"):
        raise WorkspaceError(f"{ref!r} cannot be a git ref")
    runner = git.Git(folder)
    env: dict[str, str | None] = dict.fromkeys(("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"))
    env |= {**_NO_PROMPTS, "GCM_INTERACTIVE": "never", "GIT_LFS_SKIP_SMUDGE": "1"}
    env |= {"SSH_ASKPASS_REQUIRE": "never", "GIT_NO_LAZY_FETCH": "1"}
    inherited = {name: value for name, value in (os.environ | env).items() if value is not None}

    settings = _NO_PROGRAMS | {"protocol.ext.allow": "never"}

    def run(*arguments: str) -> None:
        safety = [word for pair in settings.items() for word in ("-c", "=".join(pair))]
        unset = [word for name in env if name not in inherited for word in ("-u", name)]
        command = ["env", *unset, "git", *safety, *arguments]
        # With a session of its own, ssh has no terminal to ask on.
        runner.execute(command, env=inherited, kill_after_timeout=_CLONE_DEADLINE, start_new_session=True)

    try:
        run("clone", "--quiet", "--no-local", "--template=", *(["--no-checkout"] if ref else []), "--", url, ".")
        if ref:
            try:
                run("checkout", "--quiet", ref, "--")
            except git.GitCommandError:  # not on a branch or a tag, such as refs/pull/1/head
                run("fetch", "--quiet", "origin", ref)
                run("checkout", "--quiet", "FETCH_HEAD", "--")
        if (folder / ".gitmodules").exists():
            run("submodule", "--quiet", "update", "--init", "--recursive")
    except git.GitCommandError as error:
        reason = without_credentials(error.stderr.strip().removeprefix("stderr: ").strip("'\n"))
        raise WorkspaceError(f"cannot clone {shown}{f' at {ref}' if ref else ''}: {reason}") from None
