"""What a project's build takes in a local sandbox, beside the default limits. It needs a writable cgroup.

Usage: python benchmarks/builds.py FOLDER COMMAND
"""

import asyncio
import sys
import time
from pathlib import Path

from augments import LocalDir, LocalSandbox, Manifest


def anonymous_memory(cgroup: Path) -> int:
    """The page cache also counts against the limit, but is given back under pressure."""
    facts = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
    return int(facts.get("anon") or facts["rss"])


async def main(folder: str, command: str) -> None:
    async with LocalSandbox().open(Manifest(entries={".": LocalDir(path=folder)})) as session:
        cgroups, memory, tasks, began = session.site._cgroups, 0, 0, time.monotonic()
        build = asyncio.create_task(session.exec(command))
        while not build.done():
            memory = max(memory, anonymous_memory(cgroups["memory"]))
            tasks = max(tasks, int((cgroups["pids"] / "pids.current").read_text()))
            await asyncio.wait([build], timeout=0.02)
        result, seconds = build.result(), time.monotonic() - began
        print(f"{seconds:.0f} s, {memory >> 20:,} MiB, {tasks} processes and threads; exit code {result.exit_code}")
        print(f"limits: {session.limits.timeout:g} s, {dict(session.enforcement.limits)}")
        if result.exit_code != 0:
            sys.exit((result.stdout + result.stderr)[-2000:])


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
