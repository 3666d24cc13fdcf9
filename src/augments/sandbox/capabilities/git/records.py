"""Git's output as types, and the parsers that make them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

Kind = Literal["added", "modified", "deleted", "renamed", "copied", "untracked", "conflicted"]


@dataclass(frozen=True)
class FileChange:
    """One change to a file. A file that was changed again after it was staged has two."""

    path: str
    """From the top of the repository."""
    kind: Kind
    staged: bool = False
    old_path: str | None = None
    """Where a renamed or copied file came from."""


@dataclass(frozen=True)
class Status:
    """The state of a repository."""

    branch: str | None
    """None on a detached HEAD."""
    commit: str | None
    """None before the first commit."""
    changes: tuple[FileChange, ...]
    stash_count: int


@dataclass(frozen=True)
class Commit:
    """One commit. `author`, `email` and `date` are the author's, and not the committer's."""

    hash: str
    author: str
    email: str
    date: datetime
    message: str


@dataclass(frozen=True)
class Branch:
    """A branch, with the commit that it is at. A remote's has a name such as `origin/main`."""

    name: str
    commit: str
    current: bool
    remote: bool


LOG_FORMAT = "%H%n%an%n%ae%n%aI%n%B"
REF_FORMAT = "%(HEAD)%(objectname) %(refname) %(symref)"
_KINDS: dict[str, Kind] = {"A": "added", "D": "deleted", "R": "renamed", "C": "copied"}
_FIELDS_BEFORE_PATH = {"1": 8, "2": 9, "u": 10, "?": 1}


def status(text: str, stash_count: int) -> Status:
    """Read `git status --porcelain=v2 --branch -z`."""
    headers: dict[str, str] = {}
    changes: list[FileChange] = []
    records = iter(text.split("\0")[:-1])
    for record in records:
        if record[0] == "#":
            _, key, value = record.split(" ", 2)
            headers[key] = value
        else:
            changes += _changes(record, old_path=next(records) if record[0] == "2" else None)
    branch, head = headers["branch.head"], headers["branch.oid"]
    return Status(
        branch=None if branch == "(detached)" else branch,
        commit=None if head == "(initial)" else head,
        changes=tuple(changes),
        stash_count=stash_count,
    )


def _changes(record: str, old_path: str | None) -> Iterator[FileChange]:
    *fields, path = record.split(" ", _FIELDS_BEFORE_PATH[record[0]])
    if record[0] in "u?":
        yield FileChange(path, "conflicted" if record[0] == "u" else "untracked")
        return
    for code, staged in zip(fields[1], (True, False), strict=True):
        if code != ".":
            yield FileChange(path, _KINDS.get(code, "modified"), staged, old_path if code in "RC" else None)


def commit(record: str) -> Commit:
    """Read one record of `LOG_FORMAT`."""
    hash, author, email, date, message = record.split("\n", 4)
    try:
        when = datetime.fromisoformat(date)
    except ValueError:  # old histories have commits with broken dates
        when = datetime.fromtimestamp(0, UTC)
    return Commit(hash, author, email, when, message.rstrip("\n"))


def branches(text: str) -> list[Branch]:
    """Read lines of `REF_FORMAT`. An alias such as `origin/HEAD` is skipped."""
    found = []
    for line in text.split("\n")[:-1]:
        head, ref, alias_of = line[1:].split(" ")
        if not alias_of:
            name = ref.split("/", 2)[2]
            found.append(Branch(name, head, current=line[0] == "*", remote=ref.startswith("refs/remotes/")))
    return found
