"""Describe the environment to the model. It is read only once, so that the prompt stays the same and can be cached."""

import asyncio
import posixpath
from datetime import date

from augments.core.text import counted, printable
from augments.sandbox.session.session import SandboxSession

MAX_LISTED = 600
"""The most characters used to list the names in one folder."""
_TIMEOUT = 5
_TOOLS = (
    "python3 uv conda node npm pnpm yarn bun deno cargo go java mvn gradle ruby bundle dotnet php gcc clang make cmake "
    "ninja git rg curl"
)
_SYSTEM = f"""uname -sm; (. /etc/os-release && echo "$PRETTY_NAME") 2>/dev/null || echo
for tool in {_TOOLS}; do command -v $tool >/dev/null && printf '%s ' $tool; done"""
# Copied files keep the host's modification times and sizes. If git compares only those, it need not read every file.
_STATUS = (
    *("git", "-c", "core.checkStat=minimal", "-c", "core.trustctime=false", "-c", "core.fsmonitor=false"),
    *("--no-optional-locks", "status", "--porcelain=v2", "--branch", "--no-renames", "--no-ahead-behind"),
)


async def describe(session: SandboxSession, with_files: bool) -> str:
    """Describe the sandbox. The file listing and git status are included only if `with_files` is True."""
    lines = [f"Working directory: {session.cwd}"]
    if session.cwd != session.root:
        lines.append(f"Top of the workspace: {session.root}")
    lines.append(f"Date: {date.today()}")
    parts = [_system(session), *([_git(session), _files(session)] if with_files else [])]
    for found in await asyncio.gather(*parts, return_exceptions=True):
        if isinstance(found, list):
            lines += found
        elif not isinstance(found, OSError):
            raise found
    escaped = [printable(line).replace("\n", "\\n") for line in lines]
    return "\n".join(["Your environment, as it was at the start:", *escaped])


async def _system(session: SandboxSession) -> list[str]:
    said = (await session.exec(["/bin/sh", "-c", _SYSTEM], session.root, timeout=_TIMEOUT)).stdout
    kernel, name, tools = (part.strip()[:200] for part in [*said.split("\n"), "", ""][:3])
    lines = [f"System: {', '.join(filter(None, (name, kernel)))}", f"Toolchains: {tools or 'none found'}"]
    if gpus := session.enforcement.gpus:
        lines.append(f"Commands can use {gpus}")
    return [*lines, *_rights(session)]


def _rights(session: SandboxSession) -> list[str]:
    as_root = session.enforcement.as_root
    if not session.enforcement.writable_system:
        return ["User: root, but without privileges, and the system is read-only"] if as_root else []
    may = "may change the whole system" if as_root else "may write wherever it has permission"
    return [f"User: {session.user}, who {may}. Only the workspace is saved; other changes end with this sandbox"]


async def _git(session: SandboxSession) -> list[str]:
    if (result := await session.exec(_STATUS, timeout=_TIMEOUT, max_output=1 << 24)).exit_code != 0:
        return ["Git: not a repository"] if "not a git repository" in result.stderr else []
    lines = result.stdout.splitlines()
    facts = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
    head = facts.get("branch.head", "")[:200]
    where = f"detached at {facts.get('branch.oid', '')[:12]}" if head == "(detached)" else f"branch {head}"
    kinds = {"12": "changed file", "u": "conflict", "?": "untracked path"}
    counts = {noun: sum(line[0] in marks for line in lines) for marks, noun in kinds.items()}
    return [f"Git: {where}, {', '.join(counted(n, noun) for noun, n in counts.items() if n) or 'clean'}"]


async def _files(session: SandboxSession) -> list[str]:
    folders = {"Files at the top": "."}
    if session.cwd != session.root:
        folders["Files in the working directory"] = session.manifest.workdir
    lines = []
    for title, folder in folders.items():
        found = (await session.list([folder])).items()
        names = [posixpath.basename(path) + ("/" if kind == "dir" else "") for path, kind in found]
        names = sorted(set(names) - {".git/"}, key=lambda name: (name.startswith("."), not name.endswith("/"), name))
        shown, room = [], MAX_LISTED
        for name in names:
            if (room := room - len(name) - 2) >= 0:
                shown.append(name)
        more = [f"and {len(names) - len(shown):,} more"] if len(shown) < len(names) else []
        lines.append(f"{title}: {', '.join([*shown, *more]) or 'none'}")
    return lines
