"""What the vendors' servers share: the script, the signatures, the caches and HTTP."""

import base64
import hashlib
import json
import os
import re
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, count
from unittest import mock

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass
class Say:
    """One reply. A call's arguments are a dict, or the exact text."""

    text: str = ""
    calls: list = field(default_factory=list)
    thought: str = "Let me think."
    cut: bool = False
    stream: str = "whole"
    """Or `dropped`, `stalled` or `endless`."""
    error: tuple | None = None
    """A status and a message."""


class Refused(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


def require(condition, message):
    if not condition:
        raise Refused(message)


@dataclass
class Seen:
    """A request in a form that is the same for all vendors, and its usage in tokens."""

    body: dict
    headers: dict
    path: str
    blocks: list = field(default_factory=list)
    """What is cached, in order: tools, the prompt, and each part of the conversation."""
    marks: list = field(default_factory=list)
    tools: dict = field(default_factory=dict)
    results: list = field(default_factory=list)
    texts: list = field(default_factory=list)
    thoughts: list = field(default_factory=list)
    images: int = 0
    streamed: bool = False
    read: int = 0
    written: int = 0
    output: int = 0

    def add(self, block):
        """A cache mark is no part of the content."""
        if isinstance(block, dict) and "cache_control" in block:
            self.marks.append(len(self.blocks))
            block = {key: value for key, value in block.items() if key != "cache_control"}
        self.blocks.append(json.dumps(block))

    @property
    def sizes(self):
        return list(accumulate(len(block) // 4 for block in self.blocks))

    @property
    def tokens(self):
        return self.sizes[-1]

    @property
    def prefixes(self):
        return list(accumulate(self.blocks, lambda so_far, block: hash((so_far, block)), initial=0))[1:]


def walk(schema):
    if isinstance(schema, dict | list):
        yield from [schema] if isinstance(schema, dict) else ()
        for inner in schema.values() if isinstance(schema, dict) else schema:
            yield from walk(inner)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


class Vendor(ThreadingHTTPServer):
    """A subclass has `read`, which checks a request and fills in a `Seen`; `write`; `error`; and `too_long`."""

    daemon_threads = True
    name, provider, root = "", None, ""
    content_type = "text/event-stream"
    least_cached, cache_step = 1024, 1

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"
        self.replies, self.requests, self.refusals = [], [], []
        self.answer = lambda seen: self.replies.pop(0)
        self.window, self.takes_images = 200_000, True
        self.numbers, self.cache, self.closing = count(1), set(), threading.Event()
        self.thought_for = {}
        """By call id, the reasoning that came with it, and must come back with it."""

    def __enter__(self):
        self.patches = ExitStack()
        self.patches.enter_context(mock.patch.dict(os.environ, self.variables()))
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.patches.close()
        self.closing.set()
        self.shutdown()
        self.server_close()

    def model(self, **settings):
        return {"name": self.name, "provider": self.provider, "base_url": self.url, **settings}

    def variables(self):
        return {}

    def sign(self, text):
        return base64.b64encode(hashlib.sha512(f"{type(self).__name__} {text}".encode()).digest()).decode()

    def calls(self, say, prefix="call_"):
        made = [(f"{prefix}{next(self.numbers)}", n, a if isinstance(a, str) else json.dumps(a)) for n, a in say.calls]
        self.thought_for |= {id: say.thought for id, _, _ in made if say.thought}
        return made

    def use_cache(self, seen):
        """Without being asked: the longest prefix that an earlier request had."""
        known = [size for size, prefix in zip(seen.sizes, seen.prefixes, strict=True) if prefix in self.cache]
        read = max(known, default=0) // self.cache_step * self.cache_step
        seen.read = read if read >= self.least_cached else 0
        self.cache.update(seen.prefixes)

    def use_marked_cache(self, seen):
        """Anthropic's: an entry is written at each mark, and looked for up to 20 blocks before each."""
        require(
            len(seen.marks) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(seen.marks)}."
        )
        sizes, prefixes = seen.sizes, seen.prefixes
        near = {index for mark in seen.marks for index in range(max(mark - 19, 0), mark + 1)}
        seen.read = max((sizes[index] for index in near if prefixes[index] in self.cache), default=0)
        large = [mark for mark in seen.marks if sizes[mark] >= self.least_cached]
        seen.written = max([seen.read, *(sizes[mark] for mark in large)]) - seen.read
        self.cache.update(prefixes[mark] for mark in large)

    def other(self, path, body):
        """The JSON for a request that is not for a reply, or None."""

    def frame(self, event):
        return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()

    def has_text(self, frame, text):
        return text.encode() in frame

    def respond(self, seen):
        """The status, the whole reply, and for a stream its events and the script's entry."""
        try:
            self.read(seen)
            require(seen.tokens <= self.window, self.too_long(seen.tokens))
            require(self.takes_images or not seen.images, "This model does not support image input.")
        except Refused as refusal:
            self.refusals.append(refusal.message)
            return refusal.status, self.error(refusal.status, refusal.message), None, None
        self.requests.append(seen)
        if (say := self.answer(seen)).error:
            return say.error[0], self.error(*say.error), None, None
        self.use_cache(seen)
        seen.output = len(say.text + say.thought + json.dumps(say.calls)) // 4
        whole, events = self.write(seen, say)
        return 200, whole, events if seen.streamed else None, say


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        found = self.server.other(self.path, None)
        self._start(200 if found else 404, "application/json")
        self.wfile.write(json.dumps(found or {}).encode())

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        seen = Seen(body, {name.lower(): value for name, value in self.headers.items()}, self.path)
        found = server.other(self.path, body)
        status, whole, events, say = (200, found, None, None) if found else server.respond(seen)
        self._start(status, "application/json" if events is None else server.content_type)
        try:
            if events is None:
                self.wfile.write(json.dumps(whole).encode())
            else:
                self._stream([server.frame(event) for event in events], say)
        except OSError:  # the client has left
            pass

    def _stream(self, frames, say):
        if say.stream == "whole":
            return self.wfile.write(b"".join(frames))
        first_text = next(
            index for index, frame in enumerate(frames) if self.server.has_text(frame, halves(say.text)[0])
        )
        self.wfile.write(b"".join(frames[: first_text + 1]))
        while say.stream == "endless" and not self.server.closing.is_set():
            self.wfile.write(frames[first_text])
        return self.server.closing.wait() if say.stream == "stalled" else None

    def _start(self, status, kind):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
