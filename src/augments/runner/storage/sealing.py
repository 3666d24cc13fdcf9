"""Preserve items that a server needs unchanged: signed reasoning, and the signed URL of an image or a file.

If redaction would change an item, it is logged encrypted, with a key that stays in the state folder. It is decrypted
only to be sent to the model.
"""

import base64
import hashlib
import json
from functools import cached_property
from typing import Any

from augments.core.events import Item
from augments.policy.redaction import Redactor
from augments.runner.storage.event_log import mask_key

_PREFIX = "augments-sealed:"
_KINDS = ("reasoning", "input_image", "input_file")


class Sealer:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    @cached_property
    def _cipher(self) -> Any:
        from cryptography.fernet import Fernet

        return Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"reasoning {mask_key()}".encode()).digest()))

    def seal(self, item: Item) -> Item:
        if item.get("type") not in _KINDS or not self._redactor.value(item)[1]:
            return item
        # In hex, since base64 could by chance look like a key and be redacted.
        sealed = _PREFIX + base64.urlsafe_b64decode(self._cipher.encrypt(json.dumps(item).encode())).hex()
        return {"type": item["type"], "encrypted_content": sealed, "provider_data": {"origin": "sealed"}}

    def unseal(self, item: Item) -> Item:
        """Decrypt an item. If it was sealed in another state folder, that fails and the request leaves it out."""
        if isinstance(parts := item.get("output"), list) and item.get("type") == "function_call_output":
            return item | {"output": list(map(self.unseal, parts))}
        if item.get("type") not in _KINDS or not (text := item.get("encrypted_content") or "").startswith(_PREFIX):
            return item
        from cryptography.fernet import InvalidToken

        try:
            token = base64.urlsafe_b64encode(bytes.fromhex(text.removeprefix(_PREFIX)))
            return dict(json.loads(self._cipher.decrypt(token)))
        except (InvalidToken, ValueError):
            return item if item["type"] == "reasoning" else {"type": "input_text", "text": "[no longer available]"}
