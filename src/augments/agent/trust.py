"""What an agent file asks for beyond its own folder and the sandbox, and whether the user has agreed."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from augments.agent.walk import children, settings
from augments.core.documents import dotted
from augments.core.spec import Loc, Safe
from augments.core.state_dir import state_folder, write_whole
from augments.core.text import clip
from augments.sandbox.network.rules import Network
from augments.sandbox.workspace.hostgit import without_credentials
from augments.sandbox.workspace.store import blocks

_SECRET = ("extra_headers", "extra_query")
_ADDED_LATER = {Network: {"private", "ask"}}
"""Fields that the first release lacked. They are shown only when set, so that the hashes of an `Ask` stay valid."""


@dataclass(frozen=True)
class Ask:
    """A setting that needs trust. Stored trust records and runs hold hashes of its text, so never reword that."""

    loc: Loc
    value: str

    def __str__(self) -> str:
        return f"{dotted(self.loc)}: {self.value}"


def marker(model: type[BaseModel], name: str) -> Safe | None:
    """Return a field's `Safe` marker. A subclass that redeclares a field must mark it again, except for `type`."""
    if name == "type" and any(marker is not None for marker in map(_own_marker, model.__mro__[1:])):
        return Safe()
    return _own_marker(model, name)


def _own_marker(model: type, name: str = "type") -> Safe | None:
    field = getattr(model, "__pydantic_fields__", {}).get(name)
    return next((mark for mark in getattr(field, "metadata", ()) if isinstance(mark, Safe)), None)


def asks(value: Any, folder: Path, loc: Loc = ()) -> Iterator[Ask]:
    """Everything in a declaration that is not known to be safe. `folder` has its links resolved."""
    if isinstance(value, Path):
        real, home = Path(os.path.realpath(value)), Path(os.path.realpath(os.path.expanduser("~")))
        if not real.is_relative_to(folder):
            yield Ask(loc, f"{real}, outside the file's folder")
        elif home.is_relative_to(folder) and (home.is_relative_to(real) or str(real).startswith(f"{home}/.")):
            # An agent file in or above the home folder must not get the user's dotfiles without trust.
            yield Ask(loc, f"{real}, which holds settings of your home")
    elif isinstance(value, BaseModel):
        if "type" in type(value).model_fields and marker(type(value), "type") is None:
            yield Ask(loc, _shown(value, "type"))
        for name, held in settings(value):
            safe = marker(type(value), name)
            key = getattr(type(value).model_fields.get(name), "alias", None) or name
            if safe is None or (safe.unless and safe.unless(held)):
                yield Ask((*loc, key), _shown(value, name))
            else:
                yield from asks(held, folder, (*loc, key))
    else:
        for part, child in children(value):
            yield from asks(child, folder, (*loc, part))


def _shown(model: BaseModel, name: str) -> str:
    held = getattr(model, name)
    later = _ADDED_LATER.get(type(held))
    unset = {name: later - dict(settings(held)).keys()} if later else None
    value = model.model_dump(mode="json", include={name}, exclude=unset, fallback=repr).get(name, held)
    text = json.dumps(list(value) if name in _SECRET else value, ensure_ascii=False, default=repr)
    return " ".join(clip(without_credentials(text), 1000).split("\n"))


def fingerprint(path: Path, text: str, wanted: Iterable[Ask], referred: Iterable[Path]) -> str:
    """Return a hash of the file's content and location, the targets of its links, and each file that it refers to."""
    digest = hashlib.sha256(json.dumps([os.path.realpath(path), text, [str(ask) for ask in wanted]]).encode())
    for file in referred:
        content = hashlib.sha256()
        for block in blocks(file) if file.is_file() else ():
            content.update(block)
        digest.update(os.fsencode(os.path.realpath(file)) + b"\0" + content.digest())
    return digest.hexdigest()


def is_remembered(fingerprint: str) -> bool:
    return (state_folder("trusted") / fingerprint).exists()


def remember(fingerprint: str, path: Path) -> None:
    write_whole(state_folder("trusted") / fingerprint, json.dumps({"format": 1, "file": str(path.absolute())}).encode())
