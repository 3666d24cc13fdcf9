"""Handles: what an agent holds in place of a secret."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from augments.core.errors import CredentialError
from augments.core.spec import Spec
from augments.policy.encrypted import NAME, EncryptedFileCredentialStore
from augments.policy.hosts import Hosts, covers, normal_host, parse
from augments.policy.redaction import Redactor
from augments.policy.stores import CREDENTIAL_STORES, CredentialStore, Secret

SANDBOX = "sandbox"


class CredentialHandle(Spec):
    """Names a secret, and says who may use it, what for, and where."""

    model_config = ConfigDict(hide_input_in_errors=True)

    name: str = Field(pattern=NAME)
    """Its name in the store."""
    hosts: Hosts = Field(min_length=1)
    """Where it may be sent, such as `api.example.com`, `*.example.com` or `example.com:8443`."""
    subject: str = SANDBOX
    """Who may use it: `sandbox` for commands, a capability's id, or `agent` for the agent's own tools."""
    intent: str = "any"
    """For commands, `read` allows only requests that fetch. For a tool, a word that the tool must pass."""
    store: Annotated[CredentialStore, CREDENTIAL_STORES] = EncryptedFileCredentialStore()
    """Where the secret is kept. The default is the file that `augments secret` manages."""
    variable: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """Where commands find its placeholder. The default is its name."""
    header: str | None = Field(default=None, pattern=r"^[A-Za-z0-9-]+$")
    """A header that may carry it besides Authorization, such as x-api-key."""

    @model_validator(mode="after")
    def _is_bound(self) -> Self:
        if any(parse(host).name == "*" for host in self.hosts):
            raise ValueError("a credential must name its hosts; with * it could be sent to anyone")
        if self.subject == SANDBOX and self.intent not in ("any", "read"):
            raise ValueError("for the sandbox, the intent is `any` or `read`")
        return self


@dataclass(frozen=True)
class Caller:
    """The subject whose tool is running. The gate sets it."""

    subject: str
    redactor: Redactor
    record: Callable[[CredentialHandle, str], None]


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)


def with_credential(
    handle: CredentialHandle, *, host: str, intent: str = "any", subject: str | None = None
) -> AbstractContextManager[Secret]:
    """Provide the secret in a `with` block, if the handle allows this subject, intent and `host` or `host:port`.

    In a tool, the subject is that tool's own, and the run masks the secret from then on. If an exception that
    contains the secret leaves the block, it is replaced by a `CredentialError` with the secret masked.
    """
    caller = CALLER.get()
    return lend(handle, host=host, intent=intent, subject=caller.subject if caller else subject)


@contextmanager
def lend(handle: CredentialHandle, *, host: str, intent: str, subject: str | None) -> Iterator[Secret]:
    """Like `with_credential`, for a built-in capability. The subject is the capability, whichever tool is running.

    That matters for a subagent, whose capabilities start and check their calls inside its parent's tool call.
    """
    _check_use(handle, host, intent, subject)
    secret = handle.store.get(handle.name)
    if caller := CALLER.get():
        caller.redactor.add(secret.reveal())
        caller.record(handle, host)
    try:
        yield secret
    except Exception as error:
        redactor = Redactor([secret.reveal()], guess=False)
        if not any(redactor.text(f"{link} {link!r} {getattr(link, '__notes__', '')}").counts for link in _chain(error)):
            raise
        raise CredentialError(redactor.text(f"{type(error).__name__}: {error}").value) from None


def _check_use(handle: CredentialHandle, host: str, intent: str, subject: str | None) -> None:
    try:
        target = parse(host)
        name, port = normal_host(target.name or target.sample), int(target.port or 443)
    except ValueError:
        raise CredentialError(f"{host!r} is not a host") from None
    refusal = f"the credential {handle.name} is not for"
    if subject != handle.subject:
        raise CredentialError(f"{refusal} the subject {subject!r}")
    if not covers(handle.hosts, name, port):
        raise CredentialError(f"{refusal} {host}")
    if handle.intent not in ("any", intent):
        raise CredentialError(f"{refusal} the intent {intent!r}")


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    return chain
