"""Many writers, and sudden death, on every provider."""

import contextlib
import random
import subprocess
import sys
import time

import pytest

PRELUDE = """
import asyncio, itertools, sys
from augments.memory.store import MEMORY_STORES
store = MEMORY_STORES.members()[sys.argv[1]].model_validate_json(sys.argv[2])
if store.type == "postgres":
    import psycopg
name = sys.argv[3]
print("ready", flush=True)
sys.stdin.readline()
"""
WRITER = """
async def main():
    async with store.open() as memory:
        for n in range(100):
            await memory.store(f"{name} note {n}")
asyncio.run(main())
"""
ENDLESS_WRITER = """
async def main():
    for n in itertools.count():
        async with store.open(name) as memory:
            notes = await memory.store_many([f"batch{n}"] * 5)
            print(n, flush=True)
            summary = await memory.summary()
            await memory.consolidate(str(n + 1), covers=[note.id for note in notes], revision=summary.revision)
asyncio.run(main())
"""


@contextlib.contextmanager
def waiting(store, program, names):
    """A process for each name, loaded and waiting for its input to close."""
    with contextlib.ExitStack() as stack:
        children = []
        for name in names:
            command = [sys.executable, "-c", PRELUDE + program, store.type, store.model_dump_json(), name]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        assert [child.stdout.readline() for child in children] == ["ready\n"] * len(names)
        yield children


@pytest.mark.slow
async def test_eight_processes_make_one_store_and_lose_nothing(store):
    names = [f"writer{n}" for n in range(8)]
    with waiting(store, WRITER, names) as children:
        for child in children:
            child.stdin.close()
        assert [child.wait(120) for child in children] == [0] * 8
    async with store.open() as memory:
        assert sorted(note.content for note in await memory.list()) == sorted(
            f"{name} note {n}" for name in names for n in range(100)
        )
        assert [len(await memory.search(name, limit=800)) for name in names] == [100] * 8


@pytest.mark.slow
async def test_kill_9_leaves_a_store_with_whole_writes_and_all_that_were_confirmed(store):
    chance = random.Random(6)
    names = [f"victim{n}" for n in range(4)]
    with waiting(store, ENDLESS_WRITER, names) as children:
        for name, child in zip(names, children, strict=True):
            child.stdin.close()
            # The first dies about when it makes the store, and the others once they are writing.
            said = child.stdout.readline() if name != names[0] else ""
            time.sleep(chance.uniform(0, 0.05) if said else 0.01)
            child.kill()
            confirmed = len((said + child.stdout.read()).split())
            assert child.wait() == -9
            async with store.open(name) as memory:
                await memory.store("still writable", type="working")  # also waits for a commit in flight
                notes = await memory.list(type="semantic")
                batches = len(notes) // 5
                assert batches in (confirmed, confirmed + 1)
                assert [note.content for note in notes[::-1]] == [f"batch{n}" for n in range(batches) for _ in range(5)]
                assert len(await memory.search(f"batch{max(batches - 1, 0)} batch{batches}")) == min(len(notes), 5)
                covered = int((await memory.summary()).text or 0)
                assert len(await memory.unconsolidated()) == 5 * (batches - covered) + 1
