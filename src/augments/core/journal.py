"""Append-only files of JSON lines."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Union

from pydantic import Field, TypeAdapter, ValidationError

from augments.core.durable import sync, write_all
from augments.core.errors import StateError
from augments.core.events import LOG_FORMAT, LOGGED, Event
from augments.core.state_dir import check_format


def append(path: Path, data: bytes, durable: bool = False) -> int:
    """Append all of `data` or nothing, and return the new file size. With `durable`, sync it to disk first."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            try:
                write_all(file.fileno(), [data])
                if durable:
                    sync([path] if size else [path, path.parent])
            except OSError:
                with suppress(OSError):
                    file.truncate(size)
                raise
            return size + len(data)
    except OSError as error:
        raise StateError(f"cannot write {path}: {error.strerror}") from error


def records(path: Path, format: int, size: int | None = None, start: int = 0) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record from `start` to `size`, with the offset of its end. An incomplete last line is skipped.

    A record's format version must be `format` or older.
    """
    end = start
    try:
        with path.open("rb") as file:
            file.seek(start)
            for line in file:
                end += len(line)
                if not line.endswith(b"\n") or (size is not None and end > size):
                    return
                if not line.strip():
                    continue
                try:
                    record = json.loads(line)
                    found = record["format"] if end == len(line) else record.get("format", format)
                    check_format(format if found in range(1, format) else found, format, path)
                except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                    if isinstance(error, ValueError) and (end == size or not file.read().strip(b"\0 \r\n")):
                        return  # a power cut can keep the end of a line and lose its middle
                    raise StateError(f"{_location(path, end)}: this line is damaged") from error
                yield end, record
    except OSError as error:
        raise StateError(f"cannot read {path}: {error.strerror}") from error


def _location(path: Path, end: int) -> str:
    """Return `path:line` for the line that ends at this offset."""
    line = path.read_bytes().count(b"\n", 0, end)
    return f"{path}:{line}"


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Union[LOGGED], Field(discriminator="type")])  # type: ignore[arg-type]  # noqa: UP007


def as_event(record: dict[str, Any]) -> Event:
    return _adapter().validate_python(record)


def events(path: Path) -> Iterator[Event]:
    return (event for _, event in events_from(path, 0))


def events_from(path: Path, start: int) -> Iterator[tuple[int, Event]]:
    """Each event from this offset on, with the offset of its end."""
    for end, record in records(path, LOG_FORMAT, start=start):
        try:
            yield end, as_event(record)
        except ValidationError as error:
            raise StateError(f"{_location(path, end)}: this line is damaged, or is from a newer version") from error
