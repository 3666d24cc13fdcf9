"""A model server on loopback. It speaks OpenAI's two APIs, streamed and not, and is as strict as real ones."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count


@dataclass
class Reply:
    text: str | None = None
    calls: list = field(default_factory=list)
    """Each a tool's name and its arguments."""
    status: int = 200
    body: dict | None = None
    """Sent as it is."""
    headers: dict = field(default_factory=dict)
    drop: bool = False
    """Whether the stream stops short."""
    reasoning: bool = False
    finish: str = "stop"


def calling(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def failing(status, message, **more):
    return Reply(status=status, body={"error": {"message": message, **more}}, headers={"retry-after": "0"})


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def items(self):
        return self.body.get("messages") or self.body.get("contents") or self.body["input"]

    @property
    def tokens(self):
        return len(json.dumps([self.body.get(key) for key in ("instructions", "tools")] + self.items)) // 3

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    def flaw(self):
        waiting, previous = set(), {}
        for item in [*self.items, {"role": "user"}]:
            if item.get("role") == "tool" or item.get("type") == "function_call_output":
                if (answered := item.get("tool_call_id") or item["call_id"]) not in waiting:
                    return f"the result of {answered} follows no call"
                waiting.remove(answered)
            elif waiting and item.get("type") != "function_call":
                return f"{waiting} has no result"
            elif item.get("id", "").startswith("fc_reasoned") and previous.get("type") not in _BEFORE_A_CALL:
                return "a call came without its reasoning item"
            calls = item.get("tool_calls") or [item] * (item.get("type") == "function_call")
            waiting.update(call.get("call_id") or call["id"] for call in calls)
            previous = item
        return None


_BEFORE_A_CALL = ("reasoning", "function_call")


class ModelServer(ThreadingHTTPServer):
    """`answer` gives the reply to a request. By default it takes the next of `replies`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.requests, self.rejected = [], [], []
        self.answer = lambda request: self.replies.pop(0)
        self.window, self.listing, self.listing_reply = None, {}, Reply()
        self.numbers = count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def model(self, **settings):
        return {"name": "local/model", "base_url": self.url, **settings}

    def decide(self, request):
        self.requests.append(request)
        if self.window and request.tokens > self.window:
            self.rejected.append("too long")
            return failing(400, "The request is too long.", code="context_length_exceeded")
        if flaw := request.flaw():
            self.rejected.append(flaw)
            return failing(400, flaw)
        return self.answer(request)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send(self.server.listing_reply, json.dumps({"data": [{"id": "local/model", **self.server.listing}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        reply = self.server.decide(request)
        if reply.body is not None:
            return self._send(reply, json.dumps(reply.body))
        calls = [(f"call_{next(self.server.numbers)}", name, json.dumps(given)) for name, given in reply.calls]
        whole, pieces = (_chat if "messages" in body else _responses)(request, reply, calls)
        if not body.get("stream"):
            return self._send(reply, json.dumps(whole))
        lines = [f"data: {json.dumps(piece)}\n\n" for piece in pieces] + ["data: [DONE]\n\n"] * ("messages" in body)
        return self._send(reply, "".join(lines[:2] if reply.drop else lines), "text/event-stream")

    def _send(self, reply, text, kind="application/json"):
        self.send_response(reply.status)
        for name, value in {"content-type": kind, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _chat(request, reply, calls):
    head = {"id": "chat", "created": 1, "model": request.body["model"]}
    usage = {"prompt_tokens": request.tokens, "completion_tokens": 10, "total_tokens": request.tokens + 10}
    made = [{"id": id, "type": "function", "function": {"name": name, "arguments": text}} for id, name, text in calls]
    finish = "tool_calls" if calls and reply.finish == "stop" else reply.finish
    message = {"role": "assistant", "content": reply.text, "tool_calls": made or None}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(reply.text))]
    for index, call in enumerate(made):
        first, second = _halves(call["function"]["arguments"])
        deltas += [{"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": first}}]}]
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": second}}]}]
    pieces = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    pieces += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}]
    pieces += [{"choices": [], "usage": usage}] * bool(request.body.get("stream_options", {}).get("include_usage"))
    whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [{**head, "object": "chat.completion.chunk", **piece} for piece in pieces]


def _responses(request, reply, calls):
    output = [{"type": "reasoning", "id": f"rs_{calls[0][0]}", "summary": []}] if reply.reasoning else []
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append({"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": content})
    for id, name, text in calls:
        own = f"fc_{'reasoned_' * reply.reasoning}{id}"
        output.append({"type": "function_call", "id": own, "call_id": id, "name": name, "arguments": text})
    usage = {"input_tokens": request.tokens, "output_tokens": 10, "total_tokens": request.tokens + 10}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {"id": "resp", "object": "response", "status": "completed", "output": output, "usage": usage}
    pieces = [{"type": "response.created", "response": {"id": "resp", "output": []}}]
    pieces += [{"type": "response.output_text.delta", "delta": half} for half in _halves(reply.text)]
    pieces += [{"type": "response.output_item.done", "item": item} for item in output]
    return whole, [*pieces, {"type": "response.completed", "response": whole}]
