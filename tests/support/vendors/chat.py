"""Chat Completions as strict as DeepSeek and llama.cpp together; OpenRouter; and Ollama's own API."""

import json

from support.vendors.base import NAME, Vendor, halves, require, walk
from support.vendors.responses import check_function


class Chat(Vendor):
    name, root, least_cached, cache_step = "any-name-at-all", "/v1", 64, 64
    message_keys = frozenset({"role", "content", "tool_calls", "tool_call_id", "name", "reasoning_content"})

    def error(self, status, message):
        return {"error": {"message": message, "code": status}}

    def too_long(self, tokens):
        return f"This model's maximum context length is {self.window} tokens. However, you requested {tokens} tokens."

    def check_schema(self, function):
        check_function(function)
        for inner in walk(function["parameters"]):
            too_large = any(isinstance(inner.get(k), int) and inner[k] > 2000 for k in ("maxLength", "maxItems"))
            unanchored = isinstance(inner.get("pattern"), str) and not inner["pattern"].startswith("^")
            require(not (too_large or unanchored), "Failed to parse grammar")

    def returned_thought(self, message):
        thought = message.get("reasoning_content")
        require(
            thought or not message.get("tool_calls"),
            "The `reasoning_content` in the thinking mode must be passed back.",
        )
        return thought and thought.strip()

    def read(self, seen):
        body, seen.streamed, waiting = seen.body, bool(seen.body.get("stream")), set()
        require(seen.streamed or "stream_options" not in body, "'stream_options' is only allowed with 'stream'")
        for tool in body.get("tools", ()):
            self.check_schema(function := tool["function"])
            seen.tools[function["name"]] = function["parameters"]
            seen.add(tool)
        for message in body["messages"]:
            role, content, calls = message["role"], message.get("content") or "", message.get("tool_calls") or ()
            for key in message.keys() - self.message_keys:
                require(False, f"messages: property '{key}' is unsupported")
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            images = sum(part["type"] == "image_url" for part in parts)
            require(role == "user" or not images, "Image URLs are only allowed for messages with role 'user'")
            seen.images += images
            (seen.results if role == "tool" else seen.texts).append("".join(part.get("text", "") for part in parts))
            if role == "tool":
                require(message["tool_call_id"] in waiting, "A 'tool' message must follow a message with 'tool_calls'")
                waiting.remove(message["tool_call_id"])
            else:
                require(not waiting, "An assistant message with 'tool_calls' must be followed by tool messages")
            if role == "assistant":
                require(content or calls, "Invalid assistant message: content or tool_calls must be set")
                seen.thoughts += filter(None, [self.returned_thought(message)])
            for call in calls:
                require(NAME.fullmatch(call["function"]["name"]), "Invalid function name")
                require(_is_object(call["function"]["arguments"]), "Failed to parse tool call arguments as JSON")
                waiting.add(call["id"])
            for block in [{key: value for key, value in message.items() if key != "content"}, *parts]:
                seen.add(block)
        require(body["messages"][-1]["role"] != "assistant", "The last message must not be the assistant's")

    def thinking(self, thought):
        """The fields of a whole message, and the deltas."""
        return {"reasoning_content": thought}, [{"reasoning_content": half} for half in halves(thought)]

    def usage(self, seen):
        details = {"cached_tokens": seen.read, "cache_write_tokens": seen.written}
        counts = {"prompt_tokens": seen.tokens, "completion_tokens": seen.output}
        return counts | {"total_tokens": seen.tokens + seen.output, "prompt_tokens_details": details}

    def write(self, seen, say):
        fields, deltas = self.thinking(say.thought) if say.thought else ({}, [])
        deltas += [{"content": half} for half in halves(say.text)]
        calls = []
        for index, (id, name, text) in enumerate(self.calls(say)):
            calls.append({"id": id, "type": "function", "function": {"name": name, "arguments": text}})
            deltas += [{"tool_calls": [calls[-1] | {"index": index, "function": {"name": name, "arguments": ""}}]}]
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in halves(text)]
        finish = "length" if say.cut else "tool_calls" if calls else "stop"
        message = {"role": "assistant", "content": say.text or None, "tool_calls": calls or None, **fields}
        head = {"id": "chat", "created": 1, "model": self.name, "provider": "Anthropic"}
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in [{"role": "assistant"}, *deltas]]
        chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}]
        chunks += [{"choices": [], "usage": self.usage(seen)}] * ("stream_options" in seen.body)
        choice = {"index": 0, "message": message, "finish_reason": finish}
        whole = head | {"object": "chat.completion", "choices": [choice], "usage": self.usage(seen)}
        return whole, [*(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks), "[DONE]"]


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


