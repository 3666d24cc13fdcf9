"""A model's price and window: as declared, or else from the table that genai-prices ships."""

import asyncio
import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from openai import AsyncOpenAI

from augments.core.events import Usage
from augments.models.endpoint import Endpoint
from augments.models.spec import ModelSpec, Price

_PROPRIETARY = re.compile(
    r"(?!.*(distill|qwen|llama|gguf))(.*(claude|gemini|grok|gpt-(?!oss))|(openai/)?o\d)", re.IGNORECASE
)
"""Models with no public weights. A local server that offers one must be a gateway to the vendor."""
_PRICE_TABLES = {"azureopenai": "azure", "bedrock": "aws", "vertexai": "google", "vertexaianthropic": "google"}


@dataclass(frozen=True)
class Facts:
    window: int | None = None
    cost: Callable[[Usage], float] | None = None
    price_tier: int | None = None
    """The number of input tokens above which a request costs more for each token."""


def look_up(spec: ModelSpec, endpoint: Endpoint | None) -> Facts:
    listed = Facts() if spec.price and spec.context_window else _published(spec, endpoint)
    window = spec.context_window or listed.window
    if spec.price:
        return Facts(window, partial(_declared_cost, spec.price))
    if endpoint and endpoint.about.local:
        return Facts(window, None if endpoint.model.endswith("cloud") else lambda usage: 0.0)
    if endpoint and endpoint.on_own_network and not _PROPRIETARY.match(endpoint.model):
        return Facts(window)
    return Facts(window, listed.cost, listed.price_tier)


def _declared_cost(price: Price, usage: Usage) -> float:
    read, write = (price.input if each is None else each for each in (price.cached_input, price.cache_write))
    fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    inputs = fresh * price.input + usage.cached_tokens * read + usage.cache_write_tokens * write
    return (inputs + usage.output_tokens * price.output) / 1e6


def _published(spec: ModelSpec, endpoint: Endpoint | None) -> Facts:
    """Look the model up under its provider if the table has that, and otherwise by its name alone."""
    import genai_prices

    def calculate(provider: dict[str, Any], usage: Usage) -> Any:
        cached = min(usage.cached_tokens, usage.input_tokens)
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - cached),
            output_tokens=usage.output_tokens,
        )
        return genai_prices.calc_price(tokens, endpoint.model if endpoint else spec.name, **provider)

    def facts(**provider: str) -> Facts | None:
        try:
            found = calculate(provider, Usage())
        except LookupError:
            return None
        tier = min((tier.start for tier in getattr(found.model_price.input_mtok, "tiers", ())), default=None)
        return Facts(found.model.context_window, lambda usage: float(calculate(provider, usage).total_price), tier)

    found = None
    if endpoint and endpoint.provider == "openai" and endpoint.base_url:
        found = facts(provider_api_url=endpoint.base_url)
    elif endpoint:
        found = facts(provider_id=_PRICE_TABLES.get(endpoint.provider, endpoint.provider))
    by_name = Facts() if found and found.window else facts() or Facts()
    return dataclasses.replace(found, window=found.window or by_name.window) if found else by_name


async def served_window(client: AsyncOpenAI, name: str) -> int | None:
    """Read the context window from the server's list of models. vLLM, llama.cpp and OpenRouter report it."""
    try:
        async with asyncio.timeout(3):
            models = [model.model_dump(warnings=False) for model in (await client.models.list()).data]
        entry = models[0] if len(models) == 1 else next(model for model in models if model["id"] == name)
        sizes = [
            *map(entry.get, ("max_model_len", "context_length", "context_window")),
            (entry.get("meta") or {}).get("n_ctx"),
        ]
        return next(size for size in sizes if type(size) is int and size > 0)
    except Exception:  # most servers do not say
        return None
