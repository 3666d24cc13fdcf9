"""The supervisor: what runs on the remote machine, outside the sandbox. Python 3.8 or later, standard library only.

It shares one connection with the worker, and uses the worker's frame format. A frame's call number says which of the
two it is for. The supervisor wraps the worker's output, so a sandbox cannot forge the supervisor's frames.
"""

from __future__ import annotations

import zlib
from typing import Any

from augments.sandbox.worker import frames

SUPERVISOR, WORKER, PING = range(3)


def pack(stream_id: int, kind: int, data: bytes) -> list[bytes]:
    """Split data into frames. The last is of `kind`, and any before it are DATA."""
    *most, last = [data[at : at + frames.CHUNK] for at in range(0, len(data) or 1, frames.CHUNK)]
    return [*(frames.frame(stream_id, frames.DATA, piece) for piece in most), frames.frame(stream_id, kind, last)]


def message(kind: int, value: Any, body: bytes = b"") -> list[bytes]:
    """Return the frames of a request to the supervisor, or of its answer."""
    return pack(SUPERVISOR, kind, zlib.compress(frames.record(value) + body, 1))


def parse_message(data: bytes | bytearray) -> tuple[Any, bytes]:
    line, _, body = zlib.decompress(data).partition(b"\n")
    return frames.parse_record(line), body
