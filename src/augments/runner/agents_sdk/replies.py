"""Convert replies and usage to and from openai-agents' forms."""

import agents
from openai.types.responses import Response

from augments.core.events import Item, Usage


def as_input(item: Item) -> Item:
    """Remove a `status` that servers send but reject as input: a null status, or any status on a shell's output."""
    is_rejected = item.get("status") is None or item.get("type") == "shell_call_output"
    return {key: value for key, value in item.items() if key != "status" or not is_rejected}


def as_sdk_usage(usage: Usage) -> agents.Usage:
    counts = agents.Usage(1, usage.input_tokens, output_tokens=usage.output_tokens, total_tokens=usage.total_tokens)
    cached = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
    counts.input_tokens_details = counts.input_tokens_details.model_copy(update=cached)
    return counts


def as_response(items: list[Item], usage: Usage) -> agents.ModelResponse:
    (response := agents.ModelResponse([], as_sdk_usage(usage), None)).output = Response.construct(output=items).output
    return response
