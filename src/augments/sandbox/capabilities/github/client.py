"""An HTTP client for one repository in GitHub's REST API, with retries, redirects and rate limits."""

import asyncio
import json
import math
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from augments.core.errors import ToolError
from augments.core.tasks import active_timeout
from augments.policy.hosts import is_loopback
from augments.policy.stores import Secret

MAX_REPLY, MAX_PAGES = 32 * 1024**2, 50
_ATTEMPTS, _DEADLINE = 4, 60
_BURST = 10
"""After this many writes, later writes are sent at least a second apart."""
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28", "User-Agent": "augments"}
_UNKNOWN = "It may or may not have been done, and was not sent again. Look before you repeat it."
_HINTS = {401: "the token is wrong or has expired", 404: "it does not exist, or the token may not see it"}

Unlock = Callable[[str, str], AbstractContextManager[Secret]]
"""Gives the token for a URL and an intent."""


class Client:
    def __init__(self, base_url: str, repo: str, unlock: Unlock, max_wait: float) -> None:
        self._base, self._repo_url = httpx2.URL(f"{base_url}/"), f"{base_url}/repos/{repo}"
        self._unlock, self._max_wait = unlock, max_wait
        timeout = httpx2.Timeout(30, connect=10)
        self._http = httpx2.AsyncClient(headers=_HEADERS, timeout=timeout, trust_env=not is_loopback(base_url))
        self._serial = asyncio.Lock()
        self._limited_until = self._last_write = 0.0
        self._writes = 0

    async def close(self) -> None:
        await self._http.aclose()

    async def request(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """The reply's JSON, or None for an empty one. `path` starts from the repository."""
        async with self._serial:
            return (await self._exchange(method, httpx2.URL(self._repo_url + path), body))[1]

    async def items(self, path: str, query: dict[str, Any]) -> AsyncGenerator[Any]:
        """Yield each item of a list, following its `Link` headers."""
        url = httpx2.URL(self._repo_url + path, params=query | {"per_page": 100})
        for _ in range(MAX_PAGES):
            async with self._serial:
                reply, data = await self._exchange("GET", url, None)
            if not isinstance(data, list | None):
                raise ToolError(f"GitHub's reply to GET {url.path} is not a list")
            for item in data or ():
                yield item
            if "next" not in reply.links:
                return
            url = self._same_api(reply.url.join(reply.links["next"]["url"]))
        raise ToolError(f"the list is over the limit of {MAX_PAGES} requests; for issues, filter by state or label")

    def _same_api(self, url: httpx2.URL) -> httpx2.URL:
        if not str(url).startswith(str(self._base)):
            raise ToolError(f"GitHub points to {str(url)[:200]}, outside {self._base}; the token does not go there")
        return url

    async def _redirected(self, reply: httpx2.Response, is_repo_url: bool) -> httpx2.URL:
        """A repository that was renamed is followed. An issue that was moved to another is not."""
        url = self._same_api(reply.url.join(reply.headers["location"]))
        if reply.request.method != "GET" and reply.status_code not in (307, 308):
            raise ToolError(f"nothing was done: GitHub says that this has moved to {url}")
        if not is_repo_url:
            repo = (await self._exchange("GET", httpx2.URL(self._repo_url), None))[1] or {}
            prefixes = (f"repositories/{repo.get('id')}/", f"repos/{repo.get('full_name')}/")
            if not url.path.removeprefix(self._base.path).startswith(prefixes):
                raise ToolError(f"this has moved to another repository: {url}")
        return url

    async def _exchange(self, method: str, url: httpx2.URL, body: Any) -> tuple[httpx2.Response, Any]:
        """A write is sent again only if GitHub said that it did not do it: at a rate limit, or by a redirect."""
        what, writing, is_repo_url = f"{method} {url.path}", method != "GET", url == self._repo_url
        problem, failures = "", 0
        for attempt in range(_ATTEMPTS):
            await self._wait(writing, backoff=0.25 * 2**failures if failures else 0)
            try:
                reply, content = await self._send(method, url, body)
            except (httpx2.HTTPError, TimeoutError) as error:
                problem = f"{what} got no reply from {url.host}: {str(error) or type(error).__name__}"
                failures += 1
                if writing:
                    unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
                    raise ToolError(f"{problem}. {'Nothing was sent.' if unsent else _UNKNOWN}") from None
                continue
            data, status = _parse(content), reply.status_code
            limited = self._note_limit(reply, data, attempt)
            if reply.is_success and not isinstance(data, bytes):
                return reply, data
            if reply.is_success:
                advice = _UNKNOWN if writing else "On GitHub Enterprise Server, base_url ends in /api/v3."
                raise ToolError(f"the reply to {what} is not JSON. {advice}")
            problem = f"GitHub answered {what} with {status}: {_explain(reply, data)}"
            if reply.has_redirect_location:
                url = await self._redirected(reply, is_repo_url)
            elif status >= 500 and not writing:
                failures += 1
            elif not limited:
                raise ToolError(f"{problem}. {_UNKNOWN}" if status >= 500 else problem)
        raise ToolError(f"{problem} (after {_ATTEMPTS} tries)")

    async def _wait(self, writing: bool, backoff: float) -> None:
        if (limited := self._limited_until - time.time()) > self._max_wait:
            raise ToolError(
                f"GitHub's rate limit is reached, so this was not done; try again in {math.ceil(limited)} s"
            )
        self._writes += writing
        pause = self._last_write + 1 - time.time() if writing and self._writes > _BURST else 0
        await asyncio.sleep(max(limited, pause, backoff))
        if writing:
            self._last_write = time.time()

    async def _send(self, method: str, url: httpx2.URL, body: Any) -> tuple[httpx2.Response, bytes]:
        with self._unlock(str(url), "read" if method == "GET" else "write") as token:
            if not (token.reveal().isascii() and token.reveal().isprintable()):
                raise ToolError("the token has an invalid character, such as a byte-order mark; save it again")
            headers, content = {"Authorization": f"Bearer {token.reveal()}"}, bytearray()
            async with active_timeout(_DEADLINE), self._http.stream(method, url, json=body, headers=headers) as reply:
                async for piece in reply.aiter_bytes():
                    content += piece
                    if len(content) > MAX_REPLY:
                        raise ToolError(f"GitHub's reply is over the limit of {MAX_REPLY >> 20} MiB")
        return reply, bytes(content)

    def _note_limit(self, reply: httpx2.Response, data: Any, attempt: int) -> bool:
        """Record when the next request may be sent. Return whether a rate limit refused this one."""
        headers, waits = reply.headers, []
        with suppress(KeyError, ValueError):
            waits.append(float(int(headers["retry-after"])))
        if headers.get("x-ratelimit-remaining") == "0":
            with suppress(KeyError, ValueError):  # by GitHub's clock, since ours may be off
                now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
                waits.append(int(headers["x-ratelimit-reset"]) - now)
        said = reply.status_code == 403 and (bool(waits) or "rate limit" in _explain(reply, data).lower())
        refused = said or reply.status_code == 429
        if waits or refused:
            self._limited_until = time.time() + max(waits, default=60 * 2**attempt)
        return refused


def _parse(content: bytes) -> Any:
    """Parse JSON. Content that is not JSON is returned as bytes."""
    try:
        return json.loads(content) if content.strip() else None
    except (ValueError, RecursionError):
        return content


def _explain(reply: httpx2.Response, data: Any) -> str:
    data = data if isinstance(data, dict) else {}
    parts = [data.get("message") or reply.reason_phrase]
    for error in data["errors"] if isinstance(data.get("errors"), list) else ():
        known = isinstance(error, dict) and (error.get("message") or f"{error.get('field')} is {error.get('code')}")
        parts.append(known or error)
    if reply.status_code == 403 and (needed := reply.headers.get("x-accepted-github-permissions")):
        parts.append(f"the token needs {needed}")
    return "; ".join(map(str, filter(None, [*parts, _HINTS.get(reply.status_code)])))[:1000]
