"""Anthropic's Messages API, directly and as Bedrock and Vertex AI serve it."""

import base64
import json
import struct
import zlib
from types import SimpleNamespace
from unittest import mock

from support.vendors.base import NAME, Vendor, halves, require

_KEYS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
}


def _as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Anthropic(Vendor):
    """As its newest models do, it always thinks, and binds each thinking block to all that came before it."""

    name, provider = "claude-opus-5-5", "anthropic"
    most_output, binds = 128_000, True
    use_cache = Vendor.use_marked_cache

    def error(self, status, message):
        kind = {429: "rate_limit_error", 529: "overloaded_error"}.get(status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def too_long(self, tokens):
        return f"prompt is too long: {tokens} tokens > {self.window} maximum"

    def known_keys(self):
        from anthropic.types.message_create_params import MessageCreateParamsBase

        return {*MessageCreateParamsBase.__annotations__, "stream", "anthropic_version"}

    def read(self, seen):
        body, seen.streamed = seen.body, bool(seen.body.get("stream"))
        for key in body.keys() - self.known_keys():
            require(False, f"{key}: Extra inputs are not permitted")
        asked, limit = body["max_tokens"], self.most_output
        require(asked <= limit, f"max_tokens: {asked} > {limit}, which is the maximum allowed number of output tokens")
        kind = body.get("thinking", {}).get("type", "adaptive")
        require(kind == "adaptive", f'"thinking.type.{kind}" is not supported for this model.')
        for tool in body.get("tools", ()):
            schema = seen.tools[tool["name"]] = tool["input_schema"]
            require(NAME.fullmatch(tool["name"]) and schema.get("type") == "object", "tools.0.custom: invalid")
            require(
                not schema.keys() & {"anyOf", "oneOf", "allOf"}, "input_schema does not support anyOf at the top level"
            )
            seen.add(tool)
        for block in _as_blocks(body.get("system", [])):
            self._read_block(seen, block)
        roles, waiting = [message["role"] for message in body["messages"]], []
        require(roles[0] == roles[-1] == "user", "The conversation must start and end with a user message.")
        for number, message in enumerate(body["messages"]):
            blocks, before = _as_blocks(message["content"]), seen.prefixes[-1:]
            require(blocks, f"messages.{number}: all messages must have non-empty content")
            answered = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
            require(
                sorted(map(str, answered)) == sorted(waiting),
                f"messages.{number}: `tool_use` ids without `tool_result`",
            )
            require(sum("tool_use_id" in block for block in blocks) == len(waiting), "unexpected `tool_use_id`")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                self._read_block(seen, block, before)
        if "cache_control" in body:
            seen.marks.append(len(seen.blocks) - 1)

    def _read_block(self, seen, block, before=()):
        kind = block["type"]
        allowed = {"type", *_KEYS[kind], *["cache_control"] * ("thinking" not in kind)}
        require(block.keys() <= allowed, f"{kind}: Extra inputs are not permitted")
        inner = _as_blocks(block.get("content", [])) if kind == "tool_result" else [block]
        require(all(part["text"].strip() for part in inner if "text" in part), "text content blocks must be non-empty")
        seen.images += sum(part["type"] == "image" for part in inner)
        if kind == "text":
            seen.texts.append(block["text"])
        elif kind == "tool_result":
            seen.results.append("".join(part.get("text", "") for part in inner))
        elif kind == "tool_use":
            require(NAME.fullmatch(block["id"]) and NAME.fullmatch(block["name"]), "tool_use: should match pattern")
            require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
        elif "thinking" in kind:
            text, signature = block.get("thinking", "hidden"), block.get("signature") or block["data"]
            require(signature.startswith(self.sign(text)), "Invalid `signature` in `thinking` block")
            bound = not self.binds or signature == f"{self.sign(text)}{before}"
            require(bound, "Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
            seen.thoughts += [text] * (kind == "thinking")
        seen.add(block)

    def write(self, seen, say):
        blocks, events, prefix = [], [], seen.prefixes[-1:]

        def add(whole, start, deltas):
            at = {"index": len(blocks)}
            blocks.append(whole)
            events.append({"type": "content_block_start", **at, "content_block": whole | start})
            events.extend({"type": "content_block_delta", **at, "delta": delta} for delta in deltas)
            events.append({"type": "content_block_stop", **at})

        if say.thought:
            signed = {"signature": f"{self.sign(say.thought)}{prefix}"}
            deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(say.thought)]
            whole = {"type": "thinking", "thinking": say.thought, **signed}
            add(whole, {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", **signed}])
            add({"type": "redacted_thinking", "data": f"{self.sign('hidden')}{prefix}"}, {}, [])
        if say.text:
            deltas = [{"type": "text_delta", "text": half} for half in halves(say.text)]
            add({"type": "text", "text": say.text}, {"text": ""}, deltas)
        for id, name, text in self.calls(say, "toolu_"):
            whole = {"type": "tool_use", "id": id, "name": name, "input": {} if say.cut else json.loads(text)}
            add(whole, {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in halves(text)])
        usage = {"input_tokens": seen.tokens - seen.read - seen.written, "output_tokens": seen.output}
        usage |= {"cache_read_input_tokens": seen.read, "cache_creation_input_tokens": seen.written}
        stop = {"stop_reason": "max_tokens" if say.cut else "tool_use" if say.calls else "end_turn"}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": self.name}
        start = {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}
        end = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": seen.output}}
        return head | stop | {"content": blocks, "usage": usage}, [start, *events, end, {"type": "message_stop"}]

    def frame(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


class Vertex(Anthropic):
    provider, root = "vertexai", "/v1"

    def __enter__(self):
        super().__enter__()
        signed_in = SimpleNamespace(token="token", expired=False, refresh=lambda request: None)
        self.patches.enter_context(mock.patch("google.auth.default", lambda **_: (signed_in, "project")))
        return self

    def variables(self):
        return {"ANTHROPIC_VERTEX_BASE_URL": self.url, "GOOGLE_CLOUD_PROJECT": "project"}

    def model(self, **settings):
        return {"name": f"{self.provider}/{self.name}", **settings}

    def known_keys(self):
        return super().known_keys() - {"model"}

    def read(self, seen):
        require(f"/publishers/anthropic/models/{self.name}:" in seen.path, "Publisher Model was not found.")
        super().read(seen)


class Bedrock(Anthropic):
    name, provider = "us.anthropic.claude-opus-5-5", "bedrock"
    content_type = "application/vnd.amazon.eventstream"

    def variables(self):
        return {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}

    def model(self, **settings):
        return {"name": f"{self.provider}/{self.name}", **settings}

    def known_keys(self):
        return super().known_keys() - {"model", "stream", "cache_control"}

    def error(self, status, message):
        return {"message": message}

    def read(self, seen):
        require(seen.path.startswith(f"/model/{self.name}/invoke"), "The provided model identifier is invalid.")
        super().read(seen)
        seen.streamed = seen.path.endswith("-with-response-stream")

    def frame(self, event):
        """Amazon's event stream: lengths, headers and the payload, with two checksums."""
        payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
        pairs = [(b":message-type", b"event"), (b":event-type", b"chunk")]
        headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in pairs)
        lengths = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
        frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
        return frame + struct.pack(">I", zlib.crc32(frame))

    def has_text(self, frame, text):
        return text.encode() in base64.b64decode(json.loads(frame[frame.index(b'{"bytes"') : -4])["bytes"])
