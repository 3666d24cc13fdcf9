"""Replace placeholders with secrets in requests, and secrets with placeholders in responses."""

import base64
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from augments.core.errors import CredentialError
from augments.policy.credentials import CredentialHandle
from augments.policy.detectors import PLACEHOLDER
from augments.policy.hosts import as_address, parse
from augments.policy.redaction import spellings
from augments.policy.stores import Secret
from augments.sandbox.network.rules import Refused

Headers = list[tuple[bytes, bytes]]


@dataclass(frozen=True)
class InjectedCredential:
    """A secret that the proxy uses on a sandbox's behalf."""

    handle: CredentialHandle
    secret: Secret
    placeholder: str = field(default_factory=lambda: PLACEHOLDER + secrets.token_hex(12))

    def __post_init__(self) -> None:
        if not self.secret.reveal().isprintable():
            raise CredentialError(f"the credential {self.handle.name} has a line break, so no header can carry it")

    def check(self, host: str, port: int, secure: bool, fetches: bool) -> None:
        handle = self.handle
        if handle.intent == "read" and not fetches:
            raise Refused(f"the credential {handle.name} is only for reading")
        named = any(rule.has_host(host) and rule.port == str(port) != "443" for rule in map(parse, handle.hosts))
        if not (secure or named or ((address := as_address(host)) and address.is_loopback)):
            raise Refused(f"the credential {handle.name} is not sent over plain HTTP unless its hosts name that port")

    def swap(self, name: bytes, value: bytes) -> bytes:
        """Replace only a whole token, user or password, so that the secret goes only where a server expects one."""
        placeholder, real = self.placeholder.encode(), self.secret.reveal().encode()
        scheme, _, token = value.rpartition(b" ")
        if name == b"authorization" and scheme.strip().lower() == b"basic":
            with suppress(ValueError):
                if placeholder in (parts := base64.b64decode(token).split(b":", 1)):
                    return b"Basic " + base64.b64encode(b":".join(real if p == placeholder else p for p in parts))
        elif token == placeholder and name in (b"authorization", (self.handle.header or "").lower().encode()):
            return value.removesuffix(token) + real
        return value


def git_helper(credentials: Iterable[InjectedCredential]) -> str:
    """Return a git credential helper that prints each host's placeholder. Host names have no shell metacharacters."""
    cases = []
    for credential in credentials:
        for rule in map(parse, credential.handle.hosts):
            name = rule.name or rule.sample
            places = f"host={name}" + (f"|host={name}:{rule.port}" if rule.port else "")
            cases.append(f"{places}) echo username=x-access-token; echo password={credential.placeholder};;")
    return f"!f() {{ while read -r line; do case $line in {' '.join(cases)} esac; done; }}; f"


def only_fetches(method: bytes, target: bytes) -> bool:
    """True if a request only reads. That includes git's fetch, which is a POST."""
    path = target.partition(b"?")[0]
    return method in (b"GET", b"HEAD", b"OPTIONS") or (method == b"POST" and path.endswith(b"/git-upload-pack"))


def inject(headers: Headers, credentials: Iterable[InjectedCredential]) -> tuple[Headers, list[InjectedCredential]]:
    """Return the headers with their secrets in place, and the credentials that were used."""
    used = []
    for credential in credentials:
        if (swapped := [(name, credential.swap(name, value)) for name, value in headers]) != headers:
            headers = swapped
            used.append(credential)
    return headers, used


class Mask:
    """Removes secrets from a response, even when one is split across chunks."""

    def __init__(self, credentials: Iterable[InjectedCredential], also: Mapping[bytes, bytes]) -> None:
        self._swaps = {
            s.encode(): credential.placeholder.encode()
            for credential in credentials
            for s in spellings(credential.secret.reveal())
        }
        self._swaps |= also
        self._pattern = re.compile(b"|".join(map(re.escape, sorted(self._swaps, key=len, reverse=True))))
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._swaps[found[0]], data)

    def feed(self, data: bytes) -> bytes:
        """Mask a chunk. A suffix that could be the start of a secret is held back. Empty `data` flushes it."""
        masked = self.whole(self._held + data)
        cut = min(self._partial_matches(masked), default=len(masked)) if data else len(masked)
        self._held = masked[cut:]
        return masked[:cut]

    def _partial_matches(self, data: bytes) -> Iterator[int]:
        for secret in self._swaps:
            at = data.find(secret[:1], max(len(data) - len(secret), 0))
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[:1], at + 1)
            if at >= 0:
                yield at
