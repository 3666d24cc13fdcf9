"""Secrets in one file, under a passphrase.

The file is JSON: `format`, then `salt`, `nonce` and `sealed` in hex, and `digest`. The key is scrypt of the
passphrase (N = 2**16, r = 8, p = 2), and `sealed` is AES-256-GCM of a JSON object of names and values. `digest` is
the SHA-256 of the other three. It adds no security. It only distinguishes a damaged file from a wrong passphrase.
"""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import PrivateAttr

from augments.core.errors import CredentialError, StateError, unknown
from augments.core.spec import HostPath
from augments.core.state_dir import check_format, state_folder, write_whole
from augments.policy.redaction import check_secret
from augments.policy.stores import CredentialStore, Secret

FORMAT = 1
NAME = r"^[A-Za-z_][A-Za-z0-9_.-]{0,127}$"
_CONTEXT = b"augments credentials 1"
_MAX_BYTES = 16 << 20


class EncryptedFileCredentialStore(CredentialStore):
    """Secrets in one encrypted file. The default one is what `augments secret` manages.

    A wrong passphrase is a `CredentialError`, and a damaged file a `StateError`. Neither changes the file.
    """

    type: Literal["file"] = "file"
    path: HostPath | None = None
    """The default is a file in the state folder."""
    passphrase_env: str = "AUGMENTS_PASSPHRASE"
    """The name of the host variable that holds the passphrase, unless one was given."""
    _passphrase: Secret | None = PrivateAttr(default=None)

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, passphrase: str | None = None, **settings: Any
    ) -> None:
        if path is not None:
            settings["path"] = path
        super().__init__(**settings)
        if passphrase is not None:
            self.unlock(passphrase)

    # Otherwise Pydantic would validate through `__init__`, and lose the folder that paths are relative to.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @property
    def file(self) -> Path:
        """Where the secrets are, with the default filled in and links resolved."""
        return Path(os.path.realpath(self.path or state_folder("credentials") / "secrets.json"))

    @property
    def locked(self) -> bool:
        """Whether it has no passphrase yet."""
        return not (self._passphrase or os.environ.get(self.passphrase_env))

    def unlock(self, passphrase: str) -> None:
        """Use this passphrase from now on. It is checked at the next use."""
        if not passphrase:
            raise CredentialError("a passphrase cannot be empty")
        self._passphrase = Secret(passphrase)

    def get(self, name: str) -> Secret:
        if name not in (held := self._read()):
            raise CredentialError(f"{unknown('secret', name, held)}. To add it: augments secret set {name}")
        return Secret(held[name])

    def names(self) -> list[str]:
        """The names of its secrets, in order."""
        return sorted(self._read())

    def set(self, name: str, value: str) -> None:
        """Add or replace a secret, of 8 to 65,536 characters."""
        if not re.fullmatch(NAME, name):
            raise CredentialError("a secret's name has letters, digits, _, . and -, such as GITHUB_TOKEN")
        with self._editing() as held:
            held[name] = check_secret(value)

    def remove(self, name: str) -> None:
        """Raise `CredentialError` if there is no such secret."""
        with self._editing() as held:
            if held.pop(name, None) is None:
                raise CredentialError(unknown("secret", name, held))

    def _cipher(self, salt: bytes) -> Any:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

        if self.locked:
            raise CredentialError(f"{self.file} needs its passphrase: set {self.passphrase_env}")
        given = self._passphrase.reveal() if self._passphrase else os.environ[self.passphrase_env]
        return AESGCM(Scrypt(salt, 32, 2**16, 8, 2).derive(os.fsencode(unicodedata.normalize("NFC", given))))

    def _read(self) -> dict[str, str]:
        from cryptography.exceptions import InvalidTag

        try:
            with self.file.open("rb") as file:
                stored = json.loads(file.read(_MAX_BYTES))
            check_format(stored["format"], FORMAT, self.file)
            salt, nonce, sealed = (bytes.fromhex(stored[key]) for key in ("salt", "nonce", "sealed"))
            if hashlib.sha256(salt + nonce + sealed).hexdigest() != stored["digest"]:
                raise ValueError
            return dict(json.loads(self._cipher(salt).decrypt(nonce, sealed, _CONTEXT)))
        except FileNotFoundError:
            return {}
        except InvalidTag:
            raise CredentialError(f"the passphrase for {self.file} is wrong") from None
        except OSError as error:
            raise StateError(f"cannot read {self.file}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise StateError(f"{self.file} is damaged, and was left as it is; restore it, or move it aside") from None

    @contextmanager
    def _editing(self) -> Iterator[dict[str, str]]:
        try:
            with FileLock(f"{self.file}.lock"):
                yield (held := self._read())
                salt, nonce = os.urandom(16), os.urandom(12)
                sealed = self._cipher(salt).encrypt(nonce, json.dumps(held).encode(), _CONTEXT)
                if 2 * len(sealed) > _MAX_BYTES - 1000:
                    raise CredentialError(f"{self.file} would be over its limit of {_MAX_BYTES >> 20} MiB")
                parts = {"salt": salt.hex(), "nonce": nonce.hex(), "sealed": sealed.hex()}
                digest = hashlib.sha256(salt + nonce + sealed).hexdigest()
                write_whole(self.file, json.dumps({"format": FORMAT, **parts, "digest": digest}).encode(), durable=True)
        except OSError as error:
            raise StateError(f"cannot write {self.file}: {error.strerror}") from None
