"""A scripted openai-agents `Model` whose replies can hold any kind of item. It keeps each request."""

import copy
import json
from itertools import count
from types import SimpleNamespace

import agents
from openai.types.responses import Response

_numbers = count(1)


def message(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": content}


def function_call(name, /, **arguments):
    return {"type": "function_call", "call_id": f"c{next(_numbers)}", "name": name, "arguments": json.dumps(arguments)}


def outline(items):
    """For each item, its role or type and its main text."""
    lines = []
    for item in items:
        said = item.get("name") or item.get("content") or item.get("output") or ""
        if isinstance(said, list):
            said = "".join(part.get("text", "") for part in said)
        lines.append(f"{item.get('role') or item['type']}: {said}")
    return lines


class RawModel(agents.Model):
    """Each reply is one item, or a list of items."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    async def get_response(self, system_instructions, input, model_settings, tools, output_schema, handoffs, **more):
        self.requests.append(
            SimpleNamespace(
                instructions=system_instructions,
                items=copy.deepcopy(input),
                settings=model_settings,
                tools=tools,
                handoffs=[handoff.tool_name for handoff in handoffs],
                prompt=more["prompt"],
            )
        )
        reply = self.replies.pop(0)
        output = Response.construct(output=reply if isinstance(reply, list) else [reply]).output
        usage = agents.Usage(requests=1, input_tokens=10, output_tokens=2, total_tokens=12)
        return agents.ModelResponse(output=output, usage=usage, response_id=None)

    def stream_response(self, *_, **__):
        raise NotImplementedError
