"""Plan with one model and finish with another, and see what each cost.

The turns are scripted unless you pass models: python switch_model.py --model anthropic/NAME --then ollama/NAME
"""

import argparse
import asyncio

from augments import File, Manifest, Runner, SandboxAgent

PLAN = [
    {"call": {"read_file": {"path": "greet.py"}}},
    {"say": ""},  # an empty reply: the model is told, and asked again
    {"say": "Change Helo to Hello."},
]
WORK = [{"call": {"edit_file": {"path": "greet.py", "old": "Helo", "new": "Hello"}}}, {"say": "Done."}]


def report(step, result):
    usage = result.usage
    cost = "an unknown price" if usage.cost is None else f"${usage.cost:.4f}"
    print(f"{step}: {result.final_output} ({usage.requests} requests, {usage.cached_share:.0%} cached, {cost} so far)")


async def main(model, then):
    workspace = Manifest(entries={"greet.py": File(content='print("Helo")\n')})
    planner = SandboxAgent(name="fixer", model=model or {"script": PLAN}, workspace=workspace).use("filesystem")
    plan = await Runner.run(planner, "Say what is wrong with greet.py, but change nothing yet.")
    report("plan", plan)
    worker = planner.replace(model=then or model or {"script": WORK})
    result = await Runner.resume(plan.run_id, "Now fix it.", agent=worker)
    report("work", result)
    print(result.changes.diff())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--then")
    asyncio.run(main(**vars(parser.parse_args())))
