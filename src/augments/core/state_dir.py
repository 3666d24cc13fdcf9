"""The state folder: runs, stored file contents and live sandboxes."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from augments.core.durable import make_folders, sync, write_new
from augments.core.errors import StateError

APPLYING = "applying"
"""The folder with a journal for each apply that has not ended."""


def state_root() -> Path:
    return Path(os.path.realpath(os.path.expanduser(os.environ.get("AUGMENTS_HOME") or user_data_path("augments"))))


def state_folder(name: str) -> Path:
    """Return a subfolder of the state folder, accessible only to the user. It is created on first use."""
    root = state_root()
    if os.path.isdir(folder := root / name):
        return folder
    try:
        make_folders(root, 0o700)
        make_folders(folder, 0o700)
    except OSError as error:
        raise StateError(
            f"cannot keep state in {root}: {error.strerror}; set AUGMENTS_HOME to a folder that you can write"
        ) from error
    return folder


def identity(name: str) -> str:
    """Return a random string that is created once for each name, and kept in the state folder."""
    file = state_folder("identity") / name
    with suppress(FileExistsError):
        file.symlink_to(secrets.token_hex(16))  # creating a link is atomic
        sync([file.parent])
    return str(file.readlink())


def write_whole(path: Path, data: bytes, mode: int = 0o600, durable: bool = False) -> None:
    """Replace a file atomically. With `durable`, the new content also survives a power cut."""
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        write_new(draft, [data], mode)
        if durable:
            sync([draft])
        draft.replace(path)
        if durable:
            sync([path.parent])
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def check_format(found: object, known: int, what: object) -> None:
    if found != known:
        raise StateError(f"{what} has format {found!r}, and this version of augments reads {known}; upgrade it")
