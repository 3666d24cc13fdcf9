"""OpenAI's Responses API."""

from support.vendors.base import NAME, Vendor, halves, require, walk

_KEYS = {
    "message": {"role", "content", "phase"},
    "reasoning": {"summary", "encrypted_content", "content"},
    "function_call": {"call_id", "name", "arguments"},
    "function_call_output": {"call_id", "output"},
}


def check_function(function):
    """The rules of both of OpenAI's APIs."""
    schema = function["parameters"]
    require(NAME.fullmatch(function["name"]), "Invalid 'tools[0].name': string does not match pattern")
    at_top = schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}
    require(at_top, "Invalid schema for function: schema must have type 'object' and not have 'anyOf' at the top level")
    for inner in walk(schema):
        require(inner.get("type") != "array" or "items" in inner, "Invalid schema for function: array missing items")
        if function.get("strict") and inner.get("type") == "object":
            closed = inner.get("additionalProperties") is False and set(inner["properties"]) == set(inner["required"])
            require(closed, "Invalid schema for function: 'required' must include every key in properties")


class Responses(Vendor):
    name, root, cache_step = "gpt-5.5", "/v1", 128
    stores = False
    """Whether it knows reasoning by its id alone, which it does not for an account with zero data retention."""

    def model(self, **settings):
        return super().model(api="responses", **settings)

    def error(self, status, message):
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}

    def too_long(self, tokens):
        return "Your input exceeds the context window of this model. Please adjust your input and try again."

    def read(self, seen):
        from openai.types.responses.response_create_params import ResponseCreateParamsBase

        body, seen.streamed = seen.body, bool(seen.body.get("stream"))
        require(seen.path == f"{self.root}/responses", "Unknown request URL")
        for key in body.keys() - {*ResponseCreateParamsBase.__annotations__, "stream"}:
            require(False, f"Unknown parameter: '{key}'.")
        for tool in body.get("tools", ()):
            check_function(tool)
            seen.tools[tool["name"]] = tool["parameters"]
            seen.add(tool)
        seen.add(body.get("instructions"))
        waiting, reasoned = set(), False
        for number, (item, following) in enumerate(zip(body["input"], [*body["input"][1:], {}], strict=True)):
            kind, id = item.get("type", "message"), item.get("id")
            for key in item.keys() - {"type", "id", "status", *_KEYS[kind]}:
                require(False, f"Unknown parameter: 'input[{number}].{key}'.")
            require(not id or id.startswith(("msg", "rs", "fc")), f"Invalid 'input[{number}].id': '{id}'.")
            content = item.get("content") or item.get("output") or ""
            parts = [{"text": content}] if isinstance(content, str) else content
            seen.images += sum("image_url" in part for part in parts)
            text = "".join(part.get("text", "") for part in parts)
            if kind == "reasoning":
                thought = "".join(part["text"] for part in item["summary"])
                encrypted = item.get("encrypted_content") or (self.stores and self.sign(id))
                require(encrypted, f"Item with id '{id}' not found. Items are not persisted.")
                require(
                    encrypted == self.sign(id),
                    f"The encrypted content for item {id} could not be verified.",
                )
                follows = following.get("type") == "function_call" or following.get("role") == "assistant"
                require(follows, f"Item '{id}' of type 'reasoning' was provided without its required following item.")
                seen.thoughts.append(thought)
            elif kind == "function_call":
                require(NAME.fullmatch(item["name"]), f"Invalid 'input[{number}].name': string does not match pattern")
                needs = id and item["call_id"] in self.thought_for
                require(reasoned or not needs, f"Item '{id}' was provided without its required 'reasoning' item.")
                waiting.add(item["call_id"])
            elif kind == "function_call_output":
                require(item["call_id"] in waiting, f"No tool call found for function call output {item['call_id']}.")
                waiting.remove(item["call_id"])
                seen.results.append(text)
            else:
                seen.texts.append(text)
            reasoned = kind == "reasoning" or (
                reasoned and kind != "function_call_output" and item.get("role") != "user"
            )
            seen.add(item)
        require(not waiting, f"No tool output found for function call {waiting}.")

    def write(self, seen, say):
        output, state = [], "incomplete" if say.cut else "completed"
        if say.thought:
            id, summary = f"rs_{next(self.numbers)}", [{"type": "summary_text", "text": say.thought}]
            encrypted = "reasoning.encrypted_content" in seen.body.get("include", ())
            output.append(
                {"type": "reasoning", "id": id, "summary": summary}
                | ({"encrypted_content": self.sign(id)} if encrypted else {})
            )
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            output.append({"type": "message", "id": "msg_1", "role": "assistant", "status": state, "content": content})
        for id, name, text in self.calls(say):
            call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": text}
            output.append(call | {"status": state})
        usage = {"input_tokens": seen.tokens, "output_tokens": seen.output, "total_tokens": seen.tokens + seen.output}
        usage |= {
            "input_tokens_details": {"cached_tokens": seen.read},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        whole = {"id": "resp_1", "object": "response", "created_at": 1, "model": self.name, "status": state}
        whole |= {
            "output": output,
            "usage": usage,
            "incomplete_details": {"reason": "max_output_tokens"} if say.cut else None,
        }
        events = [{"type": "response.created", "response": {"id": "resp_1", "output": []}}]
        events += [{"type": "response.output_text.delta", "delta": half} for half in halves(say.text)]
        events += [{"type": "response.output_item.done", "item": item} for item in output]
        return whole, [*events, {"type": f"response.{state}", "response": whole}]


class Azure(Responses):
    provider, root = "azureopenai", "/openai/v1"

    def model(self, **settings):
        return Vendor.model(self, **settings) | {"base_url": self.url.removesuffix(self.root)}
