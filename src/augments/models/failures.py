"""Classify the errors of every provider's client as transient or permanent."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from augments.core.errors import ModelError
from augments.core.text import clip

NOT_JSON = "its reply is not the JSON that this API gives; check base_url and api"
ENDED_EARLY = "the stream ended before the reply did"
_MAX_DELAY = 60.0
_CONNECTION_ERRORS = {"APIConnectionError", "TransportError", "ClientConnectionError", "ClientPayloadError"}
_CONNECTION_ERRORS |= {"ConnectionError", "TimeoutError", "JSONDecodeError", "HTTPClientError", "ProtocolError"}
_REPLY_FIELDS = ("choices", "output", "usage")
_BUSY = re.compile(r"overloaded|rate.?limit|throttl", re.IGNORECASE)
_TRANSIENT = re.compile(r"server_error|api_error|internalServer|ended before|has no choices", re.IGNORECASE)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|model|prompt) length|(prompt|input) is too long"
    r"|exceeds? (the |your )?(available |model's |maximum )?context (window|size|limit|length)|request_too_large"
    r"|exceeds the maximum number of tokens|exceeded model token limit|(greater|longer) than the (model's )?context"
    r"|context length of only|`max_new_tokens` must be <=|reduce the length of the messages",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:(?:context|model|prompt) length (?:is|of only|of|\()|limit of|token limit:|n_ctx['\"]?:|context size \("
    r"|tokens allowed \(?|must be <=) ?(\d{3,9})|> (\d{3,9}) maximum"
)


class UpstreamError(Exception):
    """An error that a server sent in place of a reply, or in the middle of one."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(body.get("message"))
        self.body, self.code = body, body.get("code")


class NotStreamed(ConnectionError):
    """A stream had no events. The server may have ignored the request for one."""


class WholeReply(Exception):
    """Raised to get a reply that the client would discard: one that was not streamed, or is `incomplete`."""

    def __init__(self, body: dict[str, Any]) -> None:
        self.body = body

    @classmethod
    def unwrap(cls, error: Exception) -> dict[str, Any]:
        """Return the reply that this error wraps. If it wraps none, raise it."""
        for cause in causes(error):
            if isinstance(cause, cls):
                return cause.body
        raise error


class RequestRefused(ModelError):
    """The server rejected the request's content. `complaint` is its error message."""

    complaint = ""


@dataclass(frozen=True)
class Failure:
    summary: str
    status: int | None
    transient: bool
    busy: bool
    """Whether it is a rate limit or an overload."""
    unreachable: bool
    retry_after: float | None
    overflow: bool
    """Whether the request was too long. `window` is the limit, if the reply names it."""
    window: int | None

    def delay(self, attempt: int) -> float:
        """Seconds to wait. For a busy server, five retries take over 90 s, which outlasts a per-minute quota."""
        backoff = (4 if self.busy else 0.5) * 2.0 ** (attempt - 1) * random.uniform(0.75, 1)
        return round(min(backoff if self.retry_after is None else self.retry_after, _MAX_DELAY), 2)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = getattr(error, "original_exception", None) or error.__cause__


def diagnose(error: Exception) -> Failure:
    chain = list(causes(error))
    kinds = {kind.__name__ for link in chain for kind in type(link).__mro__}
    status = next((code for code in _codes(chain) if isinstance(code, int) and 400 <= code < 600), None)
    whole = " ".join(f"{link} {getattr(link, 'body', '')}" for link in chain)
    busy = status in (429, 529) or (status is None and bool(_BUSY.search(whole)))
    if status:
        transient = (status in (408, 429) or status >= 500) and "insufficient_quota" not in whole
    else:
        transient = busy or bool(kinds & _CONNECTION_ERRORS or _TRANSIENT.search(whole))
    overflow = status == 413 or (status != 429 and bool(_OVERFLOW.search(whole)))
    window = int(limit[limit.lastindex or 0]) if (limit := _WINDOW.search(whole)) else None
    unreachable = bool(kinds & {"ConnectError", "EndpointConnectionError"})
    return Failure(
        _summary(chain, status), status, transient, busy, unreachable, _retry_after(chain, whole), overflow, window
    )


def _codes(chain: list[BaseException]) -> Iterator[Any]:
    for link in chain:
        yield from (getattr(link, name, None) for name in ("status_code", "code"))
        if isinstance(body := getattr(link, "body", None), dict):
            yield body.get("code")
        if isinstance(response := getattr(link, "response", None), dict):  # botocore's
            yield response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _summary(chain: list[BaseException], status: int | None) -> str:
    if isinstance(error := chain[0], AttributeError) and error.name in _REPLY_FIELDS:
        # OpenAI's client passes on a web page or a stream as if it were the reply, and reading that then fails.
        return NOT_JSON
    bodies = (getattr(link, name, None) for link in chain for name in ("body", "details"))
    body = next((body for body in bodies if isinstance(body, dict)), {})
    detail = body["error"] if isinstance(body.get("error"), dict) else body
    texts = [str(link) for link in (chain if status else chain[:2][::-1]) if str(link)]
    text = str(detail.get("message") or next(iter(texts), type(chain[0]).__name__))
    if isinstance(metadata := detail.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's upstream
        text += f": {metadata.get('provider_name', 'its provider')} said {metadata['raw']}"
    text = clip(" ".join(text.split()), 600)
    return f"HTTP {status}: {text}" if status else text


def _retry_after(chain: list[BaseException], whole: str) -> float | None:
    for link in chain:
        value = str(getattr(getattr(link, "response", None), "headers", {}).get("retry-after", ""))
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value)
    return float(found[1]) if (found := re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", whole)) else None  # Gemini's
