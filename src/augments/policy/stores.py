"""Where secrets are kept on the host."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, NoReturn

from pydantic import ConfigDict, PrivateAttr

from augments.core.errors import CredentialError, unknown
from augments.core.registry import Registry
from augments.core.spec import Spec
from augments.policy.redaction import check_secret


class Secret:
    """A value that is hidden from `repr` and pickling. `reveal` returns it."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value

    def reveal(self) -> str:
        """The value itself."""
        return self._value

    def __repr__(self) -> str:
        return "Secret(...)"

    def __deepcopy__(self, memo: object) -> "Secret":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a secret cannot be pickled")


class CredentialStore(Spec):
    """Where secrets are kept. A subclass sets a `Literal` `type` and implements `get`.

    The `augments.credential_stores` entry point lets agent files name it.
    """

    model_config = ConfigDict(hide_input_in_errors=True)

    type: str
    """Which kind of store this is."""

    @abstractmethod
    def get(self, name: str) -> Secret:
        """The secret of this name. Raise `CredentialError` if there is none. This may block."""


class EnvironmentCredentialStore(CredentialStore):
    """Each secret is the host variable of its name."""

    type: Literal["env"] = "env"

    def get(self, name: str) -> Secret:
        if not (value := os.environ.get(name, "").strip()):
            raise CredentialError(f"the credential {name} needs the host variable of that name, which is not set")
        return Secret(check_secret(value))


class InMemoryCredentialStore(CredentialStore):
    """For a program that has its secrets already. It cannot be written to an agent file."""

    type: Literal["memory"] = "memory"
    _secrets: dict[str, Secret] = PrivateAttr(default_factory=dict)

    def __init__(self, secrets: Mapping[str, str] = {}, /, **settings: Any) -> None:
        super().__init__(**settings)
        for name, value in secrets.items():
            self.set(name, value)

    def get(self, name: str) -> Secret:
        if name not in self._secrets:
            raise CredentialError(unknown("secret", name, self._secrets))
        return self._secrets[name]

    def set(self, name: str, value: str) -> None:
        """Add or replace a secret, of 8 to 65,536 characters."""
        self._secrets[name] = Secret(check_secret(value))

    def remove(self, name: str) -> None:
        """Raise `CredentialError` if there is no such secret."""
        self.get(name)
        del self._secrets[name]

    def names(self) -> list[str]:
        """The names of its secrets, in order."""
        return sorted(self._secrets)


CREDENTIAL_STORES = Registry(
    CredentialStore,  # type: ignore[type-abstract]
    "credential store",
    {"env": f"{__name__}:EnvironmentCredentialStore", "file": "augments.policy.encrypted:EncryptedFileCredentialStore"},
    entry_points="augments.credential_stores",
)
