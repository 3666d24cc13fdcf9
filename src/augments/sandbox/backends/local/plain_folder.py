"""A folder with a plain path, for a sandbox whose commands see the host's own paths.

A space in the path would break the `#!` lines of a virtual environment, and many build scripts. On macOS the state
folder is in "Application Support". The sandbox's files then go in /var/tmp, and its state folder links to them.
"""

import os
import re
import stat
from pathlib import Path

from augments.core.errors import StateError
from augments.core.locks import remove_tree

_PARENT = "/var/tmp"
"""Unlike /tmp and macOS's $TMPDIR, it is on disk, and files with old times are not cleaned out of it within days."""
_LINK = "elsewhere"
_LONGEST_TEMPORARY = 103 - len("/pymp-12345678/listener-12345678")
_NEEDS_QUOTES = re.compile(r"""[\s!"#$&'()*:;<>?\[\\\]`{|}]""")


def make(folder: Path) -> Path:
    """Return the sandbox's state folder if its path is plain, or else a new folder that only the user can enter."""
    return _elsewhere(folder) if _NEEDS_QUOTES.search(str(folder)) else folder


def shorten(folder: Path, temporary: str) -> str:
    """Return $TMPDIR, or a link to it if a socket in it would have too long a path, as a process pool's would."""
    if len(os.fsencode(temporary)) <= _LONGEST_TEMPORARY or (folder / _LINK).is_symlink():
        return temporary
    (link := _elsewhere(folder) / "tmp").symlink_to(temporary)
    return str(link)


def is_free(folder: Path) -> bool:
    """True if the folder's name in /var/tmp is unused. Any user who has seen that name can create it."""
    return not os.path.lexists(_plain(folder))


def _plain(folder: Path) -> Path:
    return Path(_PARENT).resolve() / f"augments-{folder.name}"


def _elsewhere(folder: Path) -> Path:
    plain = _plain(folder)
    (folder / _LINK).symlink_to(plain)  # first, so that a crash leaves nothing unrecorded
    try:
        plain.mkdir(0o700)
    except OSError as error:
        raise StateError(
            f"cannot make {plain}: {error.strerror}; set AUGMENTS_HOME to a folder with a short path and no spaces"
        ) from error
    return plain


def remove(folder: Path) -> bool:
    """Remove what was made elsewhere for this state folder. False means that a later sweep must try again."""
    try:
        found = (plain := (folder / _LINK).readlink()).lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid():  # else another user has taken a free name
            remove_tree(plain)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return True
