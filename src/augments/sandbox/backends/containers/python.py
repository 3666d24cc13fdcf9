"""Bundle this process's interpreter, with its loader and libraries, for an image that has no Python."""

import io
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
from functools import cache
from pathlib import Path

from augments.sandbox.backends.containers.handshake import MODULES
from augments.sandbox.backends.local.interpreters import base_python

PLACE = "/sandbox/python"
INSTALL_ADVICE = (
    "Add this line to its Dockerfile: "
    "RUN apt-get update && apt-get install -y python3    (on Alpine: RUN apk add python3)"
)
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}
_LIST = f"""
import sys, {MODULES}, __future__, array, contextlib, encodings.idna, traceback
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", None) or "")
    print(getattr(module, "__cached__", None) or "")
"""


def problem(architecture: str) -> str | None:
    """Return why the host's interpreter cannot run in an image, or None if it can."""
    if sys.platform != "linux":
        return "the host is not Linux"
    if _MACHINES.get(platform.machine(), platform.machine()) != architecture:
        return f"the host is {platform.machine()} and the image {architecture}"
    return None


def _lines(*argv: str | Path) -> list[str]:
    return subprocess.run(argv, capture_output=True, text=True, timeout=60).stdout.splitlines()


@cache
def bundle(folder: str) -> bytes:
    """Return a tar whose names start with `folder`. Once that folder is at `PLACE`, `PLACE/run` starts Python."""
    library = Path(sysconfig.get_path("stdlib"))
    modules = [Path(line) for line in _lines(base_python(), "-I", "-S", "-c", _LIST)]
    modules += [library / "os.py", *library.glob("encodings/*.py")]
    modules = [path for path in modules if path.is_file() and path.is_relative_to(library)]
    needs = _lines("ldd", base_python(), *(path for path in modules if path.suffix == ".so"))
    shared = {Path(found[1]) for line in needs if (found := re.search(r"(/.+) \(0x", line))}
    # glibc loads this by name when a thread is cancelled, so ldd does not list it.
    shared |= {extra for path in shared if (extra := path.with_name("libgcc_s.so.1")).exists()}
    files = {f"{sys.platlibdir}/{library.name}/{path.relative_to(library)}": path for path in modules}
    files |= {f"shared/{path.name}": path for path in shared} | {"bin/python": Path(base_python())}
    loader = next((f"{PLACE}/shared/{p.name} --library-path {PLACE}/shared" for p in shared if p.name[:3] == "ld-"), "")
    script = f'#!/bin/sh\nexec {loader} {PLACE}/bin/python "$@"\n'.encode()
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, source in {**files, "run": None}.items():
            entry, data = tarfile.TarInfo(folder + name), source.read_bytes() if source else script
            entry.size, entry.mode, entry.mtime = len(data), 0o755, int(source.stat().st_mtime) if source else 0
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
