"""augments secret"""

import sys
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from augments.cli.display.terminal import say, show
from augments.cli.prompts import unlock
from augments.core.errors import CredentialError
from augments.core.text import decode

if TYPE_CHECKING:
    from augments.policy.encrypted import EncryptedFileCredentialStore

app = typer.Typer(help="Keep secrets in an encrypted file. AUGMENTS_PASSPHRASE unlocks it.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]
Store = Annotated[Path | None, typer.Option(metavar="FILE", help="Use this file instead of the default.")]


def _open(path: Path | None, creating: bool = False) -> "EncryptedFileCredentialStore":
    from augments.policy.encrypted import EncryptedFileCredentialStore

    unlock(store := EncryptedFileCredentialStore(path), creating=creating)
    return store


@app.command("set", context_settings={"allow_extra_args": True})
def set_secret(context: typer.Context, name: Name, store: Store = None) -> None:
    """Add or replace a secret. Its value is typed at a prompt, or piped."""
    if context.args:
        raise CredentialError("a value on the command line would stay in your history; type it or pipe it")
    opened = _open(store, creating=True)
    try:
        value = getpass(f"Value of {name}: ") if sys.stdin.isatty() else decode(sys.stdin.buffer.read(1 << 20))
    except UnicodeError:
        raise CredentialError("the value is not UTF-8 or UTF-16 text") from None
    opened.set(name, value.strip())
    say(f"set {name}")


@app.command("list")
def list_secrets(store: Store = None) -> None:
    """Print the names of the secrets."""
    for name in _open(store).names():
        show(name)


@app.command()
def remove(name: Name, store: Store = None) -> None:
    """Delete a secret."""
    _open(store).remove(name)
    say(f"removed {name}")
