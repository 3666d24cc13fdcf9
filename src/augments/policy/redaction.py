"""Mask secrets in text. It is the last resort: a secret that never enters the sandbox needs no masking."""

import base64
import hmac
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote, quote_plus

from pydantic_core import to_jsonable_python

from augments.core.errors import CredentialError, ToolError
from augments.policy import detectors
from augments.policy.detectors import Span

T = TypeVar("T")

MIN_SECRET, MAX_SECRET = 8, 65536
_MASK = re.compile(r"\[REDACTED(?::[a-z_]{1,20}(?::[0-9a-f]{8})?)?\]")
_OPAQUE = ("image_url", "file_data", "encrypted_content")
_MAX_DEPTH = 200


class Redacted(NamedTuple, Generic[T]):
    """The result of masking. It never holds the secrets that were found."""

    value: T
    """The clean copy."""
    counts: dict[str, int]
    """How many were masked, by category."""


def holds_mask(text: str) -> bool:
    """True if the text has a tagged mask. Only a run makes those."""
    return any(mask.count(":") == 2 for mask in _MASK.findall(text))


def check_secret(secret: str) -> str:
    if not MIN_SECRET <= len(secret.strip()) <= MAX_SECRET:
        raise CredentialError(
            f"a secret must have {MIN_SECRET} to {MAX_SECRET:,} characters: masking a shorter one would also mask "
            "ordinary text, and so give it away"
        )
    return secret


def spellings(secret: str) -> set[str]:
    """Return the secret's encodings: in a URL, in JSON, in hex, and at each offset in base64."""
    data, escaped = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
    found = {
        secret,
        quote(data, safe=""),
        quote(data),
        quote_plus(data),
        escaped,
        escaped.replace("/", "\\/"),
        data.hex(),
    }
    found |= {re.sub(r"%..", lambda code: code[0].lower(), quote(data, safe="")), data.hex().upper()}
    for unsafe, digits in product(("<>&", "<>&='", "<>&'+`"), "xX"):  # as Go, Gson and .NET write JSON
        found.add(escaped.translate({ord(letter): f"\\u{ord(letter):04{digits}}" for letter in unsafe}))
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + data).decode()
        certain = encoded[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6]
        found |= {certain, certain.replace("+", "-").replace("/", "_")}
    return found | {line.strip() for line in secret.splitlines() if len(line.strip()) >= 16 and "-----" not in line}


