"""Keep commands from filling the memory where there is no cgroup: the worker monitors what they use."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import suppress

from .processes import Tree

_FASTEST = 8 << 30
"""The assumed maximum growth in bytes per second. It determines how often to check."""


class MemoryWatch:
    """While all commands together are over the limit, the largest process is killed, as the kernel would do it."""

    def __init__(self, limit: int) -> None:
        self._limit, self._killed = limit, 0
        threading.Thread(target=self._watch, daemon=True).start()

    def kills(self) -> int:
        return self._killed

    def _watch(self) -> None:
        used = 0
        while True:
            time.sleep(min(max((self._limit - used) / _FASTEST, 0.05), 1))
            sizes = {pid: _size(pid, "status", b"RssAnon:", b"RssShmem:") or 0 for pid in Tree().members()}
            # RSS is cheap to read, but counts a shared page once for each process.
            if sum(sizes.values()) > self._limit:
                shares = {pid: _size(pid, "smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:") for pid in sizes}
                sizes.update({pid: share for pid, share in shares.items() if share is not None})
            if (used := sum(sizes.values())) > self._limit:
                self._killed += 1
                with suppress(OSError):
                    os.kill(max(sizes, key=sizes.__getitem__), signal.SIGKILL)


def _size(pid: int, name: str, *fields: bytes) -> int | None:
    """Add up some fields of a file in /proc. None means that they are hidden, or that this kernel has none."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            found = [int(line.split()[1]) << 10 for line in file if line.startswith(fields)]
    except (FileNotFoundError, ProcessLookupError):
        return None if os.path.exists(f"/proc/{pid}/exe") else 0
    except OSError:
        return None
    return sum(found) if found else None