class OpenRouter(Chat):
    """With Claude behind it."""

    name, provider, root = "anthropic/claude-opus-5.5", "openrouter", "/api/v1"
    least_cached, use_cache = 1024, Vendor.use_marked_cache
    message_keys = Chat.message_keys | {"reasoning", "reasoning_details"}

    def error(self, status, message):
        upstream = {"raw": json.dumps({"error": {"message": message}}), "provider_name": "Anthropic"}
        return {"error": {"message": "Provider returned error", "code": status, "metadata": upstream}}

    def too_long(self, tokens):
        return f"prompt is too long: {tokens} tokens > {self.window} maximum"

    def check_schema(self, function):
        check_function(function)

    def returned_thought(self, message):
        for detail in message.get("reasoning_details", ()):
            require(detail.get("signature") == self.sign(detail["text"]), "Invalid `signature` in `thinking` block")
        return "".join(detail["text"] for detail in message.get("reasoning_details", ()))

    def thinking(self, thought):
        detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        deltas = [{"reasoning": half, "reasoning_details": [detail | {"text": half}]} for half in halves(thought)]
        signed = detail | {"signature": self.sign(thought)}
        whole = {"reasoning": thought, "reasoning_details": [signed | {"text": thought}]}
        return whole, [*deltas, {"reasoning_details": [signed]}]


class Ollama(Vendor):
    """`window` is what the model was trained for. Without `num_ctx` it has 4,096 tokens, and truncates."""

    name, provider, content_type = "llama3.3:70b", "ollama", "application/x-ndjson"

    def other(self, path, body):
        shown = {"model_info": {"general.architecture": "llama", "llama.context_length": self.window}}
        return {"/api/show": shown, "/api/ps": {"models": []}}.get(path)

    def error(self, status, message):
        return {"error": message}

    def too_long(self, tokens):
        return "the input length exceeds the context length"

    def use_cache(self, seen):
        """It reports none."""

    def read(self, seen):
        body, seen.streamed = seen.body, seen.body.get("stream", True)
        require(seen.path == "/api/chat" and body["truncate"] is False, "this would truncate silently")
        for tool in body.get("tools", ()):
            seen.tools[tool["function"]["name"]] = tool["function"]["parameters"]
            seen.add(tool)
        for message in body["messages"]:
            require(isinstance(message["content"], str), "cannot unmarshal array into content of type string")
            for call in message.get("tool_calls", ()):
                require(isinstance(call["function"]["arguments"], dict), "cannot unmarshal string into arguments")
            (seen.results if message["role"] == "tool" else seen.texts).append(message["content"])
            seen.thoughts += filter(None, [message.get("thinking")])
            seen.images += len(message.get("images", ()))
            seen.add(message)
        require(seen.tokens <= body["options"].get("num_ctx", 4096), self.too_long(seen.tokens))

    def write(self, seen, say):
        calls = [{"function": {"name": n, "arguments": json.loads(a)}} for _, n, a in self.calls(say) if not say.cut]
        said = [{"thinking": say.thought}, *({"content": half} for half in halves(say.text)), {"tool_calls": calls}]
        end = {"done": True, "done_reason": "length" if say.cut else "stop"}
        end |= {"prompt_eval_count": seen.tokens, "eval_count": seen.output}
        whole = {"role": "assistant", "content": say.text, "thinking": say.thought, "tool_calls": calls}
        lines = [{"message": {"role": "assistant", "content": ""} | piece, "done": False} for piece in said]
        return end | {"message": whole}, [*lines, end | {"message": {"role": "assistant", "content": ""}}]

    def frame(self, event):
        return json.dumps(event).encode() + b"\n"
