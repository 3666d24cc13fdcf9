"""Keep uv from rebuilding a project that is up to date on the host.

uv records when a project's files last changed and when its `src` was created. A copy cannot keep those two times. So if
uv's record is still valid on the host, it is rewritten with the copy's times.
"""

import ctypes
import json
import os
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from augments.sandbox.backends.local.policy import is_under
from augments.sandbox.workspace.gitdir import small_file

_WATCHED = ("pyproject.toml", "setup.py", "setup.cfg")
_AT_FDCWD, _STATX_BTIME, _BTIME_OFFSET = -100, 0x800, 80


def _uv_timestamp(nanoseconds: int) -> dict[str, int]:
    return dict(zip(("secs_since_epoch", "nanos_since_epoch"), divmod(nanoseconds, 10**9), strict=True))


def _creation_time(folder: Path) -> Any:
    """Return a folder's creation time as uv records it, or its inode if the file system has no such time."""
    found = ctypes.create_string_buffer(256)
    failed = ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(folder), 0, _STATX_BTIME, found)
    if failed or not struct.unpack_from("I", found)[0] & _STATX_BTIME:
        return folder.stat().st_ino
    seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
    return _uv_timestamp(seconds * 10**9 + nanoseconds)


def _current_record(project: Path, record: dict[str, Any], pin: Callable[[Path], Path] = Path) -> dict[str, Any]:
    changed = max((project / name).stat().st_ctime_ns for name in _WATCHED if (project / name).is_file())
    listed = record.get("directories", {})
    folders = {name: made and _creation_time(pin(project / name)) for name, made in listed.items()}
    return record | {"timestamp": _uv_timestamp(changed)} | ({"directories": folders} if folders else {})


def update(venv: Path, destination: Path, copies: Mapping[str, Path], pin: Callable[[Path], Path]) -> None:
    """Write updated records for `venv` into `destination`. `copies` maps each host folder to its copy.

    `pin` is given a folder of a copy, and returns the folder whose creation time the sandbox will see.
    """
    for origin in venv.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):  # then uv rebuilds, as it would have
            project = Path(os.path.realpath(unquote(urlsplit(json.loads(small_file(origin))["url"]).path)))
            record = json.loads(small_file(file := origin.with_name("uv_cache.json")))
            top = max((top for top in copies if is_under(str(project), top)), key=len)
            copy = copies[top] / project.relative_to(top)
            same = all(small_file(project / name) == small_file(copy / name) for name in _WATCHED)
            if same and file.resolve() == file and record == _current_record(project, record):
                (target := destination / file.relative_to(venv)).parent.mkdir(parents=True, exist_ok=True)
                target.write_text(json.dumps(_current_record(copy, record, pin)))
