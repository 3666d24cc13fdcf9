"""Workspace paths: relative, with `/`, and `.` for the workspace itself."""

import re

# Names that some file system treats as `.git`: NTFS drops trailing dots and has short names and
# streams, and HFS+ ignores some invisible characters.
_GIT = re.compile(r"(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])", re.IGNORECASE)
_REF = re.compile(r"(^|/)\.git/(HEAD|packed-refs|refs/heads/.+|reftable/tables\.list)$")
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def in_git(path: str) -> bool:
    return bool(_GIT.search(path if path.isascii() else _INVISIBLE.sub("", path)))


def is_ref(path: str) -> bool:
    """Whether git keeps a branch or HEAD in this file. A commit changes one of them."""
    return ".git/" in path and bool(_REF.search(path))


def is_plain(path: object) -> bool:
    """Whether this names something strictly inside the workspace, with no `..` or other detour."""
    return isinstance(path, str) and "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "."


def parents(path: str) -> list[str]:
    """The folders that hold a workspace path, from '.' down."""
    parts = path.split("/")
    return [] if path == "." else [".", *("/".join(parts[:depth]) for depth in range(1, len(parts)))]


def join(folder: str, name: str) -> str:
    return name if folder == "." else folder if name == "." else f"{folder.rstrip('/')}/{name}"


def within(path: str, folder: str) -> str | None:
    """`path` as seen from `folder`, or None if it is not in there."""
    if folder == ".":
        return path
    return "." if path == folder else path[len(folder) + 1 :] if path.startswith(folder + "/") else None
