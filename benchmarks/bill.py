"""The bill for one scripted 60-turn coding run, on the test suite's strict servers.

Usage: benchmarks/run bill

Each contender has its default settings, and the same prompt and tools. It runs in a process of its own, because
pydantic-ai and any-llm need different versions of Anthropic's client.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

TURNS = 60
PROMPT = "You are a careful engineer. Read before you edit, keep each change small, and run the tests. " * 50
TASK = "The tests of the parser fail. Find out why, and fix it."
KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "OPENROUTER_API_KEY")


def read_file(path: str) -> str:
    """Read a file."""
    lines = random.Random(path).randrange(20, 200)
    return "".join(f"    result_{n} = parse(tokens[{n}], {path!r})\n" for n in range(lines))


def edit_file(path: str, old: str, new: str) -> str:
    """Replace text in a file."""
    return f"modified {path}"


def run_command(command: str) -> str:
    """Run a shell command."""
    return "".join(f"tests/test_{n}.py ....F..\n" for n in range(random.Random(command).randrange(5, 120)))


TOOLS = (read_file, edit_file, run_command)


def with_augments(provider, name, url):
    from augments import Runner, SandboxAgent, tool

    model = {"name": name, "provider": provider, "base_url": url, "api": "responses" if provider == "openai" else None}
    Runner.run_sync(SandboxAgent(name="bill", model=model, instructions=PROMPT, tools=list(map(tool, TOOLS))), TASK)


def with_openai_agents(provider, name, url):
    import agents
    from agents.extensions.models.any_llm_model import AnyLLMModel
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    if provider == "openai":
        model = agents.OpenAIResponsesModel(name, AsyncOpenAI(base_url=url))
    else:
        model = AnyLLMModel(f"{provider}/{name}", base_url=url, api="chat_completions")
    agent = agents.Agent("bill", instructions=PROMPT, model=model, tools=list(map(agents.function_tool, TOOLS)))
    agents.Runner.run_sync(agent, TASK, max_turns=TURNS + 1)


def with_pydantic_ai(provider, name, url):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models import anthropic, google, openai, openrouter
    from pydantic_ai.providers import infer_provider_class

    kind, model_class = {
        "openai": ("openai", openai.OpenAIResponsesModel),
        "anthropic": ("anthropic", anthropic.AnthropicModel),
        "gemini": ("google", google.GoogleModel),
        "openrouter": ("openrouter", openrouter.OpenRouterModel),
    }[provider]
    where = {"openai_client": AsyncOpenAI(base_url=url)} if kind == "openrouter" else {"base_url": url}
    model = model_class(name, provider=infer_provider_class(kind)(**where))
    Agent(model, instructions=PROMPT, tools=TOOLS).run_sync(TASK, usage_limits=UsageLimits(request_limit=TURNS + 1))


CONTENDERS = {"augments": with_augments, "openai-agents": with_openai_agents, "pydantic-ai": with_pydantic_ai}


def script(say):
    chance = random.Random(0)
    for turn in range(TURNS - 1):
        path, code = f"src/parser_{turn}.py", "    return parse(tokens, strict=True)\n" * chance.randrange(2, 15)
        calls = chance.choice(
            [
                [("read_file", {"path": path})],
                [("read_file", {"path": path}), ("read_file", {"path": f"tests/{path}"})],
                [("edit_file", {"path": path, "old": code, "new": code.replace("True", "False")})],
                [("run_command", {"command": f"pytest -k case_{turn}"})],
            ]
        )
        yield say(
            calls=calls, thought=f"Step {turn}. " + "This may be the cause, so I check it. " * chance.randrange(2, 20)
        )
    yield say("Fixed.")


def bill(name, rows):
    import genai_prices

    keys = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
    usages = (genai_prices.Usage(**dict(zip(keys, row, strict=True))) for row in rows)
    provider = "openrouter" if "/" in name else None
    return sum(float(genai_prices.calc_price(usage, name, provider_id=provider).total_price) for usage in usages)


def lowest(name, requests):
    """Each token is sent once, and read from the cache ever after. Only Claude charges for writing it there."""
    sizes, writes = [seen.tokens for seen in requests], "claude" in name
    rows = zip(sizes, [0, *sizes], requests, strict=False)
    return bill(name, [(n, read, (n - read) * (writes and n < sizes[-1]), seen.output) for n, read, seen in rows])


def measure(vendor, contender, python):
    from support.vendors import Say

    with vendor() as server, tempfile.TemporaryDirectory() as state:
        server.replies, server.stores = list(script(Say)), True
        variables = os.environ | dict.fromkeys(KEYS, "key") | {"AUGMENTS_HOME": state}
        command = [python, __file__, contender, server.provider or "openai", server.name, server.url]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        refusal = server.refusals[-1] if server.refusals else done.stderr.strip().rpartition("\n")[2]
        return server.requests, refusal if done.returncode else None


def main(peer_python):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support import vendors

    print("| Server | Contender | Read from cache | Bill | Of the lowest | Reasoning sent back |")
    print("|---" * 6 + "|")
    for vendor in (vendors.Anthropic, vendors.Responses, vendors.Gemini, vendors.OpenRouter):
        runs = {c: measure(vendor, c, peer_python if c == "pydantic-ai" else sys.executable) for c in CONTENDERS}
        floor = min(
            lowest(vendor.name, requests)
            for requests, failure in runs.values()
            if not failure and len(requests[-1].thoughts) == TURNS - 1
        )
        for contender, (requests, failure) in runs.items():
            start = f"| `{vendor.name}` | {contender} |"
            if failure:
                print(f"{start} Refused: {failure} | | | |")
                continue
            paid = bill(vendor.name, [(seen.tokens, seen.read, seen.written, seen.output) for seen in requests])
            share = sum(seen.read for seen in requests) / sum(seen.tokens for seen in requests)
            returned = f"{len(requests[-1].thoughts)} of {TURNS - 1}"
            print(f"{start} {share:.1%} | ${paid:.2f} | {paid / floor:.2f}x | {returned} |")


if __name__ == "__main__":
    if sys.argv[1] in CONTENDERS:
        CONTENDERS[sys.argv[1]](*sys.argv[2:])
    else:
        main(sys.argv[1])
