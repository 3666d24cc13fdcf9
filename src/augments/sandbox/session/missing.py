"""Find, in a command's output, a program that the sandbox lacks and the host has."""

import re
import shutil

from augments.core.tasks import to_thread
from augments.sandbox.session.process import ExecResult

_NAME = r"""['"‘`]?([\w.+-]{1,100})['"’]?"""  # noqa: RUF001
# In the words of bash and sh, of make and env, of Python, of Node.js, of Go, and of Java.
_NOT_FOUND = re.compile(
    rf"(?:^|: ){_NAME}: (?:command )?not found|^(?:\S*make\S*|\S*env): {_NAME}: No such file"
    rf"|FileNotFoundError: .*: {_NAME}$|spawn(?:Sync)? {_NAME} ENOENT|exec: {_NAME}: executable file not found"
    rf"|Cannot run program {_NAME}",
    re.MULTILINE,
)


async def missing_program(result: ExecResult) -> tuple[str, str] | None:
    """Its name, and its path on the host. The exit code says nothing, since a pipe may hide it."""
    output = (result.stdout_bytes[-4000:] + b"\n" + result.stderr_bytes[-4000:]).decode(errors="replace")
    if not any(words in output for words in ("not found", "No such file", "ENOENT")):
        return None
    for name in dict.fromkeys(filter(None, (name for names in _NOT_FOUND.findall(output) for name in names))):
        if (path := await to_thread(shutil.which, name)) and path.startswith("/"):
            return name, path
    return None