class Redactor:
    """With a `key`, each mask gets a tag that `restore` uses. With `guess` off, only known secrets are masked."""

    def __init__(
        self, secrets: Iterable[str] = (), *, key: Callable[[], str] | None = None, guess: bool = True
    ) -> None:
        self._known: frozenset[str] = frozenset()
        self._key, self._guess = key and cache(key), guess
        self._masked: dict[str, str] = {}
        for secret in [secrets] if isinstance(secrets, str) else secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        self._known |= spellings(check_secret(secret).strip())

    def _spans(self, text: str) -> Iterator[Span]:
        for spelling in self._known:
            at = text.find(spelling)
            while at >= 0:
                yield at, at + len(spelling), "known"
                at = text.find(spelling, at + len(spelling))
        if self._guess:
            # A mask reads like an assignment to `token`, so it is blanked out for the detectors.
            yield from detectors.find(_MASK.sub(lambda found: "[" * len(found[0]), text))

    def _mask(self, secret: str, category: str) -> str:
        if self._key is None:
            return f"[REDACTED:{category}]"
        tag = hmac.digest(self._key().encode(), secret.encode(errors="replace"), "sha256")[:4].hex()
        mask = f"[REDACTED:{category}:{tag}]"
        self._masked[mask] = secret
        return mask

    def _merged_spans(self, text: str) -> list[Span]:
        """Return the spans in order. Overlapping ones are merged, and keep the category of the first."""
        merged: list[Span] = []
        for start, end, category in sorted(self._spans(text), key=lambda span: span[0]):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1]), merged[-1][2]
            else:
                merged.append((start, end, category))
        return merged

    def text(self, text: str) -> Redacted[str]:
        if len(text) < MIN_SECRET:
            return Redacted(text, {})
        merged = self._merged_spans(text)
        parts, at = [], 0
        for start, end, category in merged:
            parts += [text[at:start], self._mask(text[start:end], category or "private_key")]
            at = end
        return Redacted("".join([*parts, text[at:]]), dict(Counter(span[2] for span in merged if span[2])))

    def value(self, value: Any) -> Redacted[Any]:
        """A clean copy of any value. An object that holds a secret comes back as plain data."""
        counts = Counter[str]()
        return Redacted(self._clean(value, "", counts, ()), dict(counts))

    def _clean(self, value: Any, name: str, counts: Counter[str], above: tuple[int, ...]) -> Any:
        is_opaque = name in _OPAQUE and isinstance(value, str) and len(value) > 1000
        if value is None or isinstance(value, int | float) or is_opaque:
            return value
        if isinstance(value, str):
            clean, found = self.text(value)
            if self._guess and not found and detectors.is_sensitive(name, value):
                clean, found = self._mask(value, "assignment"), {"assignment": 1}
            counts.update(found)
            return clean if found else value
        if isinstance(value, bytes):
            return self._clean(value.decode("latin-1"), name, counts, above).encode("latin-1")
        if id(value) in above or len(above) > _MAX_DEPTH:
            return "[REDACTED:too_deep]"
        above = (*above, id(value))
        if isinstance(value, Mapping):
            return {self._clean(k, "", counts, above): self._clean(v, str(k), counts, above) for k, v in value.items()}
        if type(value) in (list, tuple, set, frozenset):
            return type(value)(self._clean(item, name, counts, above) for item in value)
        before = counts.total()
        clean = self._clean(to_jsonable_python(value, fallback=str, bytes_mode="base64"), name, counts, above)
        return value if counts.total() == before else clean

    def restore(self, text: str, original: str) -> str:
        """Replace the masks in `text` with their secrets. Only secrets that `original` holds are restored."""
        if "[REDACTED" not in text:
            return text
        self.text(original)

        def unmask(found: re.Match[str]) -> str:
            if (secret := self._masked.get(found[0])) is not None and secret in original:
                return secret
            if found[0] in original or (secret is None and found[0].count(":") < 2 and not self.text(original).counts):
                return found[0]
            raise ToolError(f"{found[0]} is a mask for a secret that this file does not hold; leave that line as it is")

        return _MASK.sub(unmask, text)


class StreamRedactor:
    """Masks text that comes in pieces. It holds back what may be the start of a secret, which is mostly one word."""

    _CONTEXT, _HOLD_BACK = 1000, 16_000

    def __init__(self, redactor: Redactor) -> None:
        self._redactor, self._text = redactor, ""
        self._done = 0
        """How much of the text has been returned. That part is kept only as context."""

    def feed(self, piece: str, last: bool = False) -> str:
        text = self._text = self._text + piece
        if (end := len(text) if last else self._safe_end(text)) <= self._done:
            return ""
        parts, at, spans = [], self._done, self._redactor._merged_spans(text)
        for start, stop, category in spans:
            if stop > end:
                end = max(min(end, start), at)
                break
            if stop > at:
                parts += [text[at:start], self._redactor._mask(text[start:stop], category or "private_key")]
                at = stop
        cut = max(end - self._CONTEXT, 0)
        is_in_key = cut and any(
            kind in ("", "private_key") and start - 300 < cut < stop + 300 for start, stop, kind in spans
        )
        marker = "-----BEGIN " + "PRIVATE KEY-----\n" if is_in_key else ""  # in place of the one that is cut off
        self._text, self._done = marker + text[cut:], len(marker) + end - cut
        return "".join([*parts, text[at:end]])

    def _safe_end(self, text: str) -> int:
        end = len(text)
        if self._redactor._guess:
            end += detectors.undecided_from(tail := text[-self._HOLD_BACK :]) - len(tail)
        for known in self._redactor._known:
            at = max(len(text) - len(known), -1)
            while (at := text.find(known[0], at + 1, end)) >= 0 and not known.startswith(text[at:]):
                pass
            end = end if at < 0 else at
        return end


def redact_text(text: str, *, secrets: Iterable[str] = ()) -> Redacted[str]:
    """Mask `secrets`, also in their usual encodings, and whatever looks like a secret. It takes linear time."""
    return Redactor(secrets).text(text)


def redact_value(value: Any, *, secrets: Iterable[str] = ()) -> Redacted[Any]:
    """As `redact_text`, for every text in a value. An object that holds a secret comes back as plain data."""
    return Redactor(secrets).value(value)
