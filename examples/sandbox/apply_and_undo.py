"""Apply a run, tweak the result, follow up, and undo. It needs no key; pass `--model NAME` for a real model."""

import argparse
import asyncio
import tempfile
from pathlib import Path

from augments import LocalDir, Manifest, Runner, SandboxAgent

SCRIPT = [
    {"call": {"write_file": {"path": "settings.ini", "content": "retries = 3\n"}}},
    {"say": "Added the settings."},
    {"call": {"write_file": {"path": "README.md", "content": "The settings are in settings.ini.\n"}}},
    {"say": "Added a README."},
]


async def main(model: str | None, project: Path) -> None:
    workspace = Manifest(entries={".": LocalDir(path=project)})
    agent = SandboxAgent(name="writer", model=model or {"script": SCRIPT}, workspace=workspace).use("filesystem")

    first = await Runner.run(agent, "Add a settings.ini that sets retries.")
    print(first.changes.apply(dry_run=True).diff())
    first.changes.apply()
    (project / "settings.ini").write_text("retries = 5\n")  # your own tweak

    second = await Runner.resume(first.run_id, "Now add a README.md.")
    if applied := second.changes.apply().paths:
        print("the second apply wrote", applied, "and undo took back", second.changes.undo().paths)
    print("your tweak is kept:", (project / "settings.ini").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(parser.parse_args().model, Path(folder)))
