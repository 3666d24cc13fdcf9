"""How the worker gets into a sandbox: a short program reads the rest from its stdin."""

import asyncio
import marshal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from types import CodeType
from typing import Any, Literal, Protocol

from augments.sandbox import worker

BOOTSTRAP = (
    "import sys,marshal;i=sys.stdin.buffer.raw;n=int(i.read(10));b=b''\n"
    "while len(b)<n:b+=i.read(n-len(b)) or sys.exit()\n"
    "b,roots,sources=marshal.loads(b);exec(b)"
)
"""The program for `python -c` that reads the worker from stdin and runs it."""

_MODULES: tuple[str, ...] = ("frames", "calls", "libproc", "supervised", "processes", "disk", "pump", "commands")
_MODULES += ("ports", "files", "trees", "inotify", "memory", "renames", "scanning", "main")
_LOADER = """
import gc
gc.disable()
if sources:
    package = sys.modules["worker"] = type(sys)("worker")
    package.__path__ = []
for name, source in sources:
    module = sys.modules["worker." + name] = type(sys)("worker." + name)
    module.__package__ = "worker"
    exec(compile(source, name, "exec") if isinstance(source, str) else source, module.__dict__)
module = sys.modules["worker.main"]
b = sources = source = None
gc.enable()
module.main(roots)
"""


@cache
def _sources(compiled: bool) -> list[tuple[str, Any]]:
    def load(name: str) -> Any:
        spec: Any = find_spec(f"{worker.__name__}.{name}")
        return spec.loader.get_code(spec.name) if compiled else spec.loader.get_source(spec.name)

    return [(name, load(name)) for name in _MODULES]


@lru_cache(maxsize=16)
def code_of(source: str) -> CodeType:
    """An interpreter's first `compile` takes over a millisecond, so the host does it for a worker where it can."""
    return compile(source, "<string>", "exec", optimize=0)


def program(roots: list[str], compiled: bool | Literal["loaded"]) -> bytes:
    """What `BOOTSTRAP` reads. `roots` are the folders that file operations may touch."""
    sources = [] if compiled == "loaded" else _sources(compiled)
    # Every Python reads marshal version 4, but from Python 3.14 on, code objects need a later version.
    loader, version = (code_of(_LOADER), marshal.version) if compiled else (_LOADER, 4)
    packed = marshal.dumps((loader, roots, sources), version)
    return b"%10d" % len(packed) + packed


class Reader(Protocol):
    async def read(self, about: int, /) -> bytes:
        """Return some bytes, or b"" at the end of the stream."""


@dataclass(frozen=True)
class WorkerConnection:
    """The standard streams of a process that runs `BOOTSTRAP`."""

    reader: Reader
    """Its stdout, such as an `asyncio.StreamReader`."""
    writer: asyncio.StreamWriter
    """Its stdin."""
    autopsy: Callable[[], Awaitable[str]]
    """End the process if it is still running, and return a description of how it ended."""
    same_python: bool | Literal["loaded"] = False
    """True if it runs the same interpreter as this process, so that it can load compiled code.

    `"loaded"` means that it has imported the worker's modules too.
    """
